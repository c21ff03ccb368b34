"""`Config.enable_profile`."""

import contextlib
import threading
import weakref
from collections.abc import Iterator

from sculler.profiler import Profiler, SortedKeys, SummaryView
from sculler.profiler._result import ProfilerResult
from sculler.profiler._summary import summarize

_MAX_EVENTS = 200_000
_recording = threading.RLock()  # the process has one recorder


class Profile:
    """The events of a predictor's first runs. Their table is printed when this is freed."""

    def __init__(self) -> None:
        self._runs: list[ProfilerResult] = []
        self._event_count = 0
        weakref.finalize(self, _report, self._runs)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        if self._event_count >= _MAX_EVENTS:
            yield
            return
        with _recording:
            with Profiler(on_trace_ready=lambda _: None) as profiler:
                yield
            assert profiler.profiler_result is not None
            self._runs.append(profiler.profiler_result)
            self._event_count += len(profiler.profiler_result.events)


def _report(runs: list[ProfilerResult]) -> None:
    events, clock = [], 0
    for run in runs:  # each has its own origin of time
        events += [
            each._replace(start_ns=each.start_ns + clock, end_ns=each.end_ns + clock)
            for each in run.events
        ]
        clock += max(each.end_ns for each in run.events)
    views = [SummaryView.ModelView, SummaryView.OperatorView]
    if events:
        print(summarize(ProfilerResult(events, 0), SortedKeys.CPUTotal, False, False, "ms", views))
