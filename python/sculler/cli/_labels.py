"""Label files, and a model's outputs in words."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from sculler.cli._terminal import show, show_table
from sculler.utils._foreign_files import SNIFFED_BYTES, explain_mismatch, is_lfs_pointer

_NUMBERED = re.compile(r"(\d{1,7})[ \t]+(\S.*)")


def read_labels(path: str) -> list[str]:
    """A label per line, or after its class's number where every line starts with one."""
    with open(path, "rb") as stream:
        data = stream.read()
    start = data[:SNIFFED_BYTES]
    if not data or is_lfs_pointer(start):
        raise ValueError(explain_mismatch(start, "a list of labels"))
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(explain_mismatch(start, "UTF-8 text")) from None
    # Not `splitlines`, which also splits at characters that a dictionary may list.
    lines = re.split("\r\n|\r|\n", text.rstrip("\r\n"))
    matches = filter(None, map(_NUMBERED.fullmatch, lines))
    numbered = {int(match[1]): match[2] for match in matches}
    if numbered and sorted(numbered) == list(range(sum(bool(line.strip()) for line in lines))):
        return [numbered[index] for index in range(len(numbered))]
    # In a dictionary of single characters, a space is one of them.
    is_dictionary = all(len(line) <= 1 for line in lines)
    while lines and not is_dictionary and not lines[-1].strip():
        lines.pop()
    return lines


def show_meaning(output: np.ndarray, labels: Sequence[str], top: int, threshold: float) -> bool:
    """Print the classes, boxes or text that an output stands for. False if it is none of them."""
    if output.dtype.kind != "f":
        return False
    if output.ndim == 3 and output.shape[2] - len(labels) in (1, 2) and labels:
        for steps in output:
            _show_text(steps, labels)
        return True
    if output.ndim == 4 and output.shape[2:] == (1, 1):
        output = output[..., 0, 0]
    if output.ndim != 2 or (labels and output.shape[1] not in (6, len(labels))):
        return False
    if _holds_boxes(output, labels):
        _show_boxes(output, labels, threshold)
        return True
    if len(output) > 1 and not labels:
        return False
    for scores in output:
        best = np.argsort(-scores, kind="stable")[:top]
        show_table("Classes", [(i, f"{scores[i]:.5f}", _label(labels, i)) for i in best])
    return True


def _label(labels: Sequence[str], index: int) -> str:
    return labels[index] if 0 <= index < len(labels) else ""


def _holds_boxes(output: np.ndarray, labels: Sequence[str]) -> bool:
    """Whether each row is a class, a score and two corners."""
    if output.shape[1] != 6 or not np.isfinite(output[:, 0]).all():
        return False
    are_probabilities = len(output) > 0 and np.allclose(output.sum(axis=1), 1, atol=1e-3)
    has_classes = np.array_equal(output[:, 0], np.round(output[:, 0]))
    return has_classes and not (are_probabilities and len(labels) in (0, 6))


def _show_boxes(boxes: np.ndarray, labels: Sequence[str], threshold: float) -> None:
    rows = [
        (int(index), f"{score:.5f}", [round(float(x), 1) for x in box], _label(labels, int(index)))
        for index, score, *box in boxes
        if index >= 0 and score >= threshold
    ]
    show_table(f"Boxes that score at least {threshold}", rows or [("none",)])


def _show_text(steps: np.ndarray, labels: Sequence[str]) -> None:
    """CTC: class 0 is the blank, and one past the dictionary is a space."""
    alphabet = ["", *labels, " "]
    show()
    show("Text: " + "".join(alphabet[i] for i, _ in itertools.groupby(steps.argmax(axis=1))))
