"""The shares of variance behind the ICC and R2, for each draw. inference/shares.py defines them."""

from collections.abc import Callable

import numpy as np

from ranef.algebra.basis import triangular_factor
from ranef.inference.bayes.predictors import Predictors
from ranef.inference.mixtures import averaged
from ranef.inference.shares import needs_overall_mean
from ranef.posterior.draws import Sampled
from ranef.runtime.arrays import Floats
from ranef.runtime.threads import one_blas_thread


def variance_shares(sampled: Sampled) -> Floats:
    """Of the fixed effects, the groups and the residual: shape (3, draws)."""
    design, family, response, *_ = specification = sampled.specification
    rows = design.rows
    beta = sampled.coefficients["mean"]
    predictors = Predictors.of_fitted(sampled)
    chunks = (design.fixed_matrix(rows, chunk) for chunk in design.chunks(0, rows.length))
    factor = triangular_factor(np.vstack([np.ones(x.shape[1]), x]) for x in chunks)
    fixed = np.square(factor[1:, 1:] @ beta).sum(0) / (rows.length - 1)
    standard = np.tensordot(
        np.linalg.inv(specification.products.group_basis), sampled.draws.roots, 1
    )
    middle = factor[0, 1:] / factor[0, 0] @ beta + rows.offset_or_zeros().mean()

    def means(block: slice) -> Floats:
        given, between = predictors.at(block, groups=False), predictors.between(block)
        if family.link.name == "log":
            return family.link.inverse(given.eta + between / 2)
        return averaged(lambda at: family.link.inverse(at.eta), given, between)

    def residual(block: slice) -> Floats:
        given = predictors.at(block, groups=False)
        return family.latent_variance(given._replace(eta=np.broadcast_to(middle, given.eta.shape)))

    with np.errstate(all="ignore"):
        if needs_overall_mean(specification):
            middle = family.link.forward(_row_mean(predictors, means))
        alike = response.sizes is None and not design.sides
        rest = residual(slice(0, 1))[0] if alike else _row_mean(predictors, residual)
    return np.array([fixed, np.square(standard).sum((0, 1)), rest])


def _row_mean(predictors: Predictors, values: Callable[[slice], Floats]) -> Floats:
    with one_blas_thread():
        return np.asarray(
            sum(values(block).sum(0) for block in predictors.blocks()) / predictors.rows.length
        )
