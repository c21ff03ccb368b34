"""Data parallelism against PyTorch's DDP on Gloo, and the memory that full sharding leaves."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from contender import KEEP_MEMORY, environment_for, interpreter_for
from racing import TOLERANCE
from report import duration, print_table, verdict, verdict_at_most, versions
from workloads import TRAININGS

SPEED_TARGET_RATIO, EFFICIENCY_TARGET, MEMORY_LIMIT = 1.2, 0.9, 0.3
RANKS, SHARDING_RANKS = 2, 4
TORCH_SETTINGS = {
    "resnet18": ["fused channels-last", "fused"],
    "vit_tiny": ["fused channels-last", "fused plain-attention"],
}
WORKER = Path(__file__).with_name("distributed_worker.py")


def sculler_job(ranks: int, *request: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        launch = ["-m", "sculler", "launch", "--nproc_per_node", str(ranks), "--log_dir", folder]
        command = [sys.executable, *launch, str(WORKER), folder, json.dumps(request)]
        subprocess.run(
            command, env=environment_for("sculler", 1), stdout=subprocess.DEVNULL, check=True
        )
        return json.loads(Path(folder, "result.json").read_text())


def torch_job(*request: Any) -> Any:
    environment = environment_for("torch", 1) | KEEP_MEMORY | {"GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        command = [interpreter_for("torch"), str(WORKER), folder, json.dumps(request)]
        ranks = [
            stack.enter_context(subprocess.Popen(command, env=environment | {"RANK": str(rank)}))
            for rank in range(RANKS)
        ]
        if any(rank.wait() for rank in ranks):
            raise SystemExit("PyTorch's DDP failed")
        return json.loads(Path(folder, "result.json").read_text())


def bench_data_parallel(options: argparse.Namespace) -> None:
    cores = sorted(os.sched_getaffinity(0))[:RANKS]
    if len(cores) < RANKS:
        print(f"data parallelism: skipped, as it needs {RANKS} cores\n")
        return
    rows, lines, steps = [], [], options.rounds // 3 + 1
    for work, settings in TORCH_SETTINGS.items():
        ours = sculler_job(RANKS, "sculler", work, cores, options.rounds)
        versions["sculler"] = ours["version"]
        theirs = min(torch_job("torch", work, cores, steps, settings), key=lambda run: run["step"])
        versions["torch"] = theirs["version"]
        if not np.allclose(ours["losses"], theirs["losses"], rtol=TOLERANCE):
            raise SystemExit(f"{work}: Sculler's losses do not agree with those of PyTorch")
        times = [ours["alone"], ours["apart"], ours["step"], theirs["step"]]
        rows.append([TRAININGS[work].title, *map(duration, times), theirs["settings"]])
        speed = verdict(theirs["step"] / ours["step"], SPEED_TARGET_RATIO)
        efficiency = verdict(ours["alone"] / ours["step"], EFFICIENCY_TARGET)
        lines.append(f"{work}, data parallel: speed {speed}, weak scaling {efficiency}\n")
    columns = ["1 rank", "2 that exchange nothing", "2 ranks", "DDP", "Its settings"]
    print_table(["A core and a batch per rank", *columns], rows)
    print(*lines, sep="\n")


def bench_sharded_memory() -> None:
    megabytes = sculler_job(SHARDING_RANKS, "memory")
    print_table(
        [f"ViT-Tiny, AdamW, the fullest of {SHARDING_RANKS} ranks", "MiB after backward", "Share"],
        [[name, f"{x:.1f}", f"{x / megabytes['none']:.2f}"] for name, x in megabytes.items()],
    )
    share = verdict_at_most(megabytes["p_g_os"] / megabytes["none"], MEMORY_LIMIT)
    print(f"full sharding, share of parameters, gradients and optimizer state: {share}\n")


def bench_distributed(options: argparse.Namespace) -> None:
    bench_data_parallel(options)
    bench_sharded_memory()
