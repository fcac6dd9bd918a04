"""A small linear model's whole search in one kernel, for when thousands are fitted.

These are projected scoring steps (Bertsekas 1982). They reach a zero variance, but not a singular
block of correlated effects, which is left to the general search.
"""

import math

import numpy as np

from ranef.algebra.blas import dot, solve_small
from ranef.algebra.cone import to_matrix
from ranef.likelihood.information import Moments
from ranef.likelihood.linear.deviance import Problem, curvature, evaluate_deviance
from ranef.likelihood.optimise import WORST_PRECISION
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import helper

MAX_STEPS, MOST_HALVINGS = 40, 4


@helper
def score(problem: Problem, point: Floats, tolerance: float, unwhiten: Floats) -> tuple[float, int]:
    """Move `point` to an optimum. Returns the deviance, or NaN if none was reached, and the steps.

    `unwhiten` gets that of `Deviance`.
    """
    whitened, trial, best, halvings = np.empty(problem.sums.zt.shape), point.copy(), math.inf, 0
    for steps in range(MAX_STEPS):
        factor, room = factor_room(problem)
        found = evaluate_deviance(problem, trial, factor, room, whitened)
        (value, precision, gradient, _), (_, root, unroot), (own, _), moments = found
        if not (value < best + precision * problem.rows and precision < WORST_PRECISION):
            if (halvings := halvings + 1) > MOST_HALVINGS or not steps:
                break
            for i in range(point.size):
                trial[i] = (point[i] + trial[i]) / 2
            continue
        information = curvature(
            problem, factor, root, unroot, whitened, Moments(*moments), gradient
        )
        if problem.cone.size == problem.cone.order:
            _hold_zeros(trial, gradient, information)
        step = solve_small(information, gradient)
        for i in range(point.size):
            point[i], trial[i] = trial[i], trial[i] - step[i]
        if dot(step, gradient) < tolerance:
            _store(own, unwhiten)
            return value, steps
        if not project(problem, trial):
            break
        best = value
    return math.nan, MAX_STEPS


@helper
def factor_room(problem: Problem) -> tuple[Floats, Floats]:
    pattern = problem.pattern
    length = pattern.rows.size + pattern.tail**2 + pattern.order.size
    return np.zeros(length), np.zeros(length)


@helper
def project(problem: Problem, point: Floats) -> bool:
    """Raise negative variances to zero. Among correlated effects, only say if it is inside."""
    if problem.cone.size > problem.cone.order:
        return not math.isnan(solve_small(to_matrix(problem.cone, point), point)[0])
    for i in range(point.size):
        if math.isnan(point[i]):
            return False
        point[i] = max(point[i], 0.0)
    return True


@helper
def _hold_zeros(point: Floats, gradient: Floats, information: Floats) -> None:
    """A zero variance that the gradient pushes further down takes no part in the step."""
    for i in range(point.size):
        if point[i] == 0 and gradient[i] > 0:
            for j in range(point.size):
                information[i, j] = information[j, i] = 0.0
            information[i, i], gradient[i] = 1.0, 0.0


@helper
def _store(matrix: Floats, out: Floats) -> None:
    for a in range(len(matrix)):
        for b in range(len(matrix)):
            out[a, b] = matrix[a, b]
