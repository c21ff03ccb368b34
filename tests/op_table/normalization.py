"""Batch, group, layer and RMS norm, and the norms that are composites."""

import numpy as np

from .case import Case, Differs, Size, normal, uniform
from .packing import INTERNAL

B = Size("b", 4, large=9)
C = Size("c", 3, large=83)
H = Size("h", 5, large=13)
W = Size("w", 2, large=11)
ROWS = Size("rows", 5, large=1100)
WIDTH = Size("width", 7, large=531)
EPSILON = 0.001  # the most that Paddle takes, so that it shows in the results


def standardized(x, axes, epsilon, centered=True):
    count = np.prod([x.shape[axis] for axis in axes])
    mean = x.sum(axes, keepdims=True) / count if centered else 0
    variance = np.square(x - mean).sum(axes, keepdims=True) / count
    rstd = 1 / np.sqrt(variance + epsilon)
    return (x - mean) * rstd, mean, rstd, variance


def affine(x, weight, bias, shape):
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def channel_shape(x):
    return [x.shape[1]] + [1] * (x.ndim - 2)


def batch_norm(x, weight, bias, epsilon):
    y, *statistics = standardized(x, (0, *range(2, x.ndim)), epsilon)
    return affine(y, weight, bias, channel_shape(x)), *(s.ravel() for s in statistics)


def coefficients(x, weight, bias, epsilon):
    _, mean, rstd, variance = batch_norm(x, None, None, epsilon)
    scale = affine(rstd, weight, None, [-1])
    return mean, rstd, variance, scale, affine(np.zeros_like(rstd), None, bias, [-1])


def backward_coefficients(grad, x, weight, mean, rstd):
    axes = (0, *range(2, x.ndim))
    count = np.prod([x.shape[axis] for axis in axes])
    dweight = (grad * (x - mean.reshape(channel_shape(x)))).sum(axes) * rstd
    dbias, grad_scale = grad.sum(axes), affine(rstd, weight, None, [-1])
    slope = -grad_scale / count
    return dweight, dbias, grad_scale, slope * dweight * rstd, slope * dbias


def input_gradient(grad, x, *vectors):
    mean, grad_scale, scale, shift = (each.reshape(channel_shape(x)) for each in vectors)
    return grad * grad_scale + (x - mean) * scale + shift


def batch_norm_frozen(x, mean, variance, weight, bias, epsilon):
    shape = channel_shape(x)
    y = (x - mean.reshape(shape)) / np.sqrt(variance.reshape(shape) + epsilon)
    return affine(y, weight, bias, shape)


