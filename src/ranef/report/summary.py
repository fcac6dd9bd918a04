"""The summary of a fit."""

import math

import pandas as pd

from ranef.design.design import Design
from ranef.inference.anova import anova_table
from ranef.inference.coefficients import coefficient_table
from ranef.inference.variances import blocks
from ranef.likelihood.estimate import Estimate
from ranef.report.document import Document, Grid, Section
from ranef.report.notes import baselines, cautions, data_lines
from ranef.report.numbers import p_value, significant, to_precision


def summarise(
    design: Design, estimate: Estimate, criteria: dict[str, float], anova: int | None
) -> Document:
    title = f"Linear {'mixed ' * bool(design.groupings)}model, fitted by {estimate.method}"
    scores = ", ".join(f"{name} {value:.2f}" for name, value in criteria.items())
    lines = [" ".join(design.formula.text.split()), *data_lines(design), scores]
    sections = [Section(title, lines=lines)]
    coefficients = coefficient_table(design, estimate, level=0.95)
    if len(coefficients):
        title = "Fixed effects" + " (Satterthwaite df)" * bool(design.groupings)
        compared = [f"Baseline: {', '.join(found)}"] if (found := baselines(design)) else []
        sections.append(Section(title, _coefficient_grid(coefficients), compared))
    if anova is not None:
        sections.append(_anova_section(anova_table(design, estimate, anova), anova))
    sections.append(Section("Variances", _variance_grid(design, estimate)))
    if notes := list(cautions(design, estimate)):
        sections.append(Section("Notes", lines=notes))
    return Document(sections)


def _coefficient_grid(table: pd.DataFrame) -> Grid:
    rows = []
    for row in table.to_dict("records"):
        values = [row[name] for name in ("estimate", "std_error", "conf_low", "conf_high")]
        tests = f"{row['statistic']:z.2f}", f"{row['df']:.1f}", p_value(row["p_value"])
        rows.append([row["term"], *to_precision(values, row["std_error"]), *tests])
    return Grid(["term", "estimate", "std. error", "2.5%", "97.5%", "t", "df", "p"], rows, labels=1)


def _anova_section(table: pd.DataFrame, kind: int) -> Section:
    rows = [
        [term, str(count), f"{df:.1f}", significant(f), p_value(p)] if count else [term, *"----"]
        for term, count, df, f, p in table.itertuples(index=False)
    ]
    gaps = ["-: empty cells or duplicate columns leave no such test."] * (
        0 in table["num_df"].array
    )
    grid = Grid(["term", "num. df", "den. df", "F", "p"], rows, labels=1)
    return Section(f"F tests, type {'I' * kind}", grid, gaps)


def _variance_grid(design: Design, estimate: Estimate) -> Grid:
    """Each effect's row ends with its correlations with the effects above it in its block."""
    rows = []
    for block in blocks(design, estimate):
        for a, (name, sd) in enumerate(zip(block.names, block.sd, strict=True)):
            linked = ["" if math.isnan(r) else f"{r:z.2f}" for r in block.correlation[a, :a]]
            rows.append([block.group, name, significant(sd**2), significant(sd), *linked])
    rows.append(["Residual", "", significant(estimate.sigma**2), significant(estimate.sigma)])
    width = max(map(len, rows))
    header = ["group", "term", "variance", "sd", "correlation", *[""] * width][:width]
    return Grid(header, [row + [""] * (width - len(row)) for row in rows], labels=2)
