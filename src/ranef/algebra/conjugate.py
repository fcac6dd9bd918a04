"""Conjugate gradients for several right sides at once, with the quadrature that comes with them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from ranef.errors import RanefError
from ranef.runtime.arrays import Floats

MAX_STEPS = 2_000

Operator = Callable[[Floats], Floats]


class Unsettled(RanefError):
    pass


class Solution(NamedTuple):
    x: Floats
    """NaN if the matrix turned out not to be positive definite."""
    residual: Floats
    lengths: Floats
    squares: Floats
    """A row for each step: its length, 0 once a column is done, and r' inv(P) r before it."""

    def log_forms(self) -> Floats:
        """z' log(S) z for each column, where z and S are b and the matrix, whitened by P.

        The steps give Lanczos's tridiagonal matrix, and that a Gauss rule (Ubaru, Chen and Saad
        2017; Saad 2003, section 6.7.3).
        """
        out = np.zeros(self.x.shape[1])
        for column, (lengths, squares) in enumerate(
            zip(self.lengths.T, self.squares.T, strict=True)
        ):
            if count := np.count_nonzero(lengths):
                diagonal, turns = 1 / lengths[:count], squares[1:count] / squares[: count - 1]
                beside = np.sqrt(turns) * diagonal[:-1]
                diagonal[1:] += turns * diagonal[:-1]
                nodes, vectors = eigh_tridiagonal(diagonal, beside)
                out[column] = squares[0] * np.square(vectors[0]) @ np.log(nodes)
        return np.where(np.isnan(self.x[0]), np.nan, out)


def conjugate_gradients(
    multiply: Operator, precondition: Operator, right: Floats, tolerance: float
) -> Solution:
    """Each column goes on until its residual, whitened by P, has shrunk by `tolerance`."""
    x, residual, direction = np.zeros_like(right), right.copy(), precondition(right)
    lengths: list[Floats] = []
    squares = [_dots(right, direction)]
    while (going := squares[-1] > tolerance**2 * squares[0]).any():
        if len(lengths) == MAX_STEPS:
            raise Unsettled(
                f"The iterative solver did not settle in {MAX_STEPS:,} steps: the groups are too "
                "thinly linked for it, or their variances too large. Set solver to 'exact'."
            )
        image = multiply(direction)
        if not ((bends := _dots(direction, image)) > 0)[going].all():
            return Solution(x + math.nan, residual, *np.zeros((2, 0, len(going))))
        lengths.append(np.divide(squares[-1], bends, np.zeros(len(going)), where=going))
        x += lengths[-1] * direction
        residual -= lengths[-1] * image
        downhill = precondition(residual)
        squares.append(_dots(residual, downhill))
        direction *= np.divide(squares[-1], squares[-2], np.zeros(len(going)), where=going)
        direction += downhill
    return Solution(
        x,
        residual,
        np.array(lengths).reshape(-1, len(going)),
        np.array(squares[:-1]).reshape(-1, len(going)),
    )


def _dots(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", left, right))
