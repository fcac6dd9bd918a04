"""One linear design and many outcomes, each with its own gaps and Satterthwaite's df.

The fixed columns are put in standard form once. Each outcome then needs its cross-products, a
search, and one more evaluation for each variance parameter, whose differences give both the Hessian
and the slopes of log(variance) that satterthwaite.py uses.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ranef.algebra.blas import dot
from ranef.algebra.iterative import Iterative
from ranef.algebra.rowwise import Incidence, weighted_entries, weighted_totals
from ranef.algebra.solver import choose_solver
from ranef.design.design import Design
from ranef.likelihood.identifiability import check_identifiable
from ranef.likelihood.linear import fit
from ranef.likelihood.linear.deviance import Problem
from ranef.likelihood.linear.scoring import evaluate, face_at, moved, search, turn
from ranef.likelihood.products import Sums, cross_products, standard_columns
from ranef.runtime.arrays import Floats, Integers, Mask
from ranef.runtime.jit import borrowed, helper, kernel

TOLERANCE = 1e-8
"""The Newton decrement: estimates are within about 0.0001 standard errors."""
STEP, FLAT, LEAST_LEFT = 1e-6, 1e-3, 1e-4
PRECISION = 2e-11
"""With more rounding error, a difference over STEP would be noise."""


class Outcomes(NamedTuple):
    """A row for each. `beta` is NaN for one that needs the general path."""

    beta: Floats
    std_error: Floats
    df: Floats
    rows: Integers
    singular: Mask


class _Probes(NamedTuple):
    """For each outcome: its optimum, and a step in each free coordinate of its `Face`."""

    bends: Floats
    scales: Floats
    """The steps, over STEP."""
    beta: Floats
    variances: Floats
    changes: Floats
    """Of the gradient."""


class SharedDesign:
    def __init__(self, design: Design, method: str, solver: str) -> None:
        self._design, self._restricted = design, method != "ML"
        products = cross_products(design, None, design.rows.weights)
        self.tangled = bool(check_identifiable(design, products))
        self.kept = products.fixed_basis.kept
        self._x, self._incidence = standard_columns(design, products)
        self._weights = (
            np.ones(design.rows.length) if design.rows.weights is None else design.rows.weights
        )
        self._transform = np.ascontiguousarray(products.fixed_basis.transform[self.kept])
        zz, zt, tt = products.sums
        padded = Sums(zz, np.pad(zt, [(0, 0), (0, 1)]), np.pad(tt, (0, 1)))
        self._problem = fit.linear_problem(
            design, replace(products, sums=padded), method, choose_solver(products.layout, solver)
        )
        self.iterative = isinstance(self._problem.solver, Iterative)

    def fit(self, outcomes: Floats) -> Outcomes:
        """`outcomes` has a row for each, with NaN for a gap."""
        present = ~np.isnan(outcomes)
        rows, (count, width), size = (
            present.sum(1),
            (len(outcomes), len(self._x)),
            self._problem.cone.size,
        )
        y, shift, unit = self._standardised(outcomes, present)
        shapes = [(size,), (size,), (width,), (size + 1, width), (size, size)]
        probes = _Probes(*(np.full((count, *own), np.nan) for own in shapes))
        problem = self._problem._replace(sums=Sums(*(own.copy() for own in self._problem.sums)))
        t = np.vstack([self._x, np.zeros(y.shape[1])])
        _probe_each(
            problem,
            self._incidence,
            t,
            self._weights,
            y,
            self._transform,
            probes,
        )
        df = self._df(probes, rows - width * self._restricted)
        usable = np.isfinite(df).all(1) & self._informed(present)
        beta = np.where(usable[:, None], shift + unit * probes.beta, np.nan)
        return Outcomes(
            beta,
            unit * np.sqrt(probes.variances[:, 0]),
            df,
            rows,
            np.asarray(np.isinf(probes.bends).any(1)),
        )

    def _standardised(self, outcomes: Floats, present: Mask) -> tuple[Floats, Floats, Floats]:
        """Less a rough fit, over their length; with that fit's coefficients and that length."""
        y = outcomes - self._design.rows.offset_or_zeros()
        means = np.nansum(y, 1, keepdims=True) / present.sum(1, keepdims=True)
        rough = np.where(present, y, means) * self._weights @ self._x.T
        left = y - rough @ self._x
        unit, whole = (
            np.sqrt(np.nansum(own**2 * self._weights, 1, keepdims=True)) for own in (left, y)
        )
        return left / np.where(unit > 1e-7 * whole, unit, np.inf), rough @ self._transform.T, unit

    def _informed(self, present: Mask) -> Mask:
        """Whether the rows left still tell the columns apart, and leave groups and a residual."""
        largest = max((np.bincount(codes).max() for codes in self._design.rows.codes), default=0)
        flags = np.asarray(present.sum(1) > max(len(self._x) + self._incidence.size, 2 * largest))
        for number in np.flatnonzero(flags & ~present.all(1)):
            gone = ~present[number]
            lost = self._x[:, gone] * np.sqrt(self._weights[gone])
            if np.square(lost).sum() > 1 - LEAST_LEFT:  # the trace bounds the largest eigenvalue
                flags[number] = np.linalg.norm(lost, 2) ** 2 < 1 - LEAST_LEFT
        return np.asarray(flags | present.all(1))

    def _df(self, probes: _Probes, residual_df: Integers) -> Floats:
        """In coordinates of `scales`, over those that are free. NaN if it is flat."""
        free, identity = np.isfinite(probes.bends), np.eye(probes.bends.shape[1])
        slopes = np.where(
            free[..., None], np.log(probes.variances[:, 1:] / probes.variances[:, :1]) / STEP, 0
        )
        hessian = probes.changes / STEP * probes.scales[:, None]
        hessian = (hessian + hessian.mT) / 2 + identity * np.where(free, probes.bends, 0)[:, None]
        hessian = np.where(free[:, None] & free[..., None], hessian, identity)
        known = np.asarray(np.isfinite(hessian).all((1, 2)))
        curvatures, axes = np.linalg.eigh(np.where(known[:, None, None], hessian, identity))
        curvatures[curvatures < FLAT] = np.nan
        spread = (np.square(axes.mT @ slopes) / curvatures[..., None]).sum(1)
        return np.where(
            known[:, None] & (probes.variances[:, 0] > 0),
            1 / (1 / residual_df[:, None] + spread),
            np.nan,
        )


