"""y ~ Normal(mean, sigma^2 / weight)."""

import numpy as np

from ranef.design.design import Design
from ranef.errors import DataError
from ranef.runtime.arrays import Floats


class Gaussian:
    name = "gaussian"
    links: tuple[str, ...] = ("identity",)

    def response(self, design: Design) -> Floats:
        node = design.formula.response
        values = design.encoder.evaluator(design.rows.frame).column(node)
        if values[0] == values[-1] and values.size > 1 and np.ptp(values) == 0:
            raise DataError(
                f"The response {str(node)!r} is {values[0]:g} in every row used, so there is "
                "nothing to explain. Check that this is the right column."
            )
        return values

    def variance(self, mean: Floats, scale: float, weights: Floats | None) -> Floats:
        return np.full_like(mean, scale**2) / (1.0 if weights is None else weights)

    def draw(
        self, random: np.random.Generator, mean: Floats, scale: float, weights: Floats | None
    ) -> Floats:
        return random.normal(mean, np.sqrt(self.variance(mean, scale, weights)))
