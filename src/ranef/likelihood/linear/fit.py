"""Fit a linear mixed model by REML, maximum likelihood or the method of moments."""

import math
from dataclasses import replace

import numpy as np

from ranef.algebra.basis import Basis
from ranef.algebra.cone import to_matrix, to_point
from ranef.algebra.solver import EXACT, Solver, choose_solver
from ranef.design.design import Design
from ranef.errors import DataError, RanefError, listing
from ranef.likelihood.estimate import (
    Coefficients,
    Estimate,
    Optimum,
    baseline_scale,
    covariance_in,
)
from ranef.likelihood.identifiability import check_identifiable
from ranef.likelihood.linear.deviance import Deviance, Problem
from ranef.likelihood.linear.satterthwaite import ByMoments, Satterthwaite
from ranef.likelihood.linear.squares import sums_of_squares
from ranef.likelihood.linear.starts import starting_points
from ranef.likelihood.linear.uneven import LinearRows, Uneven
from ranef.likelihood.optimise import WORST_PRECISION, Descent, minimise
from ranef.likelihood.probing import Probing, settle, solver_as_before
from ranef.likelihood.products import Products, linear_products
from ranef.runtime.arrays import Floats
from ranef.runtime.progress import Progress

WIDEST_DISPERSION = 1e4
"""The ratio of the largest sigma to the smallest."""


def fit_linear(design: Design, response: Floats, method: str, choice: str) -> Estimate:
    products = linear_products(design, response)
    tangled = check_identifiable(design, products)
    solver = choose_solver(products.layout, EXACT if method == "ANOVA" else choice)
    problem = linear_problem(design, products, method, solver)
    if method == "ANOVA":
        return _by_moments(design, products, problem)
    with Progress("Fitting") as progress:

        def descend(start: Deviance) -> Descent[Deviance]:
            return minimise(problem.cone, start, _tolerance(problem), progress)

        found = search(problem, _tolerance(problem), progress)
        if _is_uneven(design) and found.state.precision <= WORST_PRECISION:
            model = LinearRows.of(design, response, products, problem)
            found = found._replace(state=_first_uneven(design, model, found.state.point))
            if found.state.point.size > problem.cone.size:
                found = descend(found.state)
        if isinstance(found.state, Uneven):
            _check_dispersion(design, found.state)
        if not found.state.precision <= WORST_PRECISION:
            raise _too_exact(design)
        found, probing = settle(problem.cone, solver, found, descend, progress)
    return _estimate(design, products, found.state, method, found.converged, probing, tangled)


def restore_linear(
    design: Design, response: Floats, method: str, optimum: Optimum
) -> Estimate | None:
    """The estimate at a known optimum, or None if that cannot be this design's."""
    if method == "ANOVA":
        return fit_linear(design, response, method, EXACT)
    if (found := resume_linear(design, response, method, optimum)) is None:
        return None
    return _estimate(
        design,
        *found,
        method,
        optimum.converged,
        optimum.probing,
        check_identifiable(design, found[0]),
    )


def resume_linear(
    design: Design, response: Floats, method: str, optimum: Optimum
) -> tuple[Products, Deviance] | None:
    products = linear_products(design, response)
    width = design.sides["dispersion"].width if "dispersion" in design.sides else 0
    correlation = design.series.correlation if design.series else None
    sizes = (
        optimum.basis.shape,
        optimum.coefficients.size - (correlation.point.size if correlation else 0),
    )
    if sizes != (products.group_basis.shape, width):
        return None
    problem = linear_problem(
        design, products, method, solver_as_before(products.layout, optimum.probing)
    )
    point = to_point(products.cone, covariance_in(products.group_basis, optimum))
    if _is_uneven(design):
        model = LinearRows.of(design, response, products, problem)
        logs, own = np.split(optimum.coefficients, [width])
        if correlation and not (correlation := correlation.at(own)):
            return None
        transform, kept, _ = model.basis
        gamma = np.linalg.solve(transform[kept], logs[kept])[1:] if width else logs
        state: Deviance = Uneven(model, np.concatenate([point, gamma, own]), correlation)
    else:
        state = Deviance(problem, point)
    return (
        (products, state)
        if math.isfinite(state.value) and state.precision <= WORST_PRECISION
        else None
    )


def _is_uneven(design: Design) -> bool:
    return "dispersion" in design.sides or design.formula.residual is not None


def _first_uneven(design: Design, model: LinearRows, point: Floats) -> Uneven:
    """R starts from the residuals of the fit without it."""
    state = Uneven(model, np.concatenate([point, np.zeros(len(model.d))]), None)
    if design.series is None:
        return state
    correlation = design.series.correlation
    correlation = replace(correlation, point=correlation.guess(state.unexplained[-1]))
    return Uneven(model, np.concatenate([state.point, correlation.point]), correlation)


def _too_exact(design: Design) -> DataError:
    groups = [grouping.name for grouping in design.groupings]
    groups += [design.series.name] if design.series else []
    return DataError(
        f"The model gives {str(design.formula.response)!r} almost exactly: the residual variance "
        f"is estimated as zero. If it never varies within {listing(groups, last='or')}, keep one "
        "row per group and drop that term. Otherwise look for repeated rows, or use fewer effects."
    )


