"""Find the directions in which the likelihood rises for ever, as under separation.

At the end of such a search, some rows no longer feel a predictor. The directions are those that
move no other row (Albert and Anderson 1984).
"""

import numpy as np

from ranef.algebra.blas import weighted_product
from ranef.algebra.dense import eigen
from ranef.families.family import Family
from ranef.families.lifetime import Lifetime
from ranef.likelihood.generalized.marginal import Marginal
from ranef.runtime.arrays import Floats

SATURATED = 1e-4
"""The most that such rows' derivatives add up to."""
SWAMPED = 100
"""The group effects' variance over the latent residual's."""
FLAT_ERROR = 20
"""A standard error of some row's log dispersion that means no information."""


def runaway_directions(state: Marginal, errors: Floats) -> Floats:
    """As columns of length 1, in the free parameters. `errors` is a root of their covariance."""
    model, free = state.model, state.point[state.model.cone.size :]
    found = [_separated(state)]
    if swamped(model.family, float(state.variances.sum())):
        found.append(free[:, None] / np.linalg.norm(free))
    for name, columns, span in model.predictors:
        if name == "dispersion" and not model.family.counts:
            axes, sizes, _ = np.linalg.svd(errors[span], full_matrices=False)
            flat = axes[:, sizes * np.abs(axes.T @ columns).max(1) > FLAT_ERROR]
            found.append(np.eye(free.size)[:, span] @ flat)
    return np.concatenate(found, axis=1)


def swamped(family: Family, group_variance: float) -> bool:
    """Whether categories follow from eta alone, so that the data set no limit to its scale."""
    own = family.link.latent_variance
    return family.discrete and own is not None and group_variance > SWAMPED * own


def _separated(state: Marginal) -> Floats:
    model, family = state.model, state.model.family
    scores, bends, _ = state.mode.expansion.derivatives
    mean, ordinal = model.predictors[0], family.ordered
    felt = np.abs(scores) / model.lightness
    saturates = family.discrete or isinstance(family, Lifetime)
    felt[0] += (
        np.abs(bends[0]) / model.lightness if saturates and family.link.name != "identity" else 1.0
    )
    if not model.free_count or (not ordinal and felt.min() > SATURATED):
        return np.empty((model.free_count, 0))
    gram = np.zeros((model.free_count,) * 2)
    for j, (_, columns, span) in enumerate(model.predictors):
        if ordinal:  # a row feels only the distance from eta to each of its thresholds
            columns, span = np.vstack([-mean.columns, columns]), slice(None)
        if j or not ordinal:
            gram[span, span] += weighted_product(columns, _unsaturated(felt[j]), columns)
    values, vectors = eigen(gram)
    return vectors[:, values < 1e-12]


def _unsaturated(felt: Floats) -> Floats:
    small = np.sort(felt[felt < SATURATED])
    return np.asarray((felt > small[small.cumsum() < SATURATED].max(initial=-1)).astype(float))
