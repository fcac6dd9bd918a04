"""Products with Z, row by row. Each row meets one level of each factor."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ranef.algebra.layout import Layout
from ranef.runtime.arrays import Codes, Floats, Indices, Integers
from ranef.runtime.jit import helper, kernel, lean


class Incidence(NamedTuple):
    """Z, as kernels read it."""

    z: Floats
    """The values that multiply each row's effects, shape (K, n)."""
    cells: Indices
    """Each row's cell in each of the layout's pairs. A factor's own pair has its levels."""
    effects: Integers
    """For each row of z: its factor, and its first effect."""
    products: Integers
    """For each two rows of z, taken once: those rows, their pair, their first entry, the distance
    from one cell's entry to the next, and the first entry of their mirror image."""
    size: int
    entry_count: int

    @classmethod
    def of(cls, layout: Layout, z: Floats, cells: Sequence[Codes]) -> Self:
        effects = [
            (number, first)
            for number, group in enumerate(layout.groups)
            for first in range(group.effects.start, group.effects.stop, group.levels)
        ]
        products = []
        for number, (first, second, levels, _, span) in enumerate(layout.pairs.values()):
            step, across = second.width, levels.size * second.width
            for a in range(first.width):
                for b in range(a + 1 if first is second else second.width):
                    own = span.start + a * across + b
                    mirror = span.start + b * across + a if first is second else own
                    columns = first.columns.start + a, second.columns.start + b
                    products.append((*columns, number, own, step, mirror))
        return cls(
            z,
            np.array(cells, np.uint32).reshape(len(cells), z.shape[1]),
            np.array(effects, np.int64).reshape(-1, 2),
            np.array(sorted(products), np.int64).reshape(-1, 6),
            layout.size,
            layout.entry_count,
        )


@kernel
def add_effects(incidence: Incidence, effects: Floats, out: Floats) -> None:
    """out += Z effects, for effects of shape (q, 1)."""
    z, cells = incidence.z, incidence.cells
    for column in range(len(z)):
        factor, first = incidence.effects[column, 0], np.uint64(incidence.effects[column, 1])
        for row in range(out.size):
            out[row] += z[column, row] * effects[first + cells[factor, row], 0]


@helper
def _scatter(cells: Indices, first: int, step: int, a: Floats, b: Floats, out: Floats) -> None:
    """out[first + step * cell] += a * b, for each row.

    Rows come in four strands, so that additions to one cell need not wait for each other.
    """
    strand = cells.size // 4
    for start in range(np.uint64(strand)):
        for lane in range(4):
            row = start + np.uint64(lane * strand)
            out[np.uint64(first + step * cells[row])] += a[row] * b[row]
    for rest in range(4 * strand, cells.size):
        out[first + step * cells[rest]] += a[rest] * b[rest]


@helper
def totals(incidence: Incidence, values: Floats) -> Floats:
    """Z' values, shape (q, 1)."""
    out = np.zeros(incidence.size)
    add_totals(incidence, values, out)
    return out.reshape(out.size, 1)


@lean
def add_totals(incidence: Incidence, values: Floats, out: Floats) -> None:
    """out += Z' values."""
    for column in range(len(incidence.z)):
        factor, first = incidence.effects[column, 0], incidence.effects[column, 1]
        _scatter(incidence.cells[factor], first, 1, incidence.z[column], values, out)


@kernel
def weighted_entries(incidence: Incidence, scale: float, weights: Floats) -> Floats:
    """The entries of scale Z' diag(weights) Z."""
    z, cells, out = incidence.z, incidence.cells, np.zeros(incidence.entry_count)
    weighted = np.empty(weights.size)
    for item in range(len(incidence.products)):
        a, b, pair, first, step, mirror = incidence.products[item]
        if not item or a != incidence.products[item - 1, 0]:
            for row in range(weights.size):
                weighted[row] = scale * weights[row] * z[a, row]
        _scatter(cells[pair], first, step, weighted, z[b], out)
        if mirror != first:
            for level in range(incidence.effects[a, 1] - incidence.effects[a - 1, 1]):
                out[mirror + step * level] = out[first + step * level]
    return out


@kernel
def quadratic_forms(incidence: Incidence, entries: Floats) -> Floats:
    """The diagonal of Z A Z', from the entries of a symmetric A."""
    z, cells, out = incidence.z, incidence.cells, np.zeros(incidence.z.shape[1])
    for item in range(len(incidence.products)):
        a, b, pair, first, step, _ = incidence.products[item]
        times = 1.0 if a == b else 2.0
        for row in range(out.size):
            entry = np.uint64(first + step * cells[pair, row])
            out[row] += times * entries[entry] * z[a, row] * z[b, row]
    return out


@kernel
def times_blocks(incidence: Incidence, entries: Floats) -> Floats:
    """Each row's z times the block of a symmetric A that its levels pick, in the shape of z."""
    z, cells, out = incidence.z, incidence.cells, np.zeros(incidence.z.shape)
    for item in range(len(incidence.products)):
        a, b, pair, first, step, _ = incidence.products[item]
        for row in range(z.shape[1]):
            entry = entries[np.uint64(first + step * cells[pair, row])]
            out[a, row] += entry * z[b, row]
            out[b, row] += entry * z[a, row] * (a != b)
    return out


@kernel
def weighted_totals(incidence: Incidence, weights: Floats, columns: Floats) -> Floats:
    """Z' diag(weights) columns', shape (q, len(columns))."""
    out, scaled = np.empty((incidence.size, len(columns))), np.empty(weights.size)
    for j in range(len(columns)):
        for row in range(weights.size):
            scaled[row] = weights[row] * columns[j, row]
        own = totals(incidence, scaled)
        for effect in range(incidence.size):
            out[effect, j] = own[effect, 0]
    return out
