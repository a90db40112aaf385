"""Eye recordings in a BIDS export."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

from analysis.export.pipeline import export_study
from analysis.logs import load_study
from analysis.output.erasure import erase_participant_outputs
from params.errors import InputError
from params.site import load_site
from tests.fixtures.bids_validator import run_bids_validator
from tests.fixtures.exports import write_blank_image
from tests.fixtures.eye_recordings import write_real_edf_with_messages
from tools.eye_recordings import SimulatedTracker, write_simulated_recordings
from tools.study_driver import simulate_scanner_attempt
from tools.virtual_runs import simulate_attempt

MEASURED_SITE = load_site().model_copy(update={"screen_width_cm": 48, "viewing_distance_cm": 90})


def read_sidecar(directory, pattern):
    [path] = directory.rglob(pattern)
    return json.loads(path.read_text("utf-8"))


def test_real_recordings_pass_validator_and_omit_header_and_messages(tmp_path):
    data, out = tmp_path / "data", tmp_path / "bids"
    scan = simulate_scanner_attempt(data, site=MEASURED_SITE, settings=["trials=12"])
    stopped = simulate_attempt(data, "robot", "trials=12", participant="002", mode="lab", stop_at=20)
    resumed = simulate_attempt(
        data, "robot", "trials=12", participant="002", mode="lab", resume=True, site=MEASURED_SITE
    )
    for attempt, name, zero_ms in (
        (scan, "test_raw_binocular.edf", 2_750_000),
        (stopped, "test_raw.edf", 470_000),
        (resumed, "test_2_raw.edf", 980_000),
    ):
        write_real_edf_with_messages(name, attempt, attempt.get_path("eyetrack.edf"), zero_ms)
    result = export_study(load_study(data), "bids", out)
    assert run_bids_validator(out) == []
    assert sorted(path.name.removesuffix("_physio.tsv.gz") for path in out.rglob("*.gz")) == [
        "sub-001_task-robot_run-1_recording-eye1",
        "sub-001_task-robot_run-1_recording-eye2",
        "sub-002_task-robot_acq-attempt1_run-1_recording-eye1",
        "sub-002_task-robot_acq-attempt2_run-1_recording-eye1",
    ]
    assert read_sidecar(out, "*eye2_physio.json")["RecordedEye"] == "right"
    assert read_sidecar(out, "*attempt2*physio.json")["StartTime"] == pytest.approx(-4.134, abs=0.001)
    assert read_sidecar(out, "*attempt1*physio.json")["SampleCoordinateSystem"] == "custom"
    assert any("`screen_width_cm`" in note for note in result.notes)
    assert read_sidecar(out, "sub-001*events.json")["StimulusPresentation"]["ScreenSize"] == [0.48, 0.27]
    for path in out.rglob("*physio*"):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert not any(text in content for text in (b"TRIALID", b"CLG-", b"CL1-", b"Oct", b"Mar"))


def test_samples_follow_scanner_clock_of_events_within_2_ms(tmp_path):
    site, settings = (
        MEASURED_SITE.model_copy(update={"dummies": "unsaved"}),
        ["trials=12", "observe_trials=3"],
    )
    attempt = simulate_scanner_attempt(
        tmp_path / "data",
        lambda times: [times[0] + (time - times[0]) * 1.0002 for time in times],
        task="portfolio",
        settings=settings,
        site=site,
    )
    tracker = SimulatedTracker(drift_ppm=-100, pauses=((40, 45),))
    write_simulated_recordings(tmp_path / "data", tmp_path / "eyes", tracker)
    export_study(
        load_study(tmp_path / "data"), "bids", out := tmp_path / "bids", recordings=tmp_path / "eyes"
    )
    sidecar = read_sidecar(out, "*physio.json")
    samples = pd.read_csv(next(out.rglob("*.gz")), sep="\t", names=sidecar["Columns"])
    onsets = pd.read_csv(next(out.rglob("*events.tsv")), sep="\t").query("trial_type == 'choice'")["onset"]
    sample_times = sidecar["StartTime"] + np.arange(len(samples)) / sidecar["SamplingFrequency"]
    expected = tracker.to_timestamps(attempt.trials["choice_onset"].dropna())
    np.testing.assert_allclose(
        np.interp(onsets, sample_times, samples["timestamp"]), expected, rtol=0, atol=2
    )
    assert (
        samples.loc[samples["timestamp"].between(*tracker.to_timestamps([40, 45])), "pupil_size"].isna().all()
    )


def test_recordings_of_excluded_and_withdrawn_participants_are_removed(tmp_path):
    data, out = tmp_path / "data", tmp_path / "bids"
    for participant in ("001", "002", "003"):
        simulate_attempt(data, "robot", "trials=6", participant=participant, mode="lab")
    write_simulated_recordings(data)
    export_study(load_study(data), "bids", out)
    assert not export_study(load_study(data), "bids", out).written
    export_study(load_study(data, exclude=["002"]), "bids", fresh := tmp_path / "fresh")
    erase_participant_outputs(fresh, "003")
    assert {path.name[:7] for path in fresh.rglob("sub-*")} == {"sub-001"}


def test_recording_takes_name_of_its_image(tmp_path):
    attempt = simulate_scanner_attempt(tmp_path / "data", settings=["trials=12"])
    write_simulated_recordings(tmp_path / "data")
    stem = tmp_path / "bids/sub-001/func/sub-001_task-robot_acq-mb4_run-01"
    write_blank_image(stem.with_name(f"{stem.name}_bold.nii.gz"), attempt.meta.timeline.pulses)
    export_study(load_study(tmp_path / "data"), "bids", tmp_path / "bids")
    assert stem.with_name(f"{stem.name}_recording-eye1_physio.tsv.gz").is_file()
    with pytest.raises(InputError, match="--recordings applies only to --format bids, not spm"):
        export_study(load_study(tmp_path / "data"), "spm", tmp_path / "spm", recordings=tmp_path)
