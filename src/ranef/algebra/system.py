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


@kernel
def factorise(pattern: Pattern, entries: Floats, factor: Floats) -> float:
    """Write L over the zeros of `factor`. Returns log|A + I|, or NaN if it is not positive."""
    head, size, _, slots, starts, rows, row_starts, row_places, row_stops, heavy = pattern
    for entry in range(slots.size):
        factor[slots[entry]] = entries[entry]
    logdet, pivots = 0.0, 1.0
    for c in range(head + size):
        column = _dense_column(head, size, rows.size, c)
        if c < head:
            for place in range(starts[c], starts[c + 1]):
                factor[column + rows[place]] = factor[place]
        factor[column + np.uint64(c)] += 1.0
        for item in range(row_starts[c], row_starts[c + 1]):
            multiplier = factor[row_places[item]]
            for place in range(row_places[item], row_stops[item]):
                factor[column + rows[place]] -= multiplier * factor[place]
        if c < head:
            pivot = math.sqrt(factor[column + np.uint64(c)])
            for place in range(starts[c], starts[c + 1]):
                factor[place] = factor[column + rows[place]] * (1.0 / pivot)
            pivots *= pivot
            if not 1e-100 < pivots < 1e100:  # one logarithm serves many pivots
                logdet, pivots = logdet + math.log(pivots), 1.0
    tail = factor[rows.size :]
    if heavy.size:
        dsyrk((LOWER, N, size, heavy.size, -1.0, _panel(pattern, factor), size, 1.0, tail, size))
    if size and dpotrf((LOWER, size, tail, size)):
        return math.nan
    for c in range(size):
        logdet += math.log(tail[c * size + c])
    return 2 * (logdet + math.log(pivots))


@helper
def solve_forward(pattern: Pattern, factor: Floats, x: Floats) -> None:
    """x <- inv(L) x, for x of shape (q, r). Row order[c] of x belongs to column c."""
    head, _, order, _, starts, rows, _, _, _, _ = pattern
    for c in range(head):
        own, scale = order[c], 1.0 / factor[starts[c]]
        for r in range(x.shape[1]):
            x[own, r] = value = scale * x[own, r]
            for place in range(np.uint32(starts[c] + 1), starts[c + 1]):
                x[order[rows[place]], r] -= factor[place] * value
    _solve_tail(pattern, factor, T, x)


@helper
def solve_backward(pattern: Pattern, factor: Floats, x: Floats) -> None:
    """x <- inv(L') x."""
    head, _, order, _, starts, rows, _, _, _, _ = pattern
    _solve_tail(pattern, factor, N, x)
    for c in range(head - 1, -1, -1):
        own, scale = order[c], 1.0 / factor[starts[c]]
        for r in range(x.shape[1]):
            value = x[own, r]
            for place in range(np.uint32(starts[c] + 1), starts[c + 1]):
                value -= factor[place] * x[order[rows[place]], r]
            x[own, r] = scale * value


@kernel
def solve(pattern: Pattern, factor: Floats, x: Floats) -> None:
    """x <- inv(A + I) x."""
    solve_forward(pattern, factor, x)
    solve_backward(pattern, factor, x)


@helper
def _solve_tail(pattern: Pattern, factor: Floats, op: int, x: Floats) -> None:
    head, size, order, _, _, rows, _, _, _, _ = pattern
    count = x.shape[1]
    gathered = np.empty((size, count))
    for c in range(size):
        for r in range(count):
            gathered[c, r] = x[order[head + c], r]
    if size and count:
        dtrsm((RIGHT, LOWER, op, N, count, size, 1.0, factor[rows.size :], size, gathered, count))
    for c in range(size):
        for r in range(count):
            x[order[head + c], r] = gathered[c, r]


@kernel
def invert(pattern: Pattern, factor: Floats, inverse: Floats) -> Floats:
    """The entries of M wherever A has one. `inverse` is zeroed room of the factor's size.

    Columns are finished from last to first. Until then, a head column of `inverse` holds M L.
    """
    head, size, _, slots, starts, rows, row_starts, row_places, row_stops, _ = pattern
    _invert_tail(pattern, factor, inverse)
    for c in range(head + size - 1, -1, -1):
        column = _dense_column(head, size, rows.size, c)
        if c < head:
            diagonal = scale = 1.0 / factor[starts[c]]
            for place in range(np.uint32(starts[c] + 1), starts[c + 1]):
                inverse[column + rows[place]] = inverse[place] = -scale * inverse[place]
                diagonal -= factor[place] * inverse[place]
            inverse[column + np.uint64(c)] = inverse[starts[c]] = scale * diagonal
        for item in range(row_starts[c], row_starts[c + 1]):
            own = row_places[item]
            multiplier, total = factor[own], inverse[column + np.uint64(c)] * factor[own]
            for place in range(np.uint32(own + 1), row_stops[item]):
                entry = inverse[column + rows[place]]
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
def _dense_column(head: int, size: int, tail_start: int, c: int) -> np.uint64:
    """Where row 0 of column c would stand. A head column borrows the room after the tail."""
    return np.uint64(tail_start + (size * size if c < head else (c - head) * size - head))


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
