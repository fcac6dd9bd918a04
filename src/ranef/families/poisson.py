"""y ~ Poisson(mean)."""

import numpy as np
from scipy import special

from ranef.algebra.jets import Jet
from ranef.design.design import Design
from ranef.families import responses
from ranef.families.family import Density, Family, Given, Response, Row
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import scalar


class Poisson(Family):
    name, title = "poisson", "Poisson"
    links = ("log", "identity")
    discrete = counts = True

    @property
    def ratio_name(self) -> str | None:
        return "rate" if self.link.name == "log" else None

    def response(self, design: Design) -> Response:
        return Response(responses.counts(design), design.rows.weights)

    def density(self) -> Density:
        link = self.link.jets

        @scalar
        def poisson(row: Row, eta: Jet, _: Jet, __: Jet) -> Jet:
            mean = link(eta)
            return row[0] * mean.log - mean.plain

        return poisson

    def constant(self, response: Response) -> Floats:
        return -special.gammaln(response.values + 1)

    def smoothed(self, response: Response) -> Floats:
        return response.values + min(float(response.values.mean()), 1.0)

    def saturated(self, response: Response) -> Floats:
        return self.link.forward(np.maximum(response.values, 1e-15))

    def variance(self, given: Given) -> Floats:
        return self.link.inverse(given.eta)

    def cdf(self, y: Floats, given: Given) -> Floats:
        return special.gammaincc(y + 1, self.link.inverse(given.eta).clip(0))

    def draw(self, random: np.random.Generator, given: Given) -> Floats:
        return poisson_counts(random, self.link.inverse(given.eta))


def poisson_counts(random: np.random.Generator, mean: Floats) -> Floats:
    return random.poisson(mean.clip(0, 1e18)).astype(float)
