"""Event markers over a serial port, a parallel port and LSL."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from experiment.devices.recorders import markers
from experiment.devices.recorders.group import open_recorders
from experiment.engine.events import RunEvent
from experiment.engine.virtual import build_virtual_backend
from params.errors import InputError
from params.site import load_site
from tests.fixtures.recorders import ATTEMPT_INFO, list_recorder_findings, run_with_recorders

needs_pty = pytest.mark.skipif(sys.platform == "win32", reason="a pty stands in for the port")

# liblsl reads its settings once per process, so the outlet and the inlet run in a subprocess.
LSL_ROUND_TRIP_SCRIPT = """
import json, sys, time, pylsl
from pathlib import Path
from experiment.devices.recorders.group import open_recorders
from experiment.devices.recorders.interface import AttemptInfo
from experiment.engine.events import RunEvent
from experiment.engine.virtual import build_virtual_backend
from params.site import load_site

backend = build_virtual_backend(load_site(lsl=True, markers=sys.argv[1]))
with open_recorders(backend, AttemptInfo("ab12", "001", 1, "robot", "lab", 2, Path(), "log")) as recorders:
    (stream,) = pylsl.resolve_byprop("name", "risklearn", timeout=20)
    inlet = pylsl.StreamInlet(stream, recover=True)
    inlet.open_stream(20)
    now, lsl_now = time.perf_counter(), pylsl.local_clock()
    recorders.start_recording()
    recorders.send_event(RunEvent("start", now - 50, run=2))
    recorders.send_event(RunEvent("pulse", now - 30, run=2))
    recorders.send_event(RunEvent("screen", now, 7, "target", 2, "transitory"))
samples = iter(lambda: inlet.pull_sample(0.5), (None, None))
print(json.dumps([stream.type(), *[(name, round(t - lsl_now, -1)) for (name,), t in samples]]))
inlet.close_stream()
"""
LOOPBACK_CONFIG = """[ports]
IPv6 = disable
MulticastPort = {port}
[multicast]
ResolveScope = machine
ListenAddress = 127.0.0.1
MachineAddresses = {{127.0.0.1}}
[lab]
SessionID = test-{port}
"""


@pytest.fixture
def parallel_codes(monkeypatch):
    """Replace PsychoPy's parallel port, and return the list of the values that are set on it."""
    codes = []
    module = SimpleNamespace(ParallelPort=lambda address: SimpleNamespace(setData=codes.append))
    monkeypatch.setitem(sys.modules, "psychopy", SimpleNamespace(parallel=module))
    return codes


def test_recorders_default_site_has_none_and_logs_no_report(tmp_path):
    attempt = run_with_recorders(tmp_path)
    assert attempt.meta.recorders == ()
    assert not attempt.get_path("recorders.json").exists()
    assert "pylsl" not in sys.modules


@needs_pty
def test_serial_markers_each_onset_reaches_receiver_with_released_code(tmp_path):
    receiver, port = os.openpty()
    run_with_recorders(tmp_path, "trials=2", "switch_every=1", serial_port=os.ttyname(port))
    codes, received = [1, 5, 6, 7, 4, 5, 6, 7], b""
    while not received.endswith(b"\xff"):
        received += os.read(receiver, 100)
    assert list(received) == [0, *(byte for code in codes for byte in (code, 0)), 0xFF]


@needs_pty
@pytest.mark.parametrize("failure", ["unplugged", "stalled"])
def test_serial_markers_failing_port_is_named_by_qc_and_run_continues(tmp_path, failure):
    import termios

    receiver, port = os.openpty()

    @contextmanager
    def break_port(_runner):
        if failure == "unplugged":
            os.close(receiver)
        else:
            termios.tcflow(port, termios.TCOOFF)
        yield

    attempt = run_with_recorders(tmp_path, "trials=1", serial_port=os.ttyname(port), track_run=break_port)
    assert attempt.status == "completed"
    (finding,) = list_recorder_findings(attempt)
    assert finding.message.startswith("The serial recorder failed in event and stop")


