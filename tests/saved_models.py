"""A small saved model, for the tests of all that load one."""

import numpy as np
import pytest

import sculler
from sculler import nn
from sculler.static import InputSpec


class Network(nn.Layer):
    """Two inputs of free sizes, and two outputs."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2D(2, 4, 3, padding=1)
        self.norm = nn.BatchNorm2D(4)
        self.table = nn.Embedding(5, 4)
        self.table.weight.stop_gradient = True
        self.register_buffer("shift", sculler.arange(4.0))

    def forward(self, image, ids):
        features = nn.functional.relu(self.norm(self.conv(image)))
        return features.mean([2, 3]) * self.table(ids) + self.shift, features


SPECS = [InputSpec([None, 2, None, None], "float32", "image"), InputSpec([None], "int64", "ids")]


def sample(batch=2, height=5, width=7):
    random = np.random.default_rng([batch, height, width])
    image = random.standard_normal((batch, 2, height, width), "float32")
    return [image, random.integers(5, size=batch)]


def outputs_of(network, arrays):
    with sculler.no_grad():
        return [x.numpy() for x in network(*map(sculler.to_tensor, arrays))]


def assert_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A network in evaluation mode, and the prefix of its files. Neither may be changed."""
    sculler.seed(0)
    network = Network()
    network(*map(sculler.to_tensor, sample()))  # moves the running statistics
    prefix = str(tmp_path_factory.mktemp("模型 文件") / "网络")
    sculler.jit.save(network.eval(), prefix, SPECS)
    return network, prefix
