"""A linear model whose residuals differ in variance, correlate within subjects, or both.

The constant part of log(sigma) stays profiled. The rest, D gamma, turns the weights into
w exp(-2 D gamma). Rows are scaled by their roots, whitened by R, and summed again at each point.
"""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ranef.algebra.basis import Basis
from ranef.algebra.blas import N, T, product
from ranef.algebra.dense import times
from ranef.algebra.levelwise import congruence, transform
from ranef.algebra.rowwise import (
    Incidence,
    add_effects,
    times_blocks,
    weighted_entries,
    weighted_totals,
)
from ranef.algebra.series import Correlation
from ranef.algebra.solver import Solver
from ranef.design.design import Design
from ranef.errors import FormulaError
from ranef.likelihood.linear.deviance import Deviance, Problem
from ranef.likelihood.products import Products, Sums, side_basis, standard_columns
from ranef.runtime.arrays import Floats

LONGEST_MOVE = 3.0
"""In any row's log(sigma), in one step."""


class LinearRows(NamedTuple):
    problem: Problem
    t: Floats
    """[X y] in standard form, transposed and unweighted."""
    incidence: Incidence
    roots: Floats
    """Of the user's weights."""
    basis: Basis
    """Of the dispersion's columns. The first direction is the constant 1, and D has the others."""
    d: Floats

    @classmethod
    def of(cls, design: Design, response: Floats, products: Products, problem: Problem) -> Self:
        rows, fixed = design.rows, products.fixed_basis.transform
        basis, columns = side_basis(design, "dispersion")
        constant = columns.sum(1)
        if constant @ constant < rows.length * (1 - 1e-10):
            raise FormulaError(
                "The dispersion of a Gaussian model needs an intercept, or else its fit would "
                "depend on the response's unit. Take the 0 or -1 out of its formula."
            )
        turn = np.linalg.qr(constant[:, None], "complete")[0]
        turn[:, 0] = constant
        x, incidence = standard_columns(design, products)
        y = fixed[-1, -1] * (response if rows.offset is None else response - rows.offset)
        for chunk in design.chunks(0, rows.length):
            y[chunk] += fixed[:-1, -1] @ design.fixed_matrix(rows, chunk)
        roots = np.ones(rows.length) if rows.weights is None else np.sqrt(rows.weights)
        basis = basis._replace(transform=basis.transform @ turn)
        d = times(turn[:, 1:].T, columns)
        _check_apart_from_visits(design, d)
        return cls(problem, np.vstack([x, y]), incidence, roots, basis, d)


def _check_apart_from_visits(design: Design, d: Floats) -> None:
    """No direction of the orthonormal D may be constant within every visit of us."""
    if design.series is None or design.series.visits is None or not len(d):
        return
    codes = design.series.visits.codes
    along = np.array([np.bincount(codes, own) for own in d]) / np.sqrt(np.bincount(codes))
    if np.linalg.norm(along, 2) > 1 - 1e-8:
        time = str(design.series.residual.time)
        raise FormulaError(
            f"us already has a variance for each {time!r}. Take that out of the dispersion "
            "formula, or use ar1 or cs."
        )


class Uneven(Deviance):
    """The deviance at a point (G, gamma, R's point).

    D sums to zero, so the weights' determinant is fixed. Every group term is constant within a
    subject, so whitened rows keep their levels.
    """

    def __init__(self, model: LinearRows, point: Floats, correlation: Correlation | None) -> None:
        self.model = model
        self.correlation = correlation
        problem, t, incidence, roots, _, d = model
        self.gamma = point[problem.cone.size :][: len(d)]
        self._scales, ones = roots * np.exp(-self.gamma.dot(d)), np.ones(roots.size)
        both = np.vstack([t, incidence.z]) * self._scales
        t, z = np.split(both if correlation is None else correlation.whiten(both), [len(t)])
        white = incidence._replace(z=z)
        sums = Sums(
            weighted_entries(white, 1.0, ones), weighted_totals(white, ones, t), product(t, N, t, T)
        )
        super().__init__(problem._replace(sums=sums), point)

        # To first order, the deviance changes as the trace of left inv(R) right'.
        entries = congruence(problem.tables, self.root.T.copy(), self.inverse)
        left = self.unexplained.copy()
        left[:-1] *= problem.df < problem.rows
        left[-1] *= problem.df
        left = np.vstack([left, times_blocks(incidence, entries) * self._scales])
        slopes = self._trace_slopes(left, np.vstack([self.unexplained, both[len(t) :]]))
        if correlation is not None:
            logdet, by_point = correlation.determinant()
            self.value += logdet
            slopes[len(d) :] += by_point
        self.gradient = np.concatenate([self.gradient, slopes])

    @cached_property
    def unexplained(self) -> Floats:
        """What the group effects leave of the whitened [X y], in scaled rows: shape (p + 1, n)."""
        effects, out = np.empty_like(self.whitened), product(self.unwhiten, N, self.model.t, N)
        transform(self.problem.tables, -self.root, N, self.whitened, effects)
        for column, own in enumerate(out):
            add_effects(self.model.incidence, effects[:, column : column + 1].copy(), own)
        return np.asarray(out * self._scales)

    @cached_property
    def sigma_slopes(self) -> Floats:
        residual = self.unexplained[-1:]
        return np.concatenate([super().sigma_slopes, self._trace_slopes(residual, residual)])

    @cached_property
    def slopes(self) -> Floats:
        left, parts = self.unexplained, [super().slopes]
        if len(self.model.d):
            solved = self._solve(left)
            halves = np.array([times(left * d, solved.T) for d in self.model.d])
            parts.append(halves + halves.mT)
        if self.correlation is not None:
            parts.append(-self.correlation.slopes(left, left))
        return np.concatenate(parts)

    def moved(self, point: Floats, distance: float) -> Uneven | None:
        gamma, own = np.split(point[self.problem.cone.size :], [self.gamma.size])
        correlation = self.correlation and self.correlation.at(own)
        too_far = np.abs((gamma - self.gamma).dot(self.model.d)).max() >= LONGEST_MOVE
        return (
            None
            if too_far or (own.size and correlation is None)
            else Uneven(self.model, point, correlation)
        )

    def with_solver(self, solver: Solver) -> Uneven:
        model = self.model._replace(problem=self.model.problem._replace(solver=solver))
        return Uneven(model, self.point, self.correlation)

    def curvature(self) -> Floats:
        """Each row tells 4 about its log(sigma), on the deviance's scale."""
        size, out = self.problem.cone.size, 4 * np.eye(self.point.size)
        if size:
            out[:size, :size] = super().curvature()
        if self.correlation is not None:
            own, traces = slice(size + self.gamma.size, None), self.correlation.determinant()[1]
            out[own, own] = self.correlation.information() - np.outer(
                traces, traces / self.problem.rows
            )
            out[own, own] += 1e-12 * np.diag(out.diagonal()[own] + 1e-6)
        return out

    def _solve(self, values: Floats) -> Floats:
        return values if self.correlation is None else self.correlation.solve(values)

    def _trace_slopes(self, left: Floats, right: Floats) -> Floats:
        """In gamma and R's point."""
        d = self.model.d
        by_gamma = -2 * d.dot((left * self._solve(right)).sum(0)) if len(d) else np.empty(0)
        if self.correlation is None:
            return by_gamma
        return np.concatenate([by_gamma, self.correlation.trace_slopes(left, right)])
