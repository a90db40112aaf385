"""A simulated operator, participant and scanner for `risklearn session`, through the X server alone."""

import json
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import cycle
from pathlib import Path

import psutil
from PIL import ImageGrab
from Xlib import X
from Xlib.display import Display
from Xlib.protocol import rq

from experiment.devices.key_sender import open_key_sender
from experiment.devices.xvfb import start_xvfb
from experiment.presenter.channel import IPCChannel, PresenterStatus

DESKTOP_SIZE, PROJECTOR_SIZE = (1366, 768), (400, 300)
TIMEOUT_S = 90
SHIFT_KEYSYM = 0xFFE1
# The key presses that reach each exercise's goal, on sliders that move in steps of 0.1.


class SetMonitor(rq.Request):
    """The RandR request that defines a monitor, which python-xlib cannot pack."""

    _request = rq.Struct(
        rq.Card8("opcode"), rq.Opcode(43), rq.RequestLength(), rq.Window("window"), rq.Card32("name"),
        rq.Bool("primary"), rq.Pad(1), rq.LengthOf("outputs", 2), rq.Int16("x"), rq.Pad(2),
        rq.Card16("width"), rq.Card16("height"), rq.Card32("width_mm"), rq.Card32("height_mm"),
        rq.List("outputs", rq.Card32Obj),
    )  # fmt: skip


@contextmanager
def open_two_screen_display(projector_size=PROJECTOR_SIZE):
    """Start Xvfb with an operator's monitor and a projector to its right, and yield the display's name."""
    with (
        start_xvfb(DESKTOP_SIZE[0] + projector_size[0], max(DESKTOP_SIZE[1], projector_size[1])) as name,
        closing(Display(name)) as server,
    ):
        root, opcode = server.screen().root, server.display.get_extension_major("RANDR")
        outputs = root.xrandr_get_screen_resources().outputs
        monitors = (0, DESKTOP_SIZE, outputs), (DESKTOP_SIZE[0], projector_size, [])
        for x, (width, height), monitor_outputs in monitors:
            SetMonitor(
                server.display, opcode=opcode, window=root, name=server.intern_atom(f"at {x}"), primary=not x,
                x=x, width=width, height=height, width_mm=width // 4, height_mm=height // 4,
                outputs=monitor_outputs,
            )  # fmt: skip
        server.sync()
        with ExitStack() as stack:
            if manager := os.environ.get("SESSION_WINDOW_MANAGER"):  # such as openbox
                process = stack.enter_context(subprocess.Popen([manager], env=os.environ | {"DISPLAY": name}))
                stack.callback(process.kill)
                time.sleep(1)
            yield name


class AddKeyboard(rq.Request):
    """The XInput request that adds a master device pair. A client sees it as a keyboard being plugged in."""

    _request = rq.Struct(
        rq.Card8("opcode"), rq.Opcode(43), rq.RequestLength(), rq.Card8("count"), rq.Pad(3),
        rq.Card16("type"), rq.Card16("words"), rq.LengthOf("name", 2), rq.Bool("core"), rq.Bool("enable"),
        rq.String8("name"),
    )  # fmt: skip


def add_virtual_keyboard(display):
    """Simulate plugging in a keyboard."""
    with closing(Display(display)) as server:
        opcode = server.display.get_extension_major("XInputExtension")
        AddKeyboard(server.display, opcode=opcode, count=1, type=1, words=3, name="cbox", core=1, enable=1)
        server.sync()


class RemoveKeyboard(rq.Request):
    """The XInput request that removes a master device pair."""

    _request = rq.Struct(
        rq.Card8("opcode"), rq.Opcode(43), rq.RequestLength(), rq.Card8("count"), rq.Pad(3),
        rq.Card16("type"), rq.Card16("words"), rq.Card16("device"), rq.Card8("mode"), rq.Pad(5),
    )  # fmt: skip


