"""Constant tables that a model has in every framework."""

import numpy as np


def angles(positions: np.ndarray, width: int) -> np.ndarray:
    """[position, width / 2]: the arguments of sinusoidal and rotary position encodings."""
    return np.outer(positions, 1e4 ** -(np.arange(0, width, 2) / width)).astype(np.float32)


def offset_encodings(length: int, width: int) -> np.ndarray:
    """A row of sines and cosines for each offset between two frames, from length - 1 downwards."""
    phases = angles(np.arange(length - 1, -length, -1), width)
    return np.stack([np.sin(phases), np.cos(phases)], -1).reshape(-1, width)


def rotations(length: int, head_size: int) -> tuple[np.ndarray, np.ndarray]:
    """The cosines and the sines of rotary positions, each [position, 1, head_size]."""
    phases = np.tile(angles(np.arange(length), head_size), 2)[:, None]
    return np.cos(phases), np.sin(phases)
