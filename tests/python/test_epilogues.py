"""Products and convolutions with element-wise work attached, against eager calls."""

import re

import numpy as np
import pytest

import sculler
from capturing import EMITTERS, call, capture
from op_table.harness.calls import each_instruction_set
from sculler._core import ops
from sculler.nn import functional as F


def normal(*shape):
    return sculler.to_tensor(np.random.default_rng(shape).standard_normal(shape, np.float32))


def reordered(x):
    """The same values, with the axes in the opposite order in memory."""
    axes = list(range(x.ndim))[::-1]
    return sculler.to_tensor(x.numpy().transpose(axes).copy()).transpose(axes)


def gapped(x):
    return sculler.stack([x, x], -1)[..., 0]


def epilogue_count(compiled):
    """The fused nodes that start with a product or a convolution."""
    firsts = re.findall(r"fused\([^{]*\{[^=]*= (\w+)", str(compiled.forward_graph))
    return sum(op in ("matmul", "linear", "conv", "conv_backward_data") for op in firsts)


def check(function, *calls, shapes=None, epilogues=1):
    """One capture serves every call, whatever the layouts, threads and instruction set."""
    for _ in each_instruction_set():
        for emitter in EMITTERS:
            if emitter == "x86" and sculler._core.instruction_set() == "sse2":
                continue
            compiled = capture(function, *calls[0], shapes=shapes, emitter=emitter)
            assert epilogue_count(compiled) == epilogues, compiled.forward_graph
            for arguments in calls:
                for threads, layout in ((1, sculler.clone), (2, reordered), (3, gapped)):
                    sculler.set_num_threads(threads)
                    actual = call(compiled, *map(layout, arguments))
                    for got, wanted in zip(actual, function(*arguments), strict=True):
                        assert_close(got.numpy(), wanted.numpy())


def assert_close(actual, expected):
    bound = 1e-5 * np.abs(expected).max(initial=0) if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, strict=True)


@pytest.fixture(autouse=True)
def _restores_threads():
    count = sculler.get_num_threads()
    yield
    sculler.set_num_threads(count)


