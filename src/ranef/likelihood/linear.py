"""Fit a linear mixed model by REML or maximum likelihood."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ranef.algebra.basis import Basis
from ranef.algebra.dense import invert_lower, solve
from ranef.algebra.pattern import Pattern
from ranef.design.design import Design
from ranef.errors import DataError, listing
from ranef.likelihood.deviance import Deviance, Problem
from ranef.likelihood.estimate import Estimate, Optimum
from ranef.likelihood.identifiability import check_identifiable
from ranef.likelihood.optimise import WORST_PRECISION, minimise
from ranef.likelihood.products import cross_products
from ranef.likelihood.satterthwaite import Satterthwaite
from ranef.runtime.arrays import Floats
from ranef.runtime.progress import Progress

METHODS = ("REML", "ML")
START, HIGH_START = 0.3, 1e5
"""The first variance of a group effect, over the residual variance."""
RESTARTS = (0.01, 10.0)
FEW_LEVELS = 30
SMALL = 300


def fit_linear(design: Design, response: Floats, method: str) -> Estimate:
    problem = _problem(design, response, method)
    cone = problem.products.cone
    with Progress("Fitting") as progress:
        evaluate = partial(_evaluate, problem, progress=progress)
        tangled = check_identifiable(design, problem.products) if cone.size else []
        state, converged = _search(problem, evaluate)
    if state.precision > WORST_PRECISION:
        groups = listing([grouping.name for grouping in design.groupings])
        raise DataError(
            f"The model gives {str(design.formula.response)!r} almost exactly: the residual "
            f"variance is estimated as zero. If it never varies within {groups}, keep one row per "
            "group and drop that term. Otherwise look for repeated rows, or use fewer group effects."
        )
    return _estimate(design, state, method, converged, tangled)


def restore_linear(
    design: Design, response: Floats, method: str, optimum: Optimum
) -> Estimate | None:
    """The estimate at a known optimum, or None if that cannot be this design's."""
    problem = _problem(design, response, method)
    cone, basis = problem.products.cone, problem.products.group_basis
    covariance, tangled = optimum.covariance, []
    if covariance.shape != basis.shape:
        return None
    if cone.size:
        # Exactly the identity when the basis comes out as it did before.
        change = np.eye(cone.order) + solve(basis, optimum.basis - basis)
        covariance = change @ covariance @ change.T
        tangled = check_identifiable(design, problem.products)
    state = Deviance(problem, cone.point(covariance))
    if not (math.isfinite(state.value) and state.precision <= WORST_PRECISION):
        return None
    return _estimate(design, state, method, optimum.converged, tangled)


def _problem(design: Design, response: Floats, method: str) -> Problem:
    products = cross_products(design, response)
    return Problem(products, Pattern(products.layout), design.rows.length, method == "REML")


def _evaluate(problem: Problem, point: Floats, progress: Progress) -> Deviance:
    progress.step()
    return Deviance(problem, point)


def _search(problem: Problem, evaluate: Callable[[Floats], Deviance]) -> tuple[Deviance, bool]:
    """Find the best optimum.

    With few levels there can be several (Hodges and Henn 2014): a small group that stands far out
    is either noise or the sign of a large variance. A search from below can stop at the first
    reading when the second is far likelier, so such factors start from above. A small model that
    ends on the boundary, where further optima are most common, is tried from other starts too.
    """
    cone, few = problem.products.cone, problem.levels <= FEW_LEVELS

    def descend(start: float) -> tuple[Deviance, bool]:
        state = evaluate(cone.point(np.diag(np.where(few, start, START))))
        return minimise(cone, evaluate, state, _tolerance(problem.rows)) if cone.size else (state, True)

    best = descend(HIGH_START)
    if few.any() and problem.products.layout.size <= SMALL and best[0].spectrum.values.min() <= 0:
        for start in RESTARTS:
            other = descend(start)
            best = other if other[0].value < best[0].value - 1e-6 else best
    return best


def _tolerance(rows: int) -> float:
    """The squared distance from the optimum, in standard errors, that counts as arrival.

    Small data get more digits, since their standard errors are wide and their steps cheap.
    """
    return min(1e-15 * rows**2, 1e-6)


def _estimate(
    design: Design, state: Deviance, method: str, converged: bool, tangled: list[str]
) -> Estimate:
    """Leave the standard form for the user's units."""
    problem, products = state.problem, state.problem.products
    transform, kept, null = products.fixed_basis
    unit, to_beta = 1 / transform[-1, -1], transform[:-1, :-1]
    sigma = float(unit * state.factor[-1, -1]) / math.sqrt(problem.df)
    unwhiten = to_beta.dot(invert_lower(state.factor[:-1, :-1]).T)

    deviance = state.value + problem.df * (1 + math.log(2 * math.pi * unit**2 / problem.df))
    if problem.restricted:
        deviance -= 2 * np.log(to_beta[kept[:-1]].diagonal()).sum()
    if design.rows.weights is not None:
        deviance -= np.log(design.rows.weights).sum()

    degenerate = state.spectrum.values <= 0
    return Estimate(
        method=method,
        loglik=-float(deviance) / 2,
        parameter_count=problem.rank + products.cone.size + 1,
        sigma=sigma,
        optimum=Optimum(products.group_basis, products.cone.matrix(state.point), converged),
        beta=unit * (unwhiten.dot(state.factor[-1, :-1]) - transform[:-1, -1]),
        beta_root=sigma * unwhiten,
        fixed_basis=Basis(to_beta, kept[:-1], null[:-1]),
        df=Satterthwaite(state, partial(_evaluate, problem), sigma * products.group_basis.T),
        layout=products.layout,
        root=sigma * products.group_basis.dot(state.root) * ~degenerate,
        degenerate=degenerate,
        modes=state.whitened[:, -1] * math.sqrt(problem.df),
        coupling=state.whitened[:, :-1],
        system=state.system,
        inverse=state.inverse,
        tangled=tangled,
    )
