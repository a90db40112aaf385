"""The maximum-likelihood fit to one series of trials, and its scores against guessing and a constant."""

import numpy as np

from analysis.fitting import least_squares, newton
from analysis.fitting.derivatives import AngularLoss
from analysis.fitting.likelihood import Likelihood
from analysis.fitting.likelihood_search import (
    LikelihoodSearch,
    build_initial_response_models,
    score_predictions,
)
from analysis.fitting.optimum import Optimum
from analysis.models import Model
from analysis.models.response import LAPSE, MAX_STAY, STAY, build_response_parameters
from analysis.models.scale import ParameterScale
from analysis.models.series import TrialSeries


def find_optimum(
    model: Model, series: TrialSeries, with_intervals: bool, search_budget: int, thorough: bool
) -> Optimum:
    """Find the maximum-likelihood learning and response parameters. The arguments are as for `fit_series`."""
    if model.guesses:
        stay, empty = _estimate_guessing_stay_probability(series), np.empty(0)
        return Optimum(
            _compute_guessing_nll(series, stay),
            least_squares.compute_guessing_sse(series),
            empty,
            empty,
            response_values={STAY: stay, LAPSE: 1.0},
        )
    return LikelihoodSearch(model, series).find_optimum(with_intervals, search_budget, thorough)


def compute_sse_and_nll(model: Model, series: TrialSeries, fit_row: dict[str, float]) -> tuple[float, float]:
    """Compute the squared error and negative log likelihood of `series` at a row of `fits.csv`."""
    if model.guesses:
        return least_squares.compute_guessing_sse(series), _compute_guessing_nll(series, fit_row[STAY])
    likelihood = Likelihood(model, [series])
    predictions = likelihood.predict(np.array([[[fit_row[name] for name in model.parameter_names]]], float))
    response_values = np.array(
        [fit_row[parameter.name] for parameter in likelihood.response_parameters], float
    )
    return score_predictions(likelihood, series, predictions[:, :1], response_values)


def compute_r2(model: Model, series: TrialSeries, optimum: Optimum) -> float:
    """Compute McFadden's pseudo-R² against uniform guessing.

    The guessing model leaves the slider unmoved as often as the participant, so that doing so adds no R².
    """
    return 1 - optimum.nll / _compute_guessing_nll(series, _estimate_guessing_stay_probability(series))


def compute_constant_prediction_nll(model: Model, series: TrialSeries) -> float:
    """Compute the minimum negative log likelihood of a constant prediction. `model` only sets the task."""
    likelihood, center = Likelihood(model, [series]), sum(series.response_range) / 2
    scale = ParameterScale(build_response_parameters(series.response_range)[:-1])
    predictions, bias = np.full((1, 1, series.is_scored.sum()), center), np.nanmean(series.responses) - center
    starts = np.array([start._replace(bias=bias)[:-1] for start in build_initial_response_models(series)])
    loss = AngularLoss(likelihood, scale, predictions)
    points, _ = newton.minimize_from_starts(loss, scale.to_unit_cube(starts).clip(0.01, 0.99))
    return float(likelihood.compute_losses(predictions, scale.from_unit_cube(points)[None]).min())


def _estimate_guessing_stay_probability(series: TrialSeries) -> float:
    """Estimate the maximum-likelihood `stay` of a response model whose every movement is a lapse."""
    stay = 1 - series.is_moved.sum() / series.is_scored.sum() * (series.step_count + 1) / series.step_count
    return float(np.clip(stay, 0, MAX_STAY))


def _compute_guessing_nll(series: TrialSeries, stay_probability: float) -> float:
    first_step, last_step = series.compute_step_ranges()
    probabilities = stay_probability * ~series.is_moved + (1 - stay_probability) * (
        last_step - first_step + 1
    ) / (series.step_count + 1)
    return float(-np.log(probabilities[series.is_scored]).sum())
