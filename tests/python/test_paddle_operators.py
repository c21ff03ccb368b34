"""Paddle's operators in forms that only its early versions wrote, and on wrong operands.

tests/conformance/test_operators.py compares the forms that Paddle still exports with Paddle.
"""

import sys

import numpy as np
import pytest

import model_files as files
import operator_programs
from processes import TESTS, run
from sculler import _core

X = np.arange(24, dtype="float32").reshape(2, 3, 4) - 5
ROW = np.array([3, 9, -4], "int32")
WITH_INFINITY = np.array([1, np.inf], "float32")
LABELS = np.array([[2], [0], [7]])

# The type, inputs and attributes, and the result, whose shape and dtype the file declares.
EARLY_FORMS = [
    ("reduce_sum", {"X": ROW}, {"dim": [0]}, np.array([8], "int32")),
    ("reduce_max", {"X": X}, {"dim": [0], "reduce_all": True}, X.max().reshape(1)),
    ("mean", {"X": X}, {}, X.mean().reshape(1)),
    ("arg_max", {"X": ROW}, {"axis": 0}, np.array([1])),
    ("size", {"Input": X}, {}, np.array([24])),
    ("squeeze", {"X": X[:1, :1, :1]}, {"axes": []}, X[0, 0, :1]),
    ("unsqueeze", {"X": X}, {"axes": [1]}, X[:, None]),
    ("flatten", {"X": X}, {"axis": 2}, X.reshape(6, 4)),
    ("dot", {"X": X[0], "Y": X[1]}, {}, (X[0] * X[1]).sum(1, keepdims=True)),
    (
        "slice",
        {"Input": ROW},
        {"axes": [0], "starts": [1], "ends": [2], "decrease_axis": [0]},
        ROW[1:2],
    ),
    ("elementwise_add", {"X": X, "Y": X[0, :1].T}, {"axis": 2}, X + X[0, 0]),
    ("less_than", {"X": X, "Y": X[0, :, 1]}, {"axis": 1}, np.less(X, X[0, :, 1:2])),
    ("expand_as", {"X": X[:1, :, :2], "target_tensor": X}, {}, np.tile(X[:1, :, :2], (2, 1, 2))),
    ("one_hot", {"X": LABELS[:2]}, {"depth": 3}, np.eye(3, dtype="float32")[[2, 0]]),
    (
        "one_hot",
        {"X": LABELS},
        {"depth": 3, "allow_out_of_range": True},
        np.eye(8, 3, dtype="float32")[[2, 0, 7]],
    ),
    ("isfinite", {"X": WITH_INFINITY}, {}, np.array([False])),
    ("isinf", {"X": WITH_INFINITY}, {}, np.array([True])),
    ("isnan", {"X": WITH_INFINITY}, {}, np.array([False])),
    ("diag", {"Diagonal": ROW}, {}, np.diag(ROW)),
    ("flip", {"X": X}, {"dims": [1]}, X[:, ::-1]),
    ("allclose", {"Input": X, "Other": X + 1}, {"rtol": 0.0, "atol": 1.5}, np.array([True])),
    (
        "set_value",
        {"Input": ROW},
        {"axes": [0], "starts": [1], "ends": [3], "shape": [1], "int32_values": [6]},
        np.array([3, 6, 6], "int32"),
    ),
]


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("type", "inputs", "attributes", "expected"), EARLY_FORMS, ids=[row[0] for row in EARLY_FORMS]
)
def test_early_form(type, inputs, attributes, expected, optimize):
    outputs = {"Out": (expected.shape, expected.dtype.name)}
    made = operator_programs.desc_operator(type, inputs, outputs, attributes, is_free=True)
    np.testing.assert_array_equal(operator_programs.run(*made, optimize), expected, strict=True)


@pytest.mark.parametrize(
    ("type", "inputs", "attributes", "message"),
    [
        ("elementwise_add", {"X": X, "Y": X[0]}, {"axis": 2}, r"\[3, 4\] does not fit \[2, 3, 4\]"),
        ("slice", {"Input": X}, {"axes": [0, 1], "starts": [0], "ends": [1]}, "an entry for each"),
        ("reshape2", {"X": X}, {"shape": [5, -1]}, "24 elements"),
        ("fill_constant", {}, {"shape": [1], "str_value": "one"}, "must be a number, not 'one'"),
        ("einsum", {"Operands": [X, X]}, {"equation": "ijk"}, "too few terms"),
        ("inverse", {"Input": np.ones([2, 2], "float32")}, {}, "singular"),
    ],
)
def test_error_names_the_operator_and_the_cause(type, inputs, attributes, message):
    outputs = dict.fromkeys(["Output" if type == "inverse" else "Out"], ([-1], "float32"))
    with pytest.raises(ValueError, match=f"{type}.*{message}"):
        operator_programs.run(*operator_programs.desc_operator(type, inputs, outputs, attributes))


def test_integers_divide_into_the_floats_that_pir_declares():
    made = operator_programs.pir_operator("divide", [ROW, ROW[::-1].copy()], {})
    np.testing.assert_allclose(operator_programs.run(*made), ROW / ROW[::-1], 1e-6)


def running_sum(state):
    """A StaticRNN. Its block has its own variables named like the input and the output."""
    outer = [
        files.variable("x", [-1, 2]),
        files.variable("first", [2]),
        files.variable("y", [-1, 2]),
    ]
    inner = [files.variable(name, [2]) for name in ("x", "before", "sum", "y")]
    body = [
        files.operation("elementwise_add", {"X": ["x"], "Y": ["before"]}, {"Out": ["sum"]}),
        files.operation("rnn_memory_helper", {"X": ["sum"]}, {"Out": ["y"]}),
    ]
    loop = files.operation(
        "recurrent",
        {"inputs": ["x"], "initial_states": ["first"]},
        {"outputs": ["y"]},
        files.attribute("sub_block", 8, 1),
        files.attribute("ex_states", 5, "before"),
        files.attribute("states", 5, state),
    )
    operations = [files.feed("x"), files.feed("first", 1), loop, files.fetch("y")]
    return files.program_desc((outer, operations), (inner, body))


def test_static_rnn():
    x, first = np.arange(6, dtype="float32").reshape(3, 2), np.ones(2, "float32")
    rewritten = _core.Model.from_memory(running_sum("sum"), b"").program_bytes()
    for program in (running_sum("sum"), rewritten):
        np.testing.assert_array_equal(operator_programs.run(program, [x, first]), x.cumsum(0) + 1)
    with pytest.raises(ValueError, match="no steps"):
        operator_programs.run(running_sum("sum"), [x[:0], first])
    with pytest.raises(_core.FormatError, match="lacks the variable 'absent'"):
        operator_programs.run(running_sum("absent"), [x, first])


def test_no_operator_crashes_on_wrong_operands_or_attributes():
    lines = run(sys.executable, TESTS / "odd_operators.py", 0, 2).stdout.splitlines()
    assert int(lines[-1]) > len(lines) / 4  # many runs get past the checks, into the kernels


def test_list_of_operators_is_current():
    run(sys.executable, TESTS.parent / "tools" / "list_operators.py", "--check")
