"""Dense operations, straight from SciPy's BLAS and LAPACK.

On small matrices numpy's wrappers cost more than the work. On large ones numpy would wake a second
pool of threads, which then competes with the pool that kernels use.
"""

import numpy as np
from scipy.linalg import blas, lapack

from ranef.algebra.blas import N, T, gemm
from ranef.runtime.arrays import Floats


def times(left: Floats, right: Floats) -> Floats:
    """left @ right, in C order. A `left` that is a transposed view is not copied."""
    if not (left.size and right.size):
        return left @ right
    if left.flags.c_contiguous:
        return np.transpose(blas.dgemm(1.0, right.T, left.T))
    return np.transpose(blas.dgemm(1.0, right.T, left, trans_b=1))


def cholesky(matrix: Floats) -> Floats:
    """The lower factor, or all NaN if the matrix is not positive definite."""
    factor, failure = lapack.dpotrf(matrix, lower=1)
    return np.full(factor.shape, np.nan) if failure else np.asarray(factor)


def invert_lower(factor: Floats) -> Floats:
    return lapack.dtrtri(factor, lower=1)[0] if factor.size else factor


def eigen(matrix: Floats) -> tuple[Floats, Floats]:
    """A symmetric matrix's eigenvalues, ascending, and its eigenvectors as columns."""
    values, vectors, _ = lapack.dsyevd(matrix)
    return values, vectors


def solve(matrix: Floats, right: Floats) -> Floats:
    return np.asarray(lapack.dgesv(matrix, right)[2]) if right.size else right


def solve_positive(matrix: Floats, right: Floats) -> Floats | None:
    """The solution, or None if the matrix is not positive definite."""
    if not right.size:
        return right
    _, solution, failure = lapack.dposv(matrix, right)
    return None if failure else solution


def made_positive(matrix: Floats) -> Floats:
    """The matrix if it is positive definite, or else with its eigenvalues made positive."""
    if not lapack.dpotrf(matrix, lower=1)[1]:
        return matrix
    scales = np.sqrt(np.abs(matrix.diagonal()) + 1e-100)
    values, vectors = eigen(matrix / scales / scales[:, None])
    axes = scales[:, None] * vectors
    return times(axes * (np.abs(values) + 1e-9 * max(np.abs(values).max(), 1)), axes.T)


def positive_power(matrix: Floats, exponent: float) -> Floats:
    """Of a symmetric matrix, with its eigenvalues raised to just above zero first."""
    if not matrix.size:
        return matrix
    values, vectors = eigen(matrix)
    return times(vectors * values.clip(1e-12 * np.abs(values).max()) ** exponent, vectors.T)


def combine(coefficients: Floats, columns: Floats) -> Floats:
    """coefficients @ columns, without waking BLAS's threads, which would then spin."""
    out = np.zeros(columns.shape[1])
    if columns.size:
        gemm(1.0, coefficients[None], N, columns, N, 0.0, out[None])
    return out


def project(columns: Floats, values: Floats) -> Floats:
    """columns @ values, likewise."""
    out = np.zeros(len(columns))
    gemm(1.0, values[None], N, columns, T, 0.0, out[None])
    return out
