"""Element types, their limits and the default among floats."""

from __future__ import annotations

import builtins
from typing import Any, TypeAlias

import numpy as np

from sculler import _core
from sculler._core import dtype

__all__ = [
    "bfloat16",
    "bool",
    "complex64",
    "complex128",
    "dtype",
    "finfo",
    "float16",
    "float32",
    "float64",
    "get_default_dtype",
    "iinfo",
    "int8",
    "int16",
    "int32",
    "int64",
    "set_default_dtype",
    "uint8",
]

DTypeLike: TypeAlias = dtype | str | np.dtype[Any] | type

bool = dtype.BOOL
uint8 = dtype.UINT8
int8 = dtype.INT8
int16 = dtype.INT16
int32 = dtype.INT32
int64 = dtype.INT64
float16 = dtype.FLOAT16
bfloat16 = dtype.BFLOAT16
float32 = dtype.FLOAT32
float64 = dtype.FLOAT64
complex64 = dtype.COMPLEX64
complex128 = dtype.COMPLEX128


def name_of(type: DTypeLike) -> str:
    """Such as "float32"."""
    return _core.to_dtype(type).name.lower()


def resolve(type: DTypeLike | None) -> dtype:
    """The dtype that `type` names; None is the default float."""
    return _core.default_dtype() if type is None else _core.to_dtype(type)


def is_integral(type: dtype) -> builtins.bool:
    """Whether it is bool or an integer."""
    return not (type.is_floating_point or type.is_complex)


def get_default_dtype() -> str:
    """The name of the dtype that Python floats and new parameters get."""
    return name_of(_core.default_dtype())


def set_default_dtype(d: DTypeLike) -> None:
    """Choose the floating dtype that Python floats and new parameters get."""
    _core.set_default_dtype(d)


class _Limits:
    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"paddle.{type(self).__name__}({fields})"


class iinfo(_Limits):
    """The range of an integer dtype."""

    def __init__(self, dtype: DTypeLike) -> None:
        name = name_of(dtype)
        if "int" not in name:
            raise ValueError(f"iinfo takes an integer dtype, not {name}")
        limits = np.iinfo(name)
        self.min, self.max, self.bits, self.dtype = limits.min, limits.max, limits.bits, name


class finfo(_Limits):
    """The range and precision of a floating dtype, or of a complex one's parts."""

    def __init__(self, dtype: DTypeLike) -> None:
        name = name_of(dtype)
        if is_integral(resolve(dtype)):
            raise ValueError(f"finfo takes a floating or complex dtype, not {name}")
        is_brain = name == "bfloat16"  # float32's exponent, with 7 bits of fraction
        limits: Any = np.finfo("float32" if is_brain else name)
        self.max = (2 - 2.0**-7) * 2.0**127 if is_brain else float(limits.max)
        self.min = -self.max
        self.eps = 2.0**-7 if is_brain else float(limits.eps)
        self.resolution = 0.01 if is_brain else float(limits.resolution)
        self.tiny = self.smallest_normal = float(limits.tiny)
        self.bits = 16 if is_brain else limits.bits
        self.dtype = name if is_brain else limits.dtype.name
