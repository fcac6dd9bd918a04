"""What the model predicts for each group, and for one that it has not seen."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ranef.design.scenario import Scenario
from ranef.errors import require_choice
from ranef.inference.bayes.summaries import Interval
from ranef.plots import smoothing
from ranef.plots.lines import around
from ranef.plots.look import BLUE, INK, RED, Picture, percent, short
from ranef.plots.view import View
from ranef.runtime.arrays import Floats, Integers
from ranef.table.columns import take
from ranef.table.factor import examples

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
    number, family = view.grouping(group), view.subject.family
    show = ("mean" if family.name == "binomial" else "observation") if show is None else show
    require_choice("show", show, ["mean"] + ["observation"] * (family.name != "binomial"))
    shown, labels, choice = view.levels(number, levels, RIDGES if levels is None else MOST_RIDGES)
    typical = view.held(Scenario.typical(view.design), at)
    draws = _draws(view, typical, number, shown, show == "observation")

    name = view.name(view.design.groupings[number].name)
    what = "one new observation" if show == "observation" else f"the {view.centre}"
    picture = Picture.of(
        0.9 + len(draws) * (0.42 if len(draws) < 10 else 0.27),
        f"The predictive distribution of {what}, by {name}",
        f"Bars hold the middle {percent(view.level)}, and dots are medians. Each shape is scaled "
        "to its own height.",
        view.holding(typical),
        choice,
    )
    axes, limits = picture.subplots(), Interval(view.level).limits(draws)
    reach = np.quantile(draws, [0.003, 0.997] if show == "observation" else [0.01, 0.99], axis=1)
    ends = smoothing.padded(
        smoothing.span(reach, 0), draws, 1.0 if family.name in ("binomial", "beta") else np.inf
    )
    bars = (
        family.discrete
        and show == "observation"
        and (family.ordered or ends[1] - ends[0] < MOST_BARS)
    )
    values = (
        view.subject.response.categories
        if family.ordered
        else np.arange(np.ceil(ends[0]), ends[1])
        if bars
        else draws[0, :0]
    )
    shapes = [
        (values, (own == values[:, None]).mean(1)) if bars else smoothing.density(own, ends)
        for own in draws
    ]

    for place, (spots, heights) in enumerate(shapes):
        colour = RED if place == shown.size else BLUE
        if bars:
            axes.bar(
                spots,
                -0.85 * heights / heights.max(),
                0.8 * np.diff(spots).min(initial=1),
                place,
                color=colour,
                alpha=0.4,
            )
        else:
            axes.fill_between(
                spots, place, place - 0.9 * heights / heights.max(), color=colour, alpha=0.4, lw=0
            )
    axes.hlines(range(len(draws)), *limits, color=INK, lw=1.0)
    axes.scatter(np.median(draws, 1), range(len(draws)), 10, INK, zorder=3)
    axes.set_yticks(range(len(draws)), [short(str(own)) for own in (*labels, new)])
    axes.set_ylim(len(draws) - 0.7, -1.05)
    axes.tick_params(axis="y", length=0)
    if not bars:
        axes.set_xlim(ends)
    picture.label_axes(view.outcome, name)
    return picture


def _draws(view: View, typical: Scenario, number: int, shown: Integers, observed: bool) -> Floats:
    """The last row is for a new group. Levels of crossed or inner groupings are new in all."""
    design, subject, own = view.design, view.subject, around(view, view.design.rows.codes[number])
    some = examples(design.rows.codes[number])[[*shown, shown[0]]]
    names = (
        name
        for known in own
        for node in design.groupings[known].levels.variables
        for name in node.columns()
    )
    scenario = typical.repeated(some.size).set(
        {name: take(design.rows.frame.columns[name], some) for name in names}
    )
    rows, seen = scenario.rows(range(len(design.groupings))), np.arange(some.size) < len(shown)
    codes = [
        np.where(seen & (n in own), known, -1).astype(np.int32)
        for n, known in enumerate(rows.codes)
    ]
    random = np.random.default_rng(0)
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
