"""How group effects, and symmetric matrices over them such as Z'WZ, are laid out in arrays.

A factor with J levels has k effects per level. Three kinds of array occur:

- vectors, shape (q, r): r vectors over all q effects. A factor's rows form a (k, J, r) array.
- entries, flat: a sparse symmetric q x q matrix. A pair of factors has one k x k' block for each
  cell (pair of levels) in the data, and the blocks form a (k, cells, k') array.
- small matrices, shape (K, K), where K sums k over the factors. They are block diagonal, and act
  on each level alike.

With the level in the middle, whatever treats levels alike is one plain matrix product.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ranef.algebra.levelwise import Tables
from ranef.runtime.arrays import Codes, Floats, Integers


class Group(NamedTuple):
    levels: int
    width: int
    effects: slice
    """Its rows in an array of vectors."""
    columns: slice
    """Its rows in a small matrix."""

    def effects_of(self, levels: Codes) -> Codes:
        """The numbers of these levels' effects, shape (k, len(levels))."""
        starts = np.arange(self.effects.start, self.effects.stop, self.levels, dtype=np.int32)
        return starts[:, None] + levels


class Pair(NamedTuple):
    first: Group
    second: Group
    first_levels: Codes
    second_levels: Codes
    entries: slice

    def blocks(self, entries: Floats) -> Floats:
        return entries[self.entries].reshape(self.first.width, -1, self.second.width)


class Layout:
    """`cells` gives, for factors a < b, the two levels of each of their cells."""

    def __init__(
        self,
        levels: Sequence[int],
        widths: Sequence[int],
        cells: Mapping[tuple[int, int], tuple[Codes, Codes]],
    ) -> None:
        self.groups: list[Group] = []
        self.size = self.width = self.entry_count = 0
        for count, width in zip(levels, widths, strict=True):
            effects = slice(self.size, self.size + count * width)
            self.groups.append(Group(count, width, effects, slice(self.width, self.width + width)))
            self.size, self.width = effects.stop, self.width + width
        own = {(a, a): (np.arange(count, dtype=np.int32),) * 2 for a, count in enumerate(levels)}
        self.pairs: dict[tuple[int, int], Pair] = {}
        for (a, b), (first, second) in (own | dict(cells)).items():
            start = self.entry_count
            self.entry_count += first.size * widths[a] * widths[b]
            span = slice(start, self.entry_count)
            self.pairs[a, b] = Pair(self.groups[a], self.groups[b], first, second, span)
        self.tables = self._tables()

    @property
    def column_levels(self) -> Floats:
        """The number of levels behind each column of a small matrix."""
        return np.array([float(g.levels) for g in self.groups for _ in range(g.width)])

    def of_factors(self, numbers: Sequence[int]) -> Layout:
        """With just these, which come in rising order."""
        groups = [self.groups[number] for number in numbers]
        cells = {
            (numbers.index(a), numbers.index(b)): (pair.first_levels, pair.second_levels)
            for (a, b), pair in self.pairs.items()
            if a != b and a in numbers and b in numbers
        }
        return Layout([own.levels for own in groups], [own.width for own in groups], cells)

    def level_sums(self, entries: Floats) -> Floats:
        """The small matrix that sums the levels' diagonal blocks."""
        out = np.zeros((self.width, self.width))
        for number, group in enumerate(self.groups):
            blocks = self.pairs[number, number].blocks(entries)
            out[group.columns, group.columns] = np.einsum("ajb->ab", blocks)
        return out

    def dense_columns(self, entries: Floats, effects: Integers) -> Floats:
        """Those of the symmetric matrix, shape (q, len(effects))."""
        out, places = np.zeros((self.size, effects.size)), np.full(self.size, -1)
        places[effects] = np.arange(effects.size)
        for rows, columns in permutations([self.tables.rows, self.tables.columns]):
            own = places[columns] >= 0
            out[rows[own], places[columns[own]]] = entries[own]
        return out

    def _tables(self) -> Tables:
        rows, columns = np.empty(self.entry_count, np.uint32), np.empty(self.entry_count, np.uint32)
        for first, second, first_levels, second_levels, span in self.pairs.values():
            shape = (first.width, -1, second.width)
            rows[span].reshape(shape)[:] = first.effects_of(first_levels)[:, :, None]
            columns[span].reshape(shape)[:] = second.effects_of(second_levels).T
        groups = [(g.effects.start, g.levels, g.columns.start, g.width) for g in self.groups]
        pairs = [(*key, pair.entries.start, pair.entries.stop) for key, pair in self.pairs.items()]
        by_group, by_pair = (np.array(table, np.int64).reshape(-1, 4) for table in (groups, pairs))
        return Tables(by_group, by_pair, rows, columns)


def bordered(own: Layout, links: Collection[tuple[int, int]], width: int) -> Layout:
    """With the cells of these pairs of factors, and a last factor of one level that wide."""
    cells = {link: (own.pairs[link].first_levels, own.pairs[link].second_levels) for link in links}
    sizes = [(group.levels, group.width) for group in own.groups] + [(1, width)] * bool(width)
    for a, group in enumerate(own.groups if width else ()):
        levels = np.arange(group.levels, dtype=np.int32)
        cells[a, len(own.groups)] = levels, 0 * levels
    return Layout([levels for levels, _ in sizes], [count for _, count in sizes], cells)
