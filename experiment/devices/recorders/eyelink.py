"""The EyeLink recorder, on SR Research's pylink.

It runs in a child process, because pylink changes its thread's priority and need not release the GIL.
"""

import os
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any

from experiment.devices.recorders.interface import AttemptInfo
from experiment.engine.events import RunEvent
from experiment.log.file_endings import EYETRACKER_ENDING
from params.errors import InputError

HOST_NAME_LENGTH = 8  # the longest name that every Host PC accepts
SETTLE_DURATION_S = 0.1  # keeps the first and last message inside the recording block
CALIBRATION_POLL_INTERVAL_S = 0.01
BEEP_OUTCOMES = {0: True, -1: False}  # pylink's CAL_GOOD_BEEP and CAL_ERR_BEEP
# The participant sees only targets. The camera image stays on the Host PC.
IGNORED_DISPLAY_CALLBACKS = (
    *("record_abort_hide", "image_title", "draw_image_line", "set_image_palette", "exit_image_display"),
    *("alert_printf", "draw_line", "draw_lozenge", "get_mouse_state"),
)
CLEARING_DISPLAY_CALLBACKS = (
    "setup_cal_display",
    "exit_cal_display",
    "clear_cal_display",
    "erase_cal_target",
)

type Target = tuple[float, float] | None  # in pixels from the top left, as the participant sees the screen


def get_host_file_name(attempt_id: str) -> str:
    """Return the name of an attempt's recording on the Host PC. It is random, and so names nobody."""
    return f"{attempt_id[:HOST_NAME_LENGTH]}.edf"


def _raise_on_error_code(function_name: str, code: int | None) -> None:
    if code:
        raise InputError(f"pylink's {function_name} returned error code {code}")


class EyeLinkRecorder:
    """A recording of one attempt on the tracker at `address`, which is copied beside the log at the end.

    `calibration_area` is the centred fraction of the window's width and height that targets may span.
    """

    def __init__(
        self, address: str, window_size_px: tuple[int, int], calibration_area: tuple[float, float]
    ) -> None:
        try:
            import pylink

            self._pylink, self._tracker = pylink, pylink.EyeLink(address)
        except (ImportError, AttributeError) as error:  # an unrelated package is also named pylink
            raise InputError(
                f'Site profile: `eyetracker` = "eyelink" needs SR Research\'s pylink ({error}). '
                "docs/how-to/eye-tracker.md says how to install it."
            ) from None
        except RuntimeError as error:
            raise InputError(
                f"no tracker answers at `eyetracker_address` = {address!r} ({error}). Start the Host PC, and "
                'check its cable. To go without it, set `eyetracker = "none"` in the site profile.'
            ) from None
        self._coordinates = f"0 0 {window_size_px[0] - 1} {window_size_px[1] - 1}"
        self._calibration_area, self._is_started = calibration_area, False
        self._last_trial: int | None = None

    def prepare(self, attempt: AttemptInfo | None) -> None:
        """Configure the tracker, and open the attempt's file on it. A calibration alone has no `attempt`."""
        self._attempt, tracker = attempt, self._tracker
        tracker.setOfflineMode()
        tracker.sendCommand(f"screen_pixel_coords = {self._coordinates}")
        if attempt:
            _raise_on_error_code("openDataFile", tracker.openDataFile(get_host_file_name(attempt.attempt_id)))

    def calibrate(self, show_target: Callable[[Target], bool]) -> bool | None:
        """Run the Host PC's setup mode until the operator leaves it, or `show_target` returns False.

        Return whether the last calibration or validation succeeded, or None if there was none.
        """
        tracker, target, outcome = self._tracker, None, None

        def set_target(_display: object, *position: float) -> None:
            nonlocal target
            target = (position[0], position[1]) if position else None

        def record_outcome(_display: object, beep: int) -> None:
            nonlocal outcome
            outcome = BEEP_OUTCOMES.get(beep, outcome)

        def publish_target(_display: object) -> None:  # pylink polls this for keys, and never gets one
            if not show_target(target):
                tracker.exitCalibration()
            time.sleep(CALIBRATION_POLL_INTERVAL_S)

        callbacks: dict[str, Any] = {
            **dict.fromkeys(IGNORED_DISPLAY_CALLBACKS, lambda *_: None),
            **dict.fromkeys((*CLEARING_DISPLAY_CALLBACKS, "draw_cal_target"), set_target),
            "setup_image_display": lambda *_: 1,
            "play_beep": record_outcome,
            "get_input_key": publish_target,
        }
        for name in ("calibration", "validation"):
            tracker.sendCommand("{}_area_proportion = {:.2f} {:.2f}".format(name, *self._calibration_area))
        tracker.sendCommand("calibration_type = HV9")  # this also recomputes the targets' positions
        self._pylink.openGraphicsEx(type("TargetDisplay", (self._pylink.EyeLinkCustomDisplay,), callbacks)())
        tracker.doTrackerSetup()
        tracker.setOfflineMode()
        return outcome

    def start(self) -> None:
        """Record samples and events to the file, and identify the attempt in it."""
        assert self._attempt
        self._is_started = True
        _raise_on_error_code("startRecording", self._tracker.startRecording(1, 1, 0, 0))
        time.sleep(SETTLE_DURATION_S)
        self._tracker.sendMessage(f"risklearn event=attempt_start id={self._attempt.attempt_id}")
        self._tracker.sendMessage(f"DISPLAY_COORDS {self._coordinates}")

    def event(self, event: RunEvent) -> None:
        """Write `event` as a message, whose leading integer is the milliseconds since it occurred."""
        text = event.format_fields()
        self._tracker.sendMessage(f"{round(1000 * (time.perf_counter() - event.time))} risklearn {text}")
        if event.screen and event.trial != self._last_trial:
            self._last_trial = event.trial
            self._tracker.sendMessage(f"TRIALID {event.trial}")
        if self._tracker.isRecording():  # 0 means that it is
            raise InputError("the tracker is not recording")

    def stop(self) -> None:
        """End the recording, copy it beside the log, and disconnect."""
        tracker, attempt = self._tracker, self._attempt
        try:
            if attempt and self._is_started:
                tracker.sendMessage(f"risklearn event=attempt_end id={attempt.attempt_id}")
                time.sleep(SETTLE_DURATION_S)
                tracker.stopRecording()
                tracker.setOfflineMode()
                time.sleep(SETTLE_DURATION_S)
                tracker.closeDataFile()
                self._receive_recording(attempt)
            elif attempt:
                tracker.closeDataFile()
        finally:
            tracker.close()

    def _receive_recording(self, attempt: AttemptInfo) -> None:
        """Copy the file from the Host PC. It gets its final name only when it is complete."""
        final_path = Path(attempt.get_path(EYETRACKER_ENDING).name)
        partial_path = Path(f"{final_path}.part")
        with chdir(attempt.directory):  # pylink takes a C string, so the path must be short and ASCII
            size = self._tracker.receiveDataFile(get_host_file_name(attempt.attempt_id), str(partial_path))
            if not (size > 0 and partial_path.exists() and partial_path.stat().st_size == size):
                raise InputError(f"the transfer is incomplete: pylink's receiveDataFile returned {size}")
            with partial_path.open("ab") as file:
                os.fsync(file.fileno())
            partial_path.rename(final_path)
