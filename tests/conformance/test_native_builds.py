"""The inference-only library: on this machine, on AArch64, and under ThreadSanitizer."""

import os
import platform
from pathlib import Path

import numpy as np
import pytest

from conformance.native_builds import (
    BUILD_SECONDS,
    LAYERS,
    ROOT,
    ModelRunner,
    build_library,
    random_cases,
    saved_layer,
    saved_onnx,
)
from native_programs import build_example, link_flags, printed_array, tool
from processes import environment, run
from shared_models import shared_folder

pytestmark = pytest.mark.timeout(BUILD_SECONDS + 600)

# By folder: the model within it, and the shapes to run.
SHARED = {
    "fit-a-line": ("", [(1, 13), (5, 13)]),
    "conv-bn-relu": ("conv_bn_relu", [(1, 3, 40, 56)]),
    "shufflenetv2": ("model", [(1, 3, 224, 224)]),
    "ppocrv3-det": ("", [(1, 3, 64, 96), (2, 3, 32, 32)]),
    "ppocr-cls": ("", [(1, 3, 48, 192), (2, 3, 32, 100)]),
    "ppocr-rec-french": ("", [(1, 3, 32, 100), (2, 3, 32, 36)]),
}


def model_and_cases(name, folder):
    if name == "onnx":
        return saved_onnx(folder)
    if name in LAYERS:
        return saved_layer(name, folder)
    within, shapes = SHARED[name]
    return shared_folder(name) / within, random_cases(*shapes)


@pytest.fixture(scope="module")
def host_prefix():
    # With the Makefile's own setting, ccache has the objects from the full build.
    return build_library("inference", f"-DSCULLER_WERROR={os.environ.get('WERROR', 'OFF')}")


@pytest.fixture(scope="module")
def on_host(host_prefix, tmp_path_factory):
    return ModelRunner.build(host_prefix, tmp_path_factory.mktemp("host"))


@pytest.fixture(scope="module")
def on_aarch64(request, tmp_path_factory):
    if platform.machine() == "aarch64":
        return request.getfixturevalue("on_host")
    compiler = tool("aarch64-linux-gnu-g++")
    launcher = [tool("qemu-aarch64"), "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu"]
    prefix = build_library("aarch64", "--toolchain", ROOT / "cmake" / "aarch64-linux-gnu.cmake")
    return ModelRunner.build(prefix, tmp_path_factory.mktemp("arm"), compiler, launcher=launcher)


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    flags = ["-Og", "-g1", "-fsanitize=thread"]
    # One instruction set keeps the build short, and from AVX2 on, machine code is generated.
    target = ["-march=haswell"] if " avx2 " in Path("/proc/cpuinfo").read_text() else []
    library_flags = " ".join([*flags, *target, "-DNDEBUG", "-DHWY_COMPILE_ONLY_STATIC"])
    prefix = build_library("tsan", "-DCMAKE_BUILD_TYPE=None", f"-DCMAKE_CXX_FLAGS={library_flags}")
    return ModelRunner.build(prefix, tmp_path_factory.mktemp("tsan"), flags=flags)


def test_the_stripped_library_is_under_8_mb(host_prefix, tmp_path):
    run(tool("strip"), "-o", tmp_path / "stripped", host_prefix / "lib" / "libsculler.so")
    assert (tmp_path / "stripped").stat().st_size < 8e6


def test_the_library_serves_the_examples(host_prefix, tmp_path):
    model = shared_folder("fit-a-line")
    programs = build_example("inference", tmp_path, host_prefix)
    for name in ["predict_c", "predict_cpp"]:
        actual = printed_array(run(programs / name, model, 1, 13).stdout)
        np.testing.assert_allclose(actual, [[34.5427]], atol=1e-3)


def test_the_library_serves_sculler_s_own_predictor(host_prefix, tmp_path):
    model, _ = saved_layer("loop", tmp_path)
    source, program = ROOT / "tests" / "native" / "own_predictor.cc", tmp_path / "program"
    flags = ["-std=c++20", f"-I{host_prefix}/include"]
    run("c++", *flags, source, "-o", program, *link_flags(host_prefix))
    assert run(program, model).stdout.splitlines()[0] == "float32[3, 8]"
    assert "absent" in run(program, tmp_path / "absent", status=1).stdout


def test_a_program_may_close_the_library_after_a_run(host_prefix, tmp_path):
    model, _ = saved_layer("convolutions", tmp_path)
    source, program = ROOT / "tests" / "native" / "plugin_host.c", tmp_path / "program"
    run("cc", "-pthread", f"-I{host_prefix}/include", source, "-o", program, "-ldl")
    library = host_prefix / "lib" / "libsculler.so"
    assert run(program, library, model, env=environment(SCULLER_NUM_THREADS="3")).stdout == "5\n"


@pytest.mark.parametrize("name", [*LAYERS, "onnx", *SHARED])
def test_a_model_runs_on_this_machine(on_host, name, tmp_path):
    on_host.check(*model_and_cases(name, tmp_path))


@pytest.mark.parametrize("name", [*LAYERS, "onnx", *SHARED])
def test_a_model_runs_on_aarch64(on_aarch64, name, tmp_path):
    on_aarch64.check(*model_and_cases(name, tmp_path))


@pytest.mark.parametrize("mode", ["compiled", "stepwise"])
@pytest.mark.parametrize("name", [*LAYERS, "onnx", "ppocr-rec-french"])
def test_eight_threads_give_the_same_bits_without_a_data_race(sanitized, name, mode, tmp_path):
    model, cases = model_and_cases(name, tmp_path)
    if name in SHARED:
        cases = random_cases((1, 3, 32, 8), (2, 3, 32, 12))
    env = environment(SCULLER_NUM_THREADS="3", TSAN_OPTIONS="halt_on_error=1")
    sanitized.check(model, cases, way="race", mode=mode, env=env)
