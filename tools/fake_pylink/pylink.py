"""A test double of SR Research's pylink, written from its documented interface. It opens no socket.

Put this directory on PYTHONPATH. FAKE_EYELINK_HOST names the directory that stands for the Host PC, where
a recording is text with one `TIME_MS LINE` per call. FAKE_EYELINK_FAULT is unreachable, full, stopped,
truncated, poor or endless.
"""

# ruff: noqa: N802
import os
import re
import time
from pathlib import Path

FAULT = os.environ.get("FAKE_EYELINK_FAULT")
HOST_DIRECTORY = Path(os.environ["FAKE_EYELINK_HOST"])
MAX_MESSAGE_LENGTH = 130
CAL_GOOD_BEEP, CAL_TARG_BEEP, CAL_ERR_BEEP = 0, 1, -1
TARGET_DURATION_S = 0.3
_displays = []


class EyeLinkCustomDisplay:
    pass


def openGraphicsEx(display):
    assert isinstance(display, EyeLinkCustomDisplay)
    _displays.append(display)


class EyeLink:
    def __init__(self, address):
        if FAULT == "unreachable":
            raise RuntimeError(f"Could not connect to tracker at {address}")
        self._file, self._is_recording, self._is_in_setup, self._settings = None, False, False, {}

    def _write_line(self, text):
        if self._file:
            print(f"{1000 * time.perf_counter():.3f} {text}", file=self._file, flush=True)

    def sendCommand(self, command):
        name, value = command.split(" = ")
        self._settings[name] = value.split()

    def sendMessage(self, text):
        self._write_line(f"MSG {text[:MAX_MESSAGE_LENGTH]}")

    def setOfflineMode(self):
        self.stopRecording()

    def openDataFile(self, name):
        if FAULT == "full" or not re.fullmatch(r"[A-Za-z0-9]\w{0,7}\.edf", name):
            raise RuntimeError("Unexpected end of line")
        self._file = (HOST_DIRECTORY / name).open("w")
        return 0

    def startRecording(self, file_samples, file_events, link_samples, link_events):
        assert file_samples and file_events
        self._is_recording = FAULT != "stopped"
        self._write_line("START")
        return 0

    def isRecording(self):
        return 0 if self._is_recording else -1

    def stopRecording(self):
        if self._is_recording:
            self._write_line("END")
        self._is_recording = False

    def closeDataFile(self):
        self._file.close()
        self._file = None

    def receiveDataFile(self, source, destination):
        content = (HOST_DIRECTORY / source).read_bytes()
        Path(destination).write_bytes(content[:10] if FAULT == "truncated" else content)
        return -6 if FAULT == "truncated" else len(content)

    def doTrackerSetup(self):
        """Show the top left target and the central one, as an operator's calibration would."""
        display, self._is_in_setup = _displays[-1], True
        _, _, right, bottom = map(float, self._settings["screen_pixel_coords"])
        x_span, y_span = map(float, self._settings["calibration_area_proportion"])
        display.setup_cal_display()
        for x, y in ((0.5 - x_span / 2, 0.5 - y_span / 2), (0.5, 0.5)):
            display.draw_cal_target(x * (right + 1), y * (bottom + 1))
            display.play_beep(CAL_TARG_BEEP)
            deadline = time.perf_counter() + TARGET_DURATION_S
            while self._is_in_setup and (FAULT == "endless" or time.perf_counter() < deadline):
                assert not display.get_input_key()
            display.erase_cal_target()
        if self._is_in_setup:
            display.play_beep(CAL_ERR_BEEP if FAULT == "poor" else CAL_GOOD_BEEP)
        display.exit_cal_display()

    def exitCalibration(self):
        self._is_in_setup = False

    def close(self):
        (HOST_DIRECTORY / "disconnected").touch()
