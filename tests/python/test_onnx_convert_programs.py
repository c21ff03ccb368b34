"""Paddle programs with tensor arrays, placeholders and sequences, converted to ONNX."""

import numpy as np
import pytest

import model_files as files
import sculler
from exported_onnx import checked_session, run_session
from operator_programs import desc_attribute, desc_operator
from sculler import _core

ARRAY = 13  # ProgramDesc's kind of variable


def op(type, inputs, out, **attributes):
    slots = {slot: [name] for slot, name in inputs.items()}
    stored = [desc_attribute(*item) for item in attributes.items()]
    return files.operation(type, slots, {"Out": [out]}, *stored)


def counting_loop(before, body, after):
    """Runs `body` for i from 0 to the input `turns`, and gives y."""
    variables = [
        files.variable("x", [2, -1, 3]),
        *(files.variable(name, [1], "int64") for name in ("turns", "i", "place")),
        files.variable("goes_on", [1], "bool"),
        files.variable("array", kind=ARRAY),
        files.variable("y", [-1]),
    ]
    test = op("less_than", {"X": "i", "Y": "turns"}, "goes_on")
    outer = [
        files.feed("x"),
        files.feed("turns", 1),
        op("fill_constant", {}, "i", shape=[1], dtype=3, value=0.0),
        op("fill_constant", {}, "place", shape=[1], dtype=3, value=1.0),
        test,
        *before,
        files.operation(
            "while", {"Condition": ["goes_on"]}, {}, files.attribute("sub_block", 8, 1)
        ),
        *after,
        files.fetch("y"),
    ]
    inner = [*body, op("increment", {"X": "i"}, "i", step=1.0), test]
    return files.program_desc((variables, outer), ([], inner))


def converted(program):
    model, _ = _core.convert_to_onnx(_core.Model.from_memory(program, b""), 11, True)
    return checked_session(model.serialize())


def check(program, *runs):
    session = converted(program)
    predictor = _core.Predictor.from_memory(program, b"", optimize=False)
    for arrays in runs:
        expected = predictor.run([sculler.to_tensor(x) for x in arrays])[0].numpy()
        np.testing.assert_allclose(run_session(session, arrays)[0], expected, 1e-5, strict=True)


X = np.arange(12, dtype="float32").reshape(2, 2, 3)
RUNS = [[X, np.array([2])], [X[:, :1], np.array([4])]]
WRITE = op("write_to_array", {"X": "x", "I": "i"}, "array")
DOUBLE = op("scale", {"X": "x"}, "x", scale=2.0)
WIDEN = files.operation("concat", {"X": ["x", "x"]}, {"Out": ["x"]}, desc_attribute("axis", 1))


def joined(**attributes):
    return op("tensor_array_to_tensor", {"X": "array"}, "y", **attributes)


ARRAY_LOOPS = {
    "concatenated": ([WRITE, DOUBLE], [joined(axis=0)]),
    "stacked": ([WRITE, DOUBLE], [joined(axis=2, use_stack=True)]),
    "ragged": ([WRITE, DOUBLE, WIDEN], [joined(axis=1)]),
    "read": ([WRITE, DOUBLE, WIDEN], [op("read_from_array", {"X": "array", "I": "place"}, "y")]),
    "overwritten": (
        [WRITE, DOUBLE, WIDEN],
        [op("write_to_array", {"X": "x", "I": "place"}, "array"), joined(axis=1)],
    ),
    "length": ([WRITE], [op("lod_array_length", {"X": "array"}, "y")]),
}


@pytest.mark.parametrize("name", ARRAY_LOOPS)
def test_a_loop_grows_an_array(name):
    check(counting_loop([], *ARRAY_LOOPS[name]), *RUNS)


def test_a_loop_changes_a_rank():
    zero = op("fill_constant", {}, "y", shape=[1], dtype=5, value=0.5)
    program = counting_loop([zero], [op("elementwise_add", {"X": "x", "Y": "y"}, "y")], [])
    check(program, *RUNS)
    assert run_session(converted(program), [X, np.array([0])])[0].tolist() == [[[0.5]]]


@pytest.mark.parametrize(("type", "gates", "biases"), [("lstm", 4, 7), ("gru", 3, 3)])
def test_sequence_offsets_become_an_input(type, gates, biases):
    shapes = {"Input": (7, 2 * gates), "Weight": (2, 2 * gates), "Bias": (1, 2 * biases)}
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, "float32") for shape in shapes.values()]
    variables = [
        files.variable("Input", [-1, 2 * gates], lod_level=1),
        *(files.variable(name, shapes[name]) for name in ("Weight", "Bias")),
        files.variable("y", [-1, 2]),
    ]
    cell = files.operation(
        type,
        {name: [name] for name in shapes},
        {"Hidden": ["y"]},
        desc_attribute("is_reverse", True),
    )
    program = files.program_desc(
        (variables, [*map(files.feed, shapes, range(3)), cell, files.fetch("y")])
    )
    session = converted(program)
    assert [port.name for port in session.get_inputs()] == ["Input", "Input.lod0", "Weight", "Bias"]
    predictor = _core.Predictor.from_memory(program, b"", optimize=False)
    for offsets in ([0, 7], [0, 2, 2, 7]):
        inputs = list(zip(map(sculler.to_tensor, arrays), [[offsets], [], []], strict=True))
        expected = predictor.run_with_lod(inputs)[0][0].numpy()
        (result,) = run_session(session, [arrays[0], np.array(offsets), *arrays[1:]])
        np.testing.assert_allclose(result, expected, 1e-5, 1e-6, strict=True)


def test_a_refusal_names_no_line_of_python():
    program, _ = desc_operator("as_complex", {"X": X[..., :2]}, {"Out": ([2, 2], "float32")}, {})
    with pytest.raises(NotImplementedError, match="complex numbers") as caught:
        converted(program)
    assert ".py:" not in str(caught.value)
