"""Recorders that send markers over a serial port, a parallel port or the Lab Streaming Layer (LSL)."""

import math
import platform
import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import override

from experiment.core.task import Task
from experiment.devices.recorders.interface import AttemptInfo
from experiment.devices.serial_ports import open_or_share_serial_port
from experiment.engine.events import RunEvent
from experiment.engine.runner import find_condition_column
from params.errors import InputError
from params.site import Site
from params.task_registry import TASK_NAMES

MARKER_CODES = {"start": 1} | {
    screen: code
    for task_name in TASK_NAMES
    for screen, code in Task.for_task(task_name).logged_screens.items()
}
# The further codes of `markers = "detailed"`.
PRESS_CODES = {"left": 21, "right": 22}
PULSE_CODE = 30
FIRST_CONDITION_CODE = 41
RUN_CODE_BASE, RUN_CODE_MODULUS = 50, 50
TRIAL_CODE_BASE, TRIAL_CODE_MODULUS = 100, 100
MIN_PULSE_CODE_INTERVAL_S = 0.1  # slice pulses can come faster than the lines can carry codes

CODE_DURATION_S = 0.01  # how long a code is held before a zero resets the lines
IDLE_CODE = 0xFF
FLUSH_TIMEOUT_S = 1.0  # how long `stop` waits for queued detailed codes
LSL_STREAM_NAME = "risklearn"
LSL_LINGER_S = 0.25  # closing an outlet discards the samples that it has not yet sent

type CodeWriter = Callable[[int], object]


def get_basic_marker(event: RunEvent) -> str | None:
    """Return the text of `event` under `markers = "basic"`, or None if that setting omits it."""
    return "start" if event.kind == "start" else event.screen


class CodeRecorder(ABC):
    """A recorder that signals events as one-byte codes on eight lines.

    A basic code is written at once, even over another, so detailed codes never delay an onset's marker.
    """

    def __init__(self, site: Site) -> None:
        self._site, self._stack = site, ExitStack()
        self._lock, self._free_time = threading.Lock(), 0.0  # when the lines can take a detailed code
        self._last_trial: int | None = None
        self._last_pulse_time = -math.inf
        self._detailed_codes: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._detail_thread = threading.Thread(target=self._send_detailed_codes_until_stop, daemon=True)

    @abstractmethod
    def _open_port(self) -> AbstractContextManager[CodeWriter]:
        """Open the port with all lines low, and yield the function that sets them."""

    def prepare(self, attempt: AttemptInfo) -> None:
        """Open the port."""
        self._attempt, self._write_code = attempt, self._stack.enter_context(self._open_port())
        self._detail_thread.start()

    def start(self) -> None:
        """Send the run's code, if markers are detailed."""
        self._queue_detailed_code(RUN_CODE_BASE + self._attempt.run % RUN_CODE_MODULUS)

    def event(self, event: RunEvent) -> None:
        """Send the codes of `event`."""
        if marker := get_basic_marker(event):
            self._send_code(MARKER_CODES[marker], is_urgent=True)
        if event.screen and event.trial and event.trial != self._last_trial:
            self._last_trial = event.trial
            self._queue_detailed_code(TRIAL_CODE_BASE + event.trial % TRIAL_CODE_MODULUS)
            if event.condition and (column := find_condition_column(Task.for_task(self._attempt.task))):
                self._queue_detailed_code(FIRST_CONDITION_CODE + column.levels.index(event.condition))
        elif event.side:
            self._queue_detailed_code(PRESS_CODES[event.side])
        elif event.kind == "pulse" and event.time - self._last_pulse_time >= MIN_PULSE_CODE_INTERVAL_S:
            self._last_pulse_time = event.time
            self._queue_detailed_code(PULSE_CODE)

    def stop(self) -> None:
        """Send any queued codes, and close the port."""
        self._detailed_codes.put(None)
        self._detail_thread.join(FLUSH_TIMEOUT_S)
        self._stack.close()

    def _queue_detailed_code(self, code: int) -> None:
        if self._site.markers == "detailed":
            self._detailed_codes.put(code)

    def _send_detailed_codes_until_stop(self) -> None:
        while code := self._detailed_codes.get():
            with suppress(Exception):  # a port's error is reported when it hits the next basic code
                self._send_code(code, is_urgent=False)

    def _send_code(self, code: int, is_urgent: bool) -> None:
        while True:
            with self._lock:
                if is_urgent or time.perf_counter() >= self._free_time:
                    self._write_code(code)
                    free_time = self._free_time = time.perf_counter() + 2 * CODE_DURATION_S
                    break
            time.sleep(max(0, self._free_time - time.perf_counter()))
        time.sleep(CODE_DURATION_S)
        with self._lock:
            if self._free_time == free_time:  # otherwise a basic code has replaced this one
                self._write_code(0)


