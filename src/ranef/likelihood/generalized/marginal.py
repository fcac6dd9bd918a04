"""The deviance of a generalized model, with its exact gradient. docs/methods.md derives it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ranef.algebra import levelwise, rowwise
from ranef.algebra.blas import N, T, add_block, product, weighted_product
from ranef.algebra.cone import Cone, kronecker, roots, to_matrix, to_point, unrooted
from ranef.algebra.dense import cholesky, combine, invert_lower, made_positive, project, times
from ranef.algebra.levelwise import Tables
from ranef.algebra.rowwise import Incidence
from ranef.algebra.solver import Solver, least_error
from ranef.families.evaluation import evaluate
from ranef.likelihood.generalized.integral import Integral, gauss_hermite, laplace
from ranef.likelihood.generalized.mode import Expansion, Mode, find_mode
from ranef.likelihood.generalized.model import Model
from ranef.likelihood.information import Moments, average_information, moments_of
from ranef.runtime.arrays import EPSILON, Floats
from ranef.runtime.jit import kernel

EXACT = 1e-16
"""The Newton decrement at which a mode counts as found."""
LONGEST_MOVE = 3.0
"""In one step of a dispersion or zero-inflation predictor. Beyond, the deviance can be flat."""
AT_LIMIT = 20.0
QUADRATURE_FLOOR = 1e-10
"""Added to variances, in units of a row's own, so that G has a Cholesky factor."""
RIDGE = 1e-9
BATCH = 32


