"""The penalised system A + I, where A = Lambda' Z'WZ Lambda: factor, solve and invert.

A comes as a layout's entries. It need not be positive semi-definite, so long as A + I is. The
factor L is stored as pattern.py describes, and is left-looking (George and Liu 1981). The inverse M
follows Takahashi, Fagan and Chin (1973): below the diagonal, M[:, c] = -M L[:, c] / L[c, c], which
needs M only where L has entries.
"""

import math

import numpy as np

from ranef.algebra.blas import (
    LEFT,
    LOWER,
    RIGHT,
    N,
    T,
    dpotrf,
    dpotri,
    dsymm,
    dsyrk,
    dtrsm,
    product,
)
from ranef.algebra.pattern import Pattern
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import helper, kernel, lean, lean_kernel


@lean_kernel
def factorise(pattern: Pattern, entries: Floats, ridge: float, factor: Floats) -> float:
    """Write L over the zeros of `factor`. Returns log|A + ridge I|, or NaN if not positive."""
    head, size, _, slots, starts, rows, row_starts, row_places, row_stops, heavy = pattern
    for entry in range(slots.size):
        factor[slots[entry]] = entries[entry]
    logdet, pivots = 0.0, 1.0
    for c in range(head + size):
        column = _dense_column(head, size, rows.size, c)
        if c < head:
            for place in range(starts[c], starts[c + 1]):
                factor[column + rows[place]] = factor[place]
        factor[column + np.uint64(c)] += ridge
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
        _subtract_panel(pattern, factor)
    if size and dpotrf((LOWER, size, tail, size)):
        return math.nan
    for c in range(size):
        logdet += math.log(tail[c * size + c])
    return 2 * (logdet + math.log(pivots))


@lean
def solve_forward(pattern: Pattern, factor: Floats, x: Floats) -> None:
    """x <- inv(L) x, for x of shape (q, r). Row order[c] of x belongs to column c."""
    head, _, order, _, starts, rows, _, _, _, _ = pattern
    for c in range(head):
        own, scale = order[c], 1.0 / factor[starts[c]]
        for r in range(x.shape[1]):
            x[own, r] = value = scale * x[own, r]
            for place in range(np.uint32(starts[c] + 1), starts[c + 1]):
                x[order[rows[place]], r] -= factor[place] * value
    if pattern.tail:
        _solve_tail(pattern, factor, T, x)


@lean
def solve_backward(pattern: Pattern, factor: Floats, x: Floats) -> None:
    """x <- inv(L') x."""
    head, _, order, _, starts, rows, _, _, _, _ = pattern
    if pattern.tail:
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


@kernel
def whiten(pattern: Pattern, factor: Floats, x: Floats) -> None:
    """`solve_forward`, for Python."""
    solve_forward(pattern, factor, x)


@kernel
def solve_with_gram(pattern: Pattern, factor: Floats, x: Floats) -> Floats:
    """Likewise, and return x' inv(A + I) x."""
    solve_forward(pattern, factor, x)
    gram = product(x, T, x, N)
    solve_backward(pattern, factor, x)
    return gram


@helper
def _solve_tail(pattern: Pattern, factor: Floats, op: int, x: Floats) -> None:
    head, size, order, _, _, rows, _, _, _, _ = pattern
    count = x.shape[1]
    gathered = np.empty((size, count))
    for c in range(size):
        for r in range(count):
            gathered[c, r] = x[order[head + c], r]
    if count:
        dtrsm((RIGHT, LOWER, op, N, count, size, 1.0, factor[rows.size :], size, gathered, count))
    for c in range(size):
        for r in range(count):
            x[order[head + c], r] = gathered[c, r]


@kernel
def invert(pattern: Pattern, factor: Floats, inverse: Floats) -> Floats:
    """The entries of M wherever A has one. `inverse` is zeroed room of the factor's size."""
    size, source, tail = pattern.tail, factor[pattern.rows.size :], inverse[pattern.rows.size :]
    for c in range(size):
        for place in range(np.uint64(c * size + c), np.uint64(c * size + size)):
            tail[place] = source[place]
    if size:
        dpotri((LOWER, size, tail, size))
    entries = np.empty(pattern.slots.size)
    _sweep(pattern, factor, inverse, entries)
    return entries


@lean
def pull_back(
    pattern: Pattern, factor: Floats, left: Floats, right: Floats, room: Floats, entries: Floats
) -> None:
    """Write the derivative in A's entries of log|A + I| + 2 tr(left' L right).

    It is the symmetric M for which M L = diag(1 / L) + left right' wherever L has entries (Smith
    1995). `left` and `right` have shape (q, 2), and `room` has the factor's size.
    """
    head, size, order, _, starts, rows, _, _, _, _ = pattern
    for c in range(head):
        first, second = right[order[c], 0], right[order[c], 1]
        for place in range(starts[c], starts[c + 1]):
            own = order[rows[place]]
            room[place] = -left[own, 0] * first - left[own, 1] * second
    if size:
        source, tail = factor[rows.size :], room[rows.size :]
        for r in range(size):
            first = second = 0.0  # row r of L' left
            for c in range(r, size):
                first += source[r * size + c] * left[order[head + c], 0]
                second += source[r * size + c] * left[order[head + c], 1]
            for c in range(r + 1):
                own = order[head + c]
                entry = first * right[own, 0] + second * right[own, 1] + (r == c)
                tail[c * size + r] = tail[r * size + c] = entry
        dtrsm((LEFT, LOWER, T, N, size, size, 1.0, source, size, tail, size))
        dtrsm((RIGHT, LOWER, N, N, size, size, 1.0, source, size, tail, size))
    _sweep(pattern, factor, room, entries)


@lean
def _sweep(pattern: Pattern, factor: Floats, inverse: Floats, entries: Floats) -> None:
    """Extend M from the tail, finishing columns from last to first, and write its entries.

    Until then, a head column of `inverse` holds what is known of M L, less what M L is to be
    beyond diag(1 / L).
    """
    head, size, _, slots, starts, rows, row_starts, row_places, row_stops, heavy = pattern
    if heavy.size:
        _add_panel(pattern, factor, inverse)
    for c in range(head + size - 1, -1, -1):
        column = _dense_column(head, size, rows.size, c)
        if c < head:
            scale = 1.0 / factor[starts[c]]
            diagonal = scale - inverse[starts[c]]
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
    for entry in range(slots.size):
        entries[entry] = inverse[slots[entry]]


@helper
def _subtract_panel(pattern: Pattern, factor: Floats) -> None:
    """The heavy columns' share of the tail."""
    size, tail, panel = pattern.tail, factor[pattern.rows.size :], _panel(pattern, factor)
    dsyrk((LOWER, N, size, len(panel), -1.0, panel, size, 1.0, tail, size))


@helper
def _add_panel(pattern: Pattern, factor: Floats, inverse: Floats) -> None:
    """The tail's share of M L in the heavy columns."""
    head, size, _, _, starts, rows, _, _, _, heavy = pattern
    tail, panel, out = inverse[rows.size :], _panel(pattern, factor), np.empty((heavy.size, size))
    dsymm((LEFT, LOWER, size, heavy.size, 1.0, tail, size, panel, size, 0.0, out, size))
    for number in range(heavy.size):
        for place in range(starts[heavy[number]], starts[heavy[number] + 1]):
            if rows[place] >= head:
                inverse[place] += out[number, rows[place] - head]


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
