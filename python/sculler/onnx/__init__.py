"""ONNX models. See docs/onnx.md."""

import importlib as _importlib
import typing as _typing

__all__ = [
    "ModelCheckError",
    "OnnxLayer",
    "export",
    "load",
    "slim",
]

if _typing.TYPE_CHECKING:
    from sculler.onnx._export import export
    from sculler.onnx._layer import OnnxLayer, load
    from sculler.onnx._slim import ModelCheckError, slim
else:
    # Each is loaded on first use, so that none pays for the others' imports.
    _LAZY_NAMES = {
        "ModelCheckError": "_slim",
        "OnnxLayer": "_layer",
        "export": "_export",
        "load": "_layer",
        "slim": "_slim",
    }

    def __getattr__(name: str) -> _typing.Any:
        if name not in _LAZY_NAMES:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'", name=name)
        return getattr(_importlib.import_module(f"{__name__}.{_LAZY_NAMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY_NAMES})
