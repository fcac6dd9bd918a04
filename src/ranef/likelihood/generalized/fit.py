"""Fit a generalized mixed model by maximum likelihood."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ranef.algebra.cone import to_matrix, to_point
from ranef.algebra.dense import times
from ranef.algebra.layout import Layout
from ranef.algebra.solver import Solver, choose_solver
from ranef.design.design import Design
from ranef.errors import DataError, RanefError, counted
from ranef.families.family import Family, Response
from ranef.likelihood.chart import Chart
from ranef.likelihood.estimate import (
    Coefficients,
    Estimate,
    Optimum,
    baseline_scale,
    covariance_in,
    few_effects,
    user_directions,
)
from ranef.likelihood.generalized.accuracy import Solution, laplace_shift, shift
from ranef.likelihood.generalized.checks import check_estimable, check_inside_range, check_not_exact
from ranef.likelihood.generalized.marginal import Marginal, marginal
from ranef.likelihood.generalized.mode import expansion_at
from ranef.likelihood.generalized.model import Model, Units, build_model
from ranef.likelihood.generalized.runaway import runaway_directions
from ranef.likelihood.generalized.start import HIGH, USUAL, first_state
from ranef.likelihood.hessian import measure_hessian, spread_on_face
from ranef.likelihood.identifiability import check_identifiable
from ranef.likelihood.linear.starts import FEW_LEVELS
from ranef.likelihood.optimise import minimise
from ranef.likelihood.probing import settle, solver_as_before
from ranef.likelihood.products import cross_products
from ranef.runtime.arrays import Floats
from ranef.runtime.progress import Progress

TOLERANCE = 1e-7
MANY_COLUMNS = 16
MAX_POINTS, MAX_NODES = 100, 20_000
LADDERS = {1: (5, 9, 15, 25, 51, 99), 2: (3, 5, 9, 15, 25), 3: (3, 5, 7, 11, 15)}
"""The numbers of points that are tried by default, by the number of effects for each level."""
LAPLACE_SHIFT, SETTLED_SHIFT = 0.2, 0.03
"""In standard errors: what quadrature must change to replace Laplace, or to need more points."""
UNSETTLED_SHIFT = 0.5
"""If the last rise in points still changes this much, the fit has not converged."""


def fit_generalized(
    design: Design, family: Family, response: Response, points: int | None, choice: str
) -> Estimate:
    """Without `points`, use as many as the data turn out to need."""
    _check_points(design, points or 1)
    check_estimable(design, family, response)
    model, units, tangled = _prepare(
        design, family, response, partial(choose_solver, choice=choice)
    )
    with Progress("Fitting") as progress, np.errstate(all="ignore"):

        def start(ratio: float = USUAL) -> Marginal:
            """Made anew each time, since a state is several times as large as the data."""
            check_not_exact(design, state := first_state(model, response, ratio))
            return state

        solution, found = _solve(start(), (points or 1) if design.groupings else 1, progress), 0.0
        if _may_have_a_better_peak(solution):
            solution = _better(solution, partial(start, HIGH), progress)
        if points is None and design.groupings:
            found = laplace_shift(solution, units) if solution.converged else 0.0
            if found > LAPLACE_SHIFT or not solution.converged:
                solution = _climb(solution, start, units, progress)
    check_not_exact(design, solution.state)
    check_inside_range(family, solution.converged)
    optimum = _optimum(solution, units, found)
    return _estimate(design, response, solution.state, units, optimum, tangled)


def restore_generalized(
    design: Design, family: Family, response: Response, optimum: Optimum
) -> Estimate | None:
    """The estimate at a known optimum, or None if that cannot be this design's."""
    if (found := resume_generalized(design, family, response, optimum)) is None:
        return None
    state, units, tangled = found
    return _estimate(design, response, state, units, optimum, tangled)


