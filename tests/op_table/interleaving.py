"""The channel shuffle of two halves."""

import numpy as np

from .case import Case, Differs, K, N, normal

CASES = [
    Case(
        "interleave_channels",
        *(normal(N, 5, K, 3), normal(N, 5, K, 3)),
        ref=lambda even, odd: np.stack([even, odd], 2).reshape(len(even), 10, *even.shape[2:]),
        paddle=Differs("only the compiler calls it"),
    ),
]
