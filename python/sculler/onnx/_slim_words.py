"""The NAME:VALUE words of `slim`'s arguments. Names may hold colons, so words split at the last."""

from collections.abc import Iterable, Sequence

from sculler import _core

PRECISIONS = {"fp16": "float16", "fp32": "float32"}
PORT_DTYPES = {**PRECISIONS, "int32": "int32", "int64": "int64", "bool": "bool"}
_PATTERN_ALIASES = dict.fromkeys(
    ["EliminationTransposeAsReshape", "EliminationTransposeViewTranspose"], "EliminationReshape"
)


def listed(words: Sequence[str] | str | None) -> list[str]:
    """One word may stand for a list of it."""
    return [words] if isinstance(words, str) else list(words or ())


def patterns(words: Sequence[str] | str | None) -> list[str]:
    """Sculler's names for them."""
    return [_PATTERN_ALIASES.get(word, word) for word in listed(words)]


def precision(word: str | None) -> str | None:
    """The name of `--dtype`'s type."""
    if word is not None and word not in PRECISIONS:
        raise ValueError(f"dtype must be fp16 or fp32, not {word!r}")
    return word and PRECISIONS[word]


def ports(words: Sequence[str] | str | None) -> list[tuple[str, str | None]]:
    """Each name with its dtype, if it has one. Anything else, as in "x:0", is part of the name."""
    parts = [(word, *word.rpartition(":")) for word in listed(words)]
    return [
        (name, PORT_DTYPES[dtype]) if name and dtype in PORT_DTYPES else (word, None)
        for word, name, _, dtype in parts
    ]


def shapes(words: Sequence[str] | str | None) -> dict[str, list[int]]:
    """By name. -1 leaves a size free."""
    return {name: _sizes(name, text) for name, text in _by_name(listed(words)).items()}


def check_inputs(words: Sequence[str] | str | None) -> dict[str, list[int] | _core.Tensor]:
    """A shape or a file's array, by name."""
    return {
        name: _read_array(text) if text.endswith(".npy") else _sizes(name, text)
        for name, text in _by_name(listed(words)).items()
    }


def _by_name(words: Iterable[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for word in words:
        name, _, value = word.rpartition(":")
        if not name:
            raise ValueError(f"{word!r} is not of the form NAME:1,3,224,224")
        if name in values:
            raise ValueError(f"{name!r} is given twice")
        values[name] = value
    return values


def _sizes(name: str, text: str) -> list[int]:
    words = [word.strip() for word in text.split(",")] if text else []
    if not all(word == "-1" or (word.isdecimal() and int(word) < 2**63) for word in words):
        raise ValueError(f"the shape of {name!r} must be sizes such as 1,3,224,224, not {text!r}")
    return [int(word) for word in words]


def _read_array(path: str) -> _core.Tensor:
    import numpy as np  # its import takes longer than slimming most models

    try:
        # Mapping checks the header's shape against the file's size before anything is allocated.
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path}: it is truncated, damaged or no array of numbers") from error
    return _core.from_array(np.array(array, array.dtype.newbyteorder("=")))
