"""How much the groups differ, and how much of the variation the model accounts for."""

import math
from collections.abc import Iterator
from typing import Any, cast

from ranef.families.names import level_columns
from ranef.inference.bayes.tables import correlation_table, parameter_table
from ranef.inference.compare import criteria
from ranef.inference.refits.group_tests import group_test_table
from ranef.likelihood.estimate import Fitted
from ranef.report.blocks import Block, Heading, Table
from ranef.report.description import scale_place
from ranef.report.document import Grid
from ranef.report.numbers import p_value, significant, to_precision
from ranef.report.parts.context import (
    ALPHA,
    MOST_SENTENCES,
    Context,
    attempt,
    joined,
    paragraph,
    points,
)
from ranef.report.posterior import parameter_grid
from ranef.report.summary import spread_lines, survival_lines, variance_grid

MOST_GROUPINGS, STRONG = 3, 0.3


def variation(context: Context) -> Iterator[Block]:
    result, design = context.subject.result, context.subject.design
    yield Heading("Variation")
    lines = []
    if isinstance(result, Fitted):
        if grid := variance_grid(result, context.variances):
            yield Table("Variance components", grid)
        lines = [
            f"{own[0].upper()}{own[1:].rstrip('.')}."
            for own in spread_lines(result)
            if not own.startswith(("shape", "The residual's"))
        ]
    else:
        others = parameter_table(result, False, context.credible).iloc[
            sum(map(len, result.terms.values())) :
        ]
        for shapes, own in others.groupby(others["name"].str.startswith(("shape", "nu"))):
            caption = "Shape of the distribution" if shapes else "Variance components"
            yield Table(caption, parameter_grid(own, "parameter", context.credible))
    yield from points(
        *list(_spreads(context))[:MOST_SENTENCES],
        *list(_correlations(context))[:3],
        *lines,
        _shape(context),
    )
    yield from attempt("The table of shares", _shares(context))
    if not design.groupings:
        return
    if isinstance(result, Fitted) and result.estimate.method != "ANOVA":
        yield from attempt("The tests of the group terms", _tests(result))
    for grouping in design.groupings[:MOST_GROUPINGS]:
        yield from context.figure("effects", group=grouping.name)
    if not context.subject.family.free_baseline and design.formula.variables(True, ()):
        yield from context.figure("curves")
        yield from context.figure("groups")


def _tests(fitted: Fitted) -> Iterator[Block]:
    table = group_test_table(fitted, 0, 0).dropna(subset="p_value")
    names = [
        f"{'the intercept' if term == 'Intercept' else f'the effect of {term}'} by {group}"
        for group, term in table[["group", "term"]].to_numpy()
    ]
    rows = [
        [name, f"{row['statistic']:z.2f}", f"{row['df']:.0f}", p_value(row["p_value"])]
        for name, row in zip(names, table.to_dict("records"), strict=True)
    ]
    if rows:
        yield Table(
            "Likelihood-ratio tests of the group terms",
            Grid(["term", "chi-square", "df", "p"], rows, 1),
            ["The p-values allow for a variance's limit at zero."],
        )
        clear = (table["p_value"] < ALPHA).tolist()
        sure, unsure = (
            [name for name, own in zip(names, clear, strict=True) if own == side]
            for side in (True, False)
        )
        yield from paragraph(
            f"At the 5% level, there is evidence of variation in {joined(sure)}." * bool(sure),
            f"The data cannot tell the variation in {joined(unsure)} from zero. That is no reason "
            "to drop a term that the study's design calls for." * bool(unsure),
        )


def _spreads(context: Context) -> Iterator[str]:
    link = context.subject.family.link.name
    scale = f" on the {link} scale" * (link != "identity")
    place = scale_place(context.subject.design)
    place += " for a weight of 1" * bool(
        context.subject.family.name == "gaussian" and context.subject.design.weights_name
    )
    fixed = context.coefficients("link").set_index("term")["estimate"]
    terms = [term.variables for term in context.subject.design.fixed.terms]
    alone = all(len(own) <= 1 for own in terms)
    for group, term, sd in context.variances[["group", "term", "sd"]].itertuples(index=False):
        if not term:
            yield (
                f"The residual's {'scale' if context.subject.family.name == 'student' else 'sd'}, "
                f"the scatter of rows about their fitted values, is {_rough(sd)}{place}."
            )
        elif sd == 0:
            yield (
                f"The sd of {term} between levels of {group} is estimated as 0. The data cannot "
                "tell it from zero, which does not show that it is."
            )
        elif (
            term != "Intercept"
            and term in fixed
            and alone
            and "Intercept" in context.subject.design.fixed.names
        ):
            low, high = to_precision([fixed[term] - 1.96 * sd, fixed[term] + 1.96 * sd], sd, 2)
            yield (
                f"The effect of {term} varies between levels of {group} with an sd of "
                f"{_rough(sd)}{scale}: in about 95% of them it lies between {low} and {high}."
            )
        else:
            what = "intercept" if term == "Intercept" else f"effect of {term}"
            yield (
                f"The {what} varies between levels of {group} with an sd of "
                f"{_rough(sd)}{scale}: about 95% of them lie within {_rough(1.96 * sd)} "
                "of the typical one."
            )


