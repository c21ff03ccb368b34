"""Times Sculler and its peers, interleaved, and prints Markdown tables. See docs/performance.md."""

import argparse
import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import report
from all_reduce import bench_all_reduce
from chart import chart_of
from comparisons import Group, comparisons, print_summary, rows_of
from compiling import bench_chain, bench_first_call, bench_scaling
from distributed import bench_distributed
from footprint import bench_import, bench_library_size
from generation import bench_generation
from inference import (
    bench_first_result,
    bench_inference_memory,
    bench_latencies,
)
from inference_models import MODELS, ONNX_MODELS, QUANTIZED_MODELS
from loading import bench_loader
from memory import bench_memory
from ocr import bench_ocr
from pipeline import bench_pipeline
from planning import MODELS as PLANNED_MODELS
from planning import bench_large_plan, bench_plans
from products import bench_products
from quantized import bench_quantized
from racing import going_on_after_failure
from roofline import bench_limits
from serving import bench_serving
from slimming import bench_slim
from steadiness import bench_contention, bench_growth, bench_idle, bench_new_shapes
from threads import bench_threads
from training import bench_training
from web import bench_web
from workloads import TRAININGS

SECTIONS: dict[str, Callable[[argparse.Namespace], None]] = {
    "limits": bench_limits,
    "gemm": bench_products,
    **{work: functools.partial(bench_training, work) for work in TRAININGS},
    "chain": bench_chain,
    "first-call": bench_first_call,
    "scaling": bench_scaling,
    "import": bench_import,
    "inference": functools.partial(bench_latencies, list(MODELS)),
    "onnx-inference": functools.partial(bench_latencies, list(ONNX_MODELS)),
    "inference-memory": bench_inference_memory,
    "threads": bench_threads,
    "generation": bench_generation,
    "quantized": bench_quantized,
    "slim": bench_slim,
    "first-result": bench_first_result,
    "library-size": bench_library_size,
    "ocr": bench_ocr,
    "memory": bench_memory,
    "growth": bench_growth,
    "contention": bench_contention,
    "idle": bench_idle,
    "new-shapes": bench_new_shapes,
    "serving": bench_serving,
    "web": bench_web,
    "all-reduce": bench_all_reduce,
    "pipeline": bench_pipeline,
    "distributed": bench_distributed,
    "plans": bench_plans,
    "large-plan": bench_large_plan,
    "loader": bench_loader,
}
QUICK = {
    "only": ["limits", "gemm", "lenet", "resnet18", "vit_tiny", "inference"],
    "skip": ["paddle", "compiled"],
    "models": ["resnet50", "mobilenetv3", "vit-tiny"],
    "batches": [1],
    "rounds": 3,
}
README_CHART = Path(__file__).parents[1] / "docs" / "speed.svg"


def parsed_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few rows, in a few minutes")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument(
        "--skip",
        nargs="+",
        choices=["numpy", "paddle", "compiled", "compiled-update"],
        default=[],
        help="leave out the contenders with these words in their names",
    )
    models = [*MODELS, *ONNX_MODELS, *QUANTIZED_MODELS]
    parser.add_argument(
        "--models",
        nargs="+",
        choices=models,
        default=models,
        help="for inference, quantized and slim",
    )
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16], help="for inference")
    parser.add_argument(
        "--planned", nargs="+", choices=PLANNED_MODELS, default=PLANNED_MODELS, help="for plans"
    )
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--avx2", action="store_true", help="hold Sculler and the peers to AVX2")
    parser.add_argument(
        "--out", type=Path, default=Path("build/bench"), help="for results.json and speed.svg"
    )
    parser.add_argument("--publish", action="store_true", help="also redraw the README's chart")
    if parser.parse_args().quick:
        parser.set_defaults(**QUICK)
    return parser.parse_args()


def machine_of(options: argparse.Namespace) -> str:
    model = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0]
    processor = model.strip(": \t") or os.uname().machine
    return f"{options.threads} threads on {processor}{', held to AVX2' if options.avx2 else ''}"


def write_results(sections: dict[str, Any], options: argparse.Namespace) -> None:
    results = {
        "machine": machine_of(options),
        "versions": report.versions,
        "rounds": options.rounds,
        "failures": report.failures,
        "comparisons": [row.as_json() for group in Group for row in rows_of(group)],
        "tables": sections,
    }
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    if comparisons:
        for path in (options.out / "speed.svg", *[README_CHART] * options.publish):
            path.write_text(chart_of(results), "utf-8")


def main() -> None:
    options, sections = parsed_options(), {}
    if options.avx2:
        os.environ["SCULLER_ISA"] = "avx2"
    for name in options.only:
        with going_on_after_failure(name):
            SECTIONS[name](options)
        sections[name] = report.tables.copy()
        report.tables.clear()
        write_results(sections, options)  # so that a run that is stopped loses only one section
    print_summary()
    print(f"{machine_of(options)}; {', '.join(report.versions.values())}")
    if report.failures:
        raise SystemExit(f"these could not be measured: {', '.join(report.failures)}")


if __name__ == "__main__":
    main()
