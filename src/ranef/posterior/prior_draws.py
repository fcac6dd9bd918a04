"""Draw from the prior alone, exactly and independently."""

import numpy as np

from ranef.errors import RanefError
from ranef.posterior.draws import PRIOR, Draws, Settings
from ranef.posterior.model import Model
from ranef.runtime.arrays import Floats

BATCH_NUMBERS = 2**20
MOST_TRIES = 300


def sample_prior(model: Model, settings: Settings) -> Draws:
    random, draws = np.random.default_rng(settings.seed), Draws.empty(model, PRIOR, settings)
    coefficients = _ordered_coefficients(model, random, settings.total)
    batch = max(BATCH_NUMBERS // (model.layout.size + 1), 1)
    for first in range(0, settings.total, batch):
        own = coefficients[first : first + batch]
        roots, effects = _roots(model, random, len(own)), []
        for group in model.layout.groups:
            units = random.standard_normal((len(own), group.width, group.levels))
            effects.append((roots[:, group.columns, group.columns] @ units).reshape(len(own), -1))
        draws.record(model, first, np.hstack([*effects, own]), roots)
    return draws


def _ordered_coefficients(model: Model, random: np.random.Generator, count: int) -> Floats:
    """Thresholds that come out of order are drawn again."""
    found = []
    for _ in range(MOST_TRIES):
        free = _coefficients(model, random, count)
        rising = np.diff(free[:, model.width :]) > 0
        found.append(free[rising.all(1)] if model.density.anchor >= 0 else free)
        if sum(map(len, found)) >= count:
            return np.vstack(found)[:count]
    raise RanefError(
        "The thresholds' priors hardly ever put them in order. Give them one prior, as the class "
        "'threshold', or priors whose means rise."
    )


def _coefficients(model: Model, random: np.random.Generator, count: int) -> Floats:
    priors, density = model.specification.priors.coefficients, model.density
    values = np.array([prior.draw(random, count) for prior in priors.values()]).reshape(-1, count)
    thresholds = [prior for (name, _), prior in priors.items() if name == "thresholds"]
    if len(set(thresholds)) == 1:  # they come first
        values[: len(thresholds)].sort(0)
    free = np.zeros((density.to_priors.shape[1] - 1, count))
    moving = np.flatnonzero(
        (np.arange(len(free)) != model.width + density.anchor) | (density.anchor < 0)
    )
    free[moving] = np.linalg.solve(density.to_priors[:, moving], values - density.to_priors[:, -1:])
    return free.T


def _roots(model: Model, random: np.random.Generator, count: int) -> Floats:
    firsts, shapes = model.covariances.firsts, iter(model.covariances.shapes)
    roots = np.zeros((count, firsts.size, firsts.size))
    for a, prior in enumerate(model.specification.priors.sds):
        rest = np.exp(prior.draw(random, count).clip(-300, 300))
        for b in range(firsts[a], a):
            shape = next(shapes)
            partial = 2 * random.beta(shape, shape, count) - 1
            roots[:, a, b], rest = rest * partial, rest * np.sqrt(1 - partial**2)
        roots[:, a, a] = rest
    return roots
