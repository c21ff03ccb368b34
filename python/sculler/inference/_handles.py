"""Handles to a predictor's inputs and outputs, and the values behind them."""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from sculler import _core
from sculler.framework import _capture
from sculler.inference._types import DataType
from sculler.tensor.exchange import from_dlpack

Lod: TypeAlias = list[list[int]]


class Port(NamedTuple):
    """An input or an output as the model declares it."""

    name: str
    dtype: _core.dtype
    shape: list[int]


class Request:
    """The values of all handles. Lists go by port: the inputs, then the outputs."""

    def __init__(self, port_count: int) -> None:
        self.values: list[_core.Tensor | None] = [None] * port_count
        self.lods: list[Lod] = [[]] * port_count
        self.shapes: dict[int, list[int]] = {}  # from `reshape`, until a value follows

    def copy(self) -> Request:
        twin = Request(0)
        twin.values, twin.lods, twin.shapes = self.values[:], self.lods[:], self.shapes.copy()
        return twin


class _Thread(threading.local):
    request: Request | None = None


class Requests:
    """A request for each thread that sets an input, so that threads can share the handles.

    Any other thread works on the one that was written last, so one thread may set the inputs, a
    second run, and a third read.
    """

    def __init__(self, port_count: int) -> None:
        self._thread = _Thread()
        self._latest = Request(port_count)

    def current(self) -> Request:
        return self._thread.request or self._latest

    def own(self) -> Request:
        """This thread's, which starts with the inputs that have been set so far."""
        request = self._thread.request
        if request is None:
            request = self._thread.request = self._latest.copy()
        self._latest = request
        return request


def copied_from(array: np.ndarray, name: str) -> _core.Tensor:
    try:
        return _core.from_array_now(array)
    except _core.DTypeError as error:
        raise _core.DTypeError(f"the input {name!r}: {error}") from None


def checked_tensor(tensor: _core.Tensor, name: str) -> _core.Tensor:
    if not tensor.has_storage:
        raise TypeError(f"the input {name!r} is given a Variable, which has no values")
    return tensor if tensor.stop_gradient else tensor.detach()


class Tensor:
    """A handle to an input or an output. It lasts as shapes change, from before any run."""

    def __init__(self, requests: Requests, index: int, port: Port, is_input: bool) -> None:
        self._requests, self._index, self._port, self._is_input = requests, index, port, is_input

    def name(self) -> str:
        return self._port.name

    def reshape(self, shape: Sequence[int] | int) -> None:
        """Set an input's shape. `copy_from_cpu` does so too, so it need not come first."""
        try:
            sizes = list(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        except TypeError:
            raise TypeError(f"reshape: {self!r} takes a list of sizes, not {shape!r}") from None
        self._request_to_write("reshape").shapes[self._index] = sizes

    def copy_from_cpu(self, data: np.ndarray) -> None:
        """Give an input a copy of an array, which may have any strides."""
        if not isinstance(data, np.ndarray):
            raise TypeError(
                f"copy_from_cpu: {self!r} takes a NumPy array, not {type(data).__name__}; "
                "share_external_data takes a Tensor"
            )
        self._set("copy_from_cpu", copied_from(data, self._port.name))

    def share_external_data(self, data: _core.Tensor | np.ndarray) -> None:
        """Make an input read this memory, without a copy, at each later run."""
        if not isinstance(data, _core.Tensor | np.ndarray):
            raise TypeError(
                f"share_external_data: {self!r} takes a Tensor or a NumPy array, "
                f"not {type(data).__name__}"
            )
        with _capture.paused():
            tensor = data if isinstance(data, _core.Tensor) else from_dlpack(data)
            self._set("share_external_data", checked_tensor(tensor, self._port.name))

    def copy_to_cpu(self) -> np.ndarray:
        """A new array of the values, in C order."""
        return _core.to_array_now(self._value_in(self._requests.current()))

    def shape(self) -> list[int]:
        """The value's shape. Before there is one, the declared shape, with -1 for a free size."""
        request = self._requests.current()
        value = request.values[self._index]
        known = self._port.shape if value is None else value._sizes()
        return list(request.shapes.get(self._index, known))

    def type(self) -> DataType:
        """The value's dtype, or before there is one, the declared dtype."""
        value = self._requests.current().values[self._index]
        dtype = self._port.dtype if value is None else value.dtype
        if dtype.name not in DataType.__members__:
            raise _core.DTypeError(f"type: {self!r} is {dtype}, which no DataType stands for")
        return DataType[dtype.name]

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Say where an input's sequences start and end: a list of offsets for each level."""
        levels = [list(map(operator.index, level)) for level in lod]
        self._request_to_write("set_lod").lods[self._index] = levels

    def lod(self) -> Lod:
        return [list(level) for level in self._requests.current().lods[self._index]]

    def __repr__(self) -> str:
        return f"the {'input' if self._is_input else 'output'} {self._port.name!r}"

    def _request_to_write(self, method: str) -> Request:
        if not self._is_input:
            raise ValueError(f"{method}: {self!r} cannot be written; use get_input_handle")
        return self._requests.own()

    def _set(self, method: str, value: _core.Tensor) -> None:
        request = self._request_to_write(method)
        request.values[self._index] = value
        if request.shapes:
            request.shapes.pop(self._index, None)

    def _value_in(self, request: Request) -> _core.Tensor:
        value = request.values[self._index]
        if value is None:
            remedy = "call copy_from_cpu on its handle" if self._is_input else "call run"
            raise RuntimeError(f"{self!r} has no value; {remedy} first")
        shape = request.shapes.get(self._index)
        if shape is None:
            return value
        if math.prod(shape) != value._count():
            raise ValueError(
                f"{self!r} was reshaped to {shape}, but holds values of shape {value._sizes()}; "
                "call copy_from_cpu after reshape"
            )
        with _capture.paused():
            return value.reshape(shape)
