"""`pupil` from logs and recordings to its tables and report."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest

import risklearn
from analysis.output.erasure import erase_participant_outputs
from analysis.pupil import discovery, pupil_extra
from params.errors import InputError
from tests.fixtures.exports import SURPRISE_MODEL_PATH, read_relative_files
from tests.fixtures.eye_recordings import write_real_edf_with_messages
from tools.eye_recordings import SimulatedTracker, write_simulated_asc, write_simulated_recordings
from tools.study_driver import run_cli_successfully
from tools.virtual_runs import simulate_attempt

TRACKER = SimulatedTracker(peak_latency_s=1.3)


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    """Seven simulated participants of the robot task, with recordings in a directory of their own."""
    directory = tmp_path_factory.mktemp("pupil")
    settings = ("--set", "trials=50", "--set", "runs_per_treatment=1", "--noise", "0.05", "--jobs", "1")
    run_cli_successfully("simulate", "robot", "--participants", "7", "--data", directory / "data", *settings)
    write_simulated_recordings(directory / "data", directory / "eyes", TRACKER)
    return directory


def run_pupil(directory, out, *options):
    arguments = (directory / "data", "--recordings", directory / "eyes", "--out", out, "--jobs", "1")
    return run_cli_successfully("pupil", *arguments, *options)


def record_lab_attempt(directory, task="robot", *settings, tracker=TRACKER, **options):
    attempt = simulate_attempt(directory, task, *settings, mode="lab", **options)
    write_simulated_asc(attempt.get_path("trials.csv"), attempt.get_path("eyetrack.asc"), tracker)
    return attempt


def test_ground_truth_effect_is_found_at_its_latency_and_size(study_directory, tmp_path):
    report = risklearn.write_pupil_report(
        study_directory / "data", tmp_path, recordings=study_directory / "eyes"
    )
    [cluster] = report.clusters.query("p_corrected <= 0.05").itertuples()
    assert cluster.peak_time == pytest.approx(TRACKER.peak_latency_s, abs=0.1)
    assert cluster.peak_coefficient == pytest.approx(TRACKER.surprise_effect, abs=0.2)
    assert "Surprise: dilation that peaks at" in report.page.read_text("utf-8")
    trials, recordings = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("trials_robot", "recordings"))
    assert len(trials) == 700
    assert recordings["drift_ppm"].between(55, 65).all()
    assert recordings["lost_fraction"].between(0.05, 0.11).all()  # 0.2 blinks per second, of 0.41 s each


def test_gaze_artifact_that_follows_surprise_gives_no_effect(study_directory, tmp_path):
    write_simulated_recordings(study_directory / "data", tmp_path, replace(TRACKER, surprise_effect=0))
    report = risklearn.write_pupil_report(study_directory / "data", tmp_path / "out", recordings=tmp_path)
    trials = pd.read_csv(tmp_path / "out/trials_robot.csv")
    assert trials["pupil_response"].corr(trials["model_error_abs"]) < -0.1
    assert report.summary[-1].endswith("Surprise: no significant cluster.")


def test_repeat_reads_only_new_recordings_and_withdrawal_erases_results(
    study_directory, tmp_path, monkeypatch
):
    out = tmp_path / "out"
    run_pupil(study_directory, out, "--exclude", "007")
    assert not any(
        b"sub-007" in content for path, content in read_relative_files(out).items() if path.suffix != ".html"
    )
    loaded_names, load_asc = [], discovery.load_asc
    monkeypatch.setattr(
        discovery, "load_asc", lambda path: loaded_names.append(path.name[:7]) or load_asc(path)
    )
    run_pupil(study_directory, out)
    assert loaded_names == ["sub-007"] * 2
    run_pupil(study_directory, tmp_path / "fresh")
    assert read_relative_files(out) == read_relative_files(tmp_path / "fresh")
    erase_participant_outputs(out, "003")
    assert [path.name for path in read_relative_files(out)] == [".gitignore"]


def test_visit_without_learning_is_in_tables_but_not_in_group(study_directory, tmp_path):
    shutil.copytree(study_directory, tmp_path, dirs_exist_ok=True)
    for path in (tmp_path / "data/sub-002").glob("*_trials.csv"):
        trials = pd.read_csv(path).assign(learning_rate=0.5, slider_start=0.5, presses=0)
        trials["robot"] = trials["target"].shift(fill_value=0).ewm(alpha=0.5, adjust=False).mean()
        trials.assign(movement_onset=None, movement_duration=None, deliberation_time=None).to_csv(
            path, index=False
        )
    report = risklearn.write_pupil_report(tmp_path / "data", tmp_path / "out", recordings=tmp_path / "eyes")
    assert "The group has 6 participants" in report.summary[-1]
    assert set(pd.read_csv(tmp_path / "out/recordings.csv").dropna()["participant"]) == {"sub-002"}


def test_resumed_portfolio_run_has_recording_per_attempt_and_uses_better_eye(tmp_path):
    tracker = SimulatedTracker(
        eyes=("LEFT", "RIGHT"), dropouts=(("LEFT", 30, 90),), surprise_effect=9, noise=1
    )
    settings = ("portfolio", "trials=44", "observe_trials=4")
    record_lab_attempt(tmp_path, *settings, tracker=tracker, stop_at=300)
    record_lab_attempt(tmp_path, *settings, tracker=replace(tracker, zero_ms=8e6), resume=True)
    risklearn.write_pupil_report(tmp_path, out := tmp_path / "out")
    assert pd.read_csv(out / "recordings.csv")[["attempt", "eye"]].to_numpy().tolist() == [
        [1, "right"],
        [2, "right"],
    ]
    trials = pd.read_csv(out / "trials_portfolio.csv")
    assert trials["trial"].tolist() == list(range(5, 49))
    for _, rows in trials.merge(risklearn.load_study(tmp_path).trials["portfolio"]).groupby("attempt"):
        assert rows["pupil_response"].corr((rows["sun"] - rows["sun"].mean()) ** 2) > 0.8
    assert pd.read_csv(out / "coefficients.csv")["variable"].nunique() == 5


def test_mostly_lost_recordings_and_trials_in_pauses_are_not_used(tmp_path):
    for participant, changes in {
        "001": {"pauses": ((22, 27),), "blinks_per_second": 0},
        "002": {"dropouts": (("RIGHT", 10, 120),)},
        "003": {"dropouts": (("RIGHT", -9, 999),)},
    }.items():
        record_lab_attempt(
            tmp_path, "robot", "trials=50", participant=participant, tracker=replace(TRACKER, **changes)
        )
    summary = "\n".join(risklearn.write_pupil_report(tmp_path, tmp_path / "out").summary)
    trials = pd.read_csv(tmp_path / "out/trials_robot.csv")
    assert set(trials.query("used")["participant"]) == {"sub-001"}
    first = trials.query("participant == 'sub-001'")
    assert (first["used"] != first["onset"].between(22 - 4.075, 27 + 0.45)).all()
    assert "Mostly lost, and not used: robot recordings sub-002 run 1 (7" in summary
    assert "no estimate of model_error_abs for participants sub-002, sub-003" in summary


def test_missed_trials_are_not_used(tmp_path):
    attempt = record_lab_attempt(tmp_path, "robot", "trials=50")
    run_cli_successfully(
        "correct", attempt.get_path("trials.csv"), "--last-trial", "40", "--reason", "Jo slept"
    )
    risklearn.write_pupil_report(attempt.get_path("trials.csv"), out := tmp_path / "out")
    assert pd.read_csv(out / "trials_robot.csv").query("used")["trial"].max() == 40
    assert not any(b"Jo slept" in content for content in read_relative_files(out).values())


def test_real_edf_is_analyzed_with_custom_model_and_variables(tmp_path):
    attempt = simulate_attempt(tmp_path, "robot", "trials=40", mode="lab")
    write_real_edf_with_messages("test_2_raw.edf", attempt, attempt.get_path("eyetrack.edf"), 974_000)
    for options, expected in (({}, "surprise"), ({"variables": ["target_abs"]}, "target_abs")):
        risklearn.write_pupil_report(tmp_path, out := tmp_path / "out", model=SURPRISE_MODEL_PATH, **options)
        assert expected in set(pd.read_csv(out / "coefficients.csv")["variable"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"variables": ["suprise"]},
            "variables='suprise': choose a numeric log column or one of predicted, ",
        ),
        ({"model": "window"}, "a model of the portfolio task, which has no recording"),
        ({"recordings": "nowhere"}, "recordings='nowhere': no such directory"),
        ({"recordings": None}, "`recordings` is required: no EDF or ASC file beside the logs"),
    ],
)
def test_invalid_argument_raises_error_before_writing(study_directory, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        risklearn.write_pupil_report(
            study_directory / "data", tmp_path, **{"recordings": study_directory / "eyes"} | options
        )
    assert not list(tmp_path.iterdir())


def test_missing_extra_raises_error_that_names_it(tmp_path, monkeypatch):
    monkeypatch.setattr(pupil_extra, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="needs mne, from the `pupil` extra"):
        risklearn.write_pupil_report(tmp_path, tmp_path)
