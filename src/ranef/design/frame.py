"""The rows and columns of a table that a model uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ranef.errors import listing
from ranef.runtime.arrays import Floats, Mask
from ranef.table.columns import Column, gaps, take, with_gaps, zeros


class Tally(NamedTuple):
    rows: int
    """Of the table."""
    used: int
    places: int
    """The sum of the places of those left out, counted from 0, which tells sets of them apart."""
    dropped: dict[str, int]


@dataclass(frozen=True, eq=False)
class Frame:
    """Columns with no gaps but open ends, and where their rows stood in the user's table."""

    columns: dict[str, Column]
    used: Mask
    """One flag per row of the table."""
    dropped: dict[str, int]
    """How many rows were left out, by reason. A row can have several."""
    numbered: bool = True
    """False for a sample, whose rows' numbers would mean nothing to the user."""

    @classmethod
    def complete(
        cls,
        columns: Mapping[str, Column],
        length: int,
        weights: str | None,
        ends: Sequence[str] = (),
    ) -> Self:
        """Leave out each row with no weight or a gap in a column. Of `ends`, one may be open."""
        reasons = {f"{n!r} is missing": gaps(c) for n, c in columns.items() if n not in ends}
        if ends:
            columns = {n: with_gaps(c) if n in ends else c for n, c in columns.items()}
        if len(ends) > 1:
            reasons[f"{listing(ends)} are both missing"] = np.all(
                [gaps(columns[n]) for n in ends], 0
            )
        if weights is not None:
            reasons[f"the weight {weights!r} is zero"] = zeros(columns[weights])
        dropped = {
            reason: int(rows.sum()) for reason, rows in reasons.items() if np.count_nonzero(rows)
        }
        if not dropped:
            return cls(dict(columns), np.ones(length, bool), {})
        used = ~np.logical_or.reduce([reasons[reason] for reason in dropped])
        return cls({name: take(column, used) for name, column in columns.items()}, used, dropped)

    @property
    def length(self) -> int:
        return int(np.count_nonzero(self.used))

    @property
    def tally(self) -> Tally:
        return Tally(
            self.used.size, self.length, int(np.flatnonzero(~self.used).sum()), self.dropped
        )

    def place(self, rows: Mask) -> str:
        """Name the first of these rows as the user would count it, from 1."""
        if not self.numbered:
            return "some rows"
        number, others = np.flatnonzero(self.used)[rows.argmax()] + 1, np.count_nonzero(rows) - 1
        return f"row {number:,}" + (f" and {others:,} more" if others else "")

    def spread(self, values: Floats) -> Floats:
        """Lay values out along the table's rows (the last axis), NaN where a row is not used."""
        if values.shape[-1] == self.used.size:
            return values
        full = np.full((*values.shape[:-1], self.used.size), np.nan)
        full[..., self.used] = values
        return full
