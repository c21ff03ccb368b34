"""Draws the README's chart from results.json. Usage: chart.py RESULTS.json CHART.svg"""

import collections
import json
import math
import statistics
import sys
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

WIDTH, LEFT, RIGHT, TOP, ROW = 780, 300, 80, 64, 26
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 15px; font-weight: 600 }
.note { font-size: 11px; fill: #59636e }
.ground { fill: #fff }
.bar { fill: #54aeff }
circle { fill: #0a3069; fill-opacity: 0.6 }
line { stroke: #d1d9e0 }
.level { stroke: #1f2328 }
"""


def _text(x: float, y: float, words: str, anchor: str = "start", kind: str = "") -> str:
    attributes = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    attributes += f' class="{kind}"' if kind else ""
    return f"<text {attributes}>{escape(words)}</text>"


def chart_of(results: dict[str, Any]) -> str:
    """On a logarithmic axis, a bar for each group's geometric mean and a dot for each row."""
    groups = collections.defaultdict(list)
    for row in results["comparisons"]:
        groups[row["group"]].append(row["ratio"])
    ratios = [ratio for group in groups.values() for ratio in group]
    least, most = min(0.9, *ratios) / 1.05, max(2, *ratios) * 1.05
    bottom = TOP + ROW * len(groups)

    def x_of(ratio: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * math.log(ratio / least) / math.log(most / least)

    parts = [
        f'<rect class="ground" width="{WIDTH}" height="{bottom + 30}" rx="6"/>',
        _text(16, 26, "Sculler's speed, as a multiple of the fastest peer's", kind="title"),
        _text(
            16, 44, f"Bars are geometric means, and dots models. {results['machine']}.", kind="note"
        ),
    ]
    for tick in (0.25, 0.5, 1, 1.5, 2, 3, 5, 10, 20):
        if least <= tick <= most:
            x, kind = f"{x_of(tick):.0f}", ' class="level"' if tick == 1 else ""
            parts.append(f'<line{kind} x1="{x}" x2="{x}" y1="{TOP - 4}" y2="{bottom}"/>')
            parts.append(_text(x_of(tick), bottom + 16, f"{tick}×", "middle", "note"))  # noqa: RUF001
    for index, (title, group) in enumerate(groups.items()):
        y, mean = TOP + ROW * index + ROW // 2, statistics.geometric_mean(group)
        start, end = sorted((x_of(1), x_of(mean)))
        size = f'width="{end - start:.0f}" height="16"'
        parts.append(_text(16, y + 4, title))
        parts.append(f'<rect class="bar" x="{start:.0f}" y="{y - 8}" {size}/>')
        parts += [f'<circle cx="{x_of(ratio):.0f}" cy="{y}" r="2.5"/>' for ratio in group]
        parts.append(_text(WIDTH - 16, y + 4, f"{mean:.2f}×", "end"))  # noqa: RUF001
    frame = f'xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}"'
    return "\n".join([f"<svg {frame}>", f"<style>{STYLE}</style>", *parts, "</svg>\n"])


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    target.write_text(chart_of(json.loads(source.read_text("utf-8"))), "utf-8")
