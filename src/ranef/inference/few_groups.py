"""Outside linear models, t tests for the terms that only a few groups inform.

A term that is constant within groups, or has a random slope, is known no better than a regression
on the groups' own coefficients. With m groups and k such columns, that leaves m - k degrees of
freedom (the between-within rule, Schluchter and Elashoff 1990), and ML finds only (m - k) / m of
the variance. Each contrast is corrected in the part of its variance that is due to those columns.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from ranef.design.columns import CodedTerm
from ranef.design.design import Design
from ranef.design.groups import Grouping
from ranef.families.names import level_columns
from ranef.formula.syntax import Node
from ranef.likelihood.estimate import Fitted
from ranef.runtime.arrays import Codes, Floats, Mask
from ranef.table.factor import examples

FEW_GROUPS = 20


class Stratum(NamedTuple):
    grouping: Grouping
    terms: list[CodedTerm]
    df: int
    inflation: float


def find_strata(fitted: Fitted) -> list[Stratum]:
    """From the coarsest. There are none unless a term other than the intercept is in one."""
    design, family, _, estimate = fitted
    few = [
        (grouping, codes)
        for grouping, codes in zip(
            design.groupings, [] if family.linear else design.rows.codes, strict=False
        )
        if len(grouping.levels) < FEW_GROUPS
    ]
    few.sort(key=lambda own: len(own[0].levels))
    left, found = list(design.fixed.terms), []
    for number, (grouping, codes) in enumerate(few):
        effects = list(_terms_of_effects(design, grouping, codes, left))
        terms = [term for term in left if any(term in own for _, own in effects)]
        if not terms:
            continue
        outer = [len(own.levels) for own, others in few[:number] if _is_constant(others, codes)]
        count = len(grouping.levels) - max(outer, default=0)
        kept = estimate.fixed_basis.kept
        used = max(
            math.ceil(sum(kept[t.span].sum() for t in own) / width) for width, own in effects
        )
        df = max(count - used, 1)
        found.append(Stratum(grouping, terms, df, max(count / df, 1)))
        left = [term for term in left if term not in terms]
    return found if any(term.parts for own in found for term in own.terms) else []


def _terms_of_effects(
    design: Design, grouping: Grouping, codes: Codes, terms: list[CodedTerm]
) -> Iterator[tuple[int, list[CodedTerm]]]:
    """For each random term, its width and the fixed terms that it can imitate within a group."""
    variables = design.rows.variables
    varying = {node for node in variables if not _is_constant(variables[node], codes)}
    for columns in grouping.columns:
        for effect in columns.terms:
            moving: set[Node] = varying.intersection(effect.variables)
            matches = [moving, set()] if effect.start in level_columns(columns) else [moving]
            own = [term for term in terms if varying.intersection(term.variables) in matches]
            yield effect.stop - effect.start, own


def _is_constant(values: Floats | Codes, codes: Codes) -> bool:
    return np.array_equal(values, values[..., examples(codes)[codes]])


class FewGroups:
    """Has each stratum's own directions of xi: those that move no coefficient of a finer one."""

    def __init__(self, strata: list[Stratum], root: Floats) -> None:
        self._strata, self._axes = strata[::-1], []
        rows = root / np.linalg.norm(root, axis=1, keepdims=True).clip(1e-300)
        chosen = [_columns(own, len(root)) for own in self._strata]
        known = ~np.any(chosen, 0)
        before = orth(rows[known].T)
        for own in chosen:
            after = orth(rows[(known := known | own)].T)
            new = np.linalg.svd(after - before @ (before.T @ after), full_matrices=False)[0]
            self._axes.append(new[:, : after.shape[1] - before.shape[1]])
            before = after

    def widened(self, whitened: Floats) -> Floats:
        """Combinations of xi, in columns, with the lengths that they should have."""
        return whitened + sum(
            (math.sqrt(own.inflation) - 1) * axes @ (axes.T @ whitened)
            for own, axes in zip(self._strata, self._axes, strict=True)
        )

    def df(self, widened: Floats) -> Floats:
        """Satterthwaite's, for a sum of independent variances."""
        total = np.square(widened).sum(0).clip(1e-300)
        inverse = sum(
            (np.square(axes.T @ widened).sum(0) / total) ** 2 / own.df
            for own, axes in zip(self._strata, self._axes, strict=True)
        )
        return np.where(inverse > 1e-4, 1 / np.maximum(inverse, 1e-4), np.inf)


def _columns(stratum: Stratum, width: int) -> Mask:
    out = np.zeros(width, bool)
    for term in stratum.terms:
        out[term.span] = True
    return out
