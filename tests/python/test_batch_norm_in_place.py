"""Batch norm's rule writes over a large gradient, but only where nothing else can see it."""

import numpy as np
import pytest

import sculler
from rewriting import normal
from sculler import profiler
from sculler._core import ops

SHAPE = (4, 35, 30, 33)
LAYOUTS = {"C order": [0, 1, 2, 3], "channels-last": [0, 2, 3, 1], "neither": [2, 1, 3, 0]}


def norm(x):
    return ops.batch_norm(x, normal(SHAPE[1]))[0]


def laid_out(layout, seed):
    order = LAYOUTS[layout]
    stored = normal(*(SHAPE[axis] for axis in order), seed=seed)
    return stored.transpose(np.argsort(order).tolist()).detach()


def ops_of_backward(loss):
    with profiler.Profiler(on_trace_ready=lambda _: None) as recording:
        loss.backward()
    return {event.name for event in recording.profiler_result.events}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("is_held", [False, True])
def test_only_an_unheld_gradient_is_overwritten(layout, is_held):
    x, seed = laid_out(layout, 0), laid_out(layout, 1)
    x.stop_gradient = False
    before = seed.numpy().copy()
    (wanted,) = sculler.grad(norm(x), x, seed)
    np.testing.assert_array_equal(seed.numpy(), before)

    y, held = norm(x), []
    y.register_hook(lambda _: held.append(seed.clone()) or (held[0] if is_held else held.pop()))
    assert ("batch_norm_input_gradient_" in ops_of_backward(y.sum())) != is_held
    np.testing.assert_allclose(x.grad.numpy(), wanted.numpy(), rtol=0, atol=1e-6)
    for gradient in held:
        np.testing.assert_array_equal(gradient.numpy(), before)


def test_a_gradient_that_two_branches_share():
    a, b = normal(*SHAPE), normal(*SHAPE, seed=1)
    a.stop_gradient = b.stop_gradient = False
    (norm(a) + norm(b)).pow(3).sum().backward()
    seed = 3 * (norm(a) + norm(b)).detach().square()
    for leaf in (a, b):
        (wanted,) = sculler.grad(norm(leaf), leaf, seed)
        np.testing.assert_allclose(leaf.grad.numpy(), wanted.numpy(), rtol=1e-5, atol=1e-4)
