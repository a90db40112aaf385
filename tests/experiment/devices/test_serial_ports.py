"""Serial triggers and button boxes on pseudo-terminals, and disconnected devices."""

import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, suppress

import pytest

from experiment.devices import serial_ports
from experiment.devices.hotplug import count_keyboards_in_hidutil_output
from experiment.devices.key_sender import open_key_sender
from experiment.devices.recorders.group import open_recorders
from experiment.engine.virtual import build_virtual_backend
from experiment.log.attempts import find_attempts
from experiment.qc.evaluation import evaluate_attempt
from params.errors import InputError
from params.site import load_site
from tests.fixtures.live_runs import start_armed_run
from tests.fixtures.recorders import ATTEMPT_INFO

needs_pty = pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs pseudo-terminals")


class PtyDevice:
    """A simulated serial device whose port name survives reconnection, as a USB device's does."""

    def __init__(self, port):
        self.port = port
        self.connect()

    def connect(self):
        self._descriptors = os.openpty()
        self.port.symlink_to(os.ttyname(self._descriptors[1]))

    def send_bytes(self, data):
        os.write(self._descriptors[0], data)
        return time.perf_counter()

    def read_bytes(self):
        return os.read(self._descriptors[0], 100)

    def close(self):
        self.port.unlink(missing_ok=True)
        for descriptor in self._descriptors:
            with suppress(OSError):
                os.close(descriptor)
        self._descriptors = ()


@pytest.fixture
def box(tmp_path):
    with closing(PtyDevice(tmp_path / "ttyBOX")) as box:
        yield box


def wait_for_pressed_keys(port, count):
    keystrokes, deadline = [], time.monotonic() + 20
    while len(keystrokes) < 2 * count:
        assert time.monotonic() < deadline, keystrokes
        keystrokes += port.poll()
        time.sleep(0.005)
    return [keystroke.key for keystroke in keystrokes if keystroke.is_down]


def read_line_containing(process, phrase):
    for line in process.stdout:
        if phrase in line:
            return line
    raise AssertionError(f"the output has no line with {phrase!r}")


@needs_pty
def test_serial_port_shared_by_markers_and_input_serves_both(box):
    site = load_site(input_port=str(box.port), serial_port=str(box.port))
    with (
        open_recorders(build_virtual_backend(site), ATTEMPT_INFO),
        serial_ports.open_serial_key_readers(site, [], probe_all_ports=False) as (port,),
    ):
        box.send_bytes(b"5T^\x1b \xff")
        assert wait_for_pressed_keys(port, 6) == ["5", "t", "caret", "byte_27", "byte_32", "byte_255"]
    assert box.read_bytes() == b"\x00\xff"
    with pytest.raises(InputError, match="one port has one speed"):
        load_site(input_port="COM3", serial_port="COM3", input_baud=9600)


def test_input_port_missing_is_named_in_error(tmp_path):
    site = load_site(input_port=str(tmp_path / "COM9"))
    with pytest.raises(InputError, match=r"`input_port` = .*COM9.*Ports on this computer"):
        serial_ports.open_serial_key_readers(site, [], probe_all_ports=False).__enter__()


@needs_pty
def test_port_probing_skips_missing_port_and_non_button_device(box, tmp_path, monkeypatch):
    with closing(PtyDevice(tmp_path / "ttyGPS")) as gps:
        monkeypatch.setattr(
            serial_ports, "list_serial_ports", lambda: ["nowhere", str(gps.port), str(box.port)]
        )
        with serial_ports.open_serial_key_readers(load_site(), [], probe_all_ports=True) as (gps_port, port):
            gps.send_bytes(b"$GPGGA,123519,4807.038,N,01131.000,E,1,08,0.9,545.4,M,46.9,M,,*47\r\n")
            time.sleep(0.2)
            box.send_bytes(b"s")
            assert (wait_for_pressed_keys(port, 1), gps_port.received_keys) == (["s"], set())


