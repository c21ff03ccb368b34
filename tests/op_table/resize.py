"""Interpolation and pixel shuffling."""

import numpy as np

from .case import FLOATING, REAL, Case, Differs, Size, normal

B = Size("b", 2, large=3)
C = Size("c", 3, large=37)
H = Size("h", 5, large=23, least=3)
W = Size("w", 7, large=30, least=3)


def cubic(distance, a):
    near = (a + 2) * distance**3 - (a + 3) * distance**2 + 1
    far = a * (distance**3 - 5 * distance**2 + 8 * distance - 4)
    return np.where(distance <= 1, near, far) * (distance < 2)


def matrix(inputs, outputs, scale, mode, align_corners, align_mode, antialias):
    """The weights, as [outputs, inputs]."""
    step = 1 / scale if scale else inputs / outputs
    if align_corners:
        step = (inputs - 1) / (outputs - 1) if outputs > 1 else 0
    places, cells = np.arange(outputs)[:, None], np.arange(inputs)
    if mode == "area":
        inside = (cells >= places * inputs // outputs) & (cells * outputs < (places + 1) * inputs)
        return inside / inside.sum(1, keepdims=True)

    def weights(offsets, a):
        return cubic(abs(offsets), a) if mode == "cubic" else np.maximum(1 - abs(offsets), 0)

    if antialias:
        rows = weights((cells + 0.5 - (places + 0.5) * step) / max(step, 1), -0.5)
        return rows / rows.sum(1, keepdims=True)
    if mode == "nearest":
        return cells == np.floor(np.float32(step) * places.astype(np.float32))
    half = 0 if align_corners or (align_mode and mode == "linear") else 0.5
    extended = np.arange(-2, inputs + 2)
    edge_values = extended.clip(0, inputs - 1)[:, None] == cells
    return weights((places + half) * step - half - extended, -0.75) @ edge_values


def interpolate(
    x, size, scale, mode, corners=False, align_mode=0, antialias=False, recompute=False
):
    size = size or [int(n * factor) for n, factor in zip(x.shape[2:], scale, strict=True)]
    if tuple(size) == x.shape[2:]:
        return x
    for i, outputs in enumerate(size):
        factor = None if recompute or not scale else scale[i]
        weights = matrix(x.shape[i + 2], outputs, factor, mode, corners, align_mode, antialias)
        x = np.moveaxis(np.tensordot(weights.astype(x.dtype), x, (1, i + 2)), 0, i + 2)
    return x


def paddle_interpolate(paddle, x, size, scale, mode, *settings):
    prefix = ["", "bi", "tri"][x.ndim - 3] if mode in ("linear", "cubic") else ""
    names = ["align_corners", "align_mode", "antialias", "recompute_scale_factor"]
    options = dict(zip(names, settings, strict=False))
    return paddle.nn.functional.interpolate(x, size, scale or None, prefix + mode, **options)


def pixel_shuffle(x, r):
    n, c, h, w = x.shape
    cells = x.reshape(n, c // r**2, r, r, h, w).transpose(0, 1, 4, 2, 5, 3)
    return cells.reshape(n, c // r**2, h * r, w * r)


def pixel_unshuffle(x, r):
    n, c, h, w = x.shape
    cells = x.reshape(n, c, h // r, r, w // r, r).transpose(0, 1, 3, 5, 2, 4)
    return cells.reshape(n, c * r**2, h // r, w // r)


def row(label, *args, op="interpolate", paddle=paddle_interpolate, dtypes=FLOATING, **options):
    return Case(op, *args, ref=interpolate, paddle=paddle, dtypes=dtypes, label=label, **options)


IMAGES = normal(B, C, H, W)
FIXED_IMAGES = normal(B, C, 5, 7)  # for factors whose products are rounded, so have no formula

CASES = [
    row("nearest", IMAGES, [8, 4], [], "nearest", False, 0, False, op="resample", dtypes=REAL),
    row(
        "linear",
        *(IMAGES, [8, 4], [], "linear", False, 0, False),
        op="resample",
        covers=["resample_backward"],
    ),
    row("nearest by factor", IMAGES, None, [2.0, 1.5], "nearest"),
    row("nearest 3d", normal(B, C, 2, H, 3), [5, 4, 3], None, "nearest", dtypes=REAL),
    row("corners", IMAGES, [8, 4], None, "linear", True),
    row("align_mode", IMAGES, [8, 4], None, "linear", False, 1),
    row("factor", FIXED_IMAGES, None, [1.1, 0.6], "linear"),
    row("recomputed", FIXED_IMAGES, None, [1.7, 0.6], "linear", False, 0, False, True),
    row("linear 1d", normal(B, C, W), [W * 3 + 1], None, "linear"),
    row("trilinear", normal(B, C, 2, H, 3), [5, 4, 3], None, "linear"),
    row("cubic", IMAGES, None, [2.5, 0.75], "cubic"),
    row("cubic corners", IMAGES, [8, 4], None, "cubic", True),
    row("antialiased linear", IMAGES, [8, 2], None, "linear", False, 0, True),
    row("antialiased cubic", IMAGES, [8, 2], None, "cubic", False, 0, True),
    row("area", IMAGES, [8, 4], None, "area"),
    row(
        "to one pixel",
        *(IMAGES, [1, 1], None, "linear"),
        paddle=Differs("Paddle reads the first cell, not the centre, for an axis of length 1"),
    ),
    row(
        "scaled to one row",
        *(normal(B, C, 7, W), None, [0.25, 2.0], "cubic"),
        paddle=Differs("Paddle reads the first cell, not the centre, for an axis of length 1"),
    ),
    Case("pixel_shuffle", normal(B, 4 * C, H, W), 2, ref=pixel_shuffle, paddle="F.pixel_shuffle"),
    Case(
        "pixel_unshuffle",
        *(normal(B, 2, 3 * H, 3 * W), 3),
        ref=pixel_unshuffle,
        paddle="F.pixel_unshuffle",
    ),
]
