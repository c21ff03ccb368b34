"""Reductions, scans, norms, sorting and products of tensors."""

import numpy as np
from operator_cases import DESC, PIR, Cases, bools, floats, given, integers, legacy, paddle

case = Cases()

X = floats(-2, 3, 4)
SMALL = integers(-3, 5, low=1, high=4, dtype="int32")


def ways(name):
    def function(x):
        reduce = getattr(paddle, name)
        return [reduce(x), reduce(x, 1), reduce(x, [0, -1], keepdim=True), reduce(x, keepdim=True)]

    return function


for name in ["sum", "mean", "max", "min", "amax", "amin", "prod", "logsumexp", "var", "std"]:
    case(name, ways(name), X)
for name in ["any", "all"]:
    case(name, ways(name), bools(-2, 3, 2))
for name in ["sum", "prod", "max"]:
    case(f"{name}_of_integers", ways(name), SMALL)
case("sum_of_bools", ways("sum"), bools(-2, 3, 2))
case("sum_as_dtype", lambda x: [x.sum(1, "float64"), x.sum(0, "int32")], X)
case("sum_of_scalar", lambda x: [x.sum(), x.mean(), x.max(0)], floats())
case("sum_at_tensor_axis", lambda x: x.sum(paddle.full([1], 1, "int64")), X)
case.legacy("mean_of_all", "mean", {"X": X})
case.legacy("reduce_all_overrides", "reduce_sum", {"X": X}, dim=[1], reduce_all=True)
case.legacy("reduce_keeps_int32", "reduce_sum", {"X": SMALL}, dim=[1])

for name in ["argmax", "argmin"]:
    case(
        name,
        lambda x, name=name: [
            getattr(paddle, name)(x, *rest)
            for rest in [(), (1,), (-1, True), (0, False, "int32"), (None, True)]
        ],
        X,
    )
case("cumsum", lambda x: [x.cumsum(), x.cumsum(1), x.cumsum(-1, "float64")], X)
case("cumsum_of_integers", lambda x: x.cumsum(1), SMALL)
case.legacy("cumsum_exclusive", "cumsum", {"X": X}, axis=1, exclusive=True)
case.legacy("cumsum_backwards", "cumsum", {"X": X}, axis=2, exclusive=True, reverse=True)
case("cumprod", lambda x: paddle.cumprod(x, 1), X)
case("cumprod_backwards", lambda x: paddle._C_ops.cumprod(x, 1, True, True), X, only=PIR)

ORDERS = [0, 1, 2, 3, 0.5, np.inf, -np.inf]
case("p_norm", lambda x: [paddle.linalg.norm(x, p, 1, p == 1) for p in ORDERS], X)
case("norm_of_all", lambda x: [paddle.linalg.norm(x), paddle.linalg.norm(x, 1)], floats(-7))
case("frobenius", lambda x: [paddle.linalg.norm(x, "fro", [1, 2], k) for k in (True, False)], X)
case("normalize", lambda x: paddle.nn.functional.normalize(x, axis=-1), X)
case("dist", lambda x, y: [paddle.dist(x, y, p) for p in (0, 1, 2, np.inf)], X, floats(4))
case.legacy("l2_normalize", "norm", {"X": X}, {"Out": "float32", "_Norm": "float32"}, axis=1)
case.legacy("squared_l2_norm", "squared_l2_norm", {"X": X})
case.legacy("l1_norm", "l1_norm", {"X": X})
case.legacy("clip_by_norm", "clip_by_norm", {"X": X}, max_norm=1.5)

