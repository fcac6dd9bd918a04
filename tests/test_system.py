"""The sparse factor, under each kind of ordering, against dense algebra."""

from itertools import combinations

import numpy as np
import pytest
from pytest import approx

from ranef.algebra import system
from ranef.algebra.layout import Layout
from ranef.algebra.pattern import find_pattern
from ranef.design.groups import cross
from ranef.runtime.jit import kernel


@kernel
def factor_and_invert(pattern, entries, factor, room):
    return system.factorise(pattern, entries, 1.0, factor), system.invert(pattern, factor, room)


def nested(random):
    inner = random.integers(200, size=900)
    return [inner, inner // 7, inner // 49], [2, 1, 2]


def fully_crossed(random):
    return list(np.divmod(np.arange(30 * 20), 20)), [2, 2]


def crossed_within_blocks(random):
    block = random.integers(120, size=3000)
    return [
        block * 4 + random.integers(4, size=3000),
        block * 3 + random.integers(3, size=3000),
        block,
    ], [1, 1, 1]


def neighbourhoods(random):
    first = random.integers(700, size=2500)
    return [
        first,
        (first // 2 + random.integers(6, size=2500)) % 350,
        random.integers(5, size=2500),
    ], [1, 2, 1]


def scattered(random):
    return [random.integers(600, size=2500), random.integers(500, size=2500)], [1, 1]


def build(structure, random):
    codes, widths = structure(random)
    codes = [np.unique(own, return_inverse=True)[1].astype(np.int32) for own in codes]
    met = {(a, b): cross(codes[a], codes[b]) for a, b in combinations(range(len(codes)), 2)}
    cells = {pair: (found.first, found.second) for pair, found in met.items()}
    layout = Layout([int(own.max()) + 1 for own in codes], widths, cells)
    z = np.zeros((codes[0].size, layout.size))
    for group, own in zip(layout.groups, codes, strict=True):
        z[np.arange(own.size), group.effects_of(own)] = random.normal(size=(group.width, own.size))
    return layout, z


@pytest.mark.parametrize(
    "structure", [nested, fully_crossed, crossed_within_blocks, neighbourhoods, scattered]
)
def test_factor_solve_and_inverse(structure):
    random = np.random.default_rng(1)
    layout, z = build(structure, random)
    matrix = z.T * random.uniform(-0.02, 1, len(z)) @ z  # a few weights are negative
    places, pattern = (layout.tables.rows, layout.tables.columns), find_pattern(layout)
    factor, room = np.zeros(pattern.length), np.zeros(pattern.length)
    logdet, inverse = factor_and_invert(pattern, matrix[places], factor, room)

    matrix += np.eye(layout.size)
    assert logdet == approx(np.linalg.slogdet(matrix)[1], rel=1e-12)
    assert np.abs(inverse - np.linalg.inv(matrix)[places]).max() < 1e-12
    right = random.normal(size=(layout.size, 3))
    system.solve(pattern, factor, solution := right.copy())
    assert np.abs(matrix @ solution - right).max() < 1e-10


@pytest.mark.parametrize("structure", [nested, crossed_within_blocks, neighbourhoods])
def test_local_structure_stays_sparse(structure):
    layout, _ = build(structure, np.random.default_rng(1))
    assert find_pattern(layout).length < 5 * layout.entry_count


def test_an_indefinite_system_has_no_determinant():
    layout, z = build(fully_crossed, np.random.default_rng(1))
    pattern = find_pattern(layout)
    entries = (-z.T @ z)[layout.tables.rows, layout.tables.columns]
    assert np.isnan(factor_and_invert(pattern, entries, *np.zeros((2, pattern.length)))[0])
