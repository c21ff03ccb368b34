"""`NAME.pdiparams.info`: each weight's key in the layer's state dict, and whether it trains."""

import os
import pickle
from collections.abc import Mapping
from typing import Any, NamedTuple

from sculler import _core
from sculler.framework._unpickler import BoundedReader, FormatError, damaged, unpickle
from sculler.utils._foreign_files import SNIFFED_BYTES, explain_mismatch, is_pickle

SUFFIX = ".pdiparams.info"


class WeightInfo(NamedTuple):
    """What the file says of one variable. Each field may be absent."""

    structured_name: str | None = None
    stop_gradient: bool | None = None
    trainable: bool | None = None


_FIELD_TYPES = {"structured_name": str, "stop_gradient": bool, "trainable": bool}


def info_path(program_file: str) -> str:
    """Where the file is for a program, if it has one."""
    return os.path.splitext(program_file)[0] + SUFFIX


def read_weights_info(path: str) -> dict[str, WeightInfo]:
    """The entries by variable name, or none without a file. No code from the file is run.

    Raises:
        _core.FormatError: Naming the file and what is wrong with it.
    """
    if not os.path.isfile(path):
        return {}
    with open(path, "rb") as stream:
        reader = BoundedReader(stream)
        start = reader.peek(SNIFFED_BYTES)
        try:
            if not is_pickle(start):
                raise FormatError(explain_mismatch(start, f"a {SUFFIX} file"))
            return _entries(unpickle(reader))
        except ValueError as error:
            raise _core.FormatError(f"{path}: {error}") from None


def encode_weights_info(entries: Mapping[str, WeightInfo]) -> bytes:
    """The file's content, for `_core.save_files`."""
    stored = {
        str(name): {
            field: _FIELD_TYPES[field](value)
            for field, value in entry._asdict().items()
            if value is not None
        }
        for name, entry in entries.items()
    }
    return pickle.dumps(stored, protocol=2)


def _entries(stored: Any) -> dict[str, WeightInfo]:
    if not isinstance(stored, dict) or not all(
        isinstance(name, str) and isinstance(entry, dict) for name, entry in stored.items()
    ):
        raise FormatError("it is a pickle, but not one with a dict for each variable")
    entries = {}
    for name, entry in stored.items():
        fields = {field: entry[field] for field in _FIELD_TYPES if entry.get(field) is not None}
        for field, value in fields.items():
            if not isinstance(value, _FIELD_TYPES[field]):
                raise damaged(f"the {field} of {name!r} is no {_FIELD_TYPES[field].__name__}")
        entries[name] = WeightInfo(**fields)
    return entries
