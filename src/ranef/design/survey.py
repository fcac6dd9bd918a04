"""A first pass over a table in parts, which keeps totals and just enough rows to fix the columns.

Those rows have every level, every cell of two groupings or of a term's factors, and each column's
extremes. A design that is built on them has the whole table's columns and layout.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ranef.design.design import read_columns
from ranef.design.encoder import Encoder
from ranef.design.expressions import transforms_in
from ranef.design.frame import Frame, Tally
from ranef.design.groups import Levels
from ranef.formula.terms import Formula, Term
from ranef.runtime.arrays import Integers
from ranef.table.columns import as_factor, as_numbers
from ranef.table.factor import Factor, examples

FURTHER_ROWS = 2_000
FEW_VALUES = 12
"""A column of numbers with no more distinct values keeps them all."""


class Totals(NamedTuple):
    tally: Tally
    sums: dict[str, float]
    """Of each numeric column, over the rows used."""
    log_weights: float


class Survey(NamedTuple):
    totals: Totals
    sample: Any
    """An Arrow table."""
    thinned: int
    """Its length when it last had no spare rows."""


class Reading(NamedTuple):
    """How each part becomes a frame."""

    formula: Formula
    weights: str | None
    levels: Mapping[str, Sequence[object]]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.formula.columns(self.weights), *self.levels]))

    def frame(self, part: Any) -> Frame:
        table, columns = read_columns(self.formula, part, self.weights, self.levels)
        return Frame.complete(columns, table.length, self.weights)

    def survey(self, part: Any) -> Survey:
        frame = self.frame(part)
        numbers = {name: as_numbers(own) for name, own in frame.columns.items() if _is_measure(own)}
        sums = {name: float(own.sum()) for name, own in numbers.items()}
        with np.errstate(all="ignore"):  # bad weights are refused with the sample
            logs = float(np.log(numbers.get(self.weights or "", 1.0)).sum())
        sample = part.take(np.flatnonzero(frame.used)[self._telling_rows(frame)])
        return Survey(Totals(frame.tally, sums, logs), sample, len(sample))

    def merge(self, first: Survey, second: Survey) -> Survey:
        import pyarrow as pa

        (a, a_sums, a_logs), (b, b_sums, b_logs) = first.totals, second.totals
        tally = Tally(a.rows + b.rows, a.used + b.used, _added(a.dropped, b.dropped))
        totals = Totals(tally, _added(a_sums, b_sums), a_logs + b_logs)
        sample = pa.concat_tables([first.sample, second.sample], promote_options="permissive")
        merged = Survey(totals, sample, max(first.thinned, second.thinned))
        return self.thin(merged) if len(sample) > 2 * merged.thinned else merged

    def thin(self, survey: Survey) -> Survey:
        sample = survey.sample.take(self._telling_rows(self.frame(survey.sample)))
        return Survey(survey.totals, sample, len(sample))

    def _telling_rows(self, frame: Frame) -> Integers:
        if not frame.length:
            return np.empty(0, np.int64)
        found = [np.linspace(0, frame.length - 1, FURTHER_ROWS).astype(np.int64)]
        for column in frame.columns.values():
            if not _is_measure(column):
                found.append(examples(as_factor(column).codes))
                continue
            values = np.nan_to_num(as_numbers(column))
            found.append(np.array([values.argmin(), values.argmax()]))
            if np.unique(values[found[0]]).size <= FEW_VALUES:
                found.append(examples(as_factor(values).codes)[: FEW_VALUES + 1])
        origins = dict.fromkeys(Encoder.of(frame, self.formula.columns(None)).origins, 0.0)
        encoder = Encoder(origins)
        found += [
            examples(Levels.learn(own, encoder.evaluator(frame)).codes)
            for own in set(self._cells(encoder, frame))
        ]
        return np.unique(np.concatenate(found))

    def _cells(self, encoder: Encoder, frame: Frame) -> Iterator[Term]:
        """The sets of variables whose every combination must be kept."""
        formula, evaluator = self.formula, encoder.evaluator(frame)
        groups = list(dict.fromkeys(bar.group for bar in formula.group_terms))
        yield from (tuple(dict.fromkeys(a + b)) for a, b in combinations(groups, 2))
        yield from groups[:1] * (len(groups) == 1)
        plain = (
            node for node in set(formula.variables(True, ())) if not any(transforms_in([node]))
        )
        factors = {node for node in plain if isinstance(evaluator.variable(node), Factor)}
        terms = [*formula.fixed, *(term for bar in formula.group_terms for term in bar.terms)]
        yield from filter(None, (tuple(node for node in term if node in factors) for term in terms))


def _is_measure(column: Any) -> bool:
    return not isinstance(column, Factor) or column.measures


def _added(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    total = Counter(first)
    total.update(second)
    return dict(total)
