"""Dense linear algebra inside kernels, on C-ordered arrays.

Fortran sees such an array transposed, so the operands swap, and upper means lower.
"""

from typing import Any

import numpy as np
from numba import carray

from ranef.runtime.arrays import Floats
from ranef.runtime.fortran import letter, linked, routine
from ranef.runtime.jit import helper, kernel, lean, routine_address

N, T = letter("N"), letter("T")
"""An operand as it is, or transposed."""
LOWER, UPPER, LEFT, RIGHT, VECTORS = map(letter, "LULRV")
TINY = 100
"""With no more products than this, a call to BLAS would take longer than the work."""
STRIP = 512

dgemm, dgemv, dsymm, dsyrk, dtrmm, dtrsm = (
    routine("blas", f"d{name}") for name in ("gemm", "gemv", "symm", "syrk", "trmm", "trsm")
)
dpotrf, dpotri, dsyev, dtrtri = (
    routine("lapack", f"d{name}") for name in ("potrf", "potri", "syev", "trtri")
)


@helper
def _strip(length: int, work: int) -> int:
    """How much of a long dimension to hand over at once, if each step takes `work` products.

    BLAS does thin products fastest in strips that stay in cache and wake no other thread.
    """
    return length if work > 400 else min(100_000 // max(work, 1), 2048)


def _strips(
    scale_at: Any,
    keep_at: Any,
    op_a_at: Any,
    op_b_at: Any,
    rows_at: Any,
    columns_at: Any,
    inner_at: Any,
    a_at: Any,
    b_at: Any,
    out_at: Any,
) -> None:
    """`gemm`, with its numbers and its arrays' data as pointers."""
    scale, keep, op_a, op_b = scale_at[0], keep_at[0], op_a_at[0], op_b_at[0]
    rows, columns, inner = rows_at[0], columns_at[0], inner_at[0]
    a, b, out = carray(a_at, 1), carray(b_at, 1), carray(out_at, 1)
    step_a, step_b = max(inner if op_a == N else rows, 1), max(columns if op_b == N else inner, 1)
    longest = max(rows, columns, inner)
    down, across = (step_a, 1) if op_a == N else (1, step_a)
    if rows * columns * inner <= TINY:
        along, aside = (step_b, 1) if op_b == N else (1, step_b)
        for i in range(rows):
            for j in range(columns):
                total = 0.0
                for k in range(inner):
                    total += a_at[i * down + k * across] * b_at[k * along + j * aside]
                out_at[i * columns + j] = scale * total + (
                    keep * out_at[i * columns + j] if keep else 0.0
                )
        return
    strip = _strip(longest, rows * columns * inner // longest)
    for start in range(0, longest, strip):
        i, j, k, m, n, depth = 0, 0, 0, rows, columns, inner
        if longest == rows:
            i, m = start, min(strip, rows - start)
        elif longest == columns:
            j, n = start, min(strip, columns - start)
        else:
            k, depth = start, min(strip, inner - start)
        corner, kept = i * down + k * across, keep if k == 0 else 1.0
        right = (b, k * step_b + j if op_b == N else j * step_b + k)
        if rows <= 6 and longest > 200 and inner:  # for a few long rows, dgemm mostly packs
            tall, wide = (n, depth) if op_b == N else (depth, n)
            for row in range(rows):
                own, target = (a, corner + row * down), (out, row * columns + j)
                dgemv((op_b, tall, wide, scale, right, step_b, own, across, kept, target, 1))
        else:
            left, target = (a, corner), (out, i * columns + j)
            dgemm(
                (op_b, op_a, n, m, depth, scale, right, step_b, left, step_a, kept, target, columns)
            )


# Linked and not included, so that each kernel that multiplies does not compile it again.
_POINTERS = [f"CPointer({kind})" for kind in ["float64"] * 2 + ["int32"] * 5 + ["float64"] * 3]
_gemm = linked("strips", routine_address(_strips, *_POINTERS))


@kernel
def gemm(
    scale: float, a: Floats, op_a: int, b: Floats, op_b: int, keep: float, out: Floats
) -> None:
    """out <- scale op(a) op(b) + keep out."""
    rows, columns = out.shape
    if rows and columns:
        inner = a.shape[1] if op_a == N else a.shape[0]
        _gemm((scale, keep, op_a, op_b, rows, columns, inner, a, b, out))


@kernel
def product(a: Floats, op_a: int, b: Floats, op_b: int) -> Floats:
    """op(a) op(b)."""
    rows = a.shape[0] if op_a == N else a.shape[1]
    out = np.empty((rows, b.shape[1] if op_b == N else b.shape[0]))
    gemm(1.0, a, op_a, b, op_b, 0.0, out)
    return out


@kernel
def add_gram(columns: Floats, gram: Floats) -> None:
    """gram += columns columns'."""
    gemm(1.0, columns, N, columns, T, 1.0, gram)


@kernel
def weighted_product(left: Floats, weights: Floats, right: Floats) -> Floats:
    """left diag(weights) right'."""
    (tall, rows), wide = left.shape, len(right)
    symmetric = left is right
    out, scaled = np.zeros((tall, wide)), np.empty((tall, STRIP))
    for start in range(0, rows, STRIP):
        count, first = min(STRIP, rows - start), np.uint64(start)
        for a in range(tall):
            for row in range(np.uint64(count)):
                scaled[a, row] = weights[first + row] * left[a, first + row]
            for b in range(a * symmetric, wide if out.size <= 400 else 0):  # too thin for BLAS
                out[a, b] += dot(scaled[a, :count], right[b, start:])
                if symmetric:
                    out[b, a] = out[a, b]
        if out.size > 400:
            dgemm(
                (T, N, wide, tall, count, 1.0, (right, start), rows, scaled, STRIP, 1.0, out, wide)
            )
    return out


@lean
def dot(a: Floats, b: Floats) -> float:
    """Over the length of `a`."""
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@helper
def times_lower_transposed(x: Floats, lower: Floats) -> None:
    """x <- x lower', for a lower triangular matrix."""
    rows, size = x.shape
    strip = _strip(max(rows, 1), size * size)
    for start in range(0, rows, strip):
        count = min(strip, rows - start)
        dtrmm((LEFT, UPPER, T, N, size, count, 1.0, lower, size, (x, start * size), size))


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


@helper
def solve_small(matrix: Floats, right: Floats) -> Floats:
    """For the first items of a vector. All NaN if the matrix is not positive definite."""
    unroot, out = inverse_cholesky(matrix), np.zeros(len(matrix))
    for a in range(len(matrix)):
        along = dot(unroot[a], right)
        for b in range(len(matrix)):
            out[b] += unroot[a, b] * along
    return out
