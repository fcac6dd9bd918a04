"""Measure a deviance's Hessian, and the spread of the estimates that follows from it."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from ranef.algebra.cone import Cone, kronecker, spectrum, to_matrix, to_point
from ranef.algebra.dense import eigen, solve
from ranef.likelihood.chart import Chart, Evaluation
from ranef.runtime.arrays import Floats
from ranef.runtime.progress import Progress

FLAT = 1e-5
"""The deviance is flat along a direction of lower curvature, in units of about a standard error."""


def probes(cone: Cone, state: Evaluation, chart: Chart) -> tuple[Floats, Floats]:
    """A point, and as rows the steps for forward differences: v v', which cannot leave the cone."""
    own, origin = slice(cone.size), state.point.copy()
    origin[own] = to_point(cone, to_matrix(cone, origin))  # to the last bit, as a file has it
    directions, reach = np.eye(origin.size), chart.from_point[own].dot(origin).tolist()
    directions[own, own] = cone.spanning_rays() * (1 + max(reach, default=0))
    return origin, math.sqrt(state.precision) * directions.dot(chart.to_point.T)


def measure_hessian(
    cone: Cone,
    state: Evaluation,
    chart: Chart,
    progress: Progress,
    gradients: Callable[[Floats], Iterable[Floats]] | None = None,
) -> Floats:
    """By differences of the exact gradient. All NaN if the deviance does not exist all round.

    `gradients` is a quicker way than `moved` to those at several points.
    """
    origin, steps = probes(cone, state, chart)

    def gradient(point: Floats) -> Floats:
        moved = state.moved(point, 0.0)
        return np.full_like(point, np.nan) if moved is None else moved.gradient

    found = []
    for own in gradients(origin + steps) if gradients else map(gradient, origin + steps):
        progress.step()
        found.append(own)
    hessian = solve(steps, np.array(found) - state.gradient)
    return (hessian + hessian.T) / 2


def spread_on_face(cone: Cone, state: Evaluation, chart: Chart, hessian: Floats) -> Floats:
    """S with S'S = inv(H), among the points whose covariance matrix has the estimate's rank."""
    own, face = slice(cone.size), chart.to_point.copy()
    values, vectors = spectrum(cone, state.point)
    axes = vectors / np.sqrt(vectors.T.dot(state.metric).dot(vectors).diagonal())
    face[own, own] = kronecker(cone, axes, axes)
    if min(values, default=1) <= 0:
        # Matrices of fixed rank form a curved surface, along which the gradient bends.
        free = values > 0
        null, span = vectors[:, ~free] @ vectors[:, ~free].T, vectors[:, free]
        outward = null @ to_matrix(cone, state.gradient) @ null
        hessian = hessian.copy()
        hessian[own, own] += 2 * kronecker(cone, outward, (span / values[free]) @ span.T)
        face = np.delete(face, np.flatnonzero(~(free[cone.rows] | free[cone.columns])), axis=1)
    if not face.size:
        return face.T
    curvatures, axes = eigen(face.T.dot(hessian).dot(face))
    lengths = [value**-0.5 if value > FLAT else 0.0 for value in curvatures.tolist()]
    spread: Floats = face.dot(axes) * lengths
    return spread.T
