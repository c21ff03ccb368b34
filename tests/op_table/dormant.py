"""Rows for the layers that an exported model holds inactive."""

import numpy as np

from op_table.case import Case, Differs, M, N, normal, uniform

_ONLY_EXPORTED = Differs("only exports call it")


def _batch_norm(x, mean, variance, weight, bias, epsilon, momentum):
    return ((x.swapaxes(1, 2) - mean) / np.sqrt(variance + epsilon) * weight + bias).swapaxes(1, 2)


CASES = [
    *(
        Case(
            "dormant_dropout",
            normal(),
            0.25,
            upscale,
            ref=lambda x, p, upscale: x if upscale else x * (1 - p),
            paddle=_ONLY_EXPORTED,
        )
        for upscale in (True, False)
    ),
    Case(
        "dormant_batch_norm",
        normal(N, 3, M),
        normal(3).constant(),
        uniform(0.5, 2, [3]).constant(),
        normal(3),
        normal(3),
        1e-5,
        0.8,
        ref=_batch_norm,
        paddle=_ONLY_EXPORTED,
    ),
]
