"""The hierarchical test of a group difference, for thousands of simulated studies at once.

The learning priors and the decision rule are those of `analysis.fitting.hierarchical`. Sampling each study
would take hours, so each participant's likelihood is approximated by a Gaussian, which gives the posterior
in closed form. `benchmarks/false_group_differences.py` compares its decisions with the sampler's.
"""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from analysis.fitting.coordinates import LogitCoordinates
from analysis.fitting.hierarchical.priors import build_coefficient_prior_precisions, compute_sd_log_prior
from analysis.models import Model
from analysis.models.scale import ParameterScale

_POPULATION_SD_GRID = np.geomspace(0.002, 5, 60)


def compute_logit_mean_and_variance(
    model: Model, fit: dict[str, Any], parameter_name: str
) -> tuple[float, float]:
    """Return the mean and variance of a parameter's logit, from its 95% interval in `fit`.

    For a factor of one of the model's products, these are the product's.
    """
    name = next(("_".join(pair) for pair in model.products if parameter_name in pair), parameter_name)
    scale = ParameterScale(
        [parameter for parameter in LogitCoordinates(model).pooled_parameters if parameter.name == name]
    )
    lower, upper = scale.to_logits(np.array([fit[f"{name}_lower"], fit[f"{name}_upper"]]))
    return (lower + upper) / 2, ((upper - lower) / (2 * ndtri(0.975))) ** 2


def compute_probability_second_group_higher(first_group: np.ndarray, second_group: np.ndarray) -> np.ndarray:
    """Return each study's posterior probability that the second group's mean exceeds the first group's.

    Both arrays have shape (studies, participants, 2), with the mean and variance of the logit on the last
    axis. An excluded participant has NaN.
    """
    logits, variances = np.concatenate([first_group, second_group], axis=1).transpose(2, 0, 1)
    is_included = ~np.isnan(logits)
    group_codes = np.repeat([-0.5, 0.5], [first_group.shape[1], second_group.shape[1]])
    logits, mean_prior_precision, effect_prior_precision = (
        np.nan_to_num(logits),
        *build_coefficient_prior_precisions(2),
    )
    probabilities, log_masses = [], []
    for population_sd in _POPULATION_SD_GRID:
        weights = np.where(is_included, 1 / (variances + population_sd**2), 0)
        mean_precision, cross_precision = weights.sum(axis=1) + mean_prior_precision, weights @ group_codes
        mean_score = (weights * logits).sum(axis=1)
        # The effect's precision and score after integrating out the grand mean.
        precision = weights @ group_codes**2 + effect_prior_precision - cross_precision**2 / mean_precision
        score = (weights * logits) @ group_codes - cross_precision * mean_score / mean_precision
        residual = (weights * logits**2).sum(axis=1) - mean_score**2 / mean_precision - score**2 / precision
        log_determinant = np.log(np.where(is_included, weights, 1)).sum(axis=1) - np.log(
            mean_precision * precision
        )
        probabilities.append(ndtr(score / np.sqrt(precision)))
        log_masses.append(
            (log_determinant - residual) / 2 + compute_sd_log_prior(population_sd) + np.log(population_sd)
        )
    return (softmax(log_masses, axis=0) * probabilities).sum(axis=0)
