"""What the benchmark's sections share: running contenders in turns."""

import argparse
import contextlib
import dataclasses
import os
import statistics
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from contender import Contender, WorkerError
from report import failures, versions
from roofline import Limits, fma_peak, machine_limits

TURN_SECONDS = 0.1
TRIAL_ROUNDS = 2  # after these, settings that are far behind the best peer stop running
FAR_BEHIND = 1.6
TOLERANCE = 1e-3  # relative to a result's largest value
BFLOAT16_TOLERANCE = 1e-2
EAGER, COMPILED = "sculler", "sculler compiled"


@contextlib.contextmanager
def contenders_for(
    names: Sequence[str],
    options: argparse.Namespace,
    worker: str = "worker.py",
    extras: Sequence[str] = (),
    cache: str | None = None,
) -> Iterator[list[Contender]]:
    """Every worker gets the options `extras`, beside those in its name.

    torch.compile keeps its code in `cache`, by default from one run to the next.
    """
    cache = cache or os.path.join(os.environ.get("SCULLER_BENCH_MODELS", "build"), "inductor")
    with contextlib.ExitStack() as stack:
        contenders = [
            stack.enter_context(
                contextlib.closing(Contender(name, options.threads, cache, worker, extras))
            )
            for name in names
            if not set(name.split()) & set(options.skip)
        ]
        for contender in contenders:
            versions[contender.framework] = contender.ask("version")
        yield contenders


@contextlib.contextmanager
def going_on_after_failure(work: str) -> Iterator[None]:
    """So that one row cannot cost an hour's others. The run still ends in an error."""
    try:
        yield
    except (WorkerError, SystemExit) as failure:
        print(f"{work} FAILS: {failure}\n")
        failures.append(work)


def agreeing(
    contenders: Sequence[Contender],
    work: str,
    judge: str,
    axis: int | None = None,
    tolerance: float = TOLERANCE,
    on_agreement: Callable[[Contender], None] = lambda _: None,
) -> list[Contender]:
    """Sculler, which comes first, and the others that can run the work and give its result.

    The framework `judge` must be among them. With `axis`, each line along it has its own scale.
    """
    ours, *others = contenders
    expected = np.array(ours.ask("prepare", work))
    able = []
    for other in others:
        try:
            result = np.array(other.ask("prepare", work))
        except WorkerError as failure:
            print(f"Left out of {work}, as it fails: {failure}\n")
            continue
        error = (np.abs(result - expected).max(axis) / np.abs(expected).max(axis)).max()
        if error < tolerance:
            able.append(other)
            on_agreement(other)
        else:
            print(f"Left out of {work}, as its result differs by {error:.1e}: {other.name}\n")
    if not any(other.framework == judge for other in able):
        raise SystemExit(f"{work}: Sculler's result does not agree with that of {judge}")
    return [ours, *able]


def race(
    contenders: Sequence[Contender],
    rounds: int,
    turn: float = TURN_SECONDS,
    after_turn: Callable[[Contender], None] = lambda _: None,
) -> dict[str, float]:
    """Each contender's median seconds per call."""
    times: dict[str, list[float]] = {each.name: [] for each in contenders}

    def is_far_behind(peer: Contender) -> bool:
        # An eager peer is not dropped for being behind a compiled one: eager rows need it.
        rivals = [
            each for each in contenders if each.is_peer and each.is_compiled <= peer.is_compiled
        ]
        return min(times[peer.name]) > FAR_BEHIND * min(min(times[each.name]) for each in rivals)

    running = list(contenders)
    for round in range(rounds):
        if round == TRIAL_ROUNDS:
            running = [each for each in running if not (each.is_peer and is_far_behind(each))]
        for each in running if round % 2 else running[::-1]:
            times[each.name].append(each.ask("time", turn))
            after_turn(each)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def race_with_limits(
    contenders: Sequence[Contender], options: argparse.Namespace
) -> tuple[dict[str, float], Limits]:
    """Also the machine's limits, with the FMA peak as it was just after Sculler's turns."""
    peaks = []

    def probe(contender: Contender) -> None:
        if not contender.is_peer:
            peaks.append(fma_peak(options.threads))

    times = race(contenders, options.rounds, after_turn=probe)
    return times, dataclasses.replace(machine_limits(options), flops=statistics.median(peaks))


def best_peer(figures: dict[str, float], or_compiled: bool = False) -> str:
    peers = [name for name in figures if name not in (EAGER, COMPILED)]
    allowed = [name for name in peers if or_compiled or "compiled" not in name.split()]
    return min(allowed, key=figures.__getitem__)
