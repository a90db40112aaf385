"""A multiple-try Markov move, and the Gaussian approximations from which it draws candidates.

A move updates several conditionally independent blocks of parameters at once, such as one for each visit. The
approximation only affects its efficiency: the move leaves the true posterior invariant however poor that is.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from analysis.models.jit import compile_kernel
from analysis.models.simd import LANE_COUNT, convert_to_vector, load_vector, store_vector

PROPOSAL_DF = 5  # degrees of freedom of the t distribution that replaces a Gaussian approximation
PRECISION_FACTOR = 0.85  # an approximation that is too wide costs less than one that is too narrow
COVARIANCE_REGULARIZATION = 5  # divided by the number of candidate sets, it inflates the variances
TARGET_ACCEPTANCE_RATE = 0.35


class CanonicalGaussian(NamedTuple):
    """A log density for each block, of the form `information @ x - x @ precision @ x / 2`."""

    precision: np.ndarray
    information: np.ndarray


class CandidateSet(NamedTuple):
    """The candidates of one move, by block and candidate. A block's first candidate is its current value."""

    candidates: np.ndarray
    log_weights: np.ndarray
    chosen_indices: np.ndarray

    @property
    def chosen_candidates(self) -> np.ndarray:
        """The chosen candidate of each block."""
        return self.candidates[np.arange(len(self.chosen_indices)), self.chosen_indices]


def choose_candidates_by_weight(
    candidates: np.ndarray, log_weights: np.ndarray, rng: np.random.Generator
) -> CandidateSet:
    """Choose a candidate for each block by Metropolized Gibbs sampling.

    The long-run probability of a candidate is proportional to its weight, but the choice leaves the current
    value more often than an independent draw would.
    """
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
    indices = (log_weights + rng.gumbel(size=log_weights.shape))[:, 1:].argmax(axis=1) + 1
    forward_sums = weights[:, 1:].sum(axis=1)
    reverse_sums = forward_sums - weights[np.arange(len(indices)), indices] + weights[:, 0]
    is_accepted = rng.random(len(indices)) * reverse_sums < forward_sums
    return CandidateSet(candidates, log_weights, indices * is_accepted)


@dataclass
class MultipleTryMove:
    """A move with a step size for each block. At 1, the candidates are independent of the current value."""

    step_sizes: np.ndarray

    def __call__(
        self,
        current_values: np.ndarray,
        approximation: CanonicalGaussian,
        log_density: Callable[[np.ndarray], np.ndarray],
        rng: np.random.Generator,
        is_tuning: bool,
    ) -> CandidateSet:
        """Propose candidates and choose one for each block. If `is_tuning`, also adapt the step sizes.

        Two Crank-Nicolson steps through one point make the candidates and `current_values` exchangeable.
        """
        block_count, dimension = current_values.shape
        # An occasional short step frees a block that is far from its approximation.
        step_sizes = self.step_sizes * np.where(rng.random(block_count) < 0.15, 0.35, 1)
        candidates, proposal_nlls = _propose_crank_nicolson_candidates(
            *(array.copy() for array in (current_values, approximation.precision, approximation.information)),
            step_sizes,
            rng.chisquare(PROPOSAL_DF + dimension, block_count),
            rng.standard_normal((block_count, dimension, LANE_COUNT)),
        )
        proposal = choose_candidates_by_weight(candidates, log_density(candidates) + proposal_nlls, rng)
        if is_tuning:
            self.step_sizes = (
                self.step_sizes * np.exp(0.3 * ((proposal.chosen_indices > 0) - TARGET_ACCEPTANCE_RATE))
            ).clip(1e-3, 1)
        return proposal


@compile_kernel
def _propose_crank_nicolson_candidates(
    current_values: np.ndarray,
    precision: np.ndarray,
    information: np.ndarray,
    step_sizes: np.ndarray,
    chi_squares: np.ndarray,
    noise: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidates and their negative log densities under the t distribution. Overwrite `noise`."""
    block_count, dimension = current_values.shape
    candidates, proposal_nlls = (
        np.empty((block_count, LANE_COUNT, dimension)),
        np.empty((block_count, LANE_COUNT)),
    )
    lower, center, whitened = np.empty((dimension, dimension)), np.empty(dimension), np.empty(dimension)
    for block in range(block_count):
        for i in range(dimension):  # the Cholesky factor, and forward substitution of `information`
            center[i] = information[block, i]
            for j in range(i + 1):
                total = precision[block, i, j]
                for k in range(j):
                    total -= lower[i, k] * lower[j, k]
                lower[i, j] = math.sqrt(total) if i == j else total / lower[j, j]
                center[i] = center[i] / lower[i, i] if i == j else center[i] - lower[i, j] * center[j]
        squared_norm = 0.0
        for j in range(dimension):
            whitened[j] = -center[j]
            for i in range(j, dimension):
                whitened[j] += current_values[block, i] * lower[i, j]
            squared_norm += whitened[j] ** 2
        sd = step_sizes[block] * math.sqrt((PROPOSAL_DF + squared_norm) / chi_squares[block])
        correlation, squared_norms = math.sqrt(1 - step_sizes[block] ** 2), convert_to_vector(0, noise)
        for j in range(dimension - 1, -1, -1):  # back substitution
            midpoint = correlation * whitened[j] + sd * noise[block, j, 0]
            store_vector(
                noise, (block, j, 0), correlation * midpoint + sd * load_vector(noise, (block, j, 0))
            )
            noise[block, j, 0] = whitened[j]
            row = load_vector(noise, (block, j, 0))
            squared_norms += row * row
            row += center[j]
            for i in range(j + 1, dimension):
                row -= lower[i, j] * load_vector(noise, (block, i, 0))
            store_vector(noise, (block, j, 0), row / lower[j, j])
            for lane in range(LANE_COUNT):
                candidates[block, lane, j] = noise[block, j, lane]
            candidates[block, 0, j] = current_values[block, j]
        store_vector(
            proposal_nlls,
            (block, 0),
            (PROPOSAL_DF + dimension) / 2 * math.log(1 + squared_norms / PROPOSAL_DF),
        )
    return candidates, proposal_nlls


def fit_likelihood_approximation(
    candidate_sets: list[CandidateSet], prior: CanonicalGaussian
) -> CanonicalGaussian:
    """Fit for each block the Gaussian whose product with `prior` matches the weighted candidates' moments."""
    points = np.concatenate([proposal.candidates for proposal in candidate_sets], axis=1)
    weights = np.concatenate(
        [softmax(proposal.log_weights, axis=1) for proposal in candidate_sets], axis=1
    ) / len(candidate_sets)
    mean = weights[:, None] @ points
    covariance = (points - mean).swapaxes(1, 2) @ ((points - mean) * weights[..., None])
    # A small sample shows spurious correlations.
    covariance += (COVARIANCE_REGULARIZATION / len(candidate_sets) * covariance + 1e-8) * np.eye(
        points.shape[2]
    )
    lower = np.linalg.cholesky(covariance)
    # Along each axis, the prior's fraction of the precision. The likelihood's remainder cannot be negative.
    prior_fractions, axes = np.linalg.eigh(lower.swapaxes(1, 2) @ prior.precision @ lower)
    axes = np.linalg.solve(lower.swapaxes(1, 2), axes)
    precision = axes * (PRECISION_FACTOR * (1 - prior_fractions).clip(0, None))[:, None] @ axes.swapaxes(1, 2)
    return CanonicalGaussian(precision, (mean @ (precision + prior.precision))[:, 0] - prior.information)
