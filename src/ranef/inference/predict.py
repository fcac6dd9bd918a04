"""Predictions with intervals."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ranef.families.family import Family, Given
from ranef.families.links import LINKS
from ranef.families.ordinal import Ordinal
from ranef.inference.intervals import half_width
from ranef.inference.mixtures import averaged, averaged_mean, lifted, quantiles
from ranef.inference.propagation import COLUMNS, Chunk, over_rows
from ranef.inference.rows import Groups, request_for
from ranef.likelihood.estimate import Fitted
from ranef.runtime.arrays import Floats

FEWEST_DF = 3
"""For a new group. Satterthwaite's df falls to nothing as the group variance nears zero."""


def prediction_table(
    fitted: Fitted, new: Any, kind: str, groups: Groups, level: float
) -> pd.DataFrame:
    _, family, response, _ = fitted
    width = 1 + len(response.labels) * (family.ordered and kind in ("mean", "probability"))

    def compute(chunk: Chunk) -> Floats:
        return _predict(chunk, kind, level)[:, :width]

    out = over_rows(fitted, new, request_for(fitted, kind, groups), compute, width)
    return prediction_frame(out, kind, response.labels)


def prediction_frame(out: Floats, kind: str, labels: tuple[str, ...]) -> pd.DataFrame:
    """From shape (3, width, rows). An ordinal model's mean comes before each category's chance."""
    if kind == "probability":
        return long_table(out[:, 1:], "category", list(labels))
    chances = {f"P({label})": own for label, own in zip(labels, out[0, 1:], strict=False)}
    return pd.DataFrame(dict(zip(COLUMNS, out[:, 0], strict=True)) | chances)


def long_table(out: Floats, name: str, keys: list[Any]) -> pd.DataFrame:
    """A row for each of the table's rows and each key."""
    count = out.shape[2]
    index = {"row": np.arange(count).repeat(len(keys)), name: np.tile(keys, count)}
    return pd.DataFrame(index | dict(zip(COLUMNS, out.mT.reshape(3, -1), strict=True)))


def _predict(chunk: Chunk, kind: str, level: float) -> Floats:
    _, family, response, estimate = chunk.fitted
    if kind == "link" or family.linear:
        return _link(chunk, kind == "observation", level)
    on_link = kind in ("scale", "risk") or not ("zero_inflation" in chunk.columns or response.times)
    if isinstance(family, Ordinal):
        out = _ordered(chunk, family, level)
    elif on_link and chunk.z is None:
        out = _from_link(family, _link(chunk, False, level))
    elif family.link.name == "identity":
        out = chunk.delta(partial(_mean, family, kind), LINKS["log"], level)
    else:
        out = chunk.delta(partial(_mean, family, kind), family.link, level)
    if kind == "observation":
        whitened, tail = chunk.spread.whitened, (1 - level) / 2
        if family.ordered:
            whitened = whitened - estimate.coefficients["thresholds"].root.mean(0)[:, None]
        variance = chunk.spread._replace(whitened=whitened).variance
        out[1:, 0] = quantiles(family, chunk.given, variance, [tail, 1 - tail])
    return out


def _link(chunk: Chunk, observation: bool, level: float) -> Floats:
    (design, family, _, estimate), spread = chunk.fitted, chunk.spread
    noise = family.variance(chunk.given) if observation else 0.0
    variance, df = spread.variance + noise, None
    if estimate.df is not None:
        by_column = noise * chunk.columns["dispersion"] if "dispersion" in chunk.columns else None
        df = estimate.df(variance, spread.whitened, spread.unseen, by_column)
    if df is not None and spread.unseen is not None and design.groupings:
        fewest = min(len(design.groupings[-1].levels) - 1, FEWEST_DF)
        df = np.where(spread.unseen.any(0), np.maximum(df, fewest), df)
    eta, margin = chunk.given.eta, half_width(np.sqrt(variance), level, df)
    return np.array([eta, eta - margin, eta + margin])[:, None]


def _from_link(family: Family, limits: Floats) -> Floats:
    if family.link.name == "inverse":  # the mean falls as eta rises, and is infinite at zero
        return np.asarray(1 / limits[[0, 2, 1]].clip(0))
    means = family.link.inverse(limits)
    return means.clip(0, 1 if family.name == "binomial" else None) if family.limited else means


def _mean(family: Family, kind: str, given: Given, between: Floats | None) -> Floats:
    if kind in ("scale", "risk"):
        return np.exp(lifted(given, between))[None]
    return averaged_mean(family, given, between)[None]


def _ordered(chunk: Chunk, family: Ordinal, level: float) -> Floats:
    """The expected category, then each one's chance. All are shares for the delta method."""
    numbers = chunk.given.categories
    weights = np.vstack([(numbers - numbers[0]) / np.ptp(numbers), np.eye(numbers.size)])

    def shares(given: Given, between: Floats | None) -> Floats:
        return weights @ averaged(family.probabilities, given, between)

    out = chunk.delta(shares, LINKS["logit"], level)
    out[:, 0] = numbers[0] + np.ptp(numbers) * out[:, 0]
    return out
