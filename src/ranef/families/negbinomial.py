"""y ~ Poisson(mean * Gamma(shape, rate shape)), whose variance is mean + mean^2 / shape."""

import math

import numpy as np
from scipy import special

from ranef.algebra.jets import Jet, exp, log1p_exp, stirling_error
from ranef.families.family import Density, Given, Response, Row
from ranef.families.poisson import Poisson, poisson_counts
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import scalar


class NegativeBinomial(Poisson):
    name, title = "negbinomial", "Negative binomial"
    scale_name = "shape"

    def density(self) -> Density:
        link = self.link.jets

        @scalar
        def negative_binomial(row: Row, eta: Jet, log_shape: Jet, _: Jet) -> Jet:
            y, log_y, log_mean, shape = row[0], row[1], link(eta).log, exp(log_shape)
            total = y + shape
            # log Gamma(y + shape) - log Gamma(shape) - y log(shape)
            rising = (total - 0.5) * log1p_exp(log_y - log_shape) - y
            rising = rising + stirling_error(total) - stirling_error(shape)
            return y * log_mean - total * log1p_exp(log_mean - log_shape) + rising

        return negative_binomial

    def data(self, response: Response) -> list[Floats]:
        return [response.values, np.log(np.maximum(response.values, 1e-100))]

    def dispersion_for(self, response: Response, mean: Floats) -> float:
        excess = np.sum(((response.values - mean) ** 2 - mean) / (1 + mean) ** 2)
        return -math.log(np.clip(excess / np.sum((mean / (1 + mean)) ** 2), 0.02, 2))

    def variance(self, given: Given) -> Floats:
        mean = self.link.inverse(given.eta)
        return mean + mean**2 / given.scale

    def cdf(self, y: Floats, given: Given) -> Floats:
        shape = np.minimum(given.scale, 1e9)
        return np.asarray(
            special.betainc(shape, y + 1, shape / (shape + self.link.inverse(given.eta).clip(0))),
            float,
        )

    def draw(self, random: np.random.Generator, given: Given) -> Floats:
        mean = self.link.inverse(given.eta).clip(0)
        return poisson_counts(random, random.gamma(given.scale, mean / given.scale))
