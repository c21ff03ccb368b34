"""Paddle's conventions for pooling, and bad input."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sculler
from sculler.nn import functional as F

T = sculler.to_tensor
LEAST = np.finfo("float32").min


def counting(*shape):
    return T(np.arange(1, np.prod(shape) + 1, dtype="float32").reshape(shape), stop_gradient=False)


def test_padding_after_an_axis_counts_in_the_divisor():
    y = F.avg_pool2d(counting(1, 1, 3, 3), 2, 2, [0, 1, 0, 1], exclusive=False)
    assert y.tolist() == [[[[3, 2.25], [3.75, 2.25]]]]


@pytest.mark.parametrize("padding", ["same", [0, 1, 0, 1], [[0, 0], [0, 0], [0, 1], [0, 1]]])
def test_spellings_of_padding(padding):
    assert F.max_pool2d(counting(1, 1, 3, 3), 2, padding=padding).tolist() == [[[[5, 6], [8, 9]]]]


@pytest.mark.parametrize("return_mask", [False, True])
def test_ceil_mode_keeps_a_window_in_the_padding(return_mask):
    x = counting(1, 1, 5)
    y = F.max_pool1d(x, 2, 2, 1, return_mask, ceil_mode=True)
    if return_mask:
        y, mask = y
        assert mask.tolist() == [[[0, 2, 4, -1]]]
    assert y.tolist() == [[[1, 3, 5, LEAST]]]
    y.sum().backward()
    assert x.grad.tolist() == [[[1, 0, 1, 0, 1]]]


def test_an_input_a_little_shorter_than_the_window_gives_one_output():
    assert F.max_pool2d(counting(1, 2, 1, 1), 2).tolist() == [[[[1]], [[2]]]]


@pytest.mark.parametrize("value", [0.0, -np.inf])
def test_the_first_of_equals_gets_the_gradient(value):
    x = T(np.full((1, 1, 2, 2), value, "float32"), stop_gradient=False)
    y = F.max_pool2d(x, 3, 2, 1)
    y.sum().backward()
    assert (y.item(), x.grad.tolist()) == (value, [[[[1, 0], [0, 0]]]])


def test_nan_wins():
    y, mask = F.max_pool1d(T([[[1.0, np.nan, np.inf]]]), 3, return_mask=True)
    assert np.isnan(y.item()) and mask.item() == 1


def test_the_gradient_does_not_keep_the_input():
    x = counting(1, 1, 2, 2)
    hidden = x * 1
    y = F.max_pool2d(hidden, 2)
    hidden[...] = 0.0
    y.sum().backward()
    assert x.grad.tolist() == [[[[0, 0], [0, 1]]]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("channels", [3, 19])
@pytest.mark.parametrize(
    "window", [(13, 1, 6), (9, 1, 0), ([15, 17], [2, 3], [7, 4]), ([11, 9], [1, 9], [2, 4])]
)
def test_large_windows_choose_the_cells_that_a_mask_names(dtype, channels, window):
    """With a mask, each window is searched whole rather than row by row."""
    rng = np.random.default_rng(0)
    values = rng.integers(0, 60, (2, channels, 27, 22)).astype(dtype)  # with many ties
    values[0, 0][rng.random((27, 22)) < 0.02] = np.nan
    values[1, 1] = -np.inf
    x = T(values, stop_gradient=False)
    by_rows, (whole, _) = F.max_pool2d(x, *window), F.max_pool2d(x, *window, return_mask=True)
    assert_array_equal(by_rows.numpy(), whole.numpy())
    g = T(rng.integers(1, 9, whole.shape).astype(dtype))
    assert_array_equal(*(sculler.grad(y, x, g)[0].numpy() for y in (by_rows, whole)))


@pytest.mark.parametrize(
    "function", [F.max_pool2d, F.avg_pool2d, F.adaptive_avg_pool2d, F.max_pool3d, F.avg_pool3d]
)
def test_channels_last_format(function):
    axes = function.__name__[-2]
    x = np.random.default_rng(0).standard_normal((2, 3, 4, 5, 6)[: 2 + int(axes)])
    y = function(T(np.moveaxis(x, 1, -1)), 2, data_format={"2": "NHWC", "3": "NDHWC"}[axes])
    assert_allclose(np.moveaxis(y.numpy(), -1, 1), function(T(x), 2).numpy())


def test_none_keeps_an_axis():
    x = counting(1, 1, 2, 3)
    assert_array_equal(F.adaptive_avg_pool2d(x, [None, 2]).numpy(), [[[[1.5, 2.5], [4.5, 5.5]]]])
    assert F.adaptive_max_pool2d(x, (1, None)).tolist() == [[[[4, 5, 6]]]]


def test_huge_windows_and_strides():
    x = counting(1, 1, 2, 2)
    assert F.max_pool2d(x, 2**40, 2**41).item() == 4
    assert F.avg_pool2d(x, 2**40, 2**41).item() == 2.5
    F.max_pool2d(x, 1, 2**60, 2**60).sum().backward()
    assert x.grad.tolist() == [[[[1, 0], [0, 0]]]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: F.max_pool2d(x, 0), r"max_pool.*kernel_size \[0\]"),
        (lambda x: F.max_pool2d(x, 2, 0), r"max_pool.*stride \[0\]"),
        (lambda x: F.max_pool2d(x, [2, 2, 2]), r"max_pool.*\[2, 2, 2\]"),
        (lambda x: F.max_pool2d(x, 2, padding=-1), r"max_pool.*padding \[-1\]"),
        (lambda x: F.max_pool2d(x, 2, padding="full"), "max_pool2d.*'full'"),
        (lambda x: F.max_pool3d(x, 2), r"max_pool3d.*\[1, 2, 4, 4\]"),
        (lambda x: F.avg_pool2d(x, 7, 1), r"avg_pool.*\[7\].*\[4, 4\]"),
        (lambda x: F.avg_pool2d(x, 2, divisor_override=0), "avg_pool.*divisor_override"),
        (lambda x: F.avg_pool2d(x, 2, data_format="NCL"), "avg_pool2d.*'NCL'"),
        (lambda x: F.adaptive_avg_pool2d(x, [-1, 2]), r"adaptive_avg_pool.*\[-1, 2\]"),
        (lambda x: F.adaptive_max_pool2d(x, [2, 2, 2]), r"adaptive_max_pool.*\[2, 2, 2\]"),
        (lambda x: F.adaptive_avg_pool2d(x[:, :, :0], 1), r"adaptive_avg_pool.*\[0, 4\]"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(counting(1, 2, 4, 4))
