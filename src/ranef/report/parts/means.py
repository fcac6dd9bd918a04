"""Marginal means, contrasts and simple slopes, for the predictors that call for them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ranef.report.blocks import Block, Heading, Table
from ranef.report.document import Grid
from ranef.report.numbers import p_value, to_precision
from ranef.report.parts.context import (
    ALPHA,
    Context,
    attempt,
    joined,
    paragraph,
    spelled,
)
from ranef.report.parts.reading import is_curved, mean_name, quantity
from ranef.table.columns import as_numbers, sorted_levels
from ranef.table.factor import spell

MOST_TOPICS, MOST_ROWS, MOST_PAIRED, MOST_NAMED, MOST_SERIES = 6, 40, 6, 4, 7


def means(context: Context) -> Iterator[Block]:
    if not (topics := _topics(context)):
        return
    yield Heading("Contrasts" if context.subject.family.free_baseline else "Means and contrasts")
    for factors, covariates in topics[:MOST_TOPICS]:
        yield from attempt(
            f"The analysis of {joined([*factors, *covariates])}",
            _topic(context, factors, covariates),
        )
    if len(topics) > MOST_TOPICS:
        yield from paragraph(
            f"For the other {len(topics) - MOST_TOPICS:,} terms, use means() and contrasts()."
        )


def _topics(context: Context) -> list[tuple[list[str], list[str]]]:
    """The columns of each term that no other contains. A plain slope may have other plots."""
    design, found = context.subject.design, {}
    lone = not (design.groupings or context.subject.response.times)
    for term in design.fixed.terms:
        names = list(dict.fromkeys(name for node in term.variables for name in node.columns()))
        factors = [name for name in names if design.is_factor(name, term.variables)]
        if (factors or len(names) > 1 or is_curved(context, term) or (names and lone)) and not set(
            names
        ) & {*design.formula.strata_columns()}:
            found[frozenset(names)] = factors, [name for name in names if name not in factors]
    return [own for names, own in found.items() if not any(names < other for other in found)]


def _topic(context: Context, factors: list[str], covariates: list[str]) -> Iterator[Block]:
    design, cox = context.subject.design, context.subject.family.free_baseline
    sizes = {name: len(sorted_levels(design.rows.frame.columns[name]).levels) for name in factors}
    if factors and not cox:
        yield from _means(context, factors, covariates)
    names = [*covariates, *sorted(factors, key=lambda name: -sizes[name])]
    if (
        len(names) <= 2
        and (covariates or not cox)
        and all(sizes.get(name, 0) <= MOST_SERIES for name in names[1:])
    ):
        yield from context.figure("means", x=names[0], by=names[1] if names[1:] else None)
    for order in [factors, factors[::-1]] if len(factors) == 2 else [factors] * bool(factors):
        yield from _contrasts(context, order, covariates, sizes[order[0]])
    if factors and len(covariates) == 1:
        yield from _slopes(context, covariates[0], factors)


def _options(context: Context) -> dict[str, Any]:
    return context.among("level", "interval") if context.subject.bayesian else context.among("df")


def _held(context: Context, factors: list[str], covariates: list[str]) -> str:
    others = {
        name
        for node in context.subject.design.formula.variables(False, ())
        for name in node.columns()
    } - {*factors}
    if covariates:
        return (
            f"They are taken at the mean of {joined(covariates)}, and would differ at other values."
        )
    return "Other factors are averaged over equally, and covariates are at their means." * bool(
        others
    )


def _means(context: Context, factors: list[str], covariates: list[str]) -> Iterator[Block]:
    subject = context.subject
    table = subject.answers.means(factors[0], factors[1:], None, **_options(context))
    yield _table(context, f"Marginal means by {joined(factors)}", table, len(factors))
    if (known := table.dropna(subset="conf_low")).empty:
        return
    name = (
        f"the mean of {context.outcome}"
        if "zero_inflation" in subject.design.sides
        else mean_name(context)
    )
    low, high = _ends(context, known, factors)
    yield from paragraph(
        f"{name[0].upper()}{name[1:]} runs from {low} to {high}.",
        "These are for the typical group."
        * bool(subject.design.groupings and subject.family.link.name != "identity"),
        _held(context, factors, covariates),
        *_scoring(context),
    )


def _scoring(context: Context) -> Iterator[str]:
    design, response = context.subject.design, context.subject.response
    for name in dict.fromkeys(name for node in design.formula.offsets for name in node.columns()):
        mean = np.average(as_numbers(design.rows.frame.columns[name]), weights=response.weights)
        yield (f"In the offset, {name} is at its mean, {mean:.4g}.")
    if context.subject.family.ordered:
        first, last = (
            f"{response.labels[end]} counts as {response.categories[end]:g}" for end in (0, -1)
        )
        yield f"In these means, {first} and {last}."


def _contrasts(
    context: Context, factors: list[str], covariates: list[str], count: int
) -> Iterator[Block]:
    subject, ratio = context.subject, context.subject.family.ratio_name is not None
    control = (
        None
        if count <= MOST_PAIRED
        else sorted_levels(subject.design.rows.frame.columns[factors[0]]).labels[0]
    )
    table = subject.answers.contrasts(
        factors[0],
        factors[1:],
        control=control,
        scale="ratio" if ratio else "link",
        **_options(context),
    )
    if ratio:  # its interval is not symmetric
        table = table.drop(columns="std_error")
    adjusted = [
        "Intervals and p-values allow for the number of comparisons, by "
        f"{'Tukey' if control is None else 'Holm and Bonferroni'}."
    ]
    within = f", within {joined(factors[1:])}" * (len(factors) > 1)
    yield _table(
        context,
        f"{'Ratios' if ratio else 'Differences'} between levels of {factors[0]}{within}",
        table,
        len(factors),
        adjusted * (count > 2 and not subject.bayesian),
    )
    if (table := table.dropna(subset="conf_low")).empty:
        return
    clear = (
        table["p_value"] < ALPHA
        if "p_value" in table
        else (table["conf_low"] > ratio) | (table["conf_high"] < ratio)
    )
    named = [
        f"{row.iloc[0]}{_where(row.iloc[1:], factors[1:])}, at {' '.join(context.interval(row))}"
        for _, row in table[clear | (len(table) == 1)].iterrows()
    ]
    more = f"; and {len(named) - MOST_NAMED} more" * (len(named) > MOST_NAMED)
    found, rest = "; ".join(named[:MOST_NAMED]) + more, int((~clear).sum())
    others = (
        "The interval includes"
        if len(table) == 1
        else f"For the other{'s' * (rest > 1)}, the interval includes"
        if clear.any()
        else "Each interval includes"
    )
    yield from paragraph(
        f"Each row is a {'ratio of' if ratio else 'difference in'} {quantity(context)}.",
        f"The data support a difference for {found}."
        if clear.any()
        else f"There is one: {found}." * bool(found),
        f"{others} {int(ratio)}, which leaves the direction open and does not show that the "
        "levels are alike." * bool(rest),
        _held(context, factors, covariates) * subject.family.free_baseline,
    )


def _slopes(context: Context, covariate: str, factors: list[str]) -> Iterator[Block]:
    link, table = (
        context.subject.family.link.name,
        context.subject.answers.slopes(covariate, factors, **_options(context)),
    )
    yield _table(
        context,
        f"Slopes of {covariate} by {joined(factors)}"
        + f", on the {link} scale" * (link != "identity"),
        table,
        len(factors),
    )
    if not (known := table.dropna(subset="conf_low")).empty:
        low, high = _ends(context, known, factors)
        yield from paragraph(
            f"At its mean, the slope of {covariate} runs from {low} to {high}. The interaction's "
            "own test or interval says whether the slopes differ."
        )


def _ends(context: Context, table: pd.DataFrame, factors: list[str]) -> list[str]:
    """The lowest row and the highest."""
    rows = (row for _, row in table.sort_values("estimate").iloc[[0, -1]].iterrows())
    return [" ".join(context.interval(row, tested=False)) + _where(row, factors) for row in rows]


def _where(row: pd.Series[Any], factors: list[str]) -> str:
    places = [f"{name} is {spell(level)}" for name, level in zip(factors, row, strict=False)]
    return f" where {joined(places)}" * bool(places)


def _table(
    context: Context, caption: str, table: pd.DataFrame, labels: int, notes: list[str] | None = None
) -> Table:
    tested, errors, rows = (
        "p_value" in table.columns[labels:],
        "std_error" in table.columns[labels:],
        [],
    )
    for keys, row in zip(
        table.iloc[:MOST_ROWS, :labels].to_numpy(), table.to_dict("records"), strict=False
    ):
        numbers = ["-"] * (3 + errors + tested)
        if not math.isnan(row["conf_low"]):
            numbers = spelled(row["estimate"], row["conf_low"], row["conf_high"])
            numbers[1:1] = to_precision([row["std_error"]], row["std_error"]) if errors else []
            numbers += [p_value(row["p_value"])] if tested else []
        rows.append([*map(spell, keys), *numbers])
    spread = "sd" if context.subject.bayesian else "std. error"
    header = [
        *table.columns[:labels],
        "estimate",
        *[spread] * errors,
        *context.ends,
        *["p"] * tested,
    ]
    cut = [f"These are the first {MOST_ROWS} of {len(table):,} rows."] * (len(table) > MOST_ROWS)
    gaps = ["-: the data cannot estimate this."] * bool(table["conf_low"][:MOST_ROWS].isna().any())
    return Table(caption, Grid(header, rows, labels), [*(notes or []), *cut, *gaps])
