"""How a Python value passes through a branch or a loop of a graph, which carry only tensors.

A *form* covers the values that a variable has on several paths. What is the same on all stays in
Python; the rest is packed into tensors and unpacked on the other side.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Iterator
from typing import Any

from sculler import _core
from sculler._core import CaptureError, Dim, Tensor, dtype, ops
from sculler.jit._places import UNSET, is_same
from sculler.jit._sequences import Rows, stacked
from sculler.jit._trees import Kind, assemble, split
from sculler.tensor._symbolic import Number, as_tensor, is_decidable, number_dtype


class Mismatch(CaptureError):
    """No form covers two values."""

    def __init__(self, a: Form, b: Form) -> None:
        super().__init__(f"{a} or {b}")


def _is_settled(size: Any) -> bool:
    """Whether the size is known before any control flow runs."""
    return is_decidable(size) or _core.follows_from_arguments(size)


class Fixed:
    """One value. A container's parts are as they were when this was made."""

    def __init__(self, value: Any, older: Container[int] = ()) -> None:
        self.value = value
        self.is_older = id(value) in older  # than the control flow
        parts = split(value)
        self.nest = parts and Nest(parts[0], [Fixed(part, older) for part in parts[1]])

    def pack(self, value: Fixed) -> list[Tensor]:
        return []

    def unpack(self, tensors: Iterator[Tensor]) -> Any:
        return self.value

    def __str__(self) -> str:
        if isinstance(self.value, Tensor | Dim):
            return str(_varying(self.value))
        if self.nest:
            return str(self.nest)
        return (
            repr(self.value)
            if isinstance(self.value, str | float | int | None)
            else f"a {type(self.value).__name__}"
        )


@dataclasses.dataclass(eq=False)
class Varying:
    """A tensor, or a Python number."""

    dtype: dtype
    shape: list[Any]
    is_number: bool

    def pack(self, value: Fixed) -> list[Tensor]:
        if value.value is UNSET:  # nothing reads it on this path
            return [ops.zeros([s if _is_settled(s) else 0 for s in self.shape], self.dtype)]
        tensor = as_tensor(value.value, self.dtype)
        if tensor.ndim < len(self.shape):
            tensor = ops.clone(ops.broadcast(tensor, self.known_shape()))
        return [tensor]

    def unpack(self, tensors: Iterator[Tensor]) -> Any:
        return Number(next(tensors)) if self.is_number else next(tensors)

    def known_shape(self) -> list[Any]:
        if not all(map(_is_settled, self.shape)):
            raise CaptureError(f"control flow needs the shape of {self}, which depends on data")
        return self.shape

    def __str__(self) -> str:
        kind = str(self.dtype).removeprefix("paddle.")
        return "a number" if self.is_number else f"a tensor {self.shape} of {kind}"


@dataclasses.dataclass(eq=False)
class Nest:
    """A container with a form for each part."""

    kind: Kind
    parts: list[Any]

    def pack(self, value: Fixed) -> list[Tensor]:
        values = value.nest.parts if value.nest else [value] * len(self.parts)
        pairs = zip(self.parts, values, strict=True)
        return [tensor for form, part in pairs for tensor in form.pack(part)]

    def unpack(self, tensors: Iterator[Tensor]) -> Any:
        return assemble(self.kind, [form.unpack(tensors) for form in self.parts])

    def has_rows(self) -> bool:
        return any(isinstance(getattr(part, "value", None), Rows) for part in self.parts)

    def __str__(self) -> str:
        return f"a {self.kind[0].__name__} of {self.kind[1] or len(self.parts)}"


@dataclasses.dataclass(eq=False)
class Stacked:
    """A list of any length whose elements are alike."""

    row: Varying

    def pack(self, value: Fixed) -> list[Tensor]:
        if not (value.nest and value.nest.parts):
            return [ops.zeros([0, *self.row.known_shape()], self.row.dtype)]
        return [stacked([part.value for part in value.nest.parts], self.row.dtype).tensor]

    def unpack(self, tensors: Iterator[Tensor]) -> Any:
        return [Rows(next(tensors), self.row.is_number)]

    def __str__(self) -> str:
        return f"a list, each {self.row}"


class Filling:
    """A list that gains equally many elements at each step of a loop whose steps are counted.

    Its tensor has its final size from the start, so a step copies only the rows that it adds.
    """

    def __init__(self, row: Varying, per_step: int, steps: Any) -> None:
        self.row, self._per_step, self._steps = row, per_step, steps
        self._rows: Rows | None = None  # what the running step was given

    def start(self, value: Fixed) -> list[Tensor]:
        (first,) = Stacked(self.row).pack(value)
        rest = ops.zeros([self._per_step * self._steps, *self.row.shape], self.row.dtype)
        is_empty = not (value.nest and value.nest.parts)
        return [
            rest if is_empty else ops.concat([first, rest], 0),
            as_tensor(first.shape[0], dtype.INT64),
        ]

    def unpack(self, tensors: Iterator[Tensor]) -> Any:
        self._all, self._count = next(tensors), _core.larger_size(next(tensors), 0)
        self._rows = Rows(ops.narrow(self._all, 0, 0, self._count), self.row.is_number)
        return [self._rows]

    def covers(self, value: Fixed) -> bool:
        parts = value.nest.parts if value.nest and value.nest.kind[0] is list else []
        if len(parts) != 1 + self._per_step or parts[0].value is not self._rows:
            return False
        added = Nest((list, None), parts[1:])
        return not added.has_rows() and _join_rows([self.row, *added.parts]) is self.row

    def pack(self, value: Fixed) -> list[Tensor]:
        assert value.nest is not None
        added = stacked([part.value for part in value.nest.parts[1:]], self.row.dtype).tensor
        end = self._count + self._per_step
        if added.stop_gradient:
            filled = ops.update_slice(self._all, added, 0, self._count, end)
        else:  # adding to zeros, unlike overwriting, passes the gradient on without a copy
            filled = self._all + ops.unslice(added, self._all.shape[0], 0, self._count, end)
        return [filled, as_tensor(end, dtype.INT64)]

    def finish(self, tensors: Iterator[Tensor]) -> Any:
        full, _ = next(tensors), next(tensors)
        return [Rows(full, self.row.is_number)]

    def __str__(self) -> str:
        return str(Stacked(self.row))


