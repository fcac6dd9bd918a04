"""Curves of a parametric survival model. Bands follow from all its parameters jointly."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from ranef.families.family import Given
from ranef.families.lifetime import Lifetime
from ranef.families.links import LINKS
from ranef.inference.mixtures import averaged
from ranef.inference.propagation import Chunk
from ranef.runtime.arrays import Floats

_STEPS = np.linspace(-3, 3, 49)
_SHARES = special.expit(np.pi * np.sinh(_STEPS))
_WEIGHTS = _SHARES * _SHARES[::-1] * np.pi * np.cosh(_STEPS) * (_STEPS[1] - _STEPS[0])
"""A rule for (0, 1) that bears singular ends (Takahasi and Mori 1974)."""


class Curves:
    """Each method gives estimates and limits for a chunk of rows, shape (3, times, n)."""

    def __init__(self, family: Lifetime, level: float) -> None:
        self._family, self._level = family, level

    def survival(self, chunk: Chunk, times: Floats) -> Floats:
        family = self._family

        def latent(given: Given, between: Floats | None) -> Floats:
            """The W with this chance of survival, from whichever tail keeps its digits."""
            if between is None:
                return family.standardised(times[:, None], given)
            failed = _mixed(partial(family.cdf, times[:, None]), given, between)
            surviving = _mixed(lambda at: np.exp(-self._hazards(times, at)[1]), given, between)
            return np.where(
                failed < 0.5, family.latent.forward(failed), family.upper_quantile(surviving)
            )

        limits = chunk.delta(latent, LINKS["identity"], self._level)[[0, 2, 1]]
        return np.where(times[:, None] == 0, 1.0, np.exp(-family.latent_hazards(limits)[1]))

    def cumulative_hazard(self, chunk: Chunk, times: Floats) -> Floats:
        def integral(given: Given, between: Floats | None) -> Floats:
            if between is None:
                return self._hazards(times, given)[1]
            return -np.log(_mixed(lambda at: np.exp(-self._hazards(times, at)[1]), given, between))

        limits = chunk.delta(integral, LINKS["log"], self._level)
        return np.where(times[:, None] == 0, 0.0, limits)

    def hazard(self, chunk: Chunk, times: Floats) -> Floats:
        """The population's is that of its survivors, who are the sturdier."""

        def parts(given: Given) -> Floats:
            rate, integral = self._hazards(times, given)
            return np.array([rate * np.exp(-integral), np.exp(-integral)])

        def rate(given: Given, between: Floats | None) -> Floats:
            if between is None:
                return self._hazards(times, given)[0]
            density, surviving = _mixed(parts, given, between)
            return np.asarray(density / surviving)

        return chunk.delta(rate, LINKS["log"], self._level)

    def restricted_mean(self, chunk: Chunk, horizons: Floats) -> Floats:
        """E min(T, horizon): the survivors' share, and the quantiles of the others."""
        family, horizon = self._family, horizons[:, None]

        def share(given: Given) -> Floats:
            failed = family.cdf(horizon, given)
            quantiles = family.quantile(np.multiply.outer(_SHARES, failed), given)
            early = np.tensordot(_WEIGHTS, np.minimum(quantiles, horizon), 1)
            return np.asarray(1 - failed + failed * early / horizon)

        shares = chunk.delta(lambda *both: _mixed(share, *both), LINKS["logit"], self._level)
        return shares * horizon

    def median(self, chunk: Chunk) -> Floats:
        family = self._family

        def time(given: Given, between: Floats | None) -> Floats:
            middle = family.quantile(np.array(0.5), given)[None]
            for halving in range(0 if between is None else 36):  # it is within a factor e^(1/shape)
                failed = _mixed(partial(family.cdf, middle), given, between)
                middle = middle * np.exp(np.sign(0.5 - failed) * 0.5 ** (halving + 1) / given.scale)
            return middle

        return chunk.delta(time, LINKS["log"], self._level)

    def _hazards(self, times: Floats, given: Given) -> tuple[Floats, Floats]:
        rate, integral = self._family.latent_hazards(
            self._family.standardised(times[:, None], given)
        )
        return rate * given.scale / times[:, None], integral


def _mixed(quantity: Callable[[Given], Floats], given: Given, between: Floats | None) -> Floats:
    return averaged(quantity, given, between, sharp=float(np.max(given.scale)))
