"""The names and the shapes with which a call's tensors enter a graph."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sculler._core import Dim, DTypeError, Tensor
from sculler.jit._trees import Arguments, is_array, split
from sculler.jit.input_spec import InputSpec


class NamedSpec(InputSpec):
    """A spec whose dynamic sizes have names, by axis. Those of one name are equal."""

    def __init__(self, shape: Sequence[int | str], dtype: Any) -> None:
        super().__init__([None if isinstance(size, str) else size for size in shape], dtype)
        self.symbols = {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}


def checked_specs(specs: Any) -> list[Any] | None:
    """The argument `input_spec`, as a list."""
    if specs is not None and not isinstance(specs, list | tuple):
        raise TypeError(f"to_static: input_spec must be a list, not {type(specs).__name__}")
    return None if specs is None else list(specs)


def _parameters(function: Callable[..., Any], args: Any, kwargs: Any) -> list[tuple[str, Any]]:
    """The arguments in the order of the parameters, with their names."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # a native function
        return [*((f"x{i}", value) for i, value in enumerate(args)), *kwargs.items()]
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    named: list[tuple[str, Any]] = []
    for name, value in bound.arguments.items():
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            named += [(f"{name}{i}", each) for i, each in enumerate(value)]
        else:
            named += value.items() if kind is inspect.Parameter.VAR_KEYWORD else [(name, value)]
    return named


def _leaves(name: str, value: Any, spec: Any) -> Iterator[tuple[str, Any, InputSpec | None]]:
    if isinstance(spec, Tensor):
        spec = InputSpec(spec.shape, spec.dtype)
    if isinstance(value, Tensor) or is_array(value):
        if isinstance(spec, list | tuple | dict):
            raise TypeError(f"{name} is a tensor, but its input_spec is a {type(spec).__name__}")
        yield name, value, spec if isinstance(spec, InputSpec) else None
    elif isinstance(spec, InputSpec) and value is not None:
        raise TypeError(f"{name} must be a tensor like {spec}, not {type(value).__name__}")
    elif (parts := split(value)) is not None:
        specs = split(spec)
        by_key = (
            dict(zip(specs[0][1] or range(len(specs[1])), specs[1], strict=True)) if specs else {}
        )
        values = dict(zip(parts[0][1] or range(len(parts[1])), parts[1], strict=True))
        if missing := [key for key in by_key if key not in values]:
            raise ValueError(f"{name} lacks the entries {missing} of its input_spec")
        for key, part in values.items():
            yield from _leaves(f"{name}_{key}", part, by_key.get(key))


def named_tensors(
    function: Callable[..., Any], call: Any, specs: Sequence[Any] = ()
) -> Iterator[tuple[str, Any, InputSpec | None]]:
    """Each tensor or array of a call, with a name from its parameter's, and its spec."""
    parameters = _parameters(function, *call)
    if len(specs) > len(parameters):
        raise ValueError(f"input_spec has {len(specs)} entries for {len(parameters)} arguments")
    for i, (parameter, argument) in enumerate(parameters):
        yield from _leaves(parameter, argument, specs[i] if specs[i:] else None)


class Inputs:
    """The tensors of one call, checked against the specs."""

    def __init__(
        self, function: Callable[..., Any], call: Any, arguments: Arguments, specs: list[Any] | None
    ) -> None:
        self.shapes = [list(tensor.shape) for tensor in arguments.tensors]
        self._names = [f"x{i}" for i in range(len(self.shapes))]
        self._specs: dict[int, InputSpec] = {}
        self._named_sizes: dict[str, int] = {}
        for name, value, spec in named_tensors(function, call, specs or ()):
            if (position := arguments.positions.get(id(value))) is None:
                continue  # a default value
            name = re.sub(r"\W", "_", (spec and spec.name) or name, flags=re.ASCII)
            self._names[position] = f"{name}_{position}" if name in self._names else name
            if spec is not None:
                self._check(name, arguments.tensors[position], spec)
                self._specs[position] = spec

    def _check(self, name: str, tensor: Tensor, spec: InputSpec) -> None:
        if tensor.dtype is not spec.dtype:
            raise DTypeError(f"{name} is {tensor.dtype}, but its InputSpec says {spec.dtype}")
        sizes = zip(spec.shape, tensor.shape, strict=False)
        if tensor.ndim != len(spec.shape) or any(want not in (-1, got) for want, got in sizes):
            raise ValueError(
                f"{name} has the shape {tensor.shape}, but its InputSpec says {list(spec.shape)}"
            )
        for axis, symbol in getattr(spec, "symbols", {}).items():
            size = self._named_sizes.setdefault(symbol, tensor.shape[axis])
            if size != tensor.shape[axis]:
                raise ValueError(f"{name} has the shape {tensor.shape}, but {symbol} is {size}")

    def choices(self, varying: set[tuple[int, int]]) -> Iterator[list[tuple[str, list[Any]]]]:
        """Names and shapes to try, from the most general to the call's own.

        `varying` has the tensor and the axis of each size that has changed between calls.
        """
        dynamic = {(i, axis) for i, axis in varying if i not in self._specs}
        for i, spec in self._specs.items():
            dynamic |= {(i, axis) for axis, size in enumerate(spec.shape) if size == -1}
        # Only a size that is fixed can be 1 and broadcast.
        above_one = {(i, axis) for i, axis in dynamic if self.shapes[i][axis] > 1}
        for chosen in dict.fromkeys(map(frozenset, (dynamic, above_one, ()))):
            yield [(name, self._shape(i, chosen)) for i, name in enumerate(self._names)]

    def _shape(self, i: int, dynamic: frozenset[Any]) -> list[Any]:
        symbols = getattr(self._specs.get(i), "symbols", {})
        return [
            Dim.symbol(symbols.get(axis, f"{self._names[i]}_{axis}"))
            if (i, axis) in dynamic
            else size
            for axis, size in enumerate(self.shapes[i])
        ]
