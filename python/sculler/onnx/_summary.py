"""The table that sets models side by side, and the list of a model's nodes. Both are OnnxSlim's."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sculler import _core
from sculler.cli._terminal import dtype_name, printable

_Model = _core.OnnxModel | _core.Model
_GREEN, _PLAIN = "\033[32m", "\033[0m"


class Summary(NamedTuple):
    """One column."""

    name: str
    info: str
    inputs: dict[str, str]
    outputs: dict[str, str]
    counts: dict[str, int]
    size: int


def of(model: _Model, name: str) -> Summary:
    """Operators in subgraphs count too."""
    if isinstance(model, _core.OnnxModel):
        inputs, outputs = (
            {port: _type_text(dtype, shape, names) for port, dtype, shape, names in ports}
            for ports in (model.inputs, model.outputs)
        )
        info = f"Op Set: {model.opsets.get('ai.onnx')} / IR Version: {model.ir_version}"
        counts, size = _core.onnx_operator_counts(model), _core.onnx_encoded_size(model)
    else:
        inputs, outputs = (
            {port: _type_text(dtype, shape) for port, dtype, shape in ports}
            for ports in (model.inputs, model.outputs)
        )
        info, counts = f"Paddle {model.dialect}", model.operation_counts()
        size = len(model.program_bytes()) + len(model.weights_bytes())
    return Summary(name, info, inputs, outputs, counts, size)


def show(columns: Sequence[Summary], seconds: float | None = None) -> None:
    """Print the table. On a terminal, a count below the first column's is green."""
    ports = [
        [f"{label}: {name}", *(each.get(name, "") for each in by_column)]
        for label, by_column in [
            ("IN", [column.inputs for column in columns]),
            ("OUT", [column.outputs for column in columns]),
        ]
        for name in dict.fromkeys(name for each in by_column for name in each)
    ]
    types = sorted({type for column in columns for type in column.counts})
    counts = [[type, *(str(column.counts.get(type, 0)) for column in columns)] for type in types]
    sections = [
        [["Model Name", *(column.name for column in columns)]],
        [["Model Info", *(column.info for column in columns)]],
        ports,
        counts,
        [["Model Size", *(_size_text(column.size) for column in columns)]],
    ]
    rows = [row for section in sections for row in section]
    widths = [max(len(printable(cell)) for cell in cells) for cells in zip(*rows, strict=True)]
    widths[0] = max(widths[0], len("Elapsed Time") if seconds is not None else 0)
    rule = "+" + "+".join("-" * (width + 2) for width in widths) + "+"
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    lines = [rule]
    for section in filter(None, sections):
        for row in section:
            cells = _centred(row, widths)
            for i in range(2, len(row)):
                if has_colour and section is counts and int(row[i]) < int(row[1]):
                    cells[i] = _GREEN + cells[i] + _PLAIN
            lines.append(_line(cells))
        lines.append(rule)
    if seconds is not None:
        spanning = [widths[0], len(rule) - widths[0] - 7]
        lines += [_line(_centred(["Elapsed Time", f"{seconds:.2f} s"], spanning)), rule]
    print("\n".join(lines))


def dump(model: _Model, path: str) -> None:
    """Append a row for each output of each node to a CSV file."""
    import csv

    rows: list[tuple[str, str, str | None, Sequence[int | str] | None]]
    if isinstance(model, _core.OnnxModel):
        rows = list(_core.onnx_node_outputs(model))
    else:
        variables = model.variables()
        rows = [
            (name, type, dtype_name(dtype), shape)
            for _, operations, _ in model.blocks()
            for type, _, outputs, _ in operations
            for name, dtype, shape in (variables[i] for _, ids in outputs for i in ids if i >= 0)
        ]
    with open(path, "a", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        if file.tell() == 0:
            writer.writerow(["NodeName", "OpType", "OutputDtype", "OutputShape"])
        writer.writerows((*row[:3], None if row[3] is None else tuple(row[3])) for row in rows)
    print(printable(f"Model info written to {path}"))


def _type_text(dtype: object, shape: Sequence[int] | None, names: Sequence[str] = ()) -> str:
    named = dict(enumerate(names))
    sizes = (size if size >= 0 else named.get(axis) or "?" for axis, size in enumerate(shape or ()))
    return f"{dtype_name(dtype) or '?'}: {None if shape is None else tuple(sizes)}"


def _size_text(size: int) -> str:
    power = min((max(size, 1).bit_length() - 1) // 10, 3)
    return f"{size / 1024**power:.2f} {('B', 'KB', 'MB', 'GB')[power]}"


def _centred(row: Iterable[str], widths: Iterable[int]) -> list[str]:
    return [printable(cell).center(width) for cell, width in zip(row, widths, strict=True)]


def _line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cells) + " |"
