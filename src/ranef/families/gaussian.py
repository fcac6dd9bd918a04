"""y ~ Normal(mean, sigma^2 / weight)."""

import math

import numpy as np
from scipy import special

from ranef.algebra.jets import Jet, exp
from ranef.design.design import Design
from ranef.design.streamed import ABSENT, Streamed
from ranef.families import responses
from ranef.families.family import Density, Family, Given, Response, Row
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import scalar


class Gaussian(Family):
    name, title = "gaussian", "Gaussian"
    links = ("identity", "log", "inverse")
    scale_name, has_residual = "sigma", True

    @property
    def linear(self) -> bool:
        return self.link.name == "identity"

    @property
    def limited(self) -> bool:
        return self.link.name == "inverse"

    def response(self, design: Design) -> Response:
        if isinstance(design, Streamed):
            sampled = self.response(design.sampled)
            return sampled._replace(values=ABSENT, sizes=None if sampled.sizes is None else ABSENT)
        response = self.unchecked(design)
        responses.varying(design, response.values)
        return response

    def unchecked(self, design: Design) -> Response:
        """The response of a part of the rows, in which it need not vary."""
        values = responses.numbers(design)
        columns = () if design.weights_name is None else (design.weights_name,)
        return Response(values, sizes=design.rows.weights, size_columns=columns)

    def density(self) -> Density:
        link = self.link.jets

        @scalar
        def gaussian(row: Row, eta: Jet, log_sigma: Jet, _: Jet) -> Jet:
            y, precision = row[0], row[1]
            residual = (y - link(eta).plain) * exp(-log_sigma)
            return -precision / 2 * (residual * residual) - log_sigma

        return gaussian

    def data(self, response: Response) -> list[Floats]:
        return [response.values, _precisions(response)]

    def constant(self, response: Response) -> Floats:
        return np.log(_precisions(response) / (2 * math.pi)) / 2

    def smoothed(self, response: Response) -> Floats:
        return np.asarray(np.maximum(response.values, np.abs(response.values).mean() / 100))

    def dispersion_for(self, response: Response, mean: Floats) -> float:
        return float(np.log(np.mean(_precisions(response) * (response.values - mean) ** 2))) / 2

    def variance(self, given: Given) -> Floats:
        return np.ones_like(given.eta) * given.scale**2 / given.sizes

    def cdf(self, y: Floats, given: Given) -> Floats:
        return special.ndtr((y - self.mean(given)) / np.sqrt(self.variance(given)))

    def draw(self, random: np.random.Generator, given: Given) -> Floats:
        return random.normal(self.mean(given), np.sqrt(self.variance(given)))


def _precisions(response: Response) -> Floats:
    return np.ones(response.values.size) if response.sizes is None else response.sizes
