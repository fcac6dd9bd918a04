"""Links from a linear predictor eta to a mean."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from ranef.algebra.jets import ZERO, Jet, chain, exp, log, log1m_exp, log1p_exp, log_normal_cdf
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import scalar


class Mean(NamedTuple):
    """The mean mu in the three forms that densities use. Only those that are used get computed."""

    plain: Jet
    log: Jet
    log_rest: Jet
    """log(1 - mu)."""


class Link(NamedTuple):
    name: str
    forward: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    """The derivative of `inverse`."""
    jets: Callable[[Jet], Mean]
    latent_variance: float | None = None
    """If `inverse` is a distribution function, its variance."""

    def __reduce__(self) -> tuple[object, ...]:
        return _named, (self.name,)


def _named(name: str) -> Link:
    return LINKS[name]


@scalar
def _logit(eta: Jet) -> Mean:
    log_mean = -log1p_exp(-eta)
    return Mean(exp(log_mean), log_mean, -log1p_exp(eta))


@scalar
def _probit(eta: Jet) -> Mean:
    log_mean = log_normal_cdf(eta)
    return Mean(exp(log_mean), log_mean, log_normal_cdf(-eta))


@scalar
def _cloglog(eta: Jet) -> Mean:
    log_rest = -exp(eta if eta.value < 200 else chain(eta, 200.0, 0.0, 0.0, 0.0))
    log_mean = log1m_exp(log_rest) if eta.value > -36 else eta
    return Mean(exp(log_mean), log_mean, log_rest)


@scalar
def _log(eta: Jet) -> Mean:
    return Mean(exp(eta), eta, log1m_exp(eta))


@scalar
def _identity(eta: Jet) -> Mean:
    return Mean(eta, log(eta), log(1.0 - eta))


@scalar
def _inverse(eta: Jet) -> Mean:
    mu = 1 / eta.value if eta.value > 0 else math.nan
    mean = chain(eta, mu, -mu * mu, 2 * mu * mu * mu, -6 * mu * mu * mu * mu)
    return Mean(mean, -log(eta), log(1.0 - mean))


@scalar
def log_between(below: Mean, above: Mean, from_start: bool, to_end: bool) -> Jet:
    """The log of a latent variable's chance between two points, either of which may be open."""
    # A difference keeps its digits in the nearer tail.
    if from_start or (above.log.value < -0.7 and not to_end):
        larger, smaller = above.log, below.log
    else:
        larger, smaller = below.log_rest, above.log_rest
    if from_start and to_end:
        return Jet(0.0, ZERO, ZERO, ZERO)
    return larger if from_start or to_end else larger + log1m_exp(smaller - larger)


def _exp(eta: Floats) -> Floats:
    return np.exp(np.minimum(eta, 700))


_LINKS = (
    Link(
        "logit",
        special.logit,
        special.expit,
        lambda eta: special.expit(eta) * special.expit(-eta),
        _logit,
        math.pi**2 / 3,
    ),
    Link(
        "probit",
        special.ndtri,
        special.ndtr,
        lambda eta: np.exp(-(eta**2) / 2) / math.sqrt(2 * math.pi),
        _probit,
        1.0,
    ),
    Link(
        "cloglog",
        lambda mean: np.log(-np.log1p(-mean)),
        lambda eta: -np.expm1(-_exp(eta)),
        lambda eta: np.exp(eta - _exp(eta)),
        _cloglog,
        math.pi**2 / 6,
    ),
    Link("log", np.log, _exp, _exp, _log),
    Link("identity", np.asarray, np.asarray, np.ones_like, _identity),
    Link("inverse", np.reciprocal, np.reciprocal, lambda eta: -(eta**-2.0), _inverse),
)
LINKS = {link.name: link for link in _LINKS}
