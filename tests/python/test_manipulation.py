"""Paddle's conventions for joining, cutting and padding. The op table checks the values."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sculler
import sculler.nn.functional as F
from sculler import to_tensor
from sculler._core import ops


def numbered(*shape):
    return sculler.arange(int(np.prod(shape)), dtype="float32").reshape(shape)


def is_channels_last(x):
    return np.from_dlpack(x.detach()).transpose(0, 2, 3, 1).flags.c_contiguous


@pytest.mark.parametrize(
    ("function", "is_view"),
    [
        (lambda x: x.unbind()[1], True),
        (lambda x: x.diagonal(), True),
        (lambda x: x.narrow(0, 1, 1), True),
        (lambda x: sculler.slice(x, [1], [0], [1]), True),
        (lambda x: x.expand([2, 2]), False),
        (lambda x: x.split(1)[0], False),
        (lambda x: x.chunk(2)[1], False),
        (lambda x: x.unstack()[0], False),
        (lambda x: x.flip([]), False),
        (lambda x: x.tile([1]), False),
        (lambda x: x.diag(), False),
        (lambda x: sculler.concat([x]), False),
    ],
)
def test_what_shares_its_elements(function, is_view):
    x = sculler.zeros([2, 2])
    function(x)[...] = 1
    assert bool(x.any()) == is_view


def test_gradients_flow_through_an_assigned_diagonal():
    x, v = sculler.ones([2, 3]), sculler.ones([2])
    x.stop_gradient = v.stop_gradient = False
    y = x * 1
    y.diagonal(1)[:] = v
    y.backward(numbered(2, 3))
    assert (x.grad.tolist(), v.grad.tolist()) == ([[0, 0, 2], [3, 4, 0]], [1, 5])


def test_an_unused_part_of_a_split_gets_zeros():
    x = sculler.ones([3])
    x.stop_gradient = False
    x.split(3)[1].backward()
    assert x.grad.tolist() == [0, 1, 0]


def test_forms_of_arguments():
    x, two = numbered(2, 3), to_tensor(2)
    assert [part.shape for part in x.split([two, -1], to_tensor(1))] == [[2, 2], [2, 1]]
    assert x.expand(2, -1, 3).shape == x.expand([two, 2, 3], "name").shape == [2, 2, 3]
    assert x.tile([two, 2]).shape == x.tile(to_tensor([2, 2])).shape == [4, 6]
    assert x[0].expand_as(x).shape == [2, 3]
    assert x[0].repeat_interleave(to_tensor([2, 0, 1])).tolist() == [0, 0, 2]
    assert x.repeat_interleave(two, output_size=12).shape == [12]
    assert sculler.slice(x, [0, 1], to_tensor([1, -2]), [two, 2**31]).tolist() == [[4, 5]]
    assert sculler.strided_slice(x, [1], [2], [-4], [-2]).tolist() == [[2, 0], [5, 3]]
    assert sculler.crop(x, [1, -1], [1, 1]).tolist() == [[4, 5]]
    assert sculler.diagflat(x, -1).shape == [7, 7]
    assert x.tril(2**63 - 1).tolist() == x.triu(-(2**63)).tolist() == x.tolist()
    assert x.diagonal(2**63 - 1).shape == [0]


@pytest.mark.parametrize("indexing", ["ij", "xy"])
def test_meshgrid(indexing):
    vectors = [numbered(n) for n in (2, 3, 4)]
    expected = np.meshgrid(*(x.numpy() for x in vectors), indexing=indexing)
    for arguments in (vectors, [vectors]):
        grids = sculler.meshgrid(*arguments, indexing=indexing)
        assert_array_equal([grid.numpy() for grid in grids], expected)


def test_many_small_tensors_are_stacked_in_order():
    x = numbered(300, 200)
    assert_array_equal(sculler.stack(x.unbind()).numpy(), x.numpy())


@pytest.mark.parametrize(
    ("sizes", "options", "shape"),
    [
        ([1, 2], {}, [2, 3, 4, 8]),
        ([1, 2], {"data_format": "NHWC"}, [2, 3, 4, 8]),
        ([1, 2, 3, 4], {}, [2, 3, 11, 8]),
        ([1, 2, 3, 4], {"data_format": "NHWC"}, [2, 10, 7, 5]),
        ([1, 2, 3, 4], {"mode": "replicate"}, [2, 3, 11, 8]),
        ([1, 2, 3, 4, 5, 6], {}, [2, 14, 11, 8]),
        ([1, 2, 3, 4, 5, 6, 7, 8], {}, [5, 10, 15, 20]),
        ([1, 2, 3, 4, 5, 6, 7, 8], {"pad_from_left_axis": False}, [17, 14, 11, 8]),
    ],
)
def test_orders_of_padding(sizes, options, shape):
    x = sculler.zeros([2, 3, 4, 5])
    assert F.pad(x, sizes, **options).shape == F.pad(x, to_tensor(sizes), **options).shape == shape


@pytest.mark.parametrize("pad", [ops.pad, ops.pad.decomposed])
def test_padding_may_shift_the_input_out_of_sight(pad):
    x = numbered(3)
    assert pad(x, [-5], [4], "constant", 9).tolist() == [9, 9]
    assert pad(x, [4], [-5], "constant", 9).tolist() == [9, 9]


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 3, 1, 2]])
@pytest.mark.parametrize("axis", [0, 1, -2, -1])
@pytest.mark.parametrize("width", [2, 40])
def test_concat_of_slices(order, axis, width):
    x = numbered(3, 4, 5, width).transpose(order)

    def along(place, part):
        return x[(slice(None),) * (place % 4) + (part,)]

    cuts = [slice(1, None), slice(1), slice(0), slice(None, None, 2), slice(None, None, -1)]
    lists = [[along(axis, cut) for cut in cuts[:3]], [along(axis, cut) for cut in cuts]]
    lists += [[along(other, cut)] * 2 for other in range(4) for cut in cuts]
    for parts in lists:
        expected = np.concatenate([part.numpy() for part in parts], axis)
        np.testing.assert_array_equal(sculler.concat(parts, axis).numpy(), expected)


def test_channels_last_is_kept():
    x = numbered(2, 4, 5, 3).transpose([0, 3, 1, 2])
    x.stop_gradient = False
    modes = ["constant", "reflect", "replicate", "circular"]
    results = [F.pad(x, [1, 2, 2, 1], mode) for mode in modes]
    results += [sculler.concat([x, x[:, :1]], 1), x.index_select(to_tensor([2, 0]), 1)]
    results += [x.split([2, 1], 1)[0], x.roll(1, 2), x.flip(3)]
    for y in results:
        assert is_channels_last(y)
        assert is_channels_last(sculler.grad(y, x, y.detach())[0])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: sculler.concat([]), ValueError, "concat: .*at least one"),
        (lambda x: sculler.concat(x), ValueError, "list of tensors"),
        (lambda x: sculler.concat([x, x.astype("int64")]), ValueError, r"x\[1\] is int64"),
        (lambda x: sculler.concat([x, x.t()]), ValueError, r"\[2, 3\] and x\[1\] \[3, 2\]"),
        (lambda x: sculler.concat([x[0, 0]], 1), (ValueError, IndexError), "axis"),
        (lambda x: sculler.stack([x, x], 3), IndexError, "stack: axis 3"),
        (lambda x: x.split(2, 1), ValueError, "2 equal parts"),
        (lambda x: x.split(0), ValueError, "0 equal parts"),
        (lambda x: x.split([-1, -1]), ValueError, "one -1"),
        (lambda x: x.split([3, -1]), ValueError, "do not add up"),
        (lambda x: x.unstack(num=3), ValueError, "num is 3"),
        (lambda x: x.narrow(1, 2, 2), IndexError, "do not fit"),
        (lambda x: x.expand([-1, 2, 3]), ValueError, "-1 only"),
        (lambda x: x.expand([2, 4]), ValueError, "expand: .*does not broadcast"),
        (lambda x: x.tile([-1]), ValueError, "-1 times"),
        (lambda x: x.tile([2**40, 2**40]), MemoryError, "tile: .*64 bits"),
        (lambda x: x.tile([2**25, 2**25]), MemoryError, "tile"),
        (lambda x: x.repeat_interleave(to_tensor([1, -1]), 0), ValueError, "-1 times"),
        (lambda x: x.repeat_interleave(to_tensor([2**62] * 2), 0), ValueError, "64 bits"),
        (lambda x: x.roll([1, 1], 0), ValueError, "shifts"),
        (lambda x: x[0].tril(), ValueError, "at least 2 axes"),
        (lambda x: x.diagonal(0, 1, -1), ValueError, "different"),
        (lambda x: sculler.slice(x, [0, 1], [0], [1]), ValueError, "equally long"),
        (lambda x: F.pad(x, [1]), ValueError, "pairs"),
        (lambda x: F.pad(x, [-2, -2]), ValueError, "removes more"),
        (lambda x: F.pad(x, [1, 1], "mirror"), ValueError, "mode must be"),
        (lambda x: F.pad(x, [1, 1], "reflect"), ValueError, "each spatial axis"),
        (lambda x: F.pad(x[None], [3, 0], "reflect"), ValueError, "too short"),
        (lambda x: F.pad(x[None], [1, 1], data_format="NCHW"), ValueError, "data_format"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(numbered(2, 3))
