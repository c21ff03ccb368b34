"""One rank of a job of distributed.py. The first writes FOLDER/result.json.

Usage: distributed_worker.py FOLDER REQUEST
"""

import gc
import json
import os
import statistics
import sys
import time
import warnings
from pathlib import Path
from typing import Any

from worker import Sculler, Step, Torch, seconds_of
from workloads import TRAININGS, Training, normal


class ParallelSculler(Sculler):
    def step_of(self, model: Any, work: Training) -> Step:
        self.model = self.paddle.DataParallel(model)
        return super().step_of(self.model, work)


class ParallelTorch(Torch):
    def wrapped(self, model: Any) -> Any:
        return self.torch.nn.parallel.DistributedDataParallel(
            model, broadcast_buffers=False, gradient_as_bucket_view=True, static_graph=True
        )


def pin(rank: int, cores: list[int]) -> None:
    """Every thread, so that those which communicate share the rank's core."""
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), [cores[rank]])


def time_sculler(rank: int, work: str, cores: list[int], steps: int) -> Any:
    pin(rank, cores)
    framework = ParallelSculler(1, [])
    distributed = framework.paddle.distributed
    distributed.init_parallel_env()
    step = framework.training(work, TRAININGS[work])
    losses = [step().item() for _ in range(2)]
    together, apart, alone = [], [], []
    for _ in range(steps):
        distributed.barrier()
        together.append(seconds_of(step))
        with framework.model.no_sync():  # what the ranks lose by sharing the machine
            apart.append(seconds_of(lambda: (step(), distributed.barrier())))
        if rank == 0:
            with framework.model.no_sync():
                alone.append(seconds_of(step))
        else:
            time.sleep(together[-1])  # its core is idle, as in a job of one rank
    distributed.barrier()
    return {
        "version": framework.version,
        "losses": losses,
        "step": statistics.median(together),
        "apart": statistics.median(apart or [0]),
        "alone": statistics.median(alone or [0]),
    }


def time_torch(rank: int, work: str, cores: list[int], steps: int, choices: list[str]) -> Any:
    pin(rank, cores)
    warnings.filterwarnings("ignore", ".broadcast_buffers. is deprecated")
    framework, runs = ParallelTorch(1, []), []
    distributed = framework.torch.distributed
    store = Path(sys.argv[1], "store").as_uri()
    distributed.init_process_group("gloo", store, world_size=len(cores), rank=rank)
    for settings in choices:
        framework.options = settings.split()
        step = framework.training(work, TRAININGS[work])
        losses = [step().item() for _ in range(2)]  # DDP forms its buckets anew in the second
        distributed.barrier()
        seconds = statistics.median(seconds_of(step) for _ in range(steps))
        runs.append(
            {"version": framework.version, "settings": settings, "losses": losses, "step": seconds}
        )
    distributed.destroy_process_group()
    return runs


def held_megabytes(paddle: Any, level: str) -> float:
    """All that the allocator has handed out once the second backward pass has ended."""
    from models import in_paddle

    gc.collect()
    before = paddle._core.memory_stats()["live_bytes"]
    model = in_paddle.vit_tiny(1000, True)
    optimizer = paddle.optimizer.AdamW(parameters=model.parameters())
    if level != "none":
        shard = paddle.distributed.sharding.group_sharded_parallel
        model, optimizer, _ = shard(model, optimizer, level)
    for _ in range(2):
        optimizer.clear_grad()
        model(paddle.to_tensor(normal("x", (1, 3, 224, 224)))).mean().backward()
        held = paddle.to_tensor(paddle._core.memory_stats()["live_bytes"] - before)
        optimizer.step()
    paddle.distributed.all_reduce(held, paddle.distributed.ReduceOp.MAX)
    return int(held) / 2**20


def measure_memory(rank: int) -> Any:
    paddle = Sculler(1, []).paddle
    paddle.distributed.init_parallel_env()
    return {level: held_megabytes(paddle, level) for level in ("none", "os", "os_g", "p_g_os")}


def main() -> None:
    kind, *arguments = json.loads(sys.argv[2])
    rank = int(os.environ["RANK" if kind == "torch" else "PADDLE_TRAINER_ID"])
    run: Any = {"sculler": time_sculler, "torch": time_torch, "memory": measure_memory}[kind]
    result = run(rank, *arguments)
    if rank == 0:
        Path(sys.argv[1], "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
