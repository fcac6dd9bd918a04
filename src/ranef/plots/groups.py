"""How the groups differ: panel by panel, all together, and with more or less pooling."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ranef.design.scenario import Scenario
from ranef.errors import counted
from ranef.inference.pooling import unpenalised
from ranef.plots.lines import (
    MOST_POINTS,
    Lines,
    along,
    colours_of,
    dodge,
    draw_band,
    draw_data,
    draw_many,
    scales,
    series_key,
)
from ranef.plots.look import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    RED,
    WIDTH,
    Picture,
    categories,
    series,
    short,
    swatch,
)
from ranef.plots.view import Scale, View
from ranef.runtime.arrays import Floats, Integers
from ranef.table.columns import Column
from ranef.table.factor import Factor, examples

PANELS, MOST_PANELS, MOST_LINES = 30, 120, 1_000


def panels(
    view: View,
    group: str | None = None,
    x: str | None = None,
    by: str | None = None,
    at: Mapping[str, Any] = {},
    levels: Any = None,
) -> Picture:
    view.require_distribution("effects")
    number = view.grouping(group)
    axis, others = scales(view, number, x, by, at)
    shown, labels, choice = view.levels(number, levels, PANELS if levels is None else MOST_PANELS)
    lines = Lines.of(view, number, shown, axis, others)
    scenario = view.held(lines.scenario, at, others.name)
    bands = view.band(scenario.rows(lines.within), True).reshape(3, lines.groups.size, -1)

    down = math.ceil(shown.size / min(math.ceil(math.sqrt(1.6 * shown.size)), 6))
    across = math.ceil(shown.size / down)
    height = 0.6 + down * min(0.25 + 5.4 / across, 2.6)
    picture = Picture.of(
        height,
        f"Each {view.name(view.design.groupings[number].name)}'s data and fitted {view.centre}",
    )
    sampled, grid = False, picture.panels(shown.size, across, sharex=True, sharey=True)
    for place, axes in enumerate(grid):
        sampled |= draw_data(
            axes, view, axis, others, np.flatnonzero(view.design.rows.codes[number] == shown[place])
        )
        for line in np.flatnonzero(lines.groups == place):
            code = int(lines.series[line])
            draw_band(
                axes, axis, bands[:, line], dodge(code, others), **series(code, others.places.size)
            )
        axes.set_title(short(labels[place], 80 // across))
        axis.mark(axes, (WIDTH - 1) / across)
    grid[0].locator_params(
        axis="both" if axis.labels is None and not axis.dated else "y", nbins=3, min_n_ticks=2
    )
    _frame(grid[0], view, bands[0])
    _label(picture, view, axis, others)
    notes = [
        f"With {view.interval} intervals for the {view.centre}, not for new observations.",
        choice,
        "Other predictors are at the group's own typical values."
        * (len(view.predictors()) > 1 + bool(others.name) + len(at)),
        f"A panel shows at most {MOST_POINTS} rows, chosen at random." * sampled,
        "Hollow points are censored." * (view.subject.response.times is not None),
    ]
    picture.note = " ".join(filter(None, notes))
    return picture


def curves(
    view: View,
    group: str | None = None,
    x: str | None = None,
    by: str | None = None,
    at: Mapping[str, Any] = {},
    levels: Any = None,
) -> Picture:
    view.require_distribution("effects")
    number, design, family = view.grouping(group), view.design, view.subject.family
    axis, others = scales(view, number, x, by, at)
    shown, _, choice = view.levels(number, levels, MOST_LINES)
    lines, typical = (
        Lines.of(view, number, shown, axis, others),
        view.held(Scenario.typical(design), at, others.name),
    )
    ids = {
        name
        for own in lines.within
        for node in design.groupings[own].levels.variables
        for name in node.columns()
    }
    common = {
        name: own
        for name, own in typical.columns.items()
        if name not in {*ids, axis.name, others.name}
    }
    values = view.line(view.subject.given(lines.scenario.set(common).rows(lines.within)))
    count = others.places.size
    rows = along(typical.repeated(count), axis, others, np.arange(count)).rows()
    averaged = family.link.name not in ("identity", "inverse") and view.centre == "mean"
    bands = view.band(rows, "average" if averaged else False).reshape(3, count, -1)

    name = view.name(design.groupings[number].name)
    picture = Picture.of(
        3.8,
        f"The fitted {view.centre} of each {name}, and of the population",
        f"With {view.interval} intervals for the "
        f"{'average over groups' if averaged else 'typical group'}.",
        "The typical group has effects of zero." * averaged,
        view.holding(typical, axis.name, others.name),
        choice,
    )
    axes = picture.subplots()
    draw_many(
        axes, axis, values.reshape(lines.groups.size, -1), colours_of(others, lines.series), 0.8
    )
    typicals = view.line(view.subject.given(rows)).reshape(count, -1)
    for code in range(count):
        style = series(code, count) | {"lw": 2.4}
        draw_band(axes, axis, bands[:, code], dodge(code, others), **style)
        if averaged:
            axes.plot(
                axis.places + dodge(code, others),
                typicals[code],
                ls="--",
                marker="_" * (axis.labels is not None),
                color=style["color"] if others.name else RED,
                zorder=4,
            )
    ink = INK if others.name else BLUE
    key = [
        (swatch(color=GREY, lw=0.9), f"each {name}"),
        (swatch(color=ink, lw=2.4), "average" if averaged else "population"),
    ]
    key += [(swatch(color=INK if others.name else RED, ls="--"), "typical group")] * averaged
    axes.legend(
        *zip(*key, strict=True), loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0
    )
    axis.mark(axes, WIDTH - 1.5)
    _label(picture, view, axis, others)
    return picture


def pooling(
    view: View, group: str | None = None, x: str | None = None, levels: Any = None
) -> Picture:
    view.require_distribution("effects")
    number, subject, fitted = view.grouping(group), view.subject, view.design.rows
    axis, none = scales(view, number, x, None, {})
    shown, labels, choice = view.levels(number, levels, MOST_LINES)
    lines = Lines.of(view, number, shown, axis, none)
    typical, within = (
        Scenario.typical(view.design),
        examples(fitted.codes[number])[fitted.codes[number]],
    )
    varying = [
        name
        for name in view.predictors()
        if name != axis.name and not _is_constant(fitted.frame.columns[name], within)
    ]
    scenario = lines.scenario.set({name: typical.columns[name] for name in varying})
    rows, found = scenario.rows([number]), []
    for own in (None, number):
        start, new = (
            replace(r, codes=[]) if own is None else replace(r, typical=rows.typical)
            for r in (fitted, rows)
        )
        change = unpenalised(subject.model, subject.given(start, subject.response.sizes), own)
        given = subject.given(new)
        found.append(view.line(given._replace(eta=given.eta + change.at(new))))
    found.append(view.line(subject.given(scenario.rows(lines.within))))
    values = np.array(found).reshape(3, shown.size, -1)[:, np.argsort(lines.groups)]

    name, lost = (
        view.name(view.design.groupings[number].name),
        int(np.isnan(values[1]).all(1).sum()),
    )
    picture = Picture.of(
        3.2,
        f"The fitted {view.centre} of each {name}, with complete, no and partial pooling",
        "Complete pooling ignores the groups, and no pooling gives each its own coefficients. "
        "Both are fitted by maximum likelihood. Partial pooling is this model.",
        f"{counted(lost, 'level')} cannot be fitted without pooling." * bool(lost),
        view.holding(typical, *{*view.predictors()} - {*varying}),
        choice,
    )
    few = shown.size <= len(COLOURS) and bool(axis.name)
    grid = picture.panels(3, 3, sharex=True, sharey=True)
    for axes, own, title in zip(grid, values, ("Complete", "No", "Partial"), strict=True):
        axes.set_title(f"{title} pooling")
        if axis.name:
            draw_many(axes, axis, own, list(COLOURS[: shown.size]) if few else BLUE, 1.3)
            axis.mark(axes, 2.0)
        else:
            order = np.argsort(values[2, :, 0], kind="stable")
            axes.scatter(range(shown.size), own[order, 0], 16 if shown.size < 60 else 4, BLUE, lw=0)
            axes.axhline(values[0].mean(), color=GREY, lw=0.8, ls="--")
            categories(axes, [labels[j] for j in order], 2.0)
    _frame(grid[0], view, values[2])
    _label(picture, view, axis if axis.name else axis._replace(name=name), none)
    if few:
        picture.key(
            [(swatch(color=c), label) for c, label in zip(COLOURS, labels, strict=False)], name
        )
    return picture


def _is_constant(column: Column, within: Integers) -> bool:
    """`within` gives each row one row of its group."""
    values = column.codes if isinstance(column, Factor) else column
    return np.array_equal(values, values[within])


def _frame(axes: Axes, view: View, lines: Floats) -> None:
    """A few wild lines or limits must not flatten the rest."""
    known = np.r_[view.subject.response.values, lines[np.isfinite(lines)]]
    (low, high), room = axes.get_ylim(), 0.4 * np.ptp(known)
    axes.set_ylim(max(low, known.min() - room), min(high, known.max() + room))


def _label(picture: Picture, view: View, x: Scale, by: Scale) -> None:
    picture.label_axes(view.name(x.name), view.outcome)
    if by.name:
        picture.key(series_key(by, x), view.name(by.name))
