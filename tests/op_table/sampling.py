"""Sampling on grids, and deformable convolution."""

import itertools

import numpy as np

from .case import Case, Size, normal, uniform

B = Size("b", 2, large=3)
C = Size("c", 2, large=19, least=1)
H = Size("h", 4, large=13, least=3)
W = Size("w", 5, large=11, least=3)
P = Size("p", 3, large=41)


def interpolate(image, positions):
    """[channels, ...] at one array of positions per axis, by a tent around each cell."""
    letters = "dhw"[: len(positions)]
    tents = [
        np.maximum(1 - abs(position[..., None] - np.arange(size)), 0)
        for position, size in zip(positions, image.shape[1:], strict=True)
    ]
    return np.einsum(f"c{letters},{','.join('...' + a for a in letters)}->c...", image, *tents)


def grid_sample(x, grid, mode="bilinear", padding="zeros", corners=True):
    positions = []
    for axis, size in enumerate(x.shape[2:]):
        point = grid[..., -1 - axis]
        if padding == "reflection":
            point = 1 - abs((point + 1) % 4 - 2)
        position = (point + 1) * (size - 1) / 2 if corners else ((point + 1) * size - 1) / 2
        if padding != "zeros":
            position = position.clip(0, size - 1)
        positions.append(position.round() if mode == "nearest" else position)
    out = np.zeros((*x.shape[:2], *grid.shape[1:-1]))
    for n, image in enumerate(x):
        out[n] = interpolate(image, [position[n] for position in positions])
    return out


def affine_grid(theta, size, corners=True):
    lines = [np.linspace(-1, 1, n) * (1 if corners else (n - 1) / n) for n in size]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(size)], -1)
    return np.einsum("...j,nij->n...i", points, theta)


def deform_conv(x, offset, weight, bias, mask, stride, padding, dilation, parts, groups):
    (batch, channels), kernel, size = x.shape[:2], weight.shape[2:], offset.shape[2:]
    offset = offset.reshape(batch, parts, *kernel, 2, *size)
    scale = np.ones(offset[..., 0, :, :].shape) if mask is None else mask
    scale = scale.reshape(batch, parts, *kernel, *size)
    patches = np.zeros((batch, parts, channels // parts, *kernel, *size))
    for n, part, i, j in itertools.product(*map(range, scale.shape[:4])):
        positions = [
            place * stride[a] - padding[a] + tap * dilation[a] + offset[n, part, i, j, a]
            for a, (place, tap) in enumerate(zip(np.indices(size), (i, j), strict=True))
        ]
        image = np.split(x[n], parts)[part]
        patches[n, part, :, i, j] = interpolate(image, positions) * scale[n, part, i, j]
    out = np.einsum(
        "ngcijhw,gocij->ngohw",
        patches.reshape(batch, groups, channels // groups, *kernel, *size),
        weight.reshape(groups, -1, *weight.shape[1:]),
    ).reshape(batch, len(weight), *size)
    return out if bias is None else out + bias[:, None, None]


def paddle_deform_conv(paddle, x, offset, weight, bias, mask, *settings):
    return paddle.vision.ops.deform_conv2d(x, offset, weight, bias, *settings, mask=mask)


def paddle_affine_grid(paddle, theta, size, corners):
    return paddle.nn.functional.affine_grid(theta, [theta.shape[0], 1, *size], corners)


def sampled(label, x, grid, *settings, paddle="F.grid_sample", **options):
    args = "grid_sample", x, grid, *settings
    return Case(*args, ref=grid_sample, paddle=paddle, label=label, tolerance=16, **options)


def deformed(label, *args, **options):
    options |= {"ref": deform_conv, "paddle": paddle_deform_conv, "tolerance": 8}
    return Case("deform_conv", *args, label=label, **options)


IMAGES = normal(B, C, H, W)
GRID = uniform(-1.5, 1.5, (B, P, 2, 2))

CASES = [
    sampled("zeros", IMAGES, GRID),
    sampled("border", IMAGES, GRID, "bilinear", "border", False),
    sampled("reflection", IMAGES, uniform(-5, 5, (B, P, 2, 2)), "bilinear", "reflection", False),
    sampled(
        "nearest",
        *(IMAGES, GRID.constant(), "nearest", "reflection", True),
        dtypes=["float32", "float64"],
    ),
    sampled("volume", normal(B, C, 2, H, 3), uniform(-1.5, 1.5, (B, P, 1, 2, 3))),
    Case("affine_grid", normal(B, 2, 3), [H, W], True, ref=affine_grid, paddle=paddle_affine_grid),
    Case(
        "affine_grid",
        *(normal(B, 3, 4), [2, H, W], False),
        ref=affine_grid,
        paddle=paddle_affine_grid,
        label="volume",
    ),
    deformed(
        "masked",
        *(IMAGES, normal(B, 12, H, W - 1), normal(3, C, 3, 2), normal(3), normal(B, 6, H, W - 1)),
        *([1, 1], [1, 0], [1, 1], 1, 1),
        covers=["deformed_patches"],
    ),
    deformed(
        "groups",
        *(normal(B, 6, 5, 4), normal(B, 24, 3, 2), normal(6, 3, 2, 2), None, None),
        *([2, 1], [1, 0], [1, 2], 3, 2),
    ),
]
