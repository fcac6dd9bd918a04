"""Fit a Cox model."""

import numpy as np

from ranef.algebra.basis import Basis
from ranef.algebra.cone import roots, to_matrix, to_point
from ranef.algebra.dense import cholesky, combine, eigen, invert_lower, solve, times
from ranef.algebra.pattern import Pattern
from ranef.design.design import Design
from ranef.errors import DataError, RanefError
from ranef.families.family import Response
from ranef.likelihood.cox.partial import Cohort, Partial
from ranef.likelihood.cox.penalised import (
    EXACT,
    Hessian,
    Penalised,
    Problem,
    expected_mode,
    find_mode,
)
from ranef.likelihood.estimate import Coefficients, Estimate, Optimum, covariance_in
from ranef.likelihood.identifiability import check_identifiable
from ranef.likelihood.optimise import minimise
from ranef.likelihood.products import cross_products, standard_columns
from ranef.runtime.arrays import Floats
from ranef.runtime.memory import require_memory
from ranef.runtime.progress import Progress

START, TOLERANCE = 0.2, 1e-7
UNINFORMED = 1e-10
"""The information, over that of a column which varies within every risk set."""


def fit_cox(design: Design, response: Response, points: int | None) -> Estimate:
    if (points or 1) > 1:
        raise RanefError("A Cox model has no quadrature. Leave the option out.")
    with Progress("Fitting") as progress:
        problem, bases, tangled = _prepare(design, response, progress)
        cone, theta = problem.cone, np.zeros(problem.layout.size + len(problem.x))
        point = to_point(cone, START * np.eye(cone.order))
        if (
            mode := find_mode(problem, roots(cone, point)[1], theta, 1e-3 if cone.size else EXACT)
        ) is None:
            raise DataError("The offset is too large to compute with. It is on the log scale.")
        state, converged = Penalised(problem, point, mode), True
        if cone.size:
            _check_groups(design, state)
            state, converged, _, target = minimise(cone, state, TOLERANCE, progress)
            state = state.moved(to_point(cone, to_matrix(cone, target)), 0.0) or state
    return _estimate(state, *bases, converged, tangled)


def restore_cox(design: Design, response: Response, optimum: Optimum) -> Estimate | None:
    """The estimate at a known optimum, or None if that cannot be this design's."""
    with Progress("Loading") as progress:
        problem, (basis, group_basis), tangled = _prepare(design, response, progress)
        sizes = optimum.basis.shape, optimum.coefficients.size, optimum.group_part.size
        if sizes != (group_basis.shape, design.fixed.width, design.rows.length):
            return None
        kept = np.flatnonzero(basis.kept)[1:]
        beta = solve(basis.transform[kept, 1:], optimum.coefficients[kept])
        point = to_point(problem.cone, covariance_in(group_basis, optimum))
        root = roots(problem.cone, point)[1]
        near = Partial(
            problem.cohort, problem.offset + combine(beta, problem.x) + optimum.group_part
        )
        theta = expected_mode(problem, root, beta, near, Hessian.at(problem, near))
        if (mode := find_mode(problem, root, theta, np.inf)) is None:
            return None
    return _estimate(
        Penalised(problem, point, mode), basis, group_basis, optimum.converged, tangled
    )


def _prepare(
    design: Design, response: Response, progress: Progress
) -> tuple[Problem, tuple[Basis, Floats], list[str]]:
    products = cross_products(design, None, None)
    require_memory(
        14.0 * products.layout.size**2,
        f"the matrix that links a Cox model's {products.layout.size:,} group effects",
        "Use a parametric family such as weibull, which needs none, or strata().",
    )
    tangled = check_identifiable(design, products, has_residual=False)
    (x, incidence), cohort = standard_columns(design, products), Cohort.of(design, response)
    offset = np.zeros(design.rows.length) if design.rows.offset is None else design.rows.offset
    information = Partial(cohort, 0 * offset).information(x[1:])
    floor = UNINFORMED * cohort.event_weights.mean()
    basis, turn = _informed(products.fixed_basis, information, floor)
    arrays = cohort, times(turn.T, x[1:]), offset
    problem = Problem(*arrays, products.layout, products.cone, incidence, progress)
    return problem, (basis, products.group_basis), tangled