def group_norm(x, groups, weight, bias, epsilon):
    grouped = x.reshape(len(x), groups, np.prod(x.shape[1:]) // groups)
    y, mean, rstd, _ = standardized(grouped, (2,), epsilon)
    return affine(y.reshape(x.shape), weight, bias, channel_shape(x)), mean[..., 0], rstd[..., 0]


def instance_norm(x, weight, bias, epsilon):
    y = standardized(x, tuple(range(2, x.ndim)), epsilon)[0]
    return affine(y, weight, bias, channel_shape(x))


def layer_norm(x, shape, weight, bias, epsilon):
    axes = tuple(range(-len(shape), 0))
    y, mean, rstd, _ = standardized(x, axes, epsilon)
    return affine(y, weight, bias, shape), mean.squeeze(axes), rstd.squeeze(axes)


def rms_norm(x, shape, weight, epsilon):
    axes = tuple(range(-len(shape), 0))
    y, _, rstd, _ = standardized(x, axes, epsilon, centered=False)
    return affine(y, weight, None, shape), rstd.squeeze(axes)


def normalize(x, p, axis, epsilon=1e-12):
    return x / np.maximum(np.linalg.norm(x, p, axis, keepdims=True), epsilon)


def local_response_norm(x, size, alpha, beta, k):
    squares = np.pad(x * x, [(0, 0), (size // 2, (size - 1) // 2)] + [(0, 0)] * (x.ndim - 2))
    means = sum(squares[:, i : i + x.shape[1]] for i in range(size)) / size
    return x / (k + alpha * means) ** beta


def paddle_batch_norm(paddle, x, weight, bias, epsilon):
    running = [paddle.ones([x.shape[1]], x.dtype) for _ in range(2)]
    return paddle.nn.functional.batch_norm(x, *running, weight, bias, True, epsilon=epsilon)


def paddle_frozen(paddle, x, mean, variance, weight, bias, epsilon):
    return paddle.nn.functional.batch_norm(x, mean, variance, weight, bias, epsilon=epsilon)


def paddle_group_norm(paddle, x, groups, weight, bias, epsilon):
    return paddle.nn.functional.group_norm(x, groups, epsilon, weight, bias)


def paddle_instance_norm(paddle, x, weight, bias, epsilon):
    return paddle.nn.functional.instance_norm(x, weight=weight, bias=bias, eps=epsilon)


def rows_of(op, ref, paddle):
    def row(label, *args, **options):
        options = {"paddle": paddle, "tolerance": 2} | options
        return Case(op, *args, EPSILON, ref=ref, label=label, **options)

    return row


batch = rows_of("batch_norm", batch_norm, paddle_batch_norm)
first_step = rows_of("batch_norm_coefficients", coefficients, INTERNAL)
frozen = rows_of("batch_norm_frozen", batch_norm_frozen, paddle_frozen)
group = rows_of("group_norm", group_norm, paddle_group_norm)
instance = rows_of("instance_norm", instance_norm, paddle_instance_norm)
layer = rows_of("layer_norm", layer_norm, "F.layer_norm")
rms = rows_of("rms_norm", rms_norm, Differs("Paddle has no CPU kernel for rms_norm"))

IMAGES = normal(B, C, H, W)
VARIANCES = uniform(0.5, 2, [C])

CASES = [
    batch("images", IMAGES, normal(C), normal(C), covers=["batch_norm_backward"], specials=True),
    batch("vectors", normal(ROWS, C), None, None),
    batch("few channels", normal(ROWS, 6), normal(6), None),
    batch("long planes", normal(2, 2, ROWS, 8), None, normal(2)),
    first_step("images", IMAGES, normal(C), normal(C)),
    first_step("vectors", normal(ROWS, C), None, normal(C)),
    *(
        Case(
            "batch_norm_backward_coefficients",
            *(x, x, weight, normal(C), VARIANCES),
            ref=backward_coefficients,
            paddle=INTERNAL,
            tolerance=2,
            label=label,
        )
        for label, x, weight in (("images", IMAGES, normal(C)), ("vectors", normal(ROWS, C), None))
    ),
    Case(
        "batch_norm_input_gradient",
        *(IMAGES, IMAGES, normal(C), VARIANCES, normal(C), normal(C)),
        ref=input_gradient,
        paddle=INTERNAL,
        tolerance=2,
    ),
    frozen(
        "statistics",
        *(IMAGES, normal(C), VARIANCES, normal(C), normal(C)),
        paddle=Differs("Paddle gives the running statistics no gradient"),
    ),
    frozen("", IMAGES, normal(C).constant(), VARIANCES.constant(), normal(C), normal(C)),
    frozen("vectors", normal(ROWS, C), normal(C).constant(), VARIANCES.constant(), None, None),
    group(
        "images",
        *(normal(B, 2 * C, H, W), 2, normal(2 * C), normal(2 * C)),
        covers=["group_norm_backward"],
        specials=True,
    ),
    group("one sample", normal(1, 6, ROWS, 8), 1, None, None),
    group("vectors", normal(B, 3 * C), 3, normal(3 * C), None),
    instance("", IMAGES, normal(C), normal(C)),
    layer(
        "",
        *(normal(B, H, WIDTH), [WIDTH], normal(WIDTH), normal(WIDTH)),
        covers=["layer_norm_backward"],
        specials=True,
    ),
    layer("many rows", normal(ROWS, 3, W), [3, W], normal(3 * W), None),
    layer("plain", normal(B, WIDTH), [WIDTH], None, None),
    layer(
        "unflattened",
        *(normal(H, W), [H, W], normal(H, W), normal(H, W)),
        paddle=Differs("Paddle takes only flat parameters, and needs a batch axis"),
    ),
    rms("", normal(B, H, WIDTH), [WIDTH], normal(WIDTH), covers=["rms_norm_backward"]),
    rms("plain", normal(ROWS, 3, W), [3, W], None),
    *(
        Case(
            "normalize", normal(B, 4, W), p, axis, ref=normalize, paddle="F.normalize", label=label
        )
        for label, p, axis in [("", 2.0, 1), ("p1", 1.0, -2), ("p3", 3.0, 1), ("max", np.inf, 1)]
    ),
    Case(
        "normalize", normal(B, 4), 2.0, 1, 1.5, ref=normalize, paddle="F.normalize", label="floor"
    ),
    *(
        Case(
            "local_response_norm",
            *(normal(B, 6, H + 1, 3), size, 0.5, 0.75, 2.0),
            ref=local_response_norm,
            paddle="F.local_response_norm",
            label=str(size),
        )
        for size in (2, 5)
    ),
]
