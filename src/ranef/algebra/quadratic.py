"""Minimise a quadratic over the cone of covariance matrices."""

from typing import NamedTuple

import numpy as np

from ranef.algebra.cone import Cone
from ranef.algebra.dense import eigen
from ranef.runtime.arrays import Floats

MAX_STEPS = 40


class _Iterate(NamedTuple):
    point: Floats
    envelope: float
    projected: Floats
    jacobian: Floats


def minimise_quadratic(
    cone: Cone, origin: Floats, gradient: Floats, hessian: Floats
) -> Floats | None:
    """A point x of the cone where g'd + d'Hd / 2 is least, for d = x - origin.

    H need only be convex along the face where x lies. None means that the quadratic falls away
    without a minimum nearby. This is Newton's method on the forward-backward envelope (Patrinos
    and Bemporad 2013), a smooth function with the same minimisers. The answer is a projection, so
    its zero eigenvalues are exact.
    """
    curvatures = eigen(hessian)[0]
    rate, identity = 0.9 / np.abs(curvatures).max(), np.eye(cone.size)
    contraction = identity - rate * hessian
    rounding = 1e-14 * (1 + np.abs(gradient) @ (1 + np.abs(origin)))
    reach = np.inf if curvatures[0] > 0 else 4 * (origin @ origin + cone.size)

    def visit(point: Floats) -> _Iterate:
        step = point - origin
        slope = gradient + hessian @ step
        projected, jacobian = cone.project(point - rate * slope)
        move = projected - point
        envelope = (gradient + slope) @ step / 2 + slope @ move + move @ move / (2 * rate)
        return _Iterate(point, float(envelope), projected, jacobian)

    current = visit(origin)
    for _ in range(MAX_STEPS):
        descent = contraction @ (current.projected - current.point)
        bends, axes = eigen(contraction - contraction @ current.jacobian @ contraction)
        direction = axes @ (descent @ axes / np.maximum(np.abs(bends), 1e-12))
        promise, length = direction @ descent / rate, 1.0
        while True:
            trial = visit(current.point + length * direction)
            allowed = current.envelope - 1e-4 * length * promise + rounding
            if trial.envelope <= allowed or length < 1e-12:
                break
            length /= 4
        current = trial
        if np.square(current.projected - origin).sum() > reach:
            return None
        if promise <= 1e-4 * abs(current.envelope) + rounding:
            break
    return current.projected
