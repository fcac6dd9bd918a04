"""Accelerated failure times: log(T) = eta + W / shape, where W has a link's distribution.

Censoring and delayed entry are written here, once for all of them.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from ranef.algebra.jets import Jet, exp
from ranef.design.design import Design
from ranef.errors import DataError
from ranef.families import responses
from ranef.families.family import Density, Family, Given, Response, Row, Times
from ranef.families.links import Link, log_between
from ranef.families.times import read_times
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import scalar

OPEN = 1e3
"""Stands for the logarithm of an infinite time."""


class Lifetime(Family):
    links = ("log",)
    scale_name: ClassVar[str | None] = "shape"
    predictions = ("mean", "link", "observation", "scale", "median")
    residuals = ("martingale", "deviance", "quantile")

    latent: ClassVar[Link]
    """Its inverse is the distribution function of W."""

    @abstractmethod
    def latent_density(self) -> Callable[[Jet], Jet]:
        """W's log density, for a kernel."""

    @abstractmethod
    def latent_hazards(self, w: Floats) -> tuple[Floats, Floats]:
        """W's hazard, and its integral -log(1 - F(w))."""

    @abstractmethod
    def moment(self, power: Floats) -> Floats:
        """The mean of exp(power W)."""

    @property
    def ratio_name(self) -> str:
        return "time"

    def response(self, design: Design) -> Response:
        if design.formula.strata:
            raise design.formula.strata[0].place.error(
                "strata() is for the cox family. Here, add the column as a predictor, and to the "
                "dispersion formula for a shape of its own."
            )
        response = read_times(design, intervals=True)
        upper, rule = response.lifetimes.upper, f"The {self.name} family has no events at time 0"
        remedy = "Give the time more finely, or use Interval() with a missing lower end."
        responses.refuse(design, design.formula.response, upper, upper == 0, rule, remedy)
        if self.scale_name is not None:
            _check_informs_shape(response.lifetimes)
        return response

    def suited(self, response: Response) -> Self:
        times = response.lifetimes
        lacks = {"entries": times.entry is None, "intervals": (times.exact | times.censored).all()}
        return replace(self, absent=tuple(kind for kind in lacks if lacks[kind]))

    def density(self) -> Density:
        link, latent_density = self.latent.jets, self.latent_density()
        has_shape = self.scale_name is not None
        entries, intervals = (kind not in self.absent for kind in ("entries", "intervals"))

        @scalar
        def lifetime(row: Row, eta: Jet, second: Jet, _: Jet) -> Jet:
            log_lower, log_upper, log_entry = row
            log_shape = second if has_shape else 0.0 * second
            shape = exp(log_shape)
            lower = shape * (log_lower - eta)
            if log_lower == log_upper:
                own = latent_density(lower) + log_shape
            else:
                below, above = link(lower), link(shape * (log_upper - eta))
                own = log_between(
                    below, above, log_lower == -OPEN, log_upper == OPEN or not intervals
                )
            if entries and log_entry > -OPEN:
                return own - link(shape * (log_entry - eta)).log_rest
            return own

        return lifetime

    def data(self, response: Response) -> list[Floats]:
        entry, lower, upper, _ = response.lifetimes
        with np.errstate(divide="ignore"):
            logs = np.log([lower, upper, np.zeros_like(lower) if entry is None else entry])
        return list(logs.clip(-OPEN, OPEN))

    def constant(self, response: Response) -> Floats:
        return -np.log(np.where(response.lifetimes.exact, response.values, 1.0))

    def standardised(self, time: Floats, given: Given) -> Floats:
        """The W that gives this time."""
        with np.errstate(divide="ignore"):
            return np.asarray(given.scale * (np.log(time) - given.eta))

    def upper_quantile(self, share: Floats) -> Floats:
        """The W with this share above it, if W is symmetric."""
        return -self.latent.forward(share)

    def quantile(self, share: Floats, given: Given) -> Floats:
        return np.exp(given.eta + self.latent.forward(share) / given.scale)

    def mean(self, given: Given) -> Floats:
        return np.exp(given.eta) * self.moment(1 / given.scale)

    def variance(self, given: Given) -> Floats:
        return np.exp(2 * given.eta) * self.moment(2 / given.scale) - self.mean(given) ** 2

    def information(self, given: Given) -> Floats:
        return np.ones_like(given.eta) * 4 * given.scale**2  # at most

    def typical(self, given: Given) -> tuple[Floats, Floats]:
        return np.exp(given.eta), np.exp(given.eta)

    def latent_variance(self, given: Given) -> Floats:
        return np.full_like(given.eta, self.latent.latent_variance) / given.scale**2

    def cdf(self, y: Floats, given: Given) -> Floats:
        return self.latent.inverse(self.standardised(y.clip(0), given))

    def draw(self, random: np.random.Generator, given: Given) -> Floats:
        return self.quantile(random.uniform(1e-300, 1, given.eta.shape), given)


def _check_informs_shape(times: Times) -> None:
    if times.exact.any():
        return
    bounds = np.concatenate([times.lower[times.lower > 0], times.upper[~times.censored]])
    if np.ptp(bounds) == 0:
        raise DataError(
            f"Every row was inspected once, at time {bounds[0]:g}, which says nothing of the "
            "shape. Use the exponential family, or a binomial model of whether the event had come."
        )
