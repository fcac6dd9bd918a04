"""Find where a profile deviance has risen by z^2.

A quantity g is held near a value c by the penalty ((g - c) / h)^2. The optimum under that penalty
lies exactly on g's profile, and the penalty's pull is the profile's slope. So Newton's method
applies to the signed root of the rise, which is nearly linear (Bates and Watts 1988).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ranef.algebra.cone import Cone
from ranef.algebra.dense import made_positive, solve
from ranef.likelihood.chart import Evaluation
from ranef.likelihood.optimise import minimise
from ranef.likelihood.surface import Quantity
from ranef.runtime.arrays import Floats
from ranef.runtime.progress import Progress

SOFTNESS = 0.3
"""h, in standard errors."""
TOLERANCE, CLOSE = 1e-5, 0.01
MAX_STEPS = 40
FARTHEST = 1e8
"""In standard errors. Beyond, a limit counts as infinite."""


class Reading(NamedTuple):
    value: float
    root: float
    """Of the rise in deviance."""
    slope: float
    """That root's, in the value."""


Probe = Callable[[float, float], Reading | None]
"""From the value to aim at and the slope to expect there. None if the search fails."""


def profile_limits(
    cone: Cone, state: Evaluation, quantity: Quantity, z: float, positive: bool, progress: Progress
) -> list[float]:
    estimate, gradient = quantity.at(state.point)
    error = math.sqrt(2 * gradient @ solve(made_positive(state.curvature()), gradient))

    def probing() -> Probe:
        latest = state

        def probe(aim: float, slope: float) -> Reading | None:
            nonlocal latest
            width = SOFTNESS / abs(slope)
            centre = aim + width * width * z * slope
            found, converged, *_ = minimise(
                cone, _Held(latest, quantity, centre, width), TOLERANCE, progress
            )
            if not converged:
                return None
            latest, value = found.free, quantity.at(found.point)[0]
            root = math.sqrt(max(latest.value - state.value, 0.0))
            return Reading(value, root, (centre - value) / width**2 / max(root, 1e-3))

        return probe

    return [find_limit(probing(), estimate, side * error, z, positive) for side in (-1, 1)]


def find_limit(probe: Probe, estimate: float, error: float, z: float, positive: bool) -> float:
    """On the side that the sign of `error` gives. NaN if the deviance cannot be followed there."""
    falling, zero = positive and error < 0, 1e-9 * abs(error)
    now, inside, outside = Reading(estimate, 0.0, 1 / error), estimate, math.nan
    for _ in range(MAX_STEPS):
        if falling and inside <= zero:
            return 0.0
        step = (z - now.root) / now.slope
        # With a correlated effect the root is linear in the sd near zero, and no probe gets there.
        if falling and now.value < 1e6 * zero and step < -3 * now.value:
            return 0.0
        if abs(z - now.root) < CLOSE and not (falling and now.value <= zero):
            return max(now.value + step, 0.0 if positive else -math.inf)
        if falling and now.value > zero:  # Newton's step for the sd
            step = now.value * (max(1 + step / now.value / 2, 0) ** 2 - 1)
        aim = now.value + step
        if math.isnan(outside):
            reach = 10 * max(abs(inside - estimate), abs(error))
            aim = inside + math.copysign(min(abs(step), reach), error)
        elif not min(inside, outside) < aim < max(inside, outside) or (
            falling and now.value <= zero
        ):
            aim = (inside + outside) / 2
        if abs(aim - estimate) > FARTHEST * abs(error):
            return math.copysign(math.inf, error)
        if (found := probe(aim, now.slope)) is None:
            outside = aim
            continue
        inside, outside = (found.value, outside) if found.root < z else (inside, found.value)
        now = found if found.slope / now.slope > 0.1 else found._replace(slope=now.slope / 10)
    return math.nan


class _Held:
    """A deviance with the penalty added."""

    def __init__(self, free: Evaluation, quantity: Quantity, centre: float, width: float) -> None:
        self.free, self._penalty = free, (quantity, centre, width)
        self.point, self.variances, self.metric = free.point, free.variances, free.metric
        self.noise, self.precision = free.noise, free.precision
        value, gradient = quantity.at(free.point)
        distance, self._pull = (value - centre) / width, gradient / width
        self.value = free.value + distance**2
        self.gradient = free.gradient + 2 * distance * self._pull

    def curvature(self) -> Floats:
        return self.free.curvature() + 2 * np.outer(self._pull, self._pull)

    def moved(self, point: Floats, distance: float) -> _Held | None:
        free = self.free.moved(point, distance)
        return None if free is None else _Held(free, *self._penalty)
