"""A survival model's curves, and their values at a few times."""

from collections.abc import Iterator

import numpy as np

from ranef.inference.propagation import COLUMNS
from ranef.plots.survival import cases, late_entry
from ranef.plots.view import View, quietly, round_quantiles
from ranef.report.blocks import Block, Heading, Table
from ranef.report.document import Grid
from ranef.report.parts.context import Context, joined, paragraph
from ranef.runtime.arrays import Floats


def curves(context: Context) -> Iterator[Block]:
    subject = context.subject
    if (times := subject.response.times) is None:
        return
    yield Heading("Survival curves")
    yield from context.figure("survival")
    view = View(subject, context.level, {})
    series, labels, scenario = cases(view, None, {})
    moments = round_quantiles(
        np.where(times.lower > 0, times.lower, times.upper)[~times.censored], [0.25, 0.5, 0.9]
    )
    with quietly():
        shares = subject.answers.survival(scenario.rows(), moments, "average", context.level)
    cells = np.reshape(
        [_cell("{:.1%}", own) for own in shares[list(COLUMNS)].to_numpy()], (len(labels), -1)
    ).tolist()
    header = [series.name, *(f"time {moment:.6g}" for moment in moments)]
    rows = [[label, *row] for label, row in zip(labels, cells, strict=True)]
    notes = [own for own in (view.holding(scenario, series.name), late_entry(times)) if own]
    yield Table(
        f"The share without an event, with {view.interval} intervals", Grid(header, rows, 1), notes
    )
    places = [f" where {series.name} is {label}" * bool(series.name) for label in labels]
    found = [row[-1] + place for row, place in zip(cells, places, strict=True) if row[-1] != "-"]
    yield from paragraph(
        f"At time {moments[-1]:.6g}, the share that the model expects to have had no event is "
        f"{joined(found, 4)}." * bool(found),
        "These are averages over groups." * bool(subject.design.groupings),
    )
    medians = view.band(scenario.rows(), "average").T
    found = [
        _cell("{:.4g}", own) + place
        for own, place in zip(medians, places, strict=True)
        if not np.isnan(own[0])
    ]
    yield from paragraph(
        f"The median time to the event is {joined(found, 4)}." * bool(found),
        "A curve that stays above one half has no median." * (len(found) < len(labels)),
        f"Follow-up ends at {times.last:.6g}, so a later time is an extrapolation."
        * bool((medians > times.last).any()),
    )


def _cell(form: str, values: Floats) -> str:
    estimate, low, high = ("-" if np.isnan(own) else form.format(own) for own in values)
    return (
        estimate
        if "-" in (estimate, low)
        else f"{estimate} ({low} {'or more' if high == '-' else f'to {high}'})"
    )
