"""Minimise a deviance over covariance matrices, by Newton steps that stay in the cone.

Each step minimises a quadratic model over the cone, on the variance scale. So a zero variance or a
correlation of 1 is reached exactly, and is kept only if the gradient there points outwards. The
model's Hessian starts as the deviance's own cheap estimate, and is then refined by secant updates,
or measured if progress is slow. Steps that fail are damped (Levenberg 1944).
"""

import math
from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ranef.algebra.cone import Cone, kronecker, spectrum
from ranef.algebra.dense import cholesky, invert_lower, solve, solve_positive
from ranef.algebra.quadratic import minimise_quadratic
from ranef.runtime.arrays import Floats

MAX_STEPS = 1_000
NEAR = 1.0
"""Below this Newton decrement, about one standard error, secant updates take over."""
PATIENCE = 10
"""The Hessian is measured after this many steps."""
AGAIN = 5
LEAST_DAMPING, MOST_DAMPING = 1e-9, 1e12
WORST_PRECISION = 1e-4


class Evaluation(Protocol):
    """A deviance at one point."""

    point: Floats
    variances: Floats
    """The point's eigenvalues."""
    value: float
    noise: float
    """The rounding error in `value`."""
    gradient: Floats
    precision: float
    """The relative rounding error in `gradient`."""
    metric: Floats
    """A matrix whose Kronecker square has about the Hessian's scale."""

    def curvature(self) -> Floats:
        """A cheap estimate of the Hessian."""


State = TypeVar("State", bound=Evaluation)


class Chart(NamedTuple):
    """Coordinates of the cone in which a unit is about one standard error.

    The Hessian changes slowly in them, so it is carried from each point's chart to the next.
    """

    to_point: Floats
    from_point: Floats

    @classmethod
    def at(cls, cone: Cone, state: Evaluation) -> "Chart":
        root = cholesky(state.metric)  # in Fortran order, so its transpose suits a kernel
        up, axes = root.T, invert_lower(root).T
        return cls(kronecker(cone, axes, axes), kronecker(cone, up, up))

    def pull(self, hessian: Floats) -> Floats:
        return np.asarray(self.to_point.T.dot(hessian).dot(self.to_point))


class Descent(NamedTuple, Generic[State]):
    state: State
    converged: bool
    steps: int


class _Step(NamedTuple):
    target: Floats
    rank: int
    decrement: float
    """Twice the fall that the model promises."""
    stiffness: float
    """The decrement over the squared length."""


def minimise(
    cone: Cone, evaluate: Callable[[Floats], State], state: State, tolerance: float
) -> Descent[State]:
    """Descend until the Newton decrement is below `tolerance`."""
    chart = Chart.at(cone, state)
    hessian, damping, taken = chart.pull(state.curvature()), LEAST_DAMPING, 0
    identity = np.eye(cone.size)
    for _ in range(MAX_STEPS):
        if not damping < MOST_DAMPING:
            break
        step = _model_step(cone, state, chart, hessian + damping * identity)
        if step is None:
            damping = max(4 * damping, 1e-3)
            continue
        settled = (
            step.decrement < max(tolerance, state.noise * state.precision) / (1 + damping) ** 2
        )
        if settled and step.rank >= _rank(state.variances):
            return Descent(state, True, taken)
        trial = evaluate(step.target)
        fall = 2 * (state.value - trial.value + state.noise)
        if not fall >= 1e-4 * step.decrement:
            damping = max(4 * damping, step.stiffness / 2)
            continue
        if trial.precision > WORST_PRECISION:
            return Descent(trial, False, taken)
        damping = max(damping / 10, LEAST_DAMPING) if fall > step.decrement / 2 else damping
        chart, taken = Chart.at(cone, trial), taken + 1
        if taken >= PATIENCE and (taken - PATIENCE) % AGAIN == 0:
            hessian = chart.pull(measure_hessian(cone, evaluate, trial))
        elif taken >= PATIENCE or step.decrement < NEAR:
            moved = chart.from_point.dot(trial.point - state.point)
            hessian = _secant(hessian, moved, (trial.gradient - state.gradient).dot(chart.to_point))
        else:
            hessian = chart.pull(trial.curvature())
        state = trial
    return Descent(state, False, taken)


def measure_hessian(
    cone: Cone, evaluate: Callable[[Floats], Evaluation], state: Evaluation
) -> Floats:
    """Forward differences of the exact gradient, in directions v v' that cannot leave the cone."""
    chart = Chart.at(cone, state)
    size = math.sqrt(state.precision) * (1 + max(chart.from_point.dot(state.point).tolist()))
    steps = size * cone.spanning_rays().dot(chart.to_point.T)
    changes = np.array([evaluate(state.point + step).gradient for step in steps]) - state.gradient
    hessian = solve(steps, changes)
    return (hessian + hessian.T) / 2


def _model_step(cone: Cone, state: Evaluation, chart: Chart, hessian: Floats) -> _Step | None:
    gradient = state.gradient.dot(chart.to_point)
    if (move := solve_positive(hessian, -gradient)) is not None:
        target = state.point + chart.to_point.dot(move)
        rank = _rank(spectrum(cone, target)[0])
    if move is None or rank < cone.order:
        origin = chart.from_point.dot(state.point)
        if (best := minimise_quadratic(cone, origin, gradient, hessian)) is None:
            return None
        move, target = best - origin, chart.to_point.dot(best)
        rank = _rank(spectrum(cone, target)[0])
    decrement = -float((2 * gradient + hessian.dot(move)).dot(move))
    return _Step(target, rank, decrement, decrement / (float(move.dot(move)) + 1e-300))


def _secant(hessian: Floats, step: Floats, change: Floats) -> Floats:
    """The symmetric rank-one update, which may leave the Hessian indefinite, as it can be."""
    error = change - hessian.dot(step)
    along = float(error.dot(step))
    if along**2 <= 1e-3 * error.dot(error) * step.dot(step):
        return hessian
    return np.asarray(hessian + np.outer(error, error / along))


def _rank(variances: Floats) -> int:
    return sum(value > 0 for value in variances.tolist())
