"""Model files as static programs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import sculler
from sculler import _core
from sculler._core import Tensor, ops
from sculler.framework import _capture
from sculler.framework._loaded_models import Role, check_options, load_model, roles_of
from sculler.framework.parameter import Parameter
from sculler.static._callbacks import Callback, call_host
from sculler.static._executor import Executor
from sculler.static._program import Program
from sculler.static._scope import global_scope
from sculler.static._variables import add_data

_PADDLE_2 = 2_000_000


class LoadedProgram(Program):
    """A program that came from a file."""

    def __init__(self, model: _core.Model, weights: list[Tensor]) -> None:
        super().__init__()
        self._model, self._weights = model, weights
        self._declared = {weight.name: weight for weight in weights}
        self.feed_target_names = [name for name, _, _ in model.inputs]
        self.fetch_targets: list[Tensor] = []
        self._node_count = 0  # as loaded
        self._with_free_sizes: LoadedProgram | None = None

    @classmethod
    def of(cls, model: _core.Model, weights: list[Tensor], is_free: bool = False) -> LoadedProgram:
        """The model's operations in Sculler's ops or, if no graph can hold them, as one call."""
        runner = _core.Runner(model)
        try:
            return cls(model, weights)._build(runner, is_free, is_opaque=False)
        except _core.CaptureError:
            return cls(model, weights)._build(runner, is_free, is_opaque=True)

    def _build(self, runner: _core.Runner, is_free: bool, is_opaque: bool) -> LoadedProgram:
        with self._building():
            inputs = [
                add_data(self, name, [-1 if is_free else size for size in shape or []], dtype)
                for name, dtype, shape in self._model.inputs
            ]
            if is_opaque:
                outputs = self._call_whole(runner, inputs)
            else:
                outputs = runner(inputs, self._weights, observer=self._note_result)
            # An output may be an input, a weight or another output, and needs a name of its own.
            self.fetch_targets = [ops.clone(x) for x in outputs]
        for (name, _, _), x in zip(self._model.outputs, self.fetch_targets, strict=True):
            x.name = name
            self._note_result("fetch", name, x)
        self._node_count = self._count_nodes()
        return self

    def _count_nodes(self) -> int:
        with self._selected() as capture:
            return capture.node_count()

    def _fitted_to(self, feeds: Mapping[str, Any], fetches: list[Any]) -> tuple[Program, list[Any]]:
        """Paddle 1.x does not check a feed's sizes, and its models are used at others."""
        is_old = self._model.dialect != "PIR" and self._model.version < _PADDLE_2
        if not is_old or not self._is_resized(feeds) or self._count_nodes() != self._node_count:
            return self, fetches
        if self._with_free_sizes is None:
            self._with_free_sizes = LoadedProgram.of(self._model, self._weights, is_free=True)
        return self._with_free_sizes, [x.name if isinstance(x, Tensor) else x for x in fetches]

    def _is_resized(self, feeds: Mapping[str, Any]) -> bool:
        for name, _, shape in self._model.inputs:
            sizes = np.shape(feeds.get(name, 0))
            if len(sizes) == len(shape or []) and any(
                declared not in (-1, size)
                for declared, size in zip(shape or [], sizes, strict=True)
            ):
                return True
        return False

    def _note_result(self, op_type: str, name: str, x: Tensor) -> None:
        """Lets a run fetch it by its name in the file."""
        if not _core.is_inside_control_flow():
            self._family.named[name] = x

    def _call_whole(self, runner: _core.Runner, inputs: list[Tensor]) -> list[Tensor]:
        count = len(inputs)
        callback = Callback(lambda *values: runner(values[:count], values[count:]))
        self._family.callbacks.append(callback)
        results = [
            ([-1] * len(shape or []), dtype or sculler.float32)
            for _, dtype, shape in self._model.outputs
        ]
        return call_host(callback, [*inputs, *self._weights], results)


def _program_of(model: _core.Model, values: Sequence[Tensor]) -> LoadedProgram:
    weights: list[Tensor] = [
        Parameter(value, role is Role.TRAINABLE, name=name)
        for name, value, role in zip(model.weight_names, values, roles_of(model, {}), strict=True)
    ]
    return LoadedProgram.of(model, weights)


def _require_executor(owner: str, executor: Executor) -> None:
    if not isinstance(executor, Executor):
        raise TypeError(f"{owner}: executor must be an Executor, not {type(executor).__name__}")


def _bytes_in(owner: str, name: str, data: Any) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"{owner}: {name} must be bytes, not {type(data).__name__}")
    return bytes(data)


def load_inference_model(
    path_prefix: str | os.PathLike[str] | None, executor: Executor, **kwargs: Any
) -> list[Any]:
    """Gives `[program, feed_target_names, fetch_targets]`. The weights go to the global scope.

    `path_prefix` is the files' prefix, or a folder, in which `model_filename` and `params_filename`
    may name the files. If it is None, those two are the files' bytes.
    """
    owner = "load_inference_model"
    _require_executor(owner, executor)
    with _capture.paused():
        if path_prefix is None:
            check_options(owner, kwargs)
            model = _core.Model.from_memory(
                _bytes_in(owner, "without a path, model_filename", kwargs.get("model_filename")),
                _bytes_in(
                    owner, "without a path, params_filename", kwargs.get("params_filename") or b""
                ),
            )
        else:
            model = load_model(owner, path_prefix, kwargs)
        program = _program_of(model, model.weights)
        _store_weights(program, model.weights)
    return [program, program.feed_target_names, program.fetch_targets]


def _store_weights(program: LoadedProgram, values: Sequence[Tensor]) -> None:
    for weight, value in zip(program._weights, values, strict=True):
        global_scope()._initialize(weight, value)


def load_from_file(path: str | os.PathLike[str]) -> bytes:
    """A file's bytes."""
    with open(path, "rb") as file:
        return file.read()


def deserialize_program(data: bytes) -> Program:
    """The program that a file's bytes hold. `deserialize_persistables` gives it its weights."""
    model = _core.Model.from_memory(_bytes_in("deserialize_program", "data", data))
    with _capture.paused():
        blanks = [sculler.zeros(shape or [], dtype) for _, dtype, shape in model.declared_weights]
        program = _program_of(model, blanks)
    for weight in program._weights:
        weight._is_blank = True  # type: ignore[attr-defined]
    return program


def deserialize_persistables(program: Program, data: bytes, executor: Executor) -> Program:
    """Put the weights that a file's bytes hold in the global scope, and give the program."""
    owner = "deserialize_persistables"
    _require_executor(owner, executor)
    if not isinstance(program, LoadedProgram):
        raise TypeError(f"{owner} takes a program from deserialize_program, not {type(program)}")
    model = _core.Model.from_memory(program._model.program_bytes(), _bytes_in(owner, "data", data))
    with _capture.paused():
        _store_weights(program, model.weights)
    return program
