"""The onsets, run numbers and modulators of scans."""

import json
import random
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from analysis.export.pipeline import export_study
from analysis.imaging.matrix import build_regressors_and_drop_reasons
from analysis.imaging.spec import EventSpec
from analysis.imaging.variants import get_variant
from analysis.logs import load_study
from experiment.core.pulse_train import PulseFaults
from experiment.study.corrections import record_and_apply_corrections
from params.errors import InputError
from params.site import load_site
from tests.fixtures.scans import load_scans
from tools.virtual_runs import simulate_attempt

SCANNER_START_S = 100.0  # on the backend's clock, after the observation trials


def simulate_scan_with_true_onsets(log_directory, site, ppm, missed_count=0):
    """Simulate a portfolio run with five dummy volumes.

    Return the attempt, and each outcome's time on the scanner's clock from the start of its first volume.
    """
    tr, rng, outcome_times = 3.128 * (1 + ppm / 1e6), random.Random(1), []

    def schedule_pulses(backend, plan):
        first = 5 if site.dummies == "silent" else 0
        for volume in range(first + missed_count, first + plan.timeline.pulses):
            backend.schedule_simulated_key_press(
                SCANNER_START_S + volume * tr + rng.gauss(0, 0.002), "5", 0.001
            )

    def record_outcome_time(event):
        if event.screen == "outcome" and event.time > SCANNER_START_S:
            outcome_times.append(event.time)

    attempt = simulate_attempt(
        log_directory,
        "portfolio",
        mode="scanner",
        site=site,
        before=schedule_pulses,
        recorders=SimpleNamespace(names=(), eyetracker_file=None, send_event=record_outcome_time),
    )
    return attempt, (np.array(outcome_times) - SCANNER_START_S) / (1 + ppm / 1e6)


def export_outcome_onsets(log_directory, output_directory, **options):
    export_study(load_study(log_directory), "bids", output_directory, **options)
    events = pd.read_csv(file := next(output_directory.rglob("*_events.tsv")), sep="\t")
    metadata = json.loads(file.with_suffix(".json").read_text())["risklearn"]
    return events.loc[events["trial_type"] == "outcome", "onset"].to_numpy(), metadata


@pytest.mark.parametrize("ppm", [100, -100])
@pytest.mark.parametrize(
    ("case", "absent_count"), [("saved", 0), ("unsaved", 5), ("silent", 5), ("trimmed", 5)]
)
def test_exported_onsets_with_clock_drift_are_within_2_ms_of_true_onsets(tmp_path, case, absent_count, ppm):
    site = load_site(dummies="saved" if case == "trimmed" else case)
    _, true_onsets = simulate_scan_with_true_onsets(tmp_path / "data", site, ppm)
    onsets, metadata = export_outcome_onsets(tmp_path / "data", tmp_path / "out", trimmed=case == "trimmed")
    assert len(onsets) == 84
    assert np.abs(onsets - (true_onsets - absent_count * 3.128)).max() < 0.002
    assert (metadata["DummyCase"], metadata["DummyVolumesInFile"]) == (case, 5 - absent_count)
    assert metadata["PlannedVolumes"] == metadata["CountedVolumes"] == 415 - absent_count
    assert metadata["ScannerClockPPM"] == pytest.approx(ppm, abs=2)


