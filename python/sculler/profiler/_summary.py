"""The tables of `Profiler.summary`."""

import collections
import dataclasses
import enum
import statistics
from collections.abc import Callable, Iterable, Sequence

from sculler.profiler._result import CATEGORIES, Event, ProfilerResult


class SortedKeys(enum.Enum):
    CPUTotal = 0
    CPUAvg = 1
    CPUMax = 2
    CPUMin = 3
    GPUTotal = 4
    GPUAvg = 5
    GPUMax = 6
    GPUMin = 7


class SummaryView(enum.Enum):
    DeviceView = 0
    OverView = 1
    ModelView = 2
    DistributedView = 3
    KernelView = 4
    OperatorView = 5
    MemoryView = 6
    MemoryManipulationView = 7
    UDFView = 8


_NANOSECONDS = {"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1}
_STATISTICS: tuple[Callable[[list[int]], float], ...] = (sum, statistics.fmean, max, min)
_OPERATORS = ("Operator", "Gradient", "Compiled")


@dataclasses.dataclass
class _Row:
    times: list[int] = dataclasses.field(default_factory=list)
    own: int = 0  # less the events inside
    flops: float = 0
    bytes: float = 0


_Timed = tuple[Event, int]


def with_own_times(events: Sequence[Event]) -> list[_Timed]:
    """Spans from `begin` to `end` need not nest, so each moment goes to the latest open event."""
    own = [0] * len(events)
    stacks: dict[int, list[int]] = collections.defaultdict(list)
    clocks: dict[int, int] = {}

    def advance(thread: int, now: int) -> None:
        stack, clock = stacks[thread], clocks.get(thread, now)
        while stack and clock < now:
            end = events[stack[-1]].end_ns
            own[stack[-1]] += max(min(end, now) - clock, 0)
            clock = max(clock, min(end, now))
            if end <= now:
                stack.pop()
        clocks[thread] = now

    for index, event in enumerate(events):
        advance(event.thread, event.start_ns)
        stacks[event.thread].append(index)
    last = max((event.end_ns for event in events), default=0)
    for thread in stacks:
        advance(thread, last)
    return list(zip(events, own, strict=True))


def _rows(timed: Iterable[_Timed], key: Callable[[Event], str]) -> dict[str, _Row]:
    rows: dict[str, _Row] = collections.defaultdict(_Row)
    for event, own in timed:
        row = rows[key(event)]
        row.times.append(event.end_ns - event.start_ns)
        row.own += own
        row.flops += event.flops
        row.bytes += event.bytes
    return rows


def own_times_by_operator(result: ProfilerResult) -> dict[str, tuple[int, int]]:
    """Each operator's calls, and its nanoseconds less those of the events inside it."""
    timed = (pair for pair in with_own_times(result.events) if pair[0].category in _OPERATORS)
    rows = _rows(timed, lambda event: event.name)
    return {name: (len(row.times), row.own) for name, row in rows.items()}


def _table(title: str, cells: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells
    ]
    return "\n".join([title, lines[0], "-" * len(lines[0]), *lines[1:], ""])


def _label(event: Event) -> str:
    return f"{event.name} (compiled)" if event.category == "Compiled" else event.name


class _Tables:
    """Those of one thread, or of all."""

    def __init__(self, timed: list[_Timed], sorted_by: SortedKeys, unit: str, suffix: str) -> None:
        self._timed = timed
        self._statistic = _STATISTICS[sorted_by.value % len(_STATISTICS)]
        self._scale = _NANOSECONDS[unit]
        self._suffix = f" ({unit}{suffix})"
        self._whole = max(sum(own for _, own in timed), 1)

    def _time(self, nanoseconds: float) -> str:
        return f"{nanoseconds / self._scale:.3f}"

    def _own(self, row: _Row) -> list[str]:
        return [self._time(row.own), f"{100 * row.own / self._whole:.1f}"]

    def _cells(self, name: str, row: _Row, with_rates: bool) -> list[str]:
        amounts = (row.flops, row.bytes) if with_rates else ()
        rates = [f"{amount / max(row.own, 1):.1f}" if amount else "" for amount in amounts]
        times = [self._time(statistic(row.times)) for statistic in _STATISTICS]
        return [name, str(len(row.times)), *times, *self._own(row), *rates]

    def _sorted(self, rows: dict[str, _Row]) -> list[tuple[str, _Row]]:
        sign = 1 if self._statistic is min else -1
        return sorted(rows.items(), key=lambda item: sign * self._statistic(item[1].times))

    def overview(self) -> str:
        rows = _rows(self._timed, lambda event: event.category)
        cells = [[c, str(len(rows[c].times)), *self._own(rows[c])] for c in CATEGORIES if c in rows]
        return _table(
            "Overview Summary" + self._suffix, [["Kind", "Calls", "Self", "Self %"], *cells]
        )

    def by_name(
        self, title: str, categories: Sequence[str], label: Callable[[Event], str], by_shapes: bool
    ) -> str:
        chosen = [pair for pair in self._timed if pair[0].category in categories]
        with_shapes = collections.defaultdict(list)
        for pair in chosen:
            if by_shapes and pair[0].shapes:
                with_shapes[label(pair[0])].append(pair)
        with_rates = any(event.bytes for event, _ in chosen)
        rates = ["GFLOP/s", "GB/s"] if with_rates else []
        cells = [["Name", "Calls", "Total", "Avg", "Max", "Min", "Self", "Self %", *rates]]
        for name, row in self._sorted(_rows(chosen, label)):
            cells.append(self._cells(name, row, with_rates))
            for shapes, part in self._sorted(_rows(with_shapes[name], lambda event: event.shapes)):
                cells.append(self._cells("  " + _shortened(shapes), part, with_rates))
        return _table(title + self._suffix, cells) if chosen else ""


def _shortened(text: str, width: int = 72) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def summarize(
    result: ProfilerResult,
    sorted_by: SortedKeys,
    op_detail: bool,
    thread_sep: bool,
    time_unit: str,
    views: SummaryView | list[SummaryView] | None,
) -> str:
    if time_unit not in _NANOSECONDS:
        raise ValueError(f"summary: time_unit must be 's', 'ms', 'us' or 'ns', not {time_unit!r}")
    if views is None:
        views = list(SummaryView)
    wanted = set(map(SummaryView, [views] if isinstance(views, SummaryView) else views))
    groups = collections.defaultdict(list)
    for pair in with_own_times(result.events):
        groups[f", thread {pair[0].thread}" if thread_sep else ""].append(pair)
    parts = []
    for suffix, timed in groups.items():
        tables = _Tables(timed, SortedKeys(sorted_by), time_unit, suffix)
        if SummaryView.OverView in wanted:
            parts.append(tables.overview())
        if SummaryView.ModelView in wanted:
            parts.append(
                tables.by_name("Model Summary", ["ProfileStep"], lambda e: e.category, False)
            )
        if SummaryView.OperatorView in wanted:
            parts.append(tables.by_name("Operator Summary", _OPERATORS, _label, op_detail))
        if SummaryView.UDFView in wanted:
            parts.append(tables.by_name("UserDefined Summary", ["UserDefined"], _label, False))
    if result.dropped:
        parts.append(f"{result.dropped} later events were dropped; record fewer steps.")
    return "\n".join(filter(None, parts))
