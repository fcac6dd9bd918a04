"""Whether the assumptions hold, and for a posterior its priors and convergence."""

from collections.abc import Iterator

import numpy as np

from ranef.inference.bayes.checks import accuracy
from ranef.inference.bayes.summaries import Interval
from ranef.inference.evidence import MOST_PAIRS
from ranef.inference.survival.diagnostics import proportional_hazards
from ranef.likelihood.estimate import Fitted
from ranef.posterior.draws import MAX_RHAT, MIN_ESS, Sampled
from ranef.report.blocks import Block, Heading, Table
from ranef.report.document import Grid
from ranef.report.numbers import p_value, significant
from ranef.report.parts.context import ALPHA, Context, attempt, joined, paragraph
from ranef.report.posterior import prior_section, run_lines


def checks(context: Context) -> Iterator[Block]:
    yield Heading("Checks")
    yield from attempt("The table of checks", _check_table(context))
    if (
        isinstance(result := context.subject.result, Fitted)
        and result.family.free_baseline
        and len(context.coefficients("link"))
    ):
        yield from _hazards(result)
    if isinstance(result, Sampled):
        yield from attempt("The table of accuracy", _accuracy(result, context.level))
    yield from context.figure("residuals")
    yield from context.figure("qq")
    if not context.subject.family.free_baseline:
        yield from context.figure("predictive_check")


def _accuracy(sampled: Sampled, level: float) -> Iterator[Block]:
    rows = sampled.specification.design.length
    if rows * sampled.draws.settings.total > MOST_PAIRS:
        yield from paragraph(
            "With so many rows the errors of prediction take long: see accuracy()."
        )
        return
    found, interval = accuracy(sampled, Interval(level, "hdi")), f"{100 * level:g}% interval"
    cells = [
        [
            "median absolute error (MAE)",
            "-" if np.isnan(found["mae"]) else significant(found["mae"]),
        ],
        [f"rows outside their {interval}", f"{found['outside']:,} of {rows:,}"],
        ["coverage", f"{found['coverage']:.1%}"],
    ]
    yield Table(
        "Accuracy for the fitted rows",
        Grid(["measure", "value"], cells, 1),
        [
            f"Each row's {interval} is the shortest for a new observation. The model has seen "
            "these rows, so it will predict others less well.",
            *["Censored rows have no error, so there is no MAE where they are many."]
            * (sampled.specification.response.times is not None),
            *["With few possible outcomes, an interval holds most of them, and coverage is high."]
            * sampled.specification.family.discrete,
        ],
    )


def _hazards(fitted: Fitted) -> Iterator[Block]:
    table = proportional_hazards(fitted, "km").dropna()
    rows = [
        [term, f"{statistic:.2f}", str(df), p_value(p)]
        for term, statistic, df, p in table.itertuples(index=False)
    ]
    yield Table("Tests of proportional hazards", Grid(["term", "chi-square", "df", "p"], rows, 1))
    changing = [own for own in table.loc[table["p_value"] < ALPHA, "term"] if own != "overall"]
    yield from paragraph(
        f"At the 5% level, the hazard ratio of {joined(changing)} changes with time, so its "
        "estimate is an average over the follow-up."
        if changing
        else "No term shows a clear trend in time. With few events, these tests can miss one."
    )


def _check_table(context: Context) -> Iterator[Block]:
    if (table := context.subject.answers.check()).empty:
        return
    table = table[(table["check"] != "proportional hazards") | ~table["ok"]]  # it has its own table
    if table.empty:
        return
    rows = [
        [name, "ok" if ok else "look", advice]
        for name, ok, advice in table[["check", "ok", "advice"]].itertuples(index=False)
    ]
    yield Table("Checks of the assumptions", Grid(["check", "result", "finding"], rows, 3))
    failed = table.loc[~table["ok"], "check"].tolist()
    yield from paragraph(
        f"Look into {joined(failed)} before relying on these results."
        if failed
        else "No check in this table found a departure that is both clear and large.",
        "A check that passes does not prove its assumption, least of all with few rows or groups.",
    )


def priors(context: Context) -> Iterator[Block]:
    if not isinstance(sampled := context.subject.result, Sampled):
        return
    section = prior_section(sampled.specification.priors.named)
    assert section.grid is not None
    yield Heading("Priors")
    yield Table("Every prior in force", section.grid, section.lines)
    yield from paragraph(
        "A prior says which values were thought plausible before the data were seen. The fewer the "
        "rows and groups, the more it shapes the result. The plot shows what data these priors "
        "allow."
    )
    yield from context.figure("prior_check")


def convergence(context: Context) -> Iterator[Block]:
    if not isinstance(sampled := context.subject.result, Sampled):
        return
    names, (rhat, bulk, tail, _) = list(sampled.population), sampled.diagnostics
    worst = {
        "largest R-hat": (rhat, int(rhat.argmax()), 3),
        "smallest bulk ESS": (bulk, int(bulk.argmin()), 0),
        "smallest tail ESS": (tail, int(tail.argmin()), 0),
    }
    rows = [
        [name, names[place], "-" if np.isnan(own[place]) else f"{own[place]:,.{digits}f}"]
        for name, (own, place, digits) in worst.items()
    ]
    yield Heading("Convergence")
    yield Table(
        "Diagnostics of the sampler",
        Grid(
            ["measure", "parameter", "value"],
            [*rows, ["divergences", "", f"{sampled.draws.divergences:,}"]],
            2,
        ),
        list(run_lines(sampled)),
    )
    yield from paragraph(
        f"R-hat compares the chains, and should be at most {MAX_RHAT}. An effective sample size "
        f"(ESS) is how many independent draws these are worth, and should be at least {MIN_ESS}. "
        "There should be no divergences.",
        "This run meets all three."
        if sampled.converged
        else "This run falls short, so do not rely on its numbers: see the notes at the top.",
    )
    yield from context.figure("trace")
