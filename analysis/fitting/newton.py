"""Local minimization in the unit cube by Newton's method, from several starting points at once.

`benchmarks/fitting.py` compares it with SciPy's L-BFGS-B on the same likelihood.
"""

import math

import numpy as np

from analysis.fitting.derivatives import AngularLoss
from analysis.fitting.symmetric_eigen import diagonalize_matrix_inplace
from analysis.models.jit import compile_kernel

TRUST_RADII = (1e3, 3.0, 1.0, 0.3, 0.1, 0.02, 0.003)  # all are tried in each iteration
MIN_GAIN = 0.01  # in log likelihood, for another iteration
FACE_TOLERANCE = 1e-6
MAX_ITERATIONS = 40
CATCH_UP_ITERATIONS = 20  # a start is dropped if its last gain times this would not reach the best loss


def minimize_from_starts(
    loss: AngularLoss, starts: np.ndarray, best_loss: float = math.inf
) -> tuple[np.ndarray, np.ndarray]:
    """Return the final point and loss of each row of `starts`.

    A row is left unconverged once it can reach neither the loss of the best row nor `best_loss`.
    """
    angles = np.arcsin(np.sqrt(starts))
    losses, active_rows = np.full(len(starts), np.inf), np.arange(len(starts))
    for _ in range(MAX_ITERATIONS):
        current = angles.take(active_rows, axis=0)
        losses[active_rows], gradients, hessians = loss.compute_derivatives(current)
        candidates = _propose_trust_region_candidates(current, gradients, hessians)
        candidate_losses = loss.compute_losses(candidates)
        active_rows = _accept_improvements_and_select_active(
            angles, losses, active_rows, candidates, candidate_losses, best_loss
        )
        if not len(active_rows):
            break
    points = np.sin(angles) ** 2
    is_on_face = np.minimum(points, 1 - points) < FACE_TOLERANCE
    return np.where(is_on_face, points.round(), points), losses


@compile_kernel
def _propose_trust_region_candidates(
    angles: np.ndarray, gradients: np.ndarray, hessians: np.ndarray
) -> np.ndarray:
    """Return for each row a step within each of the `TRUST_RADII`, and the longest step doubled.

    `hessians` is overwritten.
    """
    row_count, dimension = angles.shape
    candidates = np.empty((row_count, len(TRUST_RADII) + 1, dimension))
    eigenvectors = np.empty((dimension, dimension))
    for row in range(row_count):
        diagonalize_matrix_inplace(hessians[row], eigenvectors)
        squared_norm = 0.0
        for index in range(dimension):
            candidates[row, :, index] = angles[row, index]
            squared_norm += gradients[row, index] ** 2
        for axis in range(dimension):
            slope, curvature = 0.0, hessians[row, axis, axis]
            for index in range(dimension):
                slope += gradients[row, index] * eigenvectors[axis, index]
            for candidate in range(len(TRUST_RADII) + 1):
                radius = TRUST_RADII[candidate % len(TRUST_RADII)]
                step = slope / (abs(curvature) + math.sqrt(squared_norm) / radius + 1e-3)
                if curvature < -0.05:  # the slope may be 0 here, but the loss falls in both directions
                    step += math.copysign(min(radius, 1.0) / 4, slope)
                step *= 1 + candidate // len(TRUST_RADII)
                for index in range(dimension):
                    candidates[row, candidate, index] -= step * eigenvectors[axis, index]
    return candidates.reshape(-1, dimension)


@compile_kernel
def _accept_improvements_and_select_active(
    angles: np.ndarray,
    losses: np.ndarray,
    active_rows: np.ndarray,
    candidates: np.ndarray,
    candidate_losses: np.ndarray,
    best_loss: float,
) -> np.ndarray:
    """Update the `active_rows` of `angles` and `losses`, and return those that need another iteration."""
    candidate_count, gains = len(TRUST_RADII) + 1, np.zeros(len(active_rows))
    for position, row in enumerate(active_rows):
        best_index = (
            position * candidate_count
            + candidate_losses[position * candidate_count : (position + 1) * candidate_count].argmin()
        )
        if candidate_losses[best_index] < losses[row]:
            gains[position], losses[row] = (
                losses[row] - candidate_losses[best_index],
                candidate_losses[best_index],
            )
            for index in range(angles.shape[1]):
                angles[row, index] = candidates[best_index, index]
    remaining, remaining_count = np.empty_like(active_rows), 0
    best_loss = min(best_loss, losses[losses.argmin()])
    for position, row in enumerate(active_rows):
        if gains[position] > MIN_GAIN and losses[row] - CATCH_UP_ITERATIONS * gains[position] <= best_loss:
            remaining[remaining_count] = row
            remaining_count += 1
    return remaining[:remaining_count]
