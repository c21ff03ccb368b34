"""The passes that lower a compiled program's peak memory."""

import random
import re
import sys

import numpy as np
import pytest

import sculler
from capturing import call, capture
from processes import environment, run
from sculler import _core, nn
from sculler._core import ops
from sculler.nn import functional as F


def live_bytes():
    return _core.memory_stats()["live_bytes"]


def transformer_layers():
    def layer():
        return [nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16)]

    return nn.Sequential(*(part for _ in range(6) for part in layer())), [32768, 16]


def convolution_layers():
    def layer():
        return [nn.Conv2D(8, 8, 1), nn.BatchNorm2D(8), nn.ReLU()]

    return nn.Sequential(*(part for _ in range(6) for part in layer())), [4, 8, 256, 256]


@pytest.mark.parametrize("make", [transformer_layers, convolution_layers])
def test_a_forward_part_saves_less_than_the_gradients_read(make):
    sculler.seed(0)
    model, shape = make()
    x = sculler.randn(shape)
    parameters = [p for p in model.parameters() if p.trainable]

    def loss_of(x):
        return [model(x).mean()]

    def measure(function):
        before = live_bytes()
        (loss,) = function(x)
        saved = live_bytes() - before
        return saved, sculler.grad(loss, parameters)

    compiled = capture(loss_of, x)
    saved, gradients = measure(lambda x: call(compiled, x))
    with sculler.autograd.saved_tensors_hooks(lambda x: x, lambda x: x):  # nothing is made again
        eager_saved, eager_gradients = measure(loss_of)
    assert saved < 0.75 * eager_saved
    for got, wanted in zip(gradients, eager_gradients, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-5)


def ops_after_each_pass(function, *arguments, **options):
    counts = {}

    def observe(part, name, graph):
        counts.setdefault(name, {})[part] = graph.op_counts()

    return counts, capture(function, *arguments, after_pass=observe, **options)


def test_small_activations_are_not_made_again():
    model, _ = transformer_layers()
    counts, _ = ops_after_each_pass(lambda x: [model(x)], sculler.ones([64, 16]))
    assert counts["rematerialize"]["whole"]["layer_norm"] == 6


def test_each_update_follows_its_gradient():
    weights = [sculler.randn([8, 8]) for _ in range(5)]
    for weight in weights:
        weight.stop_gradient = False

    def step(x):
        for weight in weights:
            x = x @ weight
        gradients = sculler.grad(x.sum(), weights)
        with sculler.no_grad():
            for weight, gradient in zip(weights, gradients, strict=True):
                ops.sgd_update_(weight, gradient, 0.1)
        return []

    text = capture(step, sculler.ones([4, 8])).forward_graph.to_text(locations=False)
    order = "".join(name[0] for name in re.findall(r"= (matmul|sgd_update)\(", text))
    # Each layer but the first also gives its input's gradient, from the old weight.
    assert order == "m" * 4 + "mms" * 4 + "ms"


def test_the_gradients_of_slices_are_summed_without_padding():
    def function(x, count):
        def body(i, total):
            return [i + 1 < count, i + 1, total + x[:, i].sin().sum()]

        start = sculler.zeros([], "int64")
        total = _core.while_loop(start < count, [start, x[:, -2:].square().sum()], body)[1]
        return [total + x[1:].exp().sum() + x[5:9].sum()]

    x, count = sculler.randn([3, 7]), sculler.to_tensor(6)
    x.stop_gradient = False
    compiled = capture(function, x, count, shapes=[[3, "n"], []])
    assert compiled.backward_graph.op_counts()["unslice"] == 1  # the first term
    (got,), (wanted,) = (sculler.grad(y, x) for y in (call(compiled, x, count), function(x, count)))
    np.testing.assert_allclose(got, wanted, rtol=1e-5)


