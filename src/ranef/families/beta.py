"""y ~ Beta(mean shape, (1 - mean) shape), whose variance is mean (1 - mean) / (1 + shape)."""

import math

import numpy as np
from scipy import special

from ranef.algebra.jets import Jet, exp, stirling_error
from ranef.design.design import Design
from ranef.families import responses
from ranef.families.family import Density, Family, Given, Response, Row
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import scalar


class Beta(Family):
    name, title = "beta", "Beta"
    links = ("logit", "probit", "cloglog")
    scale_name, has_residual = "shape", True

    def response(self, design: Design) -> Response:
        values, rule = responses.numbers(design), "A beta response lies strictly between 0 and 1"
        remedy = (
            "Divide percentages by 100. For successes out of trials, use the binomial family; "
            "other exact zeros and ones need a model of their own."
        )
        outside = (values <= 0) | (values >= 1)
        responses.refuse(design, design.formula.response, values, outside, rule, remedy)
        return Response(responses.varying(design, values), design.rows.weights)

    def density(self) -> Density:
        link = self.link.jets

        @scalar
        def beta(row: Row, eta: Jet, log_shape: Jet, _: Jet) -> Jet:
            log_y, log_rest, mean = row[0], row[1], link(eta)
            a, b = exp(mean.log + log_shape), exp(mean.log_rest + log_shape)
            fit = a * (log_y - mean.log) + b * (log_rest - mean.log_rest)
            errors = stirling_error(exp(log_shape)) - stirling_error(a) - stirling_error(b)
            return fit + 0.5 * (mean.log + mean.log_rest + log_shape) + errors

        return beta

    def data(self, response: Response) -> list[Floats]:
        return [np.log(response.values), np.log1p(-response.values)]

    def constant(self, response: Response) -> Floats:
        return -np.log(response.values * (1 - response.values)) - math.log(2 * math.pi) / 2

    def smoothed(self, response: Response) -> Floats:
        return np.asarray(0.95 * response.values + 0.05 * response.values.mean())

    def dispersion_for(self, response: Response, mean: Floats) -> float:
        share = np.sum((response.values - mean) ** 2) / np.sum(mean * (1 - mean))
        return float(np.log(np.maximum(1 / share - 1, 1)))

    def variance(self, given: Given) -> Floats:
        mean = self.mean(given)
        return mean * (1 - mean) / (1 + given.scale)

    def cdf(self, y: Floats, given: Given) -> Floats:
        return np.asarray(special.betainc(*self._shapes(given), y.clip(0, 1)), float)

    def draw(self, random: np.random.Generator, given: Given) -> Floats:
        return random.beta(*self._shapes(given)).clip(1e-300, 1 - 1e-16)

    def _shapes(self, given: Given) -> tuple[Floats, Floats]:
        mean = self.mean(given).clip(1e-300, 1 - 1e-16)
        return mean * given.scale, (1 - mean) * given.scale
