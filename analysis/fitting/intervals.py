"""The 95% intervals of an individual fit, by adaptive importance sampling.

An interval contains the central 95% of the posterior under a prior that is flat on the search scale, and also
every value that a likelihood-ratio test would not reject. The test alone relies on a large sample, and the
posterior interval alone never reaches a bound.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from analysis.fitting.coordinates import LogitCoordinates, compute_flat_log_prior
from analysis.fitting.optimum import CHI_SQUARE_95, INTERVAL_QUANTILES, MAX_LOSS
from analysis.models import Model

PROPOSAL_DF = 4  # degrees of freedom of the t distribution that is drawn from


class SamplingSchedule(NamedTuple):
    """The stages of the sampler, and the likelihood ratio within which a draw extends the interval."""

    draw_counts: tuple[int, ...]  # per parameter; the last stage gives the posterior
    annealed_stage_count: int  # these adapt to the likelihood's square root, so as to find its other modes
    first_profiled_stage: int  # from which the response parameters follow the learning parameters
    critical_value: float


SMOOTH_SCHEDULE = SamplingSchedule((64, 64, 96, 160, 384), 0, 1, CHI_SQUARE_95)
# A threshold's likelihood ratio is not chi-square. This is Hansen's critical value for threshold regression.
DISCONTINUOUS_SCHEDULE = SamplingSchedule(
    (64, 64, 96, 160, 192, 512), 3, 4, -2 * math.log(1 - math.sqrt(0.95))
)


def sample_interval_points(
    model: Model,
    best_values: np.ndarray,
    response_point: np.ndarray,
    compute_losses: Callable[[np.ndarray, np.ndarray], np.ndarray],
    fit_response: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Sample rows of the model's reported parameters, whose minima and maxima are the intervals' ends.

    `compute_losses` takes rows of learning parameter values and rows of response points. `fit_response`
    returns the best response point for one row of values, and `response_point` is that for `best_values`.
    """
    coordinates, rng, dimension = LogitCoordinates(model), np.random.default_rng(0), len(best_values)
    mean, cholesky, accepted = coordinates.to_logits(best_values), 0.3 * np.eye(dimension), [best_values]
    response_origin, response_slopes = mean, np.zeros((dimension, len(response_point)))
    schedule = SMOOTH_SCHEDULE if model.smooth else DISCONTINUOUS_SCHEDULE
    max_loss = compute_losses(best_values[None], response_point[None])[0] + schedule.critical_value / 2
    for stage, draw_count in enumerate(schedule.draw_counts):
        if stage >= schedule.first_profiled_stage:
            # Response parameters trade off with learning parameters, so fixing them narrows the interval.
            offsets = 1.5 * np.concatenate([cholesky.T, -cholesky.T])
            profiled_points = np.array(
                [fit_response(values) for values in coordinates.to_values(mean + offsets)]
            )
            response_point, response_origin = profiled_points.mean(axis=0), mean
            response_slopes = np.linalg.lstsq(offsets, profiled_points - response_point, rcond=None)[0]
        whitened = rng.standard_normal((draw_count * dimension, dimension))
        whitened /= np.sqrt(rng.chisquare(PROPOSAL_DF, (len(whitened), 1)) / PROPOSAL_DF)
        logits = mean + whitened @ cholesky.T
        values = coordinates.to_values(logits)
        losses = compute_losses(
            values, (response_point + (logits - response_origin) @ response_slopes).clip(0, 1)
        )
        accepted.append(values[losses <= max_loss])
        proposal_nll = (
            (PROPOSAL_DF + dimension) / 2 * np.log1p((whitened * whitened).sum(axis=1) / PROPOSAL_DF)
        )
        power = 0.5 if stage < schedule.annealed_stage_count else 1.0
        log_weights = (
            compute_flat_log_prior(logits).sum(axis=1) + proposal_nll - power * np.minimum(losses, MAX_LOSS)
        )
        weights = _compute_tempered_weights(log_weights)
        mean = weights @ logits
        cholesky = np.linalg.cholesky(
            (logits - mean).T * weights @ (logits - mean) + 1e-12 * np.eye(dimension)
        )
    quantiles = np.quantile(
        model.append_parameter_products(values),
        INTERVAL_QUANTILES,
        axis=0,
        weights=_compute_softmax(log_weights),
        method="inverted_cdf",
    )
    return np.vstack([quantiles, model.append_parameter_products(np.vstack(accepted))])


def _compute_softmax(log_weights: np.ndarray) -> np.ndarray:
    """Compute weights that sum to 1. SciPy's `softmax` would add its import time to every fit."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def _compute_tempered_weights(log_weights: np.ndarray) -> np.ndarray:
    """Flatten the weights until their effective sample size suffices to estimate a covariance."""
    for power in 0.5 ** np.arange(30):
        weights = _compute_softmax(power * log_weights)
        if 1 / (weights @ weights) > len(weights) / 16:
            break
    return weights