@pytest.mark.parametrize(
    ("bounds", "concats"),
    [
        ([(0, 2), (4, 6), (2, 4)], 1),
        ([(0, 2), (2, 3), (4, 6)], 0),
        ([(0, 3), (2, 4), (5, 6)], 0),
        ([(1, 2), (0, 3), (4, 6)], 0),
        ([(1, 3), (0, 1), (3, 6), (2, 5)], 1),
    ],
)
def test_the_gradients_of_slices_that_fill_an_axis_are_concatenated(bounds, concats):
    def function(x):
        return [sum(x[:, a:b].sin().sum() * (a + 1) for a, b in reversed(bounds))]

    x = sculler.randn([3, 6])
    x.stop_gradient = False
    compiled = capture(function, x)
    assert compiled.backward_graph.op_counts().get("concat", 0) == concats
    (got,), (wanted,) = (sculler.grad(y, x) for y in (call(compiled, x), function(x)))
    np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_a_whole_step_peaks_lower_than_an_eager_one_that_saves_everything():
    script = """
import sys, sculler
from sculler import nn
layer = lambda: [nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16)]
model = nn.Sequential(*(part for _ in range(8) for part in layer()))
optimizer = sculler.optimizer.Adam(parameters=model.parameters())
def step(x):
    model(x).square().mean().backward()
    optimizer.step()
    optimizer.clear_grad()
saving_all = sculler.autograd.saved_tensors_hooks(lambda x: x, lambda x: x)
if sys.argv[1] == "compiled":
    sculler.compile(step)(sculler.randn([32768, 16]))
else:
    with saving_all:
        step(sculler.randn([32768, 16]))
print(sculler._core.memory_stats()["peak_bytes"])
"""
    compiled, eager = (
        int(run(sys.executable, "-c", script, mode, env=environment()).stdout)
        for mode in ("compiled", "eager")
    )
    assert compiled < 0.75 * eager


def random_network(seed):
    """Cheap ops, views and products on [a, b, c, d, 8], where any value may feed any later one."""
    choose = random.Random(seed)
    unary = [
        lambda x, w: x @ w,
        lambda x, w: x @ w,
        lambda x, w: F.gelu(x),
        lambda x, w: F.relu(x),
        lambda x, w: x.tanh() * w[0],
        lambda x, w: F.softmax(x),
        lambda x, w: F.dropout(x, 0.25),
        lambda x, w: F.layer_norm(x, 8, w[0], w[1]),
        lambda x, w: ops.batch_norm(x.reshape([-1, 8]), w[0], w[1])[0].reshape(x.shape),
        lambda x, w: x[..., ::-1],
    ]
    binary = [lambda x, y: x + y, lambda x, y: x * y.sigmoid()]
    steps = [
        (choose.choice(unary), choose.choice([None, *binary]), choose.randrange(i + 1))
        for i in range(24)
    ]

    def network(x, w):
        values = [x]
        for first, second, other in steps:
            value = first(values[-1], w)
            values.append(second(value, values[other]) if second else value)
        return values[-1].square().mean()

    return network


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("is_whole_step", [False, True])
def test_values_made_again_give_the_same_gradients(seed, is_whole_step):
    network = random_network(seed)
    rng = np.random.default_rng(seed)
    x = sculler.to_tensor(rng.standard_normal([2, 3, 2, 2, 8]), stop_gradient=False)
    w = sculler.to_tensor(rng.standard_normal([8, 8]) / 3, stop_gradient=False)

    def step(x, w):
        return sculler.grad(network(x, w), [x, w])

    # The passes take each symbol for a batch's worth, so these small tensors count as large.
    counts, compiled = ops_after_each_pass(
        step if is_whole_step else lambda x, w: [network(x, w)], x, w, shapes=[[*"abcd", 8], [8, 8]]
    )
    part, before = ("forward", "accumulate") if is_whole_step else ("whole", "decompose")
    assert counts["rematerialize"][part] != counts[before][part]
    sculler.seed(seed)
    results = call(compiled, x, w)
    gradients = results if is_whole_step else sculler.grad(results, [x, w])
    sculler.seed(seed)
    for got, wanted in zip(gradients, step(x, w), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-7, atol=1e-10)
