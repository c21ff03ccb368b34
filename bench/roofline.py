"""The machine's limits, and how near to them a model and its ops come."""

import argparse
import collections
import concurrent.futures
import ctypes
import functools
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from report import duration, print_table

PROBE_SECONDS = 0.03
# What all threads read together, from within the L1 caches to far past the last one.
WORKING_SETS = tuple(2**power for power in range(15, 31, 3))
ALIGNMENT = 64
OPS_SHOWN = 10
_X86 = {"avx512": (64, "-march=native"), "avx2": (32, "-mavx2 -mfma"), "sse2": (16, "")}


@functools.cache
def _kernels() -> ctypes.CDLL:
    """For the instruction set that Sculler uses."""
    from sculler import _core

    width, flags = _X86.get(_core.instruction_set(), (16, ""))
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch, "limits.so")
        options = f"-O3 -ffp-contract=fast -shared -fPIC -DVECTOR_BYTES={width} {flags}".split()
        source = Path(__file__).with_name("limits.c")
        subprocess.run([os.environ.get("CC", "cc"), *options, source, "-o", library], check=True)
        kernels = ctypes.CDLL(str(library))
    kernels.flops_per_second.argtypes = [ctypes.c_double]
    kernels.bytes_per_second.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_double]
    kernels.flops_per_second.restype = kernels.bytes_per_second.restype = ctypes.c_double
    return kernels


def _on_each_core(threads: int, rate_of: Callable[[int], float]) -> float:
    cores = sorted(os.sched_getaffinity(0))

    def pinned(thread: int) -> float:
        os.sched_setaffinity(0, {cores[thread % len(cores)]})
        return rate_of(thread)

    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(pinned, range(threads)))


def fma_peak(threads: int) -> float:
    """In FLOP/s, now. A shared machine's changes by the minute, so races measure it each round."""
    measure = _kernels().flops_per_second
    return _on_each_core(threads, lambda _: measure(PROBE_SECONDS))


def _bandwidth(threads: int, size: int) -> float:
    measure, share = _kernels().bytes_per_second, size // threads // ALIGNMENT * ALIGNMENT
    data = np.ones((size + ALIGNMENT) // 4, np.float32)
    start = data.ctypes.data + -data.ctypes.data % ALIGNMENT
    return max(
        _on_each_core(threads, lambda i: measure(start + i * share, share, PROBE_SECONDS))
        for _ in range(5)
    )


@dataclass(frozen=True)
class Limits:
    flops: float
    bandwidths: tuple[float, ...]  # in bytes a second, for each of WORKING_SETS

    @property
    def bytes_per_second(self) -> float:
        """From main memory."""
        return self.bandwidths[-1]

    def least_seconds(self, flops: float, size: float) -> tuple[float, str]:
        """With the limit that sets it. The bytes come from the nearest cache that holds them."""
        bandwidth = np.interp(np.log(max(size, 1)), np.log(WORKING_SETS), self.bandwidths)
        return max((flops / self.flops, "compute"), (size / float(bandwidth), "bandwidth"))


@functools.cache
def _limits_of(threads: int) -> Limits:
    peak = statistics.median(fma_peak(threads) for _ in range(9))
    rates = [_bandwidth(threads, size) for size in WORKING_SETS]
    # Less is never slower to read; where it seems so, the machine was busy.
    return Limits(peak, tuple(max(rates[i:]) for i in range(len(rates))))


def machine_limits(options: argparse.Namespace) -> Limits:
    return _limits_of(options.threads)


def bench_limits(options: argparse.Namespace) -> None:
    limits = machine_limits(options)
    sizes = [f"{size >> 20} MiB" if size >> 20 else f"{size >> 10} KiB" for size in WORKING_SETS]
    print_table(
        ["FMA peak, GFLOP/s", *(f"GB/s reading {size}" for size in sizes)],
        [[f"{rate / 1e9:.0f}" for rate in (limits.flops, *limits.bandwidths)]],
    )


class Calls(NamedTuple):
    """An op's calls that do the same work, in a worker's profile. The amounts are one call's."""

    name: str
    least_flops: float
    size: float
    count: float
    seconds: float  # of them all


def share_of_limit(
    profile: Sequence[Calls], seconds: float, unavoidable_bytes: float, limits: Limits
) -> tuple[float, str]:
    """Of a whole model. Bytes that pass between its ops do not count: fusion could save them."""
    flops = sum(calls.count * calls.least_flops for calls in profile)
    moved = sum(calls.count * calls.size for calls in profile)
    least, limit = limits.least_seconds(flops, min(moved, unavoidable_bytes))
    return least / seconds, limit


def print_costliest_ops(title: str, profile: Sequence[Calls], limits: Limits) -> None:
    by_op = collections.defaultdict(list)
    for calls in profile:
        by_op[calls.name].append(calls)
    times = {name: sum(calls.seconds for calls in group) for name, group in by_op.items()}
    rows = []
    for name in sorted(times, key=times.__getitem__, reverse=True)[:OPS_SHOWN]:
        least: dict[str, float] = collections.defaultdict(float)
        for calls in by_op[name]:
            seconds, limit = limits.least_seconds(calls.least_flops, calls.size)
            least[limit] += calls.count * seconds
        share = sum(least.values()) / times[name]
        rows.append(
            [
                name,
                f"{sum(calls.count for calls in by_op[name]):.0f}",
                duration(times[name]),
                f"{times[name] / sum(times.values()):.0%}",
                f"{share:.0%} of {max(least, key=least.__getitem__)}" if share else "",
            ]
        )
    print_table([f"Costliest ops: {title}", "Calls", "Time", "Of the whole", "Of its limit"], rows)
