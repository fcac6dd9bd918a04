"""Minimise a deviance over covariance matrices, by Newton steps that stay in the cone.

Each step minimises a quadratic model over the cone, on the variance scale. So a zero variance or a
correlation of 1 is reached exactly, and is kept only if the gradient there points outwards.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from ranef.algebra.cone import Cone, Spectrum
from ranef.algebra.dense import eigen, solve
from ranef.algebra.quadratic import minimise_quadratic
from ranef.runtime.arrays import Floats

MAX_STEPS = 300
NEAR = 1.0
"""Below this Newton decrement, about one standard error, secant updates take over."""
PATIENCE = 12
"""After this many steps, the Hessian is measured."""


class Evaluation(Protocol):
    """A deviance at one point."""

    point: Floats
    spectrum: Spectrum
    value: float
    noise: float
    """The rounding error in `value`."""
    precision: float
    """The relative rounding error in `gradient`."""

    @property
    def gradient(self) -> Floats: ...

    @property
    def metric(self) -> Floats:
        """A matrix whose Kronecker square has about the Hessian's scale."""

    def curvature(self) -> Floats:
        """A cheap estimate of the Hessian."""


State = TypeVar("State", bound=Evaluation)


class Chart(NamedTuple):
    """Coordinates in which the point is diagonal and a unit is about one standard error."""

    to_point: Floats
    variances: Floats
    """The point's diagonal."""

    @classmethod
    def at(cls, cone: Cone, state: Evaluation) -> "Chart":
        values, vectors = state.spectrum
        sizes = np.abs(vectors.T.dot(state.metric).dot(vectors).diagonal())
        axes = vectors / np.sqrt(sizes)
        return cls(cone.kronecker(axes, axes), values * sizes)


def minimise(
    cone: Cone, evaluate: Callable[[Floats], State], current: State, tolerance: float
) -> tuple[State, bool]:
    """Descend until the Newton decrement is below `tolerance`. Also returns whether it got there."""
    hessian = current.curvature()
    for step in range(1, MAX_STEPS):
        target, decrement = _newton_target(cone, current, hessian)
        settled = decrement < max(tolerance, current.noise * current.precision)
        if settled and _rank(cone.spectrum(target)) >= _rank(current.spectrum):
            return current, True
        trial = _line_search(evaluate, current, target)
        if trial is None:
            return current, decrement < max(1e-4, current.noise)
        if step % PATIENCE == 0 and decrement < NEAR:
            hessian = measure_hessian(cone, evaluate, trial)
        elif decrement < NEAR:
            hessian = _secant(
                hessian, trial.point - current.point, trial.gradient - current.gradient
            )
        else:
            hessian = trial.curvature()
        current = trial
    return current, False


def measure_hessian(
    cone: Cone, evaluate: Callable[[Floats], Evaluation], state: Evaluation
) -> Floats:
    """Forward differences of the exact gradient, in directions v v' that cannot leave the cone."""
    chart = Chart.at(cone, state)
    units = np.eye(cone.order)
    directions = [cone.point(np.outer(v, v)) for v in units[cone.rows] + units[cone.columns]]
    sizes = 1 + np.minimum(chart.variances[cone.rows], chart.variances[cone.columns])
    steps = (
        np.array(directions).dot(chart.to_point.T) * (sizes * math.sqrt(state.precision))[:, None]
    )
    changes = [evaluate(state.point + step).gradient - state.gradient for step in steps]
    hessian = solve(steps, np.array(changes))
    return (hessian + hessian.T) / 2


def _newton_target(cone: Cone, state: Evaluation, hessian: Floats) -> tuple[Floats, float]:
    """The minimiser of the quadratic model, and twice the fall that it promises."""
    to_point, variances = Chart.at(cone, state)
    gradient = state.gradient.dot(to_point)
    curvatures, axes = eigen(to_point.T.dot(hessian).dot(to_point))
    curvatures = np.maximum(np.abs(curvatures), 1e-9)
    step = -axes.dot(gradient.dot(axes) / curvatures)
    target = state.point + to_point.dot(step)
    if cone.spectrum(target).values.min() > 0:
        return target, -float(gradient.dot(step))
    convex, origin = (axes * curvatures).dot(axes.T), cone.point(np.diag(variances))
    best = minimise_quadratic(cone, origin, gradient, convex, float(curvatures.max()), origin)
    step = best - origin
    return to_point.dot(best), -float((2 * gradient + convex.dot(step)).dot(step))


def _line_search(
    evaluate: Callable[[Floats], State], current: State, target: Floats
) -> State | None:
    """Backtrack from the target until the deviance falls enough (Armijo's rule)."""
    step, length = target - current.point, 1.0
    slope = float(current.gradient.dot(step))
    for _ in range(30):
        trial = evaluate(target if length == 1 else current.point + length * step)
        rise = trial.value - current.value
        if rise <= 1e-4 * length * slope + current.noise:
            return trial
        bend = rise - length * slope
        length *= min(max(-slope * length / (2 * bend), 0.1), 0.5) if bend > 0 else 0.1
    return None


def _secant(hessian: Floats, step: Floats, change: Floats) -> Floats:
    """The BFGS update, damped to stay positive definite (Powell 1978)."""
    predicted = hessian.dot(step)
    expected, found = float(step.dot(predicted)), float(step.dot(change))
    if not expected > 0:
        return hessian
    if found < 0.2 * expected:
        share = 0.8 * expected / (expected - found)
        change, found = share * change + (1 - share) * predicted, 0.2 * expected
    return (
        hessian + change[:, None] * (change / found) - predicted[:, None] * (predicted / expected)
    )


def _rank(spectrum: Spectrum) -> int:
    return int(np.count_nonzero(spectrum.values > 0))