class SerialRecorder(CodeRecorder):
    """Codes on the site's `serial_port`."""

    @override
    @contextmanager
    def _open_port(self) -> Iterator[CodeWriter]:
        # Brain Products' TriggerBox idles at `IDLE_CODE`, from which the first code would be misread.
        with open_or_share_serial_port("serial_port", self._site.serial_port, self._site.serial_baud) as port:
            port.write(b"\0")
            time.sleep(CODE_DURATION_S)
            yield lambda code: port.write(bytes([code]))
            time.sleep(CODE_DURATION_S)
            port.write(bytes([IDLE_CODE]))
            time.sleep(CODE_DURATION_S)


class ParallelRecorder(CodeRecorder):
    """Codes on the site's `parallel_port`, through PsychoPy."""

    @override
    @contextmanager
    def _open_port(self) -> Iterator[CodeWriter]:
        from psychopy import parallel

        try:
            ports = [parallel.ParallelPort(address=self._site.parallel_port)]
            ports[0].setData(0)
        except Exception as error:  # each driver raises its own; without one, `ParallelPort` is None
            raise InputError(
                f"Site profile: `parallel_port` = {self._site.parallel_port!r} cannot be opened ({error}). "
                "It needs the InpOut driver on Windows, or pyparallel and access to the device on Linux. "
                'Or set `parallel_port = ""`.'
            ) from None
        yield lambda code: ports[0].setData(code)
        ports.clear()  # PsychoPy releases a port only when its object is deleted


class LSLRecorder:
    """Text markers on an LSL stream, each with the time of its event."""

    def __init__(self, site: Site) -> None:
        self._is_detailed, self._is_started = site.markers == "detailed", False

    def prepare(self, attempt: AttemptInfo) -> None:
        """Publish the stream."""
        try:
            import pylsl

            # A stable source ID lets a receiver reconnect to the stream in the next run.
            self._outlet = pylsl.StreamOutlet(
                pylsl.StreamInfo(
                    LSL_STREAM_NAME, "Markers", 1, 0, "string", f"{LSL_STREAM_NAME}@{platform.node()}"
                )
            )
        except (ImportError, RuntimeError) as error:
            raise InputError(
                f"Site profile: `lsl` = true, but no stream could be opened ({error}). It needs the `lsl` "
                "extra, which `python launch.py` installs. Or set `lsl = false`."
            ) from None
        self._attempt, self._get_lsl_time = attempt, pylsl.local_clock

    def start(self) -> None:
        """Identify the attempt, if markers are detailed."""
        attempt, self._is_started = self._attempt, True
        if self._is_detailed:
            fields = f"id={attempt.attempt_id} task={attempt.task} mode={attempt.mode} run={attempt.run}"
            self._outlet.push_sample([f"event=attempt_start {fields}"])

    def event(self, event: RunEvent) -> None:
        """Send the text of `event`."""
        if text := event.format_fields() if self._is_detailed else get_basic_marker(event):
            self._outlet.push_sample([text], event.time + self._get_lsl_time() - time.perf_counter())

    def stop(self) -> None:
        """Close the stream."""
        if self._is_detailed and self._is_started:
            self._outlet.push_sample([f"event=attempt_end id={self._attempt.attempt_id}"])
        time.sleep(LSL_LINGER_S)
        del self._outlet
