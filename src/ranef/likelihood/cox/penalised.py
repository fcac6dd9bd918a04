"""A Cox model's deviance at a covariance matrix G (Ripatti and Palmgren 2000).

The coefficients and the group effects together maximise the penalised partial likelihood, and the
effects are integrated out by Laplace's method. That needs log|Lambda' Z'HZ Lambda + I|.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from ranef.algebra.blas import N, T
from ranef.algebra.cone import roots, to_matrix, to_point
from ranef.algebra.dense import made_positive, project
from ranef.algebra.levelwise import congruence
from ranef.algebra.pattern import Pattern
from ranef.algebra.rowwise import add_effects, quadratic_forms
from ranef.algebra.solver import Cholesky, factorise
from ranef.likelihood.cox.intervals import ERROR, Border
from ranef.likelihood.cox.mode import EXACT, Expansion, Mode, expected_mode, find_mode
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

    @property
    def inverse_entries(self) -> Floats:
        """M's, in the model's layout."""
        return self._inverted[0]

    @cached_property
    def _leverages(self) -> Floats:
        spread = congruence(self.problem.layout.tables, self.root.T.copy(), self.inverse_entries)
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
    def _lower(self) -> Floats:
        """In Fortran's order."""
        joint = self._entries.copy()
        joint[np.diag_indices(len(joint))] += 1
        return np.asarray(lapack.dpotrf(joint.T, lower=1, overwrite_a=1)[0])

    @property
    def factor(self) -> Cholesky:
        return Cholesky(Pattern.dense(len(self._lower)), self._lower.ravel("F"), math.nan)

    def solved(self, columns: Floats) -> Floats:
        return self.factor.times_inverse(columns)

    @property
    def inverse_entries(self) -> Floats:
        tables = self.problem.layout.tables
        return np.asarray(self._inverse[tables.rows, tables.columns])

    @property
    def told(self) -> Floats:
        """The diagonal of Z'HZ."""
        return 2 * self._half.diagonal()

    @cached_property
    def _inverse(self) -> Floats:
        """M, the inverse of Lambda' Z'HZ Lambda + I."""
        lower = lapack.dpotri(self._lower, lower=1)[0] if self._lower.size else self._lower
        whole = np.add(lower.T, lower, order="C")
        whole[np.diag_indices(len(whole))] /= 2
        return np.asarray(whole)

    def _logdet(self) -> float:
        return 2 * float(np.log(self._lower.diagonal()).sum())

    def _expected(self) -> Floats:
        traces = np.zeros(self.root.shape)
        for group in self.problem.layout.groups:
            left, right = (
                a[group.effects].reshape(group.width, -1) for a in (self._entries, self._inverse)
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
        return self._both_sides(T, self._half + self._half.T)

    @cached_property
    def _spread(self) -> Floats:
        """Lambda M Lambda'."""
        return self._both_sides(N, self._inverse)

    def _both_sides(self, op: int, matrix: Floats) -> Floats:
        each_level = self.problem.each_level
        return each_level(self.root, op, each_level(self.root, op, matrix).T)


class Bordered(Sparse):
    """With the log-determinant that intervals of time give, which is close to the exact one."""

    @cached_property
    def factor(self) -> Cholesky:
        factor = factorise(self._border.pattern, self._entries, self.root)
        assert isinstance(factor, Cholesky)
        return factor._replace(logdet_error=ERROR * (self.problem.cohort.sets.openings.size - 1))

    def solved(self, columns: Floats) -> Floats:
        """With the exact M, by iteration, since the coefficients' errors come from a difference."""
        out, alone = np.empty(columns.shape), replace(self.problem, x=self.problem.x[:0])
        expansion = Expansion(alone, self.mode.expansion.root, self.partial)
        for own, column in zip(out.T, columns.T, strict=True):
            own[:] = expansion.solve(column, 1e-8)
        return out

    @property
    def inverse_entries(self) -> Floats:
        return self._inverse[0][: self.problem.layout.entry_count]

    @property
    def told(self) -> Floats:
        tables = self.problem.layout.tables
        out, own = -np.square(self._totals).sum(1), tables.rows == tables.columns
        out[tables.rows[own]] += self.mode.expansion.zz[own]
        return np.asarray(out)

    def _logdet(self) -> float:
        return self.factor.logdet

    def _expected(self) -> Floats:
        order = len(self.root)
        traces = self._inverse[1][:order, :order]
        return to_point(self.problem.cone, self.unroot @ traces @ self.unroot.T)

    def _rise(self, other: Partial) -> float:
        change = self._border.totals(other, self.problem.incidence) - self._totals
        through = project(change.reshape(1, -1), self._spread.ravel())[0]
        return super()._rise(other) + 2 * float(through)

    @property
    def _border(self) -> Border:
        assert self.problem.border is not None
        return self.problem.border

    @cached_property
    def _totals(self) -> Floats:
        return self._border.totals(self.partial, self.problem.incidence)

    @cached_property
    def _entries(self) -> Floats:
        side = self.problem.each_level(self.root, T, self._totals).ravel()
        return np.concatenate([self.mode.expansion.entries, side, [0.0]])[self._border.places]

    @cached_property
    def _inverse(self) -> tuple[Floats, Floats]:
        """The bordered inverse's entries, in the order of `Border.places`, and its traces."""
        inverse, traces = self.factor.invert(self._border.layout.tables, self._entries)
        out = np.empty(self.problem.layout.entry_count + self._totals.size + 1)
        out[self._border.places] = inverse
        return out, traces

    @cached_property
    def _spread(self) -> Floats:
        """Lambda times the inverse's border."""
        side = self._inverse[0][self.problem.layout.entry_count : -1].reshape(self._totals.shape)
        return self.problem.each_level(self.root, N, side)


type Final = Dense | Bordered


def final_state(point: Floats, mode: Mode) -> Final:
    return Dense(point, mode) if mode.expansion.problem.border is None else Bordered(point, mode)
