"""The share of its time that a pipeline of two ranks is idle, beside the formula's."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from contender import environment_for
from report import duration, print_table, verdict_at_most

RANKS, MICRO_BATCHES, MICRO_BATCH_SIZE = 2, 8, 2
BLOCKS, WIDTH, LENGTH = 8, 256, 64
CHUNKS = {"FThenB": 1, "1F1B": 1, "VPP": 2, "ZBH1": 1}
MOST_POINTS = 10


def formula(mode: str) -> float:
    """For equal stages. Zero-bubble's takes the forward pass and both gradients to cost alike."""
    idle = (RANKS - 1) / (3 if mode == "ZBH1" else CHUNKS[mode])
    return idle / (MICRO_BATCHES + idle)


def measure(rounds: int, report: Path) -> None:
    """On each rank. The schedules take turns, and the first round only warms up."""
    import sculler
    from sculler import nn
    from sculler.distributed import fleet
    from sculler.distributed.fleet.meta_parallel import LayerDesc, PipelineLayer

    strategy = fleet.DistributedStrategy()
    strategy.hybrid_configs = {"pp_degree": RANKS}
    fleet.init(is_collective=True, strategy=strategy)
    blocks = [LayerDesc(nn.TransformerEncoderLayer, WIDTH, 4, 4 * WIDTH, 0.0)] * BLOCKS
    trainings = {}
    for mode, chunks in CHUNKS.items():
        strategy.pipeline_configs = {
            "accumulate_steps": MICRO_BATCHES,
            "micro_batch_size": MICRO_BATCH_SIZE,
            "schedule_mode": mode,
        }
        layers = PipelineLayer(blocks, loss_fn=nn.MSELoss(), num_virtual_pipeline_stages=chunks)
        model = fleet.distributed_model(layers)
        trainings[mode] = model, sculler.optimizer.SGD(0.01, model.parameters())
    data = [sculler.randn([MICRO_BATCHES * MICRO_BATCH_SIZE, LENGTH, WIDTH]) for _ in range(2)]
    figures: dict[str, list[tuple[float, float]]] = {mode: [] for mode in CHUNKS}
    for _ in range(rounds + 1):
        for mode, (model, optimizer) in trainings.items():
            model.train_batch(data, optimizer)
            timeline = model.timeline()
            figures[mode].append((timeline.duration / 1e3, timeline.bubble))
    if fleet.is_first_worker():
        report.write_text(json.dumps({mode: each[1:] for mode, each in figures.items()}))


def bench_pipeline(options: argparse.Namespace) -> None:
    cores = sorted(os.sched_getaffinity(0))[:RANKS]
    if len(cores) < RANKS:
        print(f"pipeline: skipped, as it needs {RANKS} cores\n")
        return
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        launch = ["-m", "sculler", "launch", "--nproc_per_node", str(RANKS), "--log_dir", folder]
        subprocess.run(
            [sys.executable, *launch, __file__, str(options.rounds), report],
            env=environment_for("sculler", 1),
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
            check=True,
        )
        figures = json.loads(report.read_text())
    medians = {
        mode: [statistics.median(column) for column in zip(*rounds, strict=True)]
        for mode, rounds in figures.items()
    }
    print_table(
        [f"{RANKS} stages, {MICRO_BATCHES} micro-batches", "Batch", "Bubble", "Formula"],
        [
            [mode, duration(seconds), f"{bubble:.1%}", f"{formula(mode):.1%}"]
            for mode, (seconds, bubble) in medians.items()
        ],
    )
    points = 100 * abs(medians["1F1B"][1] - formula("1F1B"))
    print(f"1F1B's bubble, points from the formula: {verdict_at_most(points, MOST_POINTS)}\n")


if __name__ == "__main__":
    measure(int(sys.argv[1]), Path(sys.argv[2]))
