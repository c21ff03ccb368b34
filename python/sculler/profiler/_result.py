"""What a profiler recorded, and its file: Chrome's trace event format."""

import dataclasses
import json
import os
import pathlib
from typing import Any, NamedTuple

# In the order of the core's categories.
CATEGORIES = ("Operator", "Gradient", "Compiled", "UserDefined", "ProfileStep")
_AMOUNTS = ("flops", "least_flops", "bytes")


class Event(NamedTuple):
    name: str
    category: str
    thread: int
    start_ns: int
    end_ns: int
    shapes: str
    # With `with_flops`, the event's own work, without that of the events inside it.
    flops: float = 0
    least_flops: float = 0
    bytes: float = 0


@dataclasses.dataclass
class ProfilerResult:
    events: list[Event]  # each before those inside it
    dropped: int = 0

    def __post_init__(self) -> None:
        self.events.sort(key=lambda event: (event.start_ns, -event.end_ns))

    def save(self, path: str | os.PathLike[str], format: str = "json") -> None:
        if format == "pb":
            raise NotImplementedError(
                "Sculler does not write Paddle's protobuf traces; use format='json', which "
                "load_profiler_result reads too"
            )
        if format != "json":
            raise ValueError(f"a trace's format must be 'json', not {format!r}")
        pid = os.getpid()
        pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, "w", encoding="utf-8") as file:
            file.write(
                f'{{"displayTimeUnit": "ms", "droppedEvents": {self.dropped}, "traceEvents": [\n'
            )
            json.dump(
                {"name": "process_name", "ph": "M", "pid": pid, "args": {"name": "Sculler"}}, file
            )
            file.writelines(",\n" + json.dumps(_to_record(event, pid)) for event in self.events)
            file.write("\n]}\n")


def _to_record(event: Event, pid: int) -> dict[str, Any]:
    return {
        "name": event.name,
        "cat": event.category,
        "ph": "X",
        "pid": pid,
        "tid": event.thread,
        "ts": event.start_ns / 1000,
        "dur": (event.end_ns - event.start_ns) / 1000,
        "args": {key: value for key in ("shapes", *_AMOUNTS) if (value := getattr(event, key))},
    }


def _from_record(record: dict[str, Any]) -> Event:
    start = round(float(record["ts"]) * 1000)
    end = start + round(float(record["dur"]) * 1000)
    name, category, args = str(record["name"]), str(record["cat"]), record.get("args", {})
    shapes, amounts = str(args.get("shapes", "")), [float(args.get(key, 0)) for key in _AMOUNTS]
    return Event(name, category, int(record["tid"]), start, end, shapes, *amounts)


def load_profiler_result(filename: str | os.PathLike[str]) -> ProfilerResult:
    """Reads a trace that `Profiler.export` wrote."""
    data = pathlib.Path(filename).read_bytes()
    try:
        trace = json.loads(data)
        events = [_from_record(record) for record in trace["traceEvents"] if record["ph"] == "X"]
        return ProfilerResult(events, int(trace.get("droppedEvents", 0)))
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise ValueError(
            f"load_profiler_result: {filename} is not a trace that Sculler exported "
            f"({type(error).__name__}: {error})"
        ) from None
