"""A small linear model's whole search in one kernel, for when thousands are fitted.

Newton steps are taken along the face of the cone where the point lies, and then projected back
(Bertsekas 1982). The Hessian starts as the average information, and near the optimum follows BFGS
updates. A search that falters is left to the general one in optimise.py.
The problem's solver must be a `Pattern`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ranef.algebra import system
from ranef.algebra.blas import N, T, dot, part, product, solve_small
from ranef.algebra.cone import Cone, kronecker, spectrum
from ranef.algebra.solver import invert_with_traces
from ranef.likelihood.information import Moments, information_sides
from ranef.likelihood.linear.deviance import Problem, assemble, conclude, profiled_curvature
from ranef.likelihood.linear.starts import starting_points
from ranef.likelihood.optimise import NEAR, WORST_PRECISION
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import borrowed, helper

MAX_STEPS, MOST_HALVINGS, NUDGE = 50, 6, 1e-9
ROUGH = 1e-3
"""The Newton decrement at which starts are compared."""


State = tuple[Floats, Floats, Floats, Moments]
"""The factor, Lambda, inv(Lambda') and the moments."""


class Face(NamedTuple):
    """Coordinates in the eigenvectors of G. Those of an eigenvalue that stays zero are held."""

    rotation: Floats
    """From these coordinates to a point's."""
    variances: Floats
    """The eigenvalues: 0 if held."""
    gradient: Floats
    bends: Floats
    """What each coordinate's curvature gains from keeping G's rank. Infinite if it is held."""


@helper
def search(problem: Problem, point: Floats, tolerance: float, unwhiten: Floats) -> float:
    """Move `point` to the best optimum. Returns the deviance, or NaN if any search falters.

    Where one start is enough, it is `point` unless that is NaN. `unwhiten` is as in `Deviance`.
    """
    starts, best = (
        starting_points(problem.tables, problem.cone, problem.sums, problem.rows),
        math.inf,
    )
    for number in range(len(starts)):
        start = starts[number]
        value = _score(problem, start, ROUGH, unwhiten) if len(starts) > 1 else math.inf
        if math.isnan(value):
            return value
        for i in range(point.size):
            point[i] = start[i] if value < best or math.isnan(point[i]) else point[i]
        best = min(best, value)
    return _score(problem, point, tolerance, unwhiten)


@helper
def _score(problem: Problem, point: Floats, tolerance: float, unwhiten: Floats) -> float:
    cone, whitened, trial = problem.cone, np.empty(problem.sums.zt.shape), point.copy()
    hessian, step, before = (
        np.empty((cone.size, cone.size)),
        np.zeros(cone.size),
        np.zeros(cone.size),
    )
    best, decrement, share, halvings = math.inf, math.inf, 1.0, 0
    for _ in range(MAX_STEPS):
        value, precision, gradient, own, state = evaluate(problem, trial, whitened)
        if value < best + precision * problem.rows and precision < WORST_PRECISION:
            if not (decrement < NEAR and _update(hessian, point, trial, before, gradient)):
                hessian = _curvature(problem, state, whitened, gradient)
            for i in range(cone.size):
                point[i], before[i] = trial[i], gradient[i]
            step, decrement = _newton(face_at(cone, point, gradient), hessian)
            best, share = value, 1.0
            if decrement < tolerance:
                _store(own, unwhiten)
                return value
        else:
            halvings, share = halvings + 1, share / 2
        if halvings > MOST_HALVINGS or not math.isfinite(decrement):
            break
        trial = moved(cone, point, step, -share)
    return math.nan


@helper
def evaluate(
    problem: Problem, point: Floats, whitened: Floats
) -> tuple[float, float, Floats, Floats, State]:
    """As `Deviance`: its value, precision, gradient and unwhiten, and what the curvature needs."""
    tables, cone, _, sums, rows, df, levels = problem
    pattern: Any = problem.solver
    length = pattern.rows.size + pattern.tail**2 + pattern.order.size
    point, whitened = borrowed((point, whitened))
    (rooted, entries), factor = assemble(tables, cone, sums, point, whitened), np.zeros(length)
    logdet = system.factorise(pattern, entries, 1.0, factor)
    _, traces = invert_with_traces(tables, entries, pattern, factor, np.zeros(length))
    solved = traces, sums.tt, system.solve_with_gram(pattern, factor, whitened)
    summary, unwhiten, moments = conclude(
        tables, cone, (rows, df, levels), rooted, solved, whitened
    )
    state = factor, rooted[1], rooted[2], Moments(*moments)
    return logdet + summary[0], summary[1], summary[2], unwhiten, state


@helper
def _curvature(problem: Problem, state: State, whitened: Floats, gradient: Floats) -> Floats:
    (tables, cone, _, sums, _, df, _), (factor, root, unroot, moments) = problem, state
    pattern: Any = problem.solver
    modes = part(whitened, 0, len(whitened), whitened.shape[1] - 1, 1)
    for effect in range(len(modes)):
        modes[effect, 0] *= math.sqrt(df)
    spherical, solved = information_sides(tables, cone, sums.zz, root, unroot, modes, moments)
    system.solve(pattern, factor, solved)
    information = product(spherical, T, solved, N)
    return profiled_curvature(information, spherical, whitened, moments.expected, gradient, df)


@helper
def moved(cone: Cone, point: Floats, step: Floats, share: float) -> Floats:
    """The point of the cone that is nearest to point + share * step."""
    out = np.empty(cone.size)
    for i in range(cone.size):
        out[i] = point[i] + share * step[i]
    values, vectors = spectrum(cone, out)
    for i in range(cone.size):
        out[i] = 0.0
        for a in range(cone.order):
            out[i] += (
                cone.weights[i]
                * max(values[a], 0.0)
                * vectors[cone.rows[i], a]
                * vectors[cone.columns[i], a]
            )
    return out


@helper
def face_at(cone: Cone, point: Floats, gradient: Floats) -> Face:
    """A nudge downhill turns a zero eigenvalue negative if it should stay, and else positive."""
    nudged, size = np.empty(cone.size), math.sqrt(dot(point, point)) + 1e-3
    for i in range(cone.size):
        nudged[i] = point[i] - NUDGE * size * gradient[i] / (math.sqrt(dot(gradient, gradient)) + 1)
    variances, vectors = spectrum(cone, nudged)
    rotation = kronecker(cone, vectors, vectors)
    turned, outward, bends = turn(rotation, gradient), np.zeros(cone.order), np.zeros(cone.size)
    for i in range(cone.size):
        if cone.rows[i] == cone.columns[i] and variances[cone.rows[i]] <= 0:
            variances[cone.rows[i]], outward[cone.rows[i]] = 0.0, abs(turned[i])
    for i in range(cone.size):
        a, b = cone.rows[i], cone.columns[i]
        larger = max(variances[a], variances[b])
        bends[i] = (outward[a] + outward[b]) / larger if larger > 0 else math.inf
    return Face(rotation, variances, turned, bends)


@helper
def turn(rotation: Floats, gradient: Floats) -> Floats:
    out = np.zeros(gradient.size)
    for i in range(out.size):
        for j in range(out.size):
            out[j] += rotation[i, j] * gradient[i]
    return out


@helper
def _newton(face: Face, hessian: Floats) -> tuple[Floats, float]:
    """Minus the step, in a point's coordinates, and the decrement."""
    own, step = (
        product(face.rotation, T, product(hessian, N, face.rotation, N), N),
        np.empty(len(hessian)),
    )
    for i in range(len(own)):
        own[i, i] += min(face.bends[i], 1e100)
    along = solve_small(own, face.gradient)
    for i in range(len(own)):
        step[i] = dot(face.rotation[i], along)
    return step, dot(along, face.gradient)


@helper
def _update(hessian: Floats, old: Floats, new: Floats, before: Floats, after: Floats) -> bool:
    """BFGS. False, and no change, if the deviance did not curve upwards along the step."""
    step, change, expected = np.empty(old.size), np.empty(old.size), np.empty(old.size)
    for i in range(old.size):
        step[i], change[i] = new[i] - old[i], after[i] - before[i]
    for i in range(old.size):
        expected[i] = dot(hessian[i], step)
    seen, promised = dot(change, step), dot(expected, step)
    if not seen > 0.05 * promised > 0:
        return False
    for i in range(old.size):
        for j in range(old.size):
            hessian[i, j] += change[i] * change[j] / seen - expected[i] * expected[j] / promised
    return True


@helper
def _store(matrix: Floats, out: Floats) -> None:
    for a in range(len(matrix)):
        for b in range(len(matrix)):
            out[a, b] = matrix[a, b]
