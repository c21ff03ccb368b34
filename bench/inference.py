"""Latency of model files against other runtimes, and the time from process start to a result."""

import argparse
import contextlib
import statistics
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from contender import Contender, environment_for, interpreter_for
from inference_models import (
    MODELS,
    ONNX_MODELS,
    SHARED_MODELS,
    folder_of,
    inputs_of,
    onnx_file_of,
    program_in,
)
from racing import EAGER, agreeing, best_peer, contenders_for, duration, print_table, race, verdict

WORKER = "inference_worker.py"
MEAN_TARGET_RATIO, LEAST_TARGET_RATIO, FIRST_RESULT_TARGET_RATIO = 1.1, 0.9, 5
ONNX_TARGET_RATIO = 1.0

FIRST_RESULT_MODELS = ("shufflenetv2", "ppocrv3-det", "ppocr-rec-french", "resnet50")

PEER_TITLES = {
    "paddle-inference": "Paddle Inference",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
}
# A peer's best setting counts.
#   onednn, old-ir  Paddle's oneDNN kernels; its passes and executor from before PIR
#   keep-memory     as in workloads.py
#   unblocked       ONNX Runtime without its blocked layout, which pads the channels
#   onnx, pdmodel   the file that OpenVINO reads
#   one-thread      for models too small to share
PEERS = [
    "paddle-inference onednn keep-memory",
    "paddle-inference onednn old-ir keep-memory",
    "paddle-inference old-ir one-thread keep-memory",
    "onnxruntime keep-memory",
    "onnxruntime unblocked keep-memory",
    "onnxruntime one-thread keep-memory",
    "openvino onnx keep-memory",
    "openvino pdmodel keep-memory",
    "openvino onnx one-thread keep-memory",
]


def available(names: Sequence[str], threads: int) -> list[str]:
    """Those that can be had, each made the first time that it is wanted."""
    usable = [name for name in names if not MODELS[name].shared or SHARED_MODELS.is_dir()]
    if len(usable) < len(names):
        print(f"Left out, as ../shared/models is absent: {sorted({*names} - {*usable})}\n")
    if missing := [name for name in usable if not folder_of(name).is_dir()]:
        script = Path(__file__).with_name("inference_export.py")
        export = subprocess.run(
            [interpreter_for("paddle-inference"), script, *missing],
            env=environment_for("paddle-inference", threads),
            capture_output=True,
            text=True,
            check=False,
        )
        if export.returncode != 0:
            raise SystemExit(f"Paddle could not make the models:\n{export.stderr[-2000:]}")
    return usable


def peers_for(model: str) -> list[str]:
    if model in ONNX_MODELS:
        return [name for name in PEERS if "onnx" in name and "one-thread" not in name]
    is_legacy = program_in(folder_of(model)).suffix == ".pdmodel"
    peers = [name for name in PEERS if is_legacy or "pdmodel" not in name.split()]
    return peers if is_legacy else [name for name in peers if "old-ir" not in name.split()]


def best_of(runtime: str, times: dict[str, float]) -> str:
    own = [seconds for name, seconds in times.items() if name.split()[0] == runtime]
    return duration(min(own)) if own else "fails"


def compare_latencies(
    models: Sequence[str], peers: Sequence[str], options: argparse.Namespace
) -> dict[str, float]:
    """Prints a table, and gives each model's ratio. The first of the peers judges the results."""
    rows, ratios = [], {}
    for model in models:
        with contenders_for([EAGER, *peers_for(model)], options, WORKER) as contenders:
            times = race(agreeing(contenders, model, peers[0], axis=1), options.rounds)
        ratios[model] = times[best_peer(times)] / times[EAGER]
        shape = "×".join(map(str, inputs_of(model)[0].shape))  # noqa: RUF001
        cells = [best_of(runtime, times) for runtime in (EAGER, *peers)]
        rows.append([model, shape, *cells, f"{ratios[model]:.2f}"])
    if rows:
        titles = [PEER_TITLES[peer] for peer in peers]
        print_table(["Model", "Input", "Sculler", *titles, "Ratio"], rows)
    return ratios


def bench_inference(options: argparse.Namespace) -> None:
    models = available([name for name in options.models if name in MODELS], options.threads)
    if not (ratios := compare_latencies(models, list(PEER_TITLES), options)):
        return
    worst = min(ratios, key=ratios.__getitem__)
    print(
        f"inference, geometric mean: "
        f"{verdict(statistics.geometric_mean(ratios.values()), MEAN_TARGET_RATIO)}; "
        f"least, {worst}: {verdict(ratios[worst], LEAST_TARGET_RATIO)}\n"
    )


def bench_onnx_inference(options: argparse.Namespace) -> None:
    models = [name for name in options.models if name in ONNX_MODELS]
    for model in models:
        onnx_file_of(model)  # made here, so that a failure is not taken for a contender's
    if ratios := compare_latencies(models, ["onnxruntime", "openvino"], options):
        mean = statistics.geometric_mean(ratios.values())
        print(f"inference on ONNX models, geometric mean: {verdict(mean, ONNX_TARGET_RATIO)}\n")


def seconds_to_first_result(name: str, model: str, threads: int) -> float:
    start = time.perf_counter()
    with contextlib.closing(Contender(name, threads, "", WORKER)) as contender:
        contender.ask("prepare", model)
        return time.perf_counter() - start


def bench_first_result(options: argparse.Namespace) -> None:
    rows = []
    wanted = [model for model in FIRST_RESULT_MODELS if model in options.models]
    for model in available(wanted, options.threads):
        is_legacy = program_in(folder_of(model)).suffix == ".pdmodel"
        paddle = ["paddle-inference old-ir" if is_legacy else "paddle-inference"]
        samples: dict[str, list[float]] = {
            name: [] for name in (EAGER, *paddle, f"{paddle[0]} onednn")
        }
        for _ in range(options.rounds // 2 + 1):
            for name, seconds in samples.items():
                seconds.append(seconds_to_first_result(name, model, options.threads))
        times = {name: statistics.median(seconds) for name, seconds in samples.items()}
        ours, theirs = times[EAGER], times[best_peer(times)]
        ratio = verdict(theirs / ours, FIRST_RESULT_TARGET_RATIO)
        rows.append([model, duration(ours), duration(theirs), ratio])
    print_table(["From process start to first result", "Sculler", "Paddle", "Ratio"], rows)
