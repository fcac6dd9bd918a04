"""link(P(y <= k)) = threshold k - eta, for ordered categories k (McCullagh 1980)."""

import numpy as np

from ranef.algebra.jets import Jet
from ranef.design.design import Design
from ranef.errors import DataError, listing
from ranef.families import responses
from ranef.families.family import Density, Family, Given, Response, Row
from ranef.families.links import log_between
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import scalar
from ranef.table.columns import sorted_levels
from ranef.table.factor import Factor

MAX_CATEGORIES = 150


class Ordinal(Family):
    name, title = "ordinal", "Ordinal"
    links = ("logit", "probit", "cloglog")
    discrete = ordered = True
    predictions = ("mean", "link", "observation", "probability")

    @property
    def predictors(self) -> tuple[str, ...]:
        """The last two are the thresholds around the row's category."""
        return ("mean", "lower", "upper")

    def response(self, design: Design) -> Response:
        node = responses.plain(design)
        factor = sorted_levels(responses.evaluator(design).factor(node))
        if len(factor.levels) > MAX_CATEGORIES:
            raise DataError(
                f"{str(node)!r} has {len(factor.levels):,} different values, and an ordinal "
                f"response can have {MAX_CATEGORIES}. For a measurement, use the gaussian family."
            )
        sources = [design.rows.frame.columns[name] for name in node.columns()]
        words = any(isinstance(column, Factor) and column.kind == "text" for column in sources)
        if words and factor.kind != "logical" and np.isnan(factor.values).any():
            raise DataError(
                f"{str(node)!r} is text, so the order of {listing(factor.labels)} is unknown. "
                "Give it from lowest to highest with the levels option."
            )
        responses.require_intercept(design, "An ordinal model's thresholds take")
        responses.varying(design, factor.codes.astype(float), repr(factor.labels[0]))
        rising = np.isfinite(factor.values).all() and (np.diff(factor.values) > 0).all()
        numbers = factor.values if rising else np.arange(1.0, len(factor.levels) + 1)
        labels = tuple(factor.labels)
        return Response(
            numbers[factor.codes], design.rows.weights, labels=labels, categories=numbers
        )

    def density(self) -> Density:
        link = self.link.jets

        @scalar
        def ordinal(row: Row, eta: Jet, lower: Jet, upper: Jet) -> Jet:
            is_first, is_last = row[0] > 0, row[1] > 0
            return log_between(link(lower - eta), link(upper - eta), is_first, is_last)

        return ordinal

    def data(self, response: Response) -> list[Floats]:
        return [(response.values == end).astype(float) for end in response.categories[[0, -1]]]

    def constant(self, response: Response) -> Floats:
        return np.zeros(response.values.size)

    def saturated(self, response: Response) -> None:
        return None

    def probabilities(self, given: Given) -> Floats:
        """Each category's chance, on a new first axis."""
        at_most = self.link.inverse(given.thresholds[:, None] - given.eta)
        return np.diff(at_most, axis=0, prepend=0.0, append=1.0)

    def mean(self, given: Given) -> Floats:
        return np.tensordot(given.categories, self.probabilities(given), 1)

    def variance(self, given: Given) -> Floats:
        deviations = np.subtract.outer(given.categories, self.mean(given))
        return np.asarray(np.sum(self.probabilities(given) * deviations**2, 0))

    def information(self, given: Given) -> Floats:
        return np.full_like(given.eta, 4.0)  # at most

    def latent_variance(self, given: Given) -> Floats:
        return np.full_like(given.eta, self.link.latent_variance)

    def to_mean_scale(self, y: Floats, given: Given) -> Floats:
        return np.asarray(given.categories[y.astype(int)])

    def cdf(self, y: Floats, given: Given) -> Floats:
        ends = np.r_[given.thresholds, np.inf]
        return self.link.inverse(ends[y.clip(0, ends.size - 1).astype(int)] - given.eta)

    def draw(self, random: np.random.Generator, given: Given) -> Floats:
        latent = given.eta + self.link.forward(random.uniform(1e-300, 1, given.eta.shape))
        return np.asarray(sum(latent > threshold for threshold in given.thresholds), float)
