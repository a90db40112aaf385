"""The EyeLink recorder and its calibration, against a double of pylink."""

import os
import shutil
import time

import pytest

from experiment.devices.recorders.group import open_recorders
from experiment.engine.backend import RunStoppedError
from experiment.engine.events import RunEvent
from experiment.engine.virtual import build_virtual_backend
from experiment.log.attempts import find_attempts
from experiment.log.chains import AttemptChain
from experiment.preflight.calibration import check_eye_tracker_and_calibrate
from experiment.preflight.context import CheckSkippedError, PreflightContext
from experiment.qc.cached_evaluation import evaluate_chains_with_cache
from params.errors import InputError
from params.site import load_site
from stimuli.shapes import VIEWPORT_WIDTH
from stimuli.texts.catalog import load_texts
from tests.fixtures.recorders import (
    ATTEMPT_INFO,
    install_fake_eyelink,
    list_recorder_findings,
    run_with_recorders,
)


def read_recording(path):
    return [line.split(" ", 1) for line in path.read_text().splitlines()]


def test_recording_is_beside_the_log_and_has_a_message_for_each_onset(tmp_path, monkeypatch):
    attempt = run_with_recorders(tmp_path / "Müller", **install_fake_eyelink(monkeypatch, tmp_path / "host"))
    path, attempt_id = attempt.get_path("eyetrack.edf"), attempt.attempt_id
    assert attempt.meta.eyetracker_file == f"{attempt_id[:8]}.edf"
    assert path.read_bytes() == (tmp_path / "host" / attempt.meta.eyetracker_file).read_bytes()
    lines = [text for _, text in read_recording(path)]
    assert lines[:3] == [
        "START",
        f"MSG risklearn event=attempt_start id={attempt_id}",
        "MSG DISPLAY_COORDS 0 0 959 719",
    ]
    assert lines[-2:] == [f"MSG risklearn event=attempt_end id={attempt_id}", "END"]
    assert [line.split(" ", 2)[2] for line in lines if "event=screen" in line] == [
        f"risklearn event=screen trial={trial} screen={screen} run=1 condition={attempt.meta.spec.treatment}"
        for trial in (1, 2)
        for screen in ("target", "slider", "robot")
    ]
    assert [line for line in lines if "TRIALID" in line] == ["MSG TRIALID 1", "MSG TRIALID 2"]


def test_message_offset_gives_the_time_of_a_late_event(tmp_path, monkeypatch):
    backend = build_virtual_backend(load_site(**install_fake_eyelink(monkeypatch, tmp_path / "host")))
    attempt, onset = ATTEMPT_INFO._replace(directory=tmp_path), time.perf_counter() - 100
    with open_recorders(backend, attempt) as recorders:
        recorders.start_recording()
        recorders.send_event(RunEvent("screen", onset, 1, "target"))
    timestamp, text = read_recording(attempt.get_path("eyetrack.edf"))[3]
    assert round((float(timestamp) - int(text.split()[1])) / 1000 - onset) == 0


def test_practice_needs_no_tracker(tmp_path, monkeypatch):
    site_keys = install_fake_eyelink(monkeypatch, tmp_path / "host", "unreachable")
    attempt = run_with_recorders(tmp_path, mode="practice", **site_keys)
    assert (attempt.status, attempt.meta.recorders, attempt.meta.eyetracker_file) == ("completed", (), None)


@pytest.mark.parametrize(
    ("fault", "expected_text"),
    [
        ("unreachable", "no tracker answers at `eyetracker_address` = '127.0.0.1'"),
        ("full", "The EyeLink recorder is not ready"),
        ("poor", "calibration or validation failed. The run has not begun"),
    ],
)
def test_tracker_that_is_not_ready_prevents_the_run(tmp_path, monkeypatch, fault, expected_text):
    site_keys = install_fake_eyelink(monkeypatch, tmp_path / "host", fault)
    with pytest.raises(InputError, match=expected_text):
        run_with_recorders(tmp_path / "data", calibrate=True, **site_keys)
    assert not (tmp_path / "data").exists()


