"""Products with the matrix that one pair of a layout stands for, whose entries lie row after row.

Vectors have shape (q, LANES). Blocks have shape (k, cells, k'), as layout.py describes.
"""

from typing import NamedTuple, Self

import numpy as np

from ranef.algebra.layout import Layout, Pair
from ranef.runtime.arrays import Codes, Floats, Indices, Integers
from ranef.runtime.jit import lean_kernel
from ranef.runtime.lanes import add_multiple, dot, load, store


class Sparse(NamedTuple):
    first: int
    starts: Integers
    """Row first + r has the entries starts[r]:starts[r + 1]."""
    columns: Indices

    @classmethod
    def of(cls, layout: Layout, pair: Pair) -> Self:
        effects = pair.first.effects
        rows = np.arange(effects.start, effects.stop + 1, dtype=np.uint32)
        starts = pair.entries.start + layout.tables.rows[pair.entries].searchsorted(rows)
        return cls(effects.start, starts, layout.tables.columns)


@lean_kernel
def add_product(matrix: Sparse, entries: Floats, x: Floats, out: Floats) -> None:
    """out += A x."""
    first, starts, columns = matrix
    for row in range(starts.size - 1):
        total = load(out, first + row)
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total = add_multiple(total, entries[entry], load(x, columns[entry]))
        store(out, first + row, total)


@lean_kernel
def add_transposed_product(matrix: Sparse, entries: Floats, x: Floats, out: Floats) -> None:
    """out += A' x."""
    first, starts, columns = matrix
    for row in range(starts.size - 1):
        own = load(x, first + row)
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column = columns[entry]
            store(out, column, add_multiple(load(out, column), entries[entry], own))


@lean_kernel
def add_outer(rows: Indices, columns: Indices, left: Floats, right: Floats, out: Floats) -> None:
    """Add left right' + right left' at these places."""
    for entry in range(out.size):
        a, b = rows[entry], columns[entry]
        out[entry] += dot(load(left, a), load(right, b)) + dot(load(right, a), load(left, b))


@lean_kernel
def subtract_sandwiches(
    left: Floats, first: Codes, blocks: Floats, right: Floats, second: Codes, out: Floats
) -> None:
    """From each cell, take its block between the blocks of its first and its second level."""
    for a in range(len(left)):
        for b in range(len(left)):
            for c in range(len(right)):
                for d in range(len(right)):
                    for cell in range(first.size):
                        i, j = np.uint32(first[cell]), np.uint32(second[cell])
                        out[a, cell, d] -= left[a, i, b] * blocks[b, cell, c] * right[c, j, d]


@lean_kernel
def add_absorbed(middle: Floats, first: Codes, blocks: Floats, second: Codes, out: Floats) -> None:
    """To each second level, add B' middle B for the block B of each of its cells."""
    for a in range(len(middle)):
        for b in range(len(middle)):
            for c in range(len(out)):
                for d in range(len(out)):
                    for cell in range(first.size):
                        i, j = np.uint32(first[cell]), np.uint32(second[cell])
                        out[c, j, d] += blocks[a, cell, c] * middle[a, i, b] * blocks[b, cell, d]
