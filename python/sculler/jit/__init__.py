"""Turning Python functions and layers into compiled graphs."""

from sculler.jit._saving import save
from sculler.jit.api import enable_to_static, ignore_module, not_to_static, to_static
from sculler.jit.translated_layer import TranslatedLayer, load

__all__ = [
    "TranslatedLayer",
    "enable_to_static",
    "ignore_module",
    "load",
    "not_to_static",
    "save",
    "to_static",
]
