"""Sculler against the fastest peer, row by row, and the targets for each group of rows."""

import enum
import statistics
from collections.abc import Mapping
from dataclasses import dataclass

from report import duration, print_table, verdict, verdict_at_most

SHARE_THAT_PASSES = 0.85  # of the machine's limit, whatever the peers do
MEMORY_LIMIT = 0.75  # of the leanest peer's
PEER_TITLES = {
    "torch": "PyTorch",
    "torch compiled": "torch.compile",
    "paddle": "Paddle",
    "paddle compiled": "Paddle's to_static",
    "paddle-inference": "Paddle Inference",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
}


class Group(enum.Enum):
    """A title, and the targets for the ratios' geometric mean and for the least of them."""

    EAGER = "Eager training", 1.35, 1.1
    COMPILED = "Compiled training", 1.5, 1.2
    SMALL_EAGER = "Small models, eager", None, None
    SMALL_COMPILED = "Small models, compiled", None, None
    BFLOAT16 = "Training in bfloat16", None, 1.0
    LATENCY = "Inference at batch 1", 1.25, 1.0
    BATCHED = "Inference at batch 16", 1.25, 1.0
    INT8 = "int8 inference", 1.1, None
    GENERATION = "Generation", None, 1.3
    FRESH_EAGER = "Untuned architectures, eager training", None, 1.0
    FRESH_COMPILED = "Untuned architectures, compiled training", None, 1.0
    FRESH_INFERENCE = "Untuned architectures, inference", None, 1.0

    def __init__(self, title: str, mean_target: float | None, least_target: float | None) -> None:
        self.title, self.mean_target, self.least_target = title, mean_target, least_target


@dataclass(frozen=True)
class Comparison:
    group: Group
    name: str
    seconds: float
    peers: Mapping[str, float]  # the seconds of each contender that may compete
    share: tuple[float, str] | None = None  # of the machine's limit, and which that is
    memory: float | None = None  # as a share of the leanest peer's
    target: float | None = None  # in place of the group's least

    @property
    def ratio(self) -> float:
        return min(self.peers.values()) / self.seconds

    @property
    def is_at_limit(self) -> bool:
        return self.share is not None and self.share[0] >= SHARE_THAT_PASSES

    def as_json(self) -> dict[str, object]:
        return vars(self) | {"group": self.group.title, "ratio": self.ratio}


comparisons: list[Comparison] = []


def rows_of(group: Group) -> list[Comparison]:
    return [row for row in comparisons if row.group == group]


def peer_title(contender: str) -> str:
    framework, *options = contender.split()
    return PEER_TITLES[f"{framework} compiled" if "compiled" in options else framework]


def _peer_cell(row: Comparison, title: str) -> str:
    own = [seconds for name, seconds in row.peers.items() if peer_title(name) == title]
    return duration(min(own)) if own else ""


def _ratio_cell(row: Comparison) -> str:
    target = row.target or row.group.least_target
    if target is None or row.ratio >= target:
        return f"{row.ratio:.2f}"
    return f"{row.ratio:.2f} (at the limit)" if row.is_at_limit else verdict(row.ratio, target)


def memory_cell(share: float | None) -> str:
    if share is None:
        return ""
    return f"{share:.2f}" if share <= MEMORY_LIMIT else verdict_at_most(share, MEMORY_LIMIT)


def _print_group(group: Group, rows: list[Comparison]) -> None:
    present = {peer_title(name) for row in rows for name in row.peers}
    columns = {
        group.title: [row.name for row in rows],
        "Sculler": [duration(row.seconds) for row in rows],
        **{t: [_peer_cell(row, t) for row in rows] for t in PEER_TITLES.values() if t in present},
        "Ratio": [_ratio_cell(row) for row in rows],
        "Of its limit": ["{:.0%} of {}".format(*row.share) if row.share else "" for row in rows],
        "Memory": [memory_cell(row.memory) for row in rows],
    }
    filled = {title: cells for title, cells in columns.items() if any(cells)}
    print_table(list(filled), list(zip(*filled.values(), strict=True)))
    if group.mean_target is None:
        return
    mean = statistics.geometric_mean(row.ratio for row in rows)
    line = f"{group.title}, geometric mean: {verdict(mean, group.mean_target)}"
    others = [row.ratio for row in rows if not row.is_at_limit]
    if 0 < len(others) < len(rows):
        mean = statistics.geometric_mean(others)
        line += f"; without the rows at their limit: {verdict(mean, group.mean_target)}"
    print(f"{line}\n")


def print_summary() -> None:
    for group in Group:
        if rows := rows_of(group):
            _print_group(group, rows)
