"""Image data sets, transforms and models."""

from sculler.vision import datasets, models, ops, transforms
from sculler.vision.datasets import *
from sculler.vision.image import get_image_backend, image_load, set_image_backend
from sculler.vision.models import *
from sculler.vision.transforms import *

__all__ = [
    "datasets",
    "get_image_backend",
    "image_load",
    "models",
    "ops",
    "set_image_backend",
    "transforms",
]
