"""The ICC and R2 of Nakagawa, Johnson and Schielzeth (2017): shares of variance on eta's scale."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ranef.design.design import Design
from ranef.errors import RanefError
from ranef.families.family import Observed, Response
from ranef.inference.mixtures import averaged_inverse
from ranef.inference.predictor import fitted_given, group_variance
from ranef.likelihood.estimate import Fitted
from ranef.runtime.arrays import Floats


class Shares(NamedTuple):
    fixed: float
    groups: float
    residual: float


def needs_overall_mean(model: Observed) -> bool:
    """Whether the residual's variance is taken at the mean response, and not at the mean eta."""
    family = model.family
    constant = model.response.times or (family.discrete and family.link.latent_variance)
    return not (constant or family.link.name in ("identity", "inverse"))


def freedom(response: Response) -> float:
    """What divides a sum of squares about the mean, even if case weights are tiny."""
    return response.cases * (1 - 1 / max(response.cases, response.values.size, 2))


def variance_shares(fitted: Fitted) -> Shares:
    """The residual's is taken at the overall mean. An offset counts for nothing."""
    design, family, response, estimate = fitted
    mean = partial(np.average, weights=response.weights)
    given, between = fitted_given(fitted, own=False), group_variance(design, estimate, design.rows)
    fixed = given.eta if design.rows.offset is None else given.eta - design.rows.offset
    middle = np.array(mean(given.eta))
    if needs_overall_mean(fitted):
        middle = family.link.forward(np.array(mean(averaged_inverse(family.link, given, between))))
    with np.errstate(divide="ignore", over="ignore"):  # a certain extra zero tells nothing
        residual = family.latent_variance(given._replace(eta=np.full_like(given.eta, middle)))
    spread = mean((fixed - mean(fixed)) ** 2) * response.cases / freedom(response)
    spread = np.nan if estimate.coefficients["mean"].infinite.any() else float(spread)
    return Shares(spread, float(mean(between)), float(mean(residual)))


def level_variances(model: Observed, covariance: Floats) -> Floats:
    """The mean of z'Gz over the rows, for each grouping, on the last axis. G may be a stack."""
    design, weights = model.design, model.response.weights
    z = design.group_matrix(design.rows, slice(0, design.rows.length))
    moments = (z if weights is None else z * weights) @ z.T / model.response.cases
    parts = (covariance * moments).sum(-1)
    return (
        np.add.reduceat(parts, [span.start for span in design.group_spans], -1) if z.size else parts
    )


def icc_parts(design: Design, shares: Floats) -> tuple[list[str], Floats]:
    """Each grouping's share, and with several their sum. The last axis ends with the residual."""
    if not design.groupings:
        raise RanefError("The model has no group terms, so it has no ICC by level.")
    labels = [own.name for own in design.groupings]
    parts = shares[..., :-1] / shares.sum(-1, keepdims=True)
    if len(labels) == 1:
        return labels, parts
    return [*labels, "All groups"], np.concatenate([parts, parts.sum(-1, keepdims=True)], -1)
