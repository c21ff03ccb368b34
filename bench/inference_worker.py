"""One runtime, in a process of its own, as in worker.py. A call takes and gives NumPy arrays.

Usage: inference_worker.py THREADS RUNTIME [OPTION...]
"""

import importlib
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from inference_models import BATCH_AXIS, inputs_of, is_onnx, onnx_file_of, own_files_of
from op_profile import profile_of
from worker import memory_bytes, seconds_per_call

Call = Callable[[], list[np.ndarray]]

CHECKED_VALUES = 4096  # of each output


class PaddleInference:
    package = "paddle"

    def __init__(self, threads: int, options: list[str]) -> None:
        self.threads, self.options = threads, options
        self.api: Any = importlib.import_module(f"{self.package}.inference")
        self.version = f"{self.package.title()} {sys.modules[self.package].__version__}"

    def configure(self, config: Any) -> None:
        config.disable_glog_info()
        config.enable_onednn() if "onednn" in self.options else config.disable_onednn()
        if "old-ir" in self.options:
            config.enable_new_ir(False)
            config.enable_new_executor(False)
            config.enable_memory_optim()
        else:
            config.enable_new_ir(True)
            config.enable_new_executor(True)
            config.set_optimization_level(3)

    def predictor_for(self, model: str) -> Any:
        config = self.api.Config(*map(str, own_files_of(model)))
        config.set_cpu_math_library_num_threads(self.threads)
        self.configure(config)
        return self.api.create_predictor(config)

    def load(self, model: str, inputs: list[np.ndarray]) -> Call:
        predictor = self.predictor_for(model)
        handles = map(predictor.get_input_handle, predictor.get_input_names())
        feeds = list(zip(handles, inputs, strict=True))
        fetches = [predictor.get_output_handle(name) for name in predictor.get_output_names()]

        def call() -> list[np.ndarray]:
            for feed, x in feeds:
                feed.copy_from_cpu(x)
            predictor.run()
            return [fetch.copy_to_cpu() for fetch in fetches]

        return call


class Sculler(PaddleInference):
    package = "sculler"

    def configure(self, config: Any) -> None:
        """It runs with its defaults."""

    def load(self, model: str, inputs: list[np.ndarray]) -> Call:
        """Against Paddle Inference it copies, as that does. The other runtimes share memory."""
        if not is_onnx(model):
            return super().load(model, inputs)
        predictor, shared = self.predictor_for(model), sys.modules[self.package].from_dlpack
        return lambda: list(map(np.from_dlpack, predictor.run(list(map(shared, inputs)))))


class OnnxRuntime:
    def __init__(self, threads: int, options: list[str]) -> None:
        self.api: Any = importlib.import_module("onnxruntime")
        self.version = f"ONNX Runtime {self.api.__version__}"
        self.settings = self.api.SessionOptions()
        self.settings.intra_op_num_threads = threads
        levels = self.api.GraphOptimizationLevel
        self.settings.graph_optimization_level = (
            levels.ORT_ENABLE_EXTENDED if "unblocked" in options else levels.ORT_ENABLE_ALL
        )
        if "exact-sums" in options:
            self.settings.add_session_config_entry("session.x64quantprecision", "1")

    def load(self, model: str, inputs: list[np.ndarray]) -> Call:
        path = onnx_file_of(model)
        self.settings.add_free_dimension_override_by_name(BATCH_AXIS, len(inputs[0]))
        session = self.api.InferenceSession(path, self.settings, ["CPUExecutionProvider"])
        feeds = {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}
        names = [output.name for output in session.get_outputs()]
        return lambda: session.run(names, feeds)


class OpenVino:
    def __init__(self, threads: int, options: list[str]) -> None:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it would report usage
        self.api: Any = importlib.import_module("openvino")
        self.version = f"OpenVINO {self.api.__version__.partition('-')[0]}"
        self.reads_onnx = "onnx" in options
        self.settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_HYPER_THREADING": True,  # or it may use fewer threads than it is given
        }

    def load(self, model: str, inputs: list[np.ndarray]) -> Call:
        core = self.api.Core()
        graph = core.read_model(onnx_file_of(model) if self.reads_onnx else own_files_of(model)[0])
        graph.reshape({index: list(x.shape) for index, x in enumerate(inputs)})
        request = core.compile_model(graph, "CPU", self.settings).create_infer_request()
        self.inputs = inputs  # the tensors do not keep them alive
        for index, x in enumerate(inputs):
            request.set_input_tensor(index, self.api.Tensor(x, shared_memory=True))
        # The base class's methods skip the Python that sorts out inputs and wraps the results.
        infer = super(self.api.InferRequest, request).infer
        return lambda: list(infer({}, True, False).values())


RUNTIMES = {
    "sculler": Sculler,
    "paddle-inference": PaddleInference,
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
}


def sample_of(output: np.ndarray) -> list[float]:
    positions = np.random.default_rng(0).integers(output.size, size=CHECKED_VALUES)
    return output.ravel()[positions].tolist()


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # runtimes print
    threads, name, *options = sys.argv[1:]
    runtime = RUNTIMES[name](1 if "one-thread" in options else int(threads), options)
    after_import = memory_bytes("VmRSS")
    for line in sys.stdin:
        match json.loads(line):
            case ["prepare", model, *fed_as]:
                inputs = inputs_of(fed_as[0] if fed_as else model)
                call = runtime.load(model, inputs)
                reply: Any = [sample_of(output) for output in call()]
            case ["time", duration]:
                reply = seconds_per_call(call, duration)
            case ["profile"]:
                reply = profile_of(call)
            case ["port bytes"]:
                reply = sum(array.nbytes for array in (*inputs, *call()))
            case ["memory"]:
                reply = [memory_bytes("VmHWM"), after_import]
            case _:
                reply = runtime.version
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main()
