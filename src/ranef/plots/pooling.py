"""The groups' lines with complete, no and partial pooling."""

from dataclasses import replace
from typing import Any

import numpy as np

from ranef.errors import counted
from ranef.inference.pooling import unpenalised
from ranef.plots.lines import (
    MOST_LINES,
    Lines,
    comparable,
    draw_many,
    label,
    limit,
    scales,
)
from ranef.plots.look import (
    BLUE,
    COLOURS,
    GREY,
    Picture,
    categories,
    swatch,
)
from ranef.plots.scenario import Scenario
from ranef.plots.view import View
from ranef.runtime.arrays import Floats


def pooling(
    view: View, group: str | None = None, x: str | None = None, levels: Any = None
) -> Picture:
    view.require_distribution("effects")
    number, typical = view.grouping(group), view.typical()
    units = view.units(number)
    axis, none = scales(view, units, x, None, {})
    shown, labels, choice = view.levels(units, levels, MOST_LINES)
    lines = Lines.of(view, units, shown, axis, none)
    scenario, traits = comparable(view, units, lines, typical, (), axis.name)
    found = [_unpenalised(view, scenario, own) for own in (None, number)]
    found.append(view.line(view.subject.given(scenario.rows(lines.within))))
    values = np.array(found).reshape(3, shown.size, -1)[:, np.argsort(lines.groups)]

    name, lost = view.name(units.name), np.isnan(values[1]).all(1)
    picture = Picture.of(
        3.2,
        f"The fitted {view.centre} of each {name}, with complete, no and partial pooling",
        "Complete pooling ignores the groups, and no pooling gives each its own coefficients. "
        "Both are fitted by maximum likelihood. Partial pooling is this model.",
        "The first two take the residuals as independent." * bool(view.design.series),
        f"{counted(int(lost.sum()), 'level')} cannot be fitted without pooling." * bool(lost.any()),
        view.holding(typical, axis.name, *view.traits(units)),
        traits,
        choice,
    )
    few = shown.size <= len(COLOURS) and bool(axis.name)
    grid, order = (
        picture.panels(3, 3, sharex=True, sharey=True),
        np.argsort(values[2, :, 0], kind="stable"),
    )
    for axes, own, title in zip(grid, values, ("Complete", "No", "Partial"), strict=True):
        axes.set_title(f"{title} pooling")
        if axis.name:
            shared = title == "Complete" and np.allclose(own, own[0])  # so it is no one group's
            colours = GREY if shared else list(COLOURS[: shown.size])
            draw_many(axes, axis, own, colours if few else BLUE, 1.3)
            axis.mark(axes, 2.0)
        else:
            axes.scatter(range(shown.size), own[order, 0], 16 if shown.size < 60 else 4, BLUE, lw=0)
            axes.axhline(values[0].mean(), color=GREY, lw=0.8, ls="--")
            categories(axes, [labels[j] for j in order], 2.0)
    limit(grid[0], view, values[2])
    label(picture, view, axis if axis.name else axis._replace(name=name), none)
    if few:
        picture.key([(swatch(color=c), own) for c, own in zip(COLOURS, labels, strict=False)], name)
    return picture


def _unpenalised(view: View, scenario: Scenario, number: int | None) -> Floats:
    """With coefficients of their own for that grouping's levels, or for none."""
    subject, rows = view.subject, scenario.rows([] if number is None else [number])
    fitted = replace(
        view.design.rows,
        codes=[] if number is None else view.design.rows.codes,
        typical=rows.typical,
    )
    change = unpenalised(subject.model, subject.given(fitted, subject.response.sizes), number)
    given = subject.given(rows)
    return view.line(given._replace(eta=given.eta + change.at(rows)))
