"""A lab's own recorder classes: what they receive, and what becomes of those that misbehave."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from experiment.console.monitor import RunMonitor
from experiment.devices.recorders import group, worker
from experiment.devices.recorders.interface import AttemptInfo
from experiment.engine.backend import RunStoppedError
from experiment.planning.request import RunRequest, plan_requested_and_demo_runs
from params.errors import InputError
from params.site import load_site
from tests.fixtures.recorders import list_recorder_findings, run_with_recorders

RECORDER_SOURCE = """
import ctypes, json, os, time

class Journal:
    def prepare(self, attempt):
        print("output must not corrupt the pipe")
        self.attempt, self.calls = attempt, []
    def start(self):
        self.calls.append({"kind": "started"})
    def event(self, event):
        self.calls.append(event._asdict())
    def stop(self):
        self.attempt.get_path("journal.json").write_text(json.dumps(self.calls))

class Slow(Journal):
    def event(self, event):
        time.sleep(0.15)

class Raising(Journal):
    def event(self, event):
        raise OSError("/home/alice is gone")

class Crashing(Journal):
    def event(self, event):
        os._exit(9)

class HoldingGIL(Journal):
    def event(self, event):
        sum(range(10**15))

class Unstoppable(Journal):
    def stop(self):
        time.sleep(600)

class Unready(Journal):
    def prepare(self, attempt):
        raise ConnectionError("no amplifier")

class NeverReady(Journal):
    def prepare(self, attempt):
        time.sleep(600)

class Incomplete:
    def prepare(self, attempt):
        pass
