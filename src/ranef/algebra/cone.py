"""Block-diagonal covariance matrices, as points of a convex cone.

A point lists the blocks' lower triangles, with off-diagonal entries times sqrt(2), so that the dot
product of two points is the trace of the product of their matrices.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np

from ranef.algebra.blas import LOWER, VECTORS, N, T, dsyev, part, product
from ranef.runtime.arrays import Floats, Integers
from ranef.runtime.jit import helper, kernel

ROUNDING = 2e-14
"""An eigenvalue below this share of its block's largest is zero."""
TINY_VARIANCE = 1e-60
"""Stands in for a zero eigenvalue of G. It changes no digit of a deviance, but whatever is
proportional to its root keeps full relative precision, so dividing by Lambda stays exact."""


class Cone(NamedTuple):
    order: int
    """The matrices' number of rows."""
    size: int
    """The points' length."""
    bounds: Integers
    """Block i has the rows bounds[i]:bounds[i + 1]."""
    rows: Integers
    columns: Integers
    weights: Floats
    """Coordinate i of a point is weights[i] times the entry at rows[i], columns[i]."""

    @classmethod
    def of_blocks(cls, sizes: Sequence[int]) -> Self:
        bounds = list(accumulate(sizes, initial=0))
        spans = pairwise(bounds)
        entries = [(a, b) for lo, hi in spans for a in range(lo, hi) for b in range(lo, a + 1)]
        rows, columns = (np.array([entry[side] for entry in entries], np.int64) for side in (0, 1))
        weights = np.array([1.0 if a == b else math.sqrt(2) for a, b in entries])
        return cls(bounds[-1], len(entries), np.array(bounds, np.int64), rows, columns, weights)

    @property
    def blocks(self) -> list[slice]:
        return [slice(*pair) for pair in pairwise(self.bounds.tolist())]

    def spanning_rays(self) -> Floats:
        """As rows, `size` independent points of the cone: v v', for v of one or two ones."""
        entries = list(zip(self.rows.tolist(), self.columns.tolist(), strict=True))
        return np.where([[c in v and d in v for c, d in entries] for v in entries], self.weights, 0)

    def project(self, point: Floats) -> tuple[Floats, Floats]:
        """The nearest point of the cone, and that map's Jacobian (Sun and Sun 2002)."""
        values, vectors = spectrum(self, point)
        kept, size = np.maximum(values, 0.0), np.abs(values) + 1e-300
        slopes = (kept[self.rows] + kept[self.columns]) / (size[self.rows] + size[self.columns])
        rotation = kronecker(self, vectors, vectors)
        return to_point(self, (vectors * kept).dot(vectors.T)), (rotation * slopes).dot(rotation.T)


@kernel
def to_point(cone: Cone, matrix: Floats) -> Floats:
    """The point of a symmetric matrix's blocks."""
    point = np.empty(cone.size)
    for i in range(cone.size):
        point[i] = cone.weights[i] * matrix[cone.rows[i], cone.columns[i]]
    return point


@kernel
def to_matrix(cone: Cone, point: Floats) -> Floats:
    matrix = np.zeros((cone.order, cone.order))
    for i in range(cone.size):
        a, b = cone.rows[i], cone.columns[i]
        matrix[a, b] = matrix[b, a] = point[i] / cone.weights[i]
    return matrix


@kernel
def spectrum(cone: Cone, point: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues, with rounding errors set to zero, and block-diagonal eigenvectors as columns."""
    matrix, values = to_matrix(cone, point), np.empty(cone.order)
    work = np.empty(3 * cone.order)
    for number in range(cone.bounds.size - 1):
        start, size = cone.bounds[number], cone.bounds[number + 1] - cone.bounds[number]
        block, own = part(matrix, start, size, start, size), values[start:]
        dsyev((VECTORS, LOWER, size, block, size, own, work, work.size))
        for a in range(size):
            if abs(own[a]) < ROUNDING * own[size - 1]:
                own[a] = 0.0
            for b in range(size):
                matrix[start + b, start + a] = block[a, b]
    return values, matrix


@kernel
def kronecker(cone: Cone, left: Floats, right: Floats) -> Floats:
    """The map X -> (left X right' + right X left') / 2, as a matrix that acts on points."""
    out = np.empty((cone.size, cone.size))
    for i in range(cone.size):
        a, b = cone.rows[i], cone.columns[i]
        for j in range(cone.size):
            c, d = cone.rows[j], cone.columns[j]
            total = left[a, c] * right[b, d] + left[a, d] * right[b, c]
            total += right[a, c] * left[b, d] + right[a, d] * left[b, c]
            out[i, j] = cone.weights[i] * cone.weights[j] * total / 4
    return out


@kernel
def roots(cone: Cone, point: Floats) -> tuple[Floats, Floats, Floats]:
    """The eigenvalues of G = Lambda Lambda', Lambda and inv(Lambda')."""
    variances, root = spectrum(cone, point)
    unroot = np.empty(root.shape)
    for b in range(cone.order):
        spread = math.sqrt(max(variances[b], TINY_VARIANCE))
        for a in range(cone.order):
            root[a, b], unroot[a, b] = root[a, b] * spread, root[a, b] / spread
    return variances, root, unroot


@helper
def unrooted(cone: Cone, unroot: Floats, matrix: Floats) -> Floats:
    """The point of inv(Lambda') matrix inv(Lambda)."""
    return to_point(cone, product(product(unroot, N, matrix, N), N, unroot, T))
