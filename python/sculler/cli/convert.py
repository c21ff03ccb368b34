"""`sculler convert`: write a model in another format, dialect or layout."""

import argparse
import os
import pathlib

from sculler import _core
from sculler.cli._failures import Failure, Kind, stage
from sculler.cli._models import MODEL_HELP, check_weights_option
from sculler.cli._terminal import show
from sculler.framework import _weights_info

# Each one's dialect and layout.
_FORMATS = {
    "json": ("PIR", "prefix"),
    "pdmodel": ("ProgramDesc", "prefix"),
    "combined": ("ProgramDesc", "folder"),
    "per-variable": ("ProgramDesc", "per-variable"),
}
_AnyModel = _core.Model | _core.OnnxModel
_USUAL_OPSET = 17
_FOREIGN_SUFFIXES = (".nb", ".pt", ".pth", ".pb", ".tflite", ".safetensors", ".pdparams")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("source", metavar="IN", help=MODEL_HELP)
    parser.add_argument(
        "target",
        metavar="OUT",
        help="NAME.json, NAME.pdmodel, NAME.onnx, DIR/__model__, a prefix or DIR/",
    )
    parser.add_argument(
        "--weights", default="", metavar="PATH", help="IN's weights, if not beside its program"
    )
    parser.add_argument(
        "--format",
        choices=list(_FORMATS),
        help="by default what OUT's name says, or else IN's dialect; combined and per-variable "
        "write a folder with __model__",
    )
    parser.add_argument(
        "--opset",
        type=int,
        choices=range(_core.OLDEST_EXPORTED_OPSET, _core.NEWEST_EXPORTED_OPSET + 1),
        metavar="N",
        help=f"for NAME.onnx: from {_core.OLDEST_EXPORTED_OPSET} to {_core.NEWEST_EXPORTED_OPSET}; "
        f"by default {_USUAL_OPSET}, or a later one if the model needs it",
    )
    parser.add_argument("--force", action="store_true", help="replace files that exist")


def main(arguments: argparse.Namespace) -> int:
    """Write all the files, or none."""
    model, source, source_weights = _load(arguments.source, arguments.weights)
    if arguments.target.endswith(".onnx"):
        return _write_onnx(arguments, model)
    if arguments.opset is not None:
        raise Failure(Kind.PATH, f"{arguments.target}: --opset is for an OUT that ends in .onnx")
    info = {}
    if isinstance(model, _core.Model):
        info = _weights_info.read_weights_info(_weights_info.info_path(source))
    format, path = _destination(arguments, model)
    dialect, layout = _FORMATS[format]
    with stage(Kind.EXPORT):
        if isinstance(model, _core.OnnxModel):
            model = model.to_paddle(dialect)
        elif dialect != model.dialect:
            frozen = [name for name, each in (info or {}).items() if each.stop_gradient]
            model = _core.convert_model(model, dialect, frozen)
        files = model.files_to_save(path, layout)
        contents = {files.program: model.program_bytes()}
        if files.has_file_per_variable:
            contents |= zip(files.weights, map(_core.tensor_record, model.weights), strict=True)
        else:
            contents |= {file: model.weights_bytes() for file in files.weights}
        if len(contents) != 1 + len(files.weights):
            raise ValueError("a weight has the name of the program's file")
    if info and layout == "prefix":
        contents[_weights_info.info_path(files.program)] = _weights_info.encode_weights_info(info)
        if os.path.abspath(path) == os.path.abspath(os.path.splitext(source)[0]):
            del contents[_weights_info.info_path(files.program)]  # it is there, and as good

    changed = {file: data for file, data in contents.items() if not _holds(file, data)}
    _check_overwriting(changed, source, source_weights, files, arguments.force)
    _core.save_files(changed)
    show(f"Wrote {files.program} ({dialect}), with {len(model.weight_names)} weights.")
    return 0


def _load(path: str, weights: str) -> tuple[_AnyModel, str, list[str]]:
    """The model, the file of its program, and those of its weights."""
    check_weights_option(path, weights)
    if _core.is_onnx_path(path):
        model = _core.OnnxModel.load(path)
        return model, path, model.data_files
    files = _core.find_model_files(path, weights)
    return _core.Model.load(path, weights), files.program, files.weights


def _write_onnx(arguments: argparse.Namespace, model: _AnyModel) -> int:
    path, opset = arguments.target, arguments.opset
    if arguments.format is not None:
        raise Failure(Kind.PATH, f"{path}: its name contradicts --format {arguments.format}")
    if os.path.exists(path) and not arguments.force:
        raise Failure(Kind.PATH, f"{path}: it exists; --force replaces it")
    if isinstance(model, _core.OnnxModel):
        converted, opset = model, model.opsets.get("ai.onnx")
        if arguments.opset not in (None, opset):
            raise Failure(Kind.PATH, f"{model.origin}: --opset cannot change its opset, {opset}")
    else:
        with stage(Kind.EXPORT):
            converted, opset = _core.convert_to_onnx(model, opset or _USUAL_OPSET, opset is None)
    converted.save(path)
    show(f"Wrote {path} (ONNX, opset {opset}).")
    return 0


def _destination(arguments: argparse.Namespace, model: _AnyModel) -> tuple[str, str]:
    """The format, and the prefix or folder."""
    path, format = arguments.target, arguments.format
    stem, suffix = os.path.splitext(path)
    named = []
    if suffix in (".json", ".pdmodel"):
        path, named = stem, [suffix[1:]]
    elif os.path.basename(path) == "__model__":
        path, named = os.path.dirname(path) or ".", ["combined", "per-variable"]
    elif suffix in (*_FOREIGN_SUFFIXES, ".pdiparams"):
        raise Failure(
            Kind.PATH, f"{path}: OUT names the program: NAME.json, NAME.pdmodel or NAME.onnx"
        )
    if named and format not in (None, *named):
        raise Failure(Kind.PATH, f"{arguments.target}: its name contradicts --format {format}")
    is_desc = isinstance(model, _core.Model) and model.dialect == "ProgramDesc"
    format = format or next(iter(named), "pdmodel" if is_desc else "json")
    is_folder = not named and (os.path.isdir(path) or path.endswith(os.sep))
    if is_folder and _FORMATS[format][1] == "prefix":
        path = os.path.join(path, "inference")
    return format, path


def _holds(file: str, data: bytes) -> bool:
    path = pathlib.Path(file)
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data


def _check_overwriting(
    changed: dict[str, bytes],
    source: str,
    source_weights: list[str],
    target: _core.ModelFiles,
    force: bool,
) -> None:
    replaced = {os.path.realpath(file): file for file in changed if os.path.exists(file)}
    if os.path.realpath(source) not in replaced:
        for file in filter(None, map(replaced.get, map(os.path.realpath, source_weights))):
            raise Failure(Kind.PATH, f"{file}: {source} needs it as it is; choose another OUT")
    if replaced and not force:
        raise Failure(Kind.PATH, f"{next(iter(replaced.values()))}: it exists; --force replaces it")
    # The two dialects of a prefix share their weights, and the JSON is read first.
    prefix = os.path.splitext(target.program)[0]
    for other in {f"{prefix}.json", f"{prefix}.pdmodel"} - {target.program}:
        is_source = os.path.realpath(other) == os.path.realpath(source)
        if os.path.isfile(other) and not is_source and any(f in changed for f in target.weights):
            raise Failure(Kind.PATH, f"{other}: the new weights are not its own; remove it first")
