"""Fit a linear mixed model by REML or maximum likelihood."""

import math

import numpy as np

from ranef.algebra.basis import Basis
from ranef.algebra.cone import to_matrix, to_point
from ranef.algebra.dense import solve
from ranef.algebra.pattern import find_pattern
from ranef.design.design import Design
from ranef.errors import DataError, listing
from ranef.likelihood.deviance import Deviance, Problem
from ranef.likelihood.estimate import Estimate, Optimum
from ranef.likelihood.identifiability import check_identifiable
from ranef.likelihood.optimise import WORST_PRECISION, Descent, minimise
from ranef.likelihood.products import Products, cross_products
from ranef.likelihood.satterthwaite import Satterthwaite
from ranef.runtime.arrays import Floats
from ranef.runtime.progress import Progress

METHODS = ("REML", "ML")
START, HIGH_START, RESTARTS = 0.3, 1e5, (0.01, 10.0)
"""First values for a group effect's variance over the residual's."""
FEW_LEVELS = 30
FEW_EFFECTS = 300
DIRECT_STEPS = 3


def fit_linear(design: Design, response: Floats, method: str) -> Estimate:
    products = cross_products(design, response)
    tangled = check_identifiable(design, products)
    state, converged, _ = _search(_problem(design, products, method), _uneven(products))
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
    products = cross_products(design, response)
    basis, covariance = products.group_basis, optimum.covariance
    if covariance.shape != basis.shape:
        return None
    if basis.size:
        # Exactly the identity when the basis comes out as it did before.
        change = np.eye(len(basis)) + solve(basis, optimum.basis - basis)
        covariance = change @ covariance @ change.T
    state = Deviance(_problem(design, products, method), to_point(products.cone, covariance))
    if not (math.isfinite(state.value) and state.precision <= WORST_PRECISION):
        return None
    tangled = check_identifiable(design, products)
    return _estimate(design, products, state, method, optimum.converged, tangled)


def _problem(design: Design, products: Products, method: str) -> Problem:
    layout, rows = products.layout, design.rows.length
    df = rows - (len(products.sums.tt) - 1) * (method == "REML")
    levels = np.array([float(g.levels) for g in layout.groups for _ in range(g.width)])
    pattern = find_pattern(layout)
    return Problem(layout.tables, products.cone, pattern, products.sums, rows, df, levels)


def _uneven(products: Products) -> list[bool]:
    """For each column of G, whether its factor has few levels, of unequal information."""
    flags = []
    for number, group in enumerate(products.layout.groups):
        blocks = products.layout.pairs[number, number].blocks(products.sums.zz)
        uneven = group.levels <= FEW_LEVELS and np.count_nonzero(blocks != blocks[:, :1]) > 0
        flags += [bool(uneven)] * group.width
    return flags


def _search(problem: Problem, uneven: list[bool]) -> Descent[Deviance]:
    """Find the best optimum.

    Unbalanced data with few levels can have several: a small group that stands far out is either
    noise or the sign of a large variance. A search from below can stop at the first reading when
    the second is far likelier, so such factors start from above. Unless that leads straight to an
    inner optimum, a small model is tried from other starts too.
    """
    cone = problem.cone
    if not cone.size:
        return Descent(Deviance(problem, np.empty(0)), converged=True, steps=0)
    # Small data get more digits, since their standard errors are wide and their steps cheap.
    tolerance = min(1e-15 * problem.rows**2, 1e-5)
    with Progress("Fitting") as progress:
        evaluate = progress.counting(Deviance, problem)

        def descend(start: float) -> Descent[Deviance]:
            first = [min(start, 1e9 / problem.rows) if moves else START for moves in uneven]
            return minimise(cone, evaluate, evaluate(to_point(cone, np.diag(first))), tolerance)

        best = descend(HIGH_START)
        direct = best.steps <= DIRECT_STEPS and min(best.state.variances) > 0
        if not direct and any(uneven) and problem.pattern.order.size <= FEW_EFFECTS:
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

    degenerate, covariance = state.variances <= 0, to_matrix(products.cone, state.point)
    state.point = to_point(products.cone, covariance)  # to the last bit, as a saved model has it
    return Estimate(
        method=method,
        loglik=-float(deviance) / 2,
        parameter_count=transform.shape[1] + products.cone.size,
        sigma=sigma,
        optimum=Optimum(products.group_basis, covariance, converged),
        beta=-length * whiten[:-1, -1],
        beta_root=sigma * whiten[:-1, :-1],
        fixed_basis=Basis(transform[:-1, :-1], kept[:-1], null[:-1]),
        df=Satterthwaite(state, products.layout, sigma * products.group_basis.T),
        layout=products.layout,
        root=sigma * products.group_basis.dot(state.root) * ~degenerate,
        degenerate=degenerate,
        modes=state.whitened[:, -1] * math.sqrt(df),
        coupling=state.whitened[:, :-1],
        pattern=state.problem.pattern,
        factor=state.factor,
        inverse=state.inverse,
        tangled=tangled,
    )
