"""Orthonormal bases for a matrix's columns, which take units and origins out of the numerics."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ranef.algebra.dense import cholesky, invert_lower
from ranef.runtime.arrays import Floats, Mask

WELL_CONDITIONED = 1e-4
"""Cross-products suffice while each column adds this share of its sum of squares."""
ALIASED = 1e-7
"""A column is aliased if it adds less than this share of its length about its mean, as in R."""
ROUNDING = 1e-13


class Basis(NamedTuple):
    """columns @ transform is orthonormal, and columns @ null is zero."""

    transform: Floats
    """Upper triangular in the kept rows, and zero in the others."""
    kept: Mask
    null: Floats


def basis_from_gram(gram: Floats) -> Basis | None:
    """The Cholesky basis, or None if the cross-products have lost too many digits."""
    factor = cholesky(gram)
    pairs = zip(factor.diagonal().tolist(), gram.diagonal().tolist(), strict=True)
    if not all(1e-130 < WELL_CONDITIONED * total < added**2 < 1e130 for added, total in pairs):
        return None
    return Basis(invert_lower(factor).T, np.ones(len(gram), bool), np.empty((len(gram), 0)))


def triangular_factor(chunks: Iterable[Floats]) -> Floats:
    """R of the QR decomposition, from transposed chunks of rows (Demmel et al. 2012)."""
    factors: list[Floats] = []
    for chunk in chunks:
        factors = [np.asarray(np.linalg.qr(np.vstack([*factors, chunk.T]), "r"))]
    return factors[0]


def basis_from_factor(factor: Floats, exact_last: bool = False) -> Basis:
    """Keep each column that adds to the earlier ones, by Gram-Schmidt, applied twice.

    `factor` is R for a constant followed by the columns; the constant gives their spread.
    With `exact_last`, only rounding error counts as nothing in the last column.
    """
    columns = factor.T[1:]
    lengths, spreads = np.linalg.norm(columns, axis=1), np.linalg.norm(columns[:, 1:], axis=1)
    spreads[-1] *= not exact_last
    least = np.maximum(ALIASED * spreads, ROUNDING * lengths)
    directions, weights = np.zeros_like(columns), np.zeros((len(columns),) * 2)
    kept, rank = np.zeros(len(columns), bool), 0
    for j, column in enumerate(columns):
        for _ in range(2):
            along = directions[:rank] @ column
            weights[j, :rank] += along
            column = column - along @ directions[:rank]
        if (length := np.linalg.norm(column)) > least[j]:
            directions[rank], weights[j, rank], kept[j] = column / length, length, True
            rank += 1
    transform = np.zeros((len(columns), rank))
    transform[kept] = invert_lower(weights[kept, :rank]).T
    null = np.eye(len(columns))[:, ~kept] - transform @ weights[~kept, :rank].T
    null[kept[:, None] & (np.abs(null) * lengths[:, None] < least[~kept])] = 0.0
    return Basis(transform, kept, null)
