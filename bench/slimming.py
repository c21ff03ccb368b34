"""`sculler slim` against OnnxSlim, each as a whole process with its default settings."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from contender import environment_for, interpreter_for
from inference_models import ONNX_MODELS, onnx_file_of
from report import duration, print_table, verdict, verdict_at_most, versions

SPEED_TARGET_RATIO, MEMORY_LIMIT = 10, 0.5
COMMANDS = {"sculler": ["-m", "sculler", "slim"], "onnxslim": ["-m", "onnxslim"]}


def seconds_and_peak(tool: str, source: Path, threads: int) -> tuple[float, float]:
    """The peak is that of resident memory, in MiB."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        with subprocess.Popen(
            [interpreter_for(tool), *COMMANDS[tool], source, Path(folder, "slim.onnx")],
            env=environment_for(tool, threads),
            stdout=log,
            stderr=log,
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
        if status != 0 or not Path(folder, "slim.onnx").exists():
            log.seek(0)
            raise SystemExit(f"{tool} could not slim {source.name}:\n{log.read()[-2000:]}")
    return seconds, usage.ru_maxrss / 2**10


def onnxslim_version(threads: int) -> str:
    program = "import importlib.metadata as m; print(m.version('onnxslim'), end='')"
    command = [interpreter_for("onnxslim"), "-c", program]
    return subprocess.check_output(command, env=environment_for("onnxslim", threads), text=True)


def bench_slim(options: argparse.Namespace) -> None:
    rows, speeds, shares = [], [], {}
    for model in filter(ONNX_MODELS.__contains__, options.models):
        source = onnx_file_of(model)
        rounds = [
            [seconds_and_peak(tool, source, options.threads) for tool in COMMANDS]
            for _ in range(options.rounds // 4 + 1)
        ]
        (our_time, our_peak), (their_time, their_peak) = (
            map(statistics.median, zip(*runs, strict=True)) for runs in zip(*rounds, strict=True)
        )
        speeds.append(their_time / our_time)
        shares[model] = our_peak / their_peak
        times = [duration(our_time), duration(their_time), f"{speeds[-1]:.1f}"]
        peaks = [f"{our_peak:.0f}", f"{their_peak:.0f}", f"{shares[model]:.2f}"]
        rows.append([model, f"{source.stat().st_size / 2**20:.0f}", *times, *peaks])
    if not rows:
        return
    versions["onnxslim"] = f"OnnxSlim {onnxslim_version(options.threads)}"
    print_table(
        ["Slimming", "MiB", "Sculler", "OnnxSlim", "Ratio", "Peak MiB", "OnnxSlim's", "Share"], rows
    )
    worst = max(shares, key=shares.__getitem__)
    print(
        f"slim, geometric mean: speed "
        f"{verdict(statistics.geometric_mean(speeds), SPEED_TARGET_RATIO)}, share of peak memory "
        f"{verdict_at_most(statistics.geometric_mean(shares.values()), MEMORY_LIMIT)}; "
        f"largest share, {worst}: {shares[worst]:.2f}\n"
    )
