"""Detection of two clusters of participants, which a normal population model cannot describe."""

from collections.abc import Iterator

import numpy as np

from analysis.fitting.coordinates import LogitCoordinates
from analysis.fitting.hierarchical.state import ChainDraws, Cohort
from analysis.models.scale import ParameterScale

MIN_EXPLAINED_FRACTION = 0.8  # of the variance; a split explains 0.64 of a normal and 0.75 of a uniform one
NULL_QUANTILE, NULL_SAMPLE_COUNT = 0.995, 2000
MIN_CLUSTER_SIZE = 2
MIN_SEPARATION = 2  # of the clusters' means, in posterior SDs of a visit's deviation from the formula


def iter_bimodality_caveats(cohort: Cohort, draws: ChainDraws) -> Iterator[str]:
    """Yield a sentence for each pooled parameter whose deviations from the formula form two clusters."""
    parameters, visit_counts = (
        LogitCoordinates(cohort.model).pooled_parameters,
        np.bincount(cohort.participant_indices),
    )
    for index, parameter in enumerate(parameters):
        logits = draws.visit_logits[..., index].reshape(-1, len(cohort.design_matrix)).T
        residual_draws = logits - cohort.design_matrix @ np.linalg.lstsq(cohort.design_matrix, logits)[0]
        residuals = np.bincount(cohort.participant_indices, residual_draws.mean(axis=1)) / visit_counts
        is_upper = compute_upper_cluster_mask(residuals)
        if not MIN_CLUSTER_SIZE <= is_upper.sum() <= len(is_upper) - MIN_CLUSTER_SIZE:
            continue
        separation = residuals[is_upper].mean() - residuals[~is_upper].mean()
        if separation > MIN_SEPARATION * np.median(residual_draws.std(axis=1)):
            values = ParameterScale([parameter]).from_logits(
                np.bincount(cohort.participant_indices, logits.mean(axis=1)) / visit_counts
            )
            lower, upper = (
                f"{is_inside.sum()} people around {np.median(values[is_inside]):.2g}"
                for is_inside in (~is_upper, is_upper)
            )
            yield (
                f"`{parameter.name}` of `{cohort.model.name}` falls into two clusters ({lower}, and "
                f"{upper}), so its population mean describes few participants."
            )


def compute_upper_cluster_mask(values: np.ndarray) -> np.ndarray:
    """Return whether each of `values` is in the upper of two clusters; all false if there is only one."""
    sorted_values = np.sort(values)
    fractions = _compute_explained_variance_per_split(sorted_values)
    null_samples = np.sort(np.random.default_rng(0).standard_normal((NULL_SAMPLE_COUNT, len(values))))
    critical = np.quantile(_compute_explained_variance_per_split(null_samples).max(axis=1), NULL_QUANTILE)
    return (values > sorted_values[fractions.argmax()]) & (
        fractions.max() > max(critical, MIN_EXPLAINED_FRACTION)
    )


def _compute_explained_variance_per_split(sorted_values: np.ndarray) -> np.ndarray:
    """Return the fraction of variance between the two parts, for each split of the sorted last axis."""
    centered, count = sorted_values - sorted_values.mean(axis=-1, keepdims=True), sorted_values.shape[-1]
    sizes = np.arange(1, count)
    between = centered.cumsum(axis=-1)[..., :-1] ** 2 * count / (sizes * (count - sizes))
    return between / np.maximum((centered**2).sum(axis=-1, keepdims=True), 1e-300)
