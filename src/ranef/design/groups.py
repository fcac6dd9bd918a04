"""Grouping factors: their levels, their columns, and how pairs of them meet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ranef.design.columns import EVERY_ROW, Columns
from ranef.design.encoder import Variables
from ranef.design.expressions import Evaluator
from ranef.formula.terms import GroupTerm, Term, term_name
from ranef.runtime.arrays import Codes, Floats, Integers
from ranef.runtime.jit import kernel
from ranef.table.factor import Factor


@dataclass(frozen=True, eq=False)
class Crossing:
    """The cells, or pairs of levels, that two factors form in the data."""

    cells: Codes
    """Each row's cell."""
    first: Codes
    second: Codes
    """Each cell's level of the two factors."""

    def find(self, first: Codes, second: Codes) -> Codes:
        """The cell of each pair of levels, or -1."""
        found = self._index.get_indexer(pd.Index(_pair_keys(first, second)))
        return np.where((first < 0) | (second < 0), -1, found).astype(np.int32)

    @cached_property
    def _index(self) -> pd.Index[int]:
        return pd.Index(_pair_keys(self.first, self.second))


def cross(first: Codes, second: Codes) -> Crossing:
    """Cells are numbered level by level of `first`."""
    cells, firsts, seconds = (np.empty(first.size, np.int32) for _ in range(3))
    count = _number_cells(first, second, cells, firsts, seconds)
    return Crossing(cells, firsts[:count].copy(), seconds[:count].copy())


@kernel
def _number_cells(first: Codes, second: Codes, cells: Codes, firsts: Codes, seconds: Codes) -> int:
    """Visit the rows of each level of `first` in turn, after a counting sort."""
    most = 0
    for row in range(first.size):
        most = max(most, first[row], second[row])
    ends, latest = np.zeros(most + 2, np.int64), np.zeros(most + 1, np.int64)
    for row in range(first.size):
        ends[first[row] + 1] += 1
    for level in range(most):
        ends[level + 1] += ends[level]
    rows, count = np.zeros(first.size, np.int64), 0
    for row in range(first.size):
        rows[ends[first[row]]] = row
        ends[first[row]] += 1
    for visited in rows:
        a, b = first[visited], second[visited]
        if latest[b] == 0 or firsts[latest[b] - 1] != a:
            firsts[count], seconds[count], count = a, b, count + 1
            latest[b] = count
        cells[visited] = latest[b] - 1
    return count


_KEY_BASE = 2_654_435_761  # above any code, and prime, so that keys spread over a hash table


def _pair_keys(first: Codes, second: Codes) -> Integers:
    return first.astype(np.int64) * _KEY_BASE + second


@dataclass(frozen=True, eq=False)
class Levels:
    """The combinations of one or more variables that occur in the fitted rows."""

    variables: Term
    parts: tuple[Factor, ...]
    steps: tuple[Crossing, ...]
    """Step i crosses the combinations of parts up to i with part i + 1."""

    @classmethod
    def learn(cls, variables: Term, evaluator: Evaluator) -> Levels:
        parts = [evaluator.factor(node).without_unused() for node in variables]
        steps: list[Crossing] = []
        for part in parts[1:]:
            steps.append(cross(steps[-1].cells if steps else parts[0].codes, part.codes))
        return cls(variables, tuple(parts), tuple(steps))

    @property
    def codes(self) -> Codes:
        return self.steps[-1].cells if self.steps else self.parts[0].codes

    def __len__(self) -> int:
        return self.steps[-1].first.size if self.steps else len(self.parts[0].levels)

    def repeated(self, rows: Integers) -> Levels:
        """For copies of the fitted rows. Every level must still occur."""
        parts = tuple(replace(own, codes=own.codes[rows]) for own in self.parts)
        steps = tuple(replace(own, cells=own.cells[rows]) for own in self.steps)
        return Levels(self.variables, parts, steps)

    def match(self, evaluator: Evaluator) -> Codes:
        """The level of each new row, or -1 for an unseen one."""
        new = [evaluator.factor(node) for node in self.variables]
        codes, *later = (a.positions_in(b)[a.codes] for a, b in zip(new, self.parts, strict=True))
        for step, part in zip(self.steps, later, strict=True):
            codes = step.find(codes, part)
        return codes

    @cached_property
    def listed(self) -> tuple[Integers, list[str]]:
        """The levels' codes in natural order, and their labels in that order."""
        codes: Codes = np.arange(len(self), dtype=np.int32)
        by_part: list[Codes] = []
        for step in reversed(self.steps):
            by_part.append(step.second[codes])
            codes = step.first[codes]
        columns = list(zip(self.parts, [*by_part, codes][::-1], strict=True))
        ranks = [np.argsort(part.order(natural=True))[own] for part, own in columns]
        order = np.lexsort(ranks[::-1])
        labels = [np.array(part.labels, object)[own[order]] for part, own in columns]
        return order, [":".join(pieces) for pieces in zip(*labels, strict=True)]


@dataclass(frozen=True, eq=False)
class Grouping:
    """One grouping factor with all its terms. Each level has `width` effects."""

    levels: Levels
    sources: tuple[GroupTerm, ...]
    columns: tuple[Columns, ...]
    """One for each source."""

    @property
    def name(self) -> str:
        return term_name(self.levels.variables)

    @cached_property
    def width(self) -> int:
        return sum(columns.width for columns in self.columns)

    @cached_property
    def names(self) -> list[str]:
        return [name for columns in self.columns for name in columns.names]

    @property
    def block_sizes(self) -> list[int]:
        """The sizes of the runs of effects that may correlate."""
        sizes = []
        for source, columns in zip(self.sources, self.columns, strict=True):
            sizes += [columns.width] if source.correlated else [1] * columns.width
        return sizes

    def fill(self, out: Floats, variables: Variables, rows: slice = EVERY_ROW) -> Floats:
        """Write these rows' columns into `out`, shape (width, n)."""
        start = 0
        for columns in self.columns:
            columns.fill(out[start:], variables, rows)
            start += columns.width
        return out


def by_grouping(terms: Sequence[GroupTerm]) -> list[list[GroupTerm]]:
    """Collect the terms of each grouping factor. a:b and b:a are the same factor."""
    collected: dict[frozenset[object], list[GroupTerm]] = {}
    for term in terms:
        collected.setdefault(frozenset(term.group), []).append(term)
    return list(collected.values())
