"""Survival curves, with the numbers at risk below them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from ranef.algebra.risksets import RiskSets
from ranef.algebra.solver import AUTO
from ranef.design.design import Rows
from ranef.errors import RanefError, require_choice
from ranef.families import find_family
from ranef.families.family import Times
from ranef.inference.propagation import COLUMNS
from ranef.inference.survival.curves import curve_table
from ranef.inference.survival.kaplan_meier import product_limit
from ranef.likelihood.fitting import fit_model
from ranef.plots.look import (
    BAND,
    GREY,
    INK,
    Picture,
    key_above,
    percent,
    read_labels,
    renamed,
    series,
    short,
    styled,
    swatch,
)
from ranef.plots.scenario import Scenario
from ranef.plots.view import MOST_SERIES, Scale, View, quietly
from ranef.runtime.arrays import Codes, Floats

MOST_STEPS, MOST_MARKS, MOST_BANDS, POINTS = 1_000, 200, 4, 80


MOST_COX_ROWS = 200_000
"""Beyond this, a Cox model to compare with takes seconds, and is fitted only on request."""


class Steps(NamedTuple):
    """One group's Kaplan-Meier curve, from time 0 to its longest follow-up."""

    code: int
    times: Floats
    band: Floats

    @classmethod
    def by_group(
        cls, times: Times, weights: Floats | None, codes: Codes, level: float
    ) -> Iterator[Steps]:
        """A code of -1 has none."""
        present, strata = np.unique(codes, return_inverse=True)
        sets = RiskSets.of(times.entry, times.lower, times.exact, strata.astype(np.int32))
        band = product_limit(sets, weights).band(level)
        band[:, sets.deaths == 0] = 1.0
        for code, first, stop, last in zip(
            present, sets.openings, sets.openings[1:], times.longest(strata), strict=False
        ):
            slots = np.arange(first, stop)
            if slots.size > MOST_STEPS:  # evenly by events, and by time
                later = sets.times[slots].searchsorted(
                    np.linspace(0, last, MOST_STEPS // 2), "right"
                )
                slots = np.union1d(slots[:: 2 * slots.size // MOST_STEPS], slots[later - 1])
            if code >= 0:
                yield cls(
                    int(code),
                    np.append(sets.times[slots].clip(0), last),
                    band[:, [*slots, slots[-1]]],
                )


@styled()
def kaplan_meier(
    times: Times,
    weights: Floats | None,
    codes: Codes,
    groups: Sequence[str],
    columns: Sequence[str],
    level: float,
    words: Mapping[str, str] | None,
) -> Picture:
    """`columns` names the time and the groups."""
    labels, names = (
        [renamed(own, read_labels(words)) for own in part] for part in (groups, columns)
    )
    if len(labels) > MOST_SERIES:
        raise RanefError(
            f"There are {len(labels):,} curves, and a plot can tell {MOST_SERIES} apart. Use fewer "
            "groups."
        )
    banded = len(labels) <= MOST_BANDS
    picture = Picture.of(
        _height(labels),
        "Kaplan-Meier curves",
        f"With pointwise {percent(level)} confidence bands." * banded,
    )
    axes = _frame(picture, times, weights, codes, labels, names)
    for code, moments, (middle, low, high) in Steps.by_group(times, weights, codes, level):
        colour = series(code, len(labels))["color"]
        axes.step(moments, middle, where="post", color=colour)
        if banded:
            axes.fill_between(moments, low, high, step="post", color=colour, alpha=BAND, lw=0)
        if (
            0
            < (lost := np.unique(times.lower[times.censored & (codes == code)])).size
            <= MOST_MARKS
        ):
            axes.plot(
                lost, middle[moments.searchsorted(lost, "right") - 1], "|", color=colour, ms=6
            )
    _zoom(axes)
    if any(line.get_marker() == "|" for line in axes.lines):
        picture.note = f"{picture.note} Ticks are censored times.".strip()
    return picture


def survival(
    view: View, by: str | None = None, at: Mapping[str, Any] = {}, cox: bool | None = None
) -> Picture:
    subject, design = view.subject, view.design
    if (times := subject.response.times) is None:
        raise RanefError(
            f"The {subject.family.name} family has no survival curve. That needs a response such "
            "as Surv(time, event)."
        )
    require_choice("cox", cox, [True, False, None])
    cox = design.rows.length <= MOST_COX_ROWS if cox is None else cox
    others, labels, scenario = cases(view, by, at)
    rows = scenario.rows()
    plain, stepped = bool((times.exact | times.censored).all()), subject.family.free_baseline
    smooth = np.linspace(0, times.last, POINTS)
    events = np.unique(np.r_[0, times.lower[times.exact], times.lower.max()])
    jumps = events if events.size <= 4 * POINTS else np.linspace(0, events[-1], 4 * POINTS)
    with quietly():
        table = subject.answers.survival(
            rows, moments := jumps if stepped else smooth, "average", view.level
        )
        rival = _cox(view, rows, jumps) if cox and plain and not stepped else None
    bands = table[list(COLUMNS)].to_numpy().T.reshape(3, len(labels), -1)

    held, banded = view.holding(scenario, others.name), len(labels) <= MOST_BANDS
    nearest = others.name and not design.is_factor(others.name) and view.is_continuous(others.name)
    picture = Picture.of(
        _height(labels),
        "Survival" + f" by {view.name(others.name)}" * bool(others.name),
        f"With pointwise {view.interval} bands." * banded,
        "The model's curves are averages over groups." * bool(design.groupings),
        held,
        "Kaplan-Meier curves are not adjusted for other predictors." * bool(held and plain),
        f"They and the counts take the rows nearest to each value of {view.name(others.name)}."
        * bool(nearest and plain),
        late_entry(times),
        "Times known only to an interval have no Kaplan-Meier or Cox curves." * (not plain),
    )
    axes = _frame(
        picture,
        times,
        subject.response.weights,
        others.codes,
        labels,
        (view.outcome, view.name(others.name)),
    )
    for code, (middle, low, high) in enumerate(bands.swapaxes(0, 1)):
        colour = series(code, len(labels))["color"]
        axes.plot(
            moments, middle, color=colour, lw=2.0, drawstyle="steps-post" if stepped else "default"
        )
        if banded:
            axes.fill_between(
                moments, low, high, step="post" if stepped else None, color=colour, alpha=0.15, lw=0
            )
        if rival is not None:
            axes.step(jumps, rival[code], where="post", color=colour, lw=1.2, ls=":")
    for code, steps, band in (
        Steps.by_group(times, subject.response.weights, others.codes, view.level) if plain else ()
    ):
        axes.step(steps, band[0], where="post", color=series(code, len(labels))["color"], lw=0.7)
    _zoom(axes)
    key = [(swatch(color=INK, lw=2.0), subject.family.title)] + [
        (swatch(color=INK, lw=0.7), "Kaplan-Meier")
    ] * plain
    key += [(swatch(color=INK, lw=1.2, ls=":"), "Cox")] * (rival is not None)
    key_above(axes, key)
    return picture


def cases(view: View, by: str | None, at: Mapping[str, Any]) -> tuple[Scale, list[str], Scenario]:
    """The series to compare, their labels, and a row for each."""
    others = view.series(_first_predictor(view, at) if by is None else by, at)
    typical = view.held(view.typical(), at, others.name)
    if not (others.name and others.labels):
        return others, ["all"], typical
    return (
        others,
        others.labels,
        typical.repeated(len(others.labels)).set({others.name: others.values}),
    )


def _first_predictor(view: View, at: Mapping[str, Any]) -> str | None:
    formula = view.design.formula
    names = [
        *(name for node in formula.variables(False, ()) for name in node.columns()),
        *formula.strata_columns(),
    ]
    several = [name for name in names if np.size(at.get(name, 0)) > 1]
    fitting = (
        name
        for name in names
        if name not in at
        and (view.is_continuous(name) or view.axis(name).places.size <= MOST_SERIES)
    )
    return several[0] if several else min(fitting, key=view.is_continuous, default=None)


def _cox(view: View, rows: Rows, moments: Floats) -> Floats | None:
    """The curves of a Cox model with the same terms, if there can be one."""
    design, family = replace(view.design, sides={}), find_family("cox", None, ())
    try:
        fitted = fit_model(design, family, family.response(design), "ML", None, AUTO)
    except RanefError:
        return None
    return (
        curve_table(fitted, "survival", rows, moments, "average", view.level)["estimate"]
        .to_numpy()
        .reshape(rows.length, -1)
    )


def late_entry(times: Times) -> str:
    if times.entry is None or not times.entry.min():
        return ""
    return (
        f"Nobody is at risk before {times.entry.min():g}, and few may be soon after. The model's "
        "curves start from time 0, so they rest on its assumptions there."
    )


def _zoom(axes: Axes) -> None:
    """Down to 0, unless all the curves stay high."""
    lowest = axes.dataLim.ymin
    bottom = max(lowest - 0.1 * (1 - lowest) - 0.005, 0) if lowest > 0.4 else 0.0
    axes.set_ylim(bottom, 1 + 0.02 * (1 - bottom))


def _height(labels: Sequence[str]) -> float:
    return 3.9 + 0.18 * len(labels)


def _frame(
    picture: Picture,
    times: Times,
    weights: Floats | None,
    codes: Codes,
    labels: Sequence[str],
    names: Sequence[str],
) -> Axes:
    """The axes for the curves, above the table of those at risk."""
    axes, table = picture.panels(2, 1, sharex=True, height_ratios=[3.0, 0.05 + 0.18 * len(labels)])
    last = times.last
    marks = np.array(
        [
            own
            for own in ticker.MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(0, last)
            if 0 <= own <= last
        ]
    )
    axes.set(
        xlim=(-0.04 * last, 1.03 * last),
        xticks=marks,
        xlabel=names[0],
        ylabel="share without an event",
    )
    axes.tick_params(labelbottom=True)
    axes.grid(axis="y", lw=0.5)
    entry, weights = (
        np.full(codes.size, other) if own is None else own
        for own, other in ((times.entry, 0.0), (weights, 1.0))
    )
    for mark in marks:
        waiting = (times.lower >= mark) & ((entry < mark) | (entry == 0))
        for code, count in enumerate(
            np.bincount(codes + 1, weights * waiting, len(labels) + 1)[1:]
        ):
            table.text(mark, code, f"{count:,.0f}", ha="center", va="center", size=8)
    table.set_yticks(range(len(labels)), [short(own, 20) for own in labels])
    table.set(ylim=(len(labels) - 0.5, -0.5), frame_on=False)
    table.set_title("Number at risk", loc="left", size=8, color=GREY)
    table.tick_params(length=0, labelbottom=False, pad=12)
    if names[1]:
        picture.key(
            [
                (swatch(color=series(code, len(labels))["color"], lw=2), own)
                for code, own in enumerate(labels)
            ],
            names[1],
        )
    return axes
