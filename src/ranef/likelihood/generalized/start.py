"""First values for a search: one weighted regression, and moments."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from ranef.algebra.blas import weighted_product
from ranef.algebra.cone import to_point
from ranef.algebra.dense import combine, made_positive, project, solve
from ranef.errors import DataError
from ranef.families.family import Given, Response, Times
from ranef.families.lifetime import Lifetime
from ranef.likelihood.generalized.marginal import Marginal, marginal
from ranef.likelihood.generalized.model import Model
from ranef.runtime.arrays import Floats

USUAL, HIGH = 0.1, 10.0
"""A group effect's variance, over a row's own on the link's scale."""


def first_state(model: Model, response: Response, ratio: float = USUAL) -> Marginal:
    """A link with a limited range may need the flat start, with small group effects."""
    for flat in (False, True):
        with np.errstate(all="ignore"):
            free, unit = _first_values(model, response, flat)
        if not (np.isfinite(free).all() and 0 < unit < math.inf):
            continue
        variance = ratio * model.lightness / unit / (1000 if flat else 1)
        variances = variance * np.eye(model.cone.order)
        point = np.concatenate([to_point(model.cone, variances), free])
        if (state := marginal(replace(model, unit=unit), 1, point, None, 0.01)) is not None:
            return state
    family = model.family
    usual = "" if family.link.name == family.links[0] else f" Try the {family.links[0]} link."
    raise DataError(
        f"No start was found at which every row's mean is possible for the {family.name} family "
        f"with the {family.link.name} link. Check the offset and the intercept.{usual}"
    )


def _first_values(model: Model, response: Response, flat: bool) -> tuple[Floats, float]:
    """The free parameters, and what a row tells of eta."""
    family, link, (mean, *others) = model.family, model.family.link, model.predictors
    offset, weights = 0.0 if model.offset is None else model.offset, model.rowwise.weights
    free = np.zeros(model.free_count)
    if family.ordered:
        counts = np.bincount(response.categories.searchsorted(response.values), weights)
        thresholds = link.forward(counts.cumsum()[:-1] / counts.sum()) + np.mean(offset)
        free[others[0].span] = thresholds * math.sqrt(weights.size)
        return free, weights.mean() / (link.latent_variance or 1.0)

    if isinstance(family, Lifetime):
        return _first_lifetimes(model, family, response.lifetimes)

    def information(eta: Floats, dispersion: float) -> Floats:
        given = Given(eta, 1.0 if response.sizes is None else response.sizes, dispersion)
        return weights * family.information(given)

    guess = family.smoothed(response)
    if flat:
        guess = np.full_like(guess, guess.mean())
    eta = link.forward(guess)
    working = eta - offset + (0.0 if flat else (response.values - guess) / link.slope(eta))
    told = information(eta, 0.0)
    if len(mean.columns):
        gram = made_positive(weighted_product(mean.columns, told, mean.columns))
        free[mean.span] = solve(gram, project(mean.columns, told * working))
    if others:
        eta = combine(free[mean.span], mean.columns) + offset
    for name, columns, span in others:
        if name == "dispersion":
            value = family.dispersion_for(response, link.inverse(eta))
            told = information(link.forward(guess), value)
        else:
            value = float(special.logit(np.clip(np.mean(response.values == 0) / 2, 0.02, 0.3)))
        free[span] = value * columns.sum(1)
    return free, float(told.mean())


def _first_lifetimes(model: Model, family: Lifetime, times: Times) -> tuple[Floats, float]:
    """Regress log times as if all were seen, then move them later by the censored share."""
    (mean, *others), censored = model.predictors, times.censored
    guess = np.where(censored, times.lower, (times.lower + times.upper) / 2)
    logs = np.log(np.maximum(guess, np.median(guess[~censored]) / 100))
    logs -= 0.0 if model.offset is None else model.offset
    free, share = np.zeros(model.free_count), 1 - censored.mean()
    free[mean.span] = project(mean.columns, logs)
    rest = logs - combine(free[mean.span], mean.columns)
    shape = 1 / max(rest.std(), rest.max() / 3, 1e-3) if others else 1.0
    later = rest.max() - 3 / shape
    free[mean.span] += max(
        later, -float(family.latent.forward(np.array(share / 2))) / shape
    ) * mean.columns.sum(1)
    for _, columns, span in others:
        free[span] = math.log(shape) * columns.sum(1)
    return free, float(model.rowwise.weights.mean() * share * shape**2)
