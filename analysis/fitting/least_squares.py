"""Least-squares fitting of a learning model to one series of trials, which is the papers' method."""

import math
from functools import partial

import numpy as np

from analysis.fitting import optimizer
from analysis.fitting.coordinates import estimate_values_from_unit_cube
from analysis.fitting.optimum import CHI_SQUARE_95, Optimum
from analysis.models import Model, compiled
from analysis.models.scale import ParameterScale
from analysis.models.series import TrialSeries
from analysis.models.spec import ModelingSpec

MIN_MSE = 1e-8  # keeps the likelihood of a perfect fit finite
# A longer series, as in a pooled fit, has fewer distant local minima, so it needs fewer islands.
FULL_SEARCH_TRIAL_COUNT, MIN_ISLAND_FRACTION = 5_000, 0.25


def compute_gaussian_nll(sse: float, trial_count: int) -> float:
    """Compute the negative log likelihood of Gaussian errors with the best-fitting variance.

    This is equation 9 of the portfolio paper.
    """
    return trial_count / 2 * (math.log(2 * math.pi * max(sse / trial_count, MIN_MSE)) + 1)


class SquaredErrorLoss:
    """The sum of squared errors at points of the unit cube, which spans the parameters' bounds."""

    def __init__(self, model: Model, series: TrialSeries) -> None:
        self._predictor = compiled.BatchPredictor(model, [series])
        self.scale, self.failure_count = ParameterScale(model.parameters), 0

    def __call__(self, points: np.ndarray, exact: bool = True) -> np.ndarray:
        """Compute the loss at each row of `points`. NaN becomes infinite, and adds to `failure_count`."""
        values = (
            self.scale.from_unit_cube(points)
            if exact
            else estimate_values_from_unit_cube(points, self.scale.table)
        )
        losses = self._predictor.compute_sse(values, exact)
        if math.isnan(losses.sum()):
            self.failure_count += int(np.isnan(losses).sum())
            losses[np.isnan(losses)] = np.inf
        return losses


def compute_guessing_sse(series: TrialSeries) -> float:
    """Compute the expected sum of squared errors of uniform draws from the slider's range."""
    low, high = series.response_range
    return float(np.nansum((series.responses - (low + high) / 2) ** 2 + (high - low) ** 2 / 12))


def compute_sse(model: Model, series: TrialSeries, parameter_values: np.ndarray) -> float:
    """Compute the sum of squared errors of the model's predictions on the scored trials."""
    if model.guesses:
        return compute_guessing_sse(series)
    return float(compiled.BatchPredictor(model, [series]).compute_sse(parameter_values[None])[0])


def compute_constant_prediction_nll(model: Model, series: TrialSeries) -> float:
    """Compute the negative log likelihood of the mean response as a constant prediction."""
    trial_count = int(series.is_scored.sum())
    return compute_gaussian_nll(trial_count * float(np.nanvar(series.responses)), trial_count)


def find_optimum(
    model: Model, series: TrialSeries, with_intervals: bool, search_budget: int, thorough: bool
) -> Optimum:
    """Find the least-squares learning parameters. The arguments are as for `fit_series`."""
    trial_count, empty = int(series.is_scored.sum()), np.empty(0)
    if not model.parameters:
        sse = compute_sse(model, series, empty)
        return Optimum(compute_gaussian_nll(sse, trial_count), sse, empty, empty)
    loss, interval_points = SquaredErrorLoss(model, series), None
    schedule = (
        optimizer.DISCONTINUOUS_SSE_SCHEDULE
        if thorough and not model.smooth
        else optimizer.SMOOTH_SSE_SCHEDULE
    )
    island_fraction = min(max(FULL_SEARCH_TRIAL_COUNT / trial_count, MIN_ISLAND_FRACTION), 1)
    schedule = schedule._replace(islands_per_corner=schedule.islands_per_corner * island_fraction)
    approximate_loss = partial(loss, exact=False)
    result = optimizer.minimize_globally(
        loss, len(model.parameters), schedule, search_budget, approximate_loss
    )

    def convert_to_reported_values(unit_points: np.ndarray) -> np.ndarray:
        return model.append_parameter_products(loss.scale.from_unit_cube(unit_points))

    if with_intervals and math.isfinite(result.loss):
        max_loss = max(result.loss, trial_count * MIN_MSE) * math.exp(CHI_SQUARE_95 / trial_count)
        feasible_points = np.vstack([result.point, result.visited_points[result.visited_losses <= max_loss]])
        interval_points = convert_to_reported_values(
            optimizer.find_extreme_points(
                approximate_loss, feasible_points, max_loss, convert_to_reported_values
            )
        )
    return Optimum(
        compute_gaussian_nll(result.loss, trial_count),
        result.loss,
        result.point,
        loss.scale.from_unit_cube(result.point),
        interval_points,
        loss.failure_count,
    )


def compute_r2(model: Model, series: TrialSeries, optimum: Optimum) -> float:
    """Compute R² as the task's paper defines it: against guessing, or as the explained variance."""
    trial_count = int(series.is_scored.sum())
    if ModelingSpec.for_task(model.task).uses_likelihood_r2:
        return 1 - optimum.nll / compute_gaussian_nll(compute_guessing_sse(series), trial_count)
    variance = float(np.nanvar(series.responses))
    return 1 - optimum.sse / (trial_count * variance) if variance > MIN_MSE else math.nan
