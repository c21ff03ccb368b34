"""The C++, C and Go inference APIs, as programs built against the installed package."""

import ctypes
import re

import numpy as np
import pytest

import sculler
from native_programs import (
    build_example,
    installed_prefix,
    link_flags,
    printed_array,
    ramp,
    run_go,
)
from onnx_graphs import normal, parsed, saved
from processes import EXAMPLES, TESTS, run
from sculler import nn
from sculler.static import InputSpec

INCLUDE = TESTS.parent / "include"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    sculler.seed(0)
    layer = nn.Sequential(
        nn.Conv2D(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(4, 5)
    )
    layer.eval()
    prefix = tmp_path_factory.mktemp("模型 folder") / "model"
    sculler.jit.save(layer, str(prefix), [InputSpec([None, 3, None, None])])
    return layer, prefix


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    return build_example("inference", tmp_path_factory.mktemp("examples"), installed_prefix())


@pytest.fixture(scope="module", params=["cpp", "c", "go"])
def example(request, examples):
    program = examples / f"predict_{request.param}"
    if request.param == "go":
        run_go("build", "-o", program, prefix=installed_prefix(), cwd=EXAMPLES / "inference/go")
    return program


def test_an_example_gives_the_layers_result(example, model):
    layer, prefix = model
    shape = [2, 3, 9, 7]
    actual = printed_array(run(example, prefix, *shape).stdout)
    np.testing.assert_allclose(actual, layer(sculler.to_tensor(ramp(shape))).numpy(), atol=1e-5)


def test_an_example_runs_an_onnx_file(example, tmp_path):
    text = "g (float[n, 4] x) => (float[n, 3] y) { p = MatMul(x, w)  y = Tanh(p) }"
    path = saved(parsed(text, w=normal(4, 3)), tmp_path / "model.onnx")
    actual = printed_array(run(example, path, 2, 4).stdout)
    np.testing.assert_allclose(actual, np.tanh(ramp([2, 4]) @ normal(4, 3)), atol=1e-5)
    assert "shape [n, 4], not [2, 5]" in run(example, path, 2, 5, status=1).stderr


def test_an_example_says_what_is_wrong(example, model, tmp_path):
    damaged = tmp_path / "damaged.pdmodel"
    damaged.write_bytes(model[1].with_suffix(".pdmodel").read_bytes()[:100])
    assert "damaged.pdmodel" in run(example, damaged, 1, status=1).stderr
    assert "absent" in run(example, tmp_path / "absent", 1, status=1).stderr
    assert re.search(r"4 axes.*\[3, 9\]", run(example, model[1], 3, 9, status=1).stderr)
    assert "negative" in run(example, model[1], -1, 3, 9, 9, status=1).stderr


def test_a_go_program_written_for_paddle_builds_unchanged(model, tmp_path):
    package = "github.com/paddlepaddle/paddle/paddle/fluid/inference/goapi"
    source = (EXAMPLES / "inference/go/predict.go").read_text()
    (tmp_path / "main.go").write_text(source.replace('"sculler/paddle"', f'paddle "{package}"'))
    replacement = f'replace {package} => "{TESTS.parent}/go"'
    (tmp_path / "go.mod").write_text(f"module m\ngo 1.18\nrequire {package} v0.0.0\n{replacement}")
    output = run_go("run", ".", model[1], 1, 3, 4, 4, prefix=installed_prefix(), cwd=tmp_path)
    assert printed_array(output.stdout).shape == (1, 5)


def test_the_go_package(tmp_path):
    class Affine(nn.Layer):
        def __init__(self):
            super().__init__()
            self.scale = self.create_parameter([1], default_initializer=nn.initializer.Constant(2))

        def forward(self, x):
            return self.scale * x + 1

    prefix = str(tmp_path / "affine")
    sculler.jit.save(Affine(), prefix, [InputSpec([None, None])])
    options = {"prefix": installed_prefix(), "cwd": TESTS.parent / "go"}
    output = run_go(
        "test", "-v", "-vet=off", "-count=1", SCULLER_TEST_MODEL=prefix, **options
    ).stdout
    assert "--- PASS" in output
    assert "SKIP" not in output


@pytest.mark.parametrize(
    ("compiler", "standard", "source", "library"),
    [
        ("cc", "c99", "predict.c", "paddle_inference_c"),
        ("c++", "c++11", "predict.cc", "paddle_inference"),
    ],
)
def test_a_build_written_for_paddle_links(compiler, standard, source, library, model, tmp_path):
    prefix, program = installed_prefix(), tmp_path / "predict"
    flags = [f"-std={standard}", "-pedantic-errors", "-Wall", "-Werror", f"-I{prefix}/include"]
    source = EXAMPLES / "inference" / source
    run(compiler, *flags, source, "-o", program, *link_flags(prefix, library))
    assert printed_array(run(program, model[1], 1, 3, 4, 4).stdout).shape == (1, 5)


def test_every_c_function_refuses_null():
    library = ctypes.CDLL(str(installed_prefix() / "lib/libsculler.so"))
    library.PD_TakeLastError.restype = ctypes.c_char_p
    declared = r"^[\w *]+ (PD_\w+)\((?:const )?PD_\w+\*"
    names = re.findall(declared, (INCLUDE / "sculler/c_api.h").read_text(), re.MULTILINE)
    assert len(names) > 100
    for name in names:
        getattr(library, name)(*[None] * 8)
        message = library.PD_TakeLastError()
        if name.endswith("Destroy"):
            assert message is None
        else:
            assert re.fullmatch(rf"{name}: the \w+ is null", message.decode())