Form = Fixed | Varying | Nest | Stacked | Filling


def filling(form: Form, first: Fixed, second: Fixed, steps: Any) -> Form:
    """A Filling in place of `form`, if a list's first two values suggest one."""
    if not (isinstance(form, Stacked) and first.nest and second.nest):
        return form
    per_step = len(second.nest.parts) - len(first.nest.parts)
    return Filling(form.row, per_step, steps) if per_step > 0 else form


def _varying(value: Any) -> Varying | None:
    if isinstance(value, Rows):
        return Varying(value.tensor.dtype, list(value.tensor.shape[1:]), value.are_numbers)
    if (kind := number_dtype(value)) is not None:
        return Varying(kind, [], True)
    return Varying(value.dtype, list(value.shape), False) if isinstance(value, Tensor) else None


def _rank_of(kind: dtype) -> int:
    return 0 if kind is dtype.BOOL else 1 if "INT" in kind.name else 2


def _join_varying(a: Varying, b: Varying) -> Varying:
    if a.is_number and b.is_number:
        return a if _rank_of(a.dtype) >= _rank_of(b.dtype) else b
    if a.is_number or b.is_number:
        number, tensor = (a, b) if a.is_number else (b, a)
        if _rank_of(number.dtype) <= _rank_of(tensor.dtype):
            return tensor
    elif a.dtype is b.dtype and len(a.shape) == len(b.shape):
        return a
    raise Mismatch(a, b)


def _is_changing(element: Tensor) -> bool:
    """Whether a copy of it, which is what a stacked list holds, would miss later writes."""
    try:
        return _core.is_written_here(element)
    except CaptureError:
        return False  # the other branch made it


def _join_rows(forms: list[Any]) -> Varying:
    """The first of `forms` itself, if it covers the rest."""
    rows: list[Any] = [_varying(f.value) if isinstance(f, Fixed) else f for f in forms]
    joined = rows[0]
    for row, form in zip(rows, forms, strict=True):
        if not isinstance(row, Varying):
            raise CaptureError(f"a list whose length depends on a tensor cannot hold {form}")
        if type(element := getattr(form, "value", None)) is Tensor and _is_changing(element):
            raise CaptureError("a list keeps a tensor that control flow changes in place; clone it")
        if row.is_number != joined.is_number or row.known_shape() != joined.shape:
            raise Mismatch(Stacked(joined), Stacked(row))
        joined = _join_varying(joined, row)
    return joined


def _exported(form: Form) -> Form:
    """The form of a value that only one path has."""
    if not isinstance(form, Fixed) or form.is_older:
        return form
    if form.nest:
        if form.nest.has_rows():
            return Stacked(_join_rows(form.nest.parts))
        return Nest(form.nest.kind, [_exported(part) for part in form.nest.parts])
    if isinstance(form.value, Tensor) or not is_decidable(form.value):
        return _varying(form.value) or form
    return form


def join(form: Form, value: Fixed) -> Form:
    """A form that covers `value` too: `form` itself, if it does."""
    if isinstance(form, Filling):
        return form if form.covers(value) else join(Stacked(form.row), value)
    if isinstance(form, Fixed) and _is_alike(form.value, value.value):
        return form
    if value.value is UNSET:
        return _exported(form)
    if isinstance(form, Fixed) and form.value is UNSET:
        return _exported(value)
    own = (form.nest or _varying(form.value)) if isinstance(form, Fixed) else form
    other = value.nest or _varying(value.value)
    if isinstance(own, Varying) and isinstance(other, Varying):
        return _join_varying(own, other)
    if isinstance(own, Stacked) and isinstance(other, Nest) and other.kind[0] is list:
        row = _join_rows([own.row, *other.parts])
        return own if row is own.row else Stacked(row)
    if not (isinstance(own, Nest) and isinstance(other, Nest) and own.kind == other.kind):
        raise Mismatch(form, value)
    if len(own.parts) == len(other.parts) and not (own.has_rows() or other.has_rows()):
        parts = list(map(join, own.parts, other.parts))
        return own if all(map(is_same, parts, own.parts)) else Nest(own.kind, parts)
    if own.kind[0] is not list:
        raise Mismatch(form, value)
    return Stacked(_join_rows([*own.parts, *other.parts]))


def _is_alike(a: Any, b: Any) -> bool:
    if isinstance(a, Dim) and isinstance(b, Dim):
        return is_same(a - b, 0)
    return is_same(a, b)
