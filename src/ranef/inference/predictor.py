"""The linear predictor at fitted or new rows, and its uncertainty."""

import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from ranef.algebra.layout import Pair
from ranef.algebra.series import Unstructured
from ranef.design.design import Design, Rows
from ranef.design.groups import cross
from ranef.families.family import Given
from ranef.likelihood.estimate import Estimate, Fitted
from ranef.runtime.arrays import Codes, Floats

SIDES = ("dispersion", "zero_inflation")


class Spread(NamedTuple):
    """The error of eta in a chunk of rows: whitened' xi, plus an independent part."""

    chunk: slice
    x: Floats
    whitened: Floats
    own_variance: Floats
    unseen: Floats | None
    """The columns of the levels that bring a fresh effect."""

    @property
    def variance(self) -> Floats:
        return np.asarray(self.own_variance + np.square(self.whitened).sum(0))


def linear_predictor(
    design: Design, estimate: Estimate, rows: Rows, modes: Floats | None
) -> Floats:
    """X beta + offset, plus the effects root @ modes of the levels that the rows have codes for."""
    values = rows.offset_or_zeros()
    by_level = [] if modes is None or not rows.codes else _level_effects(estimate, modes)
    for chunk in design.chunks(0, rows.length):
        own = values[chunk]
        for term in design.fixed.terms:
            own += term.combined(estimate.beta[term.span], rows.variables, chunk)
        if by_level:
            z = design.group_matrix(rows, chunk)
            for span, effects, codes in zip(design.group_spans, by_level, rows.codes, strict=True):
                own += np.einsum("an,an->n", z[span], effects.take(codes[chunk], 1))
    return values


def _level_effects(estimate: Estimate, modes: Floats) -> list[Floats]:
    """For each grouping, a column for each level, and a last one of zeros for the code -1.

    The estimate's root has a block for each grouping.
    """
    found = []
    for group in estimate.layout.groups:
        found.append(effects := np.zeros((group.width, group.levels + 1)))
        own = modes[group.effects].reshape(group.width, group.levels)
        effects[:, :-1] = estimate.root[group.columns, group.columns] @ own
    return found


def given_at(fitted: Fitted, rows: Rows, own: bool, sides: Collection[str] = SIDES) -> Given:
    """Each row's distribution, with its own groups' effects or none, and with these sides."""
    design, _, response, estimate = fitted
    eta = linear_predictor(design, estimate, rows, estimate.modes if own else None)
    given = Given(eta, dispersion=math.log(estimate.scale or 1.0), categories=response.categories)
    found: dict[str, Any] = {}
    for name, coefficients in estimate.coefficients.items():
        if name == "thresholds":
            found[name] = coefficients.values
        elif name in sides and name in design.sides:
            found[name] = coefficients.values @ design.side_matrix(
                name, rows, slice(0, rows.length)
            )
    given = given._replace(**found)
    if design.series and isinstance(estimate.correlation, Unstructured) and "dispersion" in sides:
        visits = design.series.visit_codes(design.encoder.evaluator(rows.frame))
        logs = np.log(estimate.correlation.matrix.diagonal()) / 2
        return given._replace(dispersion=given.dispersion + logs[visits])
    return given


def fitted_given(fitted: Fitted, own: bool) -> Given:
    sizes = fitted.response.sizes
    return given_at(fitted, fitted.design.rows, own)._replace(sizes=1.0 if sizes is None else sizes)


def group_variance(design: Design, estimate: Estimate, rows: Rows) -> Floats:
    """The variance that fresh group effects add to each row's eta."""
    chunks = design.chunks(0, rows.length)
    parts = (np.square(estimate.root.T @ design.group_matrix(rows, c)).sum(0) for c in chunks)
    return np.concatenate([np.empty(0), *parts])


def spreads(design: Design, estimate: Estimate, rows: Rows, groups: bool) -> Iterator[Spread]:
    """From the joint covariance of beta and the effects.

    With `groups`, a level without a code brings a fresh effect.
    """
    lookups = _conditional_blocks(design, estimate, rows) if groups else []
    for chunk in design.chunks(0, rows.length):
        x, unseen = design.fixed_matrix(rows, chunk), None
        whitened, variance = estimate.beta_root.T @ x, np.zeros(x.shape[1])
        if groups:
            seen, unseen = _group_columns(design, rows, chunk)
            spherical = estimate.root.T @ seen
            for z, effects in _effects(estimate, rows, chunk, spherical):
                whitened -= z * estimate.coupling[effects].T
            for pair, blocks, cells in lookups:
                left, right = spherical[pair.first.columns], spherical[pair.second.columns]
                part = np.einsum("an,anb,bn->n", left, blocks.take(cells[chunk], 1), right)
                variance += part if pair.first is pair.second else 2 * part
            variance += np.square(estimate.root.T @ unseen).sum(0)
        yield Spread(chunk, x, whitened, variance.clip(0), unseen)


def _group_columns(design: Design, rows: Rows, chunk: slice) -> tuple[Floats, Floats]:
    """The groups' columns, split into those of seen levels and those of unseen ones."""
    unseen = design.group_matrix(rows, chunk)
    seen = np.zeros_like(unseen)
    for codes, span in zip(rows.codes, design.group_spans, strict=False):
        seen[span] = unseen[span] * (codes[chunk] >= 0)
    return seen, unseen - seen


def _effects(
    estimate: Estimate, rows: Rows, chunk: slice, columns: Floats
) -> Iterator[tuple[Floats, Codes]]:
    """Each group column, with the number of the effect that it multiplies in each row."""
    for group, codes in zip(estimate.layout.groups, rows.codes, strict=False):
        effects = group.effects_of(codes[chunk])
        yield from zip(columns[group.columns], effects, strict=True)


def _conditional_blocks(
    design: Design, estimate: Estimate, rows: Rows
) -> list[tuple[Pair, Floats, Codes]]:
    """For each pair of groupings, blocks of M and the block that each row needs."""
    lookups = []
    for (a, b), pair in estimate.layout.pairs.items() if rows.codes else ():
        blocks, first, second = pair.blocks(estimate.inverse), rows.codes[a], rows.codes[b]
        if a == b:
            cells = first
        elif rows is design.rows:
            cells = design.crossings[a, b].cells
        else:
            cells = design.crossings[a, b].find(first, second)
            if (new := (cells < 0) & (first >= 0) & (second >= 0)).any():
                met = cross(first[new], second[new])
                cells[new] = blocks.shape[1] + met.cells
                blocks = np.hstack(
                    [blocks, estimate.factor.inverse_between(pair, met.first, met.second)]
                )
        lookups.append((pair, blocks, cells))
    return lookups
