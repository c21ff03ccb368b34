"""The tape makes large results of cheap ops again, instead of saving them."""

import contextlib

import numpy as np
import pytest

import sculler
from sculler import _core
from sculler._core import ops
from sculler.autograd import saved_tensors_hooks
from sculler.nn import functional as F

ROWS, WIDTH = 16400, 64
BYTES = 4 * ROWS * WIDTH
CHEAP = {
    "gelu": lambda x, w, b: F.gelu(x),
    "gelu_tanh": lambda x, w, b: F.gelu(x, approximate=True),
    "silu": lambda x, w, b: F.silu(x),
    "hardswish": lambda x, w, b: F.hardswish(x),
    "a view": lambda x, w, b: F.gelu(x).reshape([2, -1, WIDTH])[1, 3:],
    "layer_norm": lambda x, w, b: F.layer_norm(x, WIDTH, w, b),
}


def leaves(rows=ROWS):
    rng = np.random.default_rng(0)
    shapes = [rows, WIDTH], [WIDTH], [WIDTH], [WIDTH, 2]
    return [
        sculler.to_tensor(rng.standard_normal(shape, np.float32), stop_gradient=False)
        for shape in shapes
    ]


def saving_all():
    return saved_tensors_hooks(lambda x: x, lambda x: x)


def assert_as_if_saved(gradients):
    """`gradients(mode, x, w, b, matrix)` runs its forward pass under `mode`."""
    results = (gradients(mode, *leaves()) for mode in (contextlib.nullcontext(), saving_all()))
    for got, wanted in zip(*results, strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("name", CHEAP)
def test_it_is_not_held_and_the_bits_are_the_same(name):
    held = []

    def gradients(mode, x, w, b, matrix):
        before = _core.memory_stats()["live_bytes"]
        with mode:
            y = CHEAP[name](x, w, b)
            loss = (y @ matrix).sin().sum() + (y @ matrix.exp()).sum()
        del y
        for _ in range(2):
            held.append(_core.memory_stats()["live_bytes"] - before)
            yield from sculler.grad(loss, [x, matrix], retain_graph=True)

    assert_as_if_saved(lambda *arguments: list(gradients(*arguments)))
    assert held[0] < 0.2 * BYTES and held[2] > BYTES
    assert held[1] - held[0] < held[3] - held[2] + 0.2 * BYTES  # nor after a backward pass


@pytest.mark.parametrize(("activation", "saved"), [(F.relu, 2), (F.relu6, 2), (F.silu, 3)])
@pytest.mark.parametrize("kernel", [1, 3])
def test_batch_norm_is_repeated_only_after_a_deep_convolution(activation, saved, kernel):
    held = []

    def gradients(mode, x, w, b, matrix):
        image = x[:4160].reshape([1, 65, 64, WIDTH]).transpose([0, 3, 1, 2])
        filters = x[: WIDTH * kernel**2].reshape([WIDTH, WIDTH, kernel, kernel])
        head = matrix.T.reshape([2, WIDTH, 1, 1])
        before = _core.memory_stats()["live_bytes"]
        with mode:
            y = activation(ops.batch_norm(F.conv2d(image, filters, padding=kernel // 2), w, b)[0])
            loss = F.conv2d(y, head).sin().sum()
        del y
        held.append(round((_core.memory_stats()["live_bytes"] - before) / (4 * image.size)))
        return sculler.grad(loss, [x, w, b, matrix])

    assert_as_if_saved(gradients)
    assert held == [1 if kernel == 3 else 2, saved]


@pytest.mark.parametrize("name", CHEAP)
def test_second_derivatives(name):
    def gradients(mode, x, w, b, matrix):
        with mode:
            loss = (CHEAP[name](x, w, b) @ matrix).sin().sum()
        (slope,) = sculler.grad(loss, matrix, create_graph=True)
        return sculler.grad(slope.square().sum(), [x, matrix])

    assert_as_if_saved(gradients)


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.scale_(2),
        lambda y: y.detach()[3].fill_(5),
        lambda y: np.from_dlpack(y.detach()).fill(5),
        lambda y: y.set_value(sculler.ones_like(y)),
    ],
)
def test_a_write_before_it_is_saved_counts(write):
    x, _, _, matrix = leaves()
    y = F.gelu(x)
    with sculler.no_grad():
        write(y)
    (got,) = sculler.grad((y @ matrix).sum(), matrix)
    np.testing.assert_allclose(got[:, 0], y.sum(0), rtol=1e-4)


@pytest.mark.parametrize("changed", range(3))
def test_a_later_write_into_what_it_came_from_does_not_count(changed):
    x, w, b, matrix = leaves()
    y = F.layer_norm(x, WIDTH, w, b)
    loss = (y @ matrix).sum()
    (wanted,) = sculler.grad(loss, matrix, retain_graph=True)
    with sculler.no_grad():
        (x, w, b)[changed].exp_()
    np.testing.assert_array_equal(sculler.grad(loss, matrix, retain_graph=True)[0], wanted)
    if changed < 2:
        with pytest.raises(RuntimeError, match="changed in place"):
            loss.backward()


def test_it_outlasts_a_pass_through_its_maker():
    def gradients(mode, x, w, b, matrix):
        with mode:
            y = F.gelu(x)
            loss = (y @ matrix).sum()
        y.sum().backward()
        return sculler.grad(loss, matrix)

    assert_as_if_saved(gradients)


@pytest.mark.parametrize("rows", [ROWS, 100])
def test_only_a_large_one_is_made_again(rows):
    x, _, _, matrix = leaves(rows)
    before = _core.memory_stats()["live_bytes"]
    loss = (F.gelu(x) @ matrix).sum()
    is_held = _core.memory_stats()["live_bytes"] - before >= 4 * rows * WIDTH
    assert is_held == (rows < ROWS) and not loss.stop_gradient
