"""The penalised system A + I, where A = Lambda' Z'WZ Lambda: factor, solve and invert.

A comes as a layout's entries. It need not be positive semi-definite, so long as A + I is. The
factor L is stored as pattern.py describes, and is left-looking (George and Liu 1981). The inverse M
follows Takahashi, Fagan and Chin (1973): below the diagonal, M[:, c] = -M L[:, c] / L[c, c], which
needs M only where L has entries.
"""

import math

import numpy as np

from ranef.algebra.blas import LEFT, LOWER, RIGHT, N, T, dpotrf, dpotri, dsymm, dsyrk, dtrsm
from ranef.algebra.pattern import Pattern
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import helper, kernel


@helper
def factorise(pattern: Pattern, entries: Floats, factor: Floats) -> float:
    """Write L over the zeros of `factor`. Returns log|A + I|, or NaN if it is not positive."""
    head, size, _, slots, starts, rows, row_starts, row_places, row_stops, heavy = pattern
    for entry in range(slots.size):
        factor[slots[entry]] = entries[entry]
    work, logdet = np.empty(head + size), 0.0
    for c in range(head + size):
        column = work if c < head else _tail_column(pattern, factor, c)
        if c < head:
            for place in range(starts[c], starts[c + 1]):
                column[rows[place]] = factor[place]
        column[c] += 1.0
        for item in range(row_starts[c], row_starts[c + 1]):
            multiplier = factor[row_places[item]]
            for place in range(row_places[item], row_stops[item]):
                column[rows[place]] -= multiplier * factor[place]
        if c < head:
            logdet, scale = logdet + math.log(column[c]), 1.0 / math.sqrt(column[c])
            for place in range(starts[c], starts[c + 1]):
                factor[place] = scale * column[rows[place]]
    tail = factor[rows.size :]
    if heavy.size:
        dsyrk((LOWER, N, size, heavy.size, -1.0, _panel(pattern, factor), size, 1.0, tail, size))
    if size and dpotrf((LOWER, size, tail, size)):
        return math.nan
    for c in range(size):
        logdet += 2 * math.log(tail[c * size + c])
    return logdet


@kernel
def solve(pattern: Pattern, factor: Floats, vectors: Floats) -> Floats:
    """inv(A + I) @ vectors, for an array of shape (q, r)."""
    head, size, order, _, starts, rows, _, _, _, _ = pattern
    count = vectors.shape[1]
    x, out = np.empty(vectors.shape), np.empty(vectors.shape)
    for c in range(head + size):
        for r in range(count):
            x[c, r] = vectors[order[c], r]
    for c in range(head):
        scale = 1.0 / factor[starts[c]]
        for r in range(count):
            x[c, r] = value = scale * x[c, r]
            for place in range(np.uint32(starts[c] + 1), starts[c + 1]):
                x[rows[place], r] -= factor[place] * value
    if size and count:
        for op in (T, N):
            dtrsm(
                (RIGHT, LOWER, op, N, count, size, 1.0, factor[rows.size :], size, x[head:], count)
            )
    for c in range(head + size - 1, -1, -1):
        first, last = (starts[c], starts[c + 1]) if c < head else (starts[0], starts[0])
        scale = 1.0 / factor[first] if c < head else 1.0
        for r in range(count):
            value = x[c, r]
            for place in range(np.uint32(first + 1), last):
                value -= factor[place] * x[rows[place], r]
            x[c, r] = out[order[c], r] = scale * value
    return out


@helper
def invert(pattern: Pattern, factor: Floats, inverse: Floats) -> Floats:
    """The entries of M wherever A has one. `inverse` is zeroed room of the factor's size.

    Columns are finished from last to first. Until then, a head column of `inverse` holds M L.
    """
    head, size, _, slots, starts, rows, row_starts, row_places, row_stops, _ = pattern
    _invert_tail(pattern, factor, inverse)
    work = np.empty(head + size)
    for c in range(head + size - 1, -1, -1):
        column = work if c < head else _tail_column(pattern, inverse, c)
        if c < head:
            diagonal = scale = 1.0 / factor[starts[c]]
            for place in range(np.uint32(starts[c] + 1), starts[c + 1]):
                column[rows[place]] = inverse[place] = -scale * inverse[place]
                diagonal -= factor[place] * inverse[place]
            column[c] = inverse[starts[c]] = scale * diagonal
        for item in range(row_starts[c], row_starts[c + 1]):
            own = row_places[item]
            multiplier, total = factor[own], column[c] * factor[own]
            for place in range(np.uint32(own + 1), row_stops[item]):
                entry = column[rows[place]]
                inverse[place] += entry * multiplier
                total += entry * factor[place]
            inverse[own] += total
    entries = np.empty(slots.size)
    for entry in range(slots.size):
        entries[entry] = inverse[slots[entry]]
    return entries


@helper
def _invert_tail(pattern: Pattern, factor: Floats, inverse: Floats) -> None:
    """M's tail, and its share of M L in the heavy columns."""
    head, size, _, _, starts, rows, _, _, _, heavy = pattern
    source, tail = factor[rows.size :], inverse[rows.size :]
    for c in range(size):
        for place in range(np.uint64(c * size + c), np.uint64(c * size + size)):
            tail[place] = source[place]
    if size:
        dpotri((LOWER, size, tail, size))
    if heavy.size:
        panel, out = _panel(pattern, factor), np.empty((heavy.size, size))
        dsymm((LEFT, LOWER, size, heavy.size, 1.0, tail, size, panel, size, 0.0, out, size))
        for number in range(heavy.size):
            for place in range(starts[heavy[number]], starts[heavy[number] + 1]):
                if rows[place] >= head:
                    inverse[place] = out[number, rows[place] - head]


@helper
def _tail_column(pattern: Pattern, storage: Floats, c: int) -> Floats:
    """A view in which [r] is row r of tail column c."""
    return storage[pattern.rows.size + (c - pattern.head) * pattern.tail - pattern.head :]


@helper
def _panel(pattern: Pattern, factor: Floats) -> Floats:
    """The tail rows of L's heavy columns, shape (heavy, tail)."""
    head, size, _, _, starts, rows, _, _, _, heavy = pattern
    panel = np.zeros((heavy.size, size))
    for number in range(heavy.size):
        for place in range(starts[heavy[number]], starts[heavy[number] + 1]):
            if rows[place] >= head:
                panel[number, rows[place] - head] = factor[place]
    return panel
