"""Slimming random graphs. SCULLER_SLIM_SEEDS asks for more of them."""

import contextlib
import os

import numpy as np
import pytest

from onnx_oracle import assert_same_outputs, checked_run, session_of
from random_onnx_graphs import random_model
from sculler.onnx import slim

SEEDS = int(os.environ.get("SCULLER_SLIM_SEEDS", "200"))


def made_up(shapes, seed):
    numbers = np.random.default_rng(seed)
    return {name: numbers.uniform(-1, 1, shape).astype("float32") for name, shape in shapes.items()}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_graph_computes_the_same(seed):
    model, shapes = random_model(seed)
    inputs = made_up(shapes, seed)
    slimmed = slim(model)
    assert_same_outputs(checked_run(slimmed, **inputs), checked_run(model, **inputs))
    assert slimmed.graph.input == model.graph.input
    assert slimmed.graph.output == model.graph.output
    assert slim(slimmed) == slimmed

    # At other sizes the graph may fail, as a constant no longer fits. If not, they must agree too.
    for port in model.graph.input:
        for axis, size in enumerate(port.type.tensor_type.shape.dim):
            shapes[port.name][axis] += 2 * bool(size.dim_param)
    inputs, expected = made_up(shapes, seed), None
    with contextlib.suppress(Exception):
        expected = session_of(model).run(None, inputs)
    if expected is not None:
        assert_same_outputs(session_of(slimmed).run(None, inputs), expected)


@pytest.mark.parametrize("seed", range(SEEDS // 5))
def test_a_random_graph_is_cut_and_halved(seed):
    model, shapes = random_model(seed)
    inputs = made_up(shapes, seed)
    names = [port.name for port in model.graph.output][::-2]
    expected = session_of(model).run(names, inputs)
    cut = slim(model, inputs=["z", "x"], outputs=names, dtype="fp16")
    halved = {name: values.astype("float16") for name, values in inputs.items()}
    actual = checked_run(cut, **halved)
    assert all(values.dtype == "float16" for values in actual)
    assert_same_outputs(actual, expected, 2e-2)
