"""Each trial's log likelihood at posterior draws, for ArviZ's leave-one-out cross-validation."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numba
import numpy as np

from analysis.fitting.hierarchical.state import Cohort
from analysis.fitting.hierarchical.target_moments import compute_predictions_and_response_values
from analysis.fitting.likelihood import Likelihood
from analysis.models import Model
from analysis.models.response import ResponseModel, compute_stay_weight
from analysis.models.series import TrialSeries

MAX_DRAW_COUNT = 100  # of each chain; each costs 4 bytes a trial in the file


class TrialLikelihood(NamedTuple):
    """The inputs for computing trial log likelihoods one visit at a time, which keeps memory use small."""

    cohort: Cohort
    logits: np.ndarray  # by chain, draw, visit and parameter, with the response parameters

    @property
    def draw_indices(self) -> np.ndarray:
        """The evenly spaced draws that are used."""
        count = self.logits.shape[1]
        return np.linspace(0, count - 1, min(count, MAX_DRAW_COUNT)).round().astype(int)

    def iter_visit_log_likelihoods(self) -> Iterator[np.ndarray]:
        """Yield each visit's log likelihoods by chain, draw and scored trial."""
        coordinates = self.cohort.coordinates
        for index, series in enumerate(self.cohort.series):
            logits = self.logits[:, self.draw_indices, index].astype(float)
            values = coordinates.to_values(logits.reshape(-1, logits.shape[-1]))
            table = compute_trial_log_likelihoods(self.cohort.model, series, values)
            yield table.reshape(*logits.shape[:2], -1)


def compute_trial_log_likelihoods(
    model: Model, series: TrialSeries, sampled_values: np.ndarray
) -> np.ndarray:
    """Return the log probability of each scored response given the earlier ones, by row of values."""
    (predictions,), (values,) = compute_predictions_and_response_values(
        Likelihood(model, [series]), sampled_values[None]
    )
    response_values = np.tile(np.array(ResponseModel(0), float), (len(values), 1))
    response_values[:, : values.shape[1]] = values
    targets = ResponseModel(*response_values.T[..., None]).compute_target(predictions, series.response_range)
    (low, high), (first, last) = series.response_range, series.compute_step_ranges()
    width = (high - low) / series.step_count
    columns = (
        series.previous,
        np.where(first > 0, low + (first - 0.5) * width, -np.inf),
        np.where(last < series.step_count, low + (last + 0.5) * width, np.inf),
        (last - first + 1) / (series.step_count + 1),
        ~series.is_moved,
        series.is_after_scored,
    )
    return np.log(
        _compute_response_probabilities(targets, response_values, np.column_stack(columns)[series.is_scored])
    )


_compute_stay_weight = numba.njit(compute_stay_weight, inline="always")


@numba.njit(cache=True, error_model="numpy")
def _compute_response_probabilities(
    targets: np.ndarray, response_values: np.ndarray, trials: np.ndarray
) -> np.ndarray:
    """Apply the filter of `analysis.fitting.likelihood`, whose kernel returns only the sum over trials."""
    probabilities = np.empty(targets.shape, np.float32)
    for draw in range(len(targets)):
        sd, max_stay, tolerance, reach, lapse, autocorrelation = response_values[draw, :6]
        noise = 0.0
        for trial in range(len(trials)):
            start, lower, upper, uniform, is_unmoved, carries_over = trials[trial]
            distance, noise = targets[draw, trial] - start, carries_over * autocorrelation * noise
            stay = max_stay * _compute_stay_weight(distance / tolerance)
            aim, aimed = start + reach * distance + noise, (1 - stay) * (1 - lapse)
            below, above = (lower - aim) / (sd * math.sqrt(2)), (upper - aim) / (sd * math.sqrt(2))
            probability = stay * is_unmoved + (1 - stay) * lapse * uniform
            probability += aimed * (math.erf(above) - math.erf(below)) / 2
            moment = (math.exp(-below * below) - math.exp(-above * above)) / math.sqrt(2 * math.pi)
            noise += sd * aimed * moment / probability
            probabilities[draw, trial] = probability
    return probabilities
