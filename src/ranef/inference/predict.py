"""Predictions with intervals, residuals and simulated responses."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from ranef.design.design import Design, Rows
from ranef.errors import listing, warn
from ranef.families.family import Family
from ranef.inference.intervals import half_width
from ranef.inference.predictor import linear_predictor, uncertainty
from ranef.likelihood.estimate import Estimate
from ranef.runtime.arrays import Floats
from ranef.runtime.memory import require_memory

Groups = bool | Literal["average"]


def prediction_table(
    design: Design,
    estimate: Estimate,
    family: Family,
    new: Any,
    observation: bool,
    groups: Groups,
    level: float,
) -> pd.DataFrame:
    # An observation from the population comes from some group, drawn afresh.
    own, varies = groups is True, groups is True or (groups == "average" and observation)
    if new is None:
        rows = design.rows if own else replace(design.rows, codes=[])
    else:
        rows = design.new_rows(new, slopes=varies, groups=own, weights=observation)
    mean = linear_predictor(design, estimate, rows, estimate.modes if own else None)
    noise = family.variance(mean, estimate.sigma, rows.weights) * observation
    variance, df, estimable = uncertainty(design, estimate, rows, varies, noise)
    if new is not None and not estimable.all():
        mean[~estimable] = np.nan
        warn(
            f"The prediction is missing in {rows.frame.place(~estimable)}: the fitted data say "
            "nothing about that combination of predictors, as with an empty cell.",
            depth=2,
        )
    if new is not None:
        _warn_of_strangers(design, rows)
    margin = half_width(np.sqrt(variance), level, df)
    columns = {"estimate": mean, "conf_low": mean - margin, "conf_high": mean + margin}
    return pd.DataFrame({name: rows.frame.spread(values) for name, values in columns.items()})


def _warn_of_strangers(design: Design, rows: Rows) -> None:
    """A level that differs from a fitted one only in case or padding is probably that level."""
    evaluator = design.encoder.evaluator(rows.frame)
    for grouping, codes in zip(design.groupings, rows.codes, strict=False):
        if not (codes < 0).any():
            continue
        for node, fitted in zip(grouping.levels.variables, grouping.levels.parts, strict=True):
            new = evaluator.factor(node).without_unused()
            known = {label.strip().casefold() for label in fitted.labels}
            unseen = (new.labels[i] for i in np.flatnonzero(new.positions_in(fitted) < 0))
            if close := [label for label in unseen if label.strip().casefold() in known]:
                warn(
                    f"{listing(close)} in {str(node)!r} counts as a new group, though it differs "
                    "from a fitted one only in case or spaces. Spell them alike if they are one.",
                    depth=3,
                )


def residuals(
    design: Design, estimate: Estimate, family: Family, response: Floats, pearson: bool
) -> Floats:
    rows = design.rows
    mean = linear_predictor(design, estimate, rows, estimate.modes)
    spread = np.sqrt(family.variance(mean, estimate.sigma, rows.weights)) if pearson else 1.0
    return rows.frame.spread((response - mean) / spread)


def simulate(
    design: Design,
    estimate: Estimate,
    family: Family,
    count: int,
    random: np.random.Generator,
    conditional: bool,
) -> Floats:
    rows, layout = design.rows, estimate.layout
    purpose = f"{count:,} simulations of {rows.length:,} rows"
    require_memory(2.0 * count * rows.frame.used.size, purpose, "Draw fewer at a time.")
    mean = linear_predictor(design, estimate, rows, estimate.modes if conditional else None)
    spherical = estimate.root.T @ design.group_matrix(rows, slice(0, rows.length))
    pairs = zip(layout.groups, rows.codes, strict=True)
    effects = np.vstack([np.empty((0, rows.length), np.intp), *(g.effects_of(c) for g, c in pairs)])
    draws = np.empty((count, rows.length))
    for draw in draws:
        fresh = (
            0.0 if conditional else (spherical * random.normal(size=layout.size)[effects]).sum(0)
        )
        draw[:] = family.draw(random, mean + fresh, estimate.sigma, rows.weights)
    return rows.frame.spread(draws)
