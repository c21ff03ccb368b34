"""Packed weights. tests/python/test_prepacking.py gives the readers real ones."""

import numpy as np

from .case import Case, Differs, K, N, given, normal
from .linalg import matmul

INTERNAL = Differs("only the compiler calls it")
UNUSABLE = given(np.zeros(16)).constant()


def holds_each_weight(results, weight, *_):
    """After a header, the weights in some order, and zeros."""
    body = results[0][16:]
    return np.array_equal(np.sort(body[body != 0]), np.sort(weight[weight != 0]))


def pack(label, *args):
    return Case("pack_weight", *args, holds=holds_each_weight, paddle=INTERNAL, label=label)


CASES = [
    pack("columns", normal(K, 70).constant(), "columns"),
    pack("rows", normal(6, K, 3).constant(), "rows", 2),
    pack("taps", normal(6, 1, K, 3).constant(), "taps"),
    Case(
        "packed_matmul",
        *(UNUSABLE, normal(N, K), normal(5, K), normal(5), False, True),
        ref=lambda _, x, y, bias, *flags: matmul(x, y, *flags) + bias,
        paddle=INTERNAL,
    ),
    Case(
        "packed_conv",
        *(UNUSABLE, normal(N, 3, K), normal(4, 3, 1), normal(4), [1], [0, 0], [1]),
        ref=lambda _, x, weight, bias, *settings: weight[..., 0] @ x + bias[:, None],
        paddle=INTERNAL,
    ),
]
