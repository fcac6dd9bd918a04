"""The parametric bootstrap: simulate from a fit, with fresh group effects, and fit again."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from ranef.errors import RanefError, listing, warn
from ranef.families import names
from ranef.families.family import Response
from ranef.inference import variances
from ranef.inference.coefficients import Scale, shown_on
from ranef.inference.intervals import check_level
from ranef.inference.refits.responses import Batch, Source, refit, unfolded
from ranef.inference.shares import level_variances, variance_shares
from ranef.likelihood.estimate import Fitted
from ranef.likelihood.linear.many import Refitter
from ranef.runtime.arrays import Floats
from ranef.runtime.memory import require_memory

FEWEST_RESAMPLES, RESAMPLES, MAX_RESAMPLES = 10, 1_000, 1_000_000
MOST_FAILED = 0.05


class Readings(NamedTuple):
    """What is kept of some fits: a row for each, NaN where one failed."""

    loglik: Floats
    coefficients: Floats
    std_errors: Floats
    sds: Floats
    correlations: Floats
    shares: Floats
    """The variance of each grouping, and then the residual's."""

    @classmethod
    def of(cls, fitted: Fitted, scale: Scale) -> Readings:
        parts = shown_on(fitted, scale)
        errors = [
            np.where(part.infinite, np.nan, np.linalg.norm(part.root, axis=1)) for part in parts
        ]
        root = fitted.estimate.root
        values = (
            [fitted.estimate.loglik],
            np.concatenate([part.values for part in parts]),
            np.concatenate(errors),
            list(variances.sds(fitted).values()),
            list(variances.correlations(fitted).values()),
            [*level_variances(fitted, root @ root.T), variance_shares(fitted).residual],
        )
        return cls(*(np.array([own], float) for own in values))


def replicate(
    source: Fitted, models: Sequence[Fitted], count: int, seed: int, scale: Scale = "link"
) -> list[Readings]:
    """Fit each model to the same `count` responses from the source."""
    firsts = [Readings.of(model, scale) for model in models]
    simulation = Source(unfolded(source), all(map(Refitter.suits, models)))
    models = [unfolded(model) for model in models]
    require_memory(
        count * sum(own.size for first in firsts for own in first),
        f"{count:,} refits",
        "Ask for fewer.",
    )
    quick = [Refitter(model) if Refitter.suits(model) else None for model in models]

    def work(batch: Batch) -> Iterator[Floats]:
        together = [
            None if own is None else np.hstack(_read_many(model, own, batch))
            for model, own in zip(models, quick, strict=True)
        ]
        if all(quick):
            yield np.hstack([own for own in together if own is not None])
            return
        for number, response in enumerate(batch):
            rows = (
                _read_one(model, first, response, scale) if own is None else own[[number]]
                for model, first, own in zip(models, firsts, together, strict=True)
            )
            yield np.hstack(list(rows))

    ends = np.cumsum([own.size for first in firsts for own in first])
    parts = iter(np.hsplit(simulation.each_batch("Refitting", count, seed, work), ends))
    return [Readings(*(next(parts) for _ in first)) for first in firsts]


def _read_one(model: Fitted, first: Readings, response: Response, scale: Scale) -> Floats:
    """All NaN if the refit fails, or lacks some of the model's parameters."""
    found = refit(model, model.response._replace(values=response.values, times=response.times))
    row, width = found and np.hstack(Readings.of(found, scale)), sum(own.size for own in first)
    return row if row is not None and row.size == width else np.full((1, width), np.nan)


def _read_many(model: Fitted, refitter: Refitter, batch: Batch) -> Readings:
    design, kept = model.design, model.estimate.fixed_basis.kept
    loglik, beta, errors, sigma, covariance = refitter.fit(np.array([own.values for own in batch]))
    sds = np.sqrt(covariance.diagonal(0, 1, 2).clip(0))
    pairs = [pair for block in names.blocks(design) for pair in block.cors.values()]
    a, b = np.array(pairs, int).reshape(-1, 2).T
    residual = sigma**2 * (1.0 if design.rows.weights is None else np.mean(1 / design.rows.weights))
    return Readings(
        loglik[:, None],
        beta[:, kept],
        errors[:, kept],
        np.c_[sds, sigma],
        (covariance[:, a, b] / sds[:, a] / sds[:, b]).clip(-1, 1),
        np.c_[level_variances(model, covariance), residual],
    )


def check_failures(values: Floats) -> None:
    """`values` is NaN for the refits that failed."""
    failed, count = int(np.isnan(values).sum()), values.size
    if failed == count:
        raise RanefError("None of the simulated responses could be fitted. Use a simpler model.")
    if failed > MOST_FAILED * count:
        warn(
            f"{failed:,} of {count:,} simulated responses could not be fitted and were left out, "
            "which may bias the result. The model may be too complex for these data."
        )


def studentised(fitted: Fitted, found: Readings, level: float, scale: Scale) -> dict[str, Floats]:
    """The coefficients' limits and p-values, from the refits' t statistics.

    Percentiles of the estimates would be too narrow with few groups, as z tests are.
    """
    _, (values,), (errors,), *_ = Readings.of(fitted, scale)
    pivots = (found.coefficients - values) / found.std_errors
    low, high = percentiles(pivots, level)
    # Refits with an infinite coefficient all belong in one tail, and may hold its limit.
    infinite = np.isnan(found.std_errors[np.isfinite(found.loglik[:, 0])]).mean(0)
    if (lost := (infinite > (1 - level) / 4) & np.isfinite(errors)).any():
        terms = compress((n for part in shown_on(fitted, scale) for n in part.names), lost)
        warn(
            f"The bootstrap gives no limits for {listing(list(terms))}: up to "
            f"{infinite[lost].max():.0%} of the simulated responses make the estimate infinite. "
            "Use interval='profile', or sample."
        )
        errors = np.where(lost, np.nan, errors)
    beyond = np.sum(np.abs(pivots) >= np.abs(values / errors), 0)
    p_value = np.where(np.isnan(errors), np.nan, (1 + beyond) / (1 + np.isfinite(pivots).sum(0)))
    return {
        "conf_low": values - high * errors,
        "conf_high": values - low * errors,
        "p_value": p_value,
    }


def percentiles(values: Floats, level: float) -> Floats:
    """Of each column, without its NaNs."""
    check_level(level)
    out, some = np.full((2, values.shape[1]), np.nan), np.isfinite(values).any(0)
    if some.any():
        out[:, some] = np.nanquantile(values[:, some], [(1 - level) / 2, (1 + level) / 2], 0)
    return out


def replicate_table(fitted: Fitted, found: Readings) -> pd.DataFrame:
    labels = [
        names.parameter_name(fitted.family, n)
        for part in shown_on(fitted, "link")
        for n in part.names
    ]
    labels += [names.sd_name(*key) if key[1] else "sigma" for key in variances.sds(fitted)]
    labels += [names.cor_name(*key) for key in variances.correlations(fitted)]
    coefficients = found.coefficients * np.where(np.isnan(found.std_errors), np.inf, 1)
    return pd.DataFrame(np.hstack([coefficients, found.sds, found.correlations]), columns=labels)


def likelihood_ratio_p(small: Fitted, large: Fitted, count: int, seed: int) -> float:
    """The share of responses from the smaller model whose likelihood ratio is as large."""
    under, over = (own.loglik for own in replicate(small, [small, large], count, seed))
    check_failures(rises := over - under)
    beyond = np.sum(rises >= large.estimate.loglik - small.estimate.loglik - 1e-4)
    return float((1 + beyond) / (1 + np.isfinite(rises).sum()))
