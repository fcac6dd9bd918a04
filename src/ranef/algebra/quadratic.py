"""Minimise a convex quadratic over the cone of covariance matrices."""

from typing import NamedTuple

import numpy as np

from ranef.algebra.cone import Cone
from ranef.algebra.dense import solve
from ranef.runtime.arrays import Floats

MAX_STEPS = 60


class _Iterate(NamedTuple):
    point: Floats
    envelope: float
    projected: Floats
    jacobian: Floats


def minimise_quadratic(
    cone: Cone, origin: Floats, gradient: Floats, hessian: Floats, largest: float, start: Floats
) -> Floats:
    """The point x of the cone that minimises g'd + d'Hd / 2, where d = x - origin.

    `largest` is H's largest eigenvalue. This is Newton's method on the forward-backward envelope
    (Patrinos and Bemporad 2013), a smooth convex function with the same minimiser. The answer is
    a projection, so its zero eigenvalues are exact.
    """
    rate, identity = 0.95 / largest, np.eye(cone.size)
    contraction = identity - rate * hessian
    rounding = 1e-14 * (1 + np.abs(gradient) @ (1 + np.abs(origin)))

    def visit(point: Floats) -> _Iterate:
        step = point - origin
        slope = gradient + hessian @ step
        projected, jacobian = cone.project(point - rate * slope)
        move = projected - point
        envelope = (gradient + slope) @ step / 2 + slope @ move + move @ move / (2 * rate)
        return _Iterate(point, float(envelope), projected, jacobian)

    current = visit(start)
    for _ in range(MAX_STEPS):
        move = current.projected - current.point
        direction = solve(identity - current.jacobian @ contraction, move)
        promise = direction @ contraction @ move / rate
        length = 1.0
        while True:
            trial = visit(current.point + length * direction)
            allowed = current.envelope - 1e-4 * length * promise + rounding
            if trial.envelope <= allowed or length < 1e-12:
                break
            length /= 4
        current = trial
        if promise <= 1e-6 * abs(current.envelope) + rounding:
            break
    return current.projected
