"""The installed package runs on x86-64 CPUs without AVX, which QEMU imitates."""

import platform
import sys

import numpy as np
import pytest

import sculler
from conformance.native_builds import saved_layer
from native_programs import build_example, installed_prefix, printed_array, ramp, tool
from processes import environment, run

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the package is for Arm")

PROGRAM = """
import sys
import numpy as np
import sculler
from sculler import inference, nn

model, folder = sys.argv[1:]
x = np.load(f"{folder}/x.npy")
layer = nn.Sequential(nn.Conv2D(3, 8, 3), nn.BatchNorm2D(8), nn.GELU(), nn.AdaptiveAvgPool2D(1))
optimizer = sculler.optimizer.AdamW(0.01, parameters=layer.parameters())
losses = []
for forward in [layer, sculler.jit.to_static(layer), layer]:
    loss = forward(sculler.to_tensor(x)).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    losses.append(loss.item())
assert losses[0] > losses[1] > losses[2], losses
(y,) = inference.create_predictor(inference.Config(model)).run([sculler.to_tensor(x)])
np.save(f"{folder}/y.npy", y.numpy())
print(sculler._core.instruction_sets())
"""
SHAPE = [2, 3, 17, 21]


@pytest.fixture
def model_and_result(tmp_path):
    model, _ = saved_layer("convolutions", tmp_path)
    return model, sculler.jit.load(str(model))(sculler.to_tensor(ramp(SHAPE))).numpy()


def test_python_trains_and_predicts_on_nehalem(model_and_result, tmp_path):
    """NumPy needs x86-64-v2, which began with Nehalem."""
    model, expected = model_and_result
    np.save(tmp_path / "x.npy", ramp(SHAPE))
    python = [tool("qemu-x86_64"), "-cpu", "Nehalem", sys.executable]
    env = environment(OPENBLAS_CORETYPE="Nehalem")  # NumPy would obey a setting for the real CPU
    output = run(*python, "-c", PROGRAM, model, tmp_path, timeout=500, env=env).stdout
    assert output == "['sse2']\n"
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-5)


def test_the_c_example_predicts_on_each_older_cpu(model_and_result, tmp_path):
    model, expected = model_and_result
    program = build_example("inference", tmp_path / "build", installed_prefix()) / "predict_c"
    # The least that is x86-64; AVX without AVX2; AVX2 without AVX-512.
    for cpu in ["qemu64", "SandyBridge", "Haswell"]:
        output = run(tool("qemu-x86_64"), "-cpu", cpu, program, model, *SHAPE).stdout
        np.testing.assert_allclose(printed_array(output), expected, atol=1e-5, err_msg=cpu)
