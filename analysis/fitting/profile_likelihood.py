"""The ends of profile-likelihood intervals, by sequential quadratic approximation of a smooth loss."""

import numpy as np

from analysis.fitting.derivatives import AngularLoss

ITERATION_COUNT = 7
MAX_STEP_RAD = 0.12
MIN_CURVATURE = 1.0  # per squared radian; it limits steps along directions in which the loss is flat
BOUNDARY_MARGIN = 0.03  # in log likelihood; steps aim this far inside, so that most of them end inside


def find_profile_ends(
    loss: AngularLoss, best_point: np.ndarray, learning_count: int, max_increase: float
) -> np.ndarray:
    """Return the points of the unit cube with the highest, and then the lowest, of each learning parameter.

    All other parameters are free. The loss at every returned point is at most `max_increase` above that at
    `best_point`, so a search that does not converge gives a narrower interval, never a wider one.
    """
    rows = np.arange(2 * learning_count)
    columns, signs = rows % learning_count, np.where(rows < learning_count, 1, -1)
    angles = np.tile(np.arcsin(np.sqrt(best_point)), (len(rows), 1))
    ends, (losses, gradients, hessians) = angles.copy(), loss.compute_derivatives(angles[:1])
    max_loss = losses[0] + max_increase
    for _ in range(ITERATION_COUNT):
        curvatures, axes = np.linalg.eigh(hessians)
        covariances = axes / np.maximum(np.abs(curvatures), MIN_CURVATURE)[:, None] @ axes.mT
        # Each step ends where the quadratic approximation's contour is furthest along the row's parameter.
        newton_steps = -np.matvec(covariances, gradients)
        slack = max_loss - BOUNDARY_MARGIN - losses - np.vecdot(gradients, newton_steps) / 2
        directions = covariances[rows % len(covariances), columns]
        lengths = signs * np.sqrt(2 * slack.clip(0) / directions[rows, columns])
        # Beyond a bound, the squared sine would turn back.
        room = np.where(signs > 0, np.pi / 2, 0) - (angles + newton_steps)[rows, columns]
        lengths = signs * np.minimum(signs * lengths, signs * room / directions[rows, columns])
        steps = newton_steps + lengths[:, None] * directions
        angles += steps / np.maximum(np.abs(steps).max(axis=1, keepdims=True) / MAX_STEP_RAD, 1)
        losses, gradients, hessians = loss.compute_derivatives(angles)
        gains = signs * (np.sin(angles) ** 2 - np.sin(ends) ** 2)[rows, columns]
        is_further = (losses <= max_loss) & (gains > 0)
        ends[is_further] = angles[is_further]
    return np.sin(ends) ** 2