def _informed(basis: Basis, information: Floats, floor: float) -> tuple[Basis, Floats]:
    """Drop the columns that tell no rows of a risk set apart, and whiten the others.

    `information` is that of the basis's columns after the intercept. Also returns the matrix that
    takes those columns to the new ones.
    """
    turn, useful = invert_lower(cholesky(information)).T, np.ones(len(information), bool)
    if not (turn.diagonal() ** 2 < 1 / floor).all():
        turn = np.eye(len(information))
        for j in range(len(turn)):  # Gram-Schmidt
            earlier = turn[:, :j][:, useful[:j]]
            turn[:, j] -= earlier @ (earlier.T @ information[:, j])
            told = turn[:, j] @ information @ turn[:, j]
            useful[j] = told > floor
            turn[:, j] /= np.sqrt(told) if useful[j] else 1.0
    places, both = np.flatnonzero(basis.kept)[1:], basis.transform[:, 1:] @ turn
    kept, all_null = basis.kept.copy(), np.zeros((len(both),) * 2)
    all_null[:, ~kept] = basis.null
    for j in np.flatnonzero(~useful).tolist():
        all_null[:, places[j]] = null = both[:, j] / both[places[j], j]
        both -= np.outer(null, both[places[j]])
        kept[places[j]] = False
    transform = np.hstack([basis.transform[:, :1], both[:, useful]])
    return Basis(transform, kept, all_null[:, ~kept]), turn[:, useful]


def _check_groups(design: Design, state: Penalised) -> None:
    told = state.mode.hessian.groups.diagonal()
    for grouping, group in zip(design.groupings, state.problem.layout.groups, strict=True):
        least = told[group.effects].reshape(group.width, -1).sum(1).min()
        if least < 1e-8 * state.problem.cohort.event_weights.sum():
            raise DataError(
                f"No two levels of {grouping.name!r} are ever at risk together, so their baselines "
                "already account for every difference. Keep it in strata() or in the group term."
            )


def _estimate(
    state: Penalised, basis: Basis, group_basis: Floats, converged: bool, tangled: list[str]
) -> Estimate:
    problem, (theta, partial, _, system, step, decrement) = state.problem, state.mode
    size, tables = problem.layout.size, problem.layout.tables
    to_user = basis.transform[:, 1:].copy()
    to_user[0] = 0.0  # the baseline has taken over the intercept
    errors = invert_lower(system.factor[size:, size:]).T
    runaway = np.empty((len(errors), 0))
    if np.ptp(combine(step[size:], problem.x)) > 0.1:
        told, axes = eigen(system.factor[size:, size:] @ system.factor[size:, size:].T)
        runaway = axes[:, told <= max(1e-6, told[0])]
    runaway = to_user @ runaway
    runaway[np.abs(runaway) < 1e-6 * np.linalg.norm(to_user, axis=1)[:, None]] = 0.0
    beta, degenerate = to_user @ theta[size:], state.variances <= 0
    group_part = partial.eta - problem.offset - combine(theta[size:], problem.x)
    converged = converged and bool(decrement < 1e-5 or runaway.size)
    covariance = to_matrix(problem.cone, state.point)
    pulls = times(state.factor, system.factor[size:, :size].T @ errors)  # Lambda' Z'HX errors
    return Estimate(
        method="ML",
        loglik=-state.value / 2,
        parameter_count=len(errors) + problem.cone.size,
        scale=None,
        optimum=Optimum(group_basis, covariance, converged, beta, group_part=group_part),
        coefficients={"mean": Coefficients(beta, to_user @ errors, basis, runaway)},
        df=None,
        layout=problem.layout,
        root=group_basis @ state.root * ~degenerate,
        covariance_slopes=None,
        degenerate=degenerate,
        modes=state.modes[:, 0],
        coupling=times(state.inverse, pulls),
        pattern=Pattern.dense(size),
        factor=state.factor.ravel("F"),
        inverse=state.inverse[tables.rows, tables.columns],
        tangled=tangled,
    )
