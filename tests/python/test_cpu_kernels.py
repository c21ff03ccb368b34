"""What the op table's rows cannot say about the CPU's basic kernels."""

import itertools
import sys

import numpy as np
import pytest

import sculler
from op_table.recurrent import GATES, recurrence
from processes import environment, run
from sculler import _core
from sculler._core import ops

LEAST = np.iinfo(np.int64).min


@pytest.mark.parametrize("op", ["floor_divide", "remainder"])
@pytest.mark.parametrize("size", [3, 200_000])
def test_integer_division_by_zero_raises(op, size):
    divisor = np.ones(size, "int32")
    divisor[-1] = 0
    with pytest.raises(ValueError, match=f"{op}: integer division by zero"):
        getattr(ops, op)(ops.ones([size], "int32"), sculler.to_tensor(divisor))


def test_the_least_integer_divided_by_minus_one_wraps():
    x = sculler.to_tensor(np.array([LEAST]))
    assert ops.floor_divide(x, -1).numpy().tolist() == [LEAST]
    assert ops.remainder(x, -1).numpy().tolist() == [0]


def test_negative_integer_powers_round_towards_zero():
    x = sculler.to_tensor([-2, -1, 0, 1, 2])
    assert ops.pow(x, -3).numpy().tolist() == [0, -1, 0, 1, 0]
    assert ops.pow(x, -2).numpy().tolist() == [0, 1, 0, 1, 0]


def test_a_number_is_not_rounded_to_a_half_type_before_arithmetic():
    x = ops.full([40], 2.0**-10, "float16")
    assert ops.multiply(x, 2.0**20).numpy().tolist() == [1024] * 40


@pytest.mark.parametrize("dtype", ["float16", "float32", "int32"])
def test_an_op_in_place_may_read_its_target(dtype):
    values = (np.arange(300 * 300).reshape(300, 300) % 23).astype(dtype)
    x = sculler.to_tensor(values)
    ops.multiply_(x, x)
    ops.add_(x, ops.transpose(x, [1, 0]))
    np.testing.assert_array_equal(x.numpy(), values * values + (values * values).T)


def run_with_isa(name, code, status=0):
    command = [sys.executable, "-c", f"import sculler; {code}"]
    return run(*command, status=status, env=environment(SCULLER_ISA=name))


def test_the_environment_chooses_the_instruction_set():
    slowest = _core.instruction_sets()[-1]
    assert run_with_isa(slowest, "print(sculler._core.instruction_set())").stdout == f"{slowest}\n"


def test_an_unknown_instruction_set_is_an_error():
    errors = run_with_isa("mmx", "sculler.ones([2])", status=1).stderr
    assert "SCULLER_ISA is 'mmx', but this machine" in errors


@pytest.mark.parametrize("mode", GATES)
def test_recurrence_at_the_edges_of_its_tiles(mode):
    """Tiles take three samples or three vectors of units."""
    random, chosen = np.random.default_rng(0), _core.instruction_set()

    def drawn(*shape):
        return random.uniform(-0.3, 0.3, shape).astype("float32")

    def hiddens(*arrays):
        tensors = [None if x is None else sculler.to_tensor(x) for x in arrays]
        return ops.recurrence(*tensors, None, mode)[0].numpy()

    try:
        for name, size in itertools.product(_core.instruction_sets(), [9, 17, 33, 48, 49, 97]):
            _core.set_instruction_set(name)
            width = size * GATES[mode]
            x, weights = drawn(3, 5, 2, width), (drawn(2, width, size), drawn(2, width))
            states = [drawn(2, 5, size), drawn(2, 5, size) if mode == "LSTM" else None]
            expected = recurrence(x, *weights, *states, None, mode)[0]
            for count in range(1, 6):
                first = [None if state is None else state[:, :count] for state in states]
                result = hiddens(x[:, :count], *weights, *first)
                np.testing.assert_allclose(result, expected[:, :count], atol=1e-5)
    finally:
        _core.set_instruction_set(chosen)
