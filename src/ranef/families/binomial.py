"""successes ~ Binomial(trials, mean)."""

import numpy as np
from scipy import special

from ranef.algebra.jets import Jet
from ranef.design.design import Design, Rows
from ranef.errors import DataError, listing
from ranef.families import responses
from ranef.families.family import Density, Family, Given, Response, Row
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import scalar
from ranef.table.columns import sorted_levels
from ranef.table.factor import Factor


class Binomial(Family):
    name, title = "binomial", "Binomial"
    links = ("logit", "probit", "cloglog", "log", "identity")
    discrete = True

    @property
    def ratio_name(self) -> str | None:
        return {"logit": "odds", "log": "risk", "cloglog": "hazard"}.get(self.link.name)

    def response(self, design: Design) -> Response:
        node, weights = design.formula.response, design.rows.weights
        if responses.is_pair(node):
            return _from_pair(design)
        if isinstance(
            labelled := responses.evaluator(design).variable(responses.plain(design)), Factor
        ):
            return _from_labels(design, labelled)
        values = responses.numbers(design)
        remedy = (
            f"Write factor({node}) if its two values are codes, "
            "or cbind(successes, failures) for counts."
        )
        rule = "A binomial response lies between 0 and 1"
        responses.refuse(design, node, values, (values < 0) | (values > 1), rule, remedy)
        if np.any(values * (1 - values)):
            return _from_proportions(design, values)
        return Response(responses.varying(design, values), weights, labels=("0", "1"))

    def sizes(self, design: Design, rows: Rows) -> Floats | None:
        trials, name = rows.weights, design.weights_name
        if responses.is_pair(node := design.formula.response):
            successes, failures = map(design.encoder.evaluator(rows.frame).column, node.children)
            trials, name = successes + failures, str(node)
        if trials is not None and (bad := (trials < 1) | (trials % 1 != 0)).any():
            raise DataError(
                f"{name!r} gives {trials[bad][0]:g} trials in {rows.frame.place(bad)} of the new "
                "data. Give a whole number, 1 or more."
            )
        return trials

    def density(self) -> Density:
        link = self.link.jets

        @scalar
        def binomial(row: Row, eta: Jet, _: Jet, __: Jet) -> Jet:
            successes, failures, mean = row[0], row[1], link(eta)
            return successes * mean.log + failures * mean.log_rest

        return binomial

    def data(self, response: Response) -> list[Floats]:
        trials = 1.0 if response.sizes is None else response.sizes
        return [trials * response.values, trials * (1 - response.values)]

    def constant(self, response: Response) -> Floats:
        if response.sizes is None:
            return np.zeros(response.values.size)
        successes, failures = self.data(response)
        return np.asarray(-special.betaln(successes + 1, failures + 1) - np.log1p(response.sizes))

    def smoothed(self, response: Response) -> Floats:
        trials = 1.0 if response.sizes is None else response.sizes
        return np.asarray((trials * response.values + 4 * response.values.mean()) / (trials + 4))

    def saturated(self, response: Response) -> Floats:
        return self.link.forward(response.values.clip(1e-15, 1 - 1e-15))

    def variance(self, given: Given) -> Floats:
        mean = self.mean(given)
        return mean * (1 - mean) / given.sizes

    def latent_variance(self, given: Given) -> Floats:
        if self.link.latent_variance is None:
            return super().latent_variance(given._replace(sizes=1.0))
        return np.full_like(given.eta, self.link.latent_variance)

    def to_mean_scale(self, y: Floats, given: Given) -> Floats:
        return y / given.sizes

    def cdf(self, y: Floats, given: Given) -> Floats:
        failures = np.maximum(given.sizes - y, 0)
        below = special.betainc(failures, y + 1, 1 - self.mean(given).clip(0, 1))
        return np.where(failures > 0, below, 1.0)

    def draw(self, random: np.random.Generator, given: Given) -> Floats:
        trials, chances = np.asarray(given.sizes, np.int64), self.mean(given).clip(0, 1)
        if np.all(trials == 1):  # several times faster
            return (random.random(chances.shape) < chances).astype(float)
        return random.binomial(trials, chances).astype(float)


def _from_pair(design: Design) -> Response:
    node = design.formula.response
    if len(node.children) != 2:
        raise node.place.error("cbind() takes two columns: successes, then failures.")
    remedy = "Give the numbers of successes and of failures."
    column = responses.evaluator(design).column
    successes, failures = (responses.whole(design, c, column(c), remedy) for c in node.children)
    trials = successes + failures
    rule = "Each row needs at least one trial"
    responses.refuse(design, node, trials, trials == 0, rule, "Remove those rows.")
    if not (successes.any() and failures.any()):
        responses.varying(
            design, successes / trials, f"all {'successes' if successes[0] else 'failures'}"
        )
    columns = tuple(dict.fromkeys(node.columns()))
    return Response(successes / trials, design.rows.weights, trials, columns)


def _from_labels(design: Design, factor: Factor) -> Response:
    factor = sorted_levels(factor)
    if len(factor.labels) > 2:
        node = design.formula.response
        raise DataError(
            f"A binomial response has two values, but {str(node)!r} has {listing(factor.labels)}. "
            f'Correct the spelling, choose the success with I({node} == "{factor.labels[-1]}"), '
            "or use the ordinal family for ordered categories."
        )
    values = responses.varying(design, factor.codes.astype(float), repr(factor.labels[0]))
    return Response(values, design.rows.weights, labels=tuple(factor.labels))


def _from_proportions(design: Design, values: Floats) -> Response:
    node, trials = design.formula.response, design.rows.weights
    remedy = (
        "Give each row's number of trials as the weights, or write cbind(successes, failures). "
        "For a share that is not a count of trials, use the beta family."
    )
    if trials is None or design.weights_name is None:
        rule = "Without weights, a binomial response is 0 or 1"
        raise responses.offence(design, node, values, values * (1 - values) != 0, rule, remedy)
    rule = "The weights of proportions are whole numbers of trials"
    fractions = np.abs(trials - np.rint(trials)) > 1e-9
    responses.refuse(design, design.weights_name, trials, fractions, rule, remedy)
    rule = f"A proportion times its trials, {design.weights_name!r}, must be a whole number"
    trials = np.rint(trials)
    exact = np.rint(values * trials) / trials
    fractions = np.abs(values - exact) > 1e-7
    for unit in 10.0 ** -np.arange(2, 7):  # it may have been rounded
        rounded = np.abs(values / unit - np.rint(values / unit)) < 1e-6
        fractions &= ~(rounded & (np.abs(values - exact) < 0.501 * unit))
    responses.refuse(design, node, values, fractions, rule, remedy)
    return Response(exact, sizes=trials, size_columns=(design.weights_name,))
