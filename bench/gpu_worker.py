"""One contender of gpu.py, as worker.py is one of run.py.

Usage: gpu_worker.py THREADS FRAMEWORK [OPTION...]. With the option `tiny`, the models are small
and PyTorch stays on the CPU.
"""

import functools
import json
import os
import sys
import time
from typing import Any

from gpu_workloads import CHECKED_STEPS, GpuTraining, training_of
from worker import Sculler, Step, Torch


class ScullerOnGpu(Sculler):
    def __init__(self, threads: int, options: list[str]) -> None:
        super().__init__(threads, options)
        self.paddle.set_device("gpu")
        self.version += f" and {self.paddle.device.cuda.get_device_name()}"

    def new_model(self, name: str, work: GpuTraining) -> Any:
        from models import in_paddle

        if name == "resnet50":
            return self.paddle.vision.models.resnet50()
        if name == "gpt2":
            return in_paddle.GPT(*work.sizes, work.classes, work.batch_shape[1])
        return in_paddle.VisionTransformer(*work.sizes, work.classes, True)

    def synchronize(self) -> None:
        self.paddle.device.synchronize()

    def reserved_bytes(self) -> int:
        return self.paddle.device.cuda.max_memory_reserved()


class TorchOnGpu(Torch):
    def __init__(self, threads: int, options: list[str]) -> None:
        super().__init__(threads, options)
        torch = self.torch
        self.device = "cpu" if "tiny" in options else "cuda"
        if self.device == "cuda" and not torch.cuda.is_available():
            raise SystemExit(f"{self.version}, in {sys.executable}, finds no GPU")
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")
        modes = {"reduce-overhead", "max-autotune"} & set(options)
        self.compile_mode = modes.pop() if modes else None

    def new_model(self, name: str, work: GpuTraining) -> Any:
        from models import in_torch

        if name == "resnet50":
            return in_torch.ResNet50()
        if name == "gpt2":
            return in_torch.GPT(*work.sizes, work.classes, work.batch_shape[1])
        return in_torch.VisionTransformer(*work.sizes, work.classes, True)

    def synchronize(self) -> None:
        getattr(self.torch, self.device).synchronize()

    def reserved_bytes(self) -> int:
        return self.torch.cuda.max_memory_reserved() if self.device == "cuda" else 0


def seconds_per_step(framework: Any, step: Step, duration: float) -> float:
    """The mean of steps that take about `duration`. As in training, none waits for the last."""

    def mean_of(count: int) -> float:
        framework.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            step()
        framework.synchronize()
        return (time.perf_counter() - start) / count

    warm_up = mean_of(1)
    return warm_up if warm_up >= duration else mean_of(round(duration / warm_up))


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # frameworks print
    threads, name, *options = sys.argv[1:]
    framework = {"sculler": ScullerOnGpu, "torch": TorchOnGpu}[name](int(threads), options)

    @functools.cache
    def prepared(work: str) -> tuple[Step, list[float], float]:
        step = framework.training(work, training_of(work, "tiny" in options))
        start = time.perf_counter()
        # Each is read at once, since a CUDA graph's next replay overwrites it.
        losses = [step().item() for _ in range(CHECKED_STEPS)]
        return step, losses, time.perf_counter() - start

    for line in sys.stdin:
        match json.loads(line):
            case ["prepare", work]:
                step, reply, first_steps = prepared(work)
            case ["first steps"]:
                reply = first_steps
            case ["time", duration]:
                reply = seconds_per_step(framework, step, duration)
            case ["memory"]:
                reply = framework.reserved_bytes()
            case _:
                reply = framework.version
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main()
