"""A panel for each group, with its data and its fitted line."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ranef.plots.lines import (
    MOST_POINTS,
    Lines,
    dodge,
    draw_band,
    draw_data,
    label,
    limit,
    scales,
)
from ranef.plots.look import (
    WIDTH,
    Picture,
    series,
    short,
)
from ranef.plots.view import View

PANELS, MOST_PANELS = 30, 120


def panels(
    view: View,
    group: Any = None,
    x: str | None = None,
    by: str | None = None,
    at: Mapping[str, Any] = {},
    levels: Any = None,
) -> Picture:
    view.require_distribution("effects")
    outside = None if isinstance(group, str | None) else view.outside_units(group)
    view = view.counted
    units = outside or view.any_units(group, x, by, *at)
    axis, others = scales(view, units, x, by, at)
    shown, labels, choice = view.levels(units, levels, PANELS if levels is None else MOST_PANELS)
    lines = Lines.of(view, units, shown, axis, others)
    scenario = view.held(lines.scenario, at, others.name)
    bands = view.band(scenario.rows(lines.within), bool(lines.within)).reshape(
        3, lines.groups.size, -1
    )

    down = math.ceil(shown.size / min(math.ceil(math.sqrt(1.6 * shown.size)), 6))
    across = math.ceil(shown.size / down)
    height = 0.6 + down * min(0.25 + 5.4 / across, 2.6)
    picture = Picture.of(
        height,
        f"Each {view.name(units.name)}'s data and fitted {view.centre}",
    )
    sampled, grid = False, picture.panels(shown.size, across)
    for place, axes in enumerate(grid):
        sampled |= draw_data(axes, view, axis, others, np.flatnonzero(units.codes == shown[place]))
        for line in np.flatnonzero(lines.groups == place):
            code = int(lines.series[line])
            draw_band(
                axes, axis, bands[:, line], dodge(code, others), **series(code, others.places.size)
            )
        axes.set_title(short(labels[place], 80 // across))
        axis.mark(axes, (WIDTH - 1) / across)
        grid[0].update_datalim(axes.dataLim.get_points())
    grid[0].autoscale_view()
    limit(grid[0], view, bands[0])
    numbered = axis.labels is None and not axis.dated
    for place, axes in enumerate(grid):  # shared axes would cost the square of their number
        axes.set(xlim=grid[0].get_xlim(), ylim=grid[0].get_ylim())
        axes.locator_params(axis="both" if numbered else "y", nbins=3, min_n_ticks=2)
        axes.tick_params(labelleft=not place % across, labelbottom=place >= len(grid) - across)
        axes.xaxis.offsetText.set_visible(place >= len(grid) - across)
        axes.yaxis.offsetText.set_visible(not place % across)
    label(picture, view, axis, others)
    notes = [
        f"With {view.interval} intervals for the {view.centre}, not for new observations.",
        choice,
        "Other predictors are at the group's own typical values."
        * (len(view.predictors(units)) > 1 + bool(others.name) + len(at)),
        f"A panel shows at most {MOST_POINTS} rows, chosen at random." * sampled,
        "Hollow points are censored." * (view.subject.response.times is not None),
    ]
    picture.note = " ".join(filter(None, notes))
    return picture
