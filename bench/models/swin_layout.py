"""Swin-T's sizes and constant tables, which every framework's model shares."""

import numpy as np

DEPTHS = (2, 2, 6, 2)
SIDE, WIDTH = 56, 96  # in the first stage; each later one halves the side and doubles the width
WINDOW = 7
HEAD_SIZE = 32


def relative_positions() -> np.ndarray:
    """For each pair of a window's cells, the row of the bias table that their offset selects."""
    rows, columns = (
        each[:, None] - each + WINDOW - 1 for each in np.divmod(range(WINDOW**2), WINDOW)
    )
    return np.ravel(rows * (2 * WINDOW - 1) + columns)


def shift_mask(side: int) -> np.ndarray:
    """[window, cell, cell]: -100 between cells that only the roll has made neighbours."""
    band = np.digitize(range(side), [side - WINDOW, side - WINDOW // 2])
    regions = (3 * band[:, None] + band).reshape(side // WINDOW, WINDOW, side // WINDOW, WINDOW)
    regions = regions.swapaxes(1, 2).reshape(-1, WINDOW**2)
    return np.where(regions[:, :, None] == regions[:, None], np.float32(0), np.float32(-100))
