"""What the layers that run a model file have in common, whatever its format."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

import sculler
from sculler import _core
from sculler._core import Tensor
from sculler.jit._function import StaticFunction
from sculler.jit.input_spec import InputSpec
from sculler.nn.layer.layers import Layer

Port: TypeAlias = tuple[str, _core.dtype | None, list[int] | None]
Runner: TypeAlias = _core.Runner | _core.OnnxRunner


class Method:
    """A saved program, and the layer's attribute for each of its weights. It never changes."""

    def __init__(
        self, runner: Runner, inputs: Sequence[Port], outputs: Sequence[Port], attributes: list[str]
    ) -> None:
        self.runner, self.inputs, self.outputs = runner, inputs, outputs
        self.attributes = attributes
        self.input_names = [name for name, _, _ in inputs]

    def __deepcopy__(self, memo: dict[int, Any]) -> Method:
        return self

    def to_input(self, value: Any, description: str) -> Any:
        if not isinstance(value, Tensor | np.ndarray):
            raise TypeError(
                f"{description} must be a Tensor or an array, not {type(value).__name__}"
            )
        return value if isinstance(value, Tensor) else sculler.to_tensor(value)


MethodType = TypeVar("MethodType", bound=Method)


class _Compiled:
    """A method's evaluation on these weights, whose values may change between calls."""

    def __init__(self, runner: Runner, weights: list[Tensor]) -> None:
        self.weights = weights
        self._eager = lambda *inputs: runner(inputs, weights)
        self._function: Callable[..., list[Any]] = StaticFunction(self._eager, None, True)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        try:
            return self._function(*inputs)
        except _core.CaptureError:
            self._function = self._eager
            return self._eager(*inputs)


class LoadedLayer(Layer, Generic[MethodType]):
    """It runs op by op where gradients are needed, and compiled elsewhere."""

    def __init__(self) -> None:
        super().__init__()
        self._methods: dict[str, MethodType] = {}
        self._compiled: dict[str, _Compiled] = {}

    def forward(self, *inputs: Any, **named: Any) -> Any:
        """Takes tensors or arrays, in order or by name. Gives a tensor, or a list of several."""
        return self._call("forward", *inputs, **named)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in vars(self).get("_methods", ()):
            raise AttributeError(f"{type(self).__name__} has no attribute '{name}'", name=name)
        return functools.partial(self._call, name)

    def _method(self, name: str) -> MethodType:
        if name not in self._methods:
            raise ValueError(f"the saved methods are {list(self._methods)}, and not {name!r}")
        return self._methods[name]

    def _weights_of(self, method: Method) -> list[Tensor]:
        return [getattr(self, attribute) for attribute in method.attributes]

    def _call(self, name: str, /, *given: Any, **named: Any) -> Any:
        method = self._method(name)
        inputs, weights = _ordered(name, method, given, named), self._weights_of(method)
        if self.training or _core.is_grad_enabled() or _core.is_capturing():
            outputs = method.runner(inputs, weights, self.training)
        else:
            compiled = self._compiled.get(name)
            if compiled is None or not all(map(operator.is_, compiled.weights, weights)):
                compiled = self._compiled[name] = _Compiled(method.runner, weights)
            outputs = compiled(inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def _input_spec(self, method_name: str = "forward") -> list[InputSpec]:
        return _specs(self._method(method_name).inputs)

    def _output_spec(self, method_name: str = "forward") -> list[InputSpec]:
        return _specs(self._method(method_name).outputs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_compiled": {}}


def _specs(ports: Sequence[Port]) -> list[InputSpec]:
    return [InputSpec(shape or [], dtype or "float32", name) for name, dtype, shape in ports]


def _ordered(name: str, method: Method, given: Sequence[Any], named: dict[str, Any]) -> list[Any]:
    names = method.input_names
    rest = names[len(given) :]
    if len(given) > len(names) or named.keys() != set(rest):
        raise ValueError(
            f"{name} takes the inputs {names}, but is given {len(given)} in order"
            + (f" and {list(named)} by name" if named else "")
        )
    inputs = zip(names, [*given, *(named[port] for port in rest)], strict=True)
    return [method.to_input(value, f"{name}: the input {port!r}") for port, value in inputs]
