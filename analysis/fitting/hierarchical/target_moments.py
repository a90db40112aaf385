"""The reparameterization of the readout by the mean and the SD of a visit's targets.

The data determine these two moments, whatever the learning parameters. The gain and the bias that give them
lie on a curved ridge with the learning parameters, along which chains mix slowly. A prior on the gain would
also favor learning parameters with less variable predictions, once for each visit, and so bias group effects.

In a row of sampled response parameters, the bias's column holds the targets' mean minus the slider's center,
and the gain's column their SD in units of `UNIT_SD`. The arrays' axes are those of `Likelihood`.
"""

import numpy as np

from analysis.fitting.likelihood import Likelihood
from analysis.models.jit import compile_kernel
from analysis.models.response import BIAS, GAIN, RESPONSE_PARAMETER_NAMES

UNIT_SD = 0.2  # of the slider's length, so that the gain's upper bound is the largest SD on the slider
MIN_PREDICTION_SD = 0.005  # in units of `UNIT_SD`; constant predictions would otherwise get an infinite gain
_BIAS_INDEX, _GAIN_INDEX = map(RESPONSE_PARAMETER_NAMES.index, (BIAS, GAIN))


def compute_predictions_and_response_values(
    likelihood: Likelihood, sampled_values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the predictions and the response parameters for rows of all sampled parameters."""
    learning_values, response_values = np.split(sampled_values, [likelihood.learning_parameter_count], axis=2)
    predictions = likelihood.predict(learning_values)[:, : sampled_values.shape[1]]
    return predictions, convert_moments_to_readout(likelihood, predictions, response_values)


def convert_moments_to_readout(
    likelihood: Likelihood, predictions: np.ndarray, sampled_values: np.ndarray
) -> np.ndarray:
    """Return the response parameters that give `predictions` the target moments in `sampled_values`."""
    if sampled_values.shape[2] <= _BIAS_INDEX:
        return sampled_values
    (means, sds), values = _compute_moments(likelihood, predictions, sampled_values), sampled_values.copy()
    values[..., _GAIN_INDEX:] /= sds[..., None]
    values[..., _BIAS_INDEX] -= means * values[..., _GAIN_INDEX:].prod(axis=2)  # 1 without a fitted gain
    return values


def convert_readout_to_moments(
    likelihood: Likelihood, predictions: np.ndarray, response_values: np.ndarray
) -> np.ndarray:
    """Invert `convert_moments_to_readout`. The result can be outside the parameters' bounds."""
    if response_values.shape[2] <= _BIAS_INDEX:
        return response_values
    (means, sds), values = _compute_moments(likelihood, predictions, response_values), response_values.copy()
    values[..., _BIAS_INDEX] += means * values[..., _GAIN_INDEX:].prod(axis=2)
    values[..., _GAIN_INDEX:] *= sds[..., None]
    return values


def _compute_moments(
    likelihood: Likelihood, predictions: np.ndarray, response_values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and SD of the `predictions` in the sampled units, without any padding candidates."""
    means, variances = _compute_means_and_variances(
        np.ascontiguousarray(predictions.swapaxes(1, 2)), likelihood.trial_counts, likelihood.slider_center
    )[:, :, : response_values.shape[1]]
    return means, np.sqrt(
        variances.clip(0) / (UNIT_SD * likelihood.slider_length) ** 2 + MIN_PREDICTION_SD**2
    )


@compile_kernel
def _compute_means_and_variances(
    predictions: np.ndarray, trial_counts: np.ndarray, slider_center: float
) -> np.ndarray:
    """Return the moments about `slider_center` of `predictions`, which is by series, trial and candidate."""
    series_count, _, candidate_count = predictions.shape
    moments = np.zeros((2, series_count, candidate_count))
    for series in range(series_count):
        sums, squares = moments[0, series], moments[1, series]
        for trial in range(trial_counts[series]):
            for candidate in range(candidate_count):
                deviation = predictions[series, trial, candidate] - slider_center
                sums[candidate] += deviation
                squares[candidate] += deviation * deviation
        for candidate in range(candidate_count):
            sums[candidate] /= trial_counts[series]
            squares[candidate] = squares[candidate] / trial_counts[series] - sums[candidate] ** 2
    return moments
