"""What ResNet-50 gains from a second thread."""

import argparse
import contextlib

from contender import Contender
from inference import WORKER, available
from racing import EAGER, race
from report import duration, print_table, verdict

TARGET_GAIN = 1.85
WORKS = {
    "Inference, batch 1": (WORKER, "resnet50"),
    "Inference, batch 16": (WORKER, "resnet50@16"),
    "A training step, batch 16": ("worker.py", "resnet50"),
}


def times_of(worker: str, work: str, rounds: int) -> list[float]:
    with contextlib.ExitStack() as stack:
        pair = [
            stack.enter_context(
                contextlib.closing(Contender(f"{EAGER} {count}", count, "", worker))
            )
            for count in (1, 2)
        ]
        for each in pair:
            each.ask("prepare", work)
        return list(race(pair, rounds).values())


def bench_threads(options: argparse.Namespace) -> None:
    available([work for worker, work in WORKS.values() if worker == WORKER], options.threads)
    rows = []
    for title, (worker, work) in WORKS.items():
        one, two = times_of(worker, work, options.rounds)
        rows.append([title, duration(one), duration(two), verdict(one / two, TARGET_GAIN)])
    print_table(["ResNet-50", "One thread", "Two", "Gain"], rows)
