"""One contender, in a process of its own. It answers the driver's requests, a line of JSON each.

Usage: worker.py THREADS FRAMEWORK [OPTION...]
"""

import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from op_profile import profile_of
from workloads import (
    CHAIN_SHAPE,
    LEARNING_RATE,
    PRODUCTS,
    TRAININGS,
    Product,
    Training,
    chain,
    initial_value,
    normal,
)

Step = Callable[[], Any]

BATCHES_PER_TURN = 10


def chain_operands() -> tuple[np.ndarray, np.ndarray]:
    return normal("x", CHAIN_SHAPE), normal("scale", CHAIN_SHAPE[-1:])


class NumPy:
    def __init__(self, threads: int, options: list[str]) -> None:
        blas = np.show_config("dicts")["Build Dependencies"]["blas"]
        self.version = f"NumPy {np.__version__} with {blas['name']} {blas['version']}"

    def product(self, shape: Product) -> Step:
        a, b = shape.operands()
        a, b = a.T if shape.transpose_a else a, b.T if shape.transpose_b else b
        return lambda: a @ b


class Paddle:
    def __init__(self, threads: int, options: list[str]) -> None:
        self.options = options
        self.paddle = paddle = importlib.import_module("paddle")
        self.version = f"Paddle {paddle.__version__}"
        self.configure(threads)

    def configure(self, threads: int) -> None:
        self.paddle.base.core.set_num_threads(threads)
        self.paddle.set_flags({"FLAGS_use_onednn": "onednn" in self.options})

    def product(self, shape: Product) -> Step:
        a, b = map(self.paddle.to_tensor, shape.operands())
        matmul = self.paddle.matmul
        return lambda: matmul(a, b, shape.transpose_a, shape.transpose_b)

    def compiled_forward(self, forward: Any) -> Any:
        return self.paddle.jit.to_static(forward, full_graph=True)

    def chain(self) -> Step:
        x, scale = map(self.paddle.to_tensor, chain_operands())
        function = self.compiled_forward(chain) if "compiled" in self.options else chain
        return lambda: function(x, scale)

    def new_model(self, name: str, work: Training) -> Any:
        from models.in_paddle import ARCHITECTURES

        return ARCHITECTURES[name.removesuffix("_bf16")]("plain-attention" not in self.options)

    def training(self, name: str, work: Training) -> Step:
        model = self.new_model(name, work)
        for key, parameter in model.named_parameters():
            if not parameter.stop_gradient:
                parameter.set_value(initial_value(key, tuple(parameter.shape)))
        self.weight_bytes = 4 * sum(int(p.size) for p in model.parameters() if not p.stop_gradient)
        return self.step_of(model, work)

    def step_of(self, model: Any, work: Training) -> Step:
        paddle = self.paddle
        optimizer = getattr(paddle.optimizer, work.optimizer)(
            LEARNING_RATE, parameters=model.parameters()
        )
        criterion = paddle.nn.CrossEntropyLoss(axis=1) if work.classes else paddle.nn.MSELoss()
        batch = [paddle.to_tensor(each) for each in work.batch()]

        def loss_of(x: Any, y: Any) -> Any:
            return criterion(model(x), y)

        if work.bfloat16:
            loss_of = paddle.amp.auto_cast(dtype="bfloat16")(loss_of)

        def step(x: Any, y: Any) -> Any:
            loss = loss_of(x, y)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        run = self.compiled_step(step, model) if "compiled" in self.options else step
        return lambda: run(*batch)

    def compiled_step(self, step: Any, model: Any) -> Any:
        self.compiled_forward(model)  # converts it in place
        return step


class Sculler(Paddle):
    def __init__(self, threads: int, options: list[str]) -> None:
        import sculler

        sculler.activate()
        super().__init__(threads, options)
        self.version = f"Sculler {sculler.__version__} on {sculler._core.instruction_set()}"

    def configure(self, threads: int) -> None:
        self.paddle.set_num_threads(threads)

    def compiled_step(self, step: Any, model: Any) -> Any:
        return self.paddle.compile(step)

    def compile_seconds(self, depth: int) -> float:
        """What the first two steps of a new transformer take beyond the next two."""
        from models.in_paddle import VisionTransformer

        model = VisionTransformer(8, depth, 1, 10, True)
        step = self.step_of(model, Training("", (1, 3, 224, 224), 10, "AdamW"))
        seconds = [seconds_of(step) for _ in range(4)]
        return sum(seconds[:2]) - sum(seconds[2:])


