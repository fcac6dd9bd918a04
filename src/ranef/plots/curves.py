"""Every group's line, over the population's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ranef.plots.lines import (
    MOST_LINES,
    Lines,
    along,
    colours_of,
    comparable,
    dodge,
    draw_band,
    draw_many,
    label,
    scales,
)
from ranef.plots.look import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    RED,
    WIDTH,
    Picture,
    key_above,
    series,
    swatch,
)
from ranef.plots.scenario import Scenario
from ranef.plots.view import Scale, Units, View


def curves(
    view: View,
    group: str | None = None,
    x: str | None = None,
    by: str | None = None,
    at: Mapping[str, Any] = {},
    levels: Any = None,
) -> Picture:
    view.require_distribution("effects")
    units = view.units(view.grouping(group))
    axis, others = scales(view, units, x, by, at)
    if by is None:
        others = view.series(_arm(view, units, [axis.name, *at]), at)
    shown, _, choice = view.levels(units, levels, MOST_LINES)
    lines = Lines.of(view, units, shown, axis, others)
    typical = view.held(view.typical(), at, others.name)
    scenario, traits = comparable(view, units, lines, typical, at, axis.name, others.name)
    values = view.line(view.subject.given(scenario.rows(lines.within)))

    name = view.name(units.name)
    averaged = (
        view.subject.family.link.name not in ("identity", "inverse") and view.centre == "mean"
    )
    picture = Picture.of(
        3.8,
        f"The fitted {view.centre} of each {name}, and of the population",
        f"With {view.interval} intervals for the "
        f"{'average over groups' if averaged else 'typical group'}.",
        "The typical group has effects of zero." * averaged,
        view.holding(typical, axis.name, others.name),
        traits,
        choice,
    )
    axes = picture.subplots()
    draw_many(
        axes, axis, values.reshape(lines.groups.size, -1), colours_of(others, lines.series), 0.8
    )
    key = [
        (swatch(color=GREY, lw=0.9), f"each {name}"),
        *_population(axes, view, typical, axis, others, averaged),
    ]
    key_above(axes, key)
    axis.mark(axes, WIDTH - 1.5)
    label(picture, view, axis, others)
    return picture


def _arm(view: View, units: Units, taken: list[str]) -> str | None:
    """A predictor that sorts the groups into a few kinds."""
    traits = (
        name for name in view.traits(units) if name in view.predictors() and name not in taken
    )
    return next((name for name in traits if view.axis(name).places.size <= len(COLOURS)), None)


def _population(
    axes: Axes, view: View, typical: Scenario, x: Scale, by: Scale, averaged: bool
) -> list[tuple[Any, str]]:
    """Returns their key."""
    count = by.places.size
    rows = along(typical.repeated(count), x, by, np.arange(count)).rows()
    bands = view.band(rows, "average" if averaged else False).reshape(3, count, -1)
    typicals = view.line(view.subject.given(rows)).reshape(count, -1)
    for code in range(count):
        style, shift = series(code, count) | {"lw": 2.4}, dodge(code, by)
        draw_band(axes, x, bands[:, code], shift, bold=True, **style)
        if averaged:
            colour = style["color"] if by.name else RED
            axes.plot(
                x.places + shift,
                typicals[code],
                "--_" if x.labels else "--",
                color=colour,
                zorder=4,
            )
    key = [
        (swatch(color=INK if by.name else BLUE, lw=2.4), "average" if averaged else "population")
    ]
    return key + [(swatch(color=INK if by.name else RED, ls="--"), "typical group")] * averaged