"""


@pytest.fixture
def lab_file(tmp_path):
    (path := tmp_path / "lab.py").write_text(RECORDER_SOURCE)
    yield path
    assert not [child for child in psutil.Process().children() if "recorders.process" in str(child.cmdline())]


@pytest.mark.parametrize("file_ending", ["trials.csv", "Meta.json", "ratings.json"])
def test_attempt_info_rejects_the_names_of_the_logs_own_files(tmp_path, file_ending):
    attempt = AttemptInfo("0123456789abcdef", "001", 1, "robot", "lab", 1, tmp_path, "stem")
    assert attempt.get_path("skin_trials.csv") == tmp_path / "stem_skin_trials.csv"
    with pytest.raises(ValueError, match="the log's own"):
        attempt.get_path(file_ending)


def read_journal(attempt):
    return json.loads(attempt.get_path("journal.json").read_text())


@pytest.mark.parametrize(
    ("task", "settings", "condition_column", "response_column"),
    [
        ("robot", ["trials=2"], "treatment", "learning_rate"),
        ("portfolio", ["trials=2", "observe_trials=1"], "phase", "w_sun"),
    ],
)
def test_events_match_the_log(tmp_path, lab_file, task, settings, condition_column, response_column):
    attempt = run_with_recorders(tmp_path, *settings, task=task, recorders=f"{lab_file}:Journal")
    first_call, *events = read_journal(attempt)
    trials, inputs = attempt.trials.set_index("trial"), attempt.inputs
    by_kind = {
        kind: [event for event in events if event["kind"] == kind]
        for kind in ("start", "screen", "pulse", "press", "response")
    }
    (start,) = by_kind["start"]
    assert first_call == {"kind": "started"}
    assert len(by_kind["screen"]) == trials.filter(regex="^(?!movement).*_onset").count().sum()
    for event in by_kind["screen"]:
        row = trials.loc[event["trial"]]
        assert (event["run"], event["condition"]) == (1, row[condition_column])
        if event["condition"] != "observe":
            assert event["time"] - start["time"] == pytest.approx(row[f"{event['screen']}_onset"], abs=1e-5)
    assert [event["value"] for event in by_kind["response"]] == list(trials[response_column].iloc[-2:])
    assert len(by_kind["pulse"]) + 1 == (inputs["kind"] == "pulse").sum()
    assert len(by_kind["press"]) == (inputs["kind"] == "down").sum() > 0


def test_events_never_hold_typed_or_operator_keys(tmp_path, lab_file):
    @contextmanager
    def type_during_run(runner):
        for index, key in enumerate(["z", "q", "space", "escape"]):
            runner.backend.schedule_simulated_key_press(runner.backend.get_time() + 12 + index, key, 0.05)
        yield

    journals = []
    for name, options in (("quiet", {}), ("typing", {"track_run": type_during_run})):
        attempt = run_with_recorders(tmp_path / name, "trials=6", recorders=f"{lab_file}:Journal", **options)
        journals.append([call | {"time": None} for call in read_journal(attempt) if call["kind"] != "pulse"])
    assert attempt.end.typing
    assert journals[0] == journals[1]


@pytest.mark.parametrize(
    ("class_name", "expected_text"),
    [
        ("Slow", "was slow"),
        ("Raising", "failed in event"),
        ("Crashing", "failed in event and stop"),
        ("HoldingGIL", "hung in event"),
        ("Unstoppable", "hung in stop"),
    ],
)
def test_misbehaving_recorder_is_named_by_qc_and_harms_no_other(
    tmp_path, lab_file, monkeypatch, class_name, expected_text
):
    for name in ("HANG_TIMEOUT_S", "STOP_TIMEOUT_S", "DRAIN_TIMEOUT_S"):
        monkeypatch.setattr(worker, name, 1.5)
    class_paths = [f"{lab_file}:{class_name}", f"{lab_file}:Journal"]
    attempt = run_with_recorders(tmp_path, "trials=1", recorders=class_paths)
    assert attempt.status == "completed"
    finding = list_recorder_findings(attempt)[0]
    assert finding.level == "warn"
    assert finding.message.startswith(f"The {class_name} recorder {expected_text}")
    assert "alice" not in finding.message
    assert json.loads(attempt.get_path("recorders.json").read_text())["reports"][1]["lost_event_count"] == 0


def test_failing_recorder_raises_a_live_alarm(tmp_path, lab_file):
    @contextmanager
    def check_alarm(runner):
        monitor = RunMonitor(runner)
        runner.recorders.send_event(None)
        while not runner.recorders.workers[0].is_idle:
            time.sleep(0.01)
        assert (
            "WARNING: Raising failed or is not responding" in monitor.update_alarms_and_get_new_messages()[0]
        )
        yield

    run_with_recorders(tmp_path, recorders=f"{lab_file}:Raising", track_run=check_alarm)


def test_wait_for_hung_stop_ends_with_the_abort_key(tmp_path, lab_file):
    @contextmanager
    def abort_after_run(runner):
        yield
        for delay in (3, 3.5):
            runner.backend.schedule_simulated_key_press(runner.backend.get_time() + delay, "escape", 0.05)

    attempt = run_with_recorders(tmp_path, recorders=f"{lab_file}:Unstoppable", track_run=abort_after_run)
    assert attempt.status == "completed"
    assert "Unstoppable recorder hung" in list_recorder_findings(attempt)[0].message


def test_aborted_run_still_stops_its_recorders(tmp_path, lab_file):
    @contextmanager
    def abort_run(runner):
        runner.backend.pending_stop = RunStoppedError("signal", "SIGTERM")
        yield

    attempt = run_with_recorders(tmp_path, recorders=f"{lab_file}:Journal", track_run=abort_run)
    assert attempt.status == "signal"
    assert read_journal(attempt) == [{"kind": "started"}]


@pytest.mark.parametrize(
    ("class_path", "expected_text"),
    [
        ("lab.py:Unready", "The Unready recorder is not ready: ConnectionError: no amplifier"),
        ("lab.py:NeverReady", "`prepare` did not return within"),
        ("lab.py:Incomplete", "no method `start`"),
        ("lab.py:Misspelled", "lab.py defines no class Misspelled"),
        ("missing.py:Journal", "No such file .*missing.py"),
        ("lab.py", 'expected "FILE.py:CLASS"'),
    ],
)
def test_recorder_that_cannot_be_prepared_prevents_run_and_log(
    tmp_path, lab_file, monkeypatch, class_path, expected_text
):
    monkeypatch.chdir(tmp_path)
    if "NeverReady" in class_path:
        monkeypatch.setattr(group, "PREPARE_TIMEOUT_S", 0.3)
    with pytest.raises(InputError, match=expected_text):
        run_with_recorders(tmp_path / "data", recorders=class_path)
    assert not (tmp_path / "data").exists()


def test_recorder_is_stopped_when_the_task_is_killed(tmp_path, lab_file):
    script = f"""
import os, pathlib
from experiment.devices.recorders.interface import AttemptInfo
from experiment.devices.recorders.process import RecorderProcess
attempt = AttemptInfo("", "", 1, "", "", 1, pathlib.Path({str(tmp_path)!r}), "log")
RecorderProcess({f"{lab_file}:Journal"!r}).call_method("prepare", attempt)
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, timeout=60)
    assert (tmp_path / "log_journal.json").read_text() == "[]"


def test_recorder_file_is_relative_to_its_profile(tmp_path):
    (profile := tmp_path / "site.toml").write_text('recorders = ["lab.py:Journal", "lab.gsr:Skin"]')
    assert load_site(profile).recorders == (f"{tmp_path.resolve() / 'lab.py'}:Journal", "lab.gsr:Skin")


def test_recorders_come_from_no_log(tmp_path, lab_file, monkeypatch):
    @contextmanager
    def abort_run(runner):
        runner.backend.pending_stop = RunStoppedError("aborted", "test")
        yield

    monkeypatch.chdir(tmp_path)
    attempt = run_with_recorders(tmp_path / "data", recorders=f"{lab_file}:Journal", track_run=abort_run)
    request = RunRequest(task="robot", participant="001", data=tmp_path / "data", mode="emulate", resume=True)
    assert attempt.meta.site.recorders
    assert plan_requested_and_demo_runs(request)[-1].site.recorders == ()
