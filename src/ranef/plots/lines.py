"""The groups' own lines, and the data under them."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ranef.design.groups import cross
from ranef.inference.evidence import stream
from ranef.plots.look import BAND, GREY, Picture, series, swatch
from ranef.plots.scenario import Scenario
from ranef.plots.view import Scale, Units, View
from ranef.runtime.arrays import Codes, Floats, Integers
from ranef.table.dates import date_text
from ranef.table.factor import examples

MOST_POINTS, MOST_LINES = 400, 1_000


class Lines(NamedTuple):
    """One for each pair of a shown group and a series that occurs in the data."""

    scenario: Scenario
    """Line after line, with each group's own typical values."""
    groups: Codes
    """Each line's place among the shown groups."""
    series: Codes
    within: list[int]
    """The groupings whose effects the lines have."""

    @classmethod
    def of(cls, view: View, units: Units, shown: Integers, x: Scale, by: Scale) -> Lines:
        pairs = cross(units.codes, by.codes + 1)
        places = np.full(units.order.size, -1, np.int32)
        places[shown] = np.arange(shown.size)
        kept = np.flatnonzero((places[pairs.first] >= 0) & (pairs.second > 0))
        codes = pairs.second[kept] - 1
        scenario = view.typical(pairs.cells).take(kept)
        return cls(
            along(scenario, x, by, codes),
            places[pairs.first[kept]],
            codes,
            around(view, pairs.cells),
        )


def along(scenario: Scenario, x: Scale, by: Scale, codes: Codes | Integers) -> Scenario:
    """Each row in the series of its code, at each value of x."""
    scenario = scenario.set({by.name: by.at(codes)} if by.name else {})
    return scenario.repeated(x.places.size).set({x.name: x.values} if x.name else {})


def around(view: View, cells: Codes) -> list[int]:
    """The groupings that these cells of rows are nested in."""
    some = examples(cells)[cells]
    return [
        number
        for number, codes in enumerate(view.design.rows.codes)
        if np.array_equal(codes, codes[some])
    ]


def scales(
    view: View, units: Units | None, x: object, by: object, at: Mapping[str, Any]
) -> tuple[Scale, Scale]:
    """By default x is the group's slope, or the first covariate.

    It has no name if there is none.
    """
    others = view.series(by, at)
    names = (
        [view.column("x", x)]
        if x is not None
        else [n for n in view.predictors(units) if n != by and n not in at]
    )
    return (view.axis(names[0]) if names else view.series(None, {})), others


def draw_band(
    axes: Axes, x: Scale, values: Floats, shift: float = 0.0, bold: bool = False, **style: Any
) -> None:
    """A line in its band, or at a factor's levels points with their bars.

    A `bold` band has edges, and lies over any thin lines.
    """
    middle, low, high = values
    if x.labels is None:
        axes.fill_between(
            x.places,
            low,
            high,
            facecolor=(style["color"], BAND * (1 + 0.6 * bold)),
            edgecolor=style["color"],
            lw=0.8 * bold,
            zorder=2.5 if bold else 1,
        )
        axes.plot(x.places, middle, zorder=3, **style)[0].set_marker("")
    else:
        axes.vlines(x.places + shift, low, high, color=style["color"], lw=1.4, zorder=3)
        style.setdefault("lw", 0.8)
        axes.plot(x.places + shift, middle, zorder=3, **style)


def draw_many(axes: Axes, x: Scale, values: Floats, colours: Any, strength: float = 1.0) -> None:
    """A thin line for each row of `values`. The more there are, the fainter."""
    alpha = float(np.clip(strength * 2.2 / np.sqrt(max(len(values), 1)), 0.08, 0.85))
    if x.places.size == 1:
        spots = stream("jitter").uniform(-0.3, 0.3, len(values))
        axes.scatter(spots, values[:, 0], 14, colours, lw=0, alpha=min(2 * alpha, 1))
        return
    points = np.stack(np.broadcast_arrays(x.places, values), -1)
    axes.add_collection(LineCollection(list(points), colors=colours, lw=0.9, alpha=alpha))
    axes.autoscale_view()


def draw_data(axes: Axes, view: View, x: Scale, by: Scale, rows: Integers) -> bool:
    """Whether they had to be sampled. Censored times are hollow."""
    random, response, rows = stream("jitter"), view.subject.response, rows[by.observed[rows] >= 0]
    shown = rows if rows.size <= MOST_POINTS else random.choice(rows, MOST_POINTS, replace=False)
    places = x.observed[shown]
    if x.labels is not None:
        places = places + random.uniform(-0.15, 0.15, shown.size) * (
            np.unique(places).size < shown.size
        )
    colours = colours_of(by, by.codes[shown])
    faces = list(colours)
    for place in () if response.times is None else np.flatnonzero(~response.times.exact[shown]):
        faces[place] = "none"
    size, alpha = (9, 0.7) if shown.size < 60 else (4, 0.35)
    axes.scatter(
        places,
        response.values[shown],
        size,
        facecolors=faces,
        edgecolors=colours,
        lw=0.5,
        alpha=alpha,
    )
    return shown.size < rows.size


def colours_of(by: Scale, codes: Codes) -> list[Any]:
    palette = (
        [series(code, by.places.size)["color"] for code in range(by.places.size)]
        if by.name
        else [GREY]
    )
    return [palette[code] for code in codes]


def series_key(by: Scale, x: Scale) -> list[tuple[Any, str]]:
    plain = {"marker": ""} if x.labels is None else {}
    return [
        (swatch(**series(code, by.places.size) | plain), name)
        for code, name in enumerate(by.labels or ())
    ]


def dodge(code: int, by: Scale) -> float:
    """How far a series stands aside at a factor's level."""
    return (code - (by.places.size - 1) / 2) * min(0.12, 0.7 / by.places.size)


def limit(axes: Axes, view: View, lines: Floats) -> None:
    """A few wild lines or limits must not flatten the rest."""
    known = np.r_[view.subject.response.values, lines[np.isfinite(lines)]]
    (low, high), room = axes.get_ylim(), 0.4 * np.ptp(known)
    high = min(high, known.max() + room)
    axes.set_ylim(
        max(
            low,
            known.min() - room,
            -np.inf if view.subject.family.linear or known.min() < 0 else -0.05 * high,
        ),
        high,
    )


def label(picture: Picture, view: View, x: Scale, by: Scale) -> None:
    name = view.name(x.name)
    if x.dated and len(picture.axes) > 1:  # small panels' ticks have no room for the year
        first, last = (date_text(own)[:10] for own in x.places[[0, -1]])
        name += f", {first}" + f" to {last}" * (last != first)
    picture.label_axes(name, view.outcome)
    if by.name:
        picture.key(series_key(by, x), view.name(by.name))


def comparable(
    view: View, units: Units, lines: Lines, typical: Scenario, stated: Collection[str], *varied: str
) -> tuple[Scenario, str]:
    """The lines at the same values, but for each group's own traits; and a note that says so."""
    traits = [name for name in view.traits(units) if name not in (*stated, *varied)]
    ids = (
        name
        for own in lines.within
        for node in view.design.groupings[own].levels.variables
        for name in node.columns()
    )
    kept = {*traits, *ids, *varied}
    scenario = lines.scenario.set(
        {name: own for name, own in typical.columns.items() if name not in kept}
    )
    named = [view.name(name) for name in traits if name in view.inputs]
    return scenario, f"Each group has its own {', '.join(named[:5])}." * bool(named)