def _shape(context: Context) -> str:
    subject, shape = context.subject, context.subject.answers.shape
    if shape is None or not math.isfinite(shape):
        return ""
    opening = f"The shape is {significant(shape)}{scale_place(subject.design)}"
    if subject.family.proportional:
        return (
            f"{opening}: the estimated hazard {'rises' if shape > 1 else 'falls'} with time, "
            "where 1 would keep it constant."
        )
    return f"{opening}. The larger it is, the less the rows scatter about their fitted values."


def _correlations(context: Context) -> Iterator[str]:
    result, groups = context.subject.result, [own.name for own in context.subject.design.groupings]
    table = (
        context.subject.answers.correlations()
        if isinstance(result, Fitted)
        else correlation_table(result, context.credible)
    )
    for group, term, other, value, *ends in table.itertuples(index=False):
        if group in groups and not math.isnan(value):
            limits = f" {context.limits(*(f'{own:z.2f}' for own in ends))}" if ends else ""
            reading = (
                ". The interval includes 0, so the data leave its direction open"
                if ends and ends[0] <= 0 <= ends[1]
                else f", so a level that is high on one tends to be "
                f"{'high' if value > 0 else 'low'} on the other" * (abs(value) >= STRONG)
            )
            yield (
                f"Between levels of {group}, {term} and {other} have an estimated correlation of "
                f"{value:z.2f}{limits}{reading}."
            )


def _share_values(context: Context) -> dict[str, list[float]]:
    """The ICC and both R2 where they exist: each estimate, and for a posterior its limits."""
    subject, answers = context.subject, cast("Any", context.subject.answers)
    options = {"draws": True} if subject.bayesian else {}
    found = {"icc": answers.icc(**options)} if subject.design.groupings else {}
    if level_columns(subject.design.fixed):  # a line through zero has no share of the variance
        found |= answers.r2(**options)
    values = {
        name: [own.mean(), *context.credible.limits(own.ravel())] if subject.bayesian else [own]
        for name, own in found.items()
    }
    return {name: own for name, own in values.items() if math.isfinite(own[0])}


def _shares(context: Context) -> Iterator[Block]:
    subject, mixed = context.subject, bool(context.subject.design.groupings)
    values, square = _share_values(context), "R\N{SUPERSCRIPT TWO}"
    icc, marginal, conditional = (
        values.get(name, [math.nan])[0] for name in ("icc", "marginal", "conditional")
    )
    labels = (
        {"icc": "ICC", "marginal": f"marginal {square}", "conditional": f"conditional {square}"}
        if mixed
        else {"marginal": square}
    )
    rows = [
        [label, *(f"{own:.3f}" for own in values[name])]
        for name, label in labels.items()
        if name in values
    ]
    if isinstance(result := subject.result, Fitted):
        rows += [line.split() for line in survival_lines(result) if line.startswith("concordance")]
        rows += [
            [name, f"{value:.2f}"]
            for name, value in zip(("log-likelihood", "AIC", "BIC"), criteria(result), strict=True)
        ]
    yield Table(
        "Shares of the variance" + ", and fit" * (not subject.bayesian),
        Grid(["measure", "value", *context.ends * subject.bayesian], rows, 1),
    )
    ends = [f"{own:.0%}" for own in values.get("icc", [])[1:]]
    yield from paragraph(
        f"Of the variance that the fixed effects leave, {icc:.0%} lies between groups"
        f"{f' {context.limits(*ends)}' if ends else ''}. That is the ICC." * math.isfinite(icc),
        f"The fixed effects account for {marginal:.0%} of all the "
        f"variance{f', and with the group effects {conditional:.0%}' * mixed}."
        * math.isfinite(marginal),
        f"These shares are on the {subject.family.link.name} scale, not the outcome's own."
        * (subject.family.link.name != "identity"),
        *(
            f"The model puts {float(row[1]):.0%} of comparable pairs of events in the right "
            "order, where chance gives 50%."
            for row in rows
            if row[0] == "concordance"
        ),
    )


def _rough(value: float) -> str:
    return to_precision([value], value)[0]
