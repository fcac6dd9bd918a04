"""Block-diagonal covariance matrices, as points of a convex cone.

A point lists the blocks' lower triangles, with off-diagonal entries times sqrt(2), so that the dot
product of two points is the trace of the product of their matrices.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ranef.algebra.dense import cholesky, eigen
from ranef.runtime.arrays import Floats, Indices
from ranef.runtime.jit import kernel

ROUNDING = 2e-14
"""An eigenvalue below this share of its block's largest is zero."""


class Spectrum(NamedTuple):
    """matrix = vectors @ diag(values) @ vectors.T, with block-diagonal vectors."""

    values: Floats
    vectors: Floats


class Cone:
    def __init__(self, sizes: Sequence[int]) -> None:
        self.blocks: list[slice] = []
        entries: list[tuple[int, int]] = []
        self.order = 0
        for size in sizes:
            first, self.order = self.order, self.order + size
            self.blocks.append(slice(first, self.order))
            entries += [(a, b) for a in range(first, self.order) for b in range(first, a + 1)]
        self.entries, self.size = entries, len(entries)
        self.rows: Indices = np.array([a for a, _ in entries], np.uint32)
        self.columns: Indices = np.array([b for _, b in entries], np.uint32)
        self.weights: Floats = np.array([1.0 if a == b else math.sqrt(2) for a, b in entries])
        self._lower = np.array([a * self.order + b for a, b in entries], np.intp)
        self._upper = np.array([b * self.order + a for a, b in entries], np.intp)
        self._wide = [block for block in self.blocks if block.stop - block.start > 1]
        self._identity = np.eye(self.order)
        self.mask = self.matrix(self.weights)
        """1 within the blocks, 0 elsewhere."""

    def point(self, matrix: Floats) -> Floats:
        """The point of a symmetric matrix's blocks."""
        return matrix.take(self._lower) * self.weights

    def matrix(self, point: Floats) -> Floats:
        flat = np.zeros(self.order**2)
        flat[self._lower] = flat[self._upper] = point / self.weights
        return flat.reshape(self.order, self.order)

    def spectrum(self, point: Floats) -> Spectrum:
        """Eigenvalues and eigenvectors, block by block, with rounding errors set to zero."""
        matrix = self.matrix(point)
        values, vectors = matrix.diagonal().copy(), self._identity.copy()
        for block in self._wide:
            own, vectors[block, block] = eigen(matrix[block, block])
            if own[0] < ROUNDING * own[-1]:
                own[np.abs(own) < ROUNDING * own[-1]] = 0.0
            values[block] = own
        return Spectrum(values, vectors)

    def is_interior(self, point: Floats) -> bool:
        return bool(cholesky(self.matrix(point))[0, 0] > 0)

    def spanning_rays(self) -> Floats:
        """As rows, `size` independent points of the cone: v v', for v of one or two ones."""
        v = np.maximum(self._identity.take(self.rows, 0), self._identity.take(self.columns, 0))
        return v.take(self.rows, 1) * v.take(self.columns, 1) * self.weights

    def kronecker(self, left: Floats, right: Floats) -> Floats:
        """The map X -> (left X right' + right X left') / 2, as a matrix that acts on points."""
        out = np.empty((self.size, self.size))
        left, right = np.ascontiguousarray(left), np.ascontiguousarray(right)
        _symmetric_kronecker(left, right, self.rows, self.columns, self.weights, out)
        return out

    def project(self, point: Floats) -> tuple[Floats, Floats]:
        """The nearest point of the cone, and that map's Jacobian (Sun and Sun 2002)."""
        values, vectors = self.spectrum(point)
        kept, size = np.maximum(values, 0.0), np.abs(values) + 1e-300
        slopes = (kept[self.rows] + kept[self.columns]) / (size[self.rows] + size[self.columns])
        rotation = self.kronecker(vectors, vectors)
        return self.point((vectors * kept) @ vectors.T), (rotation * slopes) @ rotation.T


@kernel
def _symmetric_kronecker(
    left: Floats, right: Floats, rows: Indices, columns: Indices, weights: Floats, out: Floats
) -> None:
    for i in range(rows.size):
        a, b = rows[i], columns[i]
        for j in range(rows.size):
            c, d = rows[j], columns[j]
            total = left[a, c] * right[b, d] + left[a, d] * right[b, c]
            total += right[a, c] * left[b, d] + right[a, d] * left[b, c]
            out[i, j] = weights[i] * weights[j] * total / 4
