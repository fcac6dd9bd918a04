"""Outside linear models, t tests for what only a few groups inform.

Near its estimates a model is a linear mixed one. In that, ML finds too small a variance G for a
factor with few levels, and is unsure of it. One scoring step on the restricted likelihood mends the
first, and Satterthwaite's df allow for the second. docs/methods.md gives the formulas.
"""

from typing import NamedTuple

import numpy as np

from ranef.algebra.cone import Cone
from ranef.algebra.dense import eigen
from ranef.design.groups import Grouping
from ranef.families.names import level_columns
from ranef.likelihood.estimate import Fitted, few_factors
from ranef.runtime.arrays import Floats

NOTABLE_SHARE = 0.25
"""Of a contrast's variance. With less due to the groups, the t test is close to the z test."""
ROUNDING = 1e-9


class FewGroups(NamedTuple):
    groupings: list[Grouping]
    between: Floats
    """B, such that |B w|^2 is the part of the variance of w'xi that comes through group totals."""
    widening: Floats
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
        own = self.totals @ (widened / np.linalg.norm(widened, axis=0).clip(1e-300))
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
    restricted = information - totals @ totals.T
    spread = _restricted_spread(cone, information, restricted)
    totals = totals.reshape(*present.shape, -1)
    widening = _widening(cone, totals, restricted, spread)
    return FewGroups(groupings, between, widening, cone, totals, spread)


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


def _restricted_spread(cone: Cone, plain: Floats, restricted: Floats) -> Floats:
    """A root of the inverse of REML's information. One level's worth is always left."""
    unroot = _inverse_root(_information(cone, plain))
    shares, axes = eigen(unroot.T @ _information(cone, restricted) @ unroot)
    return np.asarray(unroot @ axes / np.sqrt(shares.clip(cone.order / len(plain))))


def _information(cone: Cone, precision: Floats) -> Floats:
    """tr(K E K F) / 2, for K = Z'PZ and for changes E and F of one entry of G in every level."""
    blocks = precision.reshape(2 * (cone.order, len(precision) // cone.order))
    traces = np.einsum("ajcl,bjdl->abcd", blocks, blocks, optimize=True)[cone.rows, cone.columns]
    return np.asarray((traces + traces.mT)[:, cone.rows, cone.columns] / 4)


def _widening(cone: Cone, totals: Floats, restricted: Floats, spread: Floats) -> Floats:
    """The root of xi's covariance after the scoring step, with Kenward and Roger's allowance for
    the errors in G. It may not narrow.
    """

    def moved(change: Floats) -> Floats:
        matrix = np.zeros((cone.order,) * 2)
        matrix[cone.rows, cone.columns] = change / 2
        return np.tensordot(matrix + matrix.T, totals, 1).reshape(len(restricted), -1)

    score = np.einsum("ajx,bjx->ab", totals, totals)[cone.rows, cone.columns] / 2
    added = totals.reshape(len(restricted), -1).T @ moved(spread @ (score @ spread))
    added += 2 * sum(own.T @ restricted @ own for own in map(moved, spread.T))
    growth, axes = eigen(added)
    return np.asarray(axes * np.sqrt(1 + growth.clip(0)) @ axes.T)
