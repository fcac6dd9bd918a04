"""(y - mean) / sigma has Student's t distribution, with nu degrees of freedom."""

import math

import numpy as np
from scipy import special

from ranef.algebra.jets import Jet, exp, log1p, log1p_exp, stirling_error
from ranef.design.design import Design
from ranef.families import responses
from ranef.families.family import Density, Family, Given, Response, Row
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import scalar


class Student(Family):
    name, title = "student", "Student t"
    links = ("identity",)
    scale_name, has_residual = "sigma", True
    residuals = ("response", "quantile")  # the variance may be infinite

    @property
    def predictors(self) -> tuple[str, ...]:
        return ("mean", "dispersion", "nu")

    def response(self, design: Design) -> Response:
        return Response(responses.varying(design, responses.numbers(design)), design.rows.weights)

    def density(self) -> Density:
        @scalar
        def student(row: Row, eta: Jet, log_sigma: Jet, log_nu: Jet) -> Jet:
            ratio, half = (row[0] - eta) * exp(-log_sigma - 0.5 * log_nu), 0.5 * exp(log_nu)
            # log Gamma(half + 1/2) - log Gamma(half) - log(half) / 2
            peak = half * log1p_exp(-log_nu) - 0.5
            peak = peak + stirling_error(half + 0.5) - stirling_error(half)
            return peak - (half + 0.5) * log1p(ratio * ratio) - log_sigma

        return student

    def constant(self, response: Response) -> Floats:
        return np.full(response.values.size, -math.log(2 * math.pi) / 2)

    def dispersion_for(self, response: Response, mean: Floats) -> float:
        return float(np.log(np.mean(np.abs(response.values - mean))))

    def variance(self, given: Given) -> Floats:
        nu = np.exp(given.nu)
        with np.errstate(divide="ignore"):
            return np.asarray(np.ones_like(given.eta) * given.scale**2 * nu / np.maximum(nu - 2, 0))

    def information(self, given: Given) -> Floats:
        return np.ones_like(given.eta) / given.scale**2  # at most

    def latent_variance(self, given: Given) -> Floats:
        return self.variance(given)

    def cdf(self, y: Floats, given: Given) -> Floats:
        return np.asarray(special.stdtr(np.exp(given.nu), (y - given.eta) / given.scale))

    def draw(self, random: np.random.Generator, given: Given) -> Floats:
        return given.eta + given.scale * random.standard_t(np.exp(given.nu), given.eta.shape)
