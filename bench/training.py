"""The time and the memory of a training step, eager and compiled."""

import argparse
import math

from comparisons import Comparison, Group, comparisons
from contender import Contender
from racing import (
    BFLOAT16_TOLERANCE,
    COMPILED,
    EAGER,
    TOLERANCE,
    agreeing,
    contenders_for,
    race_with_limits,
)
from report import duration, print_table
from roofline import Calls, print_costliest_ops, share_of_limit
from workloads import CONTENDERS, FRESH, TRAININGS

# Copies of the weights that an optimizer needs: themselves, their gradients and its state.
WEIGHT_COPIES = {"SGD": 2, "Momentum": 3, "Adam": 4, "AdamW": 4}


def group_of(work: str, is_compiled: bool) -> Group:
    if TRAININGS[work].bfloat16:
        return Group.BFLOAT16
    if work in FRESH:
        return Group.FRESH_COMPILED if is_compiled else Group.FRESH_EAGER
    if TRAININGS[work].target_ratio:
        return Group.SMALL_COMPILED if is_compiled else Group.SMALL_EAGER
    return Group.COMPILED if is_compiled else Group.EAGER


class Stragglers:
    """Paddle takes up to half a minute for a step, and gigabytes. Where it is that slow and far
    behind, it takes no turns, and its second step is its time."""

    SLOW_SECONDS, FAR_BEHIND = 2, 3

    def __init__(self) -> None:
        self.times: dict[str, float] = {}
        self.peaks: dict[str, list[int]] = {}
        self._least = math.inf  # of the eager peers so far

    def consider(self, contender: Contender) -> None:
        seconds = contender.ask("first calls")[1]
        bound = max(self.SLOW_SECONDS, self.FAR_BEHIND * self._least)
        if contender.framework == "paddle" and seconds > bound:
            self.times[contender.name] = seconds
            self.peaks[contender.name] = contender.ask("memory")
            contender.end()
        elif contender.is_peer and not contender.is_compiled:
            self._least = min(self._least, seconds)


def bench_training(work: str, options: argparse.Namespace) -> None:
    training = TRAININGS[work]
    with contenders_for(CONTENDERS[work], options) as contenders:
        if training.bfloat16 and not contenders[0].ask("has bfloat16"):
            print(f"{work}: skipped, as this CPU or SCULLER_ISA has no bfloat16 instructions\n")
            return
        tolerance = BFLOAT16_TOLERANCE if training.bfloat16 else TOLERANCE
        stragglers = Stragglers()
        able = agreeing(contenders, work, "torch", None, tolerance, stragglers.consider)
        racers = [each for each in able if each.name not in stragglers.times]
        times, limits = race_with_limits(racers, options)
        times |= stragglers.times
        peaks = {each.name: each.ask("memory") for each in racers} | stragglers.peaks
        state = WEIGHT_COPIES[training.optimizer] * able[0].ask("weight bytes")
        profiles = {
            each.name: [Calls(*calls) for calls in each.ask("profile")]
            for each in able
            if not each.is_peer
        }
    # A compiled step may never hold all the gradients at once.
    beyond = {name: max(peak - imports - state, 0) for name, (peak, imports) in peaks.items()}
    print_table(
        [training.title, "Step", "Peak MiB", "Beyond imports, weights, gradients and state"],
        [
            [name, duration(seconds), f"{peaks[name][0] >> 20}", f"{beyond[name] >> 20}"]
            for name, seconds in times.items()
        ],
    )
    for ours, profile in profiles.items():
        print_costliest_ops(f"{work}, {ours}", profile, limits)
        peers = [c.name for c in able if c.is_peer and c.is_compiled <= (ours == COMPILED)]
        comparisons.append(
            Comparison(
                group_of(work, ours != EAGER),
                training.title,
                times[ours],
                {name: times[name] for name in peers},
                # There is no probe of the peak in bfloat16.
                None if training.bfloat16 else share_of_limit(profile, times[ours], state, limits),
                beyond[ours] / min(beyond[name] for name in peers),
                training.target_ratio,
            )
        )
