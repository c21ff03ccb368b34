"""What compiling costs, and what it gains on a chain of element-wise ops."""

import argparse
import statistics
import tempfile
from collections.abc import Sequence

from contender import Contender
from racing import COMPILED, agreeing, contenders_for, race
from report import duration, print_table, verdict, verdict_at_most
from workloads import CONTENDERS, TRAININGS

CHAIN_TARGET_RATIO = 1.0
FIRST_CALL_MODELS, FIRST_CALL_TARGET_RATIO = ("resnet18", "vit_tiny"), 50
TORCH_COMPILED = "torch compiled fused channels-last keep-memory"
# Depths of a transformer so narrow that compiling its step takes longer than running it.
SCALING_DEPTHS, SCALING_LIMIT = (12, 120), 12


def first_call_overheads(contenders: Sequence[Contender], times: dict[str, float]) -> list[float]:
    """What the first two calls took beyond two later ones, but at least a tenth of a step."""
    return [
        max(sum(each.ask("first calls")) - 2 * times[each.name], times[each.name] / 10)
        for each in contenders
    ]


def bench_first_call(options: argparse.Namespace) -> None:
    if "compiled" in options.skip:
        return
    rows = []
    for work in FIRST_CALL_MODELS:
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty_cache,
            contenders_for([COMPILED, TORCH_COMPILED], options, cache=empty_cache) as contenders,
        ):
            able = agreeing(contenders, work, "torch")
            ours, theirs = first_call_overheads(able, race(able, options.rounds))
        ratio = verdict(theirs / ours, FIRST_CALL_TARGET_RATIO)
        rows.append([TRAININGS[work].title, duration(ours), duration(theirs), ratio])
    print_table(["First-call overhead", "sculler.compile", "torch.compile", "Ratio"], rows)


def bench_chain(options: argparse.Namespace) -> None:
    with contenders_for(CONTENDERS["chain"], options) as contenders:
        times = race(agreeing(contenders, "chain", "torch"), options.rounds)
    print_table(
        ["10 element-wise ops and a row sum, 16 M floats", "Call"],
        [[name, duration(seconds)] for name, seconds in times.items()],
    )
    rivals = [seconds for name, seconds in times.items() if name.startswith("torch compiled")]
    if COMPILED in times and rivals:
        ratio = min(rivals) / times[COMPILED]
        print(f"chain, against torch.compile: {verdict(ratio, CHAIN_TARGET_RATIO)}\n")


def bench_scaling(options: argparse.Namespace) -> None:
    def compile_seconds(depth: int) -> float:
        # A process of its own, or it would pay for freeing the last graph.
        with contenders_for([COMPILED], options) as (ours,):
            ours.ask("compile", 1)  # what a process does only once would flatter the ratio
            return float(ours.ask("compile", depth))

    if "compiled" in options.skip:
        return
    rounds = [list(map(compile_seconds, SCALING_DEPTHS)) for _ in range(options.rounds // 2 + 1)]
    small, large = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"compiling the step of a transformer of {SCALING_DEPTHS[0]} blocks: {duration(small)}, "
        f"and of {SCALING_DEPTHS[1]}: {duration(large)}; "
        f"{verdict_at_most(large / small, SCALING_LIMIT)}\n"
    )