def _by_moments(design: Design, products: Products, problem: Problem) -> Estimate:
    """Equate the sums of squares to their expected values. A negative variance becomes zero."""
    if _is_uneven(design) or products.cone.size > products.cone.order:
        raise RanefError(
            "The ANOVA method estimates variances alone, with no correlations, dispersion or "
            "residual structure. Write (x || group) for slopes, or use REML."
        )
    squares = sums_of_squares(design, problem, products.layout)
    if not squares.df.all():
        names = [own.name for own in design.groupings for _ in own.names] + ["the residual"]
        raise DataError(
            f"The other terms leave {names[squares.df.argmin()]} no degrees of freedom, so it has "
            "no mean square. Use fewer terms, or REML."
        )
    *variances, residual = squares.variances()
    ratios = np.array(variances) / max(residual, 1e-300)
    if (
        not (ratios < 1e12).all()
        or (state := Deviance(problem, ratios.clip(0))).precision > WORST_PRECISION
    ):
        raise _too_exact(design)
    excess = 1 / (residual * problem.df * state.unwhiten[-1, -1] ** 2)
    estimate = _estimate(design, products, state, "ANOVA", True, None, [], excess)
    raw = ratios * np.square((estimate.scale or 1.0) * products.group_basis.diagonal())
    return replace(estimate, by_moments=raw)


def linear_problem(design: Design, products: Products, method: str, solver: Solver) -> Problem:
    layout, rows = products.layout, design.length
    df = rows - (len(products.sums.tt) - 1) * (method != "ML")
    return Problem(
        layout.tables, products.cone, solver, products.sums, rows, df, layout.column_levels
    )


def _tolerance(problem: Problem) -> float:
    """Small data get more digits, since their standard errors are wide and their steps cheap."""
    return min(1e-15 * problem.rows**2, 1e-5)


def _check_dispersion(design: Design, state: Uneven) -> None:
    logs = state.gamma.dot(state.model.d)
    if np.ptp(logs) > math.log(WIDEST_DISPERSION):
        place = design.rows.frame.place(logs < logs.min() + 1)
        raise DataError(
            f"With this dispersion formula, the residual sd is estimated as zero in {place}: the "
            "model fits those rows exactly. Merge their level with another, or use fewer terms."
        )


def search(problem: Problem, tolerance: float, progress: Progress) -> Descent[Deviance]:
    """Find the best optimum."""
    tables, cone, _, sums, rows, *_ = problem
    if not cone.size:
        return Descent(Deviance(problem, np.empty(0)), True, 0, np.empty(0))
    starts = starting_points(tables, cone, sums, rows)
    best, *others = (minimise(cone, Deviance(problem, own), tolerance, progress) for own in starts)
    for other in others:
        tie = 1e-6 if best.converged or not other.converged else -1e-3
        best = other if other.state.value < best.state.value - tie else best
    return best


def _estimate(
    design: Design,
    products: Products,
    state: Deviance,
    method: str,
    converged: bool,
    probing: Probing | None,
    tangled: list[str],
    excess: float = 1.0,
) -> Estimate:
    """Leave the standard form for the user's units. sigma^2 is its best value over `excess`."""
    transform, kept, null = products.fixed_basis
    df = state.problem.df
    # The last column combines [X y] into the residual, scaled so that its sum of squares is 1.
    whiten = transform.dot(state.unwhiten.T)
    length = 1 / float(whiten[-1, -1])
    sigma = length / math.sqrt(df * excess)

    deviance = state.value + df * (
        excess + math.log(2 * math.pi / transform[-1, -1] ** 2 / df / excess)
    )
    if method != "ML":
        deviance -= 2 * np.log(transform[kept].diagonal()[:-1]).sum()
    deviance -= design.log_weights

    beta, beta_root = -length * whiten[:-1, -1], sigma * whiten[:-1, :-1]
    basis = Basis(transform[:-1, :-1], kept[:-1], null[:-1])
    coefficients = {"mean": Coefficients(beta, beta_root, basis, np.empty((beta.size, 0)))}
    degenerate, covariance = state.variances <= 0, to_matrix(products.cone, state.point)
    optimum, scale = Optimum(products.group_basis, covariance, converged, probing=probing), sigma
    degrees = (ByMoments if method == "ANOVA" else Satterthwaite)(
        state, sigma * products.group_basis.T
    )
    correlation = state.correlation if isinstance(state, Uneven) else None
    if isinstance(state, Uneven) and "dispersion" in design.sides:
        coefficients["dispersion"] = own = _dispersion(state, degrees, sigma)
        optimum = optimum._replace(coefficients=own.values)
        scale = baseline_scale(design, own.values)
    if correlation is not None:
        optimum = optimum._replace(coefficients=np.r_[optimum.coefficients, correlation.point])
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
        modes=state.whitened[:, -1] * math.sqrt(df * excess),
        coupling=state.whitened[:, :-1],
        factor=state.factor,
        inverse=state.inverse,
        tangled=tangled,
        correlation=correlation,
    )


def _dispersion(state: Uneven, degrees: Satterthwaite, sigma: float) -> Coefficients:
    """The coefficients of log(sigma), which in standard form are log(sigma) and gamma."""
    size, basis = state.problem.cone.size, state.model.basis
    values = basis.transform @ np.r_[math.log(sigma), state.gamma]
    errors = math.sqrt(2) * degrees.spread.T
    shared = np.vstack([state.sigma_slopes @ errors / 2, errors[size:][: state.gamma.size]])
    apart = np.zeros((len(shared), len(state.unwhiten)))
    apart[0, -1] = (2 * state.problem.df) ** -0.5
    root = basis.transform @ np.hstack([apart, shared])
    return Coefficients(values, root, basis, np.empty((values.size, 0)))
