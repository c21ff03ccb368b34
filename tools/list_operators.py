"""Writes the lists at the end of docs/operators.md from the table of Paddle's operators."""

import sys
import textwrap
from pathlib import Path

from sculler import _core

PAGE = Path(__file__).resolve().parents[1] / "docs" / "operators.md"
MARK = "<!-- `make stubs` writes what follows. -->\n"


def section(title: str, types: set[str]) -> str:
    names = ", ".join(f"`{name}`" for name in sorted(types))
    return f"\n## {title} ({len(types)})\n\n{textwrap.fill(names, 100, break_long_words=False)}\n"


def main() -> None:
    desc, pir = (set(_core.supported_operators(name)) for name in ("program_desc", "pir"))
    current = PAGE.read_text()
    text = current.partition(MARK)[0] + MARK
    text += section("Types in both dialects", desc & pir)
    text += section("Types only in ProgramDesc", desc - pir)
    text += section("Types only in PIR", pir - desc)
    if sys.argv[1:] != ["--check"]:
        PAGE.write_text(text)
    elif current != text:
        sys.exit(f"{PAGE} is out of date; run `make stubs`")


if __name__ == "__main__":
    main()