def test_unrelated_pylink_package_gets_installation_hint(tmp_path, monkeypatch):
    site_keys = install_fake_eyelink(monkeypatch, tmp_path / "host")
    (tmp_path / "host" / "pylink.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "host"), prepend=os.pathsep)
    with pytest.raises(InputError, match="needs SR Research's pylink"):
        run_with_recorders(tmp_path / "data", **site_keys)


def test_tracker_that_stops_recording_is_named_by_qc(tmp_path, monkeypatch):
    attempt = run_with_recorders(tmp_path, **install_fake_eyelink(monkeypatch, tmp_path / "host", "stopped"))
    (finding,) = list_recorder_findings(attempt)
    assert finding.message.startswith("The EyeLink recorder failed in event")
    assert "not recording" in finding.advice


def test_interrupted_transfer_leaves_no_recording_and_qc_says_how_to_recover_it(tmp_path, monkeypatch):
    def evaluate_advice_by_code():
        chain = AttemptChain(tuple(find_attempts(tmp_path / "data")))
        return {
            finding.code: finding.advice for finding in evaluate_chains_with_cache([chain])[0][0].findings
        }

    site_keys = install_fake_eyelink(monkeypatch, tmp_path / "host", "truncated")
    attempt = run_with_recorders(tmp_path / "data", **site_keys)
    path, host_name = attempt.get_path("eyetrack.edf"), attempt.meta.eyetracker_file
    assert not path.exists()
    assert host_name in (advice := evaluate_advice_by_code()["eye-recording"]) and path.name in advice
    shutil.copy(tmp_path / "host" / host_name, path)
    assert "eye-recording" not in evaluate_advice_by_code()


def build_context(site_keys, scenes):
    backend = build_virtual_backend(load_site(**site_keys), 60)
    show_scene = backend.display.show_scene

    def record_scene(scene, *arguments):
        time.sleep(0.002)
        if scene and scene not in scenes:
            scenes.append(scene)
        return show_scene(scene, *arguments)

    backend.display.show_scene = record_scene
    return PreflightContext(backend, load_texts("en"), 1, learning=False)


def test_calibration_targets_lie_within_a_shrunken_and_shifted_picture(tmp_path, monkeypatch):
    site_keys, scenes = (
        install_fake_eyelink(monkeypatch, tmp_path) | {"scale": 0.6, "offset": [0.1, -0.05]},
        [],
    )
    assert check_eye_tracker_and_calibrate(build_context(site_keys, scenes)).level == "pass"
    (corner,), (center,) = scenes
    assert -VIEWPORT_WIDTH / 2 < corner.x < center.x and center.y < corner.y < 0.5
    assert (center.x, center.y) == pytest.approx((-0.1 / 0.6, 0.05 / 0.6))
    assert [path.name for path in tmp_path.iterdir()] == ["disconnected"]


@pytest.mark.parametrize("fault", ["poor", "unreachable"])
def test_calibration_check_fails_with_the_tracker(tmp_path, monkeypatch, fault):
    context = build_context(install_fake_eyelink(monkeypatch, tmp_path, fault), [])
    assert check_eye_tracker_and_calibrate(context).level == "fail"


@pytest.mark.parametrize(("key", "error"), [("space", CheckSkippedError), ("escape", RunStoppedError)])
def test_calibration_is_left_with_the_operators_keys(tmp_path, monkeypatch, key, error):
    class KeyPresser(list):
        def append(self, scene):
            super().append(scene)
            for delay in (0.1, 0.2):
                context.backend.schedule_simulated_key_press(context.backend.get_time() + delay, key, 0.01)

    context = build_context(install_fake_eyelink(monkeypatch, tmp_path, "endless"), KeyPresser())
    with pytest.raises(error):
        check_eye_tracker_and_calibrate(context)
    assert (tmp_path / "disconnected").exists()