def test_parallel_markers_send_released_codes_and_end_low(tmp_path, parallel_codes):
    attempt = run_with_recorders(tmp_path, "trials=1", parallel_port=0x378)
    assert attempt.meta.site.parallel_port == "0x378"
    assert parallel_codes == [0, 1, 0, 5, 0, 6, 0, 7, 0]


def test_detailed_codes_identify_run_trial_condition_press_and_pulse(parallel_codes):
    recorder = markers.ParallelRecorder(load_site(markers="detailed"))
    recorder.prepare(ATTEMPT_INFO)
    recorder.start()
    recorder.event(RunEvent("screen", 1.0, 107, "target", 2, "transitory"))
    recorder.event(RunEvent("screen", 1.2, 107, "slider", 2, "transitory"))
    recorder.event(RunEvent("press", 1.3, 107, side="right"))
    recorder.event(RunEvent("pulse", 2.0))
    recorder.event(RunEvent("pulse", 2.05))
    recorder.stop()
    assert [code for code in parallel_codes if code > 7] == [52, 107, 42, 22, 30]
    assert [code for code in parallel_codes if 0 < code <= 7] == [5, 6]
    assert parallel_codes[-1] == 0


def test_detailed_codes_in_queue_do_not_precede_an_onset(parallel_codes):
    recorder = markers.ParallelRecorder(load_site(markers="detailed"))
    recorder.prepare(ATTEMPT_INFO)
    for _ in range(20):
        recorder.event(RunEvent("press", 1.0, 1, side="left"))
    recorder.event(RunEvent("screen", 1.0, screen="robot"))
    recorder.stop()
    assert 21 in parallel_codes[parallel_codes.index(7) :]


@pytest.mark.parametrize(
    ("site_keys", "expected_text"),
    [
        ({"serial_port": "/missing/port"}, "serial recorder .* Plug it in"),
        ({"lsl": True}, "LSL recorder .* `lsl` extra"),
        ({"parallel_port": "0x378"}, "parallel recorder .* InpOut"),
    ],
)
def test_markers_missing_port_or_library_is_rejected_with_fix(monkeypatch, site_keys, expected_text):
    monkeypatch.setitem(sys.modules, "pylsl", None)
    monkeypatch.setitem(sys.modules, "psychopy", SimpleNamespace(parallel=SimpleNamespace(ParallelPort=None)))
    backend = build_virtual_backend(load_site(**site_keys))
    with pytest.raises(InputError, match=expected_text), open_recorders(backend, ATTEMPT_INFO):
        pass


@pytest.mark.skipif(not find_spec("pylsl"), reason="needs the lsl extra")
@pytest.mark.parametrize(
    ("setting", "expected_samples"),
    [
        ("basic", [["start", -50], ["target", 0]]),
        (
            "detailed",
            [
                ["event=attempt_start id=ab12 task=robot mode=lab run=2", 0],
                ["event=start run=2", -50],
                ["event=pulse run=2", -30],
                ["event=screen trial=7 screen=target run=2 condition=transitory", 0],
                ["event=attempt_end id=ab12", 0],
            ],
        ),
    ],
)
def test_lsl_markers_inlet_receives_text_and_event_time(tmp_path, setting, expected_samples):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        (config := tmp_path / "lsl_api.cfg").write_text(LOOPBACK_CONFIG.format(port=probe.getsockname()[1]))
    result = subprocess.run(
        [sys.executable, "-c", LSL_ROUND_TRIP_SCRIPT, setting],
        cwd=tmp_path,
        env=os.environ | {"LSLAPICFG": config.name},  # on Windows, LSL cannot open every path
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert f"loaded from {config.name}" in result.stderr
    assert json.loads(result.stdout) == ["Markers", *expected_samples]
