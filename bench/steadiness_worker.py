"""One framework's training or inference at any batch, in a process of its own, as in worker.py.

Usage: steadiness_worker.py THREADS FRAMEWORK [OPTION...]
"""

import dataclasses
import importlib
import json
import os
import random
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import inference_worker
import worker
from inference_models import inputs_of, is_onnx, onnx_models
from worker import Step, seconds_of, seconds_per_call
from workloads import TRAININGS, normal


@dataclasses.dataclass(frozen=True)
class ShapeFamily:
    """The inputs whose batch times length is within a tenth of `size`."""

    size: int
    largest_batch: int
    inputs_at: Callable[[int, int], list[np.ndarray]]

    def shapes(self) -> list[tuple[int, int]]:
        return [
            (batch, length)
            for batch in range(1, self.largest_batch + 1)
            for length in range(1, 2 * self.size)
            if abs(batch * length - self.size) <= self.size / 10
        ]


SHAPE_FAMILIES = {
    "ppocr-rec-french": ShapeFamily(480, 4, lambda n, width: [normal("x", (n, 3, 32, width))]),
    "minilm.onnx": ShapeFamily(
        128, 16, lambda n, length: list(onnx_models.inputs_at("minilm", n, length).values())
    ),
}


def attention_step(length: int, has_backward: bool) -> Step:
    sculler: Any = importlib.import_module("sculler")
    inputs = [sculler.randn([1, length, 4, 64], requires_grad=has_backward) for _ in "qkv"]

    def step() -> Any:
        mixed = sculler.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
        return sculler.grad(mixed.sum(), inputs) if has_backward else mixed

    return step


def step_for(name: str, threads: int, options: list[str], work: str, size: int) -> Step:
    if work.startswith("attention"):
        return attention_step(size, work.endswith("backward"))
    if is_onnx(work):
        batch = [x.repeat(size, 0) for x in inputs_of(work)]
        return inference_worker.RUNTIMES[name](threads, options).load(work, batch)
    training = TRAININGS[work]
    training = dataclasses.replace(training, batch_shape=(size, *training.batch_shape[1:]))
    framework = (worker.Sculler if name == "sculler" else worker.Torch)(threads, options)
    return framework.training(work, training)


def working_bytes(step: Step) -> int:
    """The most that a step takes from Sculler's allocator, beyond what lasts between steps."""
    sculler: Any = importlib.import_module("sculler")
    before = sculler._core.memory_stats()
    # The peak cannot be reset, so untouched memory fills the gap up to it.
    ballast = sculler.empty([before["peak_bytes"] - before["live_bytes"]], "uint8")
    lasting = sculler._core.memory_stats()["live_bytes"]
    step()
    del ballast
    return int(sculler._core.memory_stats()["peak_bytes"] - lasting)


def mean_seconds(step: Step, duration: float) -> float:
    """After a warm-up. A median would hide the calls that lose their core."""
    for span in (duration / 2, duration):
        times = [seconds_of(step)]
        while sum(times) < span:
            times.append(seconds_of(step))
    return sum(times) / len(times)


def idle_load(step: Step) -> float:
    """The share of a core that the process uses in the second that starts 20 ms after a step."""
    time.sleep(0.5)  # NumPy's own threads spin for a while after its import
    step()
    time.sleep(0.02)
    start = time.process_time()
    time.sleep(1)
    return time.process_time() - start


def latencies_at_new_shapes(model: str, threads: int) -> tuple[list[float], list[float]]:
    """The seconds of the first and of the second prediction at each shape."""
    sculler: Any = importlib.import_module("sculler")
    predictor = inference_worker.Sculler(threads, []).predictor_for(model)
    family = SHAPE_FAMILIES[model]

    def seconds_at(batch: int, length: int) -> list[float]:
        inputs = list(map(sculler.to_tensor, family.inputs_at(batch, length)))
        return [seconds_of(lambda: predictor.run(inputs)) for _ in range(2)]

    for batch in (1, 2):  # the model is compiled for these, at a size outside the family
        seconds_at(batch, family.size * 5 // 4 // batch)
    shapes = family.shapes()
    random.Random(0).shuffle(shapes)
    new, repeated = zip(*(seconds_at(*shape) for shape in shapes), strict=True)
    return list(new), list(repeated)


def version_of(name: str, threads: int, options: list[str]) -> str:
    kinds: dict[str, Any] = {"sculler": worker.Sculler, "torch": worker.Torch}
    return str((inference_worker.RUNTIMES | kinds)[name](threads, options).version)


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # frameworks print
    threads, name, *options = sys.argv[1:]
    for line in sys.stdin:
        match json.loads(line):
            case ["prepare", work, size]:
                step = step_for(name, int(threads), options, work, size)
                reply: Any = seconds_of(step, 2)
            case ["time", duration]:
                reply = seconds_per_call(step, duration)
            case ["mean time", duration]:
                reply = mean_seconds(step, duration)
            case ["working bytes"]:
                reply = working_bytes(step)
            case ["idle load"]:
                reply = idle_load(step)
            case ["new shapes", model]:
                reply = latencies_at_new_shapes(model, int(threads))
            case _:
                reply = version_of(name, int(threads), options)
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main()
