"""How group effects, and symmetric matrices over them such as Z'WZ, are laid out in arrays.

A factor with J levels has k effects per level. Three kinds of array occur:

- vectors, shape (q, r): r vectors over all q effects. A factor's rows form a (k, J, r) array.
- entries, flat: a sparse symmetric q x q matrix. A pair of factors has one k x k' block for each
  cell (pair of levels) in the data, and the blocks form a (k, cells, k') array.
- small matrices, shape (K, K), where K sums k over the factors. They are block diagonal, and act
  on each level alike.

With the level in the middle, whatever treats levels alike is one plain matrix product.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ranef.algebra.cone import Cone
from ranef.runtime.arrays import Codes, Floats, Indices
from ranef.runtime.jit import kernel


class Group(NamedTuple):
    levels: int
    width: int
    effects: slice
    """Its rows in an array of vectors."""
    columns: slice
    """Its rows in a small matrix."""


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

    @cached_property
    def coordinates(self) -> tuple[Indices, Indices]:
        """The row and the column of each entry."""
        rows, columns = np.empty((2, self.entry_count), np.uint32)
        for pair in self.pairs.values():
            shape = (pair.first.width, -1, pair.second.width)
            down = self.effects_of(pair.first, pair.first_levels)[:, :, None]
            across = self.effects_of(pair.second, pair.second_levels).T
            rows[pair.entries].reshape(shape)[:] = down
            columns[pair.entries].reshape(shape)[:] = across
        return rows, columns

    @cached_property
    def by_column(self) -> list[slice]:
        """For each row of a small matrix, the effects of that kind."""
        return [
            slice(start, start + group.levels)
            for group in self.groups
            for start in range(group.effects.start, group.effects.stop, group.levels)
        ]

    @staticmethod
    def effects_of(group: Group, levels: Codes) -> Codes:
        """The numbers of these levels' effects, shape (k, len(levels))."""
        starts = np.arange(group.effects.start, group.effects.stop, group.levels, dtype=np.int32)
        return starts[:, None] + levels

    def transform(self, small: Floats, vectors: Floats) -> Floats:
        """Multiply each level's effects by its factor's block of `small`."""
        out = np.empty(vectors.shape)
        for _, width, effects, columns in self.groups:
            flat = vectors[effects].reshape(width, -1)
            np.dot(small[columns, columns], flat, out[effects].reshape(width, -1))
        return out

    def level_products(self, vectors: Floats) -> Floats:
        """The small matrix sum of v v', over the levels' effects v in all the vectors."""
        out = np.zeros((self.width, self.width))
        for _, width, effects, columns in self.groups:
            flat = vectors[effects].reshape(width, -1)
            out[columns, columns] = flat.dot(flat.T)
        return out

    def directions(self, cone: Cone, vector: Floats) -> Floats:
        """Each of the cone's unit points, as a small matrix, times a vector; shape (q, m)."""
        out, by_column = np.zeros((self.size, cone.size)), self.by_column
        for number, (a, b) in enumerate(cone.entries):
            out[by_column[a], number] = vector[by_column[b], 0]
            out[by_column[b], number] = vector[by_column[a], 0]
        out /= cone.weights
        return out

    def level_sums(self, entries: Floats) -> Floats:
        """The small matrix that sums the levels' diagonal blocks."""
        out = np.zeros((self.width, self.width))
        for number, group in enumerate(self.groups):
            out[group.columns, group.columns] = self.pairs[number, number].blocks(entries).sum(1)
        return out

    def congruence(self, small: Floats, entries: Floats) -> Floats:
        """The entries of small' A small."""
        out = np.empty(entries.size)
        for first, second, _, _, span in self.pairs.values():
            half = small[first.columns, first.columns].T.dot(entries[span].reshape(first.width, -1))
            right = small[second.columns, second.columns]
            np.dot(half.reshape(-1, second.width), right, out[span].reshape(-1, second.width))
        return out

    def product_sums(self, left: Floats, right: Floats) -> Floats:
        """The level sums of A B, from the entries of two symmetric matrices."""
        out = np.zeros((self.width, self.width))
        for first, second, _, _, span in self.pairs.values():
            a, b = left[span], right[span]
            shape = (first.width, -1)
            out[first.columns, first.columns] += a.reshape(shape).dot(b.reshape(shape).T)
            if first is not second:
                shape = (-1, second.width)
                out[second.columns, second.columns] += a.reshape(shape).T.dot(b.reshape(shape))
        return out

    def multiply(self, entries: Floats, vectors: Floats) -> Floats:
        """A @ vectors."""
        out = np.zeros(vectors.shape)
        whole = sum(group.levels * group.width**2 for group in self.groups)
        _multiply(*self.coordinates, entries, whole, vectors, out)
        return out


@kernel
def _multiply(
    rows: Indices, columns: Indices, entries: Floats, whole: int, vectors: Floats, out: Floats
) -> None:
    """Entries from `whole` on, those between factors, stand for their mirror images too."""
    for entry in range(entries.size):
        row, column = rows[entry], columns[entry]
        for r in range(vectors.shape[1]):
            out[row, r] += entries[entry] * vectors[column, r]
        if entry >= whole:
            for r in range(vectors.shape[1]):
                out[column, r] += entries[entry] * vectors[row, r]


@kernel
def add_products(codes: Codes, left: Floats, right: Floats, out: Floats) -> None:
    """Add each row's outer product to its cell: out[:, code, :] += left[:, row] right[:, row]'."""
    for a in range(left.shape[0]):
        for row in range(codes.size):
            cell, value = np.uint32(codes[row]), left[a, row]
            for b in range(right.shape[0]):
                out[a, cell, b] += value * right[b, row]
