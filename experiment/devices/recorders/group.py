"""The life cycle of a site's recorders during one attempt."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from experiment.devices.recorders.eyelink import EyeLinkRecorder, get_host_file_name
from experiment.devices.recorders.interface import PREPARE_TIMEOUT_S, AttemptInfo
from experiment.devices.recorders.markers import LSLRecorder, ParallelRecorder, SerialRecorder
from experiment.devices.recorders.process import RecorderProcess
from experiment.devices.recorders.worker import RecorderWorker
from experiment.engine.backend import Backend
from experiment.engine.blocking import run_blocking
from experiment.engine.events import RunEvent
from experiment.log.file_endings import RECORDER_LOG_ENDING
from experiment.log.format import EYETRACKER_NAME, RecorderLog
from experiment.log.writer import write_new_json_file
from params.errors import InputError
from stimuli.shapes import VIEWPORT_WIDTH

POLL_INTERVAL_S = 0.002
CALIBRATION_AREA_FRACTION = 0.85  # of the picture
MIN_CALIBRATION_AREA = 0.2  # of the window; the smallest that the tracker accepts
SAVING_NOTICE_DELAY_S = 1.0


class RecorderGroup:
    """The `EventSink` of one attempt. `workers` holds a thread for each recorder."""

    def __init__(self, attempt: AttemptInfo | None) -> None:
        self._attempt, self.is_started = attempt, False
        self.workers: list[RecorderWorker] = []
        self.eyetracker: RecorderWorker | None = None

    @property
    def names(self) -> list[str]:
        """The name of each recorder."""
        return [worker.name for worker in self.workers]

    @property
    def eyetracker_file(self) -> str | None:
        """The recording's name on the eye tracker's computer, if an eye tracker records."""
        return get_host_file_name(self._attempt.attempt_id) if self.eyetracker and self._attempt else None

    def start_recording(self) -> None:
        """Queue `start` for every recorder. Call this once the log is open."""
        self.is_started = True
        for worker in self.workers:
            worker.submit_call("start")

    def send_event(self, event: RunEvent) -> None:
        """Queue `event` for every recorder."""
        for worker in self.workers:
            worker.submit_call("event", event)

    def list_failing_recorders(self) -> list[str]:
        """Return the names of the recorders whose latest call failed or hangs."""
        return [worker.name for worker in self.workers if worker.is_failing]


@contextmanager
def open_recorders(backend: Backend, attempt: AttemptInfo | None) -> Iterator[RecorderGroup]:
    """Prepare the recorders of `backend.site`, yield them, and then stop them and log their reports.

    Without an `attempt`, only the eye tracker is opened, for a calibration. A recorder that cannot be
    prepared raises `InputError`.
    """
    group = RecorderGroup(attempt)
    try:
        _create_workers(group, backend, attempt)
        _prepare_workers_or_raise(group.workers, backend, attempt)
        yield group
    finally:
        for worker in group.workers:
            worker.submit_call("stop")
        try:
            _wait_until_stopped_or_interrupted(group.workers, backend)
        finally:
            reports = tuple(worker.close_and_build_report() for worker in group.workers)
            if attempt and reports and group.is_started:
                with suppress(OSError):  # QC reports the missing file
                    path = attempt.directory / f"{attempt.stem}_{RECORDER_LOG_ENDING}"
                    write_new_json_file(path, RecorderLog(reports=reports))


def _create_workers(group: RecorderGroup, backend: Backend, attempt: AttemptInfo | None) -> None:
    """Add a worker for each recorder. Only the marker outputs, which release the GIL, share this process."""
    site = backend.site
    # Practice precedes the calibration, and often takes place away from the tracker.
    if site.eyetracker == "eyelink" and not (attempt and attempt.mode == "practice"):
        process = RecorderProcess(
            f"{EyeLinkRecorder.__module__}:{EyeLinkRecorder.__name__}",
            site.eyetracker_address,
            backend.get_window_geometry()[:2],
            _compute_calibration_area(backend),
        )
        group.eyetracker = RecorderWorker(EYETRACKER_NAME, process)
        group.workers.append(group.eyetracker)
    if not attempt:
        return
    outputs = (
        ("serial", site.serial_port, SerialRecorder),
        ("parallel", site.parallel_port, ParallelRecorder),
        ("LSL", site.lsl, LSLRecorder),
    )
    group.workers += [RecorderWorker(name, create(site)) for name, setting, create in outputs if setting]
    for class_path in site.recorders:
        group.workers.append(RecorderWorker(class_path.rpartition(":")[2], RecorderProcess(class_path)))


def _compute_calibration_area(backend: Backend) -> tuple[float, float]:
    """Return the fractions of the window that targets may span, as the tracker centres them in it."""
    width, height, viewport_height = backend.get_window_geometry()
    x_offset, y_offset = (abs(offset) * height for offset in backend.site.offset)
    x_span = CALIBRATION_AREA_FRACTION * (viewport_height * VIEWPORT_WIDTH - 2 * x_offset)
    y_span = CALIBRATION_AREA_FRACTION * (viewport_height - 2 * y_offset)
    return max(MIN_CALIBRATION_AREA, x_span / width), max(MIN_CALIBRATION_AREA, y_span / height)


def _prepare_workers_or_raise(
    workers: list[RecorderWorker], backend: Backend, attempt: AttemptInfo | None
) -> None:
    deadline = time.perf_counter() + PREPARE_TIMEOUT_S
    for worker in workers:
        worker.submit_call("prepare", attempt)
    _show_frames_while(
        backend, lambda: time.perf_counter() < deadline and not all(worker.is_idle for worker in workers)
    )
    if workers:
        backend.raise_if_stopped()
    for worker in workers:
        if not worker.is_prepared:
            cause = worker.last_error or f"`prepare` did not return within {PREPARE_TIMEOUT_S:g} s"
            raise InputError(f"The {worker.name} recorder is not ready: {cause.rstrip('.')}.")


def _wait_until_stopped_or_interrupted(workers: list[RecorderWorker], backend: Backend) -> None:
    """Wait for the recorders to save. Only a stop later than the one that ended the run interrupts that."""
    earlier_stop, backend.pending_stop = backend.pending_stop, None
    notice_time = time.perf_counter() + SAVING_NOTICE_DELAY_S

    def is_stopping() -> bool:
        return any(worker.is_stopping for worker in workers)

    try:
        _show_frames_while(backend, lambda: is_stopping() and time.perf_counter() < notice_time)
        if is_stopping():
            with suppress(OSError):  # the terminal may be gone
                names = ", ".join(worker.name for worker in workers if worker.is_stopping)
                print(
                    f"Waiting for {names} to save. {backend.site.abort_keys[0]} twice gives up.", flush=True
                )
        _show_frames_while(backend, is_stopping)
    finally:
        backend.pending_stop = backend.pending_stop or earlier_stop


def _show_frames_while(backend: Backend, condition: Callable[[], bool]) -> None:
    """Keep the window responsive while `condition` holds and no stop is pending."""
    while condition() and not backend.pending_stop:
        time.sleep(POLL_INTERVAL_S)
        if not backend.display.is_closed:
            run_blocking(backend.flip((), backend.display.predict_next_flip(), False))
        backend.poll_events_and_update_key_state()
