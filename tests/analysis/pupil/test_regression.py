"""Blink interpolation, the regression of overlapping responses, and the group test."""

import numpy as np
import pandas as pd
import pytest

from analysis.pupil import group
from analysis.pupil.epochs import BIN_TIMES, interpolate_blinks
from analysis.pupil.regression import build_trial_design, fit_time_courses
from tools.eye_recordings import compute_pupil_response


@pytest.mark.parametrize(("measure", "exponent"), [("diameter", 1), ("area", 2)])
def test_blink_is_interpolated_with_its_margins_and_long_gap_is_not(measure, exponent):
    diameter = np.linspace(90, 110, 2001)
    samples = np.array([np.full(2001, 3.0), np.full(2001, 4.0), (0.4 * diameter) ** exponent])
    samples[2, 296:325] *= 0.8
    samples[:, 300:310] = samples[:, 1600:1700] = samples[:, :100] = np.nan
    channels, is_lost = interpolate_blinks(samples, 100, measure)
    assert np.flatnonzero(is_lost).tolist() == [*range(120), *range(295, 330), *range(1595, 1720)]
    assert np.flatnonzero(np.isnan(channels[0])).tolist() == [*range(120), *range(1595, 1720)]
    np.testing.assert_allclose(channels[0, 120:1595], diameter[120:1595], rtol=0.002)
    assert channels[1:, 305].tolist() == [3, 4, 9, 12, 16]


def simulate_overlapping_epochs(rng, trial_count=3000):
    """Return trials 2.75 s apart, an autocorrelated predictor, and epochs whose response lasts 5 s."""
    trials = pd.DataFrame({"run": 1, "attempt": 1, "onset": 2.75 * np.arange(trial_count)})
    predictor = np.convolve(rng.normal(size=trial_count + 1), [1, 1], "valid")
    predictor = (predictor - predictor.mean()) / predictor.std()
    times = np.append(-0.125, BIN_TIMES)
    epochs = rng.normal(size=(6, trial_count, len(times))) * 10
    epochs[0] = rng.normal(size=(trial_count, 1)) + rng.normal(0, 0.1, epochs[0].shape)
    for lag in (-1, 0, 1, 2):
        epochs[0] += np.outer(np.roll(predictor, lag), compute_pupil_response(times + 2.75 * lag, 2.0))
    return trials, predictor, epochs


def test_regression_recovers_response_despite_overlap_and_confounded_gaze():
    trials, predictor, epochs = simulate_overlapping_epochs(np.random.default_rng(1))
    epochs[3, :, 1:] += 10 * predictor[:, None]
    epochs[0] -= 0.2 * epochs[3]
    design = build_trial_design(trials, pd.DataFrame({"surprise": predictor}))
    np.testing.assert_allclose(
        fit_time_courses(design, epochs, 1)[0], compute_pupil_response(BIN_TIMES, 2.0), atol=0.03
    )


def test_constant_or_collinear_variables_and_too_few_trials_have_no_estimate():
    trials, predictor, epochs = simulate_overlapping_epochs(rng := np.random.default_rng(2), 200)
    predictors = pd.DataFrame({"a": predictor, "b": 2 * predictor, "c": 0.1, "d": rng.normal(size=200)})
    design = build_trial_design(trials, predictors)
    assert np.isnan(fit_time_courses(design, epochs, 4)).all(axis=1).tolist() == [True, True, True, False]
    for count in (0, 25):
        assert np.isnan(fit_time_courses(design[:count], epochs[:, :count], 4)).all()


def test_group_tables_average_visits_and_correct_for_variables():
    rows = [
        (f"sub-{number}", visit, variable, time, (1 + number / 10) * (visit - 1) * (1 <= time <= 2) + noise)
        for number in range(8)
        for visit in (1, 2)
        for variable in ("a", "b")
        for time in BIN_TIMES
        for noise in [0.001 * (number - 3.5)]
    ]
    coefficients = pd.DataFrame(rows, columns=["participant", "visit", "variable", "time", "coefficient"])
    time_courses, clusters = group.compute_group_tables(coefficients)
    assert time_courses["mean"].max() == pytest.approx(1.35 / 2)
    assert set(time_courses["participants"]) == {8}
    assert (
        clusters[["start", "end", "p", "p_corrected"]].to_numpy().tolist() == [[1, 2, 2 / 256, 4 / 256]] * 2
    )


def test_cluster_test_keeps_nominal_error_rate_on_smooth_noise():
    studies = np.random.default_rng(3).normal(size=(300, 7, len(BIN_TIMES))).cumsum(axis=2)
    rejection_count = sum(
        any(cluster["p"] <= 0.05 for cluster in group.run_temporal_cluster_test(values)) for values in studies
    )
    assert 5 <= rejection_count <= 25  # the central 99% of a binomial distribution with p = 3/64
