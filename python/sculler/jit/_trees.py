"""Nested lists, tuples, dicts, namedtuples and dataclasses, taken apart and put together."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sculler._core import Tensor
from sculler.nn.layer.layers import Layer
from sculler.tensor.attribute import Size
from sculler.tensor.creation import to_tensor

Kind = tuple[type, tuple[Any, ...] | None]  # a container's class, and its keys or fields

_SEQUENCES = (list, tuple, Size)
_MAPPINGS = (dict, collections.OrderedDict)
_BY_VALUE = (type(None), bool, int, str, bytes, range, frozenset)


def split(value: Any) -> tuple[Kind, Sequence[Any]] | None:
    """A container's kind and parts; None for anything else."""
    kind = type(value)
    if kind in _SEQUENCES or (isinstance(value, tuple) and hasattr(kind, "_make")):
        return (kind, None), value
    if kind in _MAPPINGS:
        return (kind, tuple(value)), list(value.values())
    if dataclasses.is_dataclass(kind) and not isinstance(value, Layer):
        fields = [field.name for field in dataclasses.fields(kind) if hasattr(value, field.name)]
        names = tuple(getattr(value, "__dict__", fields))
        return (kind, names), [getattr(value, name) for name in names]
    return None


def assemble(kind: Kind, parts: Sequence[Any]) -> Any:
    """The inverse of `split`. Any object that is no more than its attributes may be made too."""
    container, keys = kind
    if keys is None:
        return getattr(container, "_make", container)(parts)
    if container in _MAPPINGS:
        return container(zip(keys, parts, strict=True))
    # The constructor has run once already, and may have changed the fields.
    made: Any = container.__new__(container)  # type: ignore[call-overload]
    for name, part in zip(keys, parts, strict=True):
        object.__setattr__(made, name, part)
        if isinstance(made, dict) and part is not None:  # a model's output that is also a dict
            made[name] = part
    return made


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of the containers, with `function` applied to all else."""
    if (parts := split(value)) is None:
        return function(value)
    return assemble(parts[0], [map_leaves(function, part) for part in parts[1]])


class _Identity:
    """Compares by identity, and keeps the object alive so that no other takes its address."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


class Arguments:
    """Finds the tensors of a call. An array counts as one, and one that is repeated as one."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.positions: dict[int, int] = {}

    def key(self, value: Any) -> Any:
        """All that a graph may depend on, but for the tensors' sizes and values."""
        kind = type(value)
        if kind in _BY_VALUE:
            return kind, value
        if isinstance(value, Tensor) or is_array(value):
            position = self.positions.setdefault(id(value), len(self.tensors))
            if position == len(self.tensors):
                self.tensors.append(value if isinstance(value, Tensor) else to_tensor(value))
            return position, self.tensors[position].dtype, value.ndim
        if isinstance(value, float | complex | np.generic):
            return kind, repr(value)  # tells -0.0 from 0.0, and makes NaN equal to itself
        if kind is slice:
            return kind, *map(self.key, (value.start, value.stop, value.step))
        if (parts := split(value)) is None:
            return _Identity(value)
        return parts[0], *map(self.key, parts[1])

    def replace(self, value: Any, tensors: Sequence[Any]) -> Any:
        """A copy of `value`, whose key was taken, with other tensors."""
        positions = self.positions
        return map_leaves(lambda x: tensors[positions[id(x)]] if id(x) in positions else x, value)


def is_array(value: Any) -> bool:
    """Whether it is a NumPy array of numbers."""
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
