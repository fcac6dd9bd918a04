"""Fit a linear mixed model by REML or maximum likelihood."""

import math

import numpy as np

from ranef.algebra.basis import Basis
from ranef.algebra.cone import to_matrix, to_point
from ranef.algebra.pattern import find_pattern
from ranef.design.design import Design
from ranef.errors import DataError, listing
from ranef.likelihood.estimate import (
    Coefficients,
    Estimate,
    Optimum,
    baseline_scale,
    covariance_in,
)
from ranef.likelihood.identifiability import check_identifiable
from ranef.likelihood.linear.deviance import Deviance, Problem
from ranef.likelihood.linear.dispersion import Dispersion, Uneven
from ranef.likelihood.linear.satterthwaite import Satterthwaite
from ranef.likelihood.optimise import WORST_PRECISION, Descent, minimise
from ranef.likelihood.products import Products, cross_products
from ranef.runtime.arrays import Floats
from ranef.runtime.progress import Progress

START, HIGH_START, RESTARTS = 0.3, 1e5, (0.01, 10.0)
"""First values for a group effect's variance over the residual's."""
FEW_LEVELS = 30
FEW_EFFECTS = 300
DIRECT_STEPS = 3
WIDEST_DISPERSION = 1e4
"""The ratio of the largest sigma to the smallest."""


def fit_linear(design: Design, response: Floats, method: str) -> Estimate:
    products = cross_products(design, response, design.rows.weights)
    tangled = check_identifiable(design, products)
    problem = _problem(design, products, method)
    with Progress("Fitting") as progress:
        state, converged, *_ = _search(problem, _unequal(products), progress)
        if "dispersion" in design.sides and state.precision <= WORST_PRECISION:
            model = Dispersion.of(design, response, products, problem)
            state = Uneven(model, np.concatenate([state.point, np.zeros(len(model.d))]))
            if len(model.d):
                state, converged, *_ = minimise(problem.cone, state, _tolerance(problem), progress)
                _check_dispersion(design, state)
    if not state.precision <= WORST_PRECISION:
        groups = listing([grouping.name for grouping in design.groupings], last="or")
        raise DataError(
            f"The model gives {str(design.formula.response)!r} almost exactly: the residual "
            f"variance is estimated as zero. If it never varies within {groups}, keep one row per "
            "group and drop that term. Otherwise look for repeated rows, or use fewer effects."
        )
    return _estimate(design, products, state, method, converged, tangled)


def restore_linear(
    design: Design, response: Floats, method: str, optimum: Optimum
) -> Estimate | None:
    """The estimate at a known optimum, or None if that cannot be this design's."""
    products = cross_products(design, response, design.rows.weights)
    width = design.sides["dispersion"].width if "dispersion" in design.sides else 0
    if optimum.basis.shape != products.group_basis.shape or optimum.coefficients.size != width:
        return None
    problem = _problem(design, products, method)
    point = to_point(products.cone, covariance_in(products.group_basis, optimum))
    if width:
        model = Dispersion.of(design, response, products, problem)
        transform, kept, _ = model.basis
        gamma = np.linalg.solve(transform[kept], optimum.coefficients[kept])[1:]
        state: Deviance = Uneven(model, np.concatenate([point, gamma]))
    else:
        state = Deviance(problem, point)
    if not (math.isfinite(state.value) and state.precision <= WORST_PRECISION):
        return None
    tangled = check_identifiable(design, products)
    return _estimate(design, products, state, method, optimum.converged, tangled)


def _problem(design: Design, products: Products, method: str) -> Problem:
    layout, rows = products.layout, design.rows.length
    df = rows - (len(products.sums.tt) - 1) * (method == "REML")
    pattern, levels = find_pattern(layout), layout.column_levels
    return Problem(layout.tables, products.cone, pattern, products.sums, rows, df, levels)


def _tolerance(problem: Problem) -> float:
    """Small data get more digits, since their standard errors are wide and their steps cheap."""
    return min(1e-15 * problem.rows**2, 1e-5)


def _check_dispersion(design: Design, state: Uneven) -> None:
    logs = state.point[state.problem.cone.size :].dot(state.model.d)
    if np.ptp(logs) > math.log(WIDEST_DISPERSION):
        place = design.rows.frame.place(logs < logs.min() + 1)
        raise DataError(
            f"With this dispersion formula, the residual sd is estimated as zero in {place}: the "
            "model fits those rows exactly. Merge their level with another, or use fewer terms."
        )


