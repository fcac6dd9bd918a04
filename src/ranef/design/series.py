"""Repeated measures: which rows are one subject's, and when they were taken."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ranef.algebra.series import Autoregressive, Correlation, Exchangeable, Unstructured
from ranef.design.expressions import Evaluator
from ranef.design.groups import Grouping, Levels, cross
from ranef.errors import DataError, listing
from ranef.formula.terms import Residual, term_name
from ranef.runtime.arrays import Codes, Floats
from ranef.table.columns import as_numbers
from ranef.table.factor import Factor

MAX_VISITS = 30


@dataclass(frozen=True, eq=False)
class Series:
    residual: Residual
    subjects: Levels
    correlation: Correlation
    """At a point that means nothing."""
    visits: Factor | None = None
    """For us, in order."""
    step: float = 1.0
    """For ar1, the distance in time at which rows correlate by rho."""

    @property
    def name(self) -> str:
        return term_name(self.subjects.variables)

    def visit_codes(self, evaluator: Evaluator) -> Codes:
        assert self.visits is not None
        assert self.residual.time is not None
        reason = "and the residual's variance is known only at"
        return evaluator.codes_among(self.residual.time, self.visits, reason)


def read_series(residual: Residual, evaluator: Evaluator, groupings: Sequence[Grouping]) -> Series:
    subjects = Levels.learn(residual.subject, evaluator)
    codes, name = subjects.codes, term_name(residual.subject)
    if len(subjects) == codes.size:
        raise DataError(
            f"{name!r} has a different value in every row, so no residuals can correlate. "
            "The subject goes after the bar, as in ar1(time | subject)."
        )
    for grouping in groupings:
        _check_grouping(residual, subjects, grouping)
    if residual.kind == "cs" or residual.time is None:
        return Series(
            residual, subjects, Exchangeable(np.zeros(1), codes, np.bincount(codes).astype(float))
        )
    visits = evaluator.factor(residual.time).without_unused()
    visits = visits.keep(visits.order(natural=True))
    cells = cross(codes, visits.codes).cells
    if (repeated := np.bincount(cells)[cells] > 1).any():
        raise DataError(
            f"A level of {name!r} has the same {str(residual.time)!r} more than once, in "
            f"{evaluator.frame.place(repeated)}. Keep one row for each time, or if ids repeat "
            f"between sites, write site:{name}."
        )
    if residual.kind == "us":
        return Series(residual, subjects, _unstructured(residual, codes, visits), visits)
    step, correlation = _autoregressive(codes, _times(residual, visits))
    return Series(residual, subjects, correlation, step=step)


def _check_grouping(residual: Residual, subjects: Levels, grouping: Grouping) -> None:
    name = term_name(residual.subject)
    cells = cross(subjects.codes, grouping.levels.codes).first.size
    if cells > len(subjects):
        raise DataError(
            f"{grouping.name!r} changes within a level of {name!r}. With a residual structure, "
            f"each subject must lie in one level of every group term. Make {grouping.name!r} a "
            "fixed factor, or add it to the subject."
        )
    repeats = residual.kind == "us" or (residual.kind == "cs" and "Intercept" in grouping.names)
    if repeats and cells == len(grouping.levels):
        raise DataError(
            f"{residual.kind} already describes how the rows of one {name!r} go together, so the "
            f"group term for {grouping.name!r} cannot be told from it. Keep one of the two."
        )


def _times(residual: Residual, visits: Factor) -> Floats:
    """Numbers as they are, and ordered categories by their place."""
    if np.isfinite(visits.values).all():
        return visits.values[visits.codes]
    if visits.kind == "date" and np.isfinite(visits.days[0]).all():
        return as_numbers(visits)
    if visits.kind == "text":
        raise DataError(
            f"ar1 needs the order of {listing(visits.labels)} in {str(residual.time)!r}. Give the "
            "times as numbers, or order them with the levels option."
        )
    return visits.codes.astype(float)


def _autoregressive(codes: Codes, times: Floats) -> tuple[float, Autoregressive]:
    """Its step is the shortest gap if all others are multiples of it, and else the median gap."""
    order, previous = np.lexsort((times, codes)), np.arange(codes.size)
    same = np.diff(codes[order]) == 0
    previous[order[1:][same]] = order[:-1][same]
    gaps = times - times[previous]
    step = float(gaps[gaps > 0].min())
    whole = bool(np.abs(gaps / step - np.rint(gaps / step)).max() < 1e-6)
    step = step if whole else float(np.median(gaps[gaps > 0]))
    gaps = np.rint(gaps / step) if whole else gaps / step
    return step, Autoregressive(np.zeros(1), order, previous, gaps, whole)


def _unstructured(residual: Residual, codes: Codes, visits: Factor) -> Unstructured:
    count, time = len(visits.levels), repr(str(residual.time))
    if count > MAX_VISITS:
        raise DataError(
            f"{time} has {count:,} different values, and us can have {MAX_VISITS}. Use the planned "
            "visit instead of the actual time, or use ar1."
        )
    masks, patterns = np.unique(
        np.bincount(codes, 2.0**visits.codes).astype(int), return_inverse=True
    )
    present = masks[:, None] >> np.arange(count) & 1 > 0
    if (together := present.T * np.bincount(patterns) @ present).min() < 2:
        pair = dict.fromkeys(visits.labels[j] for j in divmod(together.argmin(), count))
        raise DataError(
            f"Fewer than two subjects have {time} at {listing(list(pair))}, which is too few for "
            "us. Merge or drop a rare visit, or use ar1 or cs."
        )
    places = codes.astype(np.int64) * count + visits.codes
    return Unstructured(np.zeros(count * (count + 1) // 2 - 1), places, patterns, present)
