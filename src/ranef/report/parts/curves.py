"""A survival model's curves, and their values at a few times."""

from collections.abc import Iterator

import numpy as np

from ranef.families.times import time_name
from ranef.plots.survival import cases
from ranef.plots.view import View, quietly, round_quantiles
from ranef.report.blocks import Block, Heading, Table
from ranef.report.document import Grid
from ranef.report.parts.context import Context, joined, paragraph


def curves(context: Context) -> Iterator[Block]:
    subject = context.subject
    if (times := subject.response.times) is None:
        return
    yield Heading("Survival curves")
    yield from context.figure("survival")
    view, clock = View(subject, context.level, {}), time_name(subject.design)
    series, labels, scenario = cases(view, None, {})
    ended = np.where(times.lower > 0, times.lower, times.upper)[~times.censored]
    moments = round_quantiles(ended, [0.25, 0.5, 0.9])
    with quietly():
        table = subject.answers.survival(scenario.rows(), moments, "average", context.level)
    shares = (
        table[["estimate", "conf_low", "conf_high"]]
        .to_numpy()
        .reshape(len(labels), moments.size, 3)
    )
    cells = [
        ["-" if np.isnan(own).any() else "{:.1%} ({:.1%} to {:.1%})".format(*own) for own in row]
        for row in shares
    ]
    header = [series.name, *(f"{clock} {moment:.6g}" for moment in moments)]
    yield Table(
        f"The share without an event, with {view.interval} intervals",
        Grid(header, [[label, *row] for label, row in zip(labels, cells, strict=True)], 1),
        [own for own in [view.holding(scenario, series.name)] if own],
    )
    found = [
        row[-1] + f" where {series.name} is {label}" * bool(series.name)
        for label, row in zip(labels, cells, strict=True)
        if row[-1] != "-"
    ]
    yield from paragraph(
        f"At {clock} {moments[-1]:.6g}, the share that the model expects to have had no event is "
        f"{joined(found, 4)}." * bool(found),
        "These are averages over groups." * bool(subject.design.groupings),
    )
