"""The penalised system A + I, where A = Lambda' Z'WZ Lambda: factor, solve and invert."""

import math

import numpy as np
from scipy.linalg import blas, lapack

from ranef.algebra import sparse
from ranef.algebra.pattern import Panel, Pattern
from ranef.runtime.arrays import Floats
from ranef.runtime.threads import run_all, thread_count

THREADED_WORK = 2e6


class System:
    """The Cholesky factor of A + I, from the entries of A in a layout's order.

    A need not be positive semi-definite. If A + I is not positive definite, `logdet` is NaN.
    """

    def __init__(self, pattern: Pattern, entries: Floats) -> None:
        self._pattern = pattern
        self._threads = thread_count() if pattern.tail_work > THREADED_WORK else 1
        self._work = np.empty(pattern.order.size)
        self._factor = factor = np.zeros(pattern.head_length + pattern.tail_size**2)
        factor[pattern.slots] = entries
        sparse.factor_columns(*pattern.head, factor, self._work, 0, pattern.head_size, 1)
        self.logdet = 2 * float(np.log(factor.take(pattern.head.starts[:-1])).sum())
        if pattern.tail_size:
            self.logdet += self._factor_tail()

    def solve(self, vectors: Floats) -> Floats:
        """inv(A + I) @ vectors, for an array of shape (q, r)."""
        pattern, x = self._pattern, vectors.copy()
        head = (pattern.head.starts, pattern.head.rows, pattern.order, self._factor)
        sparse.solve_forward(*head, x)
        if pattern.tail_size:
            tail = pattern.order[pattern.head_size :]
            x[tail] = lapack.dpotrs(self._tail(self._factor), x.take(tail, 0), lower=1)[0]
        sparse.solve_backward(*head, x)
        return x

    def inverse_entries(self) -> Floats:
        """The entries of inv(A + I) wherever A has one."""
        pattern, inverse = self._pattern, self._factor.copy()
        inverse[: pattern.head_length] = 0.0
        if pattern.tail_size:
            self._invert_tail(inverse)
        arrays = (*pattern.head, self._factor, inverse, self._work)
        sparse.invert_columns(*arrays, 0, pattern.head_size, 0, pattern.head_length)
        return inverse.take(pattern.slots)

    def _tail(self, storage: Floats) -> Floats:
        """The tail as LAPACK wants it: a Fortran array whose lower triangle counts."""
        return storage[self._pattern.head_length :].reshape(self._pattern.tail_size, -1).T

    def _dense(self, panel: Panel) -> Floats:
        """The panel's part of the factor, as a Fortran array of shape (tail, columns)."""
        flat = np.zeros(panel.columns * self._pattern.tail_size)
        flat[panel.cells] = self._factor.take(panel.places)
        return flat.reshape(panel.columns, -1).T

    def _factor_tail(self) -> float:
        pattern, tail = self._pattern, self._tail(self._factor)
        arrays, size = (*pattern.head, self._factor, self._work), pattern.order.size
        run_all(
            lambda first: sparse.factor_columns(*arrays, first, size, self._threads),
            range(pattern.head_size, pattern.head_size + self._threads),
        )
        if pattern.panel:
            blas.dsyrk(-1.0, self._dense(pattern.panel), 1.0, tail, lower=1, overwrite_c=1)
        _, failure = lapack.dpotrf(tail, lower=1, clean=0, overwrite_a=1)
        return math.nan if failure else 2 * float(np.log(tail.diagonal()).sum())

    def _invert_tail(self, inverse: Floats) -> None:
        pattern, tail = self._pattern, self._tail(inverse)
        lapack.dpotri(tail, lower=1, overwrite_c=1)
        if panel := pattern.panel:
            product = blas.dsymm(1.0, tail, self._dense(panel), lower=1)
            inverse[panel.places] = product.T.take(panel.cells)
        arrays = (*pattern.head, self._factor, inverse, self._work)
        columns = (pattern.head_size, pattern.order.size)
        share = pattern.head_length // self._threads + 1
        run_all(
            lambda low: sparse.invert_columns(*arrays, *columns, low, low + share),
            range(0, pattern.head_length, share),
        )
