"""Latency of quantized ONNX files: against float32, and against other runtimes on the same file."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from comparisons import Comparison, Group, comparisons
from contender import Contender, environment_for
from inference import WORKER, best_of
from inference_models import (
    QUANTIZED_MODELS,
    SHARED_MODELS,
    Quantized,
    inputs_file_of,
    onnx_file_of,
    onnx_models,
)
from racing import EAGER, agreeing, best_peer, contenders_for, race
from report import duration, print_table, verdict

PEER_TARGET_RATIO, FLOAT_TARGET_RATIO = 1.0, 2.0
CALIBRATION_SAMPLES = 4
PHOTOGRAPHS = ["tabby_cat.jpg", "stair_room.png", "product_label.jpg"]
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Runtimes round differently, and each layer passes a level's difference on.
TOLERANCE = 0.15
FLOAT = f"{EAGER} float32"
# As in inference.py, and:
#   exact-sums  without it, ONNX Runtime's int8 sums may saturate on a CPU that lacks VNNI
PEERS = [
    "onnxruntime keep-memory",
    "onnxruntime exact-sums keep-memory",
    "openvino onnx keep-memory",
]
SCULLER_OPTIONS = {
    # Without VNNI the kernels' speed depends on the levels, so the ranges are the default method's.
    "static": [],
    "dynamic": ["--mode", "dynamic"],
    "int8-weights": ["--mode", "weight-only"],
    "int4-weights": ["--mode", "weight-only", "--weight-bits", "4", "--embedding-bits", "4"],
}


def photograph(index: int, height: int, width: int) -> np.ndarray:
    """Normalized and channels-first. Those after the last of PHOTOGRAPHS are mirrored."""
    mirrors, which = divmod(index, len(PHOTOGRAPHS))
    with Image.open(SHARED_MODELS / "images" / PHOTOGRAPHS[which]) as file:
        image = ImageOps.fit(file.convert("RGB"), (width, height))
    pixels = np.asarray(ImageOps.mirror(image) if mirrors else image) / 255
    return ((pixels - IMAGENET_MEAN) / IMAGENET_DEVIATION).transpose(2, 0, 1).astype(np.float32)


def write_samples(source: str, indices: range, path: Path) -> None:
    """Images are photographs, since noise gives other activations, and so another speed."""
    _, *sizes = onnx_models.EVERY_MODEL[source][1]
    inputs = onnx_models.inputs_at(source, len(indices), *sizes)
    if "pixel_values" in inputs:
        inputs["pixel_values"] = np.stack([photograph(index, *sizes) for index in indices])
    np.savez(path, **inputs)


def make_file(name: str, model: Quantized, threads: int) -> None:
    """The first time that it is wanted."""
    target = onnx_file_of(name)
    if target.exists() and inputs_file_of(name).exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    source = onnx_models.path_of(model.source)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        output, samples = Path(scratch, target.name), Path(scratch, "samples.npz")
        if model.mode == "static":
            write_samples(model.source, range(1, 1 + CALIBRATION_SAMPLES), samples)
        command: list[str | Path]
        if model.maker == "sculler":
            command = [sys.executable, "-m", "sculler", "quantize", source, output]
            command += SCULLER_OPTIONS[model.mode]
            command += ["--calibration", samples] if samples.exists() else []
        else:
            script = Path(__file__).with_name("quantized_export.py")
            command = [onnx_models.frontends_python(), script, model.mode, source, output, samples]
        environment = environment_for(model.maker, threads)
        made = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if made.returncode != 0:
            raise SystemExit(f"{name} could not be made:\n{made.stderr[-2000:]}")
        output.rename(target)
    write_samples(model.source, range(1), inputs_file_of(name))


def times_of(name: str, model: Quantized, options: argparse.Namespace) -> dict[str, float]:
    make_file(name, model, options.threads)
    with contenders_for([FLOAT, EAGER, *PEERS], options, WORKER) as (in_float, *others):
        in_float.ask("prepare", f"{model.source}.onnx", name)
        able: list[Contender] = agreeing(others, name, "onnxruntime", axis=1, tolerance=TOLERANCE)
        return race([in_float, *able], options.rounds)


def bench_quantized(options: argparse.Namespace) -> None:
    rows = []
    for name, model in QUANTIZED_MODELS.items():
        if name not in options.models:
            continue
        if "pixel_values" in onnx_models.input_sets(model.source)[0] and not SHARED_MODELS.is_dir():
            print(f"quantized: {name} is left out, for want of the photographs in {SHARED_MODELS}")
            continue
        times = times_of(name, model, options)
        in_float, ours = times.pop(FLOAT), times[EAGER]
        sizes = [
            path.stat().st_size for path in (onnx_file_of(name), onnx_models.path_of(model.source))
        ]
        ratio = times[best_peer(times)] / ours
        if not model.mode.endswith("weights"):
            peers = {peer: seconds for peer, seconds in times.items() if peer != EAGER}
            title = f"{model.source}, {model.mode} by {model.maker}"
            comparisons.append(Comparison(Group.INT8, title, ours, peers))
        rows.append(
            [
                model.source,
                f"{model.maker}, {model.mode}",
                f"{sizes[0] / sizes[1]:.0%}",
                duration(in_float),
                *(best_of(runtime, times) for runtime in (EAGER, "onnxruntime", "openvino")),
                f"{in_float / ours:.2f}",
                f"{ratio:.2f}"
                if model.mode.endswith("weights")
                else verdict(ratio, PEER_TARGET_RATIO),
            ]
        )
    if not rows:
        return
    runtimes = ["Sculler, float32", "Sculler", "ONNX Runtime", "OpenVINO"]
    print_table(
        ["Model", "Quantized by", "Size", *runtimes, "Against float32", "Against the faster peer"],
        rows,
    )
    has_vnni = "vnni" in Path("/proc/cpuinfo").read_text()
    print(
        f"quantized: the target of {FLOAT_TARGET_RATIO} against float32 is for a CPU with VNNI, "
        f"which this one {'has' if has_vnni else 'lacks'}\n"
    )