def resume_generalized(
    design: Design, family: Family, response: Response, optimum: Optimum
) -> tuple[Marginal, Units, list[str]] | None:
    _check_points(design, optimum.quadrature)
    model, units, tangled = _prepare(
        design, family, response, partial(solver_as_before, probing=optimum.probing)
    )
    basis, count = units.group_basis, len(units.to_user)
    sizes = optimum.coefficients.size, len(optimum.errors), optimum.group_part.size
    if optimum.basis.shape != basis.shape or sizes != (
        count,
        basis.size + count,
        design.rows.length,
    ):
        return None
    model, free = first_state(model, response).model, units.to_standard(optimum.coefficients)
    point = np.concatenate([to_point(model.cone, covariance_in(basis, optimum)), free])
    predictors = model.fixed_predictors(free)
    predictors[0] += optimum.group_part
    state = marginal(model, optimum.quadrature, point, expansion_at(model, predictors))
    return None if state is None else (state, units, tangled)


def most_points(design: Design) -> int:
    if len(design.groupings) > 1:
        return 1
    return min(MAX_POINTS, int(MAX_NODES ** (1 / max(design.group_width, 1))))


def _check_points(design: Design, points: int) -> None:
    if points <= most_points(design):
        return
    if len(design.groupings) > 1:
        raise RanefError(
            f"Quadrature needs a single grouping factor, and this model has "
            f"{len(design.groupings)}. Leave the option out, for the Laplace approximation."
        )
    raise RanefError(
        f"quadrature cannot be {points:,}. With {counted(design.group_width, 'effect')} for each "
        f"group, the most is {most_points(design)} points."
    )


def _prepare(
    design: Design, family: Family, response: Response, choose: Callable[[Layout], Solver]
) -> tuple[Model, Units, list[str]]:
    products = cross_products(design, None, None)
    tangled = check_identifiable(design, products, family.has_residual)
    return *build_model(design, family, response, products, choose(products.layout)), tangled


def _solve(start: Marginal, points: int, progress: Progress) -> Solution:
    """Search from `start`, take the last step too, and measure the Hessian there."""
    cone, first = start.model.cone, start if points == start.points else start.with_points(points)
    if first is None:
        return Solution(start, False, Chart.at(cone, start), start.curvature())
    descend = partial(
        minimise, cone, tolerance=TOLERANCE * start.model.lightness, progress=progress
    )
    found, probing = settle(cone, first.model.solver, descend(first), descend, progress)
    state, converged, _, target = found
    del start, first, found  # before further states take their room
    target[: cone.size] = to_point(cone, to_matrix(cone, target))  # as a file has it
    last = state.moved(target, 0.0)
    state, converged = last or state, converged and last is not None
    curvature = state.curvature()
    chart = Chart.at(cone, state, curvature)
    # Without group effects there is no log-determinant, and the curvature is the Hessian.
    batched = state.gradients if state.model.free_count >= MANY_COLUMNS else None
    hessian = measure_hessian(cone, state, chart, progress, batched) if cone.size else curvature
    if not math.isfinite(hessian.sum()):
        return Solution(state, False, chart, curvature, probing)
    return Solution(state, converged, chart, hessian, probing)


def _may_have_a_better_peak(solution: Solution) -> bool:
    """With few levels, one that stands far out is either noise or the sign of a large variance."""
    state = solution.state
    return any(
        own.levels <= FEW_LEVELS and state.variances[own.columns].min() <= 0
        for own in state.model.layout.groups
    )


def _better(solution: Solution, start: Callable[[], Marginal], progress: Progress) -> Solution:
    try:
        other = _solve(start(), solution.state.points, progress)
    except DataError:  # the link has no room for effects as large as these
        return solution
    return (
        other if other.converged and other.state.value < solution.state.value - 1e-3 else solution
    )


def _climb(
    solution: Solution, start: Callable[[], Marginal], units: Units, progress: Progress
) -> Solution:
    """Refit with the fewest points that the next number would not improve on."""
    groups = solution.state.model.layout.groups
    if len(groups) > 1 or groups[0].width not in LADDERS:
        return solution
    *_, below, top = ladder = list(LADDERS[groups[0].width])
    while ladder:
        if solution.converged:
            ladder = _from_enough(solution, ladder, units, progress)
        if (points := ladder[0]) == solution.state.points:
            break
        better = _solve(solution.state if solution.converged else start(), points, progress)
        if solution.converged and better.converged and points < top and _is_near(solution, better):
            return better
        solution, ladder = (better, ladder) if better.converged else (solution, ladder[1:])
    if solution.state.points == top and (coarse := solution.state.with_points(below)):
        return solution._replace(
            converged=shift(solution, units, coarse.gradient) < UNSETTLED_SHIFT
        )
    return solution


