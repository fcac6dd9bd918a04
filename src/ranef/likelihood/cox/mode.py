"""Maximise the penalised partial likelihood, in the group effects Lambda u and the coefficients.

Risk sets link all levels, so the Hessian is dense. But a product with it takes one pass over the
rows, and it is close to the sparse one of a row-wise model. So Newton's steps come from conjugate
gradients, with that as the preconditioner.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ranef.algebra import system
from ranef.algebra.blas import N, T
from ranef.algebra.cone import Cone
from ranef.algebra.dense import cholesky, combine, invert_lower, project
from ranef.algebra.layout import Layout
from ranef.algebra.levelwise import congruence, transform
from ranef.algebra.pattern import Pattern
from ranef.algebra.risksets import Timeline
from ranef.algebra.rowwise import Incidence, add_effects, weighted_entries, weighted_totals
from ranef.likelihood.cox.intervals import Border
from ranef.likelihood.cox.partial import Cohort, Partial
from ranef.runtime.arrays import Floats
from ranef.runtime.progress import Progress

MAX_STEPS = 100
EXACT = 1e-10
"""The Newton decrement at which a mode counts as found."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Its parameters, theta, are u and then the coefficients."""

    cohort: Cohort
    x: Floats
    """Transposed, with the identity as its information at zero."""
    offset: Floats
    layout: Layout
    cone: Cone
    pattern: Pattern
    incidence: Incidence
    progress: Progress
    border: Border | None = None
    """If the effects are too many for a dense matrix."""

    @cached_property
    def timeline(self) -> Timeline:
        return self.cohort.sets.timeline()

    def each_level(self, small: Floats, op: int, vectors: Floats) -> Floats:
        out = np.empty(vectors.shape)
        transform(self.layout.tables, small, op, np.ascontiguousarray(vectors), out)
        return out

    def totals(self, columns: Floats) -> Floats:
        """Z' columns'."""
        if not self.layout.size:
            return np.empty((0, len(columns)))
        return weighted_totals(self.incidence, np.ones(columns.shape[1]), columns)

    def eta(self, root: Floats, theta: Floats) -> Floats:
        """[Z Lambda, X] theta."""
        size = self.layout.size
        out = combine(theta[size:], self.x)
        if size:
            add_effects(self.incidence, self.each_level(root, N, theta[:size, None]), out)
        return out

    def pull(self, root: Floats, rows: Floats) -> Floats:
        """[Z Lambda, X]' rows."""
        own = self.each_level(root, T, self.totals(rows[None]))[:, 0]
        return np.concatenate([own, project(self.x, rows)])


class Expansion:
    """The penalised Hessian in theta at some eta, with the sparse system that stands in for it."""

    def __init__(self, problem: Problem, root: Floats, partial: Partial) -> None:
        self.problem, self.root, self.partial = problem, root, partial
        self.information = partial.information(problem.x) + 1e-14 * np.eye(len(problem.x))
        self._whiten = invert_lower(cholesky(self.information))
        self.zz = weighted_entries(problem.incidence, 1.0, partial.expected)
        self.entries = congruence(problem.layout.tables, root, self.zz)
        self.factor = np.zeros(problem.pattern.length)
        self.logdet = system.factorise(problem.pattern, self.entries, 1.0, self.factor)
        self.sound = math.isfinite(self.logdet + self._whiten.sum())

    def solve(self, right: Floats, accuracy: float, free: bool = True) -> Floats:
        """To this relative accuracy. Unless the coefficients are `free`, they stay at zero."""
        problem, size = self.problem, self.problem.layout.size
        whiten = self._whiten * free
        if not size:
            return np.asarray(whiten.T @ (whiten @ right))
        from scipy.sparse.linalg import LinearOperator, cg

        def unwhitened(vector: Floats) -> Floats:
            return np.concatenate([vector[:size], vector[size:] @ whiten])

        def times(vector: Floats) -> Floats:
            eta = problem.eta(self.root, unwhitened(vector))
            out = problem.pull(self.root, self.partial.times(eta[None])[0])
            return np.concatenate([out[:size] + vector[:size], whiten @ out[size:]])

        def precondition(vector: Floats) -> Floats:
            out = vector.copy()
            system.solve(problem.pattern, self.factor, out[:size, None])
            return out

        matrix, guide = (
            LinearOperator((right.size,) * 2, f, dtype=float) for f in (times, precondition)
        )
        white = np.concatenate([right[:size], whiten @ right[size:]])
        return unwhitened(cg(matrix, white, rtol=accuracy, maxiter=500, M=guide)[0])


class Mode(NamedTuple):
    theta: Floats
    expansion: Expansion
    step: Floats
    """The next Newton step. It is long only where a coefficient is infinite."""
    decrement: float


def find_mode(problem: Problem, root: Floats, theta: Floats, tolerance: float) -> Mode | None:
    """Newton's method. It ends early where rounding hides any further gain."""
    size, best, least, length = problem.layout.size, None, math.inf, 1.0
    for _ in range(MAX_STEPS):
        problem.progress.step()
        partial = Partial(problem.cohort, problem.offset + problem.eta(root, theta))
        value = float(theta[:size] @ theta[:size]) - 2 * partial.loglik
        if value < least + 1e-12 * abs(value) and (own := Expansion(problem, root, partial)).sound:
            gradient = problem.pull(root, partial.scores)
            gradient[:size] -= theta[:size]
            step = own.solve(gradient, 0.003)
            best, least, length = Mode(theta, own, step, float(step @ gradient)), value, 2.0
        if best is None or not best.decrement > tolerance or length < 1e-6:
            break
        length /= 2
        theta = best.theta + length * best.step
    return best


def expected_mode(
    problem: Problem, root: Floats, beta: Floats, near: Partial, accuracy: float
) -> Floats:
    """theta with these coefficients, and the u that a quadratic about `near` gives."""
    part = near.eta - problem.offset - combine(beta, problem.x)
    pull = problem.pull(root, near.scores + near.times(part[None])[0])
    theta = Expansion(problem, root, near).solve(pull, accuracy, free=False)
    return np.concatenate([theta[: problem.layout.size], beta])
