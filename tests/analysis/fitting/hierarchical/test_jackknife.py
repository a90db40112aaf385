import numpy as np
import pytest

from analysis.fitting.hierarchical.jackknife import compute_jackknife_se_and_df


def test_jackknife_matches_explicit_refits_and_their_covariance():
    rng, clusters = np.random.default_rng(1), np.arange(9).repeat([1, 2, 3] * 3)
    matrix, values, weights = rng.normal(size=(18, 3)), rng.normal(size=18), rng.normal(size=(2, 3))
    estimator = np.linalg.pinv(matrix)
    shifts = np.array(
        [weights @ (np.linalg.pinv(matrix * (clusters != i)[:, None]) - estimator) for i in range(9)]
    )
    covariances = np.einsum("gcn,hcn->cgh", shifts, shifts)
    se, df = compute_jackknife_se_and_df(matrix, values - matrix @ estimator @ values, clusters, weights)
    assert se == pytest.approx(np.sqrt(((shifts @ values) ** 2).sum(axis=0) * 8 / 9))
    assert df == pytest.approx(np.linalg.trace(covariances) ** 2 / (covariances**2).sum(axis=(1, 2)))
