"""A Cox model's deviance at a covariance matrix G (Ripatti and Palmgren 2000).

The coefficients and the group effects together maximise the penalised partial likelihood, and the
effects are integrated out by Laplace's method. Risk sets link all levels, so the system is dense.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ranef.algebra.blas import N, T
from ranef.algebra.cone import Cone, roots, to_matrix, to_point
from ranef.algebra.dense import combine, made_positive, project, times
from ranef.algebra.layout import Layout
from ranef.algebra.levelwise import transform
from ranef.algebra.pattern import Pattern
from ranef.algebra.risksets import Timeline
from ranef.algebra.rowwise import Incidence, add_effects, weighted_totals
from ranef.likelihood.cox.partial import Cohort, Partial
from ranef.likelihood.information import Moments, average_information
from ranef.runtime.arrays import Floats
from ranef.runtime.progress import Progress

MAX_STEPS = 100
EXACT = 1e-10
"""The Newton decrement at which a mode counts as found."""


@dataclass(frozen=True, eq=False)
class Problem:
    cohort: Cohort
    x: Floats
    """Transposed, with the identity as its information at zero."""
    offset: Floats
    layout: Layout
    cone: Cone
    incidence: Incidence
    progress: Progress

    @cached_property
    def timeline(self) -> Timeline:
        return self.cohort.sets.timeline()

    def each_level(self, small: Floats, op: int, vectors: Floats) -> Floats:
        out = np.empty(vectors.shape)
        transform(self.layout.tables, small, op, np.ascontiguousarray(vectors), out)
        return out

    def totals(self, columns: Floats) -> Floats:
        """Z' columns'."""
        return weighted_totals(self.incidence, np.ones(columns.shape[1]), columns)

    def eta(self, root: Floats, theta: Floats) -> Floats:
        """Without the offset. theta is u, then the coefficients."""
        size = self.layout.size
        out = combine(theta[size:], self.x)
        if size:
            add_effects(self.incidence, self.each_level(root, N, theta[:size, None]), out)
        return out


class Hessian(NamedTuple):
    """Minus the partial likelihood's, in the group effects and the coefficients."""

    groups: Floats
    mixed: Floats
    fixed: Floats

    @classmethod
    def at(cls, problem: Problem, partial: Partial) -> "Hessian":
        fixed = partial.information(problem.x)
        if not problem.layout.size:
            return cls(np.empty((0, 0)), np.empty((0, len(fixed))), fixed)
        half = partial.half_information(problem.timeline, problem.incidence)
        return cls(half + half.T, problem.totals(partial.times(problem.x)), fixed)


class System(NamedTuple):
    """The penalised Hessian in theta."""

    entries: Floats
    """Lambda' Z'HZ Lambda."""
    factor: Floats

    @classmethod
    def of(cls, problem: Problem, root: Floats, hessian: Hessian) -> "System | None":
        size, count = hessian.mixed.shape
        joint, entries = np.empty((size + count,) * 2), hessian.groups
        joint[size:, size:] = hessian.fixed + 1e-14 * np.eye(count)
        if size:
            entries = problem.each_level(root, T, problem.each_level(root, T, entries).T)
            joint[:size, :size], joint[:size, size:] = (
                entries,
                problem.each_level(root, T, hessian.mixed),
            )
            joint[np.arange(size), np.arange(size)] += 1
        factor, failure = lapack.dpotrf(joint.T, lower=1, overwrite_a=1)
        return None if failure else cls(entries, factor)

    def solve(self, right: Floats) -> Floats:
        """With fewer rows than theta, `right` is solved for in u alone."""
        factor = self.factor[: len(right), : len(right)]
        return np.asarray(lapack.dpotrs(factor, right, lower=1)[0]) if right.size else right


class Mode(NamedTuple):
    theta: Floats
    partial: Partial
    hessian: Hessian
    system: System
    step: Floats
    """The next Newton step. It is long only where a coefficient is infinite."""
    decrement: float


def find_mode(problem: Problem, root: Floats, theta: Floats, tolerance: float) -> Mode | None:
    """Newton's method. It ends early where rounding hides any further gain."""
    size, best, least, length = problem.layout.size, None, math.inf, 1.0
    for _ in range(MAX_STEPS):
        problem.progress.step()
        with np.errstate(all="ignore"):
            partial = Partial(problem.cohort, problem.offset + problem.eta(root, theta))
            u = theta[:size]
            value, system = float(u @ u) - 2 * partial.loglik, None
            if value < least + 1e-12 * abs(value):
                system = System.of(problem, root, hessian := Hessian.at(problem, partial))
        if system is not None and np.isfinite(system.factor.diagonal().sum()):
            pull = problem.each_level(root, T, problem.totals(partial.scores[None]))[:, 0]
            gradient = np.concatenate([pull - u, project(problem.x, partial.scores)])
            step = system.solve(gradient)
            best = Mode(theta, partial, hessian, system, step, float(step @ gradient))
            least, length = value, 2.0
        if best is None or best.decrement < tolerance or length < 1e-6:
            break
        length /= 2
        theta = best.theta + length * best.step
    return best


