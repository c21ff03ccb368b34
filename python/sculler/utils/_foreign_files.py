"""Naming what a file is, when it is not what its reader expects."""

import pickle

from sculler._core import explain_mismatch, identify_file

__all__ = ["SNIFFED_BYTES", "explain_mismatch", "is_lfs_pointer", "is_pickle"]

SNIFFED_BYTES = 512


def is_lfs_pointer(start: bytes) -> bool:
    """Whether a file with these first `SNIFFED_BYTES` stands for one that Git LFS did not fetch."""
    return identify_file(start).startswith("a Git LFS pointer")


def is_pickle(start: bytes) -> bool:
    """Whether a file with these first `SNIFFED_BYTES` is a pickle, and no other format's."""
    kind = identify_file(start)
    return start.startswith(pickle.PROTO) and (not kind or kind.startswith("a Python pickle"))
