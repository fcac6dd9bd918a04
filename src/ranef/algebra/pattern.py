"""Where the Cholesky factor of the penalised system has nonzeros.

The factor lives in one flat array: the head's columns, compressed, each with its diagonal first;
then the tail, a dense square; then room for one dense column. Columns and rows are numbered in
order of elimination.
"""

from typing import NamedTuple

import numpy as np

from ranef.algebra.layout import Layout
from ranef.algebra.levelwise import Tables
from ranef.algebra.ordering import elimination_order
from ranef.runtime.arrays import Indices, Integers, Mask
from ranef.runtime.jit import kernel
from ranef.runtime.memory import require_memory

HEAVY_SHARE = 0.25
"""A head column that fills more than this share of the tail's rows goes through BLAS."""
MIN_PANEL_TAIL = 32


class Pattern(NamedTuple):
    head: int
    tail: int
    """The numbers of columns in each."""
    order: Indices
    """The effect that each column stands for."""
    slots: Integers
    """Where each of the layout's entries stands in the factor."""
    starts: Indices
    """Head column c is the stretch starts[c]:starts[c + 1] of the factor."""
    rows: Indices
    row_starts: Indices
    """Row r has the items row_starts[r]:row_starts[r + 1] of the next two arrays."""
    row_places: Indices
    """Where each of a row's entries in the head's columns stands in the factor."""
    row_stops: Indices
    """Where that entry's column ends."""
    heavy: Integers
    """The columns whose tail rows form a dense panel. The tail's rows leave them out."""

    @property
    def length(self) -> int:
        """The size of the flat array."""
        return self.rows.size + self.tail**2 + self.order.size

    @classmethod
    def dense(cls, size: int) -> Pattern:
        """All tail, for solves with a factor that LAPACK has made."""
        none, empty = np.zeros(0, np.uint32), np.zeros(0, np.int64)
        order, zeros = np.arange(size, dtype=np.uint32), np.zeros(size + 1, np.uint32)
        return cls(0, size, order, empty, zeros[:1], none, zeros, none, none, empty)


class _Tree(NamedTuple):
    """The matrix by rows, and the head's elimination tree."""

    first: Integers
    following: Integers
    """Row r's entries are first[r], following[first[r]] and so on, until -1."""
    columns: Integers
    parent: Integers
    last_row: Integers


def find_pattern(layout: Layout, ordering: tuple[Indices, int] | None = None) -> Pattern:
    """`ordering` is the layout's `elimination_order`, if that is known already."""
    order, head = ordering or elimination_order(layout)
    tail = layout.size - head
    purpose = f"the matrix that links {tail:,} crossed group effects"
    remedy = "Use fewer crossed factors or slopes, or the iterative solver where that is an option."
    require_memory(3 * tail**2, purpose, remedy)

    first, position, parent, last_row = np.full((4, layout.size), -1)
    following, columns = np.empty((2, layout.entry_count), np.int64)
    tree = _Tree(first, following, columns, parent[:head], last_row)
    starts, tail_counts = np.zeros((2, head + 1), np.int64)
    length = _count(layout.tables, order, position, tree, starts, tail_counts)
    require_memory(3 * tail**2 + 6 * length if length < 2**32 else np.inf, purpose, remedy)

    is_heavy = tail_counts > (HEAVY_SHARE * tail if tail >= MIN_PANEL_TAIL else tail)
    arrays = (np.zeros(size, np.uint32) for size in (length, layout.size + 1, length, length))
    rows, row_starts, row_places, row_stops = arrays
    by_column = starts.astype(np.uint32), rows
    by_row = row_starts, row_places, row_stops
    pattern = Pattern(
        head, tail, order, np.empty_like(columns), *by_column, *by_row, is_heavy.nonzero()[0]
    )
    _fill(tree, is_heavy, starts, pattern)
    return pattern


@kernel
def _count(
    tables: Tables,
    order: Indices,
    position: Integers,
    tree: _Tree,
    starts: Integers,
    tail_counts: Integers,
) -> int:
    """Build the tree, and count the entries of each head column. Returns the total.

    A row of the factor holds the matrix row's entries and their ancestors (Liu 1990).
    """
    first, following, columns, parent, last_row = tree
    for c in range(order.size):
        position[order[c]] = c
    for entry in range(columns.size):
        a, b = position[tables.rows[entry]], position[tables.columns[entry]]
        row, columns[entry] = (a, b) if a > b else (b, a)
        following[entry], first[row] = first[row], entry
    head = parent.size
    for row in range(first.size):
        entry = first[row]
        while entry >= 0:
            column = columns[entry]
            while column < row and column < head and last_row[column] != row:
                last_row[column] = row
                starts[column + 1] += 1
                tail_counts[column] += row >= head
                if parent[column] < 0:
                    parent[column] = row
                column = parent[column]
            entry = following[entry]
    for c in range(head):
        starts[c + 1] += starts[c] + 1
        last_row[c] = -1
    return int(starts[head])


@kernel
def _fill(tree: _Tree, is_heavy: Mask, newest: Integers, pattern: Pattern) -> None:
    """Walk the tree as _count does, and record. newest[c] is the place of column c's last entry."""
    first, following, columns, parent, last_row = tree
    head, tail, _, slots, starts, rows, row_starts, row_places, row_stops, _ = pattern
    item = 0
    for row in range(head + tail):
        if row < head:
            rows[starts[row]] = row
        entry = first[row]
        while entry >= 0:
            column = own = columns[entry]
            while column < row and column < head and last_row[column] != row:
                last_row[column] = row
                newest[column] += 1
                rows[newest[column]] = row
                if row < head or not is_heavy[column]:
                    row_places[item], row_stops[item] = newest[column], starts[column + 1]
                    item += 1
                column = parent[column]
            in_tail = rows.size + (own - head) * tail + row - head
            slots[entry] = newest[own] if own < head else in_tail
            entry = following[entry]
        row_starts[row + 1] = item
