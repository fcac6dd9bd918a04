"""The hazard is an unspecified baseline times exp(eta) (Cox 1972).

Its likelihood is not a sum over rows, and lives in likelihood/cox.
"""

import math
from typing import Any, NoReturn

import numpy as np

from ranef.design.design import Design
from ranef.errors import RanefError
from ranef.families import responses
from ranef.families.family import Family, Given, Response
from ranef.families.times import read_times
from ranef.runtime.arrays import Floats


class Cox(Family):
    name, title = "cox", "Cox"
    links = ("log",)
    free_baseline = proportional = True
    predictions = ("link", "risk", "median")
    residuals = ("martingale", "deviance", "schoenfeld")

    @property
    def ratio_name(self) -> str:
        return "hazard"

    def response(self, design: Design) -> Response:
        responses.require_intercept(design, "A Cox model's baseline hazard takes")
        return read_times(design, intervals=False)

    def latent_variance(self, given: Given) -> Floats:
        """The log cumulative hazard at the event has the extreme-value distribution."""
        return np.full_like(given.eta, math.pi**2 / 6)

    def _unspecified(self, *_: Any, **__: Any) -> NoReturn:
        raise RanefError(
            "A Cox model leaves the distribution of the times unspecified, so it cannot give "
            "this. Use a parametric family, such as weibull."
        )

    density = constant = variance = cdf = draw = _unspecified
