"""Fit a Cox model."""

from dataclasses import replace

import numpy as np
from scipy.linalg import null_space

from ranef.algebra.basis import Basis
from ranef.algebra.blas import N, T, product
from ranef.algebra.cone import roots, to_matrix, to_point
from ranef.algebra.dense import cholesky, combine, eigen, invert_lower, made_positive, solve, times
from ranef.algebra.pattern import find_pattern
from ranef.design.columns import Columns
from ranef.design.design import Design
from ranef.errors import DataError, RanefError
from ranef.families.family import Response
from ranef.likelihood.cox.intervals import Border, cut_time
from ranef.likelihood.cox.mode import EXACT, Expansion, Mode, Problem, expected_mode, find_mode
from ranef.likelihood.cox.partial import Cohort, Partial
from ranef.likelihood.cox.penalised import Final, Sparse, final_state
from ranef.likelihood.estimate import (
    Coefficients,
    Estimate,
    Optimum,
    covariance_in,
    few_effects,
    user_directions,
)
from ranef.likelihood.identifiability import check_identifiable
from ranef.likelihood.optimise import minimise
from ranef.likelihood.products import cross_products, standard_columns
from ranef.runtime.arrays import Floats, Integers
from ranef.runtime.memory import require_memory
from ranef.runtime.progress import Progress

START = 0.2
MANY_EFFECTS = 200
"""From here the exact log-determinant is dear, so the sparse one leads the search to its end."""
MOST_DENSE = 1_000
UNINFORMED = 1e-10
"""The information, over that of a column which varies within every risk set."""


def fit_cox(design: Design, response: Response, points: int | None, exact: bool) -> Estimate:
    if (points or 1) > 1:
        raise RanefError("A Cox model has no quadrature. Leave the option out.")
    with Progress("Fitting") as progress, np.errstate(all="ignore"):
        problem, bases, tangled = _prepare(design, response, progress)
        cone, theta = problem.cone, np.zeros(problem.layout.size + len(problem.x))
        point, dense = to_point(cone, START * np.eye(cone.order)), _is_dense(problem, exact)
        if (
            mode := find_mode(problem, roots(cone, point)[1], theta, 1e-3 if cone.size else EXACT)
        ) is None:
            raise DataError("The offset is too large to compute with. It is on the log scale.")
        state, converged = (
            _search(design, point, mode, dense) if cone.size else (final_state(point, mode), True)
        )
    return _estimate(design, state, *bases, converged, tangled)


def _search(design: Design, point: Floats, mode: Mode, dense: bool) -> tuple[Final, bool]:
    problem = mode.expansion.problem
    cone, many = problem.cone, problem.layout.size > MANY_EFFECTS
    if many:
        rough, _, _, target = minimise(cone, Sparse(point, mode), 0.01, problem.progress)
        rough = rough.moved(target, 0.0) or rough
        point, mode = rough.point, rough.mode
    if not dense:
        root, partial = mode.expansion.root, mode.expansion.partial
        problem = _with_intervals(problem, cut_time(problem.cohort.sets, partial.risks))
        mode = mode._replace(expansion=Expansion(problem, root, partial))
    _check_groups(design, state := final_state(point, mode))
    state, converged, _, target = minimise(cone, state, 2e-5 if many else 1e-7, problem.progress)
    if not many or state.mode.decrement > 1e-8:
        state = state.moved(target, 0.0) or state
    return state, converged


def restore_cox(design: Design, response: Response, optimum: Optimum) -> Estimate | None:
    """The estimate at a known optimum, or None if that cannot be this design's."""
    with Progress("Loading") as progress:
        found = resume_cox(design, response, optimum, progress)
    return (
        None
        if found is None
        else _estimate(design, found[0], *found[1], optimum.converged, found[2])
    )


def resume_cox(
    design: Design, response: Response, optimum: Optimum, progress: Progress
) -> tuple[Final, tuple[Basis, Floats], list[str]] | None:
    with np.errstate(all="ignore"):
        problem, (basis, group_basis), tangled = _prepare(design, response, progress)
        sizes = optimum.basis.shape, optimum.coefficients.size, optimum.group_part.size
        if sizes != (group_basis.shape, design.fixed.width, design.rows.length):
            return None
        if optimum.intervals:
            problem = _with_intervals(problem, np.array(optimum.intervals))
        else:
            _require_room(problem.layout.size)
        kept = np.flatnonzero(basis.kept)[1:]
        beta = solve(basis.transform[kept, 1:], optimum.coefficients[kept])
        point = to_point(problem.cone, covariance_in(group_basis, optimum))
        root = roots(problem.cone, point)[1]
        near = Partial(
            problem.cohort, problem.offset + combine(beta, problem.x) + optimum.group_part
        )
        theta = expected_mode(problem, root, beta, near, 1e-13)
        if (mode := find_mode(problem, root, theta, np.inf)) is None:
            return None
    return final_state(point, mode), (basis, group_basis), tangled


def deviance_given(state: Final, contrast: Floats, value: float) -> float | None:
    """The least deviance with this combination of the problem's coefficients held at a value."""
    problem, size = state.problem, state.problem.layout.size
    others = null_space(contrast[None])
    offset = problem.offset + combine(value * contrast / (contrast @ contrast), problem.x)
    held = replace(problem, x=times(others.T, problem.x), offset=offset)
    theta = np.r_[state.mode.theta[:size], state.mode.theta[size:] @ others]
    if (mode := find_mode(held, state.root, theta, EXACT)) is None:
        return None
    state = final_state(state.point, mode)
    return (minimise(held.cone, state, 1e-5, held.progress).state if size else state).value


