"""What a model or a checkpoint holds, read without running or writing anything."""

import dataclasses
import glob
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

import sculler
from sculler import Tensor, _core
from sculler.cli._failures import Kind, stage
from sculler.cli._models import check_weights_option
from sculler.cli._terminal import dtype_name
from sculler.framework._checkpoint import NAME_TABLE
from sculler.framework._weights_info import WeightInfo, info_path, read_weights_info
from sculler.utils._foreign_files import SNIFFED_BYTES, is_pickle

_CHECKPOINT_SUFFIX = ".pdparams"
_WEIGHTS_SUFFIXES = (".pdiparams.info", ".pdiparams")


@dataclasses.dataclass
class Parameter:
    name: str
    dtype: str | None
    shape: list[int] | None
    nan_count: int | None = None  # None where the values could not be read
    inf_count: int | None = None
    # A model's weight's key in a state dict, or the name that a checkpoint's key has in models.
    other_name: str | None = None


@dataclasses.dataclass
class Contents:
    found: list[str]
    missing: list[str]
    parameters: list[Parameter]
    model: _core.Model | _core.OnnxModel | None = None  # None for a checkpoint
    has_file_per_variable: bool = False
    pruned_keys: frozenset[str] = frozenset()  # those of the layer that its program does not use
    fault: Exception | None = None  # in a file that the rest could be read without


def read_contents(path: str, weights: str = "") -> Contents:
    """`path` is a model's or a checkpoint's file, prefix or folder."""
    with stage(Kind.ARTIFACT):
        check_weights_option(path, weights)
        if _core.is_onnx_path(path):
            return _read_onnx(path)
        if weights:
            return _read_model(path, weights)
        if prefix := _prefix_of_weights(path):
            return _read_model(prefix, path if path.endswith(".pdiparams") else "")
        if os.path.isfile(path):
            return _read_checkpoint(path) if _is_checkpoint(path) else _read_model(path, "")
        try:
            return _read_model(path, "")
        except _core.PathError:
            checkpoints = glob.glob(glob.escape(path) + _CHECKPOINT_SUFFIX)
            checkpoints += glob.glob(os.path.join(glob.escape(path), "*" + _CHECKPOINT_SUFFIX))
            if not path or not checkpoints:
                raise
            if len(checkpoints) > 1:
                listed = sorted(map(os.path.basename, checkpoints))
                raise _core.PathError(f"{path}: it holds several checkpoints, {listed}") from None
            return _read_checkpoint(checkpoints[0])


def _prefix_of_weights(path: str) -> str | None:
    for suffix in _WEIGHTS_SUFFIXES:
        prefix = path.removesuffix(suffix)
        if prefix != path and any(os.path.isfile(prefix + end) for end in (".json", ".pdmodel")):
            return prefix
    return None


def _is_checkpoint(path: str) -> bool:
    """A file of neither kind is taken for what its name says, so that its error is to the point."""
    with open(path, "rb") as stream:
        start = stream.read(SNIFFED_BYTES)
    kind = _core.identify_file(start)
    if is_pickle(start) or "(.pdiparams)" in kind:
        return True
    return "program" not in kind and path.endswith((_CHECKPOINT_SUFFIX, ".pdopt"))


def _measured(name: str, value: Tensor | np.ndarray) -> Parameter:
    dtype = dtype_name(value.dtype)
    if isinstance(value, Tensor):
        value = (value.astype("float32") if dtype == "bfloat16" else value).numpy()
    is_inexact = value.dtype.kind in "fc"
    counts = [int(np.count_nonzero(f(value))) if is_inexact else 0 for f in (np.isnan, np.isinf)]
    return Parameter(name, dtype, list(value.shape), counts[0], counts[1])


def _read_model(path: str, weights: str) -> Contents:
    files = _core.find_model_files(path, weights)
    model = _core.Model.load_program(files.program)
    prefix = os.path.splitext(files.program)[0]
    optional = [f"{prefix}.json", f"{prefix}.pdmodel", info_path(files.program)]
    optional.append(os.path.join(os.path.dirname(files.program), "inference.yml"))
    paths = dict.fromkeys([files.program, *files.weights, *optional])
    contents = Contents(
        found=[file for file in paths if os.path.isfile(file)],
        missing=[file for file in files.weights if not os.path.isfile(file)],
        parameters=[
            Parameter(name, dtype_name(dtype), shape)
            for name, dtype, shape in model.declared_weights
        ],
        model=model,
        has_file_per_variable=files.has_file_per_variable,
    )
    try:
        if not contents.missing:
            values = _core.Model.load(path, weights).weights
            contents.parameters = list(map(_measured, model.weight_names, values))
        info = read_weights_info(info_path(files.program))
    except (_core.FormatError, OSError) as error:
        contents.fault = error
        return contents
    for parameter in contents.parameters:
        parameter.other_name = info.pop(parameter.name, WeightInfo()).structured_name
    contents.pruned_keys = frozenset(filter(None, (x.structured_name for x in info.values())))
    return contents


def _read_onnx(path: str) -> Contents:
    model = _core.OnnxModel.load(path)
    parameters = []

    def add(name: str, dtype: str, shape: list[int], values: Tensor | None) -> None:
        parameter = Parameter(name, dtype, shape) if values is None else _measured(name, values)
        parameters.append(dataclasses.replace(parameter, dtype=dtype, shape=shape))

    model.each_weight(add)
    return Contents([path, *model.data_files], [], parameters, model)


def _read_checkpoint(path: str) -> Contents:
    stored = sculler.load(path, keep_name_table=True)
    table = stored.pop(NAME_TABLE, None) if isinstance(stored, dict) else None
    names = table if isinstance(table, dict) else {}
    measured: dict[int, Parameter] = {}  # many keys may share one array
    parameters = []
    for key, value in _arrays_in(stored):
        if id(value) not in measured:
            measured[id(value)] = _measured(key, value)
        other_name = names[key] if isinstance(names.get(key), str) else None
        parameters.append(dataclasses.replace(measured[id(value)], name=key, other_name=other_name))
    optimizer = os.path.splitext(path)[0] + ".pdopt"
    return Contents(list(filter(os.path.isfile, dict.fromkeys([path, optimizer]))), [], parameters)


def _arrays_in(stored: Any) -> Iterator[tuple[str, Tensor | np.ndarray]]:
    """Each array under its keys, joined by "/". A container that is shared is visited once."""
    pending, seen = [("", stored)], set()
    while pending:
        key, value = pending.pop()
        if isinstance(value, Tensor | np.ndarray):
            yield key or "tensor", value
        elif isinstance(value, dict | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            items = value.items() if isinstance(value, dict) else enumerate(value)
            inner = [(f"{key}/{part}" if key else str(part), item) for part, item in items]
            pending += reversed(inner)
