"""What `jit.save` and `static.save_inference_model` share: a graph's models, and their files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sculler import _core
from sculler._core import Tensor


class Source(NamedTuple):
    """A parameter of a graph: an input has only a name, a weight a value too, and a constant only
    a value."""

    name: str = ""
    value: Tensor | None = None
    is_parameter: bool = False
    stop_gradient: bool = True


class Export(NamedTuple):
    """A graph, and what its parameters and results are called in the files."""

    graph: _core.ExportedGraph
    sources: list[Source]
    inputs: Sequence[str]
    outputs: Sequence[str]
    constant_prefix: str = "constant_"

    def model(self, dialect: str) -> _core.Model:
        """Raises NotImplementedError, with every op that the dialect cannot hold."""
        return self.graph.model(
            self.sources, self.inputs, self.outputs, self.constant_prefix, dialect
        )

    def onnx_model(self, opset: int, may_rise: bool = False) -> tuple[_core.OnnxModel, int]:
        """The model and its opset: with `may_rise`, the least from `opset` on that serves."""
        return self.graph.onnx_model(self.sources, self.inputs, self.outputs, opset, may_rise)

    def files(self, prefix: str) -> tuple[dict[str, bytes], list[str]]:
        """The content of both programs and of the weights by path, and the weights' names."""
        old, new = self.model("program_desc"), self.model("pir")
        files = {
            f"{prefix}.pdmodel": old.program_bytes(),
            f"{prefix}.json": new.program_bytes(),
            f"{prefix}.pdiparams": new.weights_bytes(),
        }
        return files, new.weight_names


def save_files(files: Mapping[str, bytes]) -> None:
    """Replaces all or none. Empty ones are removed: Paddle 3 fails on an empty weights file."""
    _core.save_files({path: content for path, content in files.items() if content})
    for path in (path for path, content in files.items() if not content):
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)


def output_names(count: int) -> list[str]:
    """As Paddle 3 calls them."""
    return [f"fetch_name_{i}" for i in range(count)]


def unused_name(name: str, taken: Collection[str]) -> str:
    """`name`, with a number after it if it is taken."""
    candidates = (f"{name}_{i}" if i else name for i in range(len(taken) + 1))
    return next(candidate for candidate in candidates if candidate not in taken)


def checked_prefix(owner: str, path: Any) -> str:
    """The path that the files' suffixes are added to."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{owner}: the path must be a string, not {type(path).__name__}")
    prefix = os.fsdecode(path)
    if not os.path.basename(prefix):
        raise ValueError(f"{owner}: the path {prefix!r} has no file name; give 'folder/prefix'")
    return prefix
