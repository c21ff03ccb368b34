"""The time that importing takes, and the size of the inference-only library."""

import argparse
import statistics
import subprocess
import time
from pathlib import Path

from contender import environment_for, interpreter_for
from report import duration, verdict, verdict_at_most


def bench_import(options: argparse.Namespace) -> None:
    times: dict[str, list[float]] = {"sculler": [], "torch": []}
    for _ in range(options.rounds):
        for name, seconds in times.items():
            start = time.perf_counter()
            subprocess.run(
                [interpreter_for(name), "-c", f"import {name}"],
                env=environment_for(name, options.threads),
                check=True,
            )
            seconds.append(time.perf_counter() - start)
    ours, theirs = map(statistics.median, times.values())
    print(
        f"import, with Python's start: {duration(ours)}, and torch {duration(theirs)}; "
        f"{verdict(theirs / ours, 5)}\n"
    )


def bench_library_size(options: argparse.Namespace) -> None:
    library = Path(__file__).parents[1] / "dist/inference/lib/libsculler.so"
    if not library.exists():
        raise SystemExit("the inference-only library is not built; run `make inference-library`")
    megabytes = library.stat().st_size / 1e6
    print(f"the stripped inference-only library, in MB: {verdict_at_most(megabytes, 8)}\n")