def remove_virtual_keyboard(display):
    """Simulate unplugging the keyboard that `add_virtual_keyboard` added."""
    with closing(Display(display)) as server:
        opcode = server.display.get_extension_major("XInputExtension")
        devices = server.xinput_query_device(0).devices
        device_id = next(device.deviceid for device in devices if device.name == "cbox keyboard")
        RemoveKeyboard(server.display, opcode=opcode, count=1, type=2, words=3, device=device_id, mode=2)
        server.sync()


def wait_until(condition, format_failure=lambda: ""):
    """Poll `condition` and return its first true result. Fail after `TIMEOUT_S`."""
    deadline = time.monotonic() + TIMEOUT_S
    while not (result := condition()):
        assert time.monotonic() < deadline, format_failure()
        time.sleep(0.01)
    return result


class SimulatedOperator:
    """An operator who opens a study with its launcher script, reads the window and uses the mouse."""

    def __init__(self, display, study_directory, screenshot_directory=None, snapshot_interval_ms=50):
        self.display, self.study_directory = display, study_directory
        self.channel = IPCChannel(study_directory)
        self._screenshot_directory, self._snapshot_interval_ms = screenshot_directory, snapshot_interval_ms
        self._snapshot_file = self.channel.directory / "window-snapshot.json"
        self._server, self._last_action_time = Display(display), 0.0

    def __enter__(self):
        self.open_window()
        return self

    def __exit__(self, *_):
        self.kill_window()
        for process in self.list_presenter_processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
                process.wait()
        self._server.close()

    def list_presenter_processes(self):
        """List the running presenters of this study."""
        arguments = ["experiment.presenter.process", str(self.channel.study_directory)]
        processes = psutil.process_iter(["cmdline"])
        return [process for process in processes if (process.info["cmdline"] or [])[3:5] == arguments]

    def open_window(self):
        """Run the study's launcher script, with the hook that writes snapshots of the window."""
        python_paths = [str(Path(__file__).with_name("window_observer")), os.environ.get("PYTHONPATH")]
        environment = os.environ | {
            "DISPLAY": self.display,
            "PYTHONPATH": os.pathsep.join(path for path in python_paths if path),
            "WINDOW_SNAPSHOT_FILE": str(self._snapshot_file),
            "WINDOW_SNAPSHOT_INTERVAL_MS": str(self._snapshot_interval_ms),
        }
        self._last_action_time = time.time()
        script = next(self.study_directory.glob("*.sh"))
        self._launcher = subprocess.Popen(
            [script], cwd="/", stdin=subprocess.DEVNULL, env=environment, start_new_session=True
        )

    def kill_window(self):
        """Kill the launcher script and the GUI process, but not the presenter."""
        with suppress(ProcessLookupError):
            os.killpg(self._launcher.pid, signal.SIGKILL)
        self._launcher.wait()

    def wait_for_text(self, text=""):
        """Wait until the window accepts clicks and shows `text`, and return its snapshot."""

        def find_matching_snapshot():
            snapshot = self._read_snapshot()
            is_current = snapshot["time"] > self._last_action_time + 0.1
            return (
                snapshot if is_current and snapshot["accepts_clicks"] and text in snapshot["text"] else None
            )

        return wait_until(
            find_matching_snapshot,
            lambda: f"{text!r} not found in {self._read_snapshot()}\n{self.channel.output_path.read_text()}",
        )

    def click(self, *labels):
        """Click the button with each label in turn."""
        for label in labels:
            snapshot = self.wait_for_text()
            assert label in snapshot["positions"], snapshot
            x, y = snapshot["positions"][label]
            self._server.xtest_fake_input(X.MotionNotify, x=x, y=y)
            self._server.xtest_fake_input(X.ButtonPress, 1)
            self._server.xtest_fake_input(X.ButtonRelease, 1)
            self._server.sync()
            self._last_action_time = time.time()

    def type_text(self, text):
        """Type `text` into the widget that has the focus."""
        self.wait_for_text()
        shift_code = self._server.keysym_to_keycode(SHIFT_KEYSYM)
        for character in text:
            code = self._server.keysym_to_keycode(ord(character))
            needs_shift = self._server.keycode_to_keysym(code, 0) != ord(character)
            codes = [shift_code, code] if needs_shift else [code]
            for event_type, ordered_codes in ((X.KeyPress, codes), (X.KeyRelease, codes[::-1])):
                for key_code in ordered_codes:
                    self._server.xtest_fake_input(event_type, key_code)
        self._server.sync()
        self._last_action_time = time.time()

    def enter_number(self, number):
        """Enter `number` on the on-screen keypad, and save it."""
        self.click(*str(number), "Save")

    def read_volume_count(self):
        """Read the number of volumes that the pre-run page says to set on the scanner."""
        return int(re.search(r"^(\d+) volumes$", self.wait_for_text(" volumes")["text"], re.MULTILINE)[1])

    def capture_screen(self):
        """Return one image of both screens."""
        return ImageGrab.grab(xdisplay=self.display)

    def save_screenshot(self, name):
        """Save both screens as NAME.png, if there is a screenshot directory."""
        if self._screenshot_directory:
            self._last_action_time = time.time() + 0.2
            self.wait_for_text()
            self.capture_screen().save(self._screenshot_directory / f"{name}.png")

    def _read_snapshot(self):
        with suppress(FileNotFoundError):
            return json.loads(self._snapshot_file.read_text())
        return {"time": 0}


