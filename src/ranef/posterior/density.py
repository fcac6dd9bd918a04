"""The log density of the rows, the effects and the coefficients, with its gradient."""

import math
from typing import NamedTuple, Self

import numpy as np

from ranef.algebra import rowwise
from ranef.algebra.blas import dot
from ranef.algebra.rowwise import Incidence
from ranef.families.evaluation import Rowwise, evaluate
from ranef.posterior.distributions import log_prior
from ranef.runtime.arrays import Floats, Integers
from ranef.runtime.jit import lean, lean_kernel


class Density(NamedTuple):
    """The free coefficients are the mean's, which end x, and then those of the other predictors.

    The latter are given as numbers that equal them, or else as the log gaps between thresholds.
    """

    rowwise: Rowwise
    incidence: Incidence
    groups: Integers
    """As `Tables.groups`."""
    offset: Floats
    columns: Floats
    """Of all predictors, one after another."""
    spans: Integers
    """For each predictor: its first column, its first coefficient, and how many it has."""
    anchor: int
    """The threshold that is zero, or -1 if there are no thresholds."""
    to_priors: Floats
    """The priors are for to_priors @ (free coefficients, 1)."""
    priors: Floats
    """A `Prior.form` for each row of that."""


class Scratch(NamedTuple):
    predictors: Floats
    terms: Floats
    free: Floats
    """The free coefficients followed by 1, and the derivatives in them."""
    pulls: Floats

    @classmethod
    def of(cls, density: Density) -> Self:
        count, rows = len(density.spans), density.offset.size
        free = np.ones((2, density.to_priors.shape[1]))
        return cls(
            np.empty((count, rows)),
            np.empty((1 + count, rows)),
            free,
            np.empty(density.incidence.size),
        )


@lean_kernel
def log_density(
    density: Density,
    precision: Floats,
    x: Floats,
    numbers: Floats,
    scratch: Scratch,
    by_x: Floats,
    by_numbers: Floats,
) -> float:
    """Given inv(G), and without its determinant. Leaves the rows' predictors in `scratch`."""
    predictors, terms, both, pulls = scratch
    free, by_free, effects = both[0], both[1], density.incidence.size
    width = len(x) - effects
    for j in range(width):
        free[j] = x[effects + j, 0]
    fill_others(density.anchor, numbers, free[width:])
    total = _coefficient_priors(density.to_priors, density.priors, free, by_free)
    _predict(density, free, x, predictors)
    evaluate(density.rowwise, predictors, terms)
    for j in range(len(predictors)):
        first, start, count = density.spans[j, 0], density.spans[j, 1], density.spans[j, 2]
        for column in range(count):
            by_free[start + column] += dot(density.columns[first + column], terms[1 + j])
    for effect in range(effects):
        pulls[effect] = 0.0
    rowwise.add_totals(density.incidence, terms[1], pulls)
    for j in range(width):
        by_x[effects + j, 0] = by_free[j]
    total += _sum(terms[0]) + _effect_priors(density.groups, precision, x, pulls, by_x)
    return total + _chain_others(density.anchor, numbers, by_free[width:], by_numbers)


@lean
def _predict(density: Density, free: Floats, x: Floats, predictors: Floats) -> None:
    for j in range(len(predictors)):
        first, start, count = density.spans[j, 0], density.spans[j, 1], density.spans[j, 2]
        own = predictors[j]
        for row in range(own.size):
            own[row] = 0.0 if j else density.offset[row]
        for column in range(count):
            values, coefficient = density.columns[first + column], free[start + column]
            for row in range(own.size):
                own[row] += coefficient * values[row]
    rowwise.add_effects(density.incidence, x, predictors[0])


@lean_kernel
def fill_others(anchor: int, numbers: Floats, free: Floats) -> None:
    """The other predictors' free coefficients."""
    if anchor < 0:
        for j in range(numbers.size):
            free[j] = numbers[j]
        return
    free[anchor] = 0.0
    for j in range(anchor, numbers.size):
        free[j + 1] = free[j] + math.exp(numbers[j])
    for j in range(anchor - 1, -1, -1):
        free[j] = free[j + 1] - math.exp(numbers[j])


@lean
def _chain_others(anchor: int, numbers: Floats, by_free: Floats, by_numbers: Floats) -> float:
    """The chain rule for `fill_others`. Returns its log Jacobian."""
    if anchor < 0:
        for j in range(numbers.size):
            by_numbers[j] = by_free[j]
        return 0.0
    below = above = 0.0
    for j in range(anchor):
        below += by_free[j]
        by_numbers[j] = 1 - below * math.exp(numbers[j])
    for j in range(numbers.size - 1, anchor - 1, -1):
        above += by_free[j + 1]
        by_numbers[j] = 1 + above * math.exp(numbers[j])
    return _sum(numbers)


@lean
def _coefficient_priors(to_priors: Floats, priors: Floats, free: Floats, by_free: Floats) -> float:
    total = 0.0
    for j in range(free.size):
        by_free[j] = 0.0
    for i in range(len(priors)):
        value = 0.0
        for j in range(free.size):
            value += to_priors[i, j] * free[j]
        density, slope = log_prior(priors, i, value)
        total += density
        for j in range(free.size):
            by_free[j] += slope * to_priors[i, j]
    return total


@lean
def _effect_priors(
    groups: Integers, precision: Floats, x: Floats, pulls: Floats, by_x: Floats
) -> float:
    """-b' inv(G) b / 2 over all levels. by_x gets its gradient, plus the rows' pulls."""
    total = 0.0
    for effect in range(len(pulls)):
        by_x[effect, 0] = pulls[effect]
    for factor in range(len(groups)):
        first, levels = groups[factor, 0], groups[factor, 1]
        column, width = groups[factor, 2], groups[factor, 3]
        for a in range(width):
            for b in range(width):
                own, other = np.uint64(first + a * levels), np.uint64(first + b * levels)
                entry = precision[column + a, column + b]
                for level in range(np.uint64(levels)):
                    by_x[own + level, 0] -= entry * x[other + level, 0]
                    total -= entry * x[other + level, 0] * x[own + level, 0]
    return total / 2


@lean
def _sum(values: Floats) -> float:
    total = 0.0
    for i in range(values.size):
        total += values[i]
    return total
