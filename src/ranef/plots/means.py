"""Marginal means along one predictor, in a series for each level of another."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ranef.design.design import Design
from ranef.errors import RanefError
from ranef.inference.propagation import COLUMNS
from ranef.plots.lines import dodge, draw_band, series_key
from ranef.plots.look import WIDTH, Picture, series
from ranef.plots.view import MOST_SERIES, Scale, View, quietly
from ranef.table.columns import as_numbers, sorted_levels
from ranef.table.dates import date_text


def means(
    view: View, x: str | None = None, by: str | None = None, at: Mapping[str, Any] = {}
) -> Picture:
    view.require_distribution("survival")
    if x is None:
        x, by = _default(view, by)
    axis = (
        view.series(x, at)
        if x in at and view.design.is_factor(view.column("x", x))
        else view.axis(view.column("x", x))
    )
    others = view.series(by, at)
    if axis.labels is None and x in at:
        ends = as_numbers(view.series(x, at).values)
        places = np.linspace(ends[0], ends[-1], axis.places.size)
        axis = axis._replace(places=places, values=places)
    stated = {**at, **{own.name: _stated(view.design, own) for own in (axis, others) if own.name}}
    with quietly():
        table = view.subject.answers.means(x, by, stated, level=view.level)
    values = table[list(COLUMNS)].to_numpy().T.reshape(3, others.places.size, -1)

    quantity = "time scale" if view.subject.response.times else "mean"
    rest = {*view.predictors()} - {x, by, *at}
    typical = " They are for the typical group." * bool(
        view.design.groupings and view.subject.family.link.name != "identity"
    )
    picture = Picture.of(
        3.2,
        f"Marginal {quantity}s by {' and '.join(view.name(own) for own in (x, by) if own)}",
        f"With {view.interval} intervals.{typical}",
        "Other factors are averaged over, and other covariates are at their means." * bool(rest),
        ", ".join(
            f"At {view.name(name)} = {own}." for name, own in at.items() if name not in (x, by)
        ),
    )
    axes = picture.subplots()
    for code in range(others.places.size):
        joined = {"ls": ""} if axis.labels and not others.name else {}
        draw_band(
            axes,
            axis,
            values[:, code],
            dodge(code, others),
            **series(code, others.places.size) | joined,
        )
    axis.mark(axes, WIDTH - 1.5)
    axes.grid(axis="y", lw=0.5)
    picture.label_axes(view.name(x), view.outcome)
    if others.name:
        picture.key(series_key(others, axis), view.name(by))
    return picture


def _default(view: View, by: str | None) -> tuple[str, str | None]:
    """The first interaction, with any covariate along the axis; or else the first predictor."""
    terms = [
        list(dict.fromkeys(n for node in term for n in node.columns()))
        for term in view.design.formula.fixed
    ]
    if not (names := [name for term in terms for name in term if name != by]):
        raise RanefError("The model has no fixed predictor to plot means along.")
    for pair in (term for term in terms if len(term) == 2 and by is None):
        first, second = sorted(pair, key=lambda name: -view.axis(name).places.size)
        if view.is_continuous(second) or view.axis(second).places.size <= MOST_SERIES:
            return first, second
    return names[0], by


def _stated(design: Design, scale: Scale) -> list[Any]:
    if not design.is_factor(scale.name):
        return [
            date_text(own) if design.holds_dates(scale.name) else own
            for own in as_numbers(scale.values)
        ]
    factor = sorted_levels(scale.values)
    return [factor.labels[code] for code in factor.codes]
