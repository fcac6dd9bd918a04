"""Residuals, and what they say of overdispersion."""

from typing import NamedTuple

import numpy as np
from scipy import special

from ranef.design.columns import EVERY_ROW
from ranef.families.evaluation import Pointwise
from ranef.families.family import Given, Observed
from ranef.inference.predictor import fitted_given
from ranef.inference.simulate import draws
from ranef.likelihood.estimate import Fitted
from ranef.runtime.arrays import Floats

SIMULATIONS = 250
LEAST_VARIANCE = 1e-3
"""Of a count. A row that is all but certain would add nothing to a test, or else dominate it."""


class Overdispersion(NamedTuple):
    ratio: float
    """Pearson's statistic over its degrees of freedom."""
    z: float


def residuals(fitted: Fitted, kind: str) -> Floats:
    """About each row's own fitted mean."""
    _, family, response, _ = fitted
    given = fitted_given(fitted, own=True)
    differences = response.values - family.mean(given)
    if kind == "response":
        return differences
    if kind == "pearson" or family.scale_name == "sigma":
        weights = 1.0 if response.weights is None else response.weights
        return differences * np.sqrt(weights / np.maximum(family.variance(given), 1e-300))
    best, densities = family.saturated(response), Pointwise(family, response, order=3)
    top = 0.0 if best is None else densities.at(EVERY_ROW, given._replace(eta=best))[0]
    deviances = 2 * np.abs(top - densities.at(EVERY_ROW, given)[0])
    return np.asarray(np.sign(differences) * np.sqrt(deviances))


def quantile_residuals(fitted: Fitted, random: np.random.Generator, conditional: bool) -> Floats:
    """The normal quantile of each response's rank among simulated ones (Dunn and Smyth 1996)."""
    _, family, response, _ = fitted
    values = response.values
    if family.discrete and response.sizes is not None:
        values = np.rint(values * response.sizes) / response.sizes
    below, ties = np.zeros((2, values.size))
    for draw in draws(fitted, SIMULATIONS, random, conditional):
        below += draw < values
        ties += draw == values
    return special.ndtri((below + random.random(values.size) * (ties + 1)) / (SIMULATIONS + 1))


def overdispersion(fitted: Fitted) -> Overdispersion | None:
    """None unless the family fixes the variance, and the rows can show otherwise."""
    _, family, response, estimate = fitted
    if family.scale_name is not None or response.labels or not family.discrete:
        return None
    given = fitted_given(fitted, own=True)
    variance = family.variance(given)
    weights = 1.0 if response.weights is None else response.weights
    counted = variance * np.square(given.sizes)
    if not (used := counted > LEAST_VARIANCE).any():
        return None
    squares = np.square(response.values - family.mean(given))[used] / variance[used]
    weights = (weights * np.ones_like(variance))[used]
    shrunk = np.trace(estimate.layout.level_sums(estimate.inverse))
    spent = estimate.layout.size - shrunk + estimate.fixed_basis.kept.sum()
    if (df := weights.sum() - spent * min(weights.mean(), 1)) < 5 * min(weights.mean(), 1):
        return None
    total = float(weights @ squares)
    error = np.sqrt(np.maximum(weights, 1) * weights @ (2 + 1 / counted[used]) * df / weights.sum())
    return Overdispersion(total / df, (total - df) / error)


def normal_scores(model: Observed, given: Given, random: np.random.Generator) -> Floats:
    """Quantile residuals from the distribution function, at a cost of one pass over the rows.

    A count or a censored time takes a random place in its step of that function.
    """
    family, response = model.family, model.response
    y, times = response.values, response.times
    if family.name == "gaussian":
        return np.asarray((y - family.mean(given)) / np.sqrt(family.variance(given)))
    if times is not None:
        gone = 0.0 if times.entry is None else family.cdf(times.entry, given)
        below, above = (
            (family.cdf(t, given) - gone).clip(0) / (1 - gone + 1e-300) for t in times[1:3]
        )
    elif family.discrete:
        y = (
            response.categories.searchsorted(y).astype(float)
            if family.ordered
            else np.rint(y * given.sizes)
        )
        below, above = (y > 0) * family.cdf((y - 1).clip(0), given), family.cdf(y, given)
    else:
        below = above = family.cdf(y, given)
    shares = below + random.random(y.size) * (above - below)
    return np.asarray(special.ndtri(shares.clip(1e-15, 1 - 1e-15)))
