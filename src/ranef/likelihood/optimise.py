"""Minimise a deviance over covariance matrices and free parameters, by Newton steps in the cone.

Each step minimises a quadratic model over the cone, on the variance scale. So a zero variance or a
correlation of 1 is reached exactly, and is kept only if the gradient there points outwards. The
model's Hessian starts as the deviance's own cheap estimate, and is then refined by secant updates,
or measured if progress is slow. Steps that fail are damped (Levenberg 1944).
"""

from typing import NamedTuple

import numpy as np

from ranef.algebra.cone import Cone, spectrum
from ranef.algebra.dense import solve_positive
from ranef.algebra.quadratic import minimise_quadratic
from ranef.likelihood.chart import Chart, Evaluation
from ranef.likelihood.hessian import measure_hessian
from ranef.runtime.arrays import Floats
from ranef.runtime.progress import Progress

MAX_STEPS = 1_000
NEAR = 1.0
"""Below this Newton decrement, about one standard error, secant updates take over."""
PATIENCE = 10
"""The Hessian is measured after this many steps."""
AGAIN = 5
LEAST_DAMPING, MOST_DAMPING = 1e-9, 1e12
WORST_PRECISION = 1e-4


class Descent[State: Evaluation](NamedTuple):
    state: State
    converged: bool
    steps: int
    target: Floats
    """Where one more step would lead."""


class Step(NamedTuple):
    target: Floats
    rank: int
    decrement: float
    """Twice the fall that the model promises."""
    stiffness: float
    """The decrement over the squared length."""


def minimise[State: Evaluation](
    cone: Cone, state: State, tolerance: float, progress: Progress
) -> Descent[State]:
    """Descend until the Newton decrement is below `tolerance`."""
    curvature = state.curvature()
    chart = Chart.at(cone, state, curvature)
    hessian, damping, taken = chart.pull(curvature), LEAST_DAMPING, 0
    identity = np.eye(state.point.size)
    for _ in range(MAX_STEPS):
        if not damping < MOST_DAMPING:
            break
        step = model_step(cone, state.point, state.gradient, chart, hessian + damping * identity)
        if step is None:
            damping = max(4 * damping, 1e-3)
            continue
        enough = max(tolerance, state.noise * state.precision) / (1 + damping) ** 2
        if step.decrement < enough and step.rank >= _rank(state.variances):
            return Descent(state, True, taken, step.target)
        progress.step()
        trial = state.moved(step.target, step.decrement)
        fall = -np.inf if trial is None else 2 * (state.value - trial.value + state.noise)
        if trial is None or not fall >= 1e-4 * step.decrement:
            damping = max(4 * damping, step.stiffness / 2)
            continue
        if trial.precision > WORST_PRECISION:
            return Descent(trial, False, taken, trial.point.copy())
        damping = max(damping / 10, LEAST_DAMPING) if fall > step.decrement / 2 else damping
        taken += 1
        measure = taken >= PATIENCE and (taken - PATIENCE) % AGAIN == 0
        if measure or (taken < PATIENCE and step.decrement >= NEAR):
            curvature = trial.curvature()
            chart = Chart.at(cone, trial, curvature)
            measured = measure_hessian(cone, trial, chart, progress) if measure else curvature
            hessian = chart.pull(measured if np.isfinite(measured.sum()) else curvature)
        else:
            chart = Chart.at(cone, trial, curvature)
            moved = chart.from_point.dot(trial.point - state.point)
            hessian = _secant(hessian, moved, (trial.gradient - state.gradient).dot(chart.to_point))
        state = trial
    return Descent(state, False, taken, state.point.copy())


def model_step(
    cone: Cone, point: Floats, gradient: Floats, chart: Chart, hessian: Floats
) -> Step | None:
    """To the least of a quadratic model, whose Hessian is in the chart. None if it has no least."""
    gradient = gradient.dot(chart.to_point)
    if (move := solve_positive(hessian, -gradient)) is not None:
        target = point + chart.to_point.dot(move)
        rank = _rank(spectrum(cone, target)[0])
    if move is None or rank < cone.order:
        origin = chart.from_point.dot(point)
        if (best := _least_in_cone(cone, origin, gradient, hessian)) is None:
            return None
        move, target = best - origin, chart.to_point.dot(best)
        rank = _rank(spectrum(cone, target)[0])
    decrement = -float((2 * gradient + hessian.dot(move)).dot(move))
    return Step(target, rank, decrement, decrement / (float(move.dot(move)) + 1e-300))


def _least_in_cone(cone: Cone, origin: Floats, gradient: Floats, hessian: Floats) -> Floats | None:
    """The free parameters are eliminated first."""
    if origin.size == cone.size:
        return minimise_quadratic(cone, origin, gradient, hessian)
    own, free = slice(cone.size), slice(cone.size, None)
    pulls = solve_positive(hessian[free, free], np.c_[gradient[free], hessian[free, own]])
    if pulls is None:
        return None
    reduced = np.c_[gradient[own], hessian[own, own]] - hessian[own, free].dot(pulls)
    if (best := minimise_quadratic(cone, origin[own], reduced[:, 0], reduced[:, 1:])) is None:
        return None
    return np.concatenate([best, origin[free] - pulls[:, 0] - pulls[:, 1:].dot(best - origin[own])])


def _secant(hessian: Floats, step: Floats, change: Floats) -> Floats:
    """The symmetric rank-one update, which may leave the Hessian indefinite, as it can be."""
    error = change - hessian.dot(step)
    along = float(error.dot(step))
    if along**2 <= 1e-3 * error.dot(error) * step.dot(step):
        return hessian
    return np.asarray(hessian + np.outer(error, error / along))


def _rank(variances: Floats) -> int:
    return sum(value > 0 for value in variances.tolist())
