"""Calibrated checks of individual fits, by group and treatment.

Each check compares responses with the fitted distribution of each response given all earlier ones. Under a
correct model the differences are a martingale, so their standardised sum is approximately standard normal.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from analysis.fitting.likelihood import Likelihood
from analysis.fitting.screening import select_included_fits
from analysis.models import Model
from analysis.models.response import RESPONSE_PARAMETER_NAMES, compute_stay_weight, parse_response_model
from analysis.models.scale import ParameterScale
from analysis.models.series import VISIT_COLUMNS, TrialSeries, iter_visit_series
from analysis.parallel.workers import Workers
from params.protocol import Protocol

FAMILY_ERROR_RATE = 0.05  # over all of one model's checks, by Bonferroni's correction
# The null hypothesis allows a mean z score of this size, because fitting biases each visit's score a little.
MEAN_Z_MARGIN = 0.3
MIN_TRIAL_COUNT = 40  # scored, in one treatment of one visit
MIN_EXPECTED_VARIANCE = 2  # of a count, in one visit
DIFFERENCE_STEP = 1e-6  # of the search scale
UNGROUPED_LABEL = "all"  # the group or treatment of a study that has none
CHECK_COLUMNS = ("model", "check", "group", "treatment", "visits", "mean_z", "p_adjusted", "failed", "task")
CHECK_LABELS = {
    "at_end": "how often the slider is at an end",
    "unmoved": "how often the slider is left alone",
    "move": "the size of movements",
    "mean": "the mean response",
    "slope": "how strongly responses follow the prediction",
    "quadratic": "the symmetry of responses to high and low predictions",
    "cubic": "responses to extreme predictions",
    "direction": "the symmetry of upward and downward movements",
    "lag": "the delay of responses",
    "history": "the influence of earlier responses",
    "stimulus": "responses to large changes of the stimulus",
    "drift": "the change in responses over time",
}


def run_predictive_checks(
    trials: pd.DataFrame,
    fits: pd.DataFrame,
    model: Model,
    protocol: Protocol,
    workers: Workers,
    groups: Mapping[tuple[str, int], str] | None = None,
) -> pd.DataFrame:
    """Return the `CHECK_COLUMNS` for the individual `fits` of `model`. `groups` has each visit's group."""
    scores = compute_z_scores_by_visit(trials, fits, model, protocol, workers)
    labels = [
        (groups or {}).get(key, UNGROUPED_LABEL)
        for key in scores[VISIT_COLUMNS].itertuples(index=False, name=None)
    ]
    table = tabulate_mean_z_tests(scores.assign(group=labels))
    return table.assign(model=model.name, task=model.task)[list(CHECK_COLUMNS)]


def tabulate_mean_z_tests(z_scores: pd.DataFrame) -> pd.DataFrame:
    """Test the mean `z` of each `group`, `treatment` and `check`."""
    table = (
        z_scores.groupby(["group", "treatment", "check"])["z"].agg(visits="size", mean_z="mean").reset_index()
    )
    excess = (table["mean_z"].abs() - MEAN_Z_MARGIN) * np.sqrt(table["visits"])
    p_adjusted = np.minimum(2 * len(table) * ndtr(-excess), 1)
    return table.assign(p_adjusted=p_adjusted, failed=p_adjusted < FAMILY_ERROR_RATE)


def compute_z_scores_by_visit(
    trials: pd.DataFrame, fits: pd.DataFrame, model: Model, protocol: Protocol, workers: Workers
) -> pd.DataFrame:
    """Return the `z` score of each visit, `check` and `treatment`."""
    fits = select_included_fits(fits[fits["model"] == model.name]).dropna(subset="nll")
    parameters = fits.set_index(VISIT_COLUMNS)[[*model.parameter_names, *RESPONSE_PARAMETER_NAMES]].to_dict(
        "index"
    )
    treatments = (
        np.asarray(trials["treatment"], str)
        if "treatment" in trials
        else np.full(len(trials), UNGROUPED_LABEL)
    )
    jobs = {
        key: (series, parameters[key], treatments[rows][series.is_scored])
        for key, rows, series in iter_visit_series(trials, protocol)
        if key in parameters and not model.guesses
    }
    results = workers.map(
        partial(_compute_visit_z_scores, model), list(jobs.values()), f"Checking {model.name}"
    )
    records = [
        (*key, *cell, z) for scores, key in zip(results, jobs, strict=True) for cell, z in scores.items()
    ]
    return pd.DataFrame(records, columns=[*VISIT_COLUMNS, "check", "treatment", "z"]).astype({"z": float})


def describe_failed_checks(checks: pd.DataFrame) -> str:
    """Return a sentence on the failures among one model's `checks`, or an empty string."""
    failed = checks[checks["failed"].astype(bool)].sort_values("mean_z", key=abs, ascending=False)
    if failed.empty:
        return ""
    parts = []
    for check, rows in failed.drop_duplicates(["group", "treatment"]).groupby("check", sort=False):
        cells = "; ".join(
            ", ".join(name for name in cell if name not in (UNGROUPED_LABEL, "unknown"))
            for cell in zip(rows["group"], rows["treatment"], strict=True)
        )
        parts.append(CHECK_LABELS[str(check)] + (f" ({cells})" if cells else ""))
    return (
        f"`{failed['model'].iloc[0]}` fails {len(failed)} of {len(checks)} predictive checks, so its "
        f"estimates may be biased. It misses {', and '.join(parts)}."
    )


