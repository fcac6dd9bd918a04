"""What the rest of the package asks of a family."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from ranef.algebra.jets import Jet
from ranef.design.design import Design, Rows
from ranef.families.links import Link
from ranef.runtime.arrays import Codes, Floats, Integers, Mask

Row = tuple[float, float, float]
"""One row of a family's `data`, padded."""
Density = Callable[[Row, Jet, Jet, Jet], Jet]
"""A row's log density, from its predictors in order."""


class Times(NamedTuple):
    """Each row's event falls between two times, and is known to come after its entry."""

    entry: Floats | None
    lower: Floats
    """0 if left-censored."""
    upper: Floats
    """Infinite if right-censored, and equal to `lower` for an event that was seen."""
    meaning: str = ""
    """Which value was read as an event."""

    @property
    def exact(self) -> Mask:
        return np.asarray(self.lower == self.upper)

    @property
    def censored(self) -> Mask:
        """On the right."""
        return np.isinf(self.upper)

    @property
    def last(self) -> float:
        """The latest time that any row names."""
        return float(np.where(self.censored, self.lower, self.upper).max())

    def longest(self, codes: Codes | Integers) -> Floats:
        """The longest follow-up at each code."""
        out = np.zeros(codes.max() + 1)
        np.maximum.at(out, codes, self.lower)
        return out


class Response(NamedTuple):
    values: Floats
    """On the scale of the mean: a proportion for binomial, and one of `categories` for ordinal."""
    weights: Floats | None = None
    """What multiplies each row's log-likelihood."""
    sizes: Floats | None = None
    """What divides each row's variance: its trials, or its precision."""
    size_columns: tuple[str, ...] = ()
    """The columns that `sizes` come from."""
    labels: tuple[str, ...] = ()
    """The categories in order, or failure and success."""
    categories: Floats = np.empty(0)
    """The numbers that stand for ordered categories: their own, or else 1, 2 and so on."""
    times: Times | None = None

    def take(self, rows: Integers) -> Response:
        weights, sizes = (None if own is None else own[rows] for own in (self.weights, self.sizes))
        if (times := self.times) is not None:
            entry = None if times.entry is None else times.entry[rows]
            times = Times(entry, times.lower[rows], times.upper[rows])
        return self._replace(values=self.values[rows], weights=weights, sizes=sizes, times=times)

    @property
    def cases(self) -> float:
        """The rows that these stand for."""
        return self.values.size if self.weights is None else float(self.weights.sum())

    @property
    def lifetimes(self) -> Times:
        """`times`, for a survival family."""
        assert self.times is not None
        return self.times


class Given(NamedTuple):
    """What fixes each row's distribution. The arrays broadcast, over rows or (rows, draws)."""

    eta: Floats
    sizes: Floats | float = 1.0
    dispersion: Floats | float = 0.0
    """log(sigma) or log(shape)."""
    zero_inflation: Floats | float = -np.inf
    """The logit of an extra zero."""
    thresholds: Floats = np.empty(0)
    """A row for each, with a column for each draw if there are draws."""
    categories: Floats = np.empty(0)
    nu: Floats | float = np.inf
    """The logarithm of Student's degrees of freedom."""

    @property
    def scale(self) -> Floats:
        return np.asarray(np.exp(np.asarray(self.dispersion)))

    def take(self, rows: slice | Integers) -> Given:
        by_row = list(self._asdict().items())[:4]
        return self._replace(**{name: values[rows] for name, values in by_row if np.ndim(values)})


