"""`sculler inspect`: a read-only report on a model or a checkpoint."""

import argparse
import collections
import dataclasses
import json
import math
import os
from typing import Any

from sculler import _core
from sculler.cli._contents import Contents, Parameter, read_contents
from sculler.cli._failures import Failure, Kind, stage
from sculler.cli._terminal import dtype_name, show, show_table, type_text
from sculler.utils._atomic import atomic_write

_MOST_FILES_SHOWN = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument(
        "path", metavar="PATH", help="a model or checkpoint: file, prefix or folder"
    )
    parser.add_argument(
        "--weights", default="", metavar="PATH", help="the weights, if not beside the program"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--svg", metavar="FILE", help="draw the model's graph in FILE")
    parser.add_argument(
        "--against",
        metavar="OTHER",
        help="check the keys and shapes against those of another checkpoint or model",
    )


def main(arguments: argparse.Namespace) -> int:
    """Print the report. Damaged weights, or keys that do not fit, are a failure after it."""
    contents = read_contents(arguments.path, arguments.weights)
    report = _make_report(contents)
    faults = [contents.fault]
    if arguments.against is not None:
        other = read_contents(arguments.against)
        faults.append(other.fault)
        report["against"] = {"path": other.found[0], **_differences(contents, other)}
    if arguments.svg is not None:
        _draw(contents, arguments.svg)
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _show_report(report)
    for fault in filter(None, faults):
        with stage(Kind.ARTIFACT):
            raise fault
    if "against" in report and not report["against"]["ok"]:
        raise Failure(Kind.ARTIFACT, f"{arguments.path} does not fit {arguments.against}")
    return 0


def _make_report(contents: Contents) -> dict[str, Any]:
    report: dict[str, Any] = {
        "kind": "checkpoint",
        "format": "checkpoint",
        "files": {"found": contents.found, "missing": contents.missing},
    }
    model = contents.model
    if isinstance(model, _core.OnnxModel):
        report |= _onnx_report(model)
    elif model is not None:
        unsupported = model.unsupported_operators()
        report |= {
            "kind": "model",
            "format": model.dialect,
            "version": model.version,
            "has_file_per_variable": contents.has_file_per_variable,
            "inputs": list(map(_port, model.inputs)),
            "outputs": list(map(_port, model.outputs)),
            "ops": model.operation_counts(),
            "unsupported_ops": unsupported,
        }
    shapes = [parameter.shape for parameter in contents.parameters if parameter.shape is not None]
    return report | {
        "parameters": list(map(dataclasses.asdict, contents.parameters)),
        "element_count": sum(math.prod(shape) for shape in shapes if -1 not in shape),
    }


def _onnx_report(model: _core.OnnxModel) -> dict[str, Any]:
    _, blocks = model.outline()
    counts = collections.Counter(op for _, operations, _ in blocks for op, *_ in operations)
    fields = ("name", "dtype", "shape", "size_names")
    return {
        "kind": "model",
        "format": "ONNX",
        "version": model.ir_version,
        "opsets": model.opsets,
        "producer": " ".join(model.producer).strip(),
        "inputs": [dict(zip(fields, port, strict=True)) for port in model.inputs],
        "outputs": [dict(zip(fields, port, strict=True)) for port in model.outputs],
        "ops": dict(sorted(counts.items())),
        "unsupported_ops": model.unsupported_operators(),
    }


def _port(declared: tuple[str, Any, list[int] | None]) -> dict[str, Any]:
    name, dtype, shape = declared
    return {"name": name, "dtype": dtype_name(dtype), "shape": shape}


def _draw(contents: Contents, path: str) -> None:
    if contents.model is None:
        raise Failure(Kind.PATH, f"{contents.found[0]} is a checkpoint, which has no graph to draw")
    with stage(Kind.PATH):
        if os.path.exists(path) and any(os.path.samefile(path, file) for file in contents.found):
            raise _core.PathError(f"{path}: it is one of the model's own files")
        with atomic_write(path) as stream:
            stream.write(contents.model.to_svg().encode())


def _keyings(contents: Contents) -> list[dict[str, Parameter]]:
    """The ways to key its parameters: by either name, and as each part of a nested checkpoint."""
    parameters = contents.parameters
    keyings = [{p.other_name or p.name: p for p in parameters}, {p.name: p for p in parameters}]
    if contents.model is not None:
        return keyings
    parts: dict[str, dict[str, Parameter]] = {}
    for parameter in parameters:
        part, slash, key = parameter.name.partition("/")
        if slash:
            parts.setdefault(part, {})[key] = parameter
    return [*reversed(keyings), *sorted(parts.values(), key=len, reverse=True)[:8]]


def _differences(contents: Contents, other: Contents) -> dict[str, Any]:
    pairs = [(a, b) for a in _keyings(contents) for b in _keyings(other)]
    ours, theirs = pairs[0] if _shared_count(pairs[0]) else max(pairs, key=_shared_count)
    shared = [key for key in ours if key in theirs]

    def unequal(field: str) -> list[dict[str, Any]]:
        both = ((key, getattr(ours[key], field), getattr(theirs[key], field)) for key in shared)
        return [{"key": key, "here": a, "there": b} for key, a, b in both if a != b]

    missing = [key for key in theirs if key not in ours and key not in contents.pruned_keys]
    unexpected = [key for key in ours if key not in theirs and key not in other.pruned_keys]
    shapes = unequal("shape")
    return {
        "ok": not (missing or unexpected or shapes),
        "shared_count": len(shared),
        "missing_keys": missing,
        "unexpected_keys": unexpected,
        "shape_mismatches": shapes,
        "dtype_mismatches": unequal("dtype"),
    }


def _shared_count(pair: tuple[dict[str, Parameter], dict[str, Parameter]]) -> int:
    return len(pair[0].keys() & pair[1].keys())


def _show_report(report: dict[str, Any]) -> None:
    show(f"Format: {_format_text(report)}")
    rows = []
    for state, files in report["files"].items():
        rows += [(state, file) for file in files[:_MOST_FILES_SHOWN]]
        if len(files) > _MOST_FILES_SHOWN:
            rows.append((state, f"and {len(files) - _MOST_FILES_SHOWN} more"))
    show_table("Files", rows)
    for title in ("Inputs", "Outputs"):
        ports = report.get(title.lower(), [])
        show_table(title, [(port["name"], _port_text(port)) for port in ports])
    counts, unsupported = report.get("ops", {}), set(report.get("unsupported_ops", []))
    show_table(
        f"Ops: {sum(counts.values())} of {len(counts)} types, {len(unsupported)} unsupported",
        [(op, count, "unsupported" if op in unsupported else "") for op, count in counts.items()],
    )
    parameters = report["parameters"]
    show_table(
        f"Parameters: {len(parameters)}, with {report['element_count']:,} elements",
        [(p["name"], type_text(p["dtype"], p["shape"]), _counts_text(p)) for p in parameters],
    )
    if "against" in report:
        _show_differences(report["against"])


def _port_text(port: dict[str, Any]) -> str:
    if not any(port.get("size_names", [])):
        return type_text(port["dtype"], port["shape"])
    sizes = zip(port["size_names"], port["shape"], strict=True)
    return f"{port['dtype']}[{', '.join(name or str(size) for name, size in sizes)}]"


def _format_text(report: dict[str, Any]) -> str:
    if report["kind"] == "checkpoint":
        return "checkpoint"
    version = report["version"]
    if report["format"] == "ONNX":
        opsets = "".join(f", {domain} {number}" for domain, number in report["opsets"].items())
        producer = f", from {report['producer']}" if report["producer"] else ""
        return f"ONNX version {version}{opsets}{producer}"
    if report["format"] == "PIR":
        return f"PIR version {version}"
    release = f" from Paddle {version // 10**6}.{version // 1000 % 1000}.{version % 1000}"
    layout = ", one file per variable" if report["has_file_per_variable"] else ""
    return f"ProgramDesc{release if version > 0 else ''}{layout}"


def _counts_text(parameter: dict[str, Any]) -> str:
    if parameter["nan_count"] is None:
        return "not read"
    infinite = f", {parameter['inf_count']} infinite" if parameter["inf_count"] else ""
    return f"{parameter['nan_count']} NaN{infinite}"


def _show_differences(against: dict[str, Any]) -> None:
    rows = [("missing", key, "") for key in against["missing_keys"]]
    rows += [("unexpected", key, "") for key in against["unexpected_keys"]]
    for field in ("shape", "dtype"):
        for entry in against[f"{field}_mismatches"]:
            here, there = entry["here"], entry["there"]
            is_transposed = field == "shape" and here and there and here[::-1] == there
            hint = " (transposed)" if is_transposed else ""
            rows.append((field, entry["key"], f"{here} here, {there} there{hint}"))
    title = f"Against {against['path']}: {against['shared_count']} keys in common"
    show_table(title, rows or [("the keys, shapes and dtypes agree", "", "")])
