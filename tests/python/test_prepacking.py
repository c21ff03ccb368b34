"""Weights that a graph packs once and keeps."""

import numpy as np
import pytest

import sculler
from capturing import call, capture
from op_table.harness.calls import each_instruction_set
from sculler import nn
from sculler._core import ops
from sculler.nn import functional as F


def normal(*shape):
    return sculler.to_tensor(np.random.default_rng(shape).standard_normal(shape, np.float32))


def assert_close(actual, expected):
    bound = 1e-5 * np.abs(expected.numpy()).max(initial=0)
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=0, atol=bound, strict=True)


@pytest.fixture(autouse=True)
def _restores_threads():
    count = sculler.get_num_threads()
    yield
    sculler.set_num_threads(count)


def check_reader(pack, read, weight, expected):
    """`read` gets a wrong plain weight, to show that it reads the packed one where that suits."""
    packings = []
    for _ in each_instruction_set():
        packings.append(pack())
        for threads in (1, 2, 3):
            sculler.set_num_threads(threads)
            assert_close(read(packings[-1], weight * 0), expected)
    for _ in each_instruction_set():
        for packed in packings:
            assert_close(read(packed, weight), expected)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [
        (1, 7, 3),
        (1, 301, 1003),
        (1, 1100, 37),
        (2, 7, 3),
        (2, 300, 1000),
        (101, 40, 700),
        (53, 1100, 70),
        (20, 9000, 19),
    ],
)
def test_packed_products(m, k, n, transposed):
    x, weight, bias = normal(m, k), normal(n, k) if transposed else normal(k, n), normal(n)
    check_reader(
        lambda: ops.pack_weight(weight, "rows" if transposed else "columns"),
        lambda packed, plain: ops.packed_matmul(packed, x, plain, bias, False, transposed),
        weight,
        ops.matmul(x, weight, False, transposed) + bias,
    )


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "stride", "groups", "form"),
    [
        ((2, 24, 9, 7), (70, 24, 1, 1), 1, 1, "rows"),
        ((2, 70, 9, 9), (150, 70, 3, 3), 2, 1, "rows"),
        ((2, 6, 8, 9), (210, 2, 3, 2), 1, 3, "rows"),
        ((2, 58, 9, 21), (58, 1, 5, 5), 2, 58, "taps"),
        ((2, 3, 9, 3), (3, 1, 3, 2), 1, 3, "taps"),
        ((3, 64, 22, 27), (80, 64, 3, 3), 1, 1, "winograd"),
        ((1, 96, 21, 30), (24, 96, 3, 3), 1, 1, "winograd"),
        ((2, 64, 30, 21), (67, 64, 3, 3), 1, 1, "winograd"),
        ((1, 96, 12, 14), (201, 96, 3, 3), 1, 1, "winograd"),
        ((1, 96, 12, 14), (208, 96, 3, 3), 1, 1, "winograd"),
    ],
)
def test_packed_convolutions(x_shape, w_shape, stride, groups, form):
    x, weight, bias = normal(*x_shape), normal(*w_shape), normal(w_shape[0])
    settings = ([stride] * 2, [w_shape[2] // 2] * 4, [1, 1], groups)
    check_reader(
        lambda: ops.pack_weight(weight, form, groups if form == "rows" else 1),
        lambda packed, plain: ops.packed_conv(packed, x, plain, bias, *settings),
        weight,
        ops.conv(x, weight, bias, *settings),
    )


def test_a_packed_tensor_that_is_too_short_is_not_read():
    x, weight = normal(30, 50), normal(50, 40)
    assert_close(ops.packed_matmul(ops.pack_weight(weight, "columns")[:99], x, weight), x @ weight)


def test_bad_forms():
    with pytest.raises(ValueError, match="form must be"):
        ops.pack_weight(normal(3, 3), "panels")
    with pytest.raises(ValueError, match="do not make 2 groups"):
        ops.pack_weight(normal(3, 3), "rows", 2)
    with pytest.raises(ValueError, match="weight"):
        ops.pack_weight(normal(16, 16, 5, 5), "winograd")


def packed_count(compiled):
    return compiled.forward_graph.op_counts().get("pack_weight", 0)


def test_a_graph_follows_its_weights_shapes_threads_and_instruction_set():
    model = nn.Sequential(
        nn.Conv2D(3, 64, 3, stride=2),
        nn.ReLU(),
        nn.Conv2D(64, 64, 3, padding=1),
        nn.AdaptiveAvgPool2D(2),
        nn.Flatten(),
        nn.Linear(256, 90),
    )
    with sculler.no_grad():
        compiled = capture(lambda x: [model(x)], normal(2, 3, 9, 9), shapes=[["n", 3, "h", "w"]])
        assert packed_count(compiled) == 3
        for _ in each_instruction_set():
            for threads, x in ((1, normal(2, 3, 9, 9)), (3, normal(3, 3, 60, 41))):
                sculler.set_num_threads(threads)
                assert_close(call(compiled, x)[0], model(x))
        for parameter in model.parameters():
            parameter.scale_(-1.5)
            assert_close(call(compiled, x)[0], model(x))


@pytest.mark.parametrize(("sides", "count"), [([12, 12], 0), (["h", "w"], 1)])
def test_large_winograd_filters_are_packed_only_for_images_of_open_size(sides, count):
    conv = nn.Conv2D(272, 256, 3, padding=1)
    with sculler.no_grad():
        compiled = capture(lambda x: [conv(x)], normal(2, 272, 12, 12), shapes=[["n", 272, *sides]])
        assert packed_count(compiled) == count
        for x in (normal(2, 272, 12, 12), normal(3, 272, 12, 12)):  # too few pixels, and enough
            assert_close(call(compiled, x)[0], conv(x))


def test_a_loop_packs_the_weights_that_it_does_not_change():
    weight, x = normal(30, 30) / 6, normal(2, 30)

    def function(x, steps):
        def step(i, x, changing):
            return i + 1, (x @ weight @ changing).tanh(), changing * 0.5

        start = [sculler.zeros([], "int64"), x, weight]
        return [sculler.static.nn.while_loop(lambda i, *_: i < steps, step, start)[1]]

    steps = sculler.to_tensor(3)
    with sculler.no_grad():
        compiled = capture(function, x, steps)
        assert packed_count(compiled) == 1
        for _ in range(3):
            assert_close(call(compiled, x, steps)[0], function(x, steps)[0])
        weight.scale_(-2)
        assert_close(call(compiled, x, steps)[0], function(x, steps)[0])


def test_a_shared_weight_is_packed_once():
    weight, x = normal(20, 30), normal(40, 20)
    compiled = capture(lambda x: [x @ (weight * 2), F.relu(x) @ (weight * 2)], x)
    assert packed_count(compiled) == 1
    assert_close(call(compiled, x)[0], x @ (weight * 2))


def test_a_constant_is_packed_while_compiling():
    def function(x):
        return [x @ sculler.to_tensor(np.tri(20, 30, dtype="float32"))]

    x = normal(40, 20)
    compiled = capture(function, x)
    assert packed_count(compiled) == 0
    assert compiled.forward_graph.op_counts()["packed_matmul"] == 1
    assert_close(call(compiled, x)[0], function(x)[0])


def test_weights_that_change_are_not_packed():
    trained, frozen, x = nn.Linear(20, 20), normal(20, 30), normal(40, 20)
    assert packed_count(capture(lambda x: [trained(x) @ frozen], x)) == 1
    assert packed_count(capture(lambda x, w: [x @ w], x, frozen)) == 0

    def updates(x):
        y = x @ frozen
        frozen.scale_(2)
        return [y]

    assert packed_count(capture(updates, x)) == 0


@pytest.mark.parametrize(("rows", "width", "packs"), [(1, 256, 0), (2, 256, 1), (1, 64, 1)])
def test_one_row_reads_a_large_parameter_as_it_lies(rows, width, packs):
    layer, x = nn.Linear(width, width), normal(1, rows, width)
    with sculler.no_grad():
        compiled = capture(lambda x: [layer(x)], x)
        assert_close(call(compiled, x)[0], layer(x))
    assert compiled.forward_graph.op_counts().get("packed_matmul", 0) == packs
