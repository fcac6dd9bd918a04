"""One linear design and many outcomes, each with its own gaps and Satterthwaite's df.

The fixed columns are put in standard form once. Each outcome then needs its cross-products, a
search, and one more evaluation for each variance parameter, whose differences give both the Hessian
and the slopes of log(variance) that satterthwaite.py uses.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ranef.algebra.rowwise import Incidence, weighted_entries, weighted_totals
from ranef.design.design import Design
from ranef.likelihood.identifiability import check_identifiable
from ranef.likelihood.linear import fit
from ranef.likelihood.linear.deviance import Problem, evaluate_deviance
from ranef.likelihood.linear.scoring import factor_room, project, score
from ranef.likelihood.products import Sums, cross_products, standard_columns
from ranef.runtime.arrays import Floats, Integers, Mask
from ranef.runtime.jit import helper, kernel

TOLERANCE = 1e-9
"""The Newton decrement: estimates are within about 0.00003 standard errors."""
STEP, FLAT, LEAST_LEFT = 1e-6, 1e-3, 1e-4
DIRECT_STEPS = fit.DIRECT_STEPS


class Outcomes(NamedTuple):
    """A row for each. `beta` is NaN for one that needs the general path."""

    beta: Floats
    std_error: Floats
    df: Floats
    rows: Integers
    singular: Mask


class _Probes(NamedTuple):
    """For each outcome: its optimum, and a step from there in each coordinate."""

    points: Floats
    scales: Floats
    """The steps, over STEP."""
    beta: Floats
    variances: Floats
    gradients: Floats


class SharedDesign:
    def __init__(self, design: Design, method: str) -> None:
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
        self._problem = fit.linear_problem(design, replace(products, sums=padded), method)
        # The starts are those of the general search, so that both find the same optimum.
        cone, unequal = products.cone, np.array(fit.unequal_factors(products), bool)
        few = np.array(
            [
                group.levels <= fit.FEW_LEVELS
                for group in products.layout.groups
                for _ in range(group.width)
            ],
            bool,
        )
        self._starts = [
            np.array(
                [
                    np.where(moving, min(own, 1e9 / design.rows.length), fit.START)[cone.rows]
                    * (cone.rows == cone.columns)
                    for own in (fit.HIGH_START, *fit.RESTARTS * bool(moving.any()))
                ]
            )
            for moving in (unequal, few)  # gaps make any design unequal
        ]

    def fit(self, outcomes: Floats) -> Outcomes:
        """`outcomes` has a row for each, with NaN for a gap."""
        present = ~np.isnan(outcomes)
        rows, (count, width), size = (
            present.sum(1),
            (len(outcomes), len(self._x)),
            self._problem.cone.size,
        )
        y, shift, unit = self._standardised(outcomes, present)
        shapes = [(size,), (size,), (width,), (size + 1, width), (size + 1, size)]
        probes = _Probes(*(np.full((count, *own), np.nan) for own in shapes))
        problem = self._problem._replace(sums=Sums(*(own.copy() for own in self._problem.sums)))
        t = np.vstack([self._x, np.zeros(y.shape[1])])
        _probe_each(
            problem,
            self._incidence,
            t,
            self._weights,
            y,
            self._starts[0],
            self._starts[1],
            self._transform,
            probes,
        )
        df = self._df(probes, rows - width * self._restricted)
        usable = np.isfinite(df).all(1) & self._informed(present)
        beta = np.where(usable[:, None], shift + unit * probes.beta, np.nan)
        return Outcomes(
            beta, unit * np.sqrt(probes.variances[:, 0]), df, rows, (probes.points == 0).any(1)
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
        """Whether the rows left still tell the columns apart, and leave a residual."""
        flags = np.asarray(present.sum(1) > len(self._x) + self._incidence.size)
        for number in np.flatnonzero(flags & ~present.all(1)):
            gone = ~present[number]
            lost = self._x[:, gone] * np.sqrt(self._weights[gone])
            if np.square(lost).sum() > 1 - LEAST_LEFT:  # the trace bounds the largest eigenvalue
                flags[number] = np.linalg.norm(lost, 2) ** 2 < 1 - LEAST_LEFT
        return np.asarray(flags | present.all(1))

    def _df(self, probes: _Probes, residual_df: Integers) -> Floats:
        """In coordinates of `scales`, over the parameters that are not zero. NaN if it is flat."""
        free, identity = probes.points != 0, np.eye(probes.points.shape[1])
        slopes = np.log(probes.variances[:, 1:] / probes.variances[:, :1]) / STEP * free[..., None]
        hessian = (
            (probes.gradients[:, 1:] - probes.gradients[:, :1]) / STEP * probes.scales[:, None]
        )
        hessian = np.where(free[:, None] & free[..., None], (hessian + hessian.mT) / 2, identity)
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
    starts: Floats,
    starts_with_gaps: Floats,
    transform: Floats,
    out: _Probes,
) -> None:
    """The last row of `t` takes each outcome in turn."""
    own, last = np.empty(weights.size), len(t) - 1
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
        point = out.points[number]
        if problem.df > 0 and _search(problem, starts_with_gaps if gaps else starts, point):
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
        whole.pattern,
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
def _search(problem: Problem, starts: Floats, point: Floats) -> bool:
    """As `fit.search`: the later starts are tried unless the first leads straight inside."""
    best, unwhiten = math.inf, np.empty(problem.sums.tt.shape)
    for number in range(len(starts)):
        trial = starts[number].copy()
        value, steps = score(problem, trial, TOLERANCE, unwhiten)
        if math.isnan(value):
            return False
        inside = True
        if value < best - 1e-6:
            best = value
            for i in range(point.size):
                point[i], inside = trial[i], inside and trial[i] != 0
        if not number and inside and steps <= DIRECT_STEPS:
            break
    return True


@helper
def _probe(problem: Problem, point: Floats, transform: Floats, out: _Probes, number: int) -> None:
    cone, whitened, width = problem.cone, np.empty(problem.sums.zt.shape), len(transform)
    sizes = np.empty(cone.order)
    for i in range(cone.size):
        if cone.rows[i] == cone.columns[i]:
            sizes[cone.rows[i]] = point[i] + problem.levels[cone.rows[i]] / problem.rows
    for place in range(cone.size + 1):
        moved = point.copy()
        if place:
            i = place - 1
            out.scales[number, i] = math.sqrt(sizes[cone.rows[i]] * sizes[cone.columns[i]])
            moved[i] += STEP * out.scales[number, i]
        if not project(problem, moved):
            return
        factor, room = factor_room(problem)
        (_, _, gradient, _), _, (unwhiten, _), _ = evaluate_deviance(
            problem, moved, factor, room, whitened
        )
        for i in range(cone.size):
            out.gradients[number, place, i] = gradient[i]
        length = 1 / unwhiten[width, width]
        for j in range(width):
            variance = 0.0
            for a in range(width + 1):
                entry = 0.0
                for b in range(min(a + 1, width)):
                    entry += transform[j, b] * unwhiten[a, b]
                if a < width:
                    variance += entry * entry
                elif not place:
                    out.beta[number, j] = -length * entry
            out.variances[number, place, j] = variance * length * length / problem.df
