"""Prints the figures as Markdown, and keeps them for results.json."""

from collections.abc import Sequence

# Of the section that is running. A row is a dict by the header's cells.
tables: list[list[dict[str, str]]] = []
versions: dict[str, str] = {}
failures: list[str] = []


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|")
    print(flush=True)
    tables.append([dict(zip(header, row, strict=False)) for row in rows])


def verdict(ratio: float, target: float) -> str:
    return f"{ratio:.2f} ({'meets' if ratio >= target else 'MISSES'} {target})"


def verdict_at_most(ratio: float, limit: float) -> str:
    return f"{ratio:.2f} ({'meets' if ratio <= limit else 'MISSES'} at most {limit})"


def duration(seconds: float) -> str:
    if seconds >= 10:
        return f"{seconds:.1f} s"
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