case("topk", lambda x: [*paddle.topk(x, 2), *paddle.topk(x, 1, 1, largest=False)], X)
case("topk_of_tensor", lambda x, k: paddle.topk(x, k), floats(-9), given([4], "int32"))
case("topk_of_size", lambda x: paddle.topk(x, paddle.shape(x)[0], 1), floats(-2, -5))
case.legacy("top_k", "top_k", {"X": X}, {"Out": "float32", "Indices": "int64"}, k=3)
case("sort", lambda x: [x.sort(), x.argsort(1), x.argsort(0, descending=True)], X)
case("kthvalue", lambda x: [*paddle.kthvalue(x, 2), *paddle.kthvalue(x, 1, 1, True)], X)
case("unique", lambda x: paddle.unique(x, True, True, True), SMALL)
case("unique_alone", lambda x: paddle.unique(x), SMALL)
case(
    "unique_rows",
    lambda x: paddle.unique(x, True, True, True, 0, "int32"),
    integers(-9, 2, high=2),
)
case("unique_consecutive", lambda x: paddle.unique_consecutive(x, True, True), SMALL)
REPEATED = given([5, 3, 5, 9, 3, 1, 5], free=[0])
case.legacy(
    "unique_unsorted", "unique", {"X": REPEATED}, {"Out": "int64", "Index": "int32"}, dtype=2
)
case.legacy(
    "unique_with_counts",
    "unique_with_counts",
    {"X": REPEATED},
    {"Out": "int64", "Index": "int32", "Count": "int32"},
    dtype=2,
)
case(
    "searchsorted",
    lambda s, x: [paddle.searchsorted(s, x), paddle.searchsorted(s, x, True, True)],
    given([1, 2, 2, 5], "int32"),
    SMALL,
)
case("bincount", lambda x: [paddle.bincount(x), paddle.bincount(x, minlength=12)], REPEATED)
case("bincount_weighted", lambda x, w: paddle.bincount(x, w), REPEATED, floats(-7))

case("bmm", lambda x, y: paddle.bmm(x, y), X, floats(-2, 4, 5))
case("dot", lambda x, y: [paddle.dot(x, y), paddle.dot(x[0], y[0])], floats(-2, 4), floats(-2, 4))
case("mv", lambda x, y: paddle.mv(x, y), floats(-2, 4), floats(4))
case("addmm", lambda *x: paddle.addmm(*x, 0.5, 2.0), floats(2, 5), floats(2, 4), floats(4, 5))
case("cross", lambda x, y: [paddle.cross(x, y), paddle.cross(x, y, -2)], X, X)
case("kron", lambda x, y: paddle.kron(x, y), X, floats(2, 3))
case("trace", lambda x: [paddle.trace(x, 1, 1, 2), paddle.trace(x)], X)
case("inverse", lambda x: paddle.inverse(x), floats(-2, 4, 4), tolerance=1e-3)
case("inverse_with_pivots", lambda x: paddle.inverse(x), given([[0.0, 2.0], [4.0, 0.0]]))
for name, equation, *shapes in [
    ("attention", "bhqd,bhkd->bhqk", (-2, 2, 3, 4), (-2, 2, 5, 4)),
    ("masks", "bqc,bchw->bqhw", (-2, 3, 4), (-2, 4, -2, -3)),
    ("implicit", "kj,ji", (2, 3), (3, 4)),
    ("ellipsis", "...ij,...jk->...ik", (2, 1, 3, 4), (5, 4, 2)),
    ("outer", "i,j->ji", (-3,), (4,)),
    ("sum", "ijk->ki", (2, 3, 4)),
    ("diagonal", "ii->i", (3, 3)),
    ("scalar", "ij,ij->", (2, 3), (2, 3)),
    ("summed_alone", "ijk,kl->il", (2, 3, 4), (4, 2)),
    ("three", "ij,jk,kl->il", (2, 3), (3, 4), (4, 2)),
]:
    case(
        f"einsum_{name}",
        lambda *x, equation=equation: paddle.einsum(equation, *x),
        *[floats(*shape) for shape in shapes],
    )
case(
    "reduce_to_dtype",
    lambda x: legacy("reduce_sum", {"X": x}, {"Out": "float64"}, dim=[0], in_dtype=5, out_dtype=6),
    X,
    only=DESC,
)
case("multi_dot", lambda *x: paddle.linalg.multi_dot(x), floats(2), floats(2, 3), floats(3, 4))
case("mean_all", lambda x: paddle._C_ops.mean_all(x), X, only=PIR)