@kernel
def _probe_each(
    whole: Problem,
    incidence: Incidence,
    t: Floats,
    weights: Floats,
    outcomes: Floats,
    transform: Floats,
    out: _Probes,
) -> None:
    """The last row of `t` takes each outcome in turn."""
    own, last = np.empty(weights.size), len(t) - 1
    unwhiten = np.empty((len(t), len(t)))
    whole, incidence, out = borrowed((whole, incidence, out))
    for number in range(len(outcomes)):
        gaps = 0
        for row in range(weights.size):
            missing = math.isnan(outcomes[number, row])
            gaps += missing
            own[row], t[last, row] = (
                (0.0, 0.0) if missing else (weights[row], outcomes[number, row])
            )
        problem = (
            _with_gaps(whole, incidence, t, own, gaps)
            if gaps
            else _with_outcome(whole, incidence, t, own)
        )
        point = np.full(whole.cone.size, math.nan)
        if problem.df > 0 and math.isfinite(search(problem, point, TOLERANCE, unwhiten)):
            _probe(problem, point, transform, out, number)


@helper
def _with_outcome(problem: Problem, incidence: Incidence, t: Floats, weights: Floats) -> Problem:
    (_, zt, tt), last = problem.sums, len(t) - 1
    zy = weighted_totals(incidence, weights, t[last:])
    for effect in range(len(zy)):
        zt[effect, last] = zy[effect, 0]
    for a in range(len(t)):
        tt[a, last] = tt[last, a] = _weighted_dot(t[a], weights, t[last])
    return problem


@helper
def _with_gaps(
    whole: Problem, incidence: Incidence, t: Floats, weights: Floats, gaps: int
) -> Problem:
    tt = np.empty((len(t), len(t)))
    for a in range(len(t)):
        for b in range(a + 1):
            tt[a, b] = tt[b, a] = _weighted_dot(t[a], weights, t[b])
    sums = Sums(
        weighted_entries(incidence, 1.0, weights), weighted_totals(incidence, weights, t), tt
    )
    return Problem(
        whole.tables,
        whole.cone,
        whole.solver,
        sums,
        whole.rows - gaps,
        whole.df - gaps,
        whole.levels,
    )


@helper
def _weighted_dot(a: Floats, weights: Floats, b: Floats) -> float:
    total = 0.0
    for row in range(weights.size):
        total += a[row] * weights[row] * b[row]
    return total


@helper
def _probe(problem: Problem, point: Floats, transform: Floats, out: _Probes, number: int) -> None:
    cone = problem.cone
    face = face_at(
        cone, point, _read(problem, point, transform, out.beta[number], out.variances[number, 0])
    )
    unused = np.empty(len(transform))
    for i in range(cone.size):
        a, b = cone.rows[i], cone.columns[i]
        least = problem.levels[a] / problem.rows
        out.scales[number, i] = scale = math.sqrt(
            (face.variances[a] + least) * (face.variances[b] + least)
        )
        out.bends[number, i] = face.bends[i] * scale * scale
        if face.bends[i] < math.inf:
            near = moved(cone, point, face.rotation[:, i].copy(), STEP * scale)
            gradient = turn(
                face.rotation, _read(problem, near, transform, unused, out.variances[number, i + 1])
            )
            for j in range(cone.size):
                out.changes[number, i, j] = gradient[j] - face.gradient[j]


@helper
def _read(
    problem: Problem, point: Floats, transform: Floats, beta: Floats, variances: Floats
) -> Floats:
    """Write the coefficients and their variances at a point, and return the gradient."""
    _, precision, gradient, unwhiten, _ = evaluate(problem, point, np.empty(problem.sums.zt.shape))
    width = len(transform)
    length = 1 / unwhiten[width, width] if precision < PRECISION else math.nan
    for j in range(width):
        beta[j], variances[j] = -length * dot(transform[j], unwhiten[width]), 0.0
        for a in range(width):
            variances[j] += (length * dot(transform[j], unwhiten[a])) ** 2 / problem.df
    return gradient
