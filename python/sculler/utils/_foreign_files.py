"""Naming what a file is, when it is not what its reader expects."""

import pickle

from sculler._core import explain_mismatch, identify_file

__all__ = ["SNIFFED_BYTES", "explain_mismatch", "is_pickle"]

SNIFFED_BYTES = 512


def is_pickle(start: bytes) -> bool:
    """Whether a file with these first `SNIFFED_BYTES` is a pickle, and no other format's."""
    kind = identify_file(start)
    return start.startswith(pickle.PROTO) and (not kind or kind.startswith("a Python pickle"))
