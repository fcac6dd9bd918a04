"""The summary of a fit."""

import math
from collections.abc import Iterator

import pandas as pd

from ranef.algebra.series import Autoregressive
from ranef.families.family import Observed
from ranef.inference.anova import anova_table
from ranef.inference.coefficients import Scale, scale_name
from ranef.inference.compare import criteria
from ranef.inference.residuals import overdispersion
from ranef.inference.survival.diagnostics import concordance, overall_tests
from ranef.inference.variances import correlations
from ranef.inference.wald import Wald
from ranef.likelihood.estimate import Fitted
from ranef.report.description import baselines, model_lines, scale_place, title
from ranef.report.document import Document, Grid, Section
from ranef.report.notes import all_notes
from ranef.report.numbers import p_value, significant, to_precision


def summarise(
    fitted: Fitted,
    anova: int | None,
    scale: Scale,
    df: str,
    coefficients: pd.DataFrame,
    spreads: pd.DataFrame,
    interval: str,
) -> Document:
    design = fitted.design
    has_df = bool(rule := Wald(fitted, df).rule)
    scores = "log-likelihood {:.2f}, AIC {:.2f}, BIC {:.2f}".format(*criteria(fitted))
    sections = [Section(title(fitted), lines=[*model_lines(fitted), scores])]
    if len(coefficients):
        ways = [f"{rule} df"] * bool(has_df and (design.groupings or design.series))
        ways += {"profile": ["profile limits"], "bootstrap": ["bootstrap limits and p"]}.get(
            interval, []
        )
        heading = "Fixed effects" + f" ({', '.join(ways)})" * bool(ways)
        sections.append(
            coefficient_section(fitted, heading, coefficient_grid(coefficients, has_df), scale)
        )
    if anova is not None:
        sections.append(anova_section(anova_table(fitted, anova, df), anova, has_df))
    grid, lines = variance_grid(fitted, spreads), list(spread_lines(fitted))
    if grid or lines:
        sections.append(Section("Variances", grid, lines))
    if lines := list(survival_lines(fitted)):
        sections.append(Section("Fit", lines=lines))
    if notes := all_notes(fitted):
        sections.append(Section("Notes", lines=notes))
    return Document(sections)


def coefficient_section(model: Observed, heading: str, grid: Grid, scale: Scale) -> Section:
    design, name = model.design, scale_name(model, scale)
    lines = [f"Baseline: {', '.join(found)}"] if (found := baselines(design)) else []
    if name and design.sides:
        lines.append(f"The rows of {' and '.join(design.sides)} are ratios of their own.")
    return Section(heading + f", as {name}" * bool(name), grid, lines)


def coefficient_grid(table: pd.DataFrame, has_df: bool) -> Grid:
    rows = []
    for term, estimate, error, statistic, df, p, low, high in table.to_numpy().tolist():
        if math.isnan(error):
            rows.append([term, significant(estimate), *"-" * (5 + has_df)])
            continue
        tests = f"{statistic:z.2f}", *[f"{df:.1f}"] * has_df, p_value(p)
        rows.append([term, *to_precision([estimate, error, low, high], error), *tests])
    tests = ("t", "df", "p") if has_df else ("z", "p")
    return Grid(["term", "estimate", "std. error", "2.5%", "97.5%", *tests], rows, labels=1)


def anova_section(table: pd.DataFrame, kind: int, has_df: bool) -> Section:
    header = (
        ["term", "num. df", "den. df", "F", "p"] if has_df else ["term", "df", "chi-square", "p"]
    )
    rows = [
        [term, *"-" * (3 + has_df)]
        if math.isnan(p)
        else [term, str(count), *[f"{df:.1f}"] * has_df, significant(statistic), p_value(p)]
        for term, count, df, statistic, p in table.to_numpy().tolist()
    ]
    gap = "-: empty cells, duplicate columns or separation leave no such test."
    gaps = [gap] * bool(table["p_value"].isna().any())
    return Section(
        f"{'F' if has_df else 'Wald'} tests, type {'I' * kind}", Grid(header, rows, 1), gaps
    )


def survival_lines(fitted: Fitted) -> Iterator[str]:
    if (share := concordance(fitted)) is not None and not math.isnan(share):
        yield f"concordance {share:.3f}"
    if fitted.family.free_baseline:
        for name, statistic, df, p in overall_tests(fitted).dropna().to_numpy().tolist():
            yield f"{name} test: chi-square {statistic:.2f} on {df} df, p {p_value(p)}"


def spread_lines(fitted: Fitted) -> Iterator[str]:
    design, family, _, estimate = fitted
    place = scale_place(design)
    if family.scale_name == "shape" and estimate.scale is not None:
        infinite = not place and estimate.coefficients["dispersion"].infinite.any()
        shape = "infinite" if infinite else significant(estimate.scale)
        yield f"shape {shape}{place}"
    elif place:
        yield f"The residual's is{place}."
    if design.series and design.series.residual.kind != "us":
        (_, term, other), value = correlations(fitted).popitem()
        yield (
            f"Within {design.series.name}, residuals at {term} and {other} correlate by "
            f"{value:.3f}."
        )
        own = estimate.correlation
        if isinstance(own, Autoregressive) and not own.whole and value < 1e-3:
            yield "With uneven gaps in time that cannot be negative. Number the visits to allow it."
    if found := overdispersion(fitted):
        yield f"Pearson dispersion {found.ratio:.2f}, where 1 is expected"


def variance_grid(fitted: Fitted, table: pd.DataFrame) -> Grid | None:
    """Each effect's row ends with its correlations with the effects above it in its block."""
    rows, linked = [], correlations(fitted)
    for group, term, *numbers in table.to_numpy().tolist():
        above = (r for (own, _, other), r in linked.items() if (own, other) == (group, term))
        rows.append(
            [
                group,
                term,
                *map(significant, numbers),
                *("" if math.isnan(r) else f"{r:z.2f}" for r in above),
            ]
        )
    if not rows:
        return None
    width, limits = max(map(len, rows)), ["2.5%", "97.5%"] * ("conf_low" in table)
    header = ["group", "term", "variance", "sd", *limits, "correlation", *[""] * width][:width]
    return Grid(header, [row + [""] * (width - len(row)) for row in rows], labels=2)
