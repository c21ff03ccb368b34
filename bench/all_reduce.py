"""All-reduce on 2 ranks of one core each: Sculler on MPICH beside PyTorch on Gloo, on loopback.

The ranks are this file, run as a program.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from contender import environment_for, interpreter_for
from report import duration, print_table

SIZES = (4, 1 << 12, 1 << 16, 1 << 20, 1 << 24, 1 << 26)  # in bytes


def measure(rank: int, zeros: Callable[[int], Any], all_reduce: Callable[[Any], object]) -> None:
    """Print the median seconds per call at each size."""
    medians = []
    for size in SIZES:
        x, times = zeros(size // 4), []
        for _ in range(max(7, min(300, (1 << 26) // size))):
            start = time.perf_counter()
            all_reduce(x)
            times.append(time.perf_counter() - start)
        medians.append(statistics.median(times))
    if rank == 0:
        print(json.dumps(medians))


def pin(rank: int) -> None:
    cores = sorted(os.sched_getaffinity(os.getppid()))
    os.sched_setaffinity(0, {cores[rank % len(cores)]})


def sculler_rank() -> None:
    import sculler
    import sculler.distributed as dist

    pin(dist.get_rank())
    sculler.set_num_threads(1)
    dist.init_parallel_env()
    measure(dist.get_rank(), lambda count: sculler.zeros([count]), dist.all_reduce)


def torch_rank(rank: int, folder: str) -> None:
    pin(rank)
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    measure(rank, torch.zeros, dist.all_reduce)
    dist.destroy_process_group()


def run_sculler(folder: str) -> list[float]:
    launch = ["-m", "sculler", "launch", "--nproc_per_node", "2", "--log_dir", folder]
    output = subprocess.check_output([sys.executable, *launch, __file__])
    return json.loads(output)


def run_torch(folder: str) -> list[float]:
    ranks = [
        subprocess.Popen(
            [interpreter_for("torch"), __file__, str(rank), folder],
            stdout=subprocess.PIPE,
            env=environment_for("torch", 1) | {"GLOO_SOCKET_IFNAME": "lo"},
        )
        for rank in range(2)
    ]
    outputs = [process.communicate()[0] for process in ranks]
    return json.loads(outputs[0])


def bench_all_reduce(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = run_sculler(folder), run_torch(folder)
    rows = [
        [
            f"{size:,}",
            duration(mine),
            duration(peer),
            f"{size / mine / 1e9:.2f}",
            f"{peer / mine:.1f}",
        ]
        for size, mine, peer in zip(SIZES, ours, theirs, strict=True)
    ]
    print_table(["all-reduce, bytes", "sculler", "torch (Gloo)", "sculler, GB/s", "ratio"], rows)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        torch_rank(int(sys.argv[1]), sys.argv[2])
    else:
        sculler_rank()
