"""Where the Cholesky factor of the penalised system has nonzeros.

The factor lives in one flat array: the head's columns, compressed, each with its diagonal first;
then the tail, a dense square. Columns and rows are numbered in order of elimination.
"""

from typing import NamedTuple

import numpy as np

from ranef.algebra.layout import Layout
from ranef.algebra.ordering import elimination_order
from ranef.runtime.arrays import Indices, Integers, Mask
from ranef.runtime.jit import kernel
from ranef.runtime.memory import require_memory

HEAVY_SHARE = 0.2
"""A head column that fills more than this share of the tail's rows goes through BLAS."""
MIN_PANEL_TAIL = 32
REMEDY = "Use fewer crossed factors, fewer slopes or a sample of the groups."


class Head(NamedTuple):
    """The head's nonzeros, by column and by row."""

    starts: Indices
    """Column c is the stretch starts[c]:starts[c + 1] of the factor."""
    rows: Indices
    row_starts: Indices
    """Row r has the items row_starts[r]:row_starts[r + 1] of the next two arrays."""
    row_places: Indices
    """Where each of a row's entries stands in the factor."""
    row_stops: Indices
    """Where that entry's column ends."""


class Panel(NamedTuple):
    """The tail rows of heavy head columns, as a dense array. Head's rows leave them out."""

    columns: int
    places: Integers
    """Where the entries stand in the factor."""
    cells: Integers
    """Where they stand in the flat (columns, tail) array."""


class Pattern:
    def __init__(self, layout: Layout) -> None:
        order, self.head_size = elimination_order(layout)
        self.tail_size = tail = layout.size - self.head_size
        self.order: Indices = order.astype(np.uint32)
        purpose = f"the {tail:,} x {tail:,} matrix that links the crossed groups"
        require_memory(3 * tail**2, purpose, REMEDY)

        position = np.empty(layout.size, np.uint32)
        position[order] = np.arange(layout.size, dtype=np.uint32)
        a, b = (position[effects] for effects in layout.coordinates)
        rows, columns = np.maximum(a, b), np.minimum(a, b)
        first, following = np.full(layout.size, -1), np.empty(rows.size, np.int64)
        _link_by_row(rows, first, following)

        parent, last_row = np.full((2, self.head_size), -1)
        counts, tail_counts = np.zeros((2, self.head_size), np.int64)
        _count(first, following, columns, parent, last_row, counts, tail_counts)
        starts = np.zeros(self.head_size + 1, np.int64)
        np.cumsum(counts + 1, out=starts[1:])
        self.head_length = length = int(starts[-1])
        purpose = f"the {length:,} links between groups"
        require_memory(np.inf if length >= 2**32 else 3 * tail**2 + 6 * length, purpose, REMEDY)

        heavy = tail_counts > (HEAVY_SHARE * tail if tail >= MIN_PANEL_TAIL else tail)
        below = length - self.head_size
        sizes = (length, layout.size + 1, below, below)
        self.head = Head(starts.astype(np.uint32), *(np.zeros(size, np.uint32) for size in sizes))
        self.slots: Integers = np.empty(rows.size, np.int64)
        """Where each of the layout's entries stands in the factor."""
        last_row[:] = -1
        _fill(first, following, columns, parent, last_row, heavy, starts, self.slots, *self.head)
        self.panel = self._panel(heavy, tail_counts) if heavy.any() else None
        self.tail_work = float(np.square(tail_counts[~heavy]).sum()) / 2
        """Multiplications that the other head columns spend on the tail."""

    def _panel(self, heavy: Mask, tail_counts: Integers) -> Panel:
        counts = tail_counts[heavy]
        column = np.repeat(np.arange(counts.size), counts)
        places = np.arange(column.size) + (self.head.starts[1:][heavy] - np.cumsum(counts))[column]
        cells = column * self.tail_size + self.head.rows[places] - self.head_size
        return Panel(counts.size, places, cells)


@kernel
def _link_by_row(rows: Indices, first: Integers, following: Integers) -> None:
    """Row r's entries become first[r], following[first[r]] and so on, until -1."""
    for entry in range(rows.size):
        following[entry] = first[rows[entry]]
        first[rows[entry]] = entry


@kernel
def _count(
    first: Integers,
    following: Integers,
    columns: Indices,
    parent: Integers,
    last_row: Integers,
    counts: Integers,
    tail_counts: Integers,
) -> None:
    """Build the head's elimination tree, and count each column's entries below the diagonal.

    A row of the factor holds the matrix row's entries and their ancestors (Liu 1990).
    """
    head = parent.size
    for row in range(first.size):
        entry = first[row]
        while entry >= 0:
            column = np.int64(columns[entry])
            while column < row and column < head and last_row[column] != row:
                last_row[column] = row
                counts[column] += 1
                tail_counts[column] += row >= head
                if parent[column] < 0:
                    parent[column] = row
                column = parent[column]
            entry = following[entry]


@kernel
def _fill(
    first: Integers,
    following: Integers,
    columns: Indices,
    parent: Integers,
    last_row: Integers,
    heavy: Mask,
    newest: Integers,
    slots: Integers,
    starts: Indices,
    rows: Indices,
    row_starts: Indices,
    row_places: Indices,
    row_stops: Indices,
) -> None:
    """Walk the tree as _count does, and record. newest[c] is the place of column c's last entry."""
    head, tail, item = parent.size, first.size - parent.size, 0
    for row in range(first.size):
        if row < head:
            rows[starts[row]] = row
        entry = first[row]
        while entry >= 0:
            column = own = np.int64(columns[entry])
            while column < row and column < head and last_row[column] != row:
                last_row[column] = row
                newest[column] += 1
                rows[newest[column]] = row
                if row < head or not heavy[column]:
                    row_places[item], row_stops[item] = newest[column], starts[column + 1]
                    item += 1
                column = parent[column]
            in_tail = rows.size + (own - head) * tail + row - head
            slots[entry] = newest[own] if own < head else in_tail
            entry = following[entry]
        row_starts[row + 1] = item
