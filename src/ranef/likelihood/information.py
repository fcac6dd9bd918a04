"""A cheap estimate of a deviance's Hessian in the variances, for a scoring step.

This is average information (Gilmour, Thompson and Cullis 1995), but with w = Z' inv(V) residual
rescaled to have its expected moments. That changes nothing at an inner optimum, and far from it
gives the step that is exact for balanced data.
"""

from typing import NamedTuple

import numpy as np

from ranef.algebra import levelwise
from ranef.algebra.blas import N, T, inverse_cholesky, product
from ranef.algebra.cone import Cone, to_matrix, unrooted
from ranef.algebra.levelwise import Tables
from ranef.algebra.solver import Factored
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import kernel


class Moments(NamedTuple):
    """The level sums of w w', as points."""

    expected: Floats
    observed: Floats


def average_information(
    factor: Factored,
    tables: Tables,
    cone: Cone,
    zz: Floats,
    root: Floats,
    unroot: Floats,
    modes: Floats,
    moments: Moments,
) -> tuple[Floats, Floats]:
    """W' Z' inv(V) Z W, where column i of W is dG/di w; and inv(Lambda) W."""
    spherical, solved = information_sides(tables, cone, zz, root, unroot, modes, moments)
    factor.solve(solved)
    return product(spherical, T, solved, N), spherical


@kernel
def information_sides(
    tables: Tables,
    cone: Cone,
    zz: Floats,
    root: Floats,
    unroot: Floats,
    modes: Floats,
    moments: Moments,
) -> tuple[Floats, Floats]:
    """inv(Lambda) W and Lambda' Z'Z W. The information is the first' M the second."""
    expected, found = to_matrix(cone, moments.expected), to_matrix(cone, moments.observed)
    colour = product(expected, N, inverse_cholesky(expected), T)
    for a in range(cone.order):  # few levels leave w degenerate
        found[a, a] += 1e-12 * (found[a, a] + expected[a, a])
    match = product(colour, N, inverse_cholesky(found), N)
    w = np.empty(modes.shape)
    levelwise.transform(tables, product(match, N, unroot, N), N, modes, w)
    directions = np.zeros((len(w), cone.size))
    for i in range(cone.size):
        a, levels = levelwise.effects_of_column(tables, cone.rows[i])
        b, _ = levelwise.effects_of_column(tables, cone.columns[i])
        for level in range(levels):
            directions[a + level, i] = w[b + level, 0] / cone.weights[i]
            directions[b + level, i] = w[a + level, 0] / cone.weights[i]
    spread = levelwise.multiply(tables, zz, directions)
    right, spherical = np.empty(spread.shape), spread  # spread is read before it is reused
    levelwise.transform(tables, root, T, spread, right)
    levelwise.transform(tables, unroot, T, directions, spherical)
    return spherical, right


@kernel
def moments_of(
    tables: Tables, cone: Cone, unroot: Floats, traces: Floats, modes: Floats
) -> tuple[Floats, Floats]:
    """The fields of `Moments`, from the level sums of A M."""
    squares = np.zeros(unroot.shape)
    levelwise.add_level_products(tables, 1.0, modes, modes, squares)
    return unrooted(cone, unroot, traces), unrooted(cone, unroot, squares)
