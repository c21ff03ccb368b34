"""The steps that turn an image into a model's input, with the arithmetic of Paddle's toolkits."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from sculler.vision.transforms import functional

MAX_SIDE = 16384


def _check_size(height: int, width: int) -> None:
    if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE):
        raise ValueError(f"an image's sides must be from 1 to {MAX_SIDE}, not {height} by {width}")


@dataclasses.dataclass
class Sample:
    """An `[H, W, C]` image on its way."""

    pixels: np.ndarray
    scale: tuple[float, float] = (1.0, 1.0)  # of the height and the width, from the file's
    interpolation: str = "bilinear"
    uses_pillow: bool = False  # which smooths before it reduces; OpenCV does not

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    def resize(self, height: int, width: int) -> None:
        _check_size(height, width)
        self.scale = (self.scale[0] * height / self.size[0], self.scale[1] * width / self.size[1])
        image = Image.fromarray(self.pixels) if self.uses_pillow else self.pixels
        self.pixels = np.asarray(functional.resize(image, (height, width), self.interpolation))

    def rescale(self, ratio: float) -> None:
        height, width = (max(round(side * ratio), 1) for side in self.size)
        self.resize(height, width)

    def resize_short(self, side: int) -> None:
        _check_size(side, side)
        self.rescale(side / min(self.size))

    def crop(self, height: int, width: int) -> None:
        _check_size(height, width)
        top, left = (self.size[0] - height) // 2, (self.size[1] - width) // 2
        if top < 0 or left < 0:
            raise ValueError(f"the crop {[height, width]} exceeds the image's {list(self.size)}")
        self.pixels = self.pixels[top : top + height, left : left + width]

    def pad(self, height: int, width: int, fill: Sequence[float] = (0,)) -> None:
        """At the bottom and the right."""
        _check_size(height, width)
        if height < self.size[0] or width < self.size[1]:
            raise ValueError(f"the image's {list(self.size)} exceeds the padded {[height, width]}")
        padded = np.full((height, width, self.pixels.shape[2]), fill, self.pixels.dtype)
        padded[: self.size[0], : self.size[1]] = self.pixels
        self.pixels = padded

    def fit_line(self, height: int, width: int, can_widen: bool) -> None:
        """Resize a line of text to `height`, keeping its aspect as far as `width` allows."""
        natural = math.ceil(height * self.size[1] / self.size[0])
        self.resize(height, natural if can_widen else min(natural, width))

    def normalize(self, scale: float, mean: Sequence[float], std: Sequence[float]) -> None:
        channels = self.pixels.shape[2]
        if not {len(mean), len(std)} <= {1, channels} or 0 in std:
            raise ValueError(f"mean and std need 1 or {channels} numbers each, and no std is 0")
        scaled = self.pixels.astype(np.float32) * np.float32(scale)
        self.pixels = (scaled - np.array(mean, np.float32)) / np.array(std, np.float32)