@dataclass(frozen=True, eq=False)
class Marginal:
    """-2 log-likelihood less the family's constant, at a point (G, free parameters)."""

    model: Model
    points: int
    """Of quadrature. 1 is the Laplace approximation."""
    point: Floats
    value: float
    gradient: Floats
    variances: Floats
    root: Floats
    unroot: Floats
    mode: Mode
    inverse: Floats
    moments: Moments

    @property
    def noise(self) -> float:
        return self.mode.rounding + self.mode.decrement + 3 * self.mode.factor.logdet_error

    @cached_property
    def precision(self) -> float:
        """The mode's own error sets the floor."""
        return max(
            1e-9, least_error(self.model.solver), EPSILON * float(self.mode.entries.max(initial=0))
        )

    @cached_property
    def metric(self) -> Floats:
        cone = self.model.cone
        metric = to_matrix(cone, self.moments.expected) / np.sqrt(self.model.levels)
        return made_positive(metric) if cone.size else metric

    def moved(self, point: Floats, distance: float) -> Marginal | None:
        if distance and self._too_far(point):
            return None
        tolerance = min(EXACT + 1e-4 * distance, 0.01 * self.model.lightness)
        return marginal(self.model, self.points, point, self.mode.expansion, tolerance)

    def gradients(self, points: Floats) -> Iterator[Floats]:
        """At points close by, or NaN. Each batch of them reads the columns twice in all."""
        model, size = self.model, self.model.cone.size
        for batch in np.array_split(points, math.ceil(len(points) / min(BATCH, len(points) // 4))):
            rows = np.array(
                [times(batch[:, size:][:, span].copy(), x) for _, x, span in model.predictors]
            )
            rows[0] += 0.0 if model.offset is None else model.offset
            out = np.zeros(batch.shape)
            for number, point in enumerate(batch):
                own = rows[:, number].copy()
                found = _by_rows(model, self.points, point, own, self.mode.expansion, EXACT)
                out[number], rows[:, number] = np.nan if found is None else found.gradient, own
            for own, (_, x, span) in zip(rows, model.predictors, strict=True):
                out[:, size:][:, span] += product(own, N, x, T)
            yield from out

    def with_points(self, points: int) -> Marginal | None:
        return marginal(self.model, points, self.point, self.mode.expansion)

    def with_solver(self, solver: Solver) -> Marginal | None:
        model = replace(self.model, solver=solver)
        return marginal(model, self.points, self.point, self.mode.expansion)

    def _too_far(self, point: Floats) -> bool:
        """For counts, rows that are already at a limit may go on."""
        limit = AT_LIMIT if self.model.family.discrete else np.inf
        free, old = point[self.model.cone.size :], self.mode.expansion.predictors
        return any(
            np.abs(combine(free[span], columns).clip(-limit, limit) - own.clip(-limit, limit)).max()
            > LONGEST_MOVE
            for own, (name, columns, span) in zip(old, self.model.predictors, strict=True)
            if name in ("dispersion", "zero_inflation")
        )

    def curvature(self) -> Floats:
        """Average information in G. In the free parameters, the Hessian but for log|H|."""
        model, size = self.model, self.model.cone.size
        out, pulls = np.zeros((self.point.size,) * 2), self.mode_slopes
        if model.free_count:
            free = -2 * (self._second_derivatives() + times(self._mixed.T, pulls))
            out[size:, size:] = made_positive(free)
        if size:
            fixed = self.mode.factor, model.layout.tables, model.cone, self.mode.expansion.zz
            found = self.root, self.unroot, self.mode.modes, self.moments
            information, _ = average_information(*fixed, *found)
            usable = np.isfinite(information.sum())
            out[:size, :size] = information if usable else kronecker(model.cone, *[self.metric] * 2)
        return out

    @cached_property
    def mode_slopes(self) -> Floats:
        """The mode's derivatives in the free parameters, shape (q, f)."""
        slopes = self._mixed.copy()
        self.mode.factor.solve(slopes)
        return slopes

    @cached_property
    def _mixed(self) -> Floats:
        """The second derivatives of the log densities in u and the free parameters."""
        model, bends = self.model, self.mode.expansion.derivatives[1]
        mixed, out = np.zeros((2, model.layout.size, model.free_count))
        if not mixed.size:
            return np.asarray(out)
        for weights, (_, columns, span) in zip(bends, model.predictors, strict=True):
            mixed[:, span] += rowwise.weighted_totals(model.incidence, weights, columns)
        levelwise.transform(model.layout.tables, self.root, T, mixed, out)
        return np.asarray(out)

    def _second_derivatives(self) -> Floats:
        """Those in the free parameters. Beyond eta they are differences of the scores."""
        model, expansion = self.model, self.mode.expansion
        out = np.zeros((model.free_count,) * 2)
        for j, (_, left, rows) in enumerate(model.predictors):
            bends = expansion.derivatives[1]
            if j:
                step, shifted = 1e-5 * (-1) ** j, expansion.predictors.copy()  # thresholds part
                shifted[j] += step
                terms = np.empty((1 + len(shifted), shifted.shape[1]))
                evaluate(model.rowwise, shifted, terms)
                bends = (terms[1:] - expansion.derivatives[0]) / step
            for k, (_, right, columns) in enumerate(model.predictors[j:], j):
                block = weighted_product(left, bends[k], right)
                out[rows, columns] += block
                if k > j:
                    out[columns, rows] += block.T
            out[rows, rows] -= RIDGE * (model.lightness if j else model.unit) * np.eye(len(left))
        return out


def marginal(
    model: Model, points: int, point: Floats, near: Expansion | None, tolerance: float = EXACT
) -> Marginal | None:
    """The deviance at a point, or None where it does not exist. `near` speeds the search."""
    size = model.cone.size
    rows = model.fixed_predictors(point[size:])
    if (state := _by_rows(model, points, point, rows, near, tolerance)) is None:
        return None
    for own, (_, columns, span) in zip(rows, model.predictors, strict=True):
        state.gradient[size:][span] += project(columns, own)
    return state if math.isfinite(state.value + state.gradient.dot(state.gradient)) else None


def _by_rows(
    model: Model,
    points: int,
    point: Floats,
    fixed: Floats,
    near: Expansion | None,
    tolerance: float,
) -> Marginal | None:
    """With the gradient in G alone. That in the predictors overwrites `fixed`."""
    cone, tables = model.cone, model.layout.tables
    variances, root, unroot = roots(cone, point)
    if points > 1:  # the nodes must not turn with G's eigenvectors
        floor = QUADRATURE_FLOOR / model.unit + 1e-13 * variances.max()
        root = np.ascontiguousarray(cholesky(to_matrix(cone, point) + floor * np.eye(cone.order)))
        unroot = np.ascontiguousarray(invert_lower(root).T)
    if (mode := find_mode(model, root, fixed, near, tolerance)) is None:
        return None
    inverse, traces = mode.factor.invert(tables, mode.entries)
    moments = Moments(*moments_of(tables, cone, unroot, traces, mode.modes))
    if points > 1:
        integral = gauss_hermite(model, points, root, fixed, mode, inverse)
    else:
        integral = laplace(tables, mode, inverse, traces)
    if integral is None:
        return None
    gradient = np.zeros(point.size)
    leverage, v = _pull_on_mode(tables, model.incidence, root, mode.expansion.terms, integral)
    mode.factor.solve(v)
    arrays = mode.expansion.terms, mode.modes, mode.residual, leverage, v
    arguments = tables, cone, model.incidence, root, unroot, arrays, integral
    value, gradient[: cone.size] = _differentiate(*arguments, fixed)
    found = variances, root, unroot, mode, inverse, moments
    return Marginal(model, points, point, value, gradient, *found)


@kernel
def _pull_on_mode(
    tables: Tables, incidence: Incidence, root: Floats, terms: Floats, integral: Integral
) -> tuple[Floats, Floats]:
    """The deviance's derivatives in each row's weight, and in the mode.

    The system changes with eta through the third derivatives.
    """
    transposed, twist = np.empty(root.shape), terms[1 + 2 * len(integral.scores)]
    for a in range(len(root)):
        for b in range(len(root)):
            transposed[a, b] = root[b, a]
    by_zz = levelwise.congruence(tables, transposed, integral.by_system)
    leverage, by_eta = rowwise.quadratic_forms(incidence, by_zz), np.empty(twist.size)
    for row in range(twist.size):
        by_eta[row] = -leverage[row] * twist[row]
    pull = np.empty(integral.by_modes.shape)
    levelwise.transform(tables, root, T, rowwise.totals(incidence, by_eta), pull)
    for effect in range(len(pull)):
        pull[effect, 0] += integral.by_modes[effect, 0]
    return leverage, pull


@kernel
def _differentiate(
    tables: Tables,
    cone: Cone,
    incidence: Incidence,
    root: Floats,
    unroot: Floats,
    mode: tuple[Floats, Floats, Floats, Floats, Floats],
    integral: Integral,
    by_rows: Floats,
) -> tuple[float, Floats]:
    """The value at the exact mode and the gradient in G. `by_rows` gets that in the predictors.

    The mode moves to stay a mode. v, which is M times the pull on it, accounts for all its moves.
    """
    (terms, u, residual, leverage, v), count = mode, len(by_rows)
    effects, shift = np.empty(v.shape), np.zeros(leverage.size)
    levelwise.transform(tables, root, N, v, effects)
    rowwise.add_effects(incidence, effects, shift)
    for j in range(count):
        score, bend, twist = integral.scores[j], terms[1 + count + j], terms[1 + 2 * count + j]
        for row in range(shift.size):
            by_rows[j, row] = -2 * score[row] + shift[row] * bend[row] - leverage[row] * twist[row]

    half = np.zeros(root.shape)  # of Lambda' times the derivative in Lambda
    add_block(0.5, integral.by_root, half, 0)
    levelwise.add_level_products(tables, 0.5, v, u, half)
    levelwise.add_level_products(tables, 0.5, u, v, half)
    value = integral.value
    for effect in range(len(v)):
        value += v[effect, 0] * residual[effect, 0]
    return value, unrooted(cone, unroot, to_matrix(cone, to_point(cone, half)))