@contextmanager
def simulate_participant(operator):
    """Press keys from a thread: follow the instructions, and in a run alternate between the buttons."""
    stop_event = threading.Event()

    def respond_until_stopped():
        answered_screens, last_press_time, run_keys = set(), 0.0, cycle("1221")
        with open_key_sender(operator.display) as key_sender:
            while not stop_event.wait(0.03):
                status = operator.channel.read_latest_message(PresenterStatus)
                if not (status and status.busy and status.time > last_press_time):
                    continue
                prompt = next((line for line in reversed(status.lines) if line.startswith("Screen")), "")
                screen_id = (status.command_number, prompt)
                if status.counters:
                    keys = next(run_keys)
                elif screen_id in answered_screens:
                    continue
                elif answer := re.search(r"number (\d) is right", prompt):
                    keys = "1" * int(answer[1]) + "2"
                    answered_screens.add(screen_id)
                elif steps := re.search(r"(\d+) steps (left|right)", prompt):
                    key, other_key = "12" if steps[2] == "left" else "21"
                    keys = key * int(steps[1]) + (key + other_key if "both buttons" in prompt else "")
                    time.sleep(0.3)  # an exercise ignores earlier presses
                    answered_screens.add(screen_id)
                elif "the left button" in prompt:
                    keys = "1"
                else:
                    keys = "2" if "the right button" in prompt else ""
                for key in keys:
                    time.sleep(0.12)
                    key_sender.press_and_release_key(key, 0.02)
                last_press_time = time.time() + 0.05

    thread = threading.Thread(target=respond_until_stopped)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


class SimulatedScanner(threading.Thread):
    """A thread that starts at once, and sends a trigger key every `tr` seconds for `volume_count` volumes."""

    def __init__(self, display, volume_count, tr):
        super().__init__()
        self._display, self._pulse_times = display, [volume * tr for volume in range(volume_count)]
        self.acquired_volume_count, self._is_stopped = 0, False
        self.start()

    def run(self):
        """Send the pulses."""
        with open_key_sender(self._display) as key_sender:
            for _ in key_sender.press_key_on_schedule_and_yield_lag("5", self._pulse_times):
                self.acquired_volume_count += 1
                if self._is_stopped:
                    break

    def stop(self):
        """Stop after the next pulse, and wait for the thread."""
        self._is_stopped = True
        self.join()