@dataclass(frozen=True)
class Family(ABC):
    link: Link
    absent: tuple[str, ...] = ()
    """Kinds of row that `density` need not provide for."""

    name: ClassVar[str]
    title: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    """The usual one first."""
    scale_name: ClassVar[str | None] = None
    """sigma or shape, if the family has a dispersion."""
    discrete: ClassVar[bool] = False
    counts: ClassVar[bool] = False
    """Whether it takes extra zeros."""
    ordered: ClassVar[bool] = False
    """Whether thresholds stand in for the intercept."""
    free_baseline: ClassVar[bool] = False
    """Whether an unspecified baseline hazard does."""
    proportional: ClassVar[bool] = False
    """Whether the predictors multiply the hazard."""
    has_residual: ClassVar[bool] = False
    """Whether its dispersion would duplicate a group effect for each row."""
    predictions: ClassVar[tuple[str, ...]] = ("mean", "link", "observation")
    residuals: ClassVar[tuple[str, ...]] = ("response", "pearson", "deviance", "quantile")
    """The kinds of each that it has, the usual one first."""

    @property
    def predictors(self) -> tuple[str, ...]:
        return ("mean",) if self.scale_name is None else ("mean", "dispersion")

    @property
    def linear(self) -> bool:
        """Whether the group effects integrate out in closed form."""
        return False

    @property
    def limited(self) -> bool:
        """Whether some values of eta give a mean that the family cannot have."""
        return self.link.latent_variance is None and self.link.name != self.links[0]

    @property
    def ratio_name(self) -> str | None:
        """What exp(coefficient) is a ratio of."""
        return {"logit": "odds", "log": "mean"}.get(self.link.name)

    @abstractmethod
    def response(self, design: Design) -> Response:
        """The fitted rows' response, or an error that says why this family cannot take it."""

    def sizes(self, design: Design, rows: Rows) -> Floats | None:
        """`Response.sizes` for new rows, which have the size columns."""
        return rows.weights

    def suited(self, response: Response) -> Self:
        """The family with what this response lacks as `absent`."""
        return self

    @abstractmethod
    def density(self) -> Density:
        """The log density less `constant`, for a kernel."""

    def data(self, response: Response) -> list[Floats]:
        """What `density` reads of each row."""
        return [response.values]

    @abstractmethod
    def constant(self, response: Response) -> Floats:
        """The part of each row's log density that no parameter touches."""

    def smoothed(self, response: Response) -> Floats:
        """A first guess at each row's mean, which the link can take."""
        return response.values

    def saturated(self, response: Response) -> Floats | None:
        """The eta at which each row is likeliest, or None if a row can be made certain."""
        return self.link.forward(response.values)

    def dispersion_for(self, response: Response, mean: Floats) -> float:
        """A first guess at the dispersion predictor, by moments."""
        raise NotImplementedError

    def mean(self, given: Given) -> Floats:
        return self.link.inverse(given.eta)

    @abstractmethod
    def variance(self, given: Given) -> Floats:
        """The variance of an observation about its mean."""

    def information(self, given: Given) -> Floats:
        """About what an observation tells of eta."""
        return self.link.slope(given.eta) ** 2 / self.variance(given)

    def typical(self, given: Given) -> tuple[Floats, Floats]:
        """A value in the middle of the distribution, and about its spread."""
        return self.mean(given), np.sqrt(np.abs(self.variance(given))) + 1e-300

    def latent_variance(self, given: Given) -> Floats:
        """The variance on the link's scale (Nakagawa, Johnson and Schielzeth 2017)."""
        relative = 1 / self.information(given)
        return np.log1p(relative) if self.link.name == "log" else relative

    def to_mean_scale(self, y: Floats, given: Given) -> Floats:
        """From the units of `cdf`."""
        return y

    @abstractmethod
    def cdf(self, y: Floats, given: Given) -> Floats:
        """The chance of at most y. A discrete family takes whole numbers from 0 up."""

    @abstractmethod
    def draw(self, random: np.random.Generator, given: Given) -> Floats:
        """One new observation for each row, in the units of `cdf`."""


class Observed(Protocol):
    """What a fit and a posterior have in common."""

    @property
    def design(self) -> Design: ...
    @property
    def family(self) -> Family: ...
    @property
    def response(self) -> Response: ...
