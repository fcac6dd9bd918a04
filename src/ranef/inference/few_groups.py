"""Outside linear models, t tests for what only a few groups inform.

Some combinations of the fixed columns are also combinations of a factor's own: a term that is
constant within groups, or one with a random slope. They are known no better than a regression on
the groups' effects. With m groups and k regressors, that leaves m - k degrees of freedom (the
between-within rule), and ML finds only (m - k) / m of the variance. Each contrast is corrected in
the part of its variance that is due to those combinations.
"""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import null_space, orth

from ranef.algebra.dense import eigen, solve
from ranef.design.groups import Grouping
from ranef.families.names import level_columns
from ranef.likelihood.estimate import Estimate, Fitted, user_directions
from ranef.likelihood.products import Products, cross_products
from ranef.runtime.arrays import Codes, Floats
from ranef.table.factor import examples

FEW_GROUPS = 20
NONE_WITHIN, ROUNDING = 1e-9, 1e-6


class Stratum(NamedTuple):
    grouping: Grouping
    terms: list[str]
    df: int
    inflation: float
    axes: Floats
    """Its own directions of xi: those that move nothing of a finer stratum."""


class FewGroups(NamedTuple):
    strata: list[Stratum]
    """From the coarsest."""

    def widened(self, whitened: Floats) -> Floats:
        """Combinations of xi, in columns, with the lengths that they should have."""
        return whitened + sum(
            (math.sqrt(own.inflation) - 1) * own.axes @ (own.axes.T @ whitened)
            for own in self.strata
        )

    def df(self, widened: Floats) -> Floats:
        """Satterthwaite's, for a sum of independent variances."""
        total = np.square(widened).sum(0).clip(1e-300)
        inverse = sum(
            (np.square(own.axes.T @ widened).sum(0) / total) ** 2 / own.df for own in self.strata
        )
        return np.where(inverse > 1e-4, 1 / np.maximum(inverse, 1e-4), np.inf)


_FOUND: WeakKeyDictionary[Estimate, FewGroups | None] = WeakKeyDictionary()


def few_groups(fitted: Fitted) -> FewGroups | None:
    """None unless such groups inform more than the intercept."""
    design, family, _, estimate = fitted
    few = [n for n, own in enumerate(design.groupings) if len(own.levels) < FEW_GROUPS]
    if family.linear or not few:
        return None
    if estimate not in _FOUND:
        _FOUND[estimate] = _find(fitted, sorted(few, key=lambda n: len(design.groupings[n].levels)))
    return _FOUND[estimate]


def _find(fitted: Fitted, few: list[int]) -> FewGroups | None:
    """Directions here are those of the standard coefficients, whose columns are orthonormal."""
    design, products = fitted.design, cross_products(fitted.design, None, None)
    basis, shared = products.fixed_basis, [_shared_with(products, number) for number in few]
    levels = np.isin(np.flatnonzero(basis.kept), level_columns(design.fixed))
    constant = solve(basis.transform[basis.kept], levels.astype(float))
    constant /= np.linalg.norm(constant) + 1e-300
    if all(np.square(own).sum() - np.square(constant @ own).sum() < ROUNDING for own, _ in shared):
        return None
    root, others, taken = _standard_root(fitted, products)
    unexplained, strata, named = _span(root, others, taken), [], set()
    for place, (number, (directions, regressors)) in enumerate(zip(few, shared, strict=True)):
        rest = _span(root, others, taken := np.c_[taken, directions])
        axes = unexplained @ null_space(rest.T @ unexplained, ROUNDING)
        codes, unexplained = design.rows.codes[number], rest
        outer = _indicators([design.rows.codes[own] for own in few[:place]], codes)
        baselines = _indicators([design.strata.codes] if design.strata else [], codes)
        df = max(len(outer) - _rank(np.c_[regressors, outer, baselines]), 1)
        moved = user_directions(basis.transform, directions).any(1)
        terms = [t.name for t in design.fixed.terms if t.parts and moved[t.span].any()]
        terms, inflation = [t for t in terms if t not in named], (len(outer) - _rank(outer)) / df
        strata.append(Stratum(design.groupings[number], terms, df, max(inflation, 1), axes))
        named.update(terms)
    return FewGroups(strata)


def _shared_with(products: Products, number: int) -> tuple[Floats, Floats]:
    """The directions whose columns this factor's can imitate; and by level, the effects that do."""
    group, (zz, zt, _) = products.layout.groups[number], products.sums
    blocks = products.layout.pairs[number, number].blocks(zz).transpose(1, 0, 2)
    sides = zt[group.effects].reshape(group.width, group.levels, -1).transpose(1, 0, 2)
    effects = np.linalg.pinv(blocks, 1e-10, hermitian=True) @ sides
    shares, directions = eigen((sides.mT @ effects).sum(0))
    directions = directions[:, shares > 1 - NONE_WITHIN]
    regressors = (effects @ directions).reshape(group.levels, -1)
    return directions, regressors / (np.abs(regressors).max(initial=0) + 1e-300)


def _standard_root(fitted: Fitted, products: Products) -> tuple[Floats, Floats, Floats]:
    """The standard coefficients' errors, other parameters' errors, and directions with none."""
    _, family, _, estimate = fitted
    basis, parts = products.fixed_basis, {n: own.root for n, own in estimate.coefficients.items()}
    root, square = parts.pop("mean").copy(), basis.transform[basis.kept]
    if family.ordered:  # the thresholds have taken over the intercept
        root[0], parts["thresholds"] = (
            -parts["thresholds"].mean(0),
            np.diff(parts["thresholds"], axis=0),
        )
    absorbed = estimate.fixed_basis.null[:, basis.kept[~estimate.fixed_basis.kept]]
    absorbed = np.c_[absorbed, np.eye(len(root), int(family.free_baseline))]
    others = np.vstack([root[:0], *parts.values()])
    return solve(square, root[basis.kept]), others, solve(square, absorbed[basis.kept])


def _span(root: Floats, others: Floats, directions: Floats) -> Floats:
    """In xi: the combinations of parameters that a move in these directions leaves alone."""
    rows = np.vstack([null_space(_unit_rows(directions.T), ROUNDING).T @ root, others])
    return np.asarray(orth(_unit_rows(rows).T, 1e-10))


def _unit_rows(rows: Floats) -> Floats:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300))


def _indicators(factors: list[Codes], codes: Codes) -> Floats:
    """By level: the columns of those factors that these levels are nested in."""
    some = examples(codes)
    nesting = (own[some] for own in factors if np.array_equal(own, own[some][codes]))
    return np.hstack([np.empty((some.size, 0)), *(np.eye(own.max() + 1)[own] for own in nesting)])


def _rank(columns: Floats) -> int:
    return int(np.linalg.matrix_rank(columns, ROUNDING)) if columns.size else 0
