"""Jacobi's method against LAPACK."""

import numpy as np
import pytest

from analysis.fitting.symmetric_eigen import diagonalize_matrix_inplace


@pytest.mark.parametrize("size", [1, 2, 7, 11, 20])
@pytest.mark.parametrize("zero_row_count", [0, 1])
def test_diagonalize_matrix_inplace_matches_lapack_on_badly_scaled_indefinite_matrices(size, zero_row_count):
    rng = np.random.default_rng(size)
    for _ in range(20):
        scales, halves = 10 ** rng.uniform(-2, 2, size), rng.normal(size=(size, size))
        scales[:zero_row_count] = 0  # a parameter that has no effect
        original = (halves + halves.T) * np.outer(scales, scales)
        matrix, eigenvectors = original.copy(), np.empty((size, size))
        diagonalize_matrix_inplace(matrix, eigenvectors)
        assert np.sort(matrix.diagonal()) == pytest.approx(np.linalg.eigvalsh(original), rel=1e-4, abs=1e-10)
        assert eigenvectors @ eigenvectors.T == pytest.approx(np.eye(size), abs=1e-12)
        assert eigenvectors @ original @ eigenvectors.T == pytest.approx(matrix, abs=1e-9)
