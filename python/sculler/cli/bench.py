"""`sculler bench`: a model's latency, and where the time goes."""

import argparse
import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from sculler import _core
from sculler.cli import _models
from sculler.cli._terminal import dtype_name, show, show_table, type_text
from sculler.profiler import Profiler
from sculler.profiler._summary import own_times_by_operator

_MOST_PROFILED_RUNS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    _models.add_model_arguments(parser)
    _models.add_input_arguments(parser, can_make_up=True)
    parser.add_argument(
        "--runs", type=_models.at_least(1), default=50, metavar="N", help="time N (%(default)s)"
    )
    parser.add_argument(
        "--warmup", type=_models.at_least(0), default=3, metavar="N", help="after N (%(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def main(arguments: argparse.Namespace) -> int:
    """Time plain runs, then profile a few more, since recording slows them."""
    start = time.perf_counter()
    predictor = _models.load_predictor(arguments.model, arguments.weights, arguments.threads)
    load_time = 1e3 * (time.perf_counter() - start)
    inputs = _models.completed_inputs(predictor, arguments)

    def timed_run() -> float:
        start = time.perf_counter()
        _models.run(predictor, inputs)
        return 1e3 * (time.perf_counter() - start)

    first_time = timed_run()
    times = [timed_run() for _ in range(arguments.warmup + arguments.runs)][arguments.warmup :]
    report = {
        "inputs": [
            {"name": name, "dtype": dtype_name(x.dtype), "shape": list(x.shape)}
            for (name, _, _), x in zip(predictor.inputs, inputs, strict=True)
        ],
        "threads": min(arguments.threads or _core.get_num_threads(), _core.get_num_threads()),
        "runs": arguments.runs,
        "load_ms": load_time,
        "first_run_ms": first_time,
        "latency_ms": {
            "median": float(np.median(times)),
            "mean": float(np.mean(times)),
            "min": min(times),
            "p90": float(np.percentile(times, 90)),
            "max": max(times),
        },
        "ops": _profile(timed_run, min(arguments.runs, _MOST_PROFILED_RUNS)),
    }
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _show_report(report)
    return 0


def _profile(run: Callable[[], object], count: int) -> list[dict[str, Any]]:
    """Each operator's part of one run, the slowest first."""
    with Profiler(on_trace_ready=lambda _: None) as profiler:
        for _ in range(count):
            run()
    assert profiler.profiler_result is not None
    times = own_times_by_operator(profiler.profiler_result)
    whole = max(sum(own for _, own in times.values()), 1)
    return [
        {"name": name, "calls": calls / count, "ms": own / count / 1e6, "share": own / whole}
        for name, (calls, own) in sorted(times.items(), key=lambda item: -item[1][1])
    ]


def _show_report(report: dict[str, Any]) -> None:
    latency = ", ".join(f"{name} {value:.3f}" for name, value in report["latency_ms"].items())
    show(f"Latency (ms) of {report['runs']} runs on {report['threads']} threads: {latency}")
    show(
        f"Loading took {report['load_ms']:.1f} ms, and the first run {report['first_run_ms']:.1f}."
    )
    show_table("Inputs", [(x["name"], type_text(x["dtype"], x["shape"])) for x in report["inputs"]])
    rows = [
        (op["name"], f"{op['calls']:6g}", f"{op['ms']:9.3f}", f"{op['share']:6.1%}")
        for op in report["ops"]
    ]
    show_table("Ops, per run", [("op", " calls", "       ms", " share"), *rows])
