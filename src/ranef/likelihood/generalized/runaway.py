"""Find the directions in which the likelihood rises for ever, as under separation.

At the end of such a search, some rows no longer feel a predictor. The directions are those that
move no other row (Albert and Anderson 1984).
"""

import numpy as np

from ranef.algebra.blas import weighted_product
from ranef.algebra.dense import eigen
from ranef.likelihood.generalized.marginal import Marginal
from ranef.runtime.arrays import Floats

SATURATED = 1e-4
"""The most that such rows' derivatives add up to."""


def runaway_directions(state: Marginal) -> Floats:
    """As orthonormal columns, in the free parameters."""
    model, family = state.model, state.model.family
    scores, bends, _ = state.mode.expansion.derivatives
    mean, ordinal = model.predictors[0], "lower" in family.predictors
    felt = np.abs(scores)
    felt[0] += np.abs(bends[0]) if family.discrete and family.link.name != "identity" else 1.0
    none = np.empty((model.free_count, 0))
    if not model.free_count or (not ordinal and felt.min() > SATURATED):
        return none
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
