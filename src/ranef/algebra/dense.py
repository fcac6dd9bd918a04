"""Small dense operations, straight from LAPACK: numpy's wrappers cost more than the work."""

import numpy as np
from scipy.linalg import lapack

from ranef.runtime.arrays import Floats


def cholesky(matrix: Floats) -> Floats:
    """The lower factor, or all NaN if the matrix is not positive definite."""
    factor, failure = lapack.dpotrf(matrix, lower=1)
    return np.full_like(matrix, np.nan) if failure else factor


def invert_lower(factor: Floats) -> Floats:
    return lapack.dtrtri(factor, lower=1)[0] if factor.size else factor


def eigen(matrix: Floats) -> tuple[Floats, Floats]:
    """A symmetric matrix's eigenvalues, ascending, and its eigenvectors as columns."""
    values, vectors, _ = lapack.dsyevd(matrix)
    return values, vectors


def solve(matrix: Floats, right: Floats) -> Floats:
    return np.asarray(lapack.dgesv(matrix, right)[2])


def solve_positive(matrix: Floats, right: Floats) -> Floats | None:
    """The solution, or None if the matrix is not positive definite."""
    _, solution, failure = lapack.dposv(matrix, right)
    return None if failure else solution
