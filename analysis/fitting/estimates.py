"""Fitting of a model to one series of trials, which gives one row of `fits.csv`."""

import math
from typing import Any

import numpy as np

from analysis.fitting import individual, least_squares
from analysis.fitting.optimum import Optimum
from analysis.models import SCORE_COLUMNS, Model
from analysis.models.identifiability import select_response_parameters
from analysis.models.response import LAPSE, NOISE, RESPONSE_PARAMETER_NAMES, STAY, TOLERANCE
from analysis.models.series import TrialSeries

INDIVIDUAL, HIERARCHICAL, LEAST_SQUARES = METHODS = "individual", "hierarchical", "least-squares"
BOUND_TOLERANCE = 1e-3  # in the unit cube
MIN_TRIALS_PER_PARAMETER = 3
NO_FINITE_LOSS = "no finite loss"


def compute_bic(nll: float, parameter_count: int, trial_count: int) -> float:
    """Compute the Bayesian information criterion from a negative log likelihood."""
    return 2 * nll + parameter_count * math.log(trial_count)


def fit_series(
    model: Model,
    series: TrialSeries,
    method: str = INDIVIDUAL,
    with_intervals: bool = True,
    search_budget: int = 1,
    thorough: bool = True,
) -> dict[str, Any]:
    """Fit `model` to `series`, and return its row of `fits.csv` without the key columns.

    The row has the parameters, `SCORE_COLUMNS`, the learning parameters' 95% intervals, `at_bound` and
    `problem`. `search_budget` multiplies the size of the search. If `thorough` is false, a discontinuous loss
    gets a short search, which finds the basin of the global minimum but not always its lowest point.
    """
    estimator, response_names = (
        (least_squares, ()) if method == LEAST_SQUARES else (individual, RESPONSE_PARAMETER_NAMES)
    )
    names, trial_count = model.reported_names, int(series.is_scored.sum())
    parameter_count = len(model.parameters)
    if response_names:
        parameter_count += (
            1 if model.guesses else len(select_response_parameters(model, series.response_range))
        )
    interval_columns = [f"{name}_{end}" for name in names for end in ("lower", "upper") if with_intervals]
    row: dict[str, Any] = dict.fromkeys(
        (*names, *response_names, *SCORE_COLUMNS, *interval_columns), math.nan
    )
    row |= {"n": trial_count, "k": parameter_count, "at_bound": "", "problem": ""}
    if trial_count <= len(model.parameters):
        return row | {"problem": f"only {trial_count} scored trials"}
    if response_names and names and trial_count <= MIN_TRIALS_PER_PARAMETER * parameter_count:
        # The response model would overfit, and the intervals would be far too narrow.
        with_intervals, row["problem"] = False, f"only {trial_count} scored trials, too few for intervals"
    optimum = estimator.find_optimum(model, series, with_intervals, search_budget, thorough)
    if not math.isfinite(optimum.nll):
        return row | {"problem": NO_FINITE_LOSS}
    row |= zip(names, model.append_parameter_products(optimum.learning_values).tolist(), strict=True)
    row |= optimum.response_values or {}
    row |= {
        "sse": optimum.sse,
        "nll": optimum.nll,
        "bic": compute_bic(optimum.nll, parameter_count, trial_count),
        "r2": estimator.compute_r2(model, series, optimum),
    }
    if (points := optimum.interval_points) is not None:
        row |= zip(
            interval_columns, np.ravel([points.min(axis=0), points.max(axis=0)], "F").tolist(), strict=True
        )
    row["at_bound"] = " ".join(_list_parameters_at_bounds(model, optimum))
    if optimum.failure_count:
        row["problem"] = f"{NO_FINITE_LOSS} at some parameter values; the fit is the best of the rest"
    return row


def _list_parameters_at_bounds(model: Model, optimum: Optimum) -> list[str]:
    """List the parameters at a bound, without the bounds that only switch off a response component.

    Those are the lower bounds of `STAY` and `LAPSE`, and both bounds of `TOLERANCE`.
    """
    names = (*model.parameter_names, *(optimum.response_values or ()))
    return [
        name
        for name, position in zip(names, optimum.point, strict=False)
        if name != TOLERANCE
        and (position > 1 - BOUND_TOLERANCE or (position < BOUND_TOLERANCE and name not in (STAY, LAPSE)))
    ]


def fit_models_to_series(
    models: list[Model], series: TrialSeries, method: str, with_intervals: bool, search_budget: int
) -> list[dict[str, Any]]:
    """Return the row of `fit_series` for each of `models`, with `r2_learning` filled in.

    That is Cox and Snell's R² against a constant prediction with the same response model.
    """
    rows = [fit_series(model, series, method, with_intervals, search_budget) for model in models]
    if fitted := [(model, row) for model, row in zip(models, rows, strict=True) if math.isfinite(row["nll"])]:
        estimator = least_squares if method == LEAST_SQUARES else individual
        constant_nll = estimator.compute_constant_prediction_nll(fitted[0][0], series)
        for _, row in fitted:
            row["r2_learning"] = -math.expm1(2 * (row["nll"] - constant_nll) / row["n"])
    return rows


def compute_held_out_sse_and_nll(
    model: Model, held_out_series: TrialSeries, fit_row: dict[str, Any]
) -> tuple[float, float]:
    """Score `held_out_series` at the parameters in `fit_row`, a row of `fit_series` from other trials."""
    if not math.isfinite(fit_row["nll"]):
        return math.nan, math.nan
    if NOISE in fit_row:
        return individual.compute_sse_and_nll(model, held_out_series, fit_row)
    values = np.array([fit_row[name] for name in model.parameter_names], float)
    sse = least_squares.compute_sse(model, held_out_series, values)
    variance = max(fit_row["sse"] / fit_row["n"], least_squares.MIN_MSE)
    return sse, float(held_out_series.is_scored.sum() * math.log(2 * math.pi * variance) + sse / variance) / 2
