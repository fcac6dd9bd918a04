"""A Cox model's deviance at a covariance matrix G (Ripatti and Palmgren 2000).

The coefficients and the group effects together maximise the penalised partial likelihood, and the
effects are integrated out by Laplace's method. That needs log|Lambda' Z'HZ Lambda + I|.
"""

import math
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from ranef.algebra.blas import N, T
from ranef.algebra.cone import roots, to_matrix, to_point
from ranef.algebra.dense import made_positive, project
from ranef.algebra.levelwise import congruence
from ranef.algebra.rowwise import add_effects, quadratic_forms
from ranef.algebra.solver import Cholesky
from ranef.likelihood.cox.mode import EXACT, Mode, expected_mode, find_mode
from ranef.likelihood.cox.partial import Partial
from ranef.likelihood.information import Moments, average_information, moments_of
from ranef.runtime.arrays import Floats


class Sparse:
    """With the log-determinant of the sparse system: cheap, and close where levels are many."""

    precision = 1e-9

    def __init__(self, point: Floats, mode: Mode) -> None:
        self.point, self.mode = point, mode
        self.problem, self.partial = mode.expansion.problem, mode.expansion.partial
        self.variances, self.root, self.unroot = roots(self.problem.cone, point)
        self._w = self.problem.totals(self.partial.scores[None])
        u = mode.theta[: self.problem.layout.size]
        self.value = self._logdet() + float(u @ u) - 2 * self.partial.loglik
        self.noise = 1e-13 * abs(self.value) + math.sqrt(abs(mode.decrement))

    @cached_property
    def gradient(self) -> Floats:
        """As in a linear model, but the log-determinant also follows the mode as G moves it."""
        problem, expansion, through_mode = self.problem, self.mode.expansion, []
        for axis in np.eye(problem.cone.size):
            eta = np.zeros(self.partial.eta.size)
            add_effects(
                problem.incidence,
                problem.each_level(to_matrix(problem.cone, axis), N, self._w),
                eta,
            )
            pull = problem.pull(self.root, self.partial.times(eta[None])[0])
            eta -= problem.eta(self.root, expansion.solve(pull, 1e-7))
            step = 1e-6 / (np.abs(eta).max() + 1e-100)
            through_mode.append(
                self._rise(Partial(problem.cohort, self.partial.eta + step * eta)) / step
            )
        return np.asarray(self._expected() - self._moments.observed + through_mode)

    @cached_property
    def metric(self) -> Floats:
        levels = self.problem.layout.column_levels
        return to_matrix(self.problem.cone, self._moments.expected) / np.sqrt(levels)

    def curvature(self) -> Floats:
        problem, expansion = self.problem, self.mode.expansion
        fixed = self._sparse, problem.layout.tables, problem.cone, expansion.zz
        modes, moments = problem.each_level(self.root, T, self._w), self._moments
        return made_positive(average_information(*fixed, self.root, self.unroot, modes, moments)[0])

    def moved(self, point: Floats, distance: float) -> Self | None:
        problem = self.problem
        root, beta = roots(problem.cone, point)[1], self.mode.theta[problem.layout.size :]
        theta = expected_mode(problem, root, beta, self.partial, 1e-4)
        found = find_mode(problem, root, theta, min(EXACT + 1e-6 * distance**2, 1e-3))
        return None if found is None else type(self)(point, found)

    def _logdet(self) -> float:
        return self.mode.expansion.logdet

    def _expected(self) -> Floats:
        """The log-determinant's gradient at a fixed eta."""
        return self._moments.expected

    def _rise(self, other: Partial) -> float:
        """Its change with eta, to first order."""
        return float(project(self._leverages[None], other.expected - self.partial.expected)[0])

    @cached_property
    def _leverages(self) -> Floats:
        spread = congruence(self.problem.layout.tables, self.root.T.copy(), self._inverted[0])
        return quadratic_forms(self.problem.incidence, spread)

    @cached_property
    def _sparse(self) -> Cholesky:
        return Cholesky(
            self.problem.pattern, self.mode.expansion.factor, self.mode.expansion.logdet
        )

    @cached_property
    def _inverted(self) -> tuple[Floats, Floats]:
        return self._sparse.invert(self.problem.layout.tables, self.mode.expansion.entries)

    @cached_property
    def _moments(self) -> Moments:
        problem, modes = self.problem, self.problem.each_level(self.root, T, self._w)
        arrays = self.unroot, self._inverted[1], modes
        return Moments(*moments_of(problem.layout.tables, problem.cone, *arrays))


class Dense(Sparse):
    """With the exact log-determinant."""

    @cached_property
    def factor(self) -> Floats:
        """In Fortran's order."""
        joint = self._entries.copy()
        joint[np.diag_indices(len(joint))] += 1
        return np.asarray(lapack.dpotrf(joint.T, lower=1, overwrite_a=1)[0])

    @cached_property
    def inverse(self) -> Floats:
        """M, the inverse of Lambda' Z'HZ Lambda + I."""
        lower = lapack.dpotri(self.factor, lower=1)[0] if self.factor.size else self.factor
        whole = np.add(lower.T, lower, order="C")
        whole[np.diag_indices(len(whole))] /= 2
        return np.asarray(whole)

    @cached_property
    def information(self) -> Floats:
        """Z'HZ."""
        return np.asarray(self._half + self._half.T)

    def _logdet(self) -> float:
        return 2 * float(np.log(self.factor.diagonal()).sum())

    def _expected(self) -> Floats:
        traces = np.zeros(self.root.shape)
        for group in self.problem.layout.groups:
            left, right = (
                a[group.effects].reshape(group.width, -1) for a in (self._entries, self.inverse)
            )
            traces[group.columns, group.columns] = [project(right, row) for row in left]
        return to_point(self.problem.cone, self.unroot @ traces @ self.unroot.T)

    def _rise(self, other: Partial) -> float:
        change = other.half_information(self.problem.timeline, self.problem.incidence)
        change -= self._half
        return 2 * float(project(change.reshape(1, -1), self._spread.ravel())[0])

    @cached_property
    def _half(self) -> Floats:
        if not self.problem.layout.size:
            return np.empty((0, 0))
        return self.partial.half_information(self.problem.timeline, self.problem.incidence)

    @cached_property
    def _entries(self) -> Floats:
        return self._both_sides(T, self.information)

    @cached_property
    def _spread(self) -> Floats:
        """Lambda M Lambda'."""
        return self._both_sides(N, self.inverse)

    def _both_sides(self, op: int, matrix: Floats) -> Floats:
        each_level = self.problem.each_level
        return each_level(self.root, op, each_level(self.root, op, matrix).T)
