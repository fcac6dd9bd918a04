"""Kernels for the sparse head of a Cholesky factor L, stored as pattern.py describes.

The factor is left-looking (George and Liu 1981). The inverse M follows Takahashi, Fagan and Chin
(1973): below the diagonal, M[:, c] = -M L[:, c] / L[c, c], which needs M only where L has entries.
"""

import math

import numpy as np

from ranef.runtime.arrays import Floats, Indices
from ranef.runtime.jit import kernel


@kernel
def factor_columns(
    starts: Indices,
    rows: Indices,
    row_starts: Indices,
    row_places: Indices,
    row_stops: Indices,
    factor: Floats,
    work: Floats,
    first: int,
    last: int,
    stride: int,
) -> None:
    """Subtract L[c:, :c] L[c, :c]' from columns c of A + I, and finish those of the head."""
    head = starts.size - 1
    for c in range(first, last, stride):
        if c < head:
            column = work
            for place in range(starts[c], starts[c + 1]):
                column[rows[place]] = factor[place]
        else:
            column = factor[rows.size + (c - head) * (work.size - head) - head :]
        column[c] += 1.0
        for item in range(row_starts[c], row_starts[c + 1]):
            multiplier = factor[row_places[item]]
            for place in range(row_places[item], row_stops[item]):
                column[rows[place]] -= multiplier * factor[place]
        if c < head:
            scale = 1.0 / math.sqrt(column[c])
            for place in range(starts[c], starts[c + 1]):
                factor[place] = scale * column[rows[place]]


@kernel
def invert_columns(
    starts: Indices,
    rows: Indices,
    row_starts: Indices,
    row_places: Indices,
    row_stops: Indices,
    factor: Floats,
    inverse: Floats,
    work: Floats,
    first: int,
    last: int,
    low: int,
    high: int,
) -> None:
    """Finish columns c of M, from last to first, and add their part of M L to earlier columns.

    Until it is finished, a head column of `inverse` holds M L. Only the earlier columns that end
    within (low, high] are served, so that threads never write to the same place.
    """
    head = starts.size - 1
    for c in range(last - 1, first - 1, -1):
        if c < head:
            column, scale = work, 1.0 / factor[starts[c]]
            diagonal = scale
            for place in range(starts[c] + 1, starts[c + 1]):
                column[rows[place]] = inverse[place] = -scale * inverse[place]
                diagonal -= factor[place] * inverse[place]
            column[c] = inverse[starts[c]] = scale * diagonal
        else:
            column = inverse[rows.size + (c - head) * (work.size - head) - head :]
        for item in range(row_starts[c], row_starts[c + 1]):
            own, stop = row_places[item], row_stops[item]
            if low < stop <= high:
                multiplier = factor[own]
                total = column[c] * multiplier
                for place in range(np.uint32(own + 1), stop):
                    entry = column[rows[place]]
                    inverse[place] += entry * multiplier
                    total += entry * factor[place]
                inverse[own] += total


@kernel
def solve_forward(
    starts: Indices, rows: Indices, order: Indices, factor: Floats, x: Floats
) -> None:
    """The head's steps of x <- inv(L) x. Row order[c] of x belongs to column c."""
    for c in range(starts.size - 1):
        own, scale = order[c], 1.0 / factor[starts[c]]
        for r in range(x.shape[1]):
            x[own, r] *= scale
        for place in range(starts[c] + 1, starts[c + 1]):
            other, entry = order[rows[place]], factor[place]
            for r in range(x.shape[1]):
                x[other, r] -= entry * x[own, r]


@kernel
def solve_backward(
    starts: Indices, rows: Indices, order: Indices, factor: Floats, x: Floats
) -> None:
    """The head's steps of x <- inv(L') x."""
    for c in range(starts.size - 2, -1, -1):
        own, scale = order[c], 1.0 / factor[starts[c]]
        for place in range(starts[c] + 1, starts[c + 1]):
            other, entry = order[rows[place]], factor[place]
            for r in range(x.shape[1]):
                x[own, r] -= entry * x[other, r]
        for r in range(x.shape[1]):
            x[own, r] *= scale
