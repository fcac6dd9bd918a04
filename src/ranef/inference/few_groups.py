"""Outside linear models, t tests for what only a few groups inform.

Near its estimates a model is a linear mixed one. In that, ML finds too small a variance G for a
factor with few levels, and is unsure of it. One scoring step on the restricted likelihood mends the
first, and Satterthwaite's df allow for the second. docs/methods.md gives the formulas.
"""

from typing import NamedTuple

import numpy as np

from ranef.algebra.cone import Cone
from ranef.algebra.dense import eigen, positive_power
from ranef.design.groups import Grouping
from ranef.families.names import level_columns
from ranef.likelihood.estimate import Fitted, few_factors
from ranef.runtime.arrays import Floats, Integers

NOTABLE_SHARE = 0.25
"""Of a contrast's variance. With less due to the groups, the t test is close to the z test."""
ROUNDING = 1e-9


class FewGroups(NamedTuple):
    groupings: list[Grouping]
    between: Floats
    """B, such that |B w|^2 is the part of the variance of w'xi that comes through group totals."""
    widening: Floats
    onward: Floats
    """Whitens widened combinations anew at the stepped G. What follows is taken there."""
    cone: Cone
    """That of these groupings' G."""
    totals: Floats
    """Z' inv(V) X by column of G, level and xi."""
    spread: Floats
    """A root of the covariance of G's estimate."""

    def widened(self, whitened: Floats) -> Floats:
        """Combinations of xi, in columns, with the lengths that they should have."""
        return self.widening @ whitened

    def df(self, widened: Floats) -> Floats:
        whitened = self.onward @ widened
        own = self.totals @ (whitened / np.linalg.norm(whitened, axis=0).clip(1e-300))
        slopes = np.einsum("ajn,bjn->abn", own, own)[self.cone.rows, self.cone.columns]
        inverse = np.square(self.spread.T @ slopes).sum(0) / 2
        return np.where(inverse > 1e-4, 1 / inverse.clip(1e-4, 1), np.inf)

    def rest_on(self, whitened: Floats) -> bool:
        """Whether some combination of these columns owes much of its variance to the groups."""
        return _is_notable(self.between, whitened)


def few_groups(fitted: Fitted) -> FewGroups | None:
    """None unless such groups inform more than the intercept, or there is nothing else."""
    design, _, _, estimate = fitted
    if (information := estimate.few_information) is None or not estimate.coupling.size:
        return None
    groups = few_factors(estimate.layout)
    sizes = np.array([own.levels for own in groups.values() for _ in range(own.width)])
    scales = np.sqrt(np.add.reduceat(np.abs(information.diagonal()), sizes.cumsum() - sizes))
    scales = scales.repeat(sizes)[:, None] + 1e-150  # a zero variance has columns of about 1e-30
    information = information / scales / scales.T
    totals = np.vstack([estimate.coupling[own.effects] for own in groups.values()]) / scales
    unroot = _inverse_root(information)
    between, contrasts = unroot.T @ totals, _contrasts(fitted)
    if contrasts.any() and not _is_notable(between, contrasts):
        return None

    left, correlations, right = np.linalg.svd(between, full_matrices=False)
    between = left * correlations.clip(max=1) @ right  # xi also holds the doubt about G
    present = np.arange(sizes.max()) < sizes[:, None]  # zeros give all factors as many levels
    placed = np.eye(present.size)[:, present.ravel()]
    totals, information = placed @ information @ unroot @ between, placed @ information @ placed.T
    groupings = [design.groupings[number] for number in groups]
    cone = Cone.of_blocks([size for own in groupings for size in own.block_sizes])
    step, widening = _widening(cone, levels := sizes[cone.rows], information, totals)
    information, totals, root = _after(step, information, totals)
    spread = _restricted_spread(cone, levels, information, totals)
    found = root @ np.linalg.inv(widening), cone, totals.reshape(*present.shape, -1), spread
    return FewGroups(groupings, between, widening, *found)


def _after(step: Floats, information: Floats, totals: Floats) -> tuple[Floats, Floats, Floats]:
    """The same two at G + step, by Woodbury's identity, and the root of xi's covariance there."""
    both = np.linalg.solve(np.eye(len(step)) + information @ step, np.c_[information, totals])
    information, moved = np.hsplit(both, [len(step)])
    root = positive_power(np.eye(totals.shape[1]) - totals.T @ step @ moved, -0.5)
    return information, moved @ root, root


def _contrasts(fitted: Fitted) -> Floats:
    """As combinations of xi: all that the mean's coefficients tell but for the overall level."""
    root, levels = fitted.estimate.beta_root.copy(), level_columns(fitted.design.fixed)
    root[levels] -= root[levels[:1]]
    return root.T


def _is_notable(between: Floats, whitened: Floats) -> bool:
    units = whitened / np.linalg.norm(whitened, axis=0).clip(1e-300)
    axes, sizes, _ = np.linalg.svd(units, full_matrices=False)
    shared = between @ axes[:, sizes > ROUNDING]
    return bool(shared.size and eigen(shared @ shared.T)[0][-1] > NOTABLE_SHARE)


def _inverse_root(matrix: Floats) -> Floats:
    """R such that R' matrix R = I, without the directions in which the matrix is zero."""
    values, vectors = eigen(matrix)
    kept = values > ROUNDING * values[-1]
    return np.asarray(vectors[:, kept] / np.sqrt(values[kept]))


def _restricted_spread(cone: Cone, levels: Integers, information: Floats, totals: Floats) -> Floats:
    """A root of the inverse of REML's information. One of a factor's levels is always left."""
    unroot = _inverse_root(plain := _information(cone, information))
    shares, axes = eigen(unroot.T @ _information(cone, information - totals @ totals.T) @ unroot)
    parts = np.square(axes := unroot @ axes).T * plain.diagonal()
    return np.asarray(axes / np.sqrt(np.maximum(shares, parts @ (1 / levels) / parts.sum(1))))


def _information(cone: Cone, precision: Floats) -> Floats:
    """tr(K E K F) / 2, for K = Z'PZ and for changes E and F of one entry of G in every level."""
    blocks = precision.reshape(2 * (cone.order, len(precision) // cone.order))
    traces = np.einsum("ajcl,bjdl->abcd", blocks, blocks, optimize=True)[cone.rows, cone.columns]
    return np.asarray((traces + traces.mT)[:, cone.rows, cone.columns] / 4)


def _widening(
    cone: Cone, levels: Integers, information: Floats, totals: Floats
) -> tuple[Floats, Floats]:
    """The scoring step, and the root of xi's covariance after it, which may not narrow.

    That has Kenward and Roger's allowance for the errors in G.
    """

    def in_every_level(change: Floats) -> Floats:
        matrix = np.zeros((cone.order,) * 2)
        matrix[cone.rows, cone.columns] = change / 2
        return np.asarray(np.kron(matrix + matrix.T, np.eye(len(totals) // cone.order)))

    spread = _restricted_spread(cone, levels, information, totals)
    by_column, restricted = totals.reshape(cone.order, -1), information - totals @ totals.T
    score = (by_column @ by_column.T)[cone.rows, cone.columns] / 2
    step = in_every_level(spread @ (score @ spread))
    errors = (in_every_level(own) @ totals for own in spread.T)
    added = totals.T @ step @ totals + 2 * sum(own.T @ restricted @ own for own in errors)
    covariance = np.eye(len(added)) + positive_power(added, 1)
    return positive_power(step, 1), positive_power(covariance, 0.5)