def _prepare(
    design: Design, response: Response, progress: Progress
) -> tuple[Problem, tuple[Basis, Floats], list[str]]:
    products = cross_products(design, None, None)
    tangled = check_identifiable(design, products, has_residual=False)
    (x, incidence), cohort = standard_columns(design, products), Cohort.of(design, response)
    offset = design.rows.offset_or_zeros()
    information = Partial(cohort, 0 * offset).information(x[1:])
    floor = UNINFORMED * cohort.event_weights.mean()
    basis, turn = _informed(products.fixed_basis, information, floor)
    arrays = cohort, product(np.ascontiguousarray(turn), T, x[1:], N), offset
    layout = products.layout
    problem = Problem(*arrays, layout, products.cone, find_pattern(layout), incidence, progress)
    return problem, (basis, products.group_basis), tangled


def _is_dense(problem: Problem, exact: bool) -> bool:
    size, (sets, weights, *_) = problem.layout.size, problem.cohort
    if not exact and size > MOST_DENSE and cut_time(sets, weights).size < size / 4:
        return False
    _require_room(size)
    return True


def _require_room(size: int) -> None:
    require_memory(
        10.0 * size**2,
        f"the matrix that links a Cox model's {size:,} group effects",
        "Leave solver out and use fewer strata, or use a parametric family such as weibull.",
    )


def _with_intervals(problem: Problem, firsts: Integers) -> Problem:
    return replace(problem, border=Border.of(problem.cohort, problem.layout, firsts))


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


def _check_groups(design: Design, state: Final) -> None:
    told = state.told
    for grouping, group in zip(design.groupings, state.problem.layout.groups, strict=True):
        least = told[group.effects].reshape(group.width, -1).sum(1).min()
        if least < 1e-8 * state.problem.cohort.event_weights.sum():
            raise DataError(
                f"No two levels of {grouping.name!r} are ever at risk together, so their baselines "
                "already account for every difference. Keep it in strata() or in the group term."
            )


def _estimate(
    design: Design,
    state: Final,
    basis: Basis,
    group_basis: Floats,
    converged: bool,
    tangled: list[str],
) -> Estimate:
    problem, partial, (theta, expansion, step, decrement) = state.problem, state.partial, state.mode
    size = problem.layout.size
    mixed = problem.totals(partial.times(problem.x)) if size else np.empty((0, len(problem.x)))
    mixed = problem.each_level(state.root, T, mixed)
    slopes = state.solved(mixed) if size else mixed
    information = made_positive(expansion.information - times(mixed.T, slopes))
    to_user = basis.transform[:, 1:].copy()
    to_user[0] = 0.0  # the baseline has taken over the intercept
    errors = invert_lower(cholesky(information)).T
    runaway = np.empty((len(errors), 0))
    if np.ptp(combine(step[size:], problem.x)) > 0.1:
        told, axes = eigen(information)
        runaway = axes[:, told <= max(1e-6, told[0])]
    runaway = user_directions(to_user, runaway)
    beta, degenerate = to_user @ theta[size:], state.variances <= 0
    group_part = partial.eta - problem.offset - combine(theta[size:], problem.x)
    converged = converged and bool(decrement < 1e-5 or runaway.size)
    covariance = to_matrix(problem.cone, state.point)
    to_user[0] = -_reference_row(design) @ to_user
    return Estimate(
        method="ML",
        loglik=-state.value / 2,
        parameter_count=len(errors) + problem.cone.size,
        scale=None,
        optimum=Optimum(
            group_basis,
            covariance,
            converged,
            beta,
            group_part=group_part,
            intervals=() if problem.border is None else tuple(problem.border.firsts.tolist()),
        ),
        coefficients={
            "mean": Coefficients(to_user @ theta[size:], to_user @ errors, basis, runaway)
        },
        df=None,
        layout=problem.layout,
        root=group_basis @ state.root * ~degenerate,
        covariance_slopes=None,
        degenerate=degenerate,
        modes=(theta + step)[:size],
        coupling=times(slopes, errors),
        factor=state.factor,
        inverse=state.inverse_entries,
        tangled=tangled,
        few_information=_few_information(state),
    )


def _few_information(state: Final) -> Floats | None:
    problem, size = state.problem, state.problem.layout.size
    if not (few := few_effects(problem.layout)).size:
        return None
    columns = np.empty((size, few.size))
    for column, effect in zip(columns.T, few, strict=True):
        eta = problem.eta(state.root, np.eye(1, size + len(problem.x), effect)[0])
        column[:] = problem.pull(state.root, state.partial.times(eta[None])[0])[:size]
    scales = np.abs(columns).max(0) + 1e-300
    return np.asarray(state.solved(columns / scales)[few] * scales)


def _reference_row(design: Design) -> Floats:
    """Where eta is zero. As in R, that is at each column's mean, unless it holds only 0 and ±1."""
    rows, out = design.rows, np.zeros(design.fixed.width)
    measured = {
        node
        for node, values in rows.variables.items()
        if node not in design.encoder.factors and np.any(values != np.sign(values))
    }
    for term in design.fixed.terms:
        if measured.intersection(term.variables):
            alone = Columns((replace(term, start=0, stop=term.stop - term.start),))
            columns = alone.fill(np.empty((alone.width, rows.length)), rows.variables)
            out[term.span] = np.average(columns, 1, rows.weights)
    return out
