"""`jit.load`: a saved model as a layer."""

from __future__ import annotations

import functools
import operator
import os
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import sculler
from sculler import _core
from sculler._core import Tensor
from sculler.framework import _capture
from sculler.framework._loaded_models import Role, load_model, read_info, roles_of
from sculler.framework.parameter import Parameter
from sculler.jit._function import StaticFunction
from sculler.jit.input_spec import InputSpec
from sculler.nn.layer.layers import Layer
from sculler.utils import unique_name

if TYPE_CHECKING:
    from sculler.static import Program


class _Method:
    """A saved program, and the layer's attribute for each of its weights. It never changes."""

    def __init__(self, model: _core.Model, attributes: list[str]) -> None:
        self.model, self.attributes = model, attributes
        self.runner = _core.Runner(model)
        self.input_names = [name for name, _, _ in model.inputs]

    def __deepcopy__(self, memo: dict[int, Any]) -> _Method:
        return self

    def __reduce__(self) -> Any:
        return _unpickled_method, (self.model.program_bytes(), self.attributes)


def _unpickled_method(program: bytes, attributes: list[str]) -> _Method:
    return _Method(_core.Model.from_memory(program), attributes)


class _Compiled:
    """A method's evaluation on these weights, whose values may change between calls."""

    def __init__(self, runner: _core.Runner, weights: list[Tensor]) -> None:
        self.weights = weights
        self._eager = lambda *inputs: runner(inputs, weights)
        self._function: Callable[..., list[Tensor]] = StaticFunction(self._eager, None, True)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        try:
            return self._function(*inputs)
        except _core.CaptureError:
            self._function = self._eager
            return self._eager(*inputs)


class TranslatedLayer(Layer):
    """What `jit.load` gives. It starts in evaluation mode, and can be trained like any layer.

    Each method that was saved is a method here.
    """

    def __init__(self, models: dict[str, _core.Model], info: dict[str, dict[str, Any]]) -> None:
        super().__init__()
        self._methods: dict[str, _Method] = {}
        self._compiled: dict[str, _Compiled] = {}
        attributes: dict[str, str] = {}  # by the name in the files, so that methods share weights
        for method, model in models.items():
            names = model.weight_names
            for name, value, role in zip(names, model.weights, roles_of(model, info), strict=True):
                if name not in attributes:
                    attributes[name] = self._add_weight(name, value, role)
            self._methods[method] = _Method(model, [attributes[name] for name in names])
        self.eval()

    def _add_weight(self, name: str, value: Tensor, role: Role) -> str:
        name = unique_name.generate(name)  # the file's own may be that of a layer made later
        if role is Role.BUFFER:
            attribute = f"buffer_{len(self._buffers)}"
            value.name, value.persistable = name, True
            self.register_buffer(attribute, value)
        else:
            attribute = f"param_{len(self._parameters)}"
            self.add_parameter(attribute, Parameter(value, role is Role.TRAINABLE, name=name))
        return attribute

    def forward(self, *inputs: Any, **named: Any) -> Any:
        """Takes tensors or arrays, in order or by name. Gives a tensor, or a list of several."""
        return self._call("forward", *inputs, **named)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in vars(self).get("_methods", ()):
            raise AttributeError(f"TranslatedLayer has no attribute '{name}'", name=name)
        return functools.partial(self._call, name)

    def _method(self, name: str) -> _Method:
        if name not in self._methods:
            raise ValueError(f"the saved methods are {list(self._methods)}, and not {name!r}")
        return self._methods[name]

    def _weights_of(self, method: _Method) -> list[Tensor]:
        return [getattr(self, attribute) for attribute in method.attributes]

    def _call(self, name: str, /, *given: Any, **named: Any) -> Tensor | list[Tensor]:
        method = self._method(name)
        inputs, weights = _ordered(name, method.input_names, given, named), self._weights_of(method)
        if self.training or _core.is_grad_enabled() or _core.is_capturing():
            outputs = method.runner(inputs, weights, self.training)
        else:
            compiled = self._compiled.get(name)
            if compiled is None or not all(map(operator.is_, compiled.weights, weights)):
                compiled = self._compiled[name] = _Compiled(method.runner, weights)
            outputs = compiled(inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def program(self, method_name: str = "forward") -> Program:
        """The method as a static program, in evaluation mode."""
        from sculler.static._loading import LoadedProgram

        method = self._method(method_name)
        return LoadedProgram.of(method.model, self._weights_of(method))

    def _input_spec(self, method_name: str = "forward") -> list[InputSpec]:
        return _specs(self._method(method_name).model.inputs)

    def _output_spec(self, method_name: str = "forward") -> list[InputSpec]:
        return _specs(self._method(method_name).model.outputs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_compiled": {}}


def _specs(ports: Sequence[tuple[str, _core.dtype | None, list[int] | None]]) -> list[InputSpec]:
    return [InputSpec(shape or [], dtype or "float32", name) for name, dtype, shape in ports]


def _ordered(
    method: str, names: list[str], given: Sequence[Any], named: dict[str, Any]
) -> list[Tensor]:
    rest = names[len(given) :]
    if len(given) > len(names) or named.keys() != set(rest):
        raise ValueError(
            f"{method} takes the inputs {names}, but is given {len(given)} in order"
            + (f" and {list(named)} by name" if named else "")
        )
    inputs = [*given, *(named[name] for name in rest)]
    for name, value in zip(names, inputs, strict=True):
        if not isinstance(value, Tensor | np.ndarray):
            raise TypeError(
                f"{method}: the input {name!r} must be a Tensor or an array, "
                f"not {type(value).__name__}"
            )
    return [x if isinstance(x, Tensor) else sculler.to_tensor(x) for x in inputs]


def _other_methods(prefix: str) -> list[str]:
    """`jit.save` writes the method `f` under the prefix `prefix.f`."""
    folder, base = os.path.split(prefix)
    pattern = re.compile(re.escape(base) + r"\.(?!\d)(\w+)\.(?:pdmodel|json)")
    files = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
    return sorted(
        {
            match[1]
            for match in map(pattern.fullmatch, files)
            if match and _is_program(os.path.join(folder, match[0]))
        }
    )


def _is_program(path: str) -> bool:
    """A file such as `model.config.json` is none."""
    with open(path, "rb") as file:
        return path.endswith(".pdmodel") or b'"base_code"' in file.read(4096)


def load(path: str | os.PathLike[str], **configs: Any) -> TranslatedLayer:
    """Load what `jit.save` or `static.save_inference_model` wrote, in any version of Paddle.

    `path` is the files' prefix, or a folder, in which `model_filename` and `params_filename` may
    name the files.
    """
    with _capture.paused():
        prefix = os.fsdecode(path) if isinstance(path, str | os.PathLike) else ""
        others = _other_methods(prefix) if prefix and not configs else []
        models = {}
        if not others or any(os.path.exists(prefix + end) for end in (".pdmodel", ".json")):
            models["forward"] = load_model("jit.load", path, configs)
            prefix = re.sub(r"\.(pdmodel|json)$", "", models["forward"].origin)
        for method in others:
            models[method] = _core.Model.load(f"{prefix}.{method}")
        return TranslatedLayer(models, read_info(prefix))
