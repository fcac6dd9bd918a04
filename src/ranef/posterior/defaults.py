"""Weakly informative priors that follow the data's scale. docs/bayes.md lists them."""

import math
from typing import NamedTuple

import numpy as np

from ranef.design.design import Design
from ranef.families.family import Family, Response
from ranef.posterior.distributions import Prior
from ranef.runtime.arrays import Floats

WIDTH = 2.5
"""How many units a coefficient may move its predictor, over one sd of its column."""
NU = Prior("gamma", (2.0, 0.1))
CORRELATION = Prior("lkj", (2.0,))


class Scale(NamedTuple):
    """About where a predictor lies, and how much it varies."""

    centre: float
    unit: float = 1.0
    measured: bool = False
    """Whether it is in the response's units."""

    def from_zero(self) -> Scale:
        """For a predictor without an intercept, whose other terms must reach the centre."""
        return self._replace(unit=math.hypot(self.centre, self.unit))

    def threshold(self, count: int) -> Prior:
        """Many thresholds come to spread as their prior does, so it nears their own spread."""
        return Prior(
            "student_t", (3.0, round(float(self.centre), 1), _rounded(self.unit + 10 / count))
        )

    def level(self) -> Prior:
        """For an intercept, or the level of a factor that stands in for it."""
        sd = _rounded(WIDTH * (1 if self.measured else 2) * self.unit)
        return Prior("normal", (round(self.centre, 1 - math.floor(math.log10(sd))), sd))

    def slope(self, spread: float) -> Prior:
        """`spread` is one over the sd that the other columns leave in this one."""
        return Prior("normal", (0.0, _rounded(WIDTH * self.unit * spread)))

    def sd(self, spread: float) -> Prior:
        unit = self.unit if self.measured else max(self.unit, WIDTH)
        return Prior("half_student_t", (3.0, _rounded(unit * spread)))

    def positive(self, name: str) -> Prior:
        """For a sigma or shape, when this is the scale of its logarithm."""
        if name == "sigma":
            return Prior("half_student_t", (3.0, _rounded(math.exp(self.centre))))
        return Prior("lognormal", (round(self.centre, 1), WIDTH))


def find_scales(design: Design, family: Family, response: Response) -> dict[str, Scale]:
    """Of each predictor."""
    values, offset = response.values, design.rows.offset_or_zeros()
    if family.ordered:
        own = marginal_thresholds(family, response)
        return {
            "mean": Scale(0.0),
            "thresholds": Scale(own.mean() + offset.mean(), 0.9 * own.std()),
        }
    if (times := response.times) is not None:
        guess = np.where(times.censored, times.lower, (times.lower + times.upper) / 2)
        logs, weights = np.log(guess[guess > 0]) - offset[guess > 0], np.mean(~times.censored)
        spread = math.sqrt(
            np.mean((np.log(guess[~times.censored]) - np.log(guess[guess > 0]).mean()) ** 2)
        )
        mean = Scale(math.log(np.mean(np.exp(logs)) / weights), max(float(logs.std()), 1.0))
        return {"mean": mean, "dispersion": Scale(-math.log(spread or 1.0))}
    plain, measured = family.link.name == "identity", family.link.name in ("identity", "inverse")
    eta = family.link.forward(values if plain else family.smoothed(response)) - offset
    unit = float(eta.std()) or abs(float(eta[0])) or 1.0
    scales = {"mean": Scale(float(eta.mean()), unit if measured else max(unit, 1.0), measured)}
    if family.scale_name is not None:
        middle = scales["mean"].centre + offset if plain else np.full_like(values, values.mean())
        with np.errstate(divide="ignore"):
            found = family.dispersion_for(response, middle)
        scales["dispersion"] = Scale(found if math.isfinite(found) else math.log(unit))
    return scales | {"zero_inflation": Scale(-1.0, measured=True), "nu": Scale(math.log(10))}


def marginal_thresholds(family: Family, response: Response) -> Floats:
    counts = np.bincount(response.categories.searchsorted(response.values))
    return family.link.forward(counts.cumsum()[:-1] / counts.sum())


def _rounded(value: float) -> float:
    """So that what is printed is what is in force."""
    return float(f"{value:.2g}")