def expected_mode(
    problem: Problem, root: Floats, beta: Floats, near: Partial, hessian: Hessian
) -> Floats:
    """theta with these coefficients, and the u that a quadratic about `near` gives."""
    size = problem.layout.size
    if not size or (system := System.of(problem, root, hessian)) is None:
        return np.concatenate([np.zeros(size), beta])
    part = near.eta - problem.offset - combine(beta, problem.x)
    pull = problem.each_level(root, T, problem.totals(near.scores + near.times(part[None])))
    return np.concatenate([system.solve(pull[:, 0]), beta])


class Penalised:
    """-2 times the integrated partial log-likelihood."""

    precision = 1e-9

    def __init__(self, problem: Problem, point: Floats, mode: Mode) -> None:
        self.problem, self.point, self.mode, size = problem, point, mode, problem.layout.size
        self.variances, self.root, self.unroot = roots(problem.cone, point)
        self.factor = np.asfortranarray(mode.system.factor[:size, :size])
        self.modes = (mode.theta + mode.step)[:size, None]
        logdet = 2 * float(np.log(self.factor.diagonal()).sum())
        self.value = logdet + float(mode.theta[:size] @ mode.theta[:size]) - 2 * mode.partial.loglik
        self.noise = 1e-13 * abs(self.value) + math.sqrt(max(mode.decrement, 0))

    @cached_property
    def inverse(self) -> Floats:
        """M, the inverse of Lambda' Z'HZ Lambda + I."""
        lower = lapack.dpotri(self.factor, lower=1)[0] if self.factor.size else self.factor
        return np.asarray(lower.T + np.tril(lower, -1))

    @cached_property
    def moments(self) -> Moments:
        """The level sums of (Lambda' Z'HZ Lambda) M and of u u', without the Lambdas."""
        problem, sums = self.problem, np.zeros((2, *self.root.shape))
        pairs = (self.mode.system.entries, self.inverse), (self.modes, self.modes)
        for out, pair in zip(sums, pairs, strict=True):
            for group in problem.layout.groups:
                left, right = (own[group.effects].reshape(group.width, -1) for own in pair)
                out[group.columns, group.columns] = [project(right, row) for row in left]
        return Moments(*(to_point(problem.cone, self.unroot @ s @ self.unroot.T) for s in sums))

    @cached_property
    def metric(self) -> Floats:
        levels = self.problem.layout.column_levels
        return made_positive(to_matrix(self.problem.cone, self.moments.expected) / np.sqrt(levels))

    @cached_property
    def gradient(self) -> Floats:
        """As in a linear model, but the log-determinant also follows the mode as G moves it."""
        problem, (_, partial, hessian, system, *_) = self.problem, self.mode
        spread = problem.each_level(self.root, N, problem.each_level(self.root, N, self.inverse).T)
        w, through_mode = problem.each_level(self.unroot, N, self.modes), []
        for axis in np.eye(problem.cone.size):
            effects = problem.each_level(to_matrix(problem.cone, axis), N, w)
            pull = problem.each_level(self.root, T, times(hessian.groups, effects))
            eta = problem.eta(
                self.root, -system.solve(np.r_[pull, hessian.mixed.T @ effects])[:, 0]
            )
            add_effects(problem.incidence, effects, eta)
            step = 1e-4 / (np.abs(eta).max() + 1e-100)
            up, down = (
                Partial(problem.cohort, partial.eta + side * step * eta).half_information(
                    problem.timeline, problem.incidence
                )
                for side in (1, -1)
            )
            through_mode.append(project((up - down).reshape(1, -1), spread.ravel())[0] / step)
        return np.asarray(self.moments.expected - self.moments.observed + through_mode)

    def curvature(self) -> Floats:
        """Average information, from the part of Z'HZ that a row-wise model would have."""
        problem, tables = self.problem, self.problem.layout.tables
        zz, pattern = (
            self.mode.hessian.groups[tables.rows, tables.columns],
            Pattern.dense(len(self.factor)),
        )
        found = zz, self.factor.ravel("F"), self.root, self.unroot, self.modes, self.moments
        information, _ = average_information(tables, problem.cone, pattern, *found)
        return made_positive((information + information.T) / 2)

    def moved(self, point: Floats, distance: float) -> "Penalised | None":
        problem, mode = self.problem, self.mode
        root, beta = roots(problem.cone, point)[1], mode.theta[problem.layout.size :]
        theta = expected_mode(problem, root, beta, mode.partial, mode.hessian)
        found = find_mode(problem, root, theta, min(EXACT + 1e-6 * distance**2, 1e-3))
        return None if found is None else Penalised(problem, point, found)
