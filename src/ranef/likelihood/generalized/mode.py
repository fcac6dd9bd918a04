"""Find the likeliest group effects Lambda u, given the parameters, by Newton's method.

The mode minimises u'u - 2 l, where l sums the rows' log densities. Its Hessian is twice the
penalised system, with the observed weights W = -l''.
"""

import math
from typing import NamedTuple

import numpy as np

from ranef.algebra import levelwise, rowwise
from ranef.algebra.blas import N, T
from ranef.algebra.levelwise import Tables
from ranef.algebra.rowwise import Incidence
from ranef.algebra.solver import Factored, factorise
from ranef.families.evaluation import Rowwise, evaluate
from ranef.likelihood.generalized.model import Model
from ranef.runtime.arrays import EPSILON, Floats
from ranef.runtime.jit import kernel, summing
from ranef.runtime.threads import interruptibly

MAX_STEPS = 200


class Expansion(NamedTuple):
    """The log densities about some values of the predictors."""

    predictors: Floats
    terms: Floats
    """As `families.evaluation.evaluate` writes them."""
    zz: Floats
    """The entries of Z'WZ."""
    factorised: tuple[Floats, Factored] | None = None
    """A Lambda, and the factor of the system that it makes with `zz`."""

    @property
    def derivatives(self) -> Floats:
        """[k, j] is the derivative in predictor j, taken k more times in eta."""
        return self.terms[1:].reshape(3, *self.predictors.shape)


class Mode(NamedTuple):
    expansion: Expansion
    modes: Floats
    """u + step, shape (q, 1). All else is at u."""
    value: float
    """u'u - 2 l + log|Lambda' Z'WZ Lambda + I|."""
    rounding: float
    """The error in `value`."""
    step: Floats
    """The next Newton step. It changes no predictor that matters, but where a variance is near
    zero it can be all of the mode."""
    entries: Floats
    """Of Lambda' Z'WZ Lambda."""
    factor: Factored
    residual: Floats
    """Lambda' Z' l' - u, which is zero at the exact mode."""
    decrement: float


def find_mode(
    model: Model, root: Floats, fixed: Floats, near: Expansion | None, tolerance: float
) -> Mode | None:
    """Start where the expansion `near` puts the mode. None if no mode can be found."""
    tables, incidence = model.layout.tables, model.incidence
    modes = last = np.zeros((model.layout.size, 1))
    if near is not None and modes.size:
        modes = _expected_mode(model, root, fixed, near, modes)
    best = math.inf
    for _ in range(MAX_STEPS):
        predictors, terms = fixed.copy(), np.empty((1 + 3 * len(fixed), fixed.shape[1]))
        arguments = model.rowwise, incidence, tables, root, modes, predictors, terms
        value, size, score, zz = interruptibly(terms.size / 10, _expand, *arguments)
        rounding = 4 * EPSILON * size
        if not value < best + rounding:
            if modes is last:
                return None
            modes = (modes + last) / 2 if math.isfinite(best) else last
            continue
        found = _solve(model, root, zz, score, modes)
        if math.isnan(found.decrement):  # not concave here
            bowl = rowwise.weighted_entries(incidence, 1.0, np.maximum(-terms[1 + len(fixed)], 0))
            found = _solve(model, root, bowl, score, modes)
        elif found.decrement < tolerance + 100 * EPSILON * rounding:
            expansion = Expansion(predictors, terms, zz, (root, found.factor))
            return Mode(
                expansion, modes + found.step, value + found.factor.logdet, rounding, *found
            )
        best, last, modes = value, modes, modes + found.step
    return None


def expansion_at(model: Model, predictors: Floats) -> Expansion:
    terms = np.empty((1 + 3 * len(predictors), predictors.shape[1]))
    evaluate(model.rowwise, predictors, terms)
    zz = rowwise.weighted_entries(model.incidence, -1.0, terms[1 + len(predictors)])
    return Expansion(predictors, terms, zz)


def _expected_mode(
    model: Model, root: Floats, fixed: Floats, near: Expansion, zero: Floats
) -> Floats:
    """The mode if the log densities were quadratic."""
    score = _expected_score(model.incidence, near.terms, near.predictors, fixed)
    if near.factorised is None or near.factorised[0].tobytes() != root.tobytes():
        guess = _solve(model, root, near.zz, score, zero)
        return guess.step if math.isfinite(guess.decrement) else zero
    modes = np.empty_like(score)
    levelwise.transform(model.layout.tables, root, T, score, modes)
    near.factorised[1].solve(modes)
    return modes


class _Solution(NamedTuple):
    step: Floats
    entries: Floats
    factor: Factored
    residual: Floats
    decrement: float
    """NaN if the system is not positive definite."""


def _solve(model: Model, root: Floats, zz: Floats, score: Floats, modes: Floats) -> _Solution:
    entries, residual = _newton_system(model.layout.tables, root, zz, score, modes)
    factor, step = factorise(model.solver, entries, root), residual.copy()
    decrement = factor.solve_with_gram(step).item() if factor.positive else math.nan
    return _Solution(step, entries, factor, residual, decrement)


@kernel
def _newton_system(
    tables: Tables, root: Floats, zz: Floats, score: Floats, modes: Floats
) -> tuple[Floats, Floats]:
    residual = np.empty(modes.shape)
    levelwise.transform(tables, root, T, score, residual)
    for effect in range(len(modes)):
        residual[effect, 0] -= modes[effect, 0]
    return levelwise.congruence(tables, root, zz), residual


@kernel
def _expand(
    density: Rowwise,
    incidence: Incidence,
    tables: Tables,
    root: Floats,
    modes: Floats,
    predictors: Floats,
    terms: Floats,
) -> tuple[float, float, Floats, Floats]:
    """Add the effects to eta and fill `terms`.

    Returns u'u - 2 l, the size of the numbers that went into it, Z' l' and Z'WZ.
    """
    effects, bend = np.empty(modes.shape), terms[1 + len(predictors)]
    levelwise.transform(tables, root, N, modes, effects)
    rowwise.add_effects(incidence, effects, predictors[0])
    evaluate(density, predictors, terms)
    value, size = _penalised(terms[0], bend, predictors[0], modes)
    score = rowwise.totals(incidence, terms[1])
    return value, size, score, rowwise.weighted_entries(incidence, -1.0, bend)


@summing
def _penalised(densities: Floats, bend: Floats, eta: Floats, modes: Floats) -> tuple[float, float]:
    value = size = 0.0
    for row in range(eta.size):
        value -= 2 * densities[row]
        size += abs(densities[row]) + abs(bend[row]) * eta[row] * eta[row] + 10
    for effect in range(len(modes)):
        value += modes[effect, 0] * modes[effect, 0]
    return value, size + abs(value) * math.sqrt(eta.size)


@kernel
def _expected_score(incidence: Incidence, terms: Floats, old: Floats, new: Floats) -> Floats:
    """Z' l' at new predictors, to first order."""
    count, score = len(old), np.zeros(old.shape[1])
    for j in range(count):
        for row in range(score.size):
            score[row] += terms[1 + count + j, row] * (new[j, row] - old[j, row])
            score[row] += terms[1, row] if j == 0 else 0.0
    return rowwise.totals(incidence, score)
