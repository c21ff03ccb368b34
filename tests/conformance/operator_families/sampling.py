"""Sampling on grids, and deformable convolution."""

import itertools

import numpy as np
from operator_cases import PIR, Cases, F, floats, given, paddle

case = Cases()

for settings in itertools.product(
    ("bilinear", "nearest"), ("zeros", "border", "reflection"), (False, True)
):
    case(
        "_".join(map(str, settings)),
        lambda x, grid, volume, points, settings=settings: [
            F.grid_sample(x, grid, *settings),
            F.grid_sample(volume, points, *settings),
        ],
        *(floats(-2, 3, -4, -5), floats(-2, -6, -7, 2, low=-3, high=3)),
        *(floats(-2, 2, -3, -4, -5), floats(-2, 2, -3, -7, 3)),
        only=PIR if settings[:2] == ("nearest", "zeros") else None,  # Paddle 2 errs in volumes
    )
case(
    "nearest_halfway",
    lambda x, grid: F.grid_sample(x, grid, "nearest", align_corners=False),
    floats(1, 1, 4, 4),
    given(np.linspace([-1, -1], [1, 1], 9).reshape(1, 1, 9, 2)),
    only=PIR,  # Paddle 2 rounds halves away from zero
)
case("one_cell", lambda x, grid: F.grid_sample(x, grid), floats(1, 2, 1, 1), floats(1, 2, 3, 2))

for corners in (False, True):
    case(
        f"affine_{corners}",
        lambda flat, solid, corners=corners: [
            F.affine_grid(flat, [2, 1, 3, 4], corners),
            F.affine_grid(solid, [2, 1, 2, 3, 4], corners),
        ],
        *(floats(2, 2, 3), floats(2, 3, 4)),
    )
case(
    "affine_like",
    lambda theta, x: F.grid_sample(x, F.affine_grid(theta, paddle.shape(x).astype("int32"))),
    *(floats(-2, 2, 3), floats(-2, 3, -4, -5)),
)

case(
    "deformable_masked",
    lambda x, offset, mask: paddle.vision.ops.DeformConv2D(4, 5, 3, padding=1)(x, offset, mask),
    *(floats(-2, 4, -5, -6), floats(-2, 18, -5, -6), floats(-2, 9, -5, -6)),
)
case(
    "deformable_groups",
    lambda x, offset, weight: paddle.vision.ops.deform_conv2d(
        x, offset, weight, None, [2, 1], [1, 0], [1, 2], deformable_groups=3, groups=2
    ),
    *(floats(-2, 6, 5, 4), floats(-2, 24, 3, 2), floats(6, 3, 2, 2)),
)
