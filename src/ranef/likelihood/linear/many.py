"""Fit one linear model to many responses, starting from its fit to one.

A response whose optimum the scoring steps do not reach goes to the general search.
"""

import math
from typing import NamedTuple

import numpy as np

from ranef.algebra.blas import N, T, product
from ranef.algebra.rowwise import weighted_totals
from ranef.likelihood.estimate import Fitted
from ranef.likelihood.linear import scoring
from ranef.likelihood.linear.deviance import Problem
from ranef.likelihood.linear.fit import resume_linear, search
from ranef.likelihood.linear.uneven import LinearRows
from ranef.likelihood.products import Sums
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import borrowed, kernel
from ranef.runtime.progress import Progress

TOLERANCE = 1e-5
"""The Newton decrement: estimates are within about 0.003 standard errors."""


class Many(NamedTuple):
    """A row for each response, in the user's units. NaN where the fit failed."""

    loglik: Floats
    beta: Floats
    std_error: Floats
    sigma: Floats
    covariance: Floats
    """Of the group effects."""


class Refitter:
    @staticmethod
    def suits(fitted: Fitted) -> bool:
        return (
            fitted.family.linear
            and not fitted.design.formula.options
            and fitted.estimate.method != "ANOVA"
            and fitted.estimate.optimum.probing is None
        )

    def __init__(self, fitted: Fitted) -> None:
        design, _, response, estimate = fitted
        resumed = resume_linear(design, response.values, estimate.method, estimate.optimum)
        assert resumed is not None
        self._fitted, (self._products, self._state) = fitted, resumed
        self._rows = LinearRows.of(design, response.values, self._products, self._state.problem)
        cone = self._products.cone
        self._start = (
            self._state.point + 0.1 * (cone.rows == cone.columns) * estimate.degenerate.any()
        )

    def fit(self, responses: Floats) -> Many:
        """`responses` has a row for each."""
        problem, t, incidence, roots, _, _ = self._rows
        transform = self._products.fixed_basis.transform
        count, weights = len(responses), np.square(roots)
        y = t[-1] + transform[-1, -1] * (responses - self._fitted.response.values)
        weighted = y * weights
        ty = product(weighted, N, t, T)
        ty[:, -1] = np.einsum("ij,ij->i", weighted, y)
        zy, values = weighted_totals(incidence, weights, y), np.full(count, np.nan)
        points, unwhitens = np.tile(self._start, (count, 1)), np.empty((count, len(t), len(t)))
        problem = problem._replace(sums=Sums(*(own.copy() for own in problem.sums)))
        _score_each(problem, zy, ty, points, values, unwhitens)
        for j in np.flatnonzero(np.isnan(values)).tolist():
            _set_response(problem.sums, zy, ty, j)
            state, converged, *_ = search(problem, TOLERANCE, Progress("Fitting"))
            points[j] = state.point
            unwhitens[j] = state.unwhiten
            values[j] = state.value if converged else np.nan
        unwhitens[np.isnan(values)] = np.nan
        whiten = transform @ unwhitens.mT
        length, basis = 1 / whiten[:, -1, -1:], self._products.group_basis
        sigma = np.abs(length) / math.sqrt(problem.df)
        standard = np.zeros((count, *basis.shape))
        cone = problem.cone
        standard[:, cone.rows, cone.columns] = standard[:, cone.columns, cone.rows] = (
            points / cone.weights
        )
        return Many(
            loglik=self._fitted.estimate.loglik - (values - self._state.value) / 2,
            beta=-length * whiten[:, :-1, -1],
            std_error=sigma * np.linalg.norm(whiten[:, :-1, :-1], axis=2),
            sigma=sigma[:, 0],
            covariance=sigma[..., None] ** 2 * (basis @ standard @ basis.T),
        )


@kernel
def _set_response(sums: Sums, zy: Floats, ty: Floats, number: int) -> None:
    for effect in range(len(zy)):
        sums.zt[effect, -1] = zy[effect, number]
    for a in range(len(sums.tt)):
        sums.tt[a, -1] = sums.tt[-1, a] = ty[number, a]


@kernel
def _score_each(
    problem: Problem, zy: Floats, ty: Floats, points: Floats, values: Floats, unwhitens: Floats
) -> None:
    """Move each row of `points` to its optimum. Its value stays NaN if that is not reached."""
    problem = borrowed(problem)
    for number in range(len(points)):
        _set_response(problem.sums, zy, ty, number)
        values[number] = scoring.search(problem, points[number], TOLERANCE, unwhitens[number])
