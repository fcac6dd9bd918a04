"""The shares of variance behind the ICC and R2, for each draw. inference/shares.py defines them."""

from collections.abc import Callable

import numpy as np

from ranef.algebra.basis import triangular_factor
from ranef.inference.bayes.predictors import Predictors
from ranef.inference.mixtures import averaged_inverse
from ranef.inference.shares import freedom, level_variances, needs_overall_mean
from ranef.posterior.draws import Sampled
from ranef.runtime.arrays import Floats
from ranef.runtime.threads import one_blas_thread


def variance_shares(sampled: Sampled) -> Floats:
    """Of the fixed effects, the groups and the residual: shape (3, draws)."""
    design, family, response, *_ = specification = sampled.specification
    rows = design.rows
    beta = sampled.coefficients["mean"]
    predictors = Predictors.of_fitted(sampled)
    weights = np.ones(rows.length) if response.weights is None else response.weights
    factor = triangular_factor(
        np.vstack([np.ones_like(weights[own]), design.fixed_matrix(rows, own)])
        * weights[own] ** 0.5
        for own in design.chunks(0, rows.length)
    )
    fixed = np.square(factor[1:, 1:] @ beta).sum(0) / freedom(response)
    roots = np.moveaxis(sampled.draws.roots, -1, 0)
    groups = level_variances(specification, roots @ roots.mT).sum(-1)
    middle = factor[0, 1:] / factor[0, 0] @ beta + np.average(rows.offset_or_zeros(), 0, weights)

    def row_mean(values: Callable[[slice], Floats]) -> Floats:
        with one_blas_thread():
            total = sum(weights[block] @ values(block) for block in predictors.blocks())
        return np.asarray(total / response.cases)

    def means(block: slice) -> Floats:
        given = predictors.at(block, groups=False)
        return averaged_inverse(family.link, given, predictors.between(block))

    def residual(block: slice) -> Floats:
        given = predictors.at(block, groups=False)
        return family.latent_variance(given._replace(eta=np.broadcast_to(middle, given.eta.shape)))

    with np.errstate(all="ignore"):
        if needs_overall_mean(specification):
            middle = family.link.forward(row_mean(means))
        alike = response.sizes is None and not design.sides
        rest = residual(slice(0, 1))[0] if alike else row_mean(residual)
    return np.array([fixed, groups, rest])
