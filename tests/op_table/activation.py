import numpy as np

from op_table.case import Case, Differs, M, N, normal, uniform
from op_table.unary import erf


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def leaky_relu(x, slope=0.01):
    return np.where(x < 0, x * slope, x)


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x))


def selu(x, scale=1.0507009873554805, alpha=1.6732632423543772):
    return scale * elu(x, alpha)


def gelu_tanh(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def hardswish(x):
    return np.where(x <= -3, 0, x * np.clip(x / 6 + 0.5, 0, 1))


def hardsigmoid(x, slope=0.1666667, offset=0.5):
    return np.clip(x * slope + offset, 0, 1)


def softplus(x, beta=1.0, threshold=20.0):
    return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


def row(op, ref, *args, **options):
    options = {"paddle": f"F.{op}", "specials": True, **options}
    return Case(op, uniform(-8, 8), *args, ref=ref, **options)


def fused(op, ref, *args, **options):
    return row(op, ref, *args, covers=[f"{op}_backward"], **options)


CASES = [
    fused("relu", lambda x: np.maximum(x, 0)),
    fused("relu6", lambda x: np.clip(x, 0, 6)),
    fused("sigmoid", sigmoid),
    fused("leaky_relu", leaky_relu),
    Case(
        "leaky_relu",
        normal(N, M),
        uniform(0, 1, [M]),
        ref=leaky_relu,
        paddle="F.prelu",
        label="learnt",
    ),
    fused("silu", lambda x: x * sigmoid(x)),
    fused("hardswish", hardswish),
    fused("gelu", lambda x: x / 2 * (1 + erf(x / np.sqrt(2)))),
    fused("gelu_tanh", gelu_tanh, paddle=lambda paddle, x: paddle.nn.functional.gelu(x, True)),
    row("elu", elu, 0.75),
    row("celu", lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x / alpha)), 1.5),
    row("selu", selu),
    row("log_sigmoid", lambda x: -np.logaddexp(0, -x)),
    row("hardsigmoid", hardsigmoid),
    row("hardsigmoid", hardsigmoid, 0.25, 0.375),
    row("hardtanh", np.clip, -2.0, 3.0),
    row("softplus", softplus),
    row("softplus", softplus, 2.0, 5.0),
    Case(
        "softplus",
        normal(N, M),
        uniform(0.5, 2, [M]),
        ref=softplus,
        label="learnt",
        paddle=Differs("Paddle's beta is a number"),
    ),
    row("mish", lambda x: x * np.tanh(np.logaddexp(0, x))),
    row("softsign", lambda x: x / (1 + np.abs(x))),
    row("tanhshrink", lambda x: x - np.tanh(x)),
    row("hardshrink", lambda x, t: np.where(np.abs(x) <= t, 0, x), 2.5),
    row("softshrink", lambda x, t: x - np.clip(x, -t, t), 2.5),
    row("thresholded_relu", lambda x, t, value: np.where(x <= t, value, x), 2.5, -1.0),
]
