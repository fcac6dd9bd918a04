"""The rows, columns and groups that the model used."""

from collections.abc import Iterator

import numpy as np

from ranef.design.design import Design
from ranef.errors import counted
from ranef.report.blocks import Block, Heading, Table
from ranef.report.description import date_lines, relation, response_lines
from ranef.report.document import Grid
from ranef.report.numbers import significant
from ranef.report.parts.context import Context, joined, paragraph
from ranef.runtime.arrays import Floats, Integers
from ranef.table.columns import as_numbers, sorted_levels
from ranef.table.dates import date_text
from ranef.table.factor import Factor

MOST_LEVELS = 8


def data(context: Context) -> Iterator[Block]:
    design, model = context.subject.design, context.subject.model
    frame, ids = design.rows.frame, design.formula.label_columns()
    names = [name for name in frame.columns if name not in ids]
    factors = [name for name in names if _is_labels(design, name)]
    weights = model.response.weights
    yield Heading("Data")
    if numbers := [_number_row(design, name, weights) for name in names if name not in factors]:
        yield Table(
            "Numeric columns",
            Grid(["column", "mean", "sd", "minimum", "median", "maximum"], numbers, 1),
        )
    if factors:
        yield Table(
            "Categorical columns",
            Grid(
                ["column", "level", "rows" if weights is None else "weight", "share"],
                [row for name in factors for row in _level_rows(design, name, weights)],
                2,
            ),
        )
    sizes = {
        own.name: np.bincount(codes)
        for own, codes in zip(design.groupings, design.rows.codes, strict=True)
    }
    if sizes:
        rows = [
            [
                name,
                *(f"{value:,.10g}" for value in (own.size, own.min(), np.median(own), own.max())),
            ]
            for name, own in sizes.items()
        ]
        yield Table(
            "Groups",
            Grid(["grouping", "levels", "fewest rows", "median rows", "most rows"], rows, 1),
        )
    sizes_line = " ".join(map(_group_line, sizes, sizes.values(), strict=True))
    causes = joined([f"{reason} in {count:,}" for reason, count in frame.dropped.items()])
    yield from paragraph(
        f"The model uses {counted(frame.length, 'row')} of the {frame.used.size:,} in the table: "
        f"{causes}."
        if causes
        else f"The model uses all {counted(frame.length, 'row')}.",
        weighting(context),
        sizes_line,
        *(f"The column {line}." for line in date_lines(design)),
        *(f"In the outcome: {line}." for line in response_lines(model)),
        *(
            f"The grouping {design.groupings[a].name} is {relation(design, a, b)} "
            f"{design.groupings[b].name}."
            for a, b in list(design.crossings)[:MOST_LEVELS]
        ),
    )


def _group_line(name: str, sizes: Integers) -> str:
    each = counted(int(sizes.max()), "row")
    spread = f"{sizes.min():,} to {each}" if sizes.min() < sizes.max() else each
    return f"Each of the {sizes.size:,} levels of {name} has {spread}."


def _is_labels(design: Design, name: str) -> bool:
    formula, column = design.formula, design.rows.frame.columns[name]
    if name in formula.inputs(groups=True):
        return design.is_factor(name)
    return isinstance(column, Factor) and not column.measures


def _number_row(design: Design, name: str, weights: Floats | None) -> list[str]:
    values = as_numbers(design.rows.frame.columns[name])
    if not (known := np.isfinite(values)).any():  # an Interval() has open ends
        return [name, *"-" * 5]
    values, each = (
        values[known],
        None if weights is None or name == design.weights_name else weights[known],
    )
    mean = float(np.average(values, weights=each))
    spread = np.sqrt(
        np.average((values - mean) ** 2, weights=each)
        * values.size
        / max(values.size - (each is None), 1)
    )
    median = (
        np.median(values)
        if each is None
        else np.quantile(values, 0.5, weights=each, method="inverted_cdf")
    )
    return [
        name,
        date_text(round(mean)) if design.holds_dates(name) else significant(mean),
        significant(spread),
        *(design.spelled(name, float(own), 7) for own in (values.min(), median, values.max())),
    ]


def weighting(context: Context) -> str:
    name, weights = context.subject.design.weights_name, context.subject.response.weights
    if name is None:
        return ""
    if weights is not None:
        return (
            f"Each row counts as many times as its {name}, which makes {weights.sum():,.10g} in "
            "all."
        )
    return (
        f"Each row's {'number of trials' if context.subject.family.discrete else 'precision'} is "
        f"its {name}."
    )


def _level_rows(design: Design, name: str, weights: Floats | None) -> Iterator[list[str]]:
    factor = sorted_levels(design.rows.frame.columns[name])
    counts = np.bincount(factor.codes, weights)
    shown = list(zip(factor.labels, counts.tolist(), strict=True))
    if counts.size > MOST_LEVELS:
        shown[MOST_LEVELS - 1 :] = [
            (f"{counts.size - MOST_LEVELS + 1:,} more", float(counts[MOST_LEVELS - 1 :].sum()))
        ]
    for place, (label, count) in enumerate(shown):
        yield [name * (place == 0), label, f"{count:,.10g}", f"{count / counts.sum():.1%}"]
