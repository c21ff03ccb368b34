"""Latency of model files against other runtimes, and the time from process start to a result."""

import argparse
import contextlib
import statistics
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from comparisons import PEER_TITLES, Comparison, Group, comparisons, memory_cell
from contender import RUNTIMES, Contender, WorkerError, environment_for, interpreter_for
from inference_models import (
    SHARED_MODELS,
    at_batch,
    folder_of,
    inputs_of,
    is_onnx,
    model_named,
    onnx_file_of,
    program_in,
    split_batch,
    weight_bytes_of,
)
from racing import (
    EAGER,
    agreeing,
    best_peer,
    contenders_for,
    going_on_after_failure,
    race_with_limits,
)
from report import duration, print_table, verdict
from roofline import Calls, print_costliest_ops, share_of_limit
from workloads import FRESH

WORKER = "inference_worker.py"
MEMORY_MODELS = ("ppocrv3-det", "mobilenetv3", "vit-tiny", "resnet50.onnx", "distilbert.onnx")
SMALL_INPUT = 10_000  # elements: a batch with more gains from threads in every runtime
FIRST_RESULT_TARGET_RATIO = 5
FIRST_RESULT_MODELS = ("shufflenetv2", "ppocrv3-det", "ppocr-rec-french", "resnet50")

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
    usable = [name for name in names if not model_named(name).shared or SHARED_MODELS.is_dir()]
    if len(usable) < len(names):
        print(f"Left out, as ../shared/models is absent: {sorted({*names} - {*usable})}\n")
    missing = {folder_of(name): name for name in usable if not folder_of(name).is_dir()}
    if missing:
        script = Path(__file__).with_name("inference_export.py")
        export = subprocess.run(
            [interpreter_for("paddle-inference"), script, *missing.values()],
            env=environment_for("paddle-inference", threads),
            capture_output=True,
            text=True,
            check=False,
        )
        if export.returncode != 0:
            raise SystemExit(f"Paddle could not make the models:\n{export.stderr[-2000:]}")
    return usable


def peers_for(model: str) -> list[str]:
    if is_onnx(model):
        return [name for name in PEERS if "onnx" in name and "one-thread" not in name]
    is_legacy = program_in(folder_of(model)).suffix == ".pdmodel"
    peers = [name for name in PEERS if is_legacy or "pdmodel" not in name.split()]
    if split_batch(model)[1] > 1 and inputs_of(model)[0].size > SMALL_INPUT:
        peers = [name for name in peers if "one-thread" not in name.split()]
    return peers if is_legacy else [name for name in peers if "old-ir" not in name.split()]


def best_of(runtime: str, times: dict[str, float]) -> str:
    own = [seconds for name, seconds in times.items() if name.split()[0] == runtime]
    return duration(min(own)) if own else "fails"


def chosen_models(names: Sequence[str], options: argparse.Namespace) -> list[str]:
    """Those of `names` that were asked for, at each batch."""
    wanted = [
        at_batch(name, batch)
        for batch in options.batches
        for name in names
        if name in options.models
    ]
    for name in filter(is_onnx, wanted):
        onnx_file_of(name)  # made here, so that a failure is not taken for a contender's
    made = available([name for name in wanted if not is_onnx(name)], options.threads)
    return [name for name in wanted if is_onnx(name) or name in made]


def title_of(model: str) -> str:
    shape = "×".join(map(str, inputs_of(model)[0].shape))  # noqa: RUF001
    return f"{split_batch(model)[0]}, {shape}"


def compare_latencies(model: str, options: argparse.Namespace) -> Comparison:
    name, batch = split_batch(model)
    # Paddle's oneDNN kernels give NaN for the Llama-style decoder.
    judge = "onnxruntime" if is_onnx(model) or name in FRESH else "paddle-inference"
    with contenders_for([EAGER, *peers_for(model)], options, WORKER) as contenders:
        able = agreeing(contenders, model, judge, axis=1)
        times, limits = race_with_limits(able, options)
        profile = [Calls(*calls) for calls in able[0].ask("profile")]
        unavoidable = weight_bytes_of(model) + able[0].ask("port bytes")
    print_costliest_ops(title_of(model), profile, limits)
    ours = times.pop(EAGER)
    group = (
        Group.FRESH_INFERENCE if name in FRESH else Group.BATCHED if batch > 1 else Group.LATENCY
    )
    share = share_of_limit(profile, ours, unavoidable, limits)
    return Comparison(group, title_of(model), ours, times, share)


def bench_latencies(names: Sequence[str], options: argparse.Namespace) -> None:
    for model in chosen_models(names, options):
        with going_on_after_failure(model):
            comparisons.append(compare_latencies(model, options))


def bench_inference_memory(options: argparse.Namespace) -> None:
    """Here no peer keeps freed memory, and each runs alone."""
    rows = []
    for model in chosen_models(MEMORY_MODELS, options):
        names = [name.removesuffix(" keep-memory") for name in (EAGER, *peers_for(model))]
        beyond = {}
        for name in [name for name in names if "one-thread" not in name]:
            with contenders_for([name], options, WORKER) as (contender,):
                try:
                    contender.ask("prepare", model)
                except WorkerError as failure:
                    print(f"Left out of {model}, as it fails: {failure}\n")
                    continue
                contender.ask("time", 0)
                peak, imports = contender.ask("memory")
            beyond[name] = (peak - imports - weight_bytes_of(model)) / 2**20
        least = [
            min((size for name, size in beyond.items() if name.split()[0] == runtime), default=None)
            for runtime in (EAGER, *RUNTIMES)
        ]
        cells = ["" if size is None else f"{size:.0f}" for size in least]
        rows.append(
            [title_of(model), *cells, memory_cell(beyond[EAGER] / beyond[best_peer(beyond)])]
        )
    titles = ["Sculler", *(PEER_TITLES[runtime] for runtime in RUNTIMES)]
    print_table(["Peak MiB beyond imports and weights", *titles, "Share"], rows)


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
