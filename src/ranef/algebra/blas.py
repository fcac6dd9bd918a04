"""Dense linear algebra inside kernels, on C-ordered arrays.

Fortran sees such an array transposed, so the operands swap, and upper means lower.
"""

import numpy as np

from ranef.runtime.arrays import Floats
from ranef.runtime.fortran import letter, routine
from ranef.runtime.jit import helper

Option = int | np.int64
"""A kernel that calls another widens a constant to int64, or numba would compile it anew."""
N, T = letter("N"), letter("T")
"""An operand as it is, or transposed."""
LOWER, UPPER, LEFT, RIGHT, VECTORS = map(letter, "LULRV")

dgemm, dsymm, dsyrk, dtrmm, dtrsm = (
    routine("blas", f"d{name}") for name in ("gemm", "symm", "syrk", "trmm", "trsm")
)
dpotrf, dpotri, dsyev, dtrtri = (
    routine("lapack", f"d{name}") for name in ("potrf", "potri", "syev", "trtri")
)


@helper
def gemm(
    scale: float, a: Floats, op_a: Option, b: Floats, op_b: Option, keep: float, out: Floats
) -> None:
    """out <- scale op(a) op(b) + keep out."""
    rows, columns = out.shape
    inner = a.shape[1] if op_a == N else a.shape[0]
    step_a, step_b = max(a.shape[1], 1), max(b.shape[1], 1)
    if rows and columns:
        dgemm((op_b, op_a, columns, rows, inner, scale, b, step_b, a, step_a, keep, out, columns))


@helper
def product(a: Floats, op_a: Option, b: Floats, op_b: Option) -> Floats:
    """op(a) op(b)."""
    rows = a.shape[0] if op_a == N else a.shape[1]
    out = np.empty((rows, b.shape[1] if op_b == N else b.shape[0]))
    gemm(1.0, a, op_a, b, op_b, 0.0, out)
    return out


@helper
def times_lower_transposed(x: Floats, lower: Floats) -> None:
    """x <- x lower', for a lower triangular matrix."""
    dtrmm((LEFT, UPPER, T, N, len(lower), len(x), 1.0, lower, len(lower), x, len(lower)))


@helper
def part(matrix: Floats, row: int, rows: int, column: int, columns: int) -> Floats:
    """A copy of matrix[row : row + rows, column : column + columns]."""
    out = np.empty((rows, columns))
    for a in range(rows):
        for b in range(columns):
            out[a, b] = matrix[row + a, column + b]
    return out


@helper
def add_block(scale: float, block: Floats, matrix: Floats, start: int) -> None:
    """Add scale times a square block to the diagonal of `matrix`, from row `start`."""
    for a in range(len(block)):
        for b in range(len(block)):
            matrix[start + a, start + b] += scale * block[a, b]


@helper
def inverse_cholesky(matrix: Floats) -> Floats:
    """inv(L) for matrix = L L'. All NaN if the matrix is not positive definite."""
    size = len(matrix)
    out = part(matrix, 0, size, 0, size)
    failed = size > 0 and (dpotrf((UPPER, size, out, size)) or dtrtri((UPPER, N, size, out, size)))
    for a in range(size):
        for b in range(0 if failed else a + 1, size):
            out[a, b] = np.nan if failed else 0.0
    return out
