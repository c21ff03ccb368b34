"""In Sculler's worker: the time and the work of each op of a call, as roofline.py reads them."""

import collections
import time
from collections.abc import Callable
from typing import Any

LEAST_SECONDS = 0.1
OUTSIDE_OPS = "Python, the tape and the executor"


def profile_of(call: Callable[[], Any]) -> list[tuple[str, float, float, float, float]]:
    from sculler.profiler import Profiler
    from sculler.profiler._summary import with_own_times

    call()
    start, runs = time.perf_counter(), 0
    with Profiler(with_flops=True, on_trace_ready=lambda _: None) as profiler:
        while time.perf_counter() - start < LEAST_SECONDS:
            call()
            runs += 1
    assert profiler.profiler_result is not None
    times, threads = collections.defaultdict(list), collections.defaultdict(set)
    for event, nanoseconds in with_own_times(profiler.profiler_result.events):
        name = event.name if event.category in ("Operator", "Compiled") else OUTSIDE_OPS
        key = name, event.least_flops, event.bytes
        times[key].append(nanoseconds / 1e9)
        threads[key].add(event.thread)
    # A batch's slices run side by side, each on one core.
    return [
        (*key, len(each) / runs, sum(each) / runs / len(threads[key]))
        for key, each in times.items()
    ]
