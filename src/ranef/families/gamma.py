"""y ~ Gamma(shape, rate shape / mean), whose variance is mean^2 / shape."""

import math

import numpy as np
from scipy import special

from ranef.algebra.jets import Jet, exp, stirling_error
from ranef.design.design import Design
from ranef.families import responses
from ranef.families.family import Density, Family, Given, Response, Row
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import scalar


class Gamma(Family):
    name, title = "gamma", "Gamma"
    links = ("log", "inverse", "identity")
    scale_name, has_residual = "shape", True

    def response(self, design: Design) -> Response:
        values, rule = responses.numbers(design), "A gamma response is above zero"
        remedy = "Model zeros apart, with a binomial model of whether the response is above zero."
        responses.refuse(design, design.formula.response, values, values <= 0, rule, remedy)
        return Response(responses.varying(design, values), design.rows.weights)

    def density(self) -> Density:
        link = self.link.jets

        @scalar
        def gamma(row: Row, eta: Jet, log_shape: Jet, _: Jet) -> Jet:
            log_ratio, shape = row[0] - link(eta).log, exp(log_shape)
            fit = shape * (1.0 - exp(log_ratio) + log_ratio)
            return fit + 0.5 * log_shape - stirling_error(shape)

        return gamma

    def data(self, response: Response) -> list[Floats]:
        return [np.log(response.values)]

    def constant(self, response: Response) -> Floats:
        return -np.log(response.values) - math.log(2 * math.pi) / 2

    def smoothed(self, response: Response) -> Floats:
        return np.asarray(response.values + 0.1 * np.exp(np.log(response.values).mean()))

    def dispersion_for(self, response: Response, mean: Floats) -> float:
        return -float(np.log(np.mean((response.values / mean - 1) ** 2).clip(max=2)))

    def variance(self, given: Given) -> Floats:
        return self.mean(given) ** 2 / given.scale

    def cdf(self, y: Floats, given: Given) -> Floats:
        reach = y.clip(0) * given.scale / self._positive_mean(given)
        return np.asarray(special.gammainc(given.scale, reach))

    def draw(self, random: np.random.Generator, given: Given) -> Floats:
        return random.gamma(given.scale, self._positive_mean(given) / given.scale)

    def _positive_mean(self, given: Given) -> Floats:
        """A far group effect can leave the range of the identity or the inverse link."""
        with np.errstate(divide="ignore"):
            mean = self.link.inverse(given.eta if self.link.name == "log" else given.eta.clip(0))
        return mean.clip(1e-300)
