"""Kinds of fault that Paddle's users have reported in eager training, each with its right value."""

from math import inf, log, nan

import numpy as np
import pytest

import sculler
from sculler import nn
from sculler import to_tensor as T
from sculler.nn import functional as F


def L(values):
    return T(values, stop_gradient=False)


def check(tensor, expected):
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=1e-6)


def test_no_hidden_clamp():
    check(F.log_softmax(T([3.0, -97.0, -inf])), [0, -100, -inf])
    check(F.cross_entropy(T([[0.0, -200.0]]), T([1])), 200)
    check(F.log_sigmoid(T([-200.0])), [-200])
    check(F.binary_cross_entropy_with_logits(T([-200.0]), T([1.0])), 200)
    check(T([-80.0]).sigmoid(), [np.exp(-80)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_log_probability_near_zero_keeps_its_digits(dtype):
    logits = T([[0.0, -50.0, -50.0]], dtype=dtype)
    for loss in -F.log_softmax(logits)[0, 0], F.cross_entropy(logits, T([0])):
        np.testing.assert_allclose(float(loss), 2 * np.exp(-50), rtol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        F.relu,
        F.relu6,
        F.leaky_relu,
        F.gelu,
        F.hardswish,
        F.hardtanh,
        F.hardsigmoid,
        F.softmax,
        sculler.max,
        sculler.min,
        sculler.sign,
        lambda x: x.clip(0, 1),
        lambda x: x.maximum(T(0.0)),
        lambda x: F.max_pool1d(x.reshape([1, 1, 3]), 3).flatten(),
    ],
)
def test_nan_is_not_lost(function):
    assert function(T([-4.0, 2.5, nan])).flatten()[-1].isnan()


def test_relu_keeps_the_other_values():
    check(F.relu(T([-4.0, 2.5, nan, inf, -inf])), [0, 2.5, nan, inf, 0])


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "float32"])
def test_rounding_rules(dtype):
    x, y = T([-7, 9, -8], dtype), T([3, -4, -5], dtype)
    check(sculler.floor_divide(x, y), [-3, -3, 1])
    check(x % y, [2, -3, -3])
    check(sculler.divide(x, y, rounding_mode="trunc"), [-2, -2, 1])
    check(T([0.5, 1.5, -2.5]).round(), [0, 2, -2])


def test_empty_axes():
    x = sculler.zeros([3, 0, 5])
    assert x.mean(axis=-1).shape == [3, 0]
    assert x.mean(axis=1).shape == [3, 5] and x.mean(axis=1).isnan().all()
    check(x.prod(axis=1), np.ones([3, 5]))
    check(sculler.zeros([2, 0]) @ sculler.zeros([0, 3]), np.zeros([2, 3]))


def test_no_gradient_is_lost_in_indexing():
    x, v = L([1.0, 2.0, 3.0]), L([5.0])
    y = x * x
    y[1:2] = v
    (y * T([2.0, 3.0, 4.0])).sum().backward()
    check(x.grad, [4, 0, 24])
    check(v.grad, [3])


def test_a_higher_derivative():
    x = L([0.0, log(3)])
    (first,) = sculler.grad(sculler.exp(2 * x), x, create_graph=True)
    check(sculler.grad(first, x)[0], [4, 36])


def test_ignored_labels_leave_the_denominator():
    logits, labels = T([[0.0, log(3)], [0.0, 0.0], [5.0, -5.0]]), T([1, 0, -100])
    check(F.cross_entropy(logits, labels), 0.4904146)
    check(F.nll_loss(F.log_softmax(logits), labels), 0.4904146)


def test_the_denominator_at_a_border():
    x = sculler.arange(1.0, 10.0).reshape([1, 1, 3, 3])
    pooled = F.avg_pool2d(x, 2, 2, padding=[0, 1, 0, 1], exclusive=False)
    check(pooled[0, 0], [[3, 2.25], [3.75, 2.25]])


def test_a_resumed_run(tmp_path):
    def start():
        layer = nn.Linear(1, 1, nn.initializer.Constant(1.0), bias_attr=False)
        return layer, sculler.optimizer.Adam(0.1, parameters=layer.parameters())

    def step(layer, optimizer, gradient):
        layer(T([[gradient]])).backward()
        optimizer.step()

    first, second = start(), start()
    step(*first, 2.0)
    for old, new in zip(first, second, strict=True):
        sculler.save(old.state_dict(), tmp_path / "state")
        new.set_state_dict(sculler.load(tmp_path / "state"))
    step(*second, -1.0)
    check(second[0].weight, [[0.8733663]])
