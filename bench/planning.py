"""The planner's predictions against measured steps, and how long it takes on a large model."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from contender import environment_for
from report import print_table, verdict, verdict_at_most

RANKS = 2
MODELS = ("mlp", "cnn", "gpt", "dlrm", "torch")
PLAIN = ("data", "tensor", "pipeline")
MOST_ERROR, LEAST_CORRELATION, MOST_LOSS, GAIN, MOST_SECONDS = 0.2, 0.9, 1.05, 1.5, 60
WORKER = Path(__file__).with_name("planning_worker.py")


def worker(launch: list[str], *request: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        logs = ["--log_dir", folder] if launch else []
        command = [sys.executable, *launch, *logs, str(WORKER), folder, json.dumps(request)]
        environment = environment_for("sculler", 1) | {"SCULLER_COST_CACHE": ""}
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
        return json.loads(Path(folder, "result.json").read_text())


def rank_correlation(a: list[float], b: list[float]) -> float:
    return float(np.corrcoef(np.argsort(np.argsort(a)), np.argsort(np.argsort(b)))[0, 1])


def bench_plans(options: argparse.Namespace) -> None:
    cores = sorted(os.sched_getaffinity(0))[:RANKS]
    if len(cores) < RANKS:
        print(f"plans: skipped, as they need {RANKS} cores\n")
        return
    launch = ["-m", "sculler", "launch", "--nproc_per_node", str(RANKS)]
    summary, gains = [], []
    for model in options.planned:
        plans = worker(launch, "steps", model, cores, options.rounds)
        predicted, measured = ([plan[key] for plan in plans.values()] for key in ("step", "time"))
        errors = np.abs(np.divide(predicted, measured) - 1)
        rows = [
            [
                name,
                plan["outline"],
                f"{plan['step']:.1f}",
                f"{plan['time']:.1f}",
                f"{plan['step'] / plan['time'] - 1:+.0%}",
            ]
            for name, plan in plans.items()
        ]
        print_table([model, "Stages, micro-batches", "Predicted ms", "Measured ms", "Error"], rows)
        chosen = plans["chosen"]["time"]
        gains.append(plans["data"]["time"] / chosen)
        summary.append(
            [
                model,
                f"{np.median(errors):.2f}",
                verdict_at_most(errors.max(), MOST_ERROR),
                verdict(rank_correlation(predicted, measured), LEAST_CORRELATION),
                verdict_at_most(chosen / min(plans[name]["time"] for name in PLAIN), MOST_LOSS),
                f"{gains[-1]:.2f}",
            ]
        )
    columns = ["Median error", "Largest error", "Rank correlation", "Chosen / best plain"]
    print_table([f"On {RANKS} ranks", *columns, "Gain over data parallelism"], summary)
    if len(gains) > 1:
        print(f"plans, the second largest gain: {verdict(sorted(gains)[-2], GAIN)}\n")


def bench_large_plan(options: argparse.Namespace) -> None:
    result = worker([], "large")
    print_table(
        [
            "96 layers on 1,024 GPUs, simulated",
            "Data, tensor, pipeline",
            "Step, ms",
            "GiB a device",
        ],
        [
            [name, degrees, f"{step:.0f}", f"{size / 2**30:.1f}"]
            for name, degrees, step, size in result["plans"]
        ],
    )
    (*_, chosen, _), (*_, uniform, _) = result["plans"]
    seconds = verdict_at_most(result["seconds"], MOST_SECONDS)
    print(
        f"building the model and planning, seconds: {seconds}, "
        f"in {result['memory'] / 2**20:.0f} MiB for {result['parameters'] / 1e9:.0f} billion "
        f"parameters; against the best uniform plan, simulated: {verdict(uniform / chosen, 1)}\n"
    )
