"""A row's density given the other rows of its group, with the group's effects integrated out.

The row sees its level's effects along one direction only. So the integral is over a line through
the drawn effects, which is exact for any direction that does not depend on them. The one used is
that in which the row moves them most.
"""

import numpy as np
from scipy import special

from ranef.families.evaluation import Pointwise
from ranef.families.family import Given
from ranef.inference.bayes.predictors import Predictors
from ranef.runtime.arrays import Floats, Integers

MOST_ROWS = 200
"""In a larger level, no row has much say in the effects."""
STEP, GROWTH, REACH = 0.7, 0.12, 10.0
"""Nodes start STEP posterior sds apart, spread by GROWTH each, and reach that many prior sds."""
FRESH_GROWTH, FRESH_NODES = 0.25, 12


def integrated_densities(predictors: Predictors, pointwise: Pointwise, row: int) -> Floats | None:
    """Their logarithms, for each draw. None if the row has no level small enough."""
    sampled, codes = predictors.sampled, predictors.rows.codes
    groups, effects = sampled.specification.products.layout.groups, sampled.draws.effects
    drawn = [
        effects[group.effects_of(own[row : row + 1])[:, 0]]
        for group, own in zip(groups, codes, strict=True)
    ]
    spreads = [
        np.std(predictors.z[group.columns, row] @ own)
        * (np.sum(levels == levels[row]) <= MOST_ROWS)
        for group, own, levels in zip(groups, drawn, codes, strict=True)
    ]
    if not any(spreads):
        return None
    number = int(np.argmax(spreads))
    columns, members = groups[number].columns, np.flatnonzero(codes[number] == codes[number][row])
    members = np.r_[row, members[members != row]]
    given, roots = predictors.at(members), sampled.draws.roots[columns, columns].transpose(2, 0, 1)
    weights = -pointwise.at(members, given, pointwise.predictor_count + 1)[-1].mean(1).clip(max=0)

    # In spherical coordinates u, where the effects are Lambda u, and a line is u + t direction.
    z = predictors.z[columns, members].T @ roots
    precision = np.eye(z.shape[2]) + z[:, 1:].mT * weights[1:] @ z[:, 1:]
    direction = np.linalg.solve(precision, z[:, 0, :, None])
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    start = (direction.mT @ np.linalg.solve(roots, drawn[number].T[..., None]))[:, 0, 0]
    shifts = (z @ direction)[..., 0].T
    scale = STEP / GROWTH / np.sqrt(1 + weights @ shifts**2)
    side = min(int(np.arcsinh(REACH / scale.min()) / GROWTH), 100) + 1
    logs = np.empty((2, 2 * side + 1, start.size))
    for node, place in enumerate(GROWTH * np.arange(-side, side + 1)):
        t = scale * np.sinh(place)
        densities = pointwise.at(members, given._replace(eta=given.eta + shifts * t))[0]
        logs[:, node] = densities[1:].sum(0) - (start + t) ** 2 / 2 + np.log(np.cosh(place))
        logs[0, node] += densities[0]
    with_row, without = special.logsumexp(np.nan_to_num(logs, nan=-np.inf), 1)
    return np.asarray(with_row - without)


def fresh_densities(
    pointwise: Pointwise, rows: Integers, given: Given, variance: Floats, near: Floats
) -> Floats:
    """Log densities of rows whose eta has a further normal part, of this variance.

    `near` is an eta that suits each row. The nodes gather where a normal stand-in for the row's
    likelihood, taken there, meets that normal part.
    """
    count = pointwise.predictor_count
    terms = pointwise.at(
        rows, given._replace(eta=np.broadcast_to(near[:, None], variance.shape)), count + 1
    )
    weight, variance = np.nan_to_num(-terms[-1]).clip(0), variance + 1e-100
    narrowed = variance / (1 + weight * variance)
    centre = narrowed * (np.nan_to_num(terms[1]) + weight * (near[:, None] - given.eta))
    total = np.full(variance.shape, -np.inf)
    for place in FRESH_GROWTH * np.arange(-FRESH_NODES, FRESH_NODES + 1):
        t = centre + np.sqrt(narrowed) * STEP / FRESH_GROWTH * np.sinh(place)
        logs = pointwise.at(rows, given._replace(eta=given.eta + t))[0] - t * t / (2 * variance)
        total = np.logaddexp(total, np.nan_to_num(logs, nan=-np.inf) + np.log(np.cosh(place)))
    return np.asarray(total + np.log(STEP**2 * narrowed / (2 * np.pi * variance)) / 2)