def _is_near(first: Solution, second: Solution) -> bool:
    """Within about two standard errors, where a rule that was enough is still enough."""
    move = second.state.point - first.state.point
    return bool(abs(move @ second.hessian @ move) < 8)


def _from_enough(
    solution: Solution, ladder: list[int], units: Units, progress: Progress
) -> list[int]:
    """The ladder, from the first rung that gives the next one's gradient at this point."""
    state, coarse = solution.state, None
    for rung, points in enumerate(ladder):
        progress.step()
        fine = state if points == state.points else state.with_points(points)
        if coarse and fine:
            gradient = state.gradient + fine.gradient - coarse.gradient
            if shift(solution, units, gradient) < SETTLED_SHIFT:
                return ladder[rung - 1 :]
        coarse = fine
    return ladder[-1:]


def _optimum(solution: Solution, units: Units, found: float) -> Optimum:
    state, converged, chart, hessian, probing = solution
    cone = state.model.cone
    errors = math.sqrt(2) * spread_on_face(cone, state, chart, hessian).T
    entries = np.zeros((cone.order, cone.order, errors.shape[1]))
    own = errors[: cone.size] / cone.weights[:, None]
    entries[cone.rows, cone.columns] = entries[cone.columns, cone.rows] = own
    fixed = state.model.fixed_predictors(state.point[cone.size :])
    by_entry = entries.reshape(cone.order**2, errors.shape[1])
    return Optimum(
        basis=units.group_basis,
        covariance=to_matrix(cone, state.point),
        converged=converged,
        coefficients=units.to_user.dot(state.point[cone.size :]),
        errors=np.concatenate([by_entry, units.to_user.dot(errors[cone.size :])]),
        group_part=state.mode.expansion.predictors[0] - fixed[0],
        quadrature=state.points,
        shift=found,
        probing=probing,
    )


def _estimate(
    design: Design,
    response: Response,
    state: Marginal,
    units: Units,
    optimum: Optimum,
    tangled: list[str],
) -> Estimate:
    model, family, basis = state.model, state.model.family, optimum.basis
    loglik = float(np.sum(model.rowwise.weights * family.constant(response))) - state.value / 2
    if state.points > 1:  # for a root whose columns are G's eigenvectors
        state = state.with_points(1) or state
    by_entry, errors = optimum.errors[: basis.size], optimum.errors[basis.size :]
    standard = units.to_standard(errors)
    runaway = user_directions(units.to_user, runaway_directions(state, standard))
    values, roots, runaways = map(units.split, (optimum.coefficients, errors, runaway))
    degenerate = state.variances <= 0
    return Estimate(
        method="ML",
        loglik=loglik,
        parameter_count=state.point.size,
        scale=baseline_scale(design, values["dispersion"]) if "dispersion" in values else None,
        optimum=optimum,
        coefficients={
            name: Coefficients(values[name], roots[name], own, runaways[name])
            for name, own in units.bases.items()
        },
        df=None,
        layout=model.layout,
        root=units.group_basis.dot(state.root) * ~degenerate,
        covariance_slopes=basis @ by_entry.T.reshape(errors.shape[1], *basis.shape) @ basis.T,
        degenerate=degenerate,
        modes=state.mode.modes[:, 0],
        coupling=times(state.mode_slopes, -standard),
        factor=state.mode.factor,
        inverse=state.inverse,
        tangled=tangled,
        few_information=_few_information(state),
    )


def _few_information(state: Marginal) -> Floats | None:
    if not (few := few_effects(layout := state.model.layout)).size:
        return None
    columns = layout.dense_columns(state.mode.entries, few)
    columns /= (scales := np.abs(columns).max(0) + 1e-300)
    state.mode.factor.solve(columns)
    return np.asarray(columns[few] * scales)
