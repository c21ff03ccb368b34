"""Reshaping, joining, cutting, repeating and slicing."""

import numpy as np
from operator_cases import PIR, Cases, floats, given, integers, paddle

case = Cases()

X = floats(-2, 3, 4)
FREE = floats(-2, -6, -4)
THIN = floats(-2, 1, 3, 1)
WITH_SHAPE = {"Out": "float32", "_XShape": "float32"}


def size(x, axis):
    return paddle.shape(x)[axis]


def int32(*values):
    return given(values, "int32")


case("reshape", lambda x: [x.reshape([0, -1]), x.reshape([-1, 2, 0]), x.reshape([-1])], X)
case("reshape_by_sizes", lambda x: x.reshape([0, size(x, 1) * size(x, 2) // 2, 2]), FREE)
case("reshape_by_shape", lambda x: x.flatten().reshape(paddle.shape(x)), FREE)
case("reshape_by_input", lambda x, s: x.reshape(s), X, int32(4, 6))
case("reshape_by_input_with_marks", lambda x, s: x.reshape(s), X, int32(0, -1, 2))
case("reshape_to_scalar", lambda x: x.reshape([]), floats(1, 1))
case("reshape_empty", lambda x: x[:0].reshape([0, 12]), X)
case(
    "reshape_empty_freely",
    lambda x: [x.reshape(s) for s in ([0, -1], [-1, 4], [0, 0, 4])],
    floats(0, 3, 4),
    only=PIR,
)
case("squeeze", lambda x: [x.squeeze(1), x.squeeze([-1, 2]), x.squeeze([1, 3])], THIN)
case("squeeze_all", lambda x: x.squeeze(), floats(2, 1, 3, 1))
case("squeeze_free_axis", lambda x: x.squeeze(1), floats(-2, -1, 3))
case("squeeze_longer_free_axis", lambda x: x.squeeze(1), floats(-2, -2, 3), compiles=False)
case("unsqueeze", lambda x: [x.unsqueeze(0), x.unsqueeze([1, -1]), x.unsqueeze([2, 0])], X)
case("unsqueeze_by_tensor", lambda x: x.unsqueeze(paddle.full([1], 1, "int32")), X)
case("flatten", lambda x: [x.flatten(), x.flatten(1), x.flatten(0, -2)], FREE)
case("transpose", lambda x: x.transpose([2, 0, 1]), FREE)
case.legacy("reshape_v1", "reshape", {"X": X}, shape=[0, -1])
case.legacy("transpose_v1", "transpose", {"X": X}, axis=[1, 0, 2])
case.legacy("flatten2", "flatten2", {"X": X}, WITH_SHAPE, axis=2)

case("concat", lambda x, y: [paddle.concat([x, y, x], -2), paddle.concat([x])], X, floats(-2, 1, 4))
case("concat_at_tensor_axis", lambda x: paddle.concat([x, x], paddle.full([1], 1, "int32")), X)
case("concat_with_empty", lambda x: paddle.concat([x[:0], x]), X)
case("split", lambda x: [*paddle.split(x, 2, 1), *paddle.split(x, [1, -1, 2], -1)], FREE)
case("split_by_size", lambda x: paddle.split(x, [size(x, 0), -1], 1), FREE)
case("stack", lambda x, y: [paddle.stack([x, y]), paddle.stack([x, y], -1)], X, X)
case("unstack", lambda x: [*paddle.unstack(x, 1), *paddle.unbind(x, -1)], X)
case("expand", lambda x: [x.expand([-1, 2, -1, 5]), x.expand([2, size(x, 0), 4, 3, 1])], THIN)
case("expand_free_axis", lambda x: x.expand([3, 4]), floats(-1, 4))
case("expand_full_free_axis", lambda x: x.expand([3, 4]), floats(-3, 4))
case("expand_by_input", lambda x, s: x.expand(s), floats(1, 4), int32(3, -1))
case("expand_as", lambda x, y: paddle.expand_as(x, y), floats(3, 1), floats(2, 3, 4))
case("expand_as_free", lambda x, y: paddle.expand_as(x, y), floats(3, 1), X)
case("broadcast_tensors", lambda *x: paddle.broadcast_tensors(x), floats(3, 1), floats(2, 1, 4))
case("tile", lambda x: [x.tile([2]), x.tile([2, 1, 2, 1]), x.tile([size(x, 0), 1, 1])], X)
case("tile_by_input", lambda x, n: x.tile(n), X, int32(2, 1, 3))
case.legacy("expand_v1", "expand", {"X": X}, expand_times=[2, 1, 3])
case.legacy("expand_v1_by_input", "expand", {"X": X, "ExpandTimes": int32(1, 2, 1)})
case("repeat", lambda x: [paddle.repeat_interleave(x, 2, 1), paddle.repeat_interleave(x, 3)], X)
case("repeat_by_counts", lambda x, n: paddle.repeat_interleave(x, n, 1), X, int32(2, 0, 1))
case("flip", lambda x: [x.flip([0]), x.flip([1, -1])], X)
case.legacy("reverse", "reverse", {"X": X}, axis=[0, 2])
case("roll", lambda x: [x.roll(1), x.roll([-1, 5], [1, 2])], FREE)
case("roll_by_input", lambda x, n: x.roll(n, [1, 2]), FREE, given([-1, 2]))

case("slice", lambda x: [x[1:], x[:, -2:], x[:, 1:-1, :99], x[0], x[..., -1], x[1, 2, 3]], FREE)
case("slice_of_nothing", lambda x: [x[:, 2:2], x[:, 9:]], X)
case(
    "slice_by_sizes",
    lambda x: [x[:, : size(x, 0)], x[:, size(x, 0) - 1], x[:, -size(x, 0) :]],
    FREE,
)
case(
    "slice_by_inputs",
    lambda x, a, b: paddle.slice(x, [1, 2], a, b),
    FREE,
    int32(-4, 1),
    int32(99, -1),
)
case("slice_at_input", lambda x, i: x[:, i], FREE, given(-1))
case("slice_that_broadcasts", lambda x: x + x[:, :1] * x[:, -1:], FREE)
case("strided_slice", lambda x: [x[:, ::2], x[:, ::-1], x[:, 4:0:-2, 1], x[0, -2::-3, 1::2]], FREE)
case(
    "strided_slice_bounds",
    lambda x: [
        paddle.strided_slice(x, [1], [a], [b], [-1])
        for a, b in [(3, -1), (-1, -7), (99, 2), (3, -99)]
    ],
    floats(2, 6),
)
case(
    "strided_slice_by_inputs",
    lambda x, a, b: paddle.strided_slice(x, [1, 2], a, b, [2, -1]),
    FREE,
    int32(-5, 9),
    int32(99, -9),
    compiles=False,
)
case("new_axes", lambda x: [x[None], x[:, None, 1], x[..., None]], X)
case("crop", lambda x: paddle.crop(x, [-1, 2, 2], [0, 1, 2]), X)
case("crop_by_inputs", lambda x, s, o: paddle.crop(x, s, o), X, int32(1, 2, 3), int32(1, 0, 1))
case.legacy("crop_v1", "crop", {"X": X, "Y": floats(1, 2, 2)}, offsets=[1, 0, 2])


def assigned(x, key, value):
    return paddle.static.setitem(x * 1.5, key, value)


ALL = slice(None)
case(
    "set_number",
    lambda x: [assigned(x, (ALL, 1), 7.5), assigned(x, (0, slice(1, None, 2)), 2)],
    FREE,
)
case("set_backwards", lambda x, v: assigned(x, (ALL, ALL, slice(None, None, -2)), v), X, floats(2))
case("set_tensor", lambda x, v: assigned(x, (ALL, 1, slice(1, 3)), v), X, floats(-2, 2))
case("set_with_new_axis", lambda x, v: assigned(x, (ALL, None, 1), v), X, floats(-2, 1, 4))
case("set_at_input", lambda x, i, v: assigned(x, (ALL, i), v), X, given(-2), floats(-2, 4))
case(
    "set_with_new_axes",
    lambda x, v: assigned(x, (0, ALL, None, ALL, None), v),
    X,
    floats(3, 1, 1, 1),
)
case("set_up_to_size", lambda x: assigned(x, (ALL, slice(size(x, 0))), 0.0), FREE)
case("set_all", lambda x, v: assigned(x, ..., v), X, floats(4))
case("set_list", lambda x: assigned(x, (ALL, 0), np.arange(4, dtype="float32")), X)
case("set_integers", lambda x: paddle.static.setitem(x + 1, 1, 2**40 + 1), integers(-3))
case(
    "slice_scatter",
    lambda x, v: paddle.slice_scatter(x, v, [2], [0], [4], [2]),
    floats(2, 3, 4),
    floats(2, 3, 2),
    only=PIR,
)
case(
    "select_scatter", lambda x, v: paddle.select_scatter(x, v, 1, 2), floats(2, 3, 4), floats(2, 4)
)