@needs_pty
@pytest.mark.window
def test_serial_scan_keeps_timestamps_and_survives_disconnection(box, xvfb, tmp_path):
    (site := tmp_path / "site.toml").write_text(f"input_port = '{box.port}'\ntrigger_keys = '^'")
    settings = ["trials=1", "observe_trials=0", "choice_duration=4", "outcome_duration=1", "jitter=[0,0]"]
    with (
        open_key_sender(xvfb) as key_sender,
        start_armed_run(xvfb, tmp_path, "portfolio", *settings, site=site) as process,
    ):
        start, send_times = time.perf_counter(), []
        for volume in range(23):
            time.sleep(max(0, start + 0.25 * volume - time.perf_counter()))
            if volume == 10:
                box.close()
                assert "ttyBOX was unplugged" in read_line_containing(process, "WARNING")
            elif volume == 12:
                box.connect()
            elif not 10 <= volume <= 13:
                send_times.append(
                    box.send_bytes(b"^\r\n" + (b"2" if volume in (4, 5, 16) else b"") + b"6\x1b\x1b")
                )
            if volume == 7:
                key_sender.press_and_release_key("1")
        output = process.communicate(timeout=120)[0]
    (attempt,) = find_attempts(tmp_path)
    pulses = attempt.inputs.query("kind == 'pulse'").time
    assert (attempt.status, len(pulses), list(attempt.trials.w_sun)) == ("completed", 19, [0.7]), output
    assert (
        pulses - [send_time - send_times[0] for send_time in send_times]
    ).diff().abs().median() < 0.004  # a frame is 0.017 s
    (outage,) = attempt.end.unplugged
    assert 2.3 < outage.time < outage.back < 3.6 and not attempt.end.typing
    assert (
        "came back" in evaluate_attempt(attempt).join_finding_messages("warn") and "warning is over" in output
    )


@needs_pty
@pytest.mark.window
def test_check_learn_finds_serial_button_box(box, xvfb, tmp_path):
    arguments = ["check", "robot", "--set", "tr=0.3", "--learn", "--windowed"]
    code = f"""
from serial.tools import list_ports, list_ports_common
list_ports.comports = lambda: [list_ports_common.ListPortInfo({str(box.port)!r})]
from risklearn.cli import main
main({arguments})"""
    with (
        subprocess.Popen(
            [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"DISPLAY": xvfb},
            stdout=subprocess.PIPE, text=True,
        ) as process,
        open_key_sender(xvfb) as key_sender,
    ):  # fmt: skip
        output = ""
        for line in process.stdout:
            output += line
            start = time.perf_counter()
            if "Start a scan" in line:
                scheduled_bytes = [(b"s", 0.2 + 0.3 * volume) for volume in range(6)]
            elif "3 times" in line or "hold the RIGHT" in line:
                scheduled_bytes = [(b"a" if "LEFT" in line else b"d", delay) for delay in (0.2, 0.4, 0.6)]
            else:
                scheduled_bytes = [(b"d", 0.8)] if "RIGHT is yes" in line else []
            for data, delay in scheduled_bytes:
                time.sleep(max(0, start + delay - time.perf_counter()))
                box.send_bytes(data)
            if "small one" in line:
                key_sender.press_and_release_key("space")
    assert process.returncode == 0, output
    site = load_site(tmp_path / "site.toml")
    assert (site.input_port, site.holds) == (str(box.port), False)
    assert (site.trigger_keys, site.left_keys, site.right_keys) == (("s",), ("a", "left"), ("d", "right"))


@pytest.mark.window
def test_keyboard_disconnection_is_reported_live_and_logged(xvfb, tmp_path):
    from tools.gui_driver import add_virtual_keyboard, remove_virtual_keyboard

    add_virtual_keyboard(xvfb)
    with open_key_sender(xvfb) as key_sender, start_armed_run(xvfb, tmp_path, "robot", "trials=1") as process:
        key_sender.press_and_release_key("5")
        remove_virtual_keyboard(xvfb)
        assert "cbox XTEST keyboard was unplugged" in read_line_containing(process, "WARNING")
        assert find_attempts(tmp_path)[0].end is None
        add_virtual_keyboard(xvfb)
        output = process.communicate(timeout=120)[0]
    (attempt,) = find_attempts(tmp_path)
    assert attempt.status == "completed", output
    assert "UNPLUGGED warning is over" in output and "and came back" in output


def test_hidutil_output_counts_each_keyboard_once():
    header = b"VendorID ProductID LocationID UsagePage Usage RegistryID Transport Class Product\n"
    box = b"0x181b   0x8       0x14200000 1         6     0x100000c01 USB AppleUserHIDDevice Trainer box\n"
    mouse = b"0x46d    0xc077    0x14100000 1         2     0x100000c02 USB AppleUserHIDDevice Mouse 1 6 \n"
    listing = b"Services:\n" + header + box + b"\nDevices:\n" + header + box + mouse + box
    assert count_keyboards_in_hidutil_output(listing) == Counter({"a keyboard or button box": 2})
