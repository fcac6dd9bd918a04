"""What a parametric survival model says of some rows, at given values of its parameters.

`between` is the variance of any group effects that are to be averaged over. Each function gives
shape (times, n).
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from ranef.families.family import Given
from ranef.families.lifetime import Lifetime
from ranef.inference.mixtures import averaged
from ranef.runtime.arrays import Floats

_STEPS = np.linspace(-3, 3, 49)
_SHARES = special.expit(np.pi * np.sinh(_STEPS))
_WEIGHTS = _SHARES * _SHARES[::-1] * np.pi * np.cosh(_STEPS) * (_STEPS[1] - _STEPS[0])
"""A rule for (0, 1) that bears singular ends (Takahasi and Mori 1974)."""


def failure(family: Lifetime, times: Floats, given: Given, between: Floats | None) -> Floats:
    return _mixed(partial(family.cdf, times[:, None]), given, between)


def survival(family: Lifetime, times: Floats, given: Given, between: Floats | None) -> Floats:
    return _mixed(lambda at: np.exp(-_hazards(family, times, at)[1]), given, between)


def cumulative_hazard(
    family: Lifetime, times: Floats, given: Given, between: Floats | None
) -> Floats:
    if between is None:
        return np.where(times[:, None] == 0, 0.0, _hazards(family, times, given)[1])
    return np.where(times[:, None] == 0, 0.0, -np.log(survival(family, times, given, between)))


def hazard(family: Lifetime, times: Floats, given: Given, between: Floats | None) -> Floats:
    """The population's is that of its survivors, who are the sturdier."""

    def parts(at: Given) -> Floats:
        rate, integral = _hazards(family, times, at)
        return np.array([rate * np.exp(-integral), np.exp(-integral)])

    if between is None:
        return _hazards(family, times, given)[0]
    density, surviving = _mixed(parts, given, between)
    return np.asarray(density / surviving)


def restricted_mean(
    family: Lifetime, horizons: Floats, given: Given, between: Floats | None
) -> Floats:
    """E min(T, horizon): the survivors' share, and the quantiles of the others."""
    horizon = horizons[:, None]

    def mean(at: Given) -> Floats:
        failed = family.cdf(horizon, at)
        quantiles = family.quantile(np.multiply.outer(_SHARES, failed), at)
        early = np.tensordot(_WEIGHTS, np.minimum(quantiles, horizon), 1)
        return np.asarray((1 - failed) * horizon + failed * early)

    return _mixed(mean, given, between)


def median(family: Lifetime, given: Given, between: Floats | None) -> Floats:
    middle = family.quantile(np.array(0.5), given)[None]
    for halving in range(0 if between is None else 36):  # it is within a factor e^(1/shape)
        failed = _mixed(partial(family.cdf, middle), given, between)
        middle = middle * np.exp(np.sign(0.5 - failed) * 0.5 ** (halving + 1) / given.scale)
    return middle


def _hazards(family: Lifetime, times: Floats, given: Given) -> tuple[Floats, Floats]:
    rate, integral = family.latent_hazards(family.standardised(times[:, None], given))
    return rate * given.scale / times[:, None], integral


def _mixed(quantity: Callable[[Given], Floats], given: Given, between: Floats | None) -> Floats:
    return averaged(quantity, given, between, sharp=float(np.max(given.scale)))
