"""Pooling regions of images."""

import numpy as np

from .boxes import WIDE, B, boxes, counts, row_owners
from .case import Case, Size, normal
from .sampling import interpolate

C = Size("c", 2, large=70)
R = Size("r", 3, large=9)
H = Size("h", 5, large=9, least=1)
W = Size("w", 6, large=8, least=1)


def pooled(x, regions, sizes, size, channels, pool):
    """`pool` takes an image, a box and a bin's position."""
    out = np.zeros((len(regions), channels, *size))
    for r, (image, box) in enumerate(zip(row_owners(sizes), regions, strict=True)):
        for place in np.ndindex(*size):
            out[(r, slice(None), *place)] = pool(x[image], box[1::-1], box[:1:-1], np.array(place))
    return out


def roi_align(x, regions, sizes, size, scale, ratio, aligned):
    def pool(image, near, far, place):
        step = np.maximum((far - near) * scale, 0 if aligned else 1) / size
        samples = [ratio] * 2 if ratio > 0 else np.ceil(step).astype(int)
        lines = [
            near[a] * scale - aligned / 2 + (place[a] + (np.arange(n) + 0.5) / n) * step[a]
            for a, n in enumerate(samples)
        ]
        inside = [
            line[(line >= -1) & (line <= n)].clip(0, n - 1)
            for line, n in zip(lines, image.shape[1:], strict=True)
        ]
        return interpolate(image, np.meshgrid(*inside)).sum((1, 2)) / np.prod(samples)

    return pooled(x, regions, sizes, size, x.shape[1], pool)


def window(image, start, step, place):
    first = np.floor(start + place * step).astype(int).clip(0)
    last = np.ceil(start + (place + 1) * step).astype(int).clip(0)
    return image[:, first[0] : last[0], first[1] : last[1]]


def roi_pool(x, regions, sizes, size, scale):
    def pool(image, near, far, place):
        near, far = np.floor(near * scale + 0.5), np.floor(far * scale + 0.5)
        cells = window(image, near, (far - near + 1) / size, place)
        return cells.max((1, 2)) if cells.size else 0

    return pooled(x, regions, sizes, size, x.shape[1], pool)


def psroi_pool(x, regions, sizes, size, scale):
    bins = size[0] * size[1]

    def pool(image, near, far, place):
        near, far = np.floor(near + 0.5) * scale, np.floor(far + 1.5) * scale
        own = image[place[0] * size[1] + place[1] :: bins]
        cells = window(own, near, (far - near) / size, place)
        return cells.mean((1, 2)) if cells.size else 0

    return pooled(x, regions, sizes, size, x.shape[1] // bins, pool)


def row(op, ref, x, *settings, **options):
    args = x, boxes(R, reach=7, size=9), counts(B, R), *settings
    return Case(op, *args, ref=ref, paddle=f"vision.ops.{op}", dtypes=WIDE, tolerance=8, **options)


IMAGES = normal(B, C, H, W)

CASES = [
    row("roi_align", roi_align, IMAGES, [2, 3], 0.75, -1, True, covers=["roi_align_backward"]),
    row("roi_align", roi_align, IMAGES, [3, 2], 0.5, 2, False, label="fixed samples"),
    row("roi_pool", roi_pool, IMAGES, [2, 4], 0.75),
    row(
        *("psroi_pool", psroi_pool, normal(B, C * 4, H, W), [2, 2], 0.75),
        covers=["psroi_pool_backward"],
    ),
]
