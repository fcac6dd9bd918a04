"""What the model predicts for each group, and for one that it has not seen."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ranef.errors import require_choice
from ranef.inference.bayes.summaries import Interval
from ranef.inference.evidence import stream
from ranef.plots import smoothing
from ranef.plots.lines import around
from ranef.plots.look import BLUE, INK, RED, Picture, percent, short
from ranef.plots.scenario import Scenario
from ranef.plots.view import Units, View
from ranef.runtime.arrays import Floats, Integers
from ranef.table.columns import Column, as_numbers, take
from ranef.table.factor import Factor, examples

RIDGES, MOST_RIDGES, MOST_BARS = 20, 60, 40


def densities(
    view: View,
    group: str | None = None,
    at: Mapping[str, Any] = {},
    levels: Any = None,
    show: str | None = None,
    new: str = "a new one",
) -> Picture:
    view.require_distribution("effects")
    units, family = view.any_units(group, *at), view.subject.family
    show = ("mean" if family.name == "binomial" else "observation") if show is None else show
    require_choice("show", show, ["mean"] + ["observation"] * (family.name != "binomial"))
    shown, labels, choice = view.levels(units, levels, RIDGES if levels is None else MOST_RIDGES)
    typical = view.held(view.typical(), at)
    traits = [name for name in view.traits(units) if name in typical.columns and name not in at]
    draws = _draws(view, typical, traits, units, shown, show == "observation")
    if choice:
        order = np.argsort(np.median(draws[:-1], 1), kind="stable")
        draws[:-1], labels = draws[order], [labels[j] for j in order]
    draws, labels = (draws[:-1], labels) if units.fixed else (draws, [*labels, new])

    name = view.name(units.name)
    what = "one new observation" if show == "observation" else f"the {view.centre}"
    named = [view.name(own) for own in traits if own in view.inputs and own not in units.defining]
    picture = Picture.of(
        0.9 + len(draws) * (0.42 if len(draws) < 10 else 0.27),
        f"The predictive distribution of {what}, by {name}",
        f"Bars hold the middle {percent(view.level)}, and dots are medians. Each shape is scaled "
        "to its own height.",
        view.holding(typical, *units.defining),
        f"The fitted groups have their own {', '.join(named[:5])}." * bool(named),
        "A fixed factor says nothing about a new level." * units.fixed,
        choice,
    )
    axes, limits = picture.subplots(), Interval(view.level).limits(draws)
    _ridges(axes, view, draws, show == "observation", shown.size)
    axes.hlines(range(len(draws)), *limits, color=INK, lw=1.0)
    axes.scatter(np.median(draws, 1), range(len(draws)), 10, INK, zorder=3)
    axes.set_yticks(range(len(draws)), [short(str(own)) for own in labels])
    axes.set_ylim(len(draws) - 0.7, -1.05)
    axes.tick_params(axis="y", length=0)
    picture.label_axes(view.outcome, name)
    return picture


def _ridges(axes: Axes, view: View, draws: Floats, observed: bool, seen: int) -> None:
    """Bars for a few categories or counts, or else smooth shapes. The first `seen` were fitted."""
    family = view.subject.family
    reach = np.quantile(draws, [0.003, 0.997] if observed else [0.01, 0.99], axis=1)
    low, high = smoothing.padded(smoothing.span(reach, 0), draws, view.ceiling)
    bars = family.discrete and observed and (family.ordered or high - low < MOST_BARS)
    for place, own in enumerate(draws):
        style: dict[str, Any] = {
            "color": BLUE if place < seen else RED,
            "alpha": 0.4,
            "lw": 0,
        }
        if bars:
            spots = (
                view.subject.response.categories
                if family.ordered
                else np.arange(np.ceil(low), high)
            )
            heights = (own == spots[:, None]).mean(1)
            axes.bar(
                spots,
                -0.85 * heights / heights.max(),
                0.8 * np.diff(spots).min(initial=1),
                place,
                **style,
            )
        else:
            spots, heights = smoothing.density(own, (low, high))
            axes.fill_between(spots, place, place - 0.9 * heights / heights.max(), **style)
            axes.set_xlim(low, high)


def _draws(
    view: View, typical: Scenario, traits: list[str], units: Units, shown: Integers, observed: bool
) -> Floats:
    """The last row is for a new group. Levels of crossed or inner groupings are new in all."""
    design, subject, own = view.design, view.subject, around(view, units.codes)
    some = np.append(examples(units.codes)[shown], design.rows.length)
    columns = {
        name: _appended(design.rows.frame.columns[name], typical.columns[name]) for name in traits
    }
    scenario = typical.repeated(some.size).set(
        {name: take(column, some) for name, column in columns.items()}
    )
    rows, seen = scenario.rows(range(len(design.groupings))), np.arange(some.size) < len(shown)
    codes = [
        np.where(seen & (n in own), known.take(some, mode="clip"), -1).astype(np.int32)
        for n, known in enumerate(design.rows.codes)
    ]
    random = stream("densities")
    given = subject.possible(replace(rows, codes=codes), random)
    if subject.response.sizes is not None:
        given = given._replace(sizes=float(np.median(subject.response.sizes)))
    if subject.family.ordered and not observed:
        given = given._replace(thresholds=given.thresholds.reshape(len(given.thresholds), -1))
    with np.errstate(all="ignore"):
        return (
            subject.family.to_mean_scale(subject.family.draw(random, given), given)
            if observed
            else view.line(given)
        )


def _appended(column: Column, last: Column) -> Column:
    """`last` is a row of that column, or a number."""
    if isinstance(column, Factor) and isinstance(last, Factor):
        return replace(column, codes=np.append(column.codes, last.codes))
    return np.append(
        as_numbers(column) if isinstance(column, Factor) else column,
        last if isinstance(last, np.ndarray) else as_numbers(last),
    )
