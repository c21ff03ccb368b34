"""Compiled batch norms, whose element-wise step fuses with its neighbours, against eager calls."""

import numpy as np
import pytest

import sculler
from capturing import call, capture
from rewriting import normal
from sculler._core import ops
from sculler.nn import functional as F

FOLLOWERS = {
    "activation": lambda y, x: F.hardswish(y),
    "residual": lambda y, x: F.relu(y + x),
    "two readers": lambda y, x: y * F.sigmoid(y),
    "no element-wise reader": lambda y, x: y.cumsum(1),
}


@pytest.mark.parametrize("shape", [(3, 19, 5, 7), (70, 6), (2, 8, 33)])
@pytest.mark.parametrize("follower", FOLLOWERS)
@pytest.mark.parametrize("is_affine", [True, False])
def test_values_and_gradients(shape, follower, is_affine):
    def step(g, *leaves):
        leaves = [leaf.detach() for leaf in leaves]
        for leaf in leaves:
            leaf.stop_gradient = False
        x, *affine = leaves
        y, mean, _, variance = ops.batch_norm(x, *affine)
        out = FOLLOWERS[follower](y, x)
        return [each.detach() for each in (out, mean, variance, *sculler.grad(out, leaves, g))]

    affine = [normal(shape[1], seed=2), normal(shape[1], seed=3)] if is_affine else []
    arguments = [normal(*shape), normal(*shape, seed=1), *affine]
    compiled = capture(step, *arguments)
    counts = compiled.forward_graph.op_counts()
    assert counts["batch_norm_coefficients"] == counts["batch_norm_backward_coefficients"] == 1
    assert "batch_norm" not in counts and "batch_norm_backward" not in counts
    for got, wanted in zip(call(compiled, *arguments), step(*arguments), strict=True):
        bound = 2e-6 * np.abs(wanted.numpy()).max()
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=0, atol=bound)


def test_a_mean_far_above_the_deviation_costs_no_precision():
    x = normal(500, 20) + 1e5
    compiled = capture(lambda x: [F.relu(ops.batch_norm(x)[0])], x)
    exact = x.numpy().astype(np.float64)
    wanted = np.maximum((exact - exact.mean(0)) / np.sqrt(exact.var(0) + 1e-5), 0)
    np.testing.assert_allclose(call(compiled, x)[0].numpy(), wanted, rtol=0, atol=5e-6)
