"""The profiler's life: steps, the schedule, and handing over what was recorded."""

import contextlib
import dataclasses
import datetime
import enum
import os
import platform
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from sculler import _core
from sculler.framework import _reading
from sculler.profiler._events import RecordEvent, TracerEventType
from sculler.profiler._result import CATEGORIES, Event, ProfilerResult
from sculler.profiler._schedule import ProfilerState, Scheduler, as_scheduler
from sculler.profiler._summary import SortedKeys, SummaryView, summarize

# A DataLoader's workers have nobody to hand their events to.
os.register_at_fork(after_in_child=_core.abandon_recording)


class ProfilerTarget(enum.Enum):
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM_DEVICE = 3


def export_chrome_tracing(
    dir_name: str, worker_name: str | None = None
) -> Callable[["Profiler"], None]:
    """An `on_trace_ready` that writes each trace to a new file in `dir_name`."""

    def export(profiler: Profiler) -> None:
        worker = worker_name or f"host_{platform.node()}pid_{os.getpid()}"
        now = datetime.datetime.now().strftime("%Y_%m_%d_%H_%M_%S_%f")
        profiler.export(os.path.join(dir_name, f"{worker}_time_{now}.paddle_trace.json"))

    return export


@dataclasses.dataclass
class _Costs:
    """Of the steps since the last `step_info`, in seconds."""

    steps: int = 0
    samples: int | None = None
    batch: float = 0
    reader: float = 0


class Profiler:
    """Records ops, gradients, the steps of compiled graphs and `RecordEvent`s, on all threads."""

    def __init__(
        self,
        *,
        targets: Iterable[ProfilerTarget] | None = None,
        scheduler: Scheduler | tuple[int, int] | None = None,
        on_trace_ready: Callable[["Profiler"], None] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        timer_only: bool = False,
        emit_nvtx: bool = False,
        custom_device_types: Sequence[str] = (),
        with_flops: bool = False,
    ) -> None:
        lacking = [str(t) for t in map(ProfilerTarget, targets or ()) if t != ProfilerTarget.CPU]
        asked = {
            "profile_memory": profile_memory,
            "emit_nvtx": emit_nvtx,
            "custom_device_types": custom_device_types,
        }
        lacking += [name for name, value in asked.items() if value]
        if lacking:
            warnings.warn(
                f"Profiler: only time on the CPU is recorded; {', '.join(lacking)} adds nothing",
                stacklevel=2,
            )
        self.targets = {ProfilerTarget.CPU}
        self.scheduler = as_scheduler(scheduler)
        self.on_trace_ready = on_trace_ready or export_chrome_tracing("./profiler_log/")
        self.record_shapes = record_shapes
        self.with_flops = with_flops
        self.timer_only = timer_only
        self.step_num = 0
        self.current_state = self._scheduled_state()
        self.profiler_result: ProfilerResult | None = None
        self._thread: int | None = None  # the one that started it, while it runs
        self._step_scope: _core.ProfilerScope | None = None  # while it records
        self._step_start = 0.0
        self._step_reader = 0.0
        self._costs = _Costs()

    def __enter__(self) -> "Profiler":
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        if self._thread is not None:
            raise RuntimeError("Profiler.start: it has started already")
        self._begin_step()
        self._thread = threading.get_ident()
        _reading.watchers.append(self._watch_reading)

    def stop(self) -> None:
        if self._thread is None:
            return
        self._thread = None
        _reading.watchers.remove(self._watch_reading)
        self._hand_over()

    def step(self, num_samples: int | None = None) -> None:
        """Ends an iteration, which handled `num_samples`, and begins the next."""
        if self._thread is None:
            raise RuntimeError("Profiler.step: call start() first")
        self._costs.steps += 1
        self._costs.batch += time.perf_counter() - self._step_start
        self._costs.reader += self._step_reader
        if num_samples is not None:
            self._costs.samples = (self._costs.samples or 0) + int(num_samples)
        if self._step_scope is not None:
            self._step_scope.close()
        ended = self.current_state
        self.step_num += 1
        self.current_state = self._scheduled_state()
        if ended == ProfilerState.RECORD_AND_RETURN or not self._should_record():
            self._hand_over()
        if self._thread is not None:  # `on_trace_ready` may have stopped it
            self._begin_step()

    def step_info(self, unit: str | None = None) -> str:
        """The mean costs and the throughput of the steps since the last call."""
        costs, self._costs = self._costs, _Costs()
        if not costs.steps:
            return ""
        reader = f" reader_cost: {costs.reader / costs.steps:.5f} s" if costs.reader else ""
        count, unit = (
            (costs.steps, "steps") if costs.samples is None else (costs.samples, unit or "samples")
        )
        batch = f" batch_cost: {costs.batch / costs.steps:.5f} s"
        return f"{reader}{batch} ips: {count / costs.batch:.3f} {unit}/s"

    def export(self, path: str = "", format: str = "json") -> None:
        """Writes the last finished recording, if there is one, as a Chrome trace."""
        if self.profiler_result is not None:
            self.profiler_result.save(path, format)

    def summary(
        self,
        sorted_by: SortedKeys = SortedKeys.CPUTotal,
        op_detail: bool = True,
        thread_sep: bool = False,
        time_unit: Literal["s", "ms", "us", "ns"] = "ms",
        views: SummaryView | list[SummaryView] | None = None,
    ) -> None:
        """Prints the tables of the last finished recording, if there is one."""
        if self.profiler_result is not None:
            print(
                summarize(self.profiler_result, sorted_by, op_detail, thread_sep, time_unit, views)
            )

    def _scheduled_state(self) -> ProfilerState:
        return ProfilerState(self.scheduler(self.step_num))

    def _should_record(self) -> bool:
        recording = (ProfilerState.RECORD, ProfilerState.RECORD_AND_RETURN)
        return not self.timer_only and self.current_state in recording

    def _begin_step(self) -> None:
        if self._should_record():
            if self._step_scope is None:
                _core.start_recording(bool(self.record_shapes), bool(self.with_flops))
            self._step_scope = _core.ProfilerScope(f"ProfileStep#{self.step_num}", True)
        self._step_reader = 0.0
        self._step_start = time.perf_counter()

    def _hand_over(self) -> None:
        if self._step_scope is None:
            return
        self._step_scope.close()
        self._step_scope = None
        records, dropped = _core.stop_recording()
        origin = min((record[3] for record in records), default=0)
        events = [
            Event(name, CATEGORIES[category], thread, start - origin, end - origin, shapes, *work)
            for name, category, thread, start, end, shapes, *work in records
        ]
        self.profiler_result = ProfilerResult(events, dropped)
        self.on_trace_ready(self)

    @contextlib.contextmanager
    def _watch_reading(self) -> Iterator[None]:
        start = time.perf_counter()
        with RecordEvent("Dataloader", TracerEventType.Dataloader):
            yield
        if threading.get_ident() == self._thread:
            self._step_reader += time.perf_counter() - start
