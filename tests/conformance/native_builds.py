"""Inference-only builds of the library, and the models and the program that test them."""

import dataclasses
import os
import shutil
from pathlib import Path

import numpy as np

import sculler
from native_programs import link_flags, tool
from onnx_graphs import normal, parsed, saved
from processes import TESTS, run
from sculler import _core, nn
from sculler.static import InputSpec

ROOT = TESTS.parent
BUILD_SECONDS = 3600
DATA_TYPES = ["float32", "int64", "int32", "uint8", "int8", "float16", "bool", "float64"]


def build_library(name, *options):
    """Build in build/NAME, which stays so that the next build is incremental. Gives the prefix."""
    folder, cmake = ROOT / "build" / name, tool("cmake")
    ninja = ["-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={tool('ninja')}"]
    run(cmake, "-S", ROOT, "-B", folder, *ninja, "-DSCULLER_INFERENCE_ONLY=ON", *options)
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", len(os.sched_getaffinity(0)))
    run(cmake, "--build", folder, "-j", jobs, timeout=BUILD_SECONDS)
    run(cmake, "--install", folder, "--prefix", folder / "prefix")
    return folder / "prefix"


@dataclasses.dataclass
class ModelRunner:
    """tests/native/run_model.cc, built against one library."""

    command: list
    scratch: Path

    @classmethod
    def build(cls, prefix, scratch, compiler="c++", flags=(), launcher=()):
        program, source = scratch / "run_model", TESTS / "native" / "run_model.cc"
        flags = ["-std=c++20", "-pthread", f"-I{prefix}/include", *flags]
        run(tool(compiler), *flags, source, "-o", program, *link_flags(prefix), timeout=600)
        return cls([*launcher, program], scratch / "cases")

    def check(self, model, cases, *, way="once", mode="compiled", **options):
        """Run each list of inputs, and compare the results with this process's."""
        shutil.rmtree(self.scratch, ignore_errors=True)
        folders = [self.scratch / str(index) for index in range(len(cases))]
        for folder, inputs in zip(folders, cases, strict=True):
            folder.mkdir(parents=True)
            for index, array in enumerate(inputs):
                write_array(folder / f"input{index}", array)
        assert run(*self.command, way, mode, model, *folders, timeout=600, **options).stderr == ""
        host = _core.Predictor.load(str(model))
        for folder, inputs in zip(folders, cases, strict=True):
            for index, expected in enumerate(host.run([sculler.to_tensor(x) for x in inputs])):
                actual = read_array(folder / f"output{index}")
                np.testing.assert_allclose(actual, expected.numpy(), 1e-4, 1e-4, strict=True)


def write_array(path, array):
    header = np.array([DATA_TYPES.index(array.dtype.name), array.ndim, *array.shape], "int64")
    path.write_bytes(header.tobytes() + array.tobytes())


def read_array(path):
    data_type, rank = np.fromfile(path, "int64", count=2)
    shape = np.fromfile(path, "int64", count=rank, offset=16)
    return np.fromfile(path, DATA_TYPES[data_type], offset=16 + 8 * rank).reshape(shape)


def random_cases(*shapes):
    generator = np.random.default_rng(0)
    return [[generator.uniform(-1, 1, shape).astype("float32")] for shape in shapes]


class Loop(nn.Layer):
    """A loop around a branch. The input decides both."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        total = x.abs().sum()
        while total < 100:
            x = sculler.tanh(self.linear(x)) if x.mean() > 0 else x + 0.25
            total = total + x.abs().sum() + 5
        return x, total


class Selection(nn.Layer):
    """Sizes that depend on the data."""

    def forward(self, x):
        chosen = sculler.masked_select(x, x > 0)
        return sculler.sort(sculler.exp(chosen) * 2), sculler.nonzero(x < 0)


def convolutions():
    return nn.Sequential(
        *(nn.Conv2D(3, 32, 3, stride=2), nn.BatchNorm2D(32), nn.ReLU()),
        *(nn.Conv2D(32, 32, 3, padding=1), nn.Hardswish(), nn.MaxPool2D(2)),
        *(nn.Conv2D(32, 32, 3, padding=1, groups=32), nn.Conv2D(32, 16, 1)),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.Softmax(axis=1)),
    )


# By name: what makes the layer, its input's declared shape, and the shapes to run.
LAYERS = {
    "convolutions": (convolutions, [None, 3, None, None], [(1, 3, 49, 65), (2, 3, 17, 21)]),
    "attention": (
        lambda: nn.TransformerEncoderLayer(32, 4, 64, activation="gelu"),
        [None, None, 32],
        [(1, 1, 32), (2, 40, 32), (3, 7, 32)],
    ),
    "loop": (Loop, [None, 8], [(1, 8), (3, 8), (40, 8)]),
    "selection": (Selection, [None, None], [(1, 1), (4, 9), (30, 5)]),
}


def saved_onnx(folder):
    """A scan between two products as an ONNX file, and inputs for it."""
    text = """g (float[t, 8] x) => (float[t, 8] y) {
        p = MatMul(x, w)
        last, rows = Scan(first, p) <num_scan_inputs = 1,
            body = b (float[8] h, float[8] row) => (float[8] k, float[8] r) {
                s = Add(h, row)  k = Tanh(s)  r = Mul(k, first)
            }>
        y = MatMul(rows, w)
    }"""
    path = saved(parsed(text, w=normal(8, 8), first=normal(8)), folder / "scan.onnx")
    return path, random_cases((1, 8), (5, 8), (40, 8))


def saved_layer(name, folder):
    """One of LAYERS as a model file's prefix, and inputs for it."""
    make, declared, shapes = LAYERS[name]
    sculler.seed(0)
    layer = make()
    layer.eval()
    sculler.jit.save(layer, str(folder / name), [InputSpec(declared)])
    return folder / name, random_cases(*shapes)
