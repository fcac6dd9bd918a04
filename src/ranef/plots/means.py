"""Marginal means along one predictor, in a series for each level of another."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ranef.design.design import Design
from ranef.errors import RanefError
from ranef.inference.propagation import COLUMNS
from ranef.plots.lines import dodge, draw_band, series_key
from ranef.plots.look import GREY, WIDTH, Picture, logarithmic, series
from ranef.plots.view import MOST_SERIES, Scale, View, quietly
from ranef.runtime.arrays import Floats
from ranef.table.columns import as_numbers, sorted_levels
from ranef.table.dates import date_text


def means(
    view: View, x: str | None = None, by: str | None = None, at: Mapping[str, Any] = {}
) -> Picture:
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
    cox = view.subject.family.free_baseline
    with quietly():
        values = (_hazard_ratios if cox else _means)(view, axis, others, stated)
    values[:, np.isnan(values[1]) & (not cox)] = np.nan
    picture = Picture.of(3.2, _heading(view, axis, by), *_notes(view, x, by, at, values))
    axes = picture.subplots()
    for code in range(others.places.size):
        joined: dict[str, Any] = {"ls": ""} if axis.labels and not others.name else {}
        draw_band(
            axes,
            axis,
            values[:, code],
            dodge(code, others),
            **series(code, others.places.size) | joined,
        )
    axis.mark(axes, WIDTH - 1.5)
    axes.grid(axis="y", lw=0.5)
    picture.label_axes(view.name(x), "hazard ratio" if cox else view.outcome)
    if cox:
        axes.axhline(1, color=GREY, lw=0.8, ls="--")
        logarithmic(axes, "y")
    if others.name:
        picture.key(series_key(others, axis), view.name(by))
    return picture


def _means(view: View, x: Scale, by: Scale, stated: Mapping[str, Any]) -> Floats:
    table = view.subject.answers.means(x.name, by.name or None, stated, level=view.level)
    return table[list(COLUMNS)].to_numpy(copy=True).T.reshape(3, by.places.size, -1)


def _reference(x: Scale) -> int:
    return 0 if x.labels else int(np.abs(x.places - x.observed.mean()).argmin())


def _hazard_ratios(view: View, x: Scale, by: Scale, stated: Mapping[str, Any]) -> Floats:
    """Against the baseline level, or the value nearest to the mean."""
    table = view.subject.answers.contrasts(
        x.name,
        by.name or None,
        "none",
        at=stated,
        control=stated[x.name][_reference(x)],
        scale="ratio",
        level=view.level,
    )
    return np.insert(
        table[list(COLUMNS)].to_numpy().T.reshape(3, by.places.size, -1), _reference(x), 1.0, 2
    )


def _heading(view: View, x: Scale, by: str | None) -> str:
    names = " and ".join(view.name(own) for own in (x.name, by) if own)
    if view.subject.family.free_baseline:
        value = x.labels[0] if x.labels else view.design.spelled(x.name, x.places[_reference(x)], 4)
        return (
            f"Hazard ratios by {names}, against {view.name(x.name)} = {value}"
            + f" at the same {view.name(by)}" * bool(by)
        )
    return f"Marginal {'time scales' if view.subject.response.times else 'means'} by {names}"


def _notes(
    view: View, x: str, by: str | None, at: Mapping[str, Any], values: Floats
) -> Iterator[str]:
    family, design = view.subject.family, view.design
    yield f"With {view.interval} intervals."
    yield "They are for the typical group." * bool(
        design.groupings and family.link.name != "identity" and not family.free_baseline
    )
    if {*view.inputs} - {x, by, *at}:
        yield (
            "Other factors are averaged over, and other "
            f"covariates{' and the offset' * bool(design.formula.offsets)} are at their means."
        )
    yield from (f"At {view.name(name)} = {own}." for name, own in at.items() if name not in (x, by))
    yield "What the data cannot estimate is left out." * bool(np.isnan(values[0]).any())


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
