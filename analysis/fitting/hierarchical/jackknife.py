"""Cluster-robust standard errors of least-squares contrasts, by leaving out one cluster at a time."""

import numpy as np


def compute_jackknife_se_and_df(
    matrix: np.ndarray, residuals: np.ndarray, cluster_indices: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the standard error and the degrees of freedom of each row of `weights` times the coefficients.

    The degrees of freedom are Satterthwaite's, computed for independent errors of equal variance, so they
    are few if a contrast rests on few clusters. The result is None if a coefficient needs one cluster's rows.
    """
    basis, triangle = np.linalg.qr(matrix)
    cluster_count, term_count = cluster_indices.max() + 1, matrix.shape[1]
    leverages, scores = (
        np.zeros((cluster_count, term_count, term_count)),
        np.zeros((cluster_count, term_count)),
    )
    np.add.at(leverages, cluster_indices, basis[:, :, None] * basis[:, None])
    np.add.at(scores, cluster_indices, basis * residuals[:, None])
    if np.linalg.eigvalsh(leverages).max() > 1 - 1e-9:
        return None
    # Without a cluster, a contrast shifts by these loadings times its scores. Axes: cluster, term, contrast.
    loadings = np.linalg.solve(np.eye(term_count) - leverages, np.linalg.solve(triangle.T, weights.T))
    se = np.sqrt((np.vecmat(scores, loadings) ** 2).sum(axis=0) * (1 - 1 / cluster_count))
    # The shifts' covariance matrix is `diagonal` minus the outer product of `projections`.
    projections = leverages @ loadings
    diagonal, squared_norms = (loadings * projections).sum(axis=1), (projections**2).sum(axis=1)
    cross_products = np.einsum("gic,gjc->ijc", projections, projections)
    trace_of_square = (diagonal * (diagonal - 2 * squared_norms)).sum(axis=0) + (cross_products**2).sum(
        axis=(0, 1)
    )
    return se, (diagonal - squared_norms).sum(axis=0) ** 2 / trace_of_square
