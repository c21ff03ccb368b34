"""Tensors made from sizes, numbers and random draws."""

import numpy as np
from operator_cases import DESC, PIR, Cases, F, floats, given, integers, legacy, paddle

case = Cases()

X = floats(-2, 3, -4)
FLOAT = {"Out": "float32"}


def size(x, axis):
    return paddle.shape(x)[axis]


case(
    "full",
    lambda x: [
        x + paddle.full([3, 1], 0.1),
        paddle.full([2], 2**40 + 1, "int64"),
        paddle.full([], True, "bool"),
        paddle.full([2], -np.inf),
        paddle.full([1], 0.1, "float64"),
        paddle.full([0, 2], 1),
    ],
    X,
    tolerance=0,
)
case("full_of_sizes", lambda x: [paddle.ones(paddle.shape(x)), paddle.zeros([size(x, 0), 2])], X)
case("full_of_input_shape", lambda s: paddle.full(s, 2.0), given([2, 3], "int32"))
case("full_of_value", lambda x, v: paddle.full([size(x, 2), 2], v), X, floats(1))
case("full_of_size", lambda x: paddle.zeros([paddle.full([1], size(x, 2), "int32")]), X)
case("full_like", lambda x: [paddle.full_like(x, 2.5), paddle.ones_like(x, "int32")], X)
case("empty", lambda x: [paddle.shape(paddle.empty_like(x)), paddle.shape(paddle.empty([2]))], X)
case.legacy("fill_zeros_like", "fill_zeros_like", {"X": X})
case.legacy(
    "fill_constant_batch_size_like",
    "fill_constant_batch_size_like",
    {"Input": X},
    shape=[5, -1],
    input_dim_idx=2,
    output_dim_idx=1,
    value=1.5,
    dtype=5,
)
case("assign", lambda x: [paddle.assign(x), x.clone()], X)
case(
    "assign_value",
    lambda x: (
        [x * 2]
        + [
            paddle.assign(np.array([[1.5, 0, -3]]).astype(dtype))
            for dtype in ["float32", "int32", "int64", "bool", "float64"]
        ]
    ),
    X,
)
case("arange", lambda x: [x * 2, paddle.arange(5), paddle.arange(9, 2, -3, "int32")], X)
case("arange_of_floats", lambda x: [x * 2, paddle.arange(0.5, 2.0, 0.25, "float32")], X)
case("arange_of_size", lambda x: [paddle.arange(size(x, 2)), paddle.arange(1, size(x, 2), 2)], X)
case("arange_as_floats", lambda x: x + paddle.arange(end=size(x, 2), dtype="float32"), X)
case("arange_of_inputs", lambda *x: paddle.arange(*x), given([7]), given([-2]), given([-2]))
case("arange_of_nothing", lambda *x: paddle.arange(*x), given([2]), given([2]), given([1]))
case(
    "arange_of_float_inputs",
    lambda *x: paddle.arange(*x, dtype="float32"),
    given([0.5]),
    given([2.1]),
    given([0.3]),
)
case("linspace", lambda x: [paddle.linspace(-1, 1, size(x, 2)), paddle.linspace(2, 5, 1)], X)
case("linspace_of_integers", lambda x: [x * 2, paddle.linspace(0, 10, 4, "int32")], X)
case(
    "linspace_of_inputs", lambda *x: paddle.linspace(*x), floats(1), floats(1), given([5], "int32")
)
case(
    "eye", lambda x: [paddle.eye(3), paddle.eye(2, 4, "int64"), paddle.eye(paddle.shape(x)[:1])], X
)
case("triangles", lambda x: [paddle.tril(x), paddle.triu(x, 1), paddle.tril(x, -1)], X)
case("meshgrid", lambda x, y: paddle.meshgrid(x, y), floats(-2), floats(-3))
case("diag", lambda v, m: [paddle.diag(v, 1, 9), paddle.diag(m, -1)], floats(3), floats(3, 4))
case("diagonals", lambda x: [paddle.diagonal(x, 1, 1, 2), paddle.diag_embed(x, -1, 0, 2)], X)
case("one_hot", lambda x: F.one_hot(x, 10), integers(-2, 3))
case("one_hot_of_size", lambda x, y: F.one_hot(x, size(y, 2)), integers(-2, high=4), X)
case("shape", lambda x: [paddle.shape(x), paddle.numel(x), paddle.is_empty(x), paddle.rank(x)], X)
case("shape_of_scalar", lambda x: paddle.shape(x), floats())
case("print", lambda x: paddle.static.Print(x) * 2, floats(2))
case("memcpy", lambda x: legacy("memcpy", {"X": x}, dst_place_type=0), X, only=DESC)
case("memcpy_to_host", lambda x: paddle._C_ops.memcpy(x, 0), X, only=PIR)


def moments(sample):
    sample = sample.astype("float32")
    return [paddle.shape(sample), sample.mean(), sample.std()]


# The streams differ from Paddle's, so these compare the mean and the deviation of many draws.
MANY = floats(-200, 100, low=0.2, high=0.4)
for name, draw in {
    "uniform": lambda x: paddle.uniform(paddle.shape(x), min=1, max=3),
    "normal": lambda x: paddle.normal(2.0, 0.5, [size(x, 0), 100]),
    "randint": lambda x: paddle.randint(2, 6, paddle.shape(x), "int32"),
    "randperm": lambda x: paddle.randperm(50) + x[0, 0].astype("int64"),
    "bernoulli": lambda x: paddle.bernoulli(x),
    "multinomial": lambda x: paddle.multinomial(x[:, :3], 100, True),
    "seeded": lambda x: paddle.uniform(paddle.shape(x), seed=7),
}.items():
    case(name, lambda x, draw=draw: moments(draw(x)), MANY, tolerance=0.04)
case(
    "uniform_random_batch_size_like",
    lambda x: moments(legacy("uniform_random_batch_size_like", {"Input": x}, shape=[-1, 100])),
    MANY,
    only=DESC,
    tolerance=0.04,
)
case(
    "truncated_normal",
    lambda x: moments(
        x + legacy("truncated_gaussian_random", {}, FLOAT, shape=[200, 100], std=0.5)
    ),
    MANY,
    only=DESC,
    tolerance=0.04,
)
case("logspace", lambda x: paddle.logspace(0, 2, size(x, 2).astype("int32"), 3.0), X)
case(
    "triangle_indices",
    lambda x: [x * 2, paddle.tril_indices(3, 4), paddle.triu_indices(3, 4, 1)],
    X,
)
