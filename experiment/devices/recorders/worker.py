"""The thread that calls one recorder, and measures its delays and failures."""

import math
import queue
import threading
import time
from typing import Any

from experiment.devices.recorders.interface import HANG_TIMEOUT_S, STOP_TIMEOUT_S, Recorder
from experiment.devices.recorders.process import RecorderProcess, describe_error
from experiment.log.format import RecorderReport

DRAIN_TIMEOUT_S = 10.0  # events that are still queued this long after a run are dropped, so that `stop` runs


class RecorderWorker:
    """A queue of calls to `recorder`, which a daemon thread executes in order until `stop`."""

    def __init__(self, name: str, recorder: Recorder | RecorderProcess) -> None:
        self.name, self._recorder = name, recorder
        self.is_prepared = False
        self.last_result: Any = None
        self.last_error = ""  # empty if the latest call succeeded
        self._errors: dict[str, str] = {}  # the first of each method
        self._queue: queue.SimpleQueue[tuple[str, tuple[object, ...], float]] = queue.SimpleQueue()
        self._current_call: tuple[str, float] | None = None  # the method and its start time
        self._submitted_count = self._finished_count = self._event_count = self._delivered_count = 0
        self._max_delay_s, self._stop_request_time = 0.0, math.inf
        self._thread = threading.Thread(target=self._execute_calls_until_stop, daemon=True)
        self._thread.start()

    def submit_call(self, method: str, *arguments: object) -> None:
        """Queue a call of the recorder's `method`, without blocking."""
        now = time.perf_counter()
        self._submitted_count += 1
        if method == "event":
            self._event_count += 1
        elif method == "stop":
            self._stop_request_time = now
        self._queue.put((method, arguments, now))

    @property
    def is_idle(self) -> bool:
        """Whether every submitted call has returned."""
        return self._finished_count == self._submitted_count

    @property
    def is_failing(self) -> bool:
        """Whether the latest call failed, or the current one has lasted over `HANG_TIMEOUT_S`."""
        call = self._current_call
        return bool(self.last_error or (call and time.perf_counter() - call[1] > HANG_TIMEOUT_S))

    @property
    def is_stopping(self) -> bool:
        """Whether the recorder is prepared, and has neither finished its submitted `stop` nor timed out."""
        method, start_time = self._current_call or ("", math.inf)
        elapsed_s = time.perf_counter() - max(start_time, self._stop_request_time)
        timeout_s = STOP_TIMEOUT_S if method == "stop" else HANG_TIMEOUT_S
        return self.is_prepared and not self.is_idle and elapsed_s < timeout_s

    def close_and_build_report(self) -> RecorderReport:
        """Report on the calls so far, and kill the recorder's process if it does not exit by itself."""
        report = RecorderReport(
            name=self.name,
            event_count=self._event_count,
            lost_event_count=self._event_count - self._delivered_count,
            max_delay=round(self._max_delay_s, 4),
            errors=self._errors.copy(),
            unfinished_call=None if self.is_idle else (self._current_call or ("stop",))[0],
        )
        if isinstance(self._recorder, RecorderProcess):
            self._thread.join(1.0 if self.is_idle else 0)
            self._recorder.kill()
            self._thread.join(1.0)
        return report

    def _execute_calls_until_stop(self) -> None:
        method = ""
        while method != "stop":
            method, arguments, submit_time = self._queue.get()
            is_expired = method == "event" and time.perf_counter() > self._stop_request_time + DRAIN_TIMEOUT_S
            if (self.is_prepared or method == "prepare") and not is_expired:
                self._execute_call(method, arguments, submit_time)
            self._finished_count += 1
        if isinstance(self._recorder, RecorderProcess):
            self._recorder.close()

    def _execute_call(self, method: str, arguments: tuple[object, ...], submit_time: float) -> None:
        self._current_call = method, time.perf_counter()
        try:
            if isinstance(self._recorder, RecorderProcess):
                self.last_result = self._recorder.call_method(method, *arguments)
            else:
                self.last_result = getattr(self._recorder, method)(*arguments)
        except Exception as error:  # no driver error may end the scan
            self.last_error = describe_error(error)
            self._errors.setdefault(method, self.last_error)
        else:
            self.is_prepared, self.last_error = True, ""
            if method == "event":
                self._delivered_count += 1
                self._max_delay_s = max(self._max_delay_s, time.perf_counter() - submit_time)
        self._current_call = None
