"""What `jit.load` and `load_inference_model` share: finding a model, and its weights' roles."""

from __future__ import annotations

import enum
import os
from collections.abc import Mapping
from typing import Any

import sculler
from sculler import _core
from sculler._arguments import check_choice


class Role(enum.Enum):
    TRAINABLE = enum.auto()
    FROZEN = enum.auto()
    BUFFER = enum.auto()


def check_options(owner: str, options: Mapping[str, Any]) -> None:
    for name in options:
        check_choice(owner, "an option", name, ("model_filename", "params_filename"))


def load_model(owner: str, path: Any, options: Mapping[str, Any]) -> _core.Model:
    """`path` is a prefix, a program or a folder. The options name files within a folder."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{owner}: the path must be a string, not {type(path).__name__}")
    check_options(owner, options)
    program, weights = options.get("model_filename"), options.get("params_filename")
    program = os.path.join(path, program) if program else path
    if not weights:
        return _core.Model.load(program)
    weights = os.path.join(path, weights)
    if not os.path.exists(weights) and os.path.exists(weights + ".pdiparams"):
        weights += ".pdiparams"
    return _core.Model.load(_core.find_model_files(program).program, weights)


def read_info(prefix: str) -> dict[str, dict[str, Any]]:
    """What `.pdiparams.info` says of each weight; nothing if there is no such file."""
    path = prefix + ".pdiparams.info"
    info = sculler.load(path, return_numpy=True) if os.path.exists(path) else {}
    if not isinstance(info, dict) or not all(isinstance(each, dict) for each in info.values()):
        raise _core.FormatError(f"{path} does not hold a dict of flags for each weight")
    return info


def roles_of(model: _core.Model, info: Mapping[str, Mapping[str, Any]]) -> list[Role]:
    """A weight that the program writes, such as a running mean, is never trainable."""
    operations = [operation for _, block, _ in model.blocks() for operation in block]
    written = {i for _, _, outputs, _ in operations for _, slot in outputs for i in slot}
    roles = []
    for (name, dtype, _), index, (_, is_stopped) in zip(
        model.declared_weights, model.port_variables()[2], model.weight_flags, strict=True
    ):
        flags = info.get(name, {"trainable": not is_stopped})
        is_learnt = dtype is not None and dtype.is_floating_point and index not in written
        if "trainable" not in flags:
            roles.append(Role.BUFFER)
        elif is_learnt and flags["trainable"] and not flags.get("stop_gradient"):
            roles.append(Role.TRAINABLE)
        else:
            roles.append(Role.FROZEN)
    return roles
