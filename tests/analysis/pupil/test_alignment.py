"""Recordings are matched to attempts and clocks by their messages, and never silently to the wrong ones."""

import re
import shutil

import numpy as np
import pytest

from analysis.logs import load_study
from analysis.pupil.alignment import fit_tracker_clock, read_timed_onsets
from analysis.pupil.asc import load_asc
from analysis.pupil.discovery import find_recordings_with_notes
from params.errors import InputError
from tests.fixtures.eye_recordings import write_real_edf_with_messages
from tools.eye_recordings import SimulatedTracker, write_simulated_asc, write_simulated_recordings
from tools.study_driver import simulate_kill
from tools.virtual_runs import simulate_attempt


@pytest.fixture
def attempts(tmp_path):
    """Two participants' robot runs with identical planned onsets, and a recording beside each log."""
    attempts = [simulate_attempt(tmp_path, "robot", "trials=12", participant=name) for name in ("001", "002")]
    write_simulated_recordings(tmp_path)
    return attempts


def find_paths(data_directory, directory=None):
    files, notes = find_recordings_with_notes(load_study(data_directory), directory)
    return [file.path for file in files.values()], notes


@pytest.mark.parametrize(
    ("task", "settings", "tracker"),
    [
        ("robot", ["trials=60"], SimulatedTracker(drift_ppm=-200, pauses=((20, 31.3),))),
        ("robot", ["trials=8"], SimulatedTracker(2000, ("LEFT", "RIGHT"), "DIAMETER")),
        ("portfolio", ["trials=8", "observe_trials=5"], SimulatedTracker(500, drift_ppm=150)),
    ],
)
def test_clock_is_within_2_ms_despite_drift_and_late_messages(tmp_path, task, settings, tracker):
    attempt = simulate_attempt(tmp_path, task, *settings)
    recording = load_asc(write_simulated_asc(attempt.get_path("trials.csv"), tmp_path / "eye.asc", tracker))
    onsets = read_timed_onsets(attempt)
    clock, times = fit_tracker_clock(recording, onsets), np.array(list(onsets.values()))
    assert np.abs(clock.zero_ms + clock.ms_per_second * times - tracker.to_timestamps(times)).max() < 2


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: re.sub(r"MSG.*trial=[3-9] .*\n", "", text), "messages for only 1[56] of the 37"),
        (lambda text: text.replace("trial=1", "trial=").replace("=9", "=12"), "messages for only"),
        (lambda text: re.sub(r" \d+( risklearn.*=(robot|slider))", r" 900\1", text), "do not follow the log"),
        (lambda text: text + "MSG\t9000000 risklearn event=attempt_start id=abc\n", "holds 2 attempts"),
    ],
)
def test_messages_that_disagree_with_log_raise_error(attempts, edit, message):
    path = attempts[0].get_path("eyetrack.asc")
    path.write_text(edit(path.read_text()))
    with pytest.raises(InputError, match=message):
        fit_tracker_clock(load_asc(path), read_timed_onsets(attempts[0]))


def test_swapped_and_renamed_recordings_are_found_by_their_messages(attempts, tmp_path):
    (directory := tmp_path / "eyes/day 1").mkdir(parents=True)
    first, second = (attempt.get_path("eyetrack.asc") for attempt in attempts)
    expected_paths = [first.rename(directory / second.name), second.rename(directory / "P1.ASC")]
    (directory / "eeg.edf").write_bytes(b"0       " + expected_paths[0].read_bytes())
    assert find_paths(tmp_path, directory.parent) == (
        expected_paths,
        ["Skipped 1 EDF or ASC file without an attempt's ID."],
    )


def test_edf_is_preferred_to_its_conversion_unless_truncated(attempts, tmp_path):
    edf = write_real_edf_with_messages(
        "test_raw.edf", attempts[0], attempts[0].get_path("eyetrack.edf"), 470_000
    )
    assert find_paths(tmp_path) == ([edf, attempts[1].get_path("eyetrack.asc")], [])
    edf.write_bytes(edf.read_bytes()[:1000])
    assert find_paths(tmp_path)[0][0] == attempts[0].get_path("eyetrack.asc")


def test_missing_recording_is_named_in_note(attempts, tmp_path):
    attempts[1].get_path("eyetrack.asc").unlink()
    assert find_paths(tmp_path)[1] == [f"No eye recording was found for attempt {attempts[1].stem}."]


@pytest.mark.parametrize("fraction", [0, 0.0001, 0.5, 0.99])
def test_truncated_recording_raises_error(attempts, tmp_path, fraction):
    content = (path := attempts[0].get_path("eyetrack.asc")).read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(InputError, match=f"{path.name}: .* truncated"):
        find_paths(tmp_path)


def test_killed_attempt_needs_no_end_message(attempts, tmp_path):
    simulate_kill(attempts[0])
    (path := attempts[0].get_path("eyetrack.asc")).write_bytes(path.read_bytes()[:-5000])
    assert find_paths(attempts[0].get_path("trials.csv"))[0] == [path]


def test_recording_of_another_attempt_raises_error(attempts, tmp_path):
    shutil.copy(attempts[1].get_path("eyetrack.asc"), attempts[0].get_path("eyetrack.asc"))
    with pytest.raises(InputError, match=f"belongs to another attempt, with the ID {attempts[1].attempt_id}"):
        find_paths(tmp_path)
    with pytest.raises(InputError, match="no EDF or ASC file there belongs to a selected attempt"):
        find_paths(attempts[0].directory, attempts[1].directory)
