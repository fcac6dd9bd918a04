"""What the rest of the package asks of a family."""

from typing import Protocol

import numpy as np

from ranef.design.design import Design
from ranef.runtime.arrays import Floats


class Family(Protocol):
    name: str
    links: tuple[str, ...]

    def response(self, design: Design) -> Floats:
        """The fitted rows' response, or an error that says why this family cannot take it."""

    def variance(self, mean: Floats, scale: float, weights: Floats | None) -> Floats:
        """The variance of an observation about its mean."""

    def draw(
        self, random: np.random.Generator, mean: Floats, scale: float, weights: Floats | None
    ) -> Floats:
        """One new observation for each mean."""
