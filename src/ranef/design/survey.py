"""A first pass over a table in parts, which keeps totals and just enough rows to fix the columns.

Those rows have every level, every cell of two groupings or of a term's factors, and each column's
extremes. A design that is built on them has the whole table's columns and layout.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ranef.design.design import read_columns
from ranef.design.encoder import Encoder
from ranef.design.expressions import transforms_in
from ranef.design.frame import Frame, Tally
from ranef.design.groups import Levels
from ranef.formula.syntax import Node
from ranef.formula.terms import Formula, Term
from ranef.runtime.arrays import Integers
from ranef.table.columns import as_factor, as_numbers
from ranef.table.dates import telling_dates
from ranef.table.factor import Factor, examples
from ranef.table.table import Table

FURTHER_ROWS = 2_000
FEW_VALUES = 12
"""A column of numbers with no more distinct values keeps them all."""


class Totals(NamedTuple):
    tally: Tally
    sums: dict[str, tuple[float, float]]
    """Of each column of numbers, and of its absolute values, over the rows used."""
    log_weights: float

    @classmethod
    def of(cls, frame: Frame, weights: str | None) -> Totals:
        numbers = {name: as_numbers(own) for name, own in frame.columns.items() if _is_measure(own)}
        sums = {name: (float(own.sum()), float(np.abs(own).sum())) for name, own in numbers.items()}
        with np.errstate(all="ignore"):  # bad weights are refused with the sample
            return cls(
                frame.tally,
                sums if frame.length else {},
                float(np.log(numbers.get(weights or "", 1.0)).sum()),
            )

    def then(self, later: Totals) -> Totals:
        a, b, none = self.tally, later.tally, (0.0, 0.0)
        places = a.places + b.places + a.rows * (b.rows - b.used)
        tally = Tally(
            a.rows + b.rows, a.used + b.used, places, dict(Counter(a.dropped) + Counter(b.dropped))
        )
        pairs = {
            name: (self.sums.get(name, none), later.sums.get(name, none))
            for name in self.sums | later.sums
        }
        sums = {name: (x[0] + y[0], x[1] + y[1]) for name, (x, y) in pairs.items()}
        return Totals(tally, sums, self.log_weights + later.log_weights)

    def agrees(self, other: Totals, names: Iterable[str]) -> bool:
        """In the counts of rows, and to rounding in the sums of these columns."""
        pairs = (
            (self.sums[name], other.sums[name])
            for name in names
            if name in self.sums and name in other.sums
        )
        return self.tally[:2] == other.tally[:2] and not any(
            np.abs(np.subtract(a, b)).max() > 1e-12 * a[1] for a, b in pairs
        )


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
    dates: Mapping[str, Sequence[str]] = {}
    """For columns of text, dates from the whole table that settle the order of day and month."""
    encoder: Encoder | None = None
    """Once the transforms are learned, the survey finds the levels of factors made from them."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.formula.columns(self.weights), *self.levels]))

    def frame(self, part: Any) -> Frame:
        table, columns = read_columns(
            self.formula, part, self.weights, self.levels, dates=self.dates
        )
        return Frame.complete(columns, table.length, self.weights)

    def telling_dates(self, part: Any) -> dict[str, list[str]]:
        """A part's share of `dates`."""
        columns = {name: Table(part).column(name) for name in self.names}
        return {
            name: telling_dates(own.labels)
            for name, own in columns.items()
            if isinstance(own, Factor) and own.kind == "text"
        }

    def survey(self, part: Any) -> Survey:
        frame = self.frame(part)
        sample = _with_wide_codes(part.take(np.flatnonzero(frame.used)[self._telling_rows(frame)]))
        return Survey(Totals.of(frame, self.weights), sample, len(sample))

    def merge(self, first: Survey, second: Survey) -> Survey:
        totals = first.totals.then(second.totals)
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
        encoder = self.encoder or Encoder(origins)
        found += [
            examples(Levels.learn(own, encoder.evaluator(frame)).codes)
            for own in set(self._cells(encoder, frame))
        ]
        return np.unique(np.concatenate(found))

    def _cells(self, encoder: Encoder, frame: Frame) -> Iterator[Term]:
        """The sets of variables whose every combination must be kept."""
        formula, evaluator = self.formula, encoder.evaluator(frame)

        def known(node: Node) -> bool:
            return all(call in encoder.transforms for call in transforms_in([node]))

        groups = [
            own
            for own in dict.fromkeys(bar.group for bar in formula.group_terms)
            if all(map(known, own))
        ]
        yield from (tuple(dict.fromkeys(a + b)) for a, b in combinations(groups, 2))
        yield from groups[:1] * (len(groups) == 1)
        nodes = filter(known, set(formula.variables(True, ())))
        factors = {node for node in nodes if isinstance(evaluator.variable(node), Factor)}
        terms = [*formula.fixed, *(term for bar in formula.group_terms for term in bar.terms)]
        yield from filter(None, (tuple(node for node in term if node in factors) for term in terms))


def _is_measure(column: Any) -> bool:
    return not isinstance(column, Factor) or column.measures


def _with_wide_codes(table: Any) -> Any:
    """A part's categories may fit in one byte when those of all parts do not."""
    fields = [
        own.with_type(pa.dictionary(pa.int32(), own.type.value_type))
        if pa.types.is_dictionary(own.type)
        else own
        for own in table.schema
    ]
    return table.cast(pa.schema(fields))
