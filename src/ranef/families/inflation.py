"""Extra zeros, mixed into any family of counts (Lambert 1992)."""

from functools import cache

import numpy as np
from scipy import special

from ranef.algebra.jets import Jet, log1p_exp
from ranef.families.family import Density, Family, Given, Row
from ranef.families.links import Link
from ranef.families.poisson import Poisson
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import scalar


@cache
def with_extra_zeros(counts: type[Family]) -> type[Family]:
    return type(f"Inflated{counts.__name__}", (_ExtraZeros, counts), {})


def _rebuilt(counts: type[Family], link: Link) -> Family:
    return with_extra_zeros(counts)(link)


class _ExtraZeros(Poisson):
    """Here super() is the family of counts."""

    def __reduce__(self) -> tuple[object, ...]:
        return _rebuilt, (type(self).__bases__[1], self.link)

    @property
    def predictors(self) -> tuple[str, ...]:
        return (*super().predictors, "zero_inflation")

    def density(self) -> Density:
        count, comes_third = super().density(), len(self.predictors) == 3

        @scalar
        def inflated(row: Row, eta: Jet, second: Jet, third: Jet) -> Jet:
            log_odds, own = third if comes_third else second, count(row, eta, second, third)
            if row[0] == 0:  # log(exp(own) + exp(log_odds)), led by the larger
                high, low = (own, log_odds) if own.value > log_odds.value else (log_odds, own)
                own = high + log1p_exp(low - high)
            return own - log1p_exp(log_odds)

        return inflated

    def mean(self, given: Given) -> Floats:
        return self.link.inverse(given.eta) * _kept(given)

    def variance(self, given: Given) -> Floats:
        kept, mean = _kept(given), self.link.inverse(given.eta)
        return kept * (super().variance(given) + (1 - kept) * mean**2)

    def information(self, given: Given) -> Floats:
        return super().information(given) * _kept(given) ** 2

    def cdf(self, y: Floats, given: Given) -> Floats:
        return 1 - _kept(given) * (1 - super().cdf(y, given))

    def draw(self, random: np.random.Generator, given: Given) -> Floats:
        return super().draw(random, given) * (random.random(given.eta.shape) < _kept(given))


def _kept(given: Given) -> Floats:
    return special.expit(-np.asarray(given.zero_inflation))
