"""How speed holds up: with larger inputs, with too few cores, at rest, and at changing shapes."""

import argparse
import contextlib
import os
import signal
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence

from contender import Contender
from inference import available
from inference_models import is_onnx, onnx_file_of
from racing import EAGER, contenders_for
from report import duration, print_table, verdict_at_most
from steadiness_worker import SHAPE_FAMILIES

WORKER = "steadiness_worker.py"

GROWTH, GROWTH_LIMIT = 10, 11
# Each work's smaller size: a batch, or for attention a sequence's length.
GROWING = {
    "resnet18": ("ResNet-18, training", 2),
    "vit_tiny": ("ViT-Tiny, training", 2),
    "resnet50.onnx": ("ResNet-50, inference", 2),
    "minilm.onnx": ("MiniLM, inference", 2),
    "attention": ("Attention, forward", 512),
    "attention-backward": ("Attention, forward and backward", 512),
}

_RUNTIMES = ["onnxruntime keep-memory", "openvino onnx keep-memory"]
_TORCH = ["torch fused channels-last keep-memory"]
# Each work's batch, and its peers.
CONTENDED = {
    "resnet50.onnx": (1, _RUNTIMES),
    "minilm.onnx": (1, _RUNTIMES),
    "lenet": (64, _TORCH),
    "resnet18": (2, _TORCH),
}
THREADS_PER_CORE = (2, 4)
CONTENDED_TURN = 0.2  # many of the scheduler's time slices
# Runtimes that start no more threads than there are cores tie at 1.0, so this allows for noise.
SLOWDOWN_LIMIT = 1.05

IDLE_LIMIT = 0.001  # of one core
LATENCY_LIMIT = 1.5


def make_models(works: Sequence[str]) -> None:
    """Here, so that a failure is not taken for a contender's."""
    for work in filter(is_onnx, works):
        onnx_file_of(work)


def bench_growth(options: argparse.Namespace) -> None:
    make_models(list(GROWING))
    rows = []
    for work, (title, size) in GROWING.items():
        with contextlib.ExitStack() as stack:
            pair = [stack.enter_context(contenders_for([EAGER], options, WORKER))[0] for _ in "ab"]
            for each, scale in zip(pair, (1, GROWTH), strict=True):
                each.ask("prepare", work, size * scale)
            few, many = (each.ask("working bytes") for each in pair)
            cells = [f"{few / 2**20:.1f}", f"{many / 2**20:.1f}"]
            cells.append(verdict_at_most(many / few, GROWTH_LIMIT))
            if work.startswith("attention"):  # whose time is quadratic
                cells += ["", "", ""]
            else:
                rounds = range(options.rounds // 4 + 1)
                turns = [[each.ask("time", 0.2) for each in pair] for _ in rounds]
                short, long = map(statistics.median, zip(*turns, strict=True))
                cells += [duration(short), duration(long)]
                cells.append(verdict_at_most(long / short, GROWTH_LIMIT))
        rows.append([title, f"{size} and {size * GROWTH}", *cells])
    larger = f"At {GROWTH} times"
    print_table(
        ["Work", "Batch or length", "MiB", larger, "Growth", "Time", larger, "Growth"], rows
    )


@contextlib.contextmanager
def busy_neighbour() -> Iterator[subprocess.Popen[bytes]]:
    """A process that spins on the first core, once it is sent SIGCONT."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            os.sched_setaffinity(process.pid, [min(os.sched_getaffinity(0))])
            process.send_signal(signal.SIGSTOP)
            yield process
        finally:
            process.kill()


def contended_turns(team: Sequence[Contender], neighbour: subprocess.Popen[bytes]) -> list[float]:
    """A turn for each, and one more for the first beside the neighbour."""
    times = [each.ask("mean time", CONTENDED_TURN) for each in team]
    neighbour.send_signal(signal.SIGCONT)
    times.append(team[0].ask("mean time", CONTENDED_TURN))
    neighbour.send_signal(signal.SIGSTOP)
    return times


def slowdowns_of(work: str, options: argparse.Namespace) -> dict[str, list[float]]:
    """Each framework's usual time, and then how many times longer it takes under each stress."""
    batch, peers = CONTENDED[work]
    cores = len(os.sched_getaffinity(0))
    with contextlib.ExitStack() as stack:
        groups = []
        for threads in (cores, *(cores * each for each in THREADS_PER_CORE)):
            settings = argparse.Namespace(**vars(options) | {"threads": threads})
            groups.append(stack.enter_context(contenders_for([EAGER, *peers], settings, WORKER)))
            for each in groups[-1]:
                each.ask("prepare", work, batch)
        teams = list(zip(*groups, strict=True))
        neighbour = stack.enter_context(busy_neighbour())
        rounds = [
            [contended_turns(team, neighbour) for team in teams]
            for _ in range(options.rounds // 3 + 1)
        ]
    figures = {}
    for team, turns in zip(teams, zip(*rounds, strict=True), strict=True):
        relative = [[usual, *(each / usual for each in others)] for usual, *others in turns]
        figures[team[0].framework] = list(map(statistics.median, zip(*relative, strict=True)))
    return figures


def bench_contention(options: argparse.Namespace) -> None:
    make_models(list(CONTENDED))
    rows = []
    for work, (batch, _) in CONTENDED.items():
        figures = slowdowns_of(work, options)
        for name, (usual, *slowdowns) in figures.items():
            cells = [f"{each:.2f}" for each in slowdowns]
            rows.append([f"{work}, batch {batch}", name, duration(usual), *cells])
        ours, *peers = (each[1:] for each in figures.values())
        ratios = [own / min(others) for own, *others in zip(ours, *peers, strict=True)]
        verdicts = [verdict_at_most(ratio, SLOWDOWN_LIMIT) for ratio in ratios]
        rows.append(["", "Sculler's over the least", "", *verdicts])
    crowded = [f"{each} threads a core" for each in THREADS_PER_CORE]
    print_table(["Slowdown", "Framework", "Usual time", *crowded, "A busy neighbour"], rows)


def bench_idle(options: argparse.Namespace) -> None:
    make_models(["minilm.onnx"])
    for title, work, batch in (
        ("a training step", "lenet", 64),
        ("a prediction", "minilm.onnx", 1),
    ):
        with contenders_for([EAGER], options, WORKER) as (ours,):
            ours.ask("prepare", work, batch)
            percent = 100 * ours.ask("idle load")
        print(f"idle after {title}, in % of a core: {verdict_at_most(percent, 100 * IDLE_LIMIT)}\n")


def bench_new_shapes(options: argparse.Namespace) -> None:
    texts = [model for model in SHAPE_FAMILIES if is_onnx(model)]
    make_models(texts)
    images = available([model for model in SHAPE_FAMILIES if model not in texts], options.threads)
    rows = []
    for model in images + texts:
        runs = []
        for _ in range(options.rounds // 4 + 1):  # a process of its own has seen no shape
            with contenders_for([EAGER], options, WORKER) as (ours,):
                runs.append(ours.ask("new shapes", model))
        samples = [[each for run in runs for each in run[kind]] for kind in range(2)]
        medians = map(statistics.median, samples)
        new, repeated = (statistics.quantiles(each, n=100)[-1] for each in samples)
        cells = map(duration, (*medians, new, repeated))
        rows.append(
            [model, str(len(runs[0][0])), *cells, verdict_at_most(new / repeated, LATENCY_LIMIT)]
        )
    header = ["Shapes", "Median, new", "Repeated", "99th percentile, new", "Repeated", "Ratio"]
    print_table(["Latency", *header], rows)
