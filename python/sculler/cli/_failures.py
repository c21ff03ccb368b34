"""The classes of failure, and the one place that reports a command's."""

import contextlib
import enum
import os
import pickle
import sys
import traceback
from collections.abc import Iterator

from sculler import _core
from sculler.cli._terminal import printable


class Kind(enum.Enum):
    PATH = "path or config"
    IMPORT = "import"
    BACK_END = "back end"
    RENDEZVOUS = "rendezvous"
    EXPORT = "export"
    ARTIFACT = "artifact"
    PREPROCESSING = "preprocessing"
    PARITY = "numerical parity"


class Failure(Exception):
    """A fault whose class is known. Its `__cause__`, if it has one, is the original error."""

    def __init__(self, kind: Kind, message: str = "") -> None:
        super().__init__(message)
        self.kind = kind


@contextlib.contextmanager
def stage(kind: Kind, subject: str = "") -> Iterator[None]:
    """Class the block's errors as `kind`, unless their type says more. `subject` precedes them."""
    try:
        yield
    except (Failure, BrokenPipeError):
        raise
    except Exception as error:
        raise Failure(_kind_by_type(error) or kind, subject) from error


def _kind_by_type(error: Exception) -> Kind | None:
    if isinstance(error, _core.FormatError | pickle.UnpicklingError):
        return Kind.ARTIFACT
    # Decoders raise bare OSErrors, with no number, for what a file holds.
    is_from_system = isinstance(error, OSError) and error.errno is not None
    if is_from_system or isinstance(error, _core.PathError | FileNotFoundError):
        return Kind.PATH
    return Kind.IMPORT if isinstance(error, ImportError) else None


def report(command: str, error: Exception) -> None:
    """Print the class, and the original error's type and message, to standard error."""
    original: BaseException | None = error
    kind, parts = _kind_by_type(error) or Kind.BACK_END, []
    if isinstance(error, Failure):
        kind, parts, original = error.kind, [str(error)], error.__cause__
    if original is not None:
        parts += [type(original).__name__.lstrip("_"), str(original)]
    lines = ": ".join(filter(None, parts)).split("\n")
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    if os.environ.get("SCULLER_TRACEBACK") == "1":
        for line in "".join(traceback.format_exception(error)).split("\n"):
            print(printable(line), file=sys.stderr)
    print(f"{command}: {kind.value} error:", "\n  ".join(map(printable, lines)), file=sys.stderr)
