"""The eigendecomposition of a small symmetric matrix, for use inside compiled kernels.

For about ten parameters, Jacobi's method at a loose tolerance is several times faster than LAPACK.
"""

import math

import numpy as np

from analysis.models.jit import compile_kernel

# The largest off-diagonal element that is left, relative to the geometric mean of its two diagonal ones.
COUPLING_TOLERANCE = 1e-4
MAX_SWEEPS = 30


@compile_kernel
def diagonalize_matrix_inplace(matrix: np.ndarray, eigenvectors: np.ndarray) -> None:
    """Rotate `matrix` until its diagonal holds the eigenvalues, and fill the rows of `eigenvectors`."""
    size = len(matrix)
    for i in range(size):
        for j in range(size):
            eigenvectors[i, j] = i == j
    for _ in range(MAX_SWEEPS):
        is_diagonal = True
        for i in range(size):
            for j in range(i):
                first, second, coupling = matrix[i, i], matrix[j, j], matrix[i, j]
                if coupling * coupling <= COUPLING_TOLERANCE**2 * abs(first * second) + 1e-24:
                    continue
                is_diagonal, half_gap = False, (second - first) / 2
                tangent = coupling / (
                    half_gap + math.copysign(math.sqrt(half_gap * half_gap + coupling * coupling), half_gap)
                )
                cosine = 1 / math.sqrt(1 + tangent * tangent)
                sine = tangent * cosine
                for k in range(size):
                    x, y = matrix[i, k], matrix[j, k]
                    matrix[i, k], matrix[j, k] = cosine * x - sine * y, sine * x + cosine * y
                    x, y = eigenvectors[i, k], eigenvectors[j, k]
                    eigenvectors[i, k], eigenvectors[j, k] = cosine * x - sine * y, sine * x + cosine * y
                for k in range(size):
                    matrix[k, i], matrix[k, j] = matrix[i, k], matrix[j, k]
                matrix[i, i], matrix[j, j] = first - tangent * coupling, second + tangent * coupling
                matrix[i, j] = matrix[j, i] = 0.0
        if is_diagonal:
            break
