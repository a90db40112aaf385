"""An eye recording in a study: the GUI, `run_task`, and the commands that move or erase data."""

import os
import subprocess
import sys

import pytest

import risklearn
from experiment.log.attempts import find_attempts
from experiment.presenter.channel import PresenterCommand
from experiment.study.checksums import read_checksum_manifest
from tests.fixtures.computers import Computer, update_json
from tests.fixtures.page_driver import PageDriver
from tests.fixtures.recorders import install_fake_eyelink

RECORDING_ENDINGS = ("eyetrack.edf", "eyetrack.asc")
SCRIPT = """
import risklearn

print("script started")
settings = {"trials": 2, "slider_duration": 0.3, "lead_in": 0.3, "tail": 0.3, "tr": 0.25}
attempt = risklearn.run_task(
    "robot", "007", mode="emulate", settings=settings, windowed=True, skip_intro=True, calibrate=True
)
print("result:", attempt.status, len(attempt.trials))
"""


def list_recordings(directory):
    return sorted(path.name for path in directory.rglob("*_eyetrack*"))


def test_recording_follows_its_participant_through_merge_backup_relabeling_and_withdrawal(tmp_path):
    scanner, office = Computer(tmp_path / "scanner"), Computer(tmp_path / "office")
    mislabeled, other = scanner.simulate_attempt("001"), scanner.simulate_attempt("002", reason="a test")
    update_json(mislabeled.get_path("meta.json"), eyetracker_file="0123abcd.edf")
    office.merge(scanner)  # the recordings arrive after their logs
    for attempt in (mislabeled, other):
        for ending in RECORDING_ENDINGS:
            attempt.get_path(ending).write_text(attempt.attempt_id)
    assert office.merge(scanner)[0] == 0
    (backup := tmp_path / "backup").mkdir()
    office.run_successfully("backup", backup)
    assert list_recordings(office.data) == list_recordings(backup) == list_recordings(scanner.data)

    trials_file = office.data / "sub-001" / mislabeled.get_path("trials.csv").name
    office.run_successfully("correct", trials_file, "--participant", "003", "--reason", "mistyped")
    assert "EyeLink Host PC: 0123abcd.edf" in office.run_successfully("withdraw", "003", "--yes")
    office.merge(scanner)
    expected_names = sorted(other.get_path(ending).name for ending in RECORDING_ENDINGS)
    assert list_recordings(office.data) == list_recordings(backup) == expected_names
    assert [name for name in read_checksum_manifest(backup).files if not (backup / name).exists()] == []


def test_recorder_source_is_backed_up_but_never_merged(tmp_path):
    scanner, office = Computer(tmp_path / "scanner"), Computer(tmp_path / "office")
    scanner.simulate_attempt("001")
    (scanner.directory / "skin.py").write_text("class Skin: ...")
    (scanner.directory / "site.toml").write_text('recorders = ["skin.py:Skin", "installed_module:Other"]')
    (backup := tmp_path / "backup").mkdir()
    scanner.run_successfully("backup", backup)
    office.run_successfully("merge", backup)
    assert [path.name for path in backup.rglob("*.py")] == ["skin.py"]
    assert not list(office.directory.rglob("*.py"))


def test_pre_run_page_offers_calibration_only_with_an_eye_tracker(tmp_path):
    computer = Computer(tmp_path / "study")
    computer.run_successfully("enroll", "001")
    driver = PageDriver(computer.directory).enter("Kim").click("sub-001")
    run_title = next(step.label for step in driver.page.steps if "run 1" in step.label.lower())
    assert "Calibrate, then start" not in [button.label for button in driver.click(run_title).buttons]
    (computer.directory / "site.toml").write_text('eyetracker = "eyelink"\neyetracker_address = "127.0.0.1"')
    (button,) = (button for button in driver.click(run_title).buttons if "Calibrate" in button.label)
    button.action()
    assert driver.channel.read_latest_message(PresenterCommand).request.calibrate


@pytest.mark.window
def test_run_task_from_a_script_calibrates_records_and_prints_qc(tmp_path, xvfb, monkeypatch):
    install_fake_eyelink(monkeypatch, tmp_path / "host")
    (tmp_path / "site.toml").write_text('eyetracker = "eyelink"\neyetracker_address = "127.0.0.1"')
    (tmp_path / "script.py").write_text(SCRIPT)
    output = subprocess.check_output(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        env=os.environ | {"DISPLAY": xvfb},
        text=True,
        timeout=120,
    )
    assert output.count("script started") == 1
    assert "result: completed 2" in output and "press C to calibrate" in output and "Plot:" in output
    (attempt,) = find_attempts(tmp_path / "data")
    assert attempt.get_path("eyetrack.edf").read_text().count("event=screen") == 6


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"participant": 7}, "`participant` = 7"),
        ({"task": "robots"}, "portfolio"),
        ({"mode": "scan"}, "`mode` = 'scan'"),
        ({"settings": {"trails": 3}}, "Did you mean `trials`"),
        ({"calibrate": True}, "calibrate=True: needs `eyetracker`"),
        ({"resume": True}, "no stopped run"),
    ],
)
def test_run_task_rejects_bad_input_before_any_window(tmp_path, monkeypatch, options, expected_text):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(risklearn.InputError, match=expected_text):
        risklearn.run_task(**{"task": "robot", "participant": "007", "mode": "lab"} | options)
