"""Made-up rows to predict: typical ones, with some columns set or varied."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ranef.design.design import Design, Rows
from ranef.design.frame import Frame
from ranef.design.groups import cross
from ranef.runtime.arrays import Codes, Floats, Integers
from ranef.table.columns import Column, as_factor, as_numbers, take
from ranef.table.factor import examples


@dataclass(frozen=True, eq=False)
class Scenario:
    design: Design
    columns: dict[str, Column]
    length: int

    @classmethod
    def typical(cls, design: Design, weights: Floats | None, cells: Codes | None = None) -> Self:
        """A row for each cell of fitted rows, or one for all: means, and the commonest levels."""
        cells = np.zeros(design.rows.length, np.int32) if cells is None else cells
        formula, sizes = design.formula, np.bincount(cells, weights)

        names = formula.inputs(groups=True)
        nodes = [
            *design.encoder.factors,
            *(node for own in design.groupings for node in own.levels.variables),
        ]
        labelling = {name for node in nodes for name in node.columns()}  # a mean may be no level
        columns: dict[str, Column] = {}
        for name in names + (formula.residual.columns() if formula.residual else []):
            column = design.rows.frame.columns[name]
            if name in labelling or design.is_factor(name):
                columns[name] = take(column, _commonest(cells, as_factor(column).codes, weights))
            else:
                columns[name] = (
                    np.bincount(cells, as_numbers(column) * (1 if weights is None else weights))
                    / sizes
                )
        return cls(design, columns, sizes.size)

    def take(self, rows: Integers) -> Self:
        columns = {name: take(own, rows) for name, own in self.columns.items()}
        return replace(self, columns=columns, length=rows.size)

    def repeated(self, count: int) -> Self:
        """Each row that many times in turn."""
        return self.take(np.arange(self.length).repeat(count))

    def set(self, columns: Mapping[str, Column]) -> Self:
        """Columns that are too short are repeated."""
        full = {
            name: take(own, np.arange(self.length) % _length(own)) for name, own in columns.items()
        }
        return replace(self, columns=self.columns | full)

    def rows(self, own: Collection[int] = ()) -> Rows:
        """With the effects of these groupings. Those of the others are zero."""
        frame, design = Frame(self.columns, np.ones(self.length, bool), {}), self.design
        others = tuple(number for number in range(len(design.groupings)) if number not in own)
        rows = design.encode(frame, True, bool(own), design.sides, None)
        return replace(rows, typical=others if own else ())


def _length(column: Column) -> int:
    return column.size if isinstance(column, np.ndarray) else column.codes.size


def _commonest(cells: Codes, codes: Codes, weights: Floats | None) -> Integers:
    """For each cell, a row with its commonest code."""
    pairs = cross(cells, codes)
    order = np.lexsort(np.array([-pairs.second, np.bincount(pairs.cells, weights), pairs.first]))
    lasts = np.flatnonzero(np.diff(pairs.first[order], append=-1))
    return examples(pairs.cells)[order[lasts]]
