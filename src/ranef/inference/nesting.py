"""Whether one model is a special case of another, by their columns and not by their names."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from ranef.algebra.basis import triangular_factor
from ranef.design.design import Design, build_design
from ranef.design.groups import Grouping, cross
from ranef.design.streamed import Streamed
from ranef.errors import RanefError
from ranef.inference.predictor import SIDES
from ranef.likelihood.estimate import Fitted
from ranef.runtime.arrays import Floats

SPECIAL_CASES = {("poisson", "negbinomial"), ("exponential", "weibull")}

Columns = Callable[[slice], Floats]


def is_nested(small: Fitted, large: Fitted) -> bool:
    held = _held(small, large)
    if held is None or not _nested(*held):
        return False
    return not isinstance(large.design, Streamed) or _beyond_sample(held[0].design, large.design)


def same_fixed(a: Fitted, b: Fitted) -> bool:
    if set(a.design.fixed.names) != set(b.design.fixed.names):
        return False
    if not (held := _held(a, b) or _held(b, a)):
        return False
    a, b = held
    order = [b.design.fixed.names.index(name) for name in a.design.fixed.names]
    return _fixed_within(a, b) and all(
        np.array_equal(
            a.design.fixed_matrix(a.design.rows, chunk),
            b.design.fixed_matrix(b.design.rows, chunk)[order],
        )
        for chunk in a.design.chunks(0, a.design.rows.length)
    )


def _held(small: Fitted, large: Fitted) -> tuple[Fitted, Fitted] | None:
    """With designs on the same rows in memory. None if the larger's rows cannot serve both."""
    a, b = small.design, large.design
    if not (isinstance(a, Streamed) or isinstance(b, Streamed)):
        return small, large
    names = a.formula.columns(a.weights_name)
    if not b.sample.frame.columns.keys() >= set(names):
        return None
    if any((name in a.encoder.origins) != (name in b.encoder.origins) for name in names):
        return None
    try:
        own = build_design(a.formula, b.sample.frame, a.weights_name, a.encoder.afresh())
    except RanefError:
        return None
    host = b.sampled if isinstance(b, Streamed) else b
    return small._replace(design=own), large._replace(design=host)


def _beyond_sample(small: Design, large: Streamed) -> bool:
    """A sample can miss the few rows in which a column is not a combination of others."""
    slopes = {name for grouping in large.groupings for name in grouping.names} | {"Intercept"}
    if not all(slopes.issuperset(grouping.names) for grouping in small.groupings):
        return False
    same_offsets = set(small.formula.offsets) == set(large.formula.offsets)
    if same_offsets and set(small.fixed.names) <= set(large.fixed.names):
        return True
    if large.source is None:
        return False

    def of_part(part: Design) -> list[Floats]:
        if not part.length:
            return []
        rows = small.encode(part.rows.frame, False, False, (), None)
        return [_joint_factor(part, *_fixed_columns(replace(small, rows=rows), part))]

    factors: list[Floats] = large.fold("Comparing", of_part, add)
    return _spanned(triangular_factor(own.T for own in factors), large.fixed.width)


def _nested(small: Fitted, large: Fitted) -> bool:
    names = small.family.name, large.family.name
    if small.family.link != large.family.link or (
        names[0] != names[1] and names not in SPECIAL_CASES
    ):
        return False
    a, b = small.design, large.design
    if not set(small.family.predictors) <= set(large.family.predictors):
        return False
    if a.weights_name != b.weights_name or not _fixed_within(small, large):
        return False
    if not _series_within(a, b):
        return False
    sides = (name for name in SIDES if name in large.family.predictors)
    for name in sides:
        own = partial(a.side_matrix, name, a.rows)  # a constant, if the smaller has no formula
        if not _within(b, own, partial(b.side_matrix, name, b.rows)):
            return False
    return all(any(_block_within(a, own, b, other) for other in _blocks(b)) for own in _blocks(a))


def _series_within(a: Design, b: Design) -> bool:
    """us holds ar1 and cs, for the same subjects and times."""
    if a.series is None or b.series is None:
        return a.series is None
    inner, outer = a.series.residual, b.series.residual
    same_times = inner.kind == "cs" or inner.time == outer.time
    return (
        outer.kind in (inner.kind, "us") and same_times and set(inner.subject) == set(outer.subject)
    )


class _Block(NamedTuple):
    """Group effects that may correlate."""

    grouping: Grouping
    columns: slice


def _blocks(design: Design) -> Iterator[_Block]:
    start = 0
    for grouping in design.groupings:
        for size in grouping.block_sizes:
            yield _Block(grouping, slice(start, start + size))
            start += size


def _block_within(a: Design, inner: _Block, b: Design, outer: _Block) -> bool:
    """The inner levels may be finer, as (1 | g:f) is a special case of (0 + f | g)."""
    fine, coarse = inner.grouping.levels, outer.grouping.levels
    cells = cross(fine.codes, coarse.codes).first.size
    if cells > len(fine):
        return False
    parts = [
        p.codes
        for node, p in zip(fine.variables, fine.parts, strict=True)
        if node not in coarse.variables
    ]
    kinds = np.zeros(a.rows.length, np.intp)
    if cells > len(coarse):
        kinds = np.unique(parts, axis=1, return_inverse=True)[1].ravel()
        if kinds.max() >= outer.grouping.width:
            return False

    def own(chunk: slice) -> Floats:
        z = a.group_matrix(a.rows, chunk)[inner.columns]
        return np.vstack([z * (kinds[chunk] == kind) for kind in range(kinds.max() + 1)])

    return _within(b, own, lambda chunk: b.group_matrix(b.rows, chunk)[outer.columns])


def _fixed_within(small: Fitted, large: Fitted) -> bool:
    return _within(large.design, *_fixed_columns(small.design, large.design))


def _fixed_columns(a: Design, b: Design) -> tuple[Columns, Columns]:
    shift = a.rows.offset_or_zeros() - b.rows.offset_or_zeros()

    def own(chunk: slice) -> Floats:
        return np.vstack([a.fixed_matrix(a.rows, chunk), shift[chunk]])

    return own, partial(b.fixed_matrix, b.rows)


def _within(design: Design, inner: Columns, outer: Columns) -> bool:
    """Whether each inner column is a combination of the outer ones."""
    return _spanned(_joint_factor(design, inner, outer), len(outer(slice(0, 1))))


def _joint_factor(design: Design, inner: Columns, outer: Columns) -> Floats:
    chunks = design.chunks(0, design.rows.length)
    return triangular_factor(np.vstack([outer(chunk), inner(chunk)]) for chunk in chunks)


def _spanned(factor: Floats, outer: int) -> bool:
    spanning, own = np.hsplit(factor / (np.linalg.norm(factor, axis=0) + 1e-300), [outer])
    rest = own - spanning @ np.linalg.lstsq(spanning, own, rcond=1e-13)[0]
    return bool(np.abs(rest).max(initial=0) < 1e-9)