def compute_response_distribution(
    model: Model, series: TrialSeries, fit: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the predictions, the expected noise, and each slider step's probability, by scored trial."""
    likelihood, response_model = Likelihood(model, [series]), parse_response_model(fit)
    values = np.array([[[fit[name] for name in model.parameter_names]]], float)
    predicted = likelihood.predict(values)[0, 0].copy()
    expected_noise = likelihood.compute_expected_noise(predicted, response_model)
    (low, high), start = series.response_range, series.previous[series.is_scored]
    distance = response_model.compute_target(predicted, series.response_range) - start
    aim = start + response_model.reach * distance + expected_noise
    edges = np.array([-np.inf, *np.linspace(low, high, 2 * series.step_count + 1)[1::2], np.inf])
    aimed_probabilities = np.diff(ndtr((edges - aim[:, None]) / response_model.noise), axis=1)
    moving = (1 - response_model.lapse) * aimed_probabilities + response_model.lapse / (series.step_count + 1)
    stay = response_model.stay * compute_stay_weight(distance / response_model.tolerance)[:, None]
    is_start = np.arange(series.step_count + 1) == series.to_step_indices(start)[:, None]
    return predicted, expected_noise, stay * is_start + (1 - stay) * moving


def _compute_visit_z_scores(
    model: Model, job: tuple[TrialSeries, dict[str, Any], np.ndarray]
) -> dict[tuple[str, str], float]:
    """Return one visit's z score for each check and treatment that has enough data."""
    series, fit, treatments = job
    predicted, expected_noise, probabilities = compute_response_distribution(model, series, fit)
    start, response_steps = (
        series.to_step_indices(steps[series.is_scored]) for steps in (series.previous, series.responses)
    )
    max_steps = np.rint(series.max_move * series.step_count / np.ptp(series.response_range))
    moves = np.clip(np.arange(series.step_count + 1) - start[:, None], -max_steps, max_steps)

    def compute_residuals_and_variances(outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each trial's residual and variance, for `outcomes` by trial and slider step."""
        centered = outcomes - (probabilities * outcomes).sum(axis=1, keepdims=True)
        observed = centered[
            np.arange(len(response_steps)), response_steps.clip(0, series.step_count).astype(int)
        ]
        return observed, (probabilities * centered**2).sum(axis=1)

    outcomes = {
        "at_end": compute_residuals_and_variances(np.isin(moves + start[:, None], (0, series.step_count))),
        "unmoved": compute_residuals_and_variances(moves == 0),
        "move": compute_residuals_and_variances(np.abs(moves)),
    }
    residuals, variances = compute_residuals_and_variances(moves)
    # The fit has absorbed whatever its parameters can explain, so each regressor is orthogonalised to those.
    derivatives = _compute_prediction_derivatives(model, series, fit)
    absorbed = np.column_stack([np.ones(len(start)), predicted, start, expected_noise, *derivatives])
    regressors, z_scores = _build_check_regressors(series, predicted), {}
    for treatment in np.unique(treatments).tolist():
        if (is_in_treatment := treatments == treatment).sum() < MIN_TRIAL_COUNT:
            continue
        for check, (residual, variance) in outcomes.items():
            if (total := variance[is_in_treatment].sum()) > MIN_EXPECTED_VARIANCE:
                z_scores[check, treatment] = float(residual[is_in_treatment].sum() / math.sqrt(total))
        for check, regressor in regressors.items():
            masked_regressor = is_in_treatment * (
                regressor if check == "mean" else regressor - regressor[is_in_treatment].mean()
            )
            weights = masked_regressor - absorbed @ np.linalg.lstsq(absorbed, masked_regressor)[0]
            if (
                weights @ weights > 1e-6 * (masked_regressor @ masked_regressor) + 1e-12
                and (total := weights**2 @ variances) > 0
            ):
                z_scores[check, treatment] = float(weights @ residuals / math.sqrt(total))
    return z_scores


def _compute_prediction_derivatives(model: Model, series: TrialSeries, fit: dict[str, Any]) -> np.ndarray:
    """Return the derivative of the predictions by each learning parameter, as rows."""
    scale, count = ParameterScale(model.parameters), len(model.parameters)
    offsets = DIFFERENCE_STEP * np.vstack([np.eye(count), -np.eye(count)])
    points = (scale.to_unit_cube(np.array([fit[name] for name in model.parameter_names])) + offsets).clip(
        0, 1
    )
    if not count:
        return points
    table = Likelihood(model, [series]).predict(scale.from_unit_cube(points)[None])[0]
    return np.nan_to_num(table[:count] - table[count : 2 * count]) / (2 * DIFFERENCE_STEP)


def _build_check_regressors(series: TrialSeries, predicted: np.ndarray) -> dict[str, np.ndarray]:
    """Return quantities by scored trial that the residuals of a correct model do not depend on."""
    start, centered = series.previous[series.is_scored], predicted - predicted.mean()
    stimulus_change = np.abs(np.diff(series.stimuli[:, 0], prepend=series.stimuli[0, 0]))[series.is_scored]
    follows_scored = series.is_after_scored[series.is_scored]
    return {
        "mean": np.ones(len(start)),
        "slope": centered,
        "quadratic": centered**2,
        "cubic": centered**3,
        "direction": np.abs(predicted - start),
        "lag": np.where(follows_scored, np.roll(predicted, 1), predicted),
        "history": np.where(follows_scored, np.roll(start, 1), start),
        "stimulus": np.minimum(stimulus_change, np.quantile(stimulus_change, 0.95)),
        "drift": centered * np.linspace(-1, 1, len(start)),
    }
