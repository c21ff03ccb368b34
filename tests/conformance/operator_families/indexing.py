"""Reading and writing at positions that tensors hold."""

from operator_cases import PIR, Cases, bools, floats, given, integers, paddle

case = Cases()

X = floats(-4, 3, 5)
ROWS = given([2, 0, 2], free=[0])
DISTINCT = given([2, 0, 1], free=[0])
ALL = slice(None)

case("gather", lambda x, i: [paddle.gather(x, i), paddle.gather(x, i, 2)], X, ROWS)
case("gather_column", lambda x, i: paddle.gather(x, i), X, integers(-2, 1, high=4, dtype="int32"))
case("gather_scalar", lambda x, i: paddle.gather(x, i, 1), X, given(1))
case(
    "gather_at_tensor_axis", lambda x, i: paddle.gather(x, i, paddle.full([1], 1, "int32")), X, ROWS
)
case("gather_nd", lambda x, i: paddle.gather_nd(x, i), X, integers(-2, 4, 2, high=3))
case("index_select", lambda x, i: paddle.index_select(x, i, -1), X, ROWS)
case("index_sample", lambda x, i: paddle.index_sample(x, i), floats(-2, 10), integers(-2, 4))
case(
    "scatter",
    lambda *x: [paddle.scatter(*x), paddle.scatter(*x, overwrite=False)],
    X,
    ROWS,
    floats(-3, 3, 5),
)
case(
    "scatter_nd_add", lambda *x: paddle.scatter_nd_add(*x), X, integers(6, 2, high=3), floats(6, 5)
)
case(
    "scatter_nd", lambda *x: paddle.scatter_nd(*x, [3, 3, 5]), integers(6, 2, high=3), floats(6, 5)
)
case("index_add", lambda x, i, v: paddle.index_add(x, i, 1, v), X, ROWS, floats(-4, -3, 5))
case(
    "index_put",
    lambda x, i, v: [paddle.index_put(x, (i, i), v, adds) for adds in (False, True)],
    X,
    DISTINCT,
    floats(5),
)
case(
    "take_along_axis",
    lambda x, i: paddle.take_along_axis(x, i, 1),
    floats(2, 3, 5),
    integers(2, 4, 5, high=3),
)
case(
    "take_along_free_axis",
    lambda x, i: paddle.take_along_axis(x, i, 1, False),
    X,
    integers(-4, 2, 5, high=3),
)
for reduce in ["assign", "add", "mul", "mean", "amax", "amin"]:
    case(
        f"put_along_axis_{reduce}",
        lambda x, i, v, reduce=reduce: [
            paddle.put_along_axis(x, i, v, 1, reduce, include_self)
            for include_self in (True, False)
        ],
        floats(2, 4),
        given([[0, 3, 0], [1, 2, 3]]),
        floats(2, 3),
    )
case("masked_select", lambda x, m: paddle.masked_select(x, m), X, bools(-4, 3, 5))
case("masked_fill", lambda x, m: paddle.masked_fill(x, m, 2.5), X, bools(3, 1))
case("nonzero", lambda m: [paddle.nonzero(m), *paddle.nonzero(m, True)], bools(-4, 3))
case("nonzero_of_nothing", lambda x: paddle.gather_nd(x, paddle.nonzero(x > 9)), X)
case(
    "multiplex",
    lambda x, y, i: paddle.multiplex([x, y], i),
    floats(-4, 3),
    floats(-4, 3),
    integers(-4, 1, high=2, dtype="int32"),
)
case("shard_index", lambda x: paddle.shard_index(x, 10, 3, 1), integers(-9, 1))

case("get_rows", lambda x, i: [x[i], x[:, i], x[:, :, i]], X, ROWS)
case("get_pairs", lambda x, i: [x[i, i], x[i, :, i], x[1:, i, i], x[0, i]], X, ROWS)
case("get_by_matrix", lambda x, i: [x[i], x[:, i, 1:4:2]], X, integers(-2, 2, high=3))
case("get_from_end", lambda x, i: x[i], X, given([-1, 0]), only=PIR)
case(
    "get_of_fixed_sizes",
    lambda x, i: [x[i], x[1:, i], x[i, :, i], x[:, i, ::2], x[1, i, None]],
    floats(4, 3, 5),
    given([2, 1]),
)
case("get_by_mask", lambda x, m: [x[m], x[x > 0], x[m[:, 0]]], X, bools(-4, 3))
case("get_by_inner_mask", lambda x, m: x[:, m], X, given([True, False, True]))


def assigned(x, key, value):
    return paddle.static.setitem(x * 1.5, key, value)


case(
    "set_rows",
    lambda x, i, v: [assigned(x, i, v), assigned(x, (ALL, i), 2.0)],
    X,
    DISTINCT,
    floats(5),
)
case(
    "set_pairs",
    lambda x, i, v: [assigned(x, (i, ALL, i), v), assigned(x, (slice(1, None), i, i), v)],
    X,
    DISTINCT,
    floats(3),
)
case(
    "set_of_fixed_sizes",
    lambda x, i, v: [assigned(x, (i, ALL, i), v), assigned(x, (slice(1, None), i), 2.0)],
    floats(4, 3, 5),
    given([2, 0]),
    floats(3),
)
case(
    "set_by_mask",
    lambda x, m, v: [assigned(x, x > 0, 0.0), assigned(x, m, v)],
    X,
    bools(-4, 3),
    floats(5),
)
