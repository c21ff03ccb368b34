"""Models of PyTorch and Keras as layers, through those frameworks' own ONNX exporters."""

from __future__ import annotations

import operator
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sculler import Tensor, onnx
from sculler.onnx._layer import OnnxLayer


def from_torch(module: Any, example_inputs: Any, **options: Any) -> OnnxLayer:
    """A layer that computes what a `torch.nn.Module` does in evaluation mode, and can be trained.

    `example_inputs` is a tensor or an array, a tuple or list of arguments, or a dict of keyword
    arguments. Each of their axes stays free unless the module fixes it. `options` go to
    `torch.onnx.export`. The layer has its own copy of the weights.
    """
    torch = _framework_of(module, "from_torch", "torch", "nn.Module")
    if isinstance(example_inputs, Mapping):
        positional, keywords = (), _as_torch(torch, dict(example_inputs))
    else:
        is_several = isinstance(example_inputs, tuple | list)
        arguments = tuple(example_inputs) if is_several else (example_inputs,)
        positional, keywords = _as_torch(torch, arguments), {}
    # The exporter's optimiser would rename and merge parameters, and make weights of constants.
    options = {"verbose": False, "dynamo": True, "optimize": False, **options}
    if options["dynamo"] and not {"dynamic_shapes", "dynamic_axes"} & options.keys():
        options["dynamic_shapes"] = _free_axes(torch, positional, keywords)

    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        layer = _loaded(
            lambda path: torch.onnx.export(module, positional, path, kwargs=keywords, **options)
        )
    finally:
        for part, is_training in modes:
            part.training = is_training

    tensors = dict(module.named_parameters(remove_duplicate=False))
    tensors.update(module.named_buffers(remove_duplicate=False))
    keeps_names = options["dynamo"] and not options["optimize"]
    for name, parameter in layer.initializers.items():
        learns = tensors[name].requires_grad if name in tensors else not keeps_names
        if not learns:
            parameter.stop_gradient = True
    return layer


def from_keras(model: Any, **options: Any) -> OnnxLayer:
    """A layer that computes what a built `keras.Model` does at inference, and can be trained.

    `options`, such as `input_signature`, go to `model.export`. The layer has its own copy of the
    weights.
    """
    keras = _framework_of(model, "from_keras", "keras", "Model")
    options = {"verbose": False, **options}
    if getattr(model, "inputs", None):
        # Without this, Keras refuses a model that has not been called yet.
        declared = model.inputs if isinstance(model, keras.Sequential) else [model.input]
        options.setdefault("input_signature", declared)
    return _loaded(lambda path: model.export(path, format="onnx", **options))


def _framework_of(model: Any, caller: str, package: str, class_name: str) -> Any:
    """Whoever has such a model has imported its framework, so a wrong argument imports nothing."""
    framework = sys.modules.get(package)
    if framework is None or not isinstance(model, operator.attrgetter(class_name)(framework)):
        raise TypeError(f"{caller} takes a {package}.{class_name}, not {type(model).__name__}")
    return framework


def _loaded(export: Callable[[str], object]) -> OnnxLayer:
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.onnx"))
        export(path)
        return onnx.load(path)


def _as_torch(torch: Any, value: Any) -> Any:
    if isinstance(value, Tensor | np.ndarray):
        return torch.from_numpy(np.array(value, order="C"))
    if isinstance(value, torch.Tensor):
        # The exporter would take one tensor that is given twice for one input.
        return value.detach().clone()
    if type(value) is dict:
        return {key: _as_torch(torch, item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_as_torch(torch, item) for item in value)
    return value


def _free_axes(torch: Any, positional: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    shapes = torch.export.ShapesCollection()
    pending: list[Any] = [positional, keywords]
    while pending:
        value = pending.pop()
        if isinstance(value, torch.Tensor):
            shapes[value] = [torch.export.Dim.AUTO] * value.ndim
        elif isinstance(value, dict | tuple | list):
            pending.extend(value.values() if isinstance(value, dict) else value)
    return shapes