class Torch:
    device = "cpu"
    compile_mode: str | None = None

    def __init__(self, threads: int, options: list[str]) -> None:
        self.options = options
        self.torch = torch = importlib.import_module("torch")
        self.version = f"PyTorch {torch.__version__}"
        torch.set_num_threads(threads)
        # An optimizer's first step imports much more, which is not the model's memory.
        torch.optim.SGD([torch.zeros(1)]).step()

    def product(self, shape: Product) -> Step:
        a, b = map(self.torch.tensor, shape.operands())
        a, b = a.T if shape.transpose_a else a, b.T if shape.transpose_b else b
        if "onednn" not in self.options:
            return lambda: a @ b
        # This entry to oneDNN takes one layout, so it gets that layout for nothing.
        rows, weight, linear = (
            a.contiguous(),
            b.T.contiguous(),
            self.torch.ops.mkldnn._linear_pointwise.default,
        )
        return lambda: linear(rows, weight, None, "none", [], "")

    def chain(self) -> Step:
        x, scale = map(self.torch.tensor, chain_operands())
        function = self.torch.compile(chain) if "compiled" in self.options else chain
        return lambda: function(x, scale)

    def wrapped(self, model: Any) -> Any:
        return model

    def new_model(self, name: str, work: Training) -> Any:
        from models.in_torch import ARCHITECTURES

        return ARCHITECTURES[name.removesuffix("_bf16")]("plain-attention" not in self.options)

    def training(self, name: str, work: Training) -> Step:
        torch, model = self.torch, self.new_model(name, work)
        for key, parameter in model.named_parameters():
            owner = model.get_submodule(key.rpartition(".")[0])
            is_linear = parameter.ndim == 2 and isinstance(owner, torch.nn.Linear)
            stored = parameter.data.T if is_linear else parameter.data
            stored.copy_(torch.from_numpy(initial_value(key, tuple(stored.shape))))
        model.to(self.device)
        x, y = (torch.tensor(each, device=self.device) for each in work.batch())
        if "channels-last" in self.options:
            model.to(memory_format=torch.channels_last)
            x = x.to(memory_format=torch.channels_last) if x.ndim == 4 else x
        model = self.wrapped(model)
        settings = {"momentum": 0.9} if work.optimizer == "Momentum" else {}
        kind = getattr(torch.optim, "SGD" if settings else work.optimizer)
        optimizer = kind(
            model.parameters(), LEARNING_RATE, fused="fused" in self.options, **settings
        )
        criterion = torch.nn.CrossEntropyLoss() if work.classes else torch.nn.MSELoss()

        def loss_of(x: Any, y: Any) -> Any:
            return criterion(model(x), y)

        if work.bfloat16:
            loss_of = torch.autocast(self.device, torch.bfloat16)(loss_of)
        is_compiled = "compiled" in self.options
        forward = torch.compile(loss_of, mode=self.compile_mode) if is_compiled else loss_of
        update = optimizer.step
        if "compiled-update" in self.options:
            update = torch.compile(update)

        def step() -> Any:
            loss = forward(x, y)
            loss.backward()
            update()
            optimizer.zero_grad()
            return loss

        return step


def memory_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024


def seconds_of(step: Step, calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        step()
    return time.perf_counter() - start


def seconds_per_call(step: Step, duration: float) -> float:
    """The median of some batches of calls that take about `duration` seconds, after a warm-up.

    Threads that were stopped may wake on one core. Until the scheduler parts them, a library whose
    threads spin at a barrier spends a time slice on every call.
    """
    start = time.perf_counter()
    warm_up = [seconds_of(step)]
    if warm_up[0] >= duration:
        return warm_up[0]
    while time.perf_counter() - start < duration / 2:
        warm_up.append(seconds_of(step))
    calls = max(1, int(duration / BATCHES_PER_TURN / min(warm_up)))
    start, batches = time.perf_counter(), []
    while time.perf_counter() - start < duration:
        batches.append(seconds_of(step, calls))
    return statistics.median(batches) / calls


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # frameworks print
    threads, name, *options = sys.argv[1:]
    framework: Any = {"numpy": NumPy, "paddle": Paddle, "sculler": Sculler, "torch": Torch}[name](
        int(threads), options
    )
    after_import = memory_bytes("VmRSS")
    for line in sys.stdin:
        match json.loads(line):
            case ["prepare", work] if work in PRODUCTS:
                step = framework.product(PRODUCTS[work])
                reply: Any = np.asarray(step()).ravel()[::997][:64].tolist()
            case ["prepare", work]:
                is_chain = work == "chain"
                step = framework.chain() if is_chain else framework.training(work, TRAININGS[work])
                results, first_calls = [], []
                for _ in range(2):
                    start = time.perf_counter()
                    results.append(step())
                    first_calls.append(time.perf_counter() - start)
                reply = (
                    np.asarray(results[1])[::64].tolist()
                    if is_chain
                    else [loss.item() for loss in results]
                )
                del results
            case ["first calls"]:
                reply = first_calls
            case ["compile", depth]:
                reply = framework.compile_seconds(depth)
            case ["time", duration]:
                reply = seconds_per_call(step, duration)
            case ["profile"]:
                reply = profile_of(step)
            case ["weight bytes"]:
                reply = framework.weight_bytes
            case ["has bfloat16"]:
                reply = framework.paddle._core.uses_bfloat16_instructions()
            case ["memory"]:
                reply = [memory_bytes("VmHWM"), after_import]
            case _:
                reply = framework.version
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main()
