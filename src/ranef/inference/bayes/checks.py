"""How near a posterior's predictions come to the rows that it was fitted to."""

import numpy as np
from scipy import special

from ranef.families.lifetime import Lifetime
from ranef.inference.bayes.predict import observations
from ranef.inference.bayes.predictors import Predictors
from ranef.inference.bayes.summaries import Interval
from ranef.posterior.draws import Sampled
from ranef.runtime.arrays import Floats

FEWEST_SEEN = 0.8
"""With a smaller share of exact times, those are the early ones, and their errors mislead."""


def accuracy(sampled: Sampled, interval: Interval) -> dict[str, float]:
    """A censored row has no error, and is outside only if all its possible times are.

    A row that entered late is predicted from its entry on.
    """
    _, family, response, *_ = sampled.specification
    predictors, times = Predictors.of_fitted(sampled), response.times
    middle, low, high = out = np.empty((3, response.values.size))

    def work(block: slice) -> None:
        given = predictors.at(block)
        if isinstance(family, Lifetime) and times is not None:
            gone = 0.0 if times.entry is None else family.cdf(times.entry[block, None], given)
            shares = predictors.noise(block, given).uniform(1e-300, 1, given.eta.shape)
            drawn = family.quantile(gone + (1 - gone) * shares, given)
            out[:, block] = np.median(drawn, 1), *interval.limits(drawn)
        else:
            out[:, block] = (
                family.mean(given).mean(1),
                *interval.limits(observations(predictors, block)),
            )

    predictors.each_block("Predicting", work)
    least, most = (response.values,) * 2 if times is None else (times.lower, times.upper)
    outside = int(np.sum((most < low) | (least > high)))
    errors = np.abs(least - middle)[least == most]
    mae = float(np.median(errors)) if errors.size >= FEWEST_SEEN * middle.size else np.nan
    return {"mae": mae, "outside": outside, "coverage": 1 - outside / middle.size}


def residual_kinds(sampled: Sampled) -> list[str]:
    return [kind for kind in sampled.specification.family.residuals if kind != "deviance"]


def residuals(sampled: Sampled, kind: str, random: np.random.Generator) -> Floats:
    """Posterior means. A quantile residual ranks the response in its predictive distribution."""
    _, family, response, *_ = sampled.specification
    predictors, times = Predictors.of_fitted(sampled), response.times
    out, uniforms = np.empty(response.values.size), random.random(response.values.size)

    def work(block: slice) -> None:
        given, y = predictors.at(block), response.values[block, None]
        if isinstance(family, Lifetime) and times is not None:
            entry = 0 * y if times.entry is None else times.entry[block, None]
            ends = entry, np.maximum(y, entry), times.upper[block, None]
            start, lower, upper = (
                family.latent_hazards(family.standardised(t, given))[1] for t in ends
            )
            if kind == "martingale":  # 1 less the expected hazard up to the event
                gap = (upper - lower).clip(1e-12, 500)
                values = start - lower + gap / np.expm1(gap)
            else:
                below, above = -np.expm1(start - lower), -np.expm1(start - upper)
                values = below + uniforms[block, None] * (above - below)
        elif kind == "quantile":
            drawn = observations(predictors, block)
            ties = (drawn == y).sum(1, keepdims=True) + 1
            values = ((drawn < y).sum(1, keepdims=True) + uniforms[block, None] * ties) / (
                drawn.shape[1] + 1
            )
        else:
            values = y - family.mean(given)
            if kind == "pearson":
                weights = 1.0 if response.weights is None else response.weights[block, None]
                values *= np.sqrt(
                    weights / np.maximum(family.variance(given).mean(1, keepdims=True), 1e-300)
                )
        out[block] = values.mean(1)

    predictors.each_block("Predicting", work)
    return special.ndtri(out.clip(1e-300, 1 - 1e-16)) if kind == "quantile" else out
