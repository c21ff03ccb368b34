"""`slim`, with OnnxSlim's arguments. The command imports it without the tensor API or NumPy."""

import os
import sys
import time
from collections.abc import Sequence
from typing import Any

from sculler import _core
from sculler.cli._terminal import printable
from sculler.onnx import _slim_words, _summary

_Words = Sequence[str] | str | None


class ModelCheckError(RuntimeError):
    """The slimmed model does not compute what the original does. It names the rewrite at fault."""


def slim(
    model: Any,
    output_model: str | os.PathLike[str] | None = None,
    *,
    input_shapes: _Words = None,
    inputs: _Words = None,
    outputs: _Words = None,
    dtype: str | None = None,
    no_shape_infer: bool = False,
    skip_optimizations: _Words = None,
    skip_fusion_patterns: _Words = None,
    size_threshold: int | None = None,
    save_as_external_data: bool = False,
    model_check: bool = False,
    model_check_inputs: _Words = None,
    inspect: bool = False,
    dump_to_disk: bool = False,
    verbose: bool = False,
) -> Any:
    """Make a model smaller without changing what it computes. See docs/slim.md.

    Args:
        model: A path, an `onnx.ModelProto` or an earlier result. A list of them is only inspected.
        output_model: Where to save the result. The keywords are the flags of `sculler slim`.

    Returns:
        None after saving or inspecting. Otherwise a `ModelProto` for one, and for a path a model
        with a `save(path)` method.

    Raises:
        ModelCheckError: If `model_check` finds a difference. Nothing is written then.
    """
    started = time.perf_counter()
    if inspect or isinstance(model, list | tuple):
        if output_model is not None:
            raise ValueError("inspecting writes no model, so takes no output_model")
        _inspect(model if isinstance(model, list | tuple) else [model], dump_to_disk)
        return None
    if dump_to_disk:
        raise ValueError("dump_to_disk needs inspect")
    if model_check_inputs and not model_check:
        raise ValueError("model_check_inputs needs model_check")
    if size_threshold is not None and not 0 <= size_threshold < 2**63:
        raise ValueError(f"size_threshold must be a count of bytes, not {size_threshold}")
    check_inputs = _slim_words.check_inputs(model_check_inputs) if model_check else None
    log = _note if verbose else None

    source = _load(model)
    before = None if output_model is None else _summary.of(source, _name_of(model))
    result: _core.OnnxModel | _core.Model
    if isinstance(source, _core.OnnxModel):
        result, fault = _core.slim_onnx(
            source,
            inputs=_slim_words.ports(inputs),
            outputs=_slim_words.ports(outputs),
            input_shapes=_slim_words.shapes(input_shapes),
            dtype=_slim_words.precision(dtype),
            skipped_optimizations=_slim_words.listed(skip_optimizations),
            skipped_patterns=_slim_words.patterns(skip_fusion_patterns),
            infers_shapes=not no_shape_infer,
            size_threshold=size_threshold,
            check_inputs=check_inputs,
            log=log,
        )
    else:
        _refuse_for_paddle(
            input_shapes=input_shapes,
            inputs=inputs,
            outputs=outputs,
            dtype=dtype,
            no_shape_infer=no_shape_infer,
            skip_optimizations=skip_optimizations,
            skip_fusion_patterns=skip_fusion_patterns,
            size_threshold=size_threshold is not None,
            save_as_external_data=save_as_external_data,
        )
        result, fault = _core.slim_paddle(
            source, check_inputs, log, lambda reason: _note(f"The model stays as it is: {reason}")
        )
    if fault:
        raise ModelCheckError(fault)
    if before is None or output_model is None:
        return _like(model, result)

    if isinstance(result, _core.OnnxModel):
        result.save(output_model, save_as_external_data)
    else:
        _save_paddle(result, os.fspath(output_model))
    after = _summary.of(result, _name_of(output_model))
    _summary.show([before, after], time.perf_counter() - started)
    return None


def _note(text: str) -> None:
    print(*map(printable, text.split("\n")), sep="\n", file=sys.stderr)


def _is_path(model: object) -> bool:
    return isinstance(model, str | os.PathLike)


def _name_of(model: Any) -> str:
    return os.path.basename(os.path.normpath(model)) if _is_path(model) else "OnnxModel"


def _load(model: Any) -> _core.OnnxModel | _core.Model:
    if isinstance(model, _core.OnnxModel | _core.Model):
        return model
    if _is_path(model):
        return _core.OnnxModel.load(model) if _core.is_onnx_path(model) else _core.Model.load(model)
    if not hasattr(model, "SerializeToString"):
        raise TypeError(f"model must be a path or an onnx.ModelProto, not {type(model).__name__}")
    return _core.OnnxModel.parse(model.SerializeToString())


def _like(given: Any, result: _core.OnnxModel | _core.Model) -> Any:
    if not hasattr(given, "ParseFromString") or not isinstance(result, _core.OnnxModel):
        return result
    proto = type(given)()
    proto.ParseFromString(result.serialize())
    return proto


def _inspect(models: Sequence[Any], dump_to_disk: bool) -> None:
    if not models:
        raise ValueError("there is no model to inspect")
    loaded = [(_load(model), _name_of(model)) for model in models]
    if dump_to_disk:
        for model, name in loaded:
            _summary.dump(model, f"{name}_model_info.csv")
    _summary.show([_summary.of(model, name) for model, name in loaded])


def _refuse_for_paddle(**options: object) -> None:
    if given := [name for name, value in options.items() if value]:
        raise ValueError(f"only ONNX models take {', '.join(given)}, and this is Paddle's")


def _save_paddle(model: _core.Model, target: str) -> None:
    """In the layout of the files that it came from."""
    source = _core.find_model_files(model.origin)
    own_suffix = ".json" if model.dialect == "PIR" else ".pdmodel"
    is_prefix = model.dialect == "PIR" or source.program.endswith(own_suffix)
    layout = "per-variable" if source.has_file_per_variable else "prefix" if is_prefix else "folder"
    stem, suffix = os.path.splitext(target)
    is_old_program = os.path.basename(target) == "__model__"
    if layout == "prefix" and suffix == own_suffix:
        target = stem
    elif layout != "prefix" and is_old_program:
        target = os.path.dirname(target) or "."
    elif is_old_program or suffix in (".json", ".pdmodel", ".pdiparams", ".onnx"):
        raise _core.PathError(
            f"{target}: slimming keeps the format of {source.program}; `sculler convert` changes it"
        )
    elif layout == "prefix" and (os.path.isdir(target) or target.endswith(os.sep)):
        target = os.path.join(target, os.path.splitext(os.path.basename(source.program))[0])
    if layout == "prefix":
        _save_prefix(model, target)
    else:
        model.save(target, layout)


def _save_prefix(model: _core.Model, prefix: str) -> None:
    """The two dialects of a prefix share their weights, so in place both programs are replaced."""
    dialect, suffix = ("ProgramDesc", ".pdmodel") if model.dialect == "PIR" else ("PIR", ".json")
    other = prefix + suffix
    if not os.path.isfile(other):
        return model.save(prefix)
    files = model.files_to_save(prefix)
    if os.path.realpath(files.program) == os.path.realpath(model.origin):
        twin, weights = _core.convert_model(model, dialect), model.weights_bytes()
        if twin.weight_names == model.weight_names and twin.weights_bytes() == weights:
            programs = {files.program: model.program_bytes(), other: twin.program_bytes()}
            return _core.save_files(programs | dict.fromkeys(files.weights, weights))
    raise _core.PathError(f"{other}: the new weights are not its own; choose another name")