PRODUCTS = {
    "small": (5, 7, 3),
    "blocks of rows and columns": (101, 40, 700),
    "beyond the cache": (1030, 6, 520),
    "blocks of depth": (53, 1100, 70),
    "threads split the depth": (20, 9000, 19),
    "streamed weights": (3, 300, 200),
    "one row": (1, 90, 33),
    "one column": (70, 9, 1),
    "no depth": (4, 0, 5),
    "no rows": (0, 3, 5),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_every_kind_of_operand_after_a_product(name):
    def function(x, w, bias, residual, by_row, scale):
        y = F.linear(x, w, bias)
        z = F.relu(y) * by_row + residual
        return [z * scale - 1, y, z]

    m, k, n = PRODUCTS[name]
    check(function, [normal(m, k), normal(k, n), normal(n), normal(m, n), normal(m, 1), normal()])


def test_batched_products_with_operands_broadcast_over_the_batch():
    def function(q, k, mask, by_head):
        return [sculler.matmul(q, k, transpose_y=True) * 0.25 * by_head + mask]

    shapes = [(3, 5, 31, 16), (3, 5, 45, 16), (3, 1, 31, 45), (5, 1, 1)]
    check(function, [normal(*shape) for shape in shapes])


def test_results_and_operands_of_other_dtypes():
    x, w, mask = normal(60, 8).round(), normal(8, 37).round(), normal(60, 37) > 0
    check(lambda x, w: [x @ w > 0], [x, w])
    check(lambda x, w: [(x @ w).astype("float64") + 1], [x, w], epilogues=0)
    check(lambda x, w, mask: [sculler.where(mask, x @ w, -1.0)], [x, w, mask])


def test_operand_that_is_broadcast_only_by_its_strides():
    def function(x, w, residual):
        return [x @ w + residual]

    arguments = [normal(60, 8), normal(8, 37), normal(60, 1).expand([60, 37])]
    compiled = capture(function, *arguments)
    assert_close(call(compiled, *arguments)[0].numpy(), function(*arguments)[0].numpy())


def test_gelu_gradient_after_a_product():
    def function(grad, w, x):
        return [ops.gelu_backward(sculler.matmul(grad, w, transpose_y=True), x)]

    check(function, [normal(2, 50, 24), normal(96, 24), normal(2, 50, 96)])


def test_symbolic_sizes():
    def function(x, w, positions):
        return [F.gelu(x @ w + positions)]

    calls = [
        [normal(b, t, 8), normal(8, n), normal(t, n)]
        for b, t, n in [(2, 9, 20), (5, 61, 1), (1, 1, 70)]
    ]
    check(function, *calls, shapes=[["b", "t", 8], [8, "n"], ["t", "n"]])


def test_only_one_of_two_products_takes_their_sum():
    check(lambda x, v, w: [F.relu(x @ v + x @ w)], [normal(9, 4), normal(4, 7), normal(4, 7) + 1])


def test_operands_that_are_computed_after_the_product():
    def function(x, w, a, b):
        y = x @ w
        return [y * a.flip(0) + (a * b).exp(), y.sum(0) + 1, y + 2]

    check(function, [normal(50, 4), normal(4, 70), normal(50, 70), normal(70)])


def test_a_product_is_not_put_off_for_long():
    def function(x, w, late):
        y = x @ w
        for _ in range(20):
            late = late.cumsum(0) * 0.5
        return [y + late]

    check(function, [normal(3, 4), normal(4, 5), normal(3, 5)], epilogues=0)


def test_work_on_a_larger_shape_is_left_alone():
    check(lambda x, w, z: [x @ w + z], [normal(3, 4), normal(4, 5), normal(2, 3, 5)], epilogues=0)


# The shapes of x and the weight, then the stride, the padding and the groups.
CONVOLUTIONS = {
    "pointwise": ((2, 24, 9, 7), (70, 24, 1, 1), 1, 0, 1),
    "strided pointwise": ((2, 24, 9, 8), (260, 24, 1, 1), 2, 0, 1),
    "depthwise": ((3, 20, 37, 31), (20, 1, 3, 3), 1, 1, 20),
    "strided depthwise": ((3, 20, 17, 11), (20, 1, 3, 3), 2, 1, 20),
    "Winograd, many tiles": ((3, 64, 22, 27), (80, 64, 3, 3), 1, 1, 1),
    "Winograd, many filters": ((2, 96, 10, 11), (144, 96, 3, 3), 1, 1, 1),
    "few channels": ((5, 1, 28, 28), (6, 1, 3, 3), 1, 1, 1),
    "deep and strided": ((2, 70, 9, 9), (150, 70, 3, 3), 2, 1, 1),
    "groups": ((2, 30, 8, 9), (75, 2, 3, 2), 1, 1, 15),
    "one axis": ((2, 5, 300), (9, 5, 4), 3, 2, 1),
    "three axes": ((2, 3, 5, 6, 7), (10, 3, 2, 3, 2), 1, 1, 1),
}


@pytest.mark.parametrize("is_gradient", [False, True])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(name, is_gradient):
    x_shape, w_shape, stride, padding, groups = CONVOLUTIONS[name]
    axes = len(x_shape) - 2
    settings = ([stride] * axes, [padding] * 2 * axes, [1] * axes, groups)

    def convolve(x, w):
        if is_gradient:
            return ops.conv_backward_data(x, w, x_shape[2:], *settings)
        return ops.conv(x, w, None, *settings)

    def function(x, w, residual, by_channel, by_pixel):
        y = convolve(x, w)
        return [F.relu(y * by_channel + residual) - by_pixel, y]

    x, w = normal(*x_shape), normal(*w_shape)
    if is_gradient:
        x = ops.conv(x, w, None, *settings)
    shape = convolve(x, w).shape
    check(function, [x, w, normal(*shape), normal(shape[1], *[1] * axes), normal(*shape[2:])])


def test_convolution_of_symbolic_size():
    def function(x, w, bias):
        return [F.relu(F.conv2d(x, w, bias, stride=2, padding="SAME")) + 1]

    w, bias = normal(20, 3, 3, 3), normal(20)
    calls = [[normal(n, 3, side, 9), w, bias] for n, side in [(2, 8), (3, 21), (1, 1)]]
    check(function, *calls, shapes=[["n", 3, "h", 9], w.shape, bias.shape])
