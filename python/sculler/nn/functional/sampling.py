"""Reading images at positions that a tensor holds."""

from __future__ import annotations

from collections.abc import Sequence

from sculler._arguments import require
from sculler._core import Tensor, ops

__all__ = ["affine_grid", "grid_sample"]


def affine_grid(
    theta: Tensor,
    out_shape: Sequence[int | Tensor] | Tensor,
    align_corners: bool = True,
    name: str | None = None,
) -> Tensor:
    """The grid for `grid_sample` that applies `theta`, which is [N, 2, 3] or [N, 3, 4].

    `out_shape` is that of the sampled images: [N, C, H, W] or [N, C, D, H, W].
    """
    require("affine_grid", len(out_shape) in (4, 5), "out_shape must have 4 or 5 entries")
    return ops.affine_grid(theta, out_shape[2:], bool(align_corners))


def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    name: str | None = None,
) -> Tensor:
    """Reads `x` at the points (x, y) or (x, y, z) along the last axis of `grid`.

    -1 and 1 are the centres of the outermost cells with `align_corners`, and otherwise their outer
    edges. `mode` is "bilinear" or "nearest". Beyond the edges lie "zeros", the "border" or a
    "reflection".
    """
    return ops.grid_sample(x, grid, mode, padding_mode, bool(align_corners))