@pytest.mark.parametrize(("case", "absent_count"), [("saved", 0), ("unsaved", 5)])
def test_export_with_missed_first_pulse_raises_until_corrected(tmp_path, case, absent_count):
    attempt, true_onsets = simulate_scan_with_true_onsets(
        tmp_path / "data", load_site(dummies=case), 100, missed_count=1
    )
    with pytest.raises(InputError, match=r"risklearn correct .* --zero-volume 2"):
        export_outcome_onsets(tmp_path / "data", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    record_and_apply_corrections([attempt], "test", zero_volume=2)
    onsets, metadata = export_outcome_onsets(tmp_path / "data", tmp_path / "out")
    assert np.abs(onsets - (true_onsets - absent_count * 3.128)).max() < 0.002
    assert metadata["CorrectedZeroVolume"] == 2


def test_onsets_with_dropped_and_duplicated_pulses_are_unchanged(tmp_path):
    attempt = simulate_attempt(
        tmp_path, "robot", "trials=30", faults=PulseFaults(drop=(4, 20), double=(1, 9))
    )
    (scan,) = load_scans(tmp_path)
    assert scan.events["target"].onsets == pytest.approx(attempt.trials["target_onset"].to_numpy(), abs=1e-5)
    assert scan.observed_volume_count == scan.planned_volume_count


def test_scan_with_single_pulse_has_no_observed_volume_count(tmp_path):
    simulate_attempt(tmp_path, "robot", "trials=12", site=load_site(pulses="first"))
    (scan,) = load_scans(tmp_path)
    assert (scan.observed_volume_count, scan.planned_volume_count, scan.events["target"].onsets[0]) == (
        None,
        28,
        4,
    )


def test_scan_with_other_tr_uses_fitted_tr_without_rescaling_onsets(tmp_path):
    simulate_attempt(tmp_path, "robot", "trials=30", faults=PulseFaults(drift=250_000))
    (scan,) = load_scans(tmp_path)
    assert (scan.tr, scan.events["target"].onsets[0]) == (2.5, pytest.approx(4))


def test_resumed_run_gives_separate_scans_with_continuous_modulators(resumed_logs, tmp_path):
    complete, stopped, resumed = load_scans(resumed_logs, "portfolio")
    assert [scan.bids_run for scan in (complete, stopped, resumed)] == [1, 2, 102]
    assert [scan.is_aborted for scan in (complete, stopped, resumed)] == [False, True, False]
    assert resumed.events["choice"].onsets[0] == pytest.approx(5 * 3.128)
    end = stopped.events["outcome"].onsets[-1] + 3
    assert end <= stopped.modelled_volume_count * 3.128 < end + 3.128
    simulate_attempt(tmp_path, "portfolio", run=2)
    (uninterrupted,) = load_scans(tmp_path, "portfolio")
    for name, values in uninterrupted.events["outcome"].values.items():
        joined = np.concatenate([scan.events["outcome"].values[name] for scan in (stopped, resumed)])
        np.testing.assert_allclose(joined, values, err_msg=name)


def test_bids_run_counts_only_earlier_attempts_with_timed_trial(tmp_path):
    simulate_attempt(tmp_path, "robot", "trials=12", stop_at=0.5)
    simulate_attempt(tmp_path, "robot", "trials=12", run=1, stop_at=15)
    assert [scan.bids_run for scan in load_scans(tmp_path)] == [1]
    simulate_attempt(tmp_path, "robot", "trials=12", run=1)
    assert [(scan.attempt.number, scan.bids_run) for scan in load_scans(tmp_path)] == [(3, 101)]


def test_portfolio_modulators_precede_each_update(resumed_logs):
    scan = load_scans(resumed_logs, "portfolio")[0]
    log, values = scan.attempt.trials, scan.events["outcome"].values
    observed, choice_trials = log[["sun", "wind"]].to_numpy()[:20], log[20:]
    means, moments = observed.mean(axis=0), np.cov(observed.T, ddof=0)
    for row, outcome in enumerate(choice_trials[["sun", "wind"]].to_numpy()):
        errors = outcome - means
        surprise = np.outer(errors, errors) - moments
        expected = {
            "value_error_wind": errors[1],
            "variance_sun": moments[0, 0],
            "variance_error_wind": surprise[1, 1],
            "covariance_error": surprise[0, 1],
            "rho_estimate": moments[0, 1] / np.sqrt(moments[0, 0] * moments[1, 1]),
            "coincidence": np.sign(errors.prod()),
        }
        assert {name: values[name][row] for name in expected} == pytest.approx(expected)
        means, moments = means + 0.08 * errors, moments + 0.25 * surprise
    assert values["mix_error"] == pytest.approx(choice_trials["portfolio"].to_numpy() - 30)
    assert values["weight_change"][:-1] == pytest.approx(np.diff(choice_trials["w_sun"]))
    assert len(scan.events["press"].onsets) == choice_trials["presses"].sum()
    regressors = {
        regressor.term.name: regressor
        for regressor in build_regressors_and_drop_reasons(scan.events, get_variant("portfolio"))[0]
    }
    assert len(regressors) == 14
    assert regressors["weight_change_abs"].heights[-1] == 0
    assert regressors["rho_estimate"].heights == pytest.approx(
        values["rho_estimate"] - values["rho_estimate"].mean()
    )


def test_robot_outlier_modulators_span_three_moves():
    outlier = np.array([0, 1, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0], bool)
    columns = dict.fromkeys(("trial", "target", "robot", "learning_rate"), np.zeros(12))
    values = EventSpec.for_task("robot").compute_modulators(
        columns | {"trial_type": np.where(outlier, "outlier", "")}, None, None
    )
    assert values["outlier_early"].tolist() == [0, 1, 1, 1, 0, 0, 1, 1, 1, 1, 1, 0]
    assert values["outlier_late"].tolist() == [0, 0, 1, 1, 1, 0, 0, 1, 1, 1, 1, 1]
