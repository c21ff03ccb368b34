"""Copies from channels-last to planes that are large enough to be written past the caches."""

import numpy as np
import pytest

import sculler
from op_table.harness.calls import each_instruction_set


@pytest.mark.parametrize("shape", [(1, 256, 256, 32), (3, 211, 199, 19), (9, 3, 701, 128)])
def test_planes_of_any_alignment(shape):
    values = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    x = sculler.to_tensor(values).transpose([0, 3, 1, 2])
    for _ in each_instruction_set():
        np.testing.assert_array_equal(x.numpy(), values.transpose(0, 3, 1, 2))
