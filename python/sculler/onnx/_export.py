"""`paddle.onnx.export`: a layer or a function as an ONNX file."""

from __future__ import annotations

import operator
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from sculler._arguments import check_choice
from sculler.framework._exported_models import checked_prefix
from sculler.jit._saving import export_forward
from sculler.nn.layer.layers import Layer

_CALLER = "onnx.export"
# The last changes no result: Sculler writes nothing that ONNX's checker refuses.
_OPTIONS = (
    "output_spec",
    "input_names_after_prune",
    "with_hook",
    "auto_upgrade_opset",
    "enable_onnx_checker",
)


def export(
    layer: Layer | Callable[..., Any],
    path: str | os.PathLike[str],
    input_spec: Sequence[Any] | None = None,
    opset_version: int = 9,
    **configs: Any,
) -> None:
    """Write a layer, in evaluation mode, or a function to `path` + ".onnx".

    `input_spec` is as for `jit.save`, and its free sizes become named dimensions. If the model
    needs a later opset than `opset_version`, it gets the least that serves, with a warning; with
    `auto_upgrade_opset=False` that is an error.
    """
    prefix = checked_prefix(_CALLER, path)
    for name in configs:
        check_choice(_CALLER, "an option", name, _OPTIONS)
    requested, may_rise = operator.index(opset_version), configs.get("auto_upgrade_opset", True)
    graph = export_forward(layer, input_spec, configs, _CALLER)
    model, opset = graph.onnx_model(requested, bool(may_rise))
    if opset != requested:
        message = f"{_CALLER} writes opset {opset}, not {requested}: this model needs it"
        warnings.warn(message, stacklevel=2)
    model.save(f"{prefix}.onnx")
