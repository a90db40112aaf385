"""Publishing the presenter's status. A thread writes it, so a slow disk delays no frame."""

import io
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import override

from experiment.console.monitor import SCANNER_EARLY_ALARM, RunMonitor
from experiment.core.thresholds import EARLY_PULSE_WINDOW_S
from experiment.engine.backend import Backend, RunStoppedError
from experiment.engine.runner import Runner
from experiment.log.findings import Finding
from experiment.planning.request import RunRequest
from experiment.presenter.channel import IPCChannel, PresenterCommand, PresenterStatus, Severity
from stimuli.shapes import list_visible_shapes

REPORT_INTERVAL_S = 0.2
MAX_LINE_COUNT = 30


class StatusReporter(io.TextIOBase):
    """A thread that writes `PresenterStatus` to the channel and relays the GUI's stop signal.

    While a command executes, it also replaces stdout, so that printed lines appear in the GUI.
    """

    def __init__(self, channel: IPCChannel) -> None:
        self.backend: Backend | None = None
        self.findings: list[Finding] = []
        self.error = ""
        self.is_scan = False  # whether the current command is a run in the scanner
        self.pending_run_count = 0  # runs of the current command that have not started
        self._request: RunRequest | None = None
        self._channel, self._command_number, self._is_busy = channel, 0, False
        self._lines: deque[str] = deque(maxlen=MAX_LINE_COUNT)
        self._monitor: RunMonitor | None = None
        self._status_changed = threading.Event()
        threading.Thread(target=self._publish_status_and_relay_stop_forever, daemon=True).start()

    @override
    def write(self, text: str) -> int:
        self._lines.extend(line.strip().replace("`", "") for line in text.splitlines() if line.strip())
        return len(text)

    @contextmanager
    def report_command_and_capture_stdout(self, command: PresenterCommand) -> Iterator[None]:
        """Report `command` as in progress, and capture stdout, while the `with` block executes."""
        self.findings, self.error, self._monitor = [], "", None
        self._lines.clear()
        self._request, self.is_scan, self.pending_run_count = command.request, False, 1
        self._is_busy, self._command_number = True, command.number
        self._status_changed.set()
        try:
            with redirect_stdout(self):
                yield
        finally:
            self._is_busy, self._monitor = False, None
            self._status_changed.set()

    @contextmanager
    def report_run_progress(self, runner: Runner) -> Iterator[None]:
        """Report the progress and alarms of `runner` while the `with` block executes."""
        self._monitor = RunMonitor(runner)
        self.pending_run_count -= 1
        self._lines.clear()
        self._status_changed.set()
        try:
            yield
        finally:
            self._monitor = None

    def poll_monitor_and_build_status(self) -> PresenterStatus:
        """Build a snapshot of the current command, its run and the displayed scene."""
        # The command number is read first and assigned last, so a new command never appears finished.
        command_number, is_busy = self._command_number, self._is_busy
        monitor, backend = self._monitor, self.backend
        if monitor:
            self._lines.extend(monitor.update_alarms_and_get_new_messages())
        headline, severity = (
            self._select_run_headline_and_severity(monitor)
            if monitor
            else self._select_non_run_headline_and_severity()
        )
        return PresenterStatus.model_construct(
            time=time.time(),
            command_number=command_number,
            busy=is_busy,
            headline=headline,
            severity=severity,
            counters=monitor.format_progress_counters() if monitor else {},
            alarms=tuple(monitor.alarms.values()) if monitor else (),
            lines=tuple(self._lines.copy()),
            scene=tuple(
                (type(shape).__name__, shape) for shape in list_visible_shapes(backend.display.last_scene)
            )
            if backend
            else (),
            font=backend.site.font if backend else "",
            findings=tuple(self.findings),
            error=self.error,
        )

    def _publish_status_and_relay_stop_forever(self) -> None:
        while True:
            self._status_changed.wait(REPORT_INTERVAL_S)
            self._status_changed.clear()
            if (
                self._is_busy
                and self.backend
                and self._channel.consume_signal_file(f"stop-{self._command_number}")
            ):
                self.backend.pending_stop = RunStoppedError("aborted", "stopped from the operator's window")
            # The disk may be full or, on Windows, the file open for reading. The next write may succeed.
            with suppress(Exception):
                self._channel.write_latest_message(self.poll_monitor_and_build_status())

    def _select_run_headline_and_severity(self, monitor: RunMonitor) -> tuple[str, Severity]:
        """Select the headline during a run. Its main job is to say whether the scanner should be running."""
        progress, end_record = monitor.progress, monitor.progress.end_record
        if self.is_scan and not end_record:
            if monitor.has_reported_early_scanner_start:
                return "too early: have the scanner stopped, and click on Stop", "fail"
            if SCANNER_EARLY_ALARM in monitor.alarms:
                return "the task is not ready: have the scanner stopped", "fail"
        if progress.time_zero is None and progress.armed_time is not None:
            return "start the scanner now", "pass"
        if progress.is_counting_final_pulses and end_record and end_record.status != "completed":
            return "stopped: have the scanner stopped too", "warn"
        return (
            monitor.format_phase_or_time_remaining(),
            "warn" if self.is_scan and progress.time_zero is None else "plain",
        )

    def _select_non_run_headline_and_severity(self) -> tuple[str, Severity]:
        """Select the headline outside a run: during the check or the instructions, or after the last run."""
        if self.is_scan and self.pending_run_count and self._has_recent_pulse():
            return "the task is not ready: have the scanner stopped", "fail"
        if not self._request:
            return "checking", "plain"
        if not self.pending_run_count:
            return "the run is over", "plain"
        if self.is_scan:
            return "instructions: do not start the scanner yet", "warn"
        return "instructions", "plain"

    def _has_recent_pulse(self) -> bool:
        backend = self.backend
        return backend is not None and any(
            event.logged_kind == "pulse" and backend.get_time() - event.time < EARLY_PULSE_WINDOW_S
            for event in backend.unlogged_events[-50:]
        )
