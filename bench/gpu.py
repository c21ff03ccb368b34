"""Times bfloat16 training steps on a GPU, beside PyTorch. See docs/performance.md."""

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from contender import Contender, WorkerError
from gpu_workloads import GPU_TRAININGS, contenders_of, training_of
from racing import BFLOAT16_TOLERANCE, COMPILED, EAGER, agreeing, contenders_for, race
from report import duration, print_table, verdict, versions

TURN_SECONDS = 0.4


class NoVerdictError(Exception):
    """A figure that a verdict needs could not be measured."""


def prepare_side_by_side(contenders: Sequence[Contender], work: str) -> None:
    """Compiling takes most of the time. PyTorch times kernels meanwhile, so its own take turns."""

    def prepare(lane: Sequence[Contender]) -> None:
        for each in lane:
            with contextlib.suppress(WorkerError):  # `agreeing` meets it again
                each.ask("prepare", work)

    lanes = [[each] for each in contenders if not each.is_peer]
    lanes.append([each for each in contenders if each.is_peer])
    with ThreadPoolExecutor(len(lanes)) as pool:
        list(pool.map(prepare, lanes))


def verdict_on(ours: str, times: dict[str, float], target: float) -> str:
    """Eager against eager, and compiled against compiled."""
    peers = [name for name in times if name not in (EAGER, COMPILED)]
    alike = [name for name in peers if ("compiled" in name.split()) == (ours == COMPILED)]
    if ours not in times or not alike:
        raise NoVerdictError(f"{'PyTorch' if ours in times else 'Sculler'} was left out")
    rival = min(alike, key=times.__getitem__)
    return f"{verdict(times[rival] / times[ours], target)} against {rival}"


def measure(work: str, options: argparse.Namespace) -> dict[str, float]:
    names = contenders_of(work, options.thorough)
    with contenders_for(names, options, "gpu_worker.py", ["tiny"] * options.tiny) as contenders:
        prepare_side_by_side(contenders, work)
        able = agreeing(contenders, work, "torch", tolerance=BFLOAT16_TOLERANCE)
        times = race(able, options.rounds, TURN_SECONDS)
        rows = [
            [
                each.name,
                duration(times[each.name]),
                duration(each.ask("first steps")),
                f"{each.ask('memory') / 2**30:.1f}",
                ", ".join(f"{loss:.4f}" for loss in each.ask("prepare", work)),
            ]
            for each in able
        ]
    title = training_of(work, options.tiny).title
    print_table([title, "Step", "First steps", "Reserved GiB", "First losses"], rows)
    return times


def require_gpu() -> None:
    from sculler import _core

    try:
        _core.open_device("gpu")
    except (RuntimeError, ValueError) as error:
        raise SystemExit(f"this benchmark needs a GPU: {error}") from None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GPU_TRAININGS, default=list(GPU_TRAININGS))
    parser.add_argument(
        "--skip",
        nargs="+",
        choices=["compiled", "reduce-overhead"],
        default=[],
        help="leave out the contenders with these words in their names",
    )
    parser.add_argument("--thorough", action="store_true", help="also try max-autotune")
    parser.add_argument(
        "--tiny", action="store_true", help="only check the code: small models, PyTorch on the CPU"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    if not options.tiny:  # then SCULLER_GPU_AS_CPU may stand in
        require_gpu()
    kinds = {"eager": EAGER} | ({} if "compiled" in options.skip else {"compiled": COMPILED})
    lines, status = [], 0
    for work in options.only:
        try:
            times = measure(work, options)
            for kind, ours in kinds.items():
                target = GPU_TRAININGS[work].target_ratio
                lines.append(f"{work}, {kind}: {verdict_on(ours, times, target)}")
        except (NoVerdictError, SystemExit, WorkerError) as failure:  # the other models may run
            lines.append(f"{work}: NO VERDICT: {failure}")
            status = 1
    print(*lines, "; ".join(versions.values()), sep="\n")
    if options.tiny:
        print("These are tiny models, with PyTorch on the CPU: the ratios mean nothing.")
    return status


if __name__ == "__main__":
    sys.exit(main())
