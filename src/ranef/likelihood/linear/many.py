"""Fit one linear model to many responses, starting from its fit to one.

Scoring steps run in a kernel. A response whose optimum they do not reach from inside the cone, as
when a variance is zero, goes to the general search.
"""

import math
from typing import NamedTuple

import numpy as np

from ranef.algebra.blas import N, T, dot, product, solve_small
from ranef.algebra.cone import to_matrix
from ranef.algebra.rowwise import weighted_totals
from ranef.likelihood.estimate import Fitted
from ranef.likelihood.information import Moments
from ranef.likelihood.linear.deviance import Deviance, Problem, curvature, evaluate_deviance
from ranef.likelihood.linear.fit import resume_linear
from ranef.likelihood.linear.uneven import LinearRows
from ranef.likelihood.optimise import WORST_PRECISION, minimise
from ranef.likelihood.products import Sums
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import helper, kernel
from ranef.runtime.progress import Progress

TOLERANCE = 1e-5
"""The Newton decrement: estimates are within about 0.003 standard errors."""
MAX_STEPS = 12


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
            state, converged, *_ = minimise(
                problem.cone, Deviance(problem, points[j]), TOLERANCE, Progress("Fitting")
            )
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
    pattern, whitened = problem.pattern, np.empty(problem.sums.zt.shape)
    length = pattern.rows.size + pattern.tail**2 + pattern.order.size
    for number in range(len(points)):
        _set_response(problem.sums, zy, ty, number)
        point, best, trial = points[number], math.inf, points[number].copy()
        for _ in range(MAX_STEPS):
            factor = np.zeros(length)
            found = evaluate_deviance(problem, trial, factor, np.zeros(length), whitened)
            (value, precision, gradient, _), (_, root, unroot), (unwhiten, _), moments = found
            if not (value < best and precision < WORST_PRECISION):
                break
            step = solve_small(
                curvature(problem, factor, root, unroot, whitened, Moments(*moments), gradient),
                gradient,
            )
            for i in range(point.size):
                point[i], trial[i] = trial[i], trial[i] - step[i]
            if dot(step, gradient) < TOLERANCE:
                values[number] = value
                _store(unwhiten, unwhitens[number])
            if values[number] == value or not _is_inside(problem, trial):
                break
            best = value


@helper
def _is_inside(problem: Problem, point: Floats) -> bool:
    return not point.size or not math.isnan(solve_small(to_matrix(problem.cone, point), point)[0])


@helper
def _store(matrix: Floats, out: Floats) -> None:
    for a in range(len(matrix)):
        for b in range(len(matrix)):
            out[a, b] = matrix[a, b]
