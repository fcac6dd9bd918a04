"""The tests and estimates of the fixed effects."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ranef.errors import heard
from ranef.families.names import level_columns
from ranef.inference.anova import anova_table
from ranef.inference.coefficients import Scale, scale_name
from ranef.inference.propagation import COLUMNS
from ranef.likelihood.estimate import Fitted
from ranef.report.blocks import Block, Heading, Table
from ranef.report.description import baselines
from ranef.report.document import Grid
from ranef.report.numbers import significant
from ranef.report.parts.context import (
    ALPHA,
    MOST_SENTENCES,
    Context,
    joined,
    p_is,
    paragraph,
    points,
    spelled,
    unsettled,
)
from ranef.report.parts.reading import is_curved, origins, readings
from ranef.report.posterior import parameter_grid
from ranef.report.summary import anova_section, coefficient_grid, survival_lines


def tests(context: Context) -> Iterator[Block]:
    if not isinstance(fitted := context.subject.result, Fitted):
        return
    kind = context.choices["anova"]
    if (table := anova_table(fitted, kind, context.choices["df"])).empty:
        return
    section = anova_section(table, kind, bool(context.df_rule))
    assert section.grid is not None
    yield Heading("Tests of the fixed effects")
    yield Table(
        section.title,
        section.grid,
        [
            *section.lines,
            *(f"Overall {line}." for line in survival_lines(fitted) if " test: " in line),
        ],
    )
    yield from paragraph(*_verdicts(context, table.dropna(subset="p_value")))


def _verdicts(context: Context, table: pd.DataFrame) -> Iterator[str]:
    fixed, third = context.subject.design.fixed, context.choices["anova"] == 3
    terms = {term.name: term for term in fixed.terms}
    found: dict[bool, list[str]] = {True: [], False: []}
    means = ""
    for name, count, df, statistic, p in table.itertuples(index=False):
        law = (
            f"F({count}, {df:.1f})"
            if context.df_rule
            else f"\N{GREEK SMALL LETTER CHI}\N{SUPERSCRIPT TWO}({count})"
        )
        if terms[name].start in level_columns(fixed):
            means = (
                f"Without an intercept, the test of {name} is that all its coefficients are 0. It "
                "does not compare its levels."
            )
            continue
        wider = (own for own in fixed.terms if set(own.variables) > set(terms[name].variables))
        zeros = origins(
            context,
            [
                part
                for own in wider
                for part in own.parts
                if not part.levels and part.variable not in terms[name].variables
            ],
        )
        where = f" where {joined(zeros)}" * bool(zeros and third)
        found[p < ALPHA].append(f"{name}{where} ({law} = {significant(statistic)}, {p_is(p)})")
    if found[True]:
        yield (
            f"At the 5% level, there is evidence that {context.topic} is related to "
            f"{joined(found[True])}."
        )
    if found[False]:
        yield (
            f"The data do not settle whether {'it' if found[True] else context.topic} is related "
            f"to {joined(found[False])}. A large p-value does not show an absence: the intervals "
            "below say what sizes remain plausible."
        )
    yield means
    if any(len(own.parts) > 1 for own in fixed.terms):
        way = "as an average over any factors that it interacts with" if third else "without it"
        yield f"A term that is part of an interaction is tested {way}."


def estimates(context: Context) -> Iterator[Block]:
    subject, family = context.subject, context.subject.family
    if (plain := context.coefficients("link")).empty:
        return
    yield Heading("Estimates")
    notes = (
        [f"Baseline levels: {', '.join(found)}."] if (found := baselines(subject.design)) else []
    )
    yield Table(
        "Coefficients" + f", on the {family.link.name} scale" * (family.link.name != "identity"),
        _grid(context, plain),
        notes,
    )
    constant = level_columns(subject.design.fixed)
    columns = [name for j, name in enumerate(subject.design.fixed.names) if j not in constant]
    slopes, shown = plain[plain["term"].isin(columns)], plain
    if ratios := bool(family.ratio_name and len(slopes)):
        yield _ratio_table(context, shown := _ratios(context, "ratio", columns), "ratio")
    yield from points(*_sentences(context, plain, shown))
    yield from paragraph(*_reminders(context, slopes, ratios))
    if len(slopes) and family.proportional and not (family.free_baseline or subject.design.sides):
        yield _ratio_table(context, _ratios(context, "hazard_ratio", columns), "hazard_ratio")
        yield from paragraph(
            "These state the same effects as ratios of the event's rate. A longer time goes with "
            "a lower hazard."
        )
    if len(slopes) > 1:
        yield from context.figure(
            "coefficients",
            terms=slopes["term"].tolist(),
            scale="ratio" if ratios else "link",
        )


def _grid(context: Context, table: pd.DataFrame) -> Grid:
    if not context.subject.bayesian:
        return coefficient_grid(table, bool(context.df_rule))
    table = table.rename(columns={"term": "name", "estimate": "mean", "std_error": "sd"})
    return parameter_grid(table, "term", context.credible)


def _ratios(context: Context, scale: Scale, columns: list[str]) -> pd.DataFrame:
    if context.subject.bayesian:
        with heard(silently=True):  # the table's note tells of medians, for the rows that it shows
            table = context.coefficients(scale)
    else:  # the same numbers, without profiling again
        logs = context.coefficients("link" if scale == "ratio" else "hazard")
        with np.errstate(over="ignore"):
            table = logs.assign(**{name: np.exp(logs[name]) for name in COLUMNS})
    return table[table["term"].isin(columns)]


def _ratio_table(context: Context, table: pd.DataFrame, scale: Scale) -> Table:
    rows = [
        [term, *(["-"] * 3 if math.isnan(numbers[1]) else spelled(*numbers))]
        for term, *numbers in table[["term", "estimate", "conf_low", "conf_high"]].itertuples(
            index=False
        )
    ]
    return Table(
        f"Coefficients, as {scale_name(context.subject.model, scale)}",
        Grid(["term", "ratio", *context.ends], rows, 1),
        ["Each is a posterior mean, or a median where a few very large draws would decide that."]
        * context.subject.bayesian,
    )


def _sentences(context: Context, plain: pd.DataFrame, shown: pd.DataFrame) -> Iterator[str]:
    design, family = context.subject.design, context.subject.family
    by_name: list[dict[str, Any]] = [
        {str(row.term): row for row in own.itertuples(index=False)} for own in (plain, shown)
    ]
    if set(design.fixed.names[family.ordered or family.free_baseline :]) - set(by_name[0]):
        yield (
            "Some columns were dropped as combinations of others, so a coefficient may not mean "
            "what its name suggests. Read the means and contrasts instead."
        )
        return
    sentences = list(filter(None, readings(context, by_name[0], by_name[0] | by_name[1])))
    yield from sentences[:MOST_SENTENCES]
    yield "The other rows are read in the same way." * (len(sentences) > MOST_SENTENCES)
    if curved := [term.name for term in design.fixed.terms if is_curved(context, term)]:
        yield (
            f"The coefficients of {joined(curved)} act together, so none has a meaning alone. A "
            "plot of means shows their shape."
        )


def _reminders(context: Context, slopes: pd.DataFrame, ratios: bool) -> Iterator[str]:
    design, family = context.subject.design, context.subject.family
    curved = {
        name for term in design.fixed.terms if is_curved(context, term) for name in term.names
    }
    open_ended = slopes[
        (slopes["conf_low"] <= 0) & (slopes["conf_high"] >= 0) & ~slopes["term"].isin(curved)
    ]
    yield unsettled(open_ended["term"].tolist(), int(ratios))
    if len({part.variable for term in design.fixed.terms for part in term.parts}) > 1:
        yield "Each comparison holds the other predictors fixed."
    if (
        design.groupings
        and len(slopes)
        and (family.free_baseline or family.link.name not in ("identity", "log"))
    ):
        yield (
            "These comparisons hold the group effects fixed. Across the whole population they "
            "may be weaker."
        )
    if family.ordered:
        yield (
            "A threshold such as a|b is the value of the linear predictor at which a row is as "
            "likely to be above a as not." * (family.link.name != "cloglog")
        )
    for side in design.sides:
        target = (
            "the logit of the chance of an extra zero"
            if side == "zero_inflation"
            else f"the logarithm of {family.scale_name}"
        )
        yield f"The rows marked {side} add to {target}."
