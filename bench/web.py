"""WebAssembly SIMD in Chromium, against native Sculler held to 128-bit vectors."""

import argparse
import contextlib
import os
import platform
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from contender import Contender
from inference_models import inputs_of, onnx_file_of
from inference_worker import sample_of
from racing import EAGER, TOLERANCE
from report import duration, print_table, verdict, versions

sys.path.append(str(Path(__file__).parents[1] / "tests/conformance/web"))

MODELS = {"ResNet-18": "resnet18.onnx", "MiniLM": "minilm.onnx"}
NATIVE_SHARE, TWO_THREADS_GAIN = 0.6, 1.6
TURN_SECONDS = 0.5
WARM_UP_SECONDS = 2  # V8 compiles a function well only once it is hot

TIME = """async (index, seconds) => {
    const times = [];
    for (const end = performance.now() + 1000 * seconds; performance.now() < end; ) {
        const start = performance.now();
        await models[index].run(inputs);
        times.push((performance.now() - start) / 1000);
    }
    return times;
}"""


def timer_in(tab: Any, model: str, threads: int, expected: np.ndarray) -> Callable[[], float]:
    from browsers import encoded

    loaded = tab.load(onnx_file_of(model), "wasm-simd", threads=threads)
    if loaded["threads"] != threads:
        raise SystemExit(f"the page has no threads: {loaded['whySingleThreaded']}")
    inputs = dict(zip([port["name"] for port in loaded["inputs"]], inputs_of(model), strict=True))
    result = np.array([sample_of(output) for output in loaded.run(inputs).values()])
    if np.abs(result - expected).max() > TOLERANCE * np.abs(expected).max():
        raise SystemExit(f"{model}: the browser's result does not agree with the native one")
    tab.call("(given) => { globalThis.inputs = harness.decoded(given); }", encoded(inputs))
    index = tab.call("() => models.length - 1")
    tab.call(TIME, index, WARM_UP_SECONDS)
    return lambda: statistics.median(tab.call(TIME, index, TURN_SECONDS))


def medians(tab: Any, model: str, isa: str, rounds: int) -> list[float]:
    """Native, and the browser on one thread and on two, in turns."""
    with mock.patch.dict(os.environ, SCULLER_ISA=isa):
        native = Contender(EAGER, 1, "", "inference_worker.py")
    with contextlib.closing(native):
        expected = np.array(native.ask("prepare", model))
        timers = [lambda: native.ask("time", TURN_SECONDS)]
        timers += [timer_in(tab, model, threads, expected) for threads in (1, 2)]
        samples = [[timer() for timer in timers] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def bench_web(options: argparse.Namespace) -> None:
    from browsers import NO_GPU, Site, Tab, launch
    from playwright.sync_api import sync_playwright

    isa = "sse2" if platform.machine() == "x86_64" else "neon"
    rows = []
    with sync_playwright() as playwright, Site(is_isolated=True) as site:
        browser = launch(playwright, NO_GPU)
        versions["chromium"] = f"Chromium {browser.version}"
        for title, model in MODELS.items():
            onnx_file_of(model)  # made here, so that a failure is not taken for the worker's
            tab = Tab(browser, site)
            native, one, two = times = medians(tab, model, isa, options.rounds)
            tab.page.close()
            ratios = verdict(native / one, NATIVE_SHARE), verdict(one / two, TWO_THREADS_GAIN)
            rows.append([title, *map(duration, times), *ratios])
    titles = [f"Native, {isa}", "WebAssembly SIMD", "Two threads", "Share of native", "Gain"]
    print_table(["Model", *titles], rows)