def _unequal(products: Products) -> list[bool]:
    """For each column of G, whether its factor has few levels, of unequal information."""
    flags = []
    for number, group in enumerate(products.layout.groups):
        blocks = products.layout.pairs[number, number].blocks(products.sums.zz)
        unequal = group.levels <= FEW_LEVELS and np.count_nonzero(blocks != blocks[:, :1]) > 0
        flags += [bool(unequal)] * group.width
    return flags


def _search(problem: Problem, unequal: list[bool], progress: Progress) -> Descent[Deviance]:
    """Find the best optimum.

    Unbalanced data with few levels can have several: a small group that stands far out is either
    noise or the sign of a large variance. A search from below can stop at the first reading when
    the second is far likelier, so such factors start from above. Unless that leads straight to an
    inner optimum, a small model is tried from other starts too.
    """
    cone = problem.cone
    if not cone.size:
        return Descent(Deviance(problem, np.empty(0)), True, 0, np.empty(0))

    def descend(start: float) -> Descent[Deviance]:
        first = [min(start, 1e9 / problem.rows) if moves else START for moves in unequal]
        point = to_point(cone, np.diag(first))
        return minimise(cone, Deviance(problem, point), _tolerance(problem), progress)

    best = descend(HIGH_START)
    direct = best.steps <= DIRECT_STEPS and min(best.state.variances) > 0
    if not direct and any(unequal) and problem.pattern.order.size <= FEW_EFFECTS:
        for other in map(descend, RESTARTS):
            tie = 1e-6 if best.converged or not other.converged else -1e-3
            best = other if other.state.value < best.state.value - tie else best
    return best


def _estimate(
    design: Design,
    products: Products,
    state: Deviance,
    method: str,
    converged: bool,
    tangled: list[str],
) -> Estimate:
    """Leave the standard form for the user's units."""
    transform, kept, null = products.fixed_basis
    df = state.problem.df
    # The last column combines [X y] into the residual, scaled so that its sum of squares is 1.
    whiten = transform.dot(state.unwhiten.T)
    length = 1 / float(whiten[-1, -1])
    sigma = length / math.sqrt(df)

    deviance = state.value + df * (1 + math.log(2 * math.pi / transform[-1, -1] ** 2 / df))
    if method == "REML":
        deviance -= 2 * np.log(transform[kept].diagonal()[:-1]).sum()
    if design.rows.weights is not None:
        deviance -= np.log(design.rows.weights).sum()

    beta, beta_root = -length * whiten[:-1, -1], sigma * whiten[:-1, :-1]
    basis = Basis(transform[:-1, :-1], kept[:-1], null[:-1])
    coefficients = {"mean": Coefficients(beta, beta_root, basis, np.empty((beta.size, 0)))}
    degenerate, covariance = state.variances <= 0, to_matrix(products.cone, state.point)
    optimum, scale = Optimum(products.group_basis, covariance, converged), sigma
    degrees = Satterthwaite(state, products.layout, sigma * products.group_basis.T)
    if isinstance(state, Uneven):
        coefficients["dispersion"] = own = _dispersion(state, degrees, sigma)
        optimum = optimum._replace(coefficients=own.values)
        scale = baseline_scale(design, own.values)
    return Estimate(
        method=method,
        loglik=-float(deviance) / 2,
        parameter_count=transform.shape[1] + state.point.size,
        scale=scale,
        optimum=optimum,
        coefficients=coefficients,
        df=degrees,
        layout=products.layout,
        root=sigma * products.group_basis.dot(state.root) * ~degenerate,
        covariance_slopes=None,
        degenerate=degenerate,
        modes=state.whitened[:, -1] * math.sqrt(df),
        coupling=state.whitened[:, :-1],
        pattern=state.problem.pattern,
        factor=state.factor,
        inverse=state.inverse,
        tangled=tangled,
    )


def _dispersion(state: Uneven, degrees: Satterthwaite, sigma: float) -> Coefficients:
    """The coefficients of log(sigma), which in standard form are log(sigma) and gamma."""
    size, basis = state.problem.cone.size, state.model.basis
    values = basis.transform @ np.r_[math.log(sigma), state.point[size:]]
    errors = math.sqrt(2) * degrees.spread.T
    shared = np.vstack([degrees.sigma_slopes @ errors / 2, errors[size:]])
    apart = np.zeros((len(shared), len(state.unwhiten)))
    apart[0, -1] = (2 * state.problem.df) ** -0.5
    root = basis.transform @ np.hstack([apart, shared])
    return Coefficients(values, root, basis, np.empty((values.size, 0)))
