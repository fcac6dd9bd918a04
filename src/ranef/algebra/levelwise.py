"""Kernels that treat every level of a factor alike, on the arrays that layout.py describes."""

from typing import NamedTuple

import numpy as np

from ranef.algebra.blas import N, T, add_block, gemm, part, product
from ranef.runtime.arrays import Codes, Floats, Indices, Integers
from ranef.runtime.jit import helper, kernel


class Tables(NamedTuple):
    """A layout, as kernels read it."""

    groups: Integers
    """For each factor: its first effect, levels, first column of a small matrix, and width."""
    pairs: Integers
    """For each pair of factors, own pairs first: the two factors, then its span of entries."""
    rows: Indices
    columns: Indices
    """Where each entry stands in the q x q matrix."""


@helper
def _stretch(flat: Floats, start: int, stop: int, rows: int) -> Floats:
    return flat[start:stop].reshape(rows, (stop - start) // rows)


@helper
def _of_factor(tables: Tables, factor: int, vectors: Floats) -> Floats:
    """A factor's part of the vectors, with a row for each of its columns."""
    effect, levels, _, width = tables.groups[factor]
    count = vectors.shape[1]
    return _stretch(
        vectors.reshape(vectors.size), effect * count, (effect + levels * width) * count, width
    )


@helper
def _own_block(tables: Tables, factor: int, small: Floats) -> Floats:
    column, width = tables.groups[factor, 2], tables.groups[factor, 3]
    return part(small, column, width, column, width)


@kernel
def transform(tables: Tables, small: Floats, op: int, vectors: Floats, out: Floats) -> None:
    """Write to `out` each level's effects times its factor's block of op(small)."""
    for factor in range(len(tables.groups)):
        own, source = _own_block(tables, factor, small), _of_factor(tables, factor, vectors)
        gemm(1.0, own, op, source, N, 0.0, _of_factor(tables, factor, out))


@helper
def add_level_products(
    tables: Tables, scale: float, left: Floats, right: Floats, small: Floats
) -> None:
    """Add scale times the sum of u v', over the levels' effects in the two sets of vectors."""
    for factor in range(len(tables.groups)):
        u, v = _of_factor(tables, factor, left), _of_factor(tables, factor, right)
        add_block(scale, product(u, N, v, T), small, tables.groups[factor, 2])


@kernel
def congruence(tables: Tables, small: Floats, entries: Floats) -> Floats:
    """The entries of small' A small."""
    out = np.empty(entries.size)
    for pair in range(len(tables.pairs)):
        first, second, start, stop = tables.pairs[pair]
        left, right = _own_block(tables, first, small), _own_block(tables, second, small)
        half = product(left, T, _stretch(entries, start, stop, len(left)), N)
        tall = _stretch(out, start, stop, (stop - start) // len(right))
        gemm(1.0, half.reshape(tall.shape), N, right, N, 0.0, tall)
    return out


@helper
def add_product_sums(tables: Tables, left: Floats, right: Floats, small: Floats) -> None:
    """Add the sum of the levels' diagonal blocks of A B, from the entries of symmetric A and B."""
    for pair in range(len(tables.pairs)):
        first, second, start, stop = tables.pairs[pair]
        rows = tables.groups[first, 3]
        a, b = _stretch(left, start, stop, rows), _stretch(right, start, stop, rows)
        add_block(1.0, product(a, N, b, T), small, tables.groups[first, 2])
        if first != second:
            rows = (stop - start) // tables.groups[second, 3]
            a, b = _stretch(left, start, stop, rows), _stretch(right, start, stop, rows)
            add_block(1.0, product(a, T, b, N), small, tables.groups[second, 2])


@kernel
def multiply(tables: Tables, entries: Floats, vectors: Floats) -> Floats:
    """A @ vectors. An entry between two factors stands for its mirror image too."""
    out, within = np.zeros(vectors.shape), tables.pairs[len(tables.groups) - 1, 3]
    for entry in range(entries.size):
        row, column, value = tables.rows[entry], tables.columns[entry], entries[entry]
        for r in range(vectors.shape[1]):
            out[row, r] += value * vectors[column, r]
            if entry >= within:
                out[column, r] += value * vectors[row, r]
    return out


@helper
def effects_of_column(tables: Tables, column: int) -> tuple[int, int]:
    """The first effect of the kind that a small matrix's column stands for, and their number."""
    factor = 0
    while column >= tables.groups[factor, 2] + tables.groups[factor, 3]:
        factor += 1
    levels = tables.groups[factor, 1]
    return tables.groups[factor, 0] + (column - tables.groups[factor, 2]) * levels, levels


@kernel
def add_products(codes: Codes, left: Floats, right: Floats, out: Floats) -> None:
    """Add each row's outer product to its cell: out[:, code, :] += left[:, row] right[:, row]'."""
    width = len(right)
    for a in range(len(left)):
        for start in range(0, width, 2):  # two at a time halves the trips to a distant cell
            b, following = np.uint32(start), np.uint32(start + 1)
            for row in range(codes.size):
                cell, value = np.uint32(codes[row]), left[a, row]
                out[a, cell, b] += value * right[b, row]
                if following < width:
                    out[a, cell, following] += value * right[following, row]
