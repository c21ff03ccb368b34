"""The shared images, prepared as the shared models expect them."""

import numpy as np
from PIL import Image

from shared_models import shared_folder

STAIR_ROOM_LINES = {"STAIRROOM": (84, 77, 222, 99), "K3-F3-B": (84, 101, 222, 136)}


def ramp(*shape):
    return (np.arange(np.prod(shape)) % 251 / 125 - 1).astype("float32").reshape(shape)


def image(name):
    with Image.open(shared_folder("images") / name) as file:
        return file.convert("RGB")


def _resized(picture, height, width, order):
    pixels = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR), "float32")
    return pixels[..., ::-1] if order == "BGR" else pixels


def normalized(picture, height, width, order="RGB"):
    """A batch of one, with ImageNet's means and deviations."""
    pixels = _resized(picture, height, width, order) / 255
    pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return pixels.transpose(2, 0, 1)[None].astype("float32")


def text_lines(height, width, turn=0):
    """A batch of the sign's Latin lines, each with its aspect kept and padded on the right."""
    batch = np.zeros((len(STAIR_ROOM_LINES), 3, height, width), "float32")
    for row, box in zip(batch, STAIR_ROOM_LINES.values(), strict=True):
        line = image("stair_room.png").crop(box).rotate(turn)
        used = min(width, -(-height * line.width // line.height))
        row[..., :used] = _resized(line, height, used, "BGR").transpose(2, 0, 1) / 127.5 - 1
    return batch
