"""The commands that make a model from a table."""

import json
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

import ranef
from ranef import datasets
from ranef.cli.options import (
    FAMILIES,
    LIFETIMES,
    SCALES,
    Data,
    Dispersion,
    Export,
    Formula,
    Json,
    Level,
    Levels,
    Link,
    Reading,
    ReportTo,
    Resamples,
    Save,
    Scale,
    Seed,
    Stack,
    Weights,
    ZeroInflation,
    check_report,
    level_order,
    named_priors,
    refuse_overwriting,
    source,
)
from ranef.cli.output import as_csv, records, reporting, save_picture, write
from ranef.errors import require_choice

FitFamily = Annotated[str, Option(help=f"{FAMILIES} {LIFETIMES}, or cox.")]
Solver = Annotated[str, Option(help="auto, exact, or iterative for large crossed factors.")]
Method = Annotated[str | None, Option(help="REML (the default for linear models), ML or ANOVA.")]


def fit(
    data: Data,
    formula: Formula,
    family: FitFamily = "gaussian",
    link: Link = None,
    method: Method = None,
    weights: Weights = None,
    quadrature: Annotated[
        str, Option(metavar="auto|N", help="Points of adaptive quadrature; 1 is Laplace.")
    ] = "auto",
    dispersion: Dispersion = None,
    zero_inflation: ZeroInflation = None,
    residual: Annotated[
        str | None, Option(metavar="KIND(TIME|ID)", help="Correlated residuals: ar1, cs or us.")
    ] = None,
    solver: Solver = "auto",
    levels: Levels = None,
    read: Reading = None,
    stack: Stack = None,
    df: Annotated[
        str, Option(help="satterthwaite, kenward-roger or asymptotic.")
    ] = "satterthwaite",
    interval: Annotated[str, Option(help="wald, profile or bootstrap.")] = "wald",
    resamples: Resamples = 1000,
    seed: Seed = 0,
    anova: Annotated[
        int | None, Option(metavar="2|3", help="Add a test of each term, of this type.")
    ] = None,
    scale: Scale = "link",
    as_json: Json = False,
    save: Save = None,
    report: ReportTo = None,
) -> None:
    """Fit a model and print it."""
    with reporting() as shown:
        refuse_overwriting(save, data)
        check_report(report, data, save)
        require_choice("--anova", 3 if anova is None else anova, [2, 3])
        require_choice("--scale", scale, SCALES)
        options: dict[str, Any] = {
            "link": link,
            "method": method,
            "weights": weights,
            "quadrature": int(quadrature) if quadrature.isdecimal() else quadrature,
            "dispersion": dispersion,
            "zero_inflation": zero_inflation,
            "residual": residual,
            "solver": solver,
            "levels": dict(map(level_order, levels or [])),
        }
        table, chosen = source(data, read, stack), cast("Any", scale)
        model = ranef.fit(formula, table, family, **options)
        shown += model.notes * (not as_json)
        if save is not None:
            model.save(save)
    with reporting():
        simulation = {"resamples": resamples, "seed": seed}
        if as_json:
            tables = {
                "coefficients": model.coefficients(0.95, df, interval, chosen, **simulation),
                "variances": model.variances(
                    None if interval == "wald" else interval, **simulation
                ),
            }
            tables |= {"anova": model.anova(anova, df)} if anova else {}
            rows = {name: records(table) for name, table in tables.items()}
            print(json.dumps({"nobs": model.nobs, "loglik": model.loglik, **rows}, indent=2))
        else:
            print(model.summary(anova, chosen, df, interval, **simulation), flush=True)
        if report is not None:
            model.report(
                report,
                source=table if isinstance(table, ranef.File) else data,
                anova=anova or 3,
                df=df,
                interval=interval,
                resamples=resamples,
                seed=seed,
            )


def sample(
    data: Data,
    formula: Formula,
    family: Annotated[str, Option(help=f"student, {FAMILIES} {LIFETIMES}.")] = "gaussian",
    link: Link = None,
    weights: Weights = None,
    dispersion: Dispersion = None,
    zero_inflation: ZeroInflation = None,
    levels: Levels = None,
    read: Reading = None,
    stack: Stack = None,
    prior: Annotated[
        list[str] | None,
        Option(metavar="NAME=PRIOR", help="Such as 'sd=exponential(1)'. May be repeated."),
    ] = None,
    prior_only: Annotated[bool, Option("--prior-only", help="Draw from the priors alone.")] = False,
    chains: int = 4,
    draws: Annotated[int, Option(help="How many each chain keeps.")] = 1000,
    warmup: Annotated[int | None, Option(help="The moves in which each chain adapts.")] = None,
    seed: Annotated[int | None, Option(help="Fixes the draws.")] = None,
    level: Level = 0.95,
    interval: Annotated[str, Option(help="equal-tailed or hdi.")] = "equal-tailed",
    scale: Scale = "link",
    loo: Annotated[bool, Option("--loo", help="Add leave-one-out cross-validation.")] = False,
    as_json: Json = False,
    save: Save = None,
    report: ReportTo = None,
) -> None:
    """Draw from a model's posterior and print its summary."""
    from ranef.inference.bayes import summaries

    with reporting() as shown:
        refuse_overwriting(save, data)
        check_report(report, data, save)
        require_choice("--scale", scale, SCALES)
        summaries.Interval(level, interval)  # refuses a wrong one before the work
        if loo and prior_only:
            raise ranef.RanefError("--loo needs a posterior, so it does not go with --prior-only.")
        model = ranef.sample(
            formula,
            table := source(data, read, stack),
            family,
            link=link,
            weights=weights,
            dispersion=dispersion,
            zero_inflation=zero_inflation,
            levels=dict(map(level_order, levels or [])),
            priors=named_priors(prior or []),
            prior_only=prior_only,
            chains=chains,
            draws=draws,
            warmup=warmup,
            seed=seed,
        )
        shown += model.notes * (not as_json)
        if save is not None:
            model.save(save)
        if not as_json:
            print(model.summary(level, interval, cast("Any", scale)), flush=True)
    with reporting():
        score = model.loo() if loo else None
        if as_json:
            found = {
                "nobs": model.nobs,
                "coefficients": records(model.coefficients(level, interval, cast("Any", scale))),
                "variances": records(model.variances(level, interval)),
            }
            found |= (
                {"loo": {"elpd": score.elpd, "se": score.se, "p_loo": score.p_loo}} if score else {}
            )
            print(json.dumps(found, indent=2))
        elif score:
            print(f"\nCross-validation\n  {score}")
        if report is not None:
            model.report(
                report,
                source=table if isinstance(table, ranef.File) else data,
                level=level,
                interval=interval,
            )


def fit_each(
    data: Data,
    formula: Annotated[
        str, Argument(help='"~ x + (1 | g)" with --outcome, or a full one with --by.')
    ],
    outcome: Annotated[
        list[str] | None,
        Option(help="A column, or one pattern such as 'gene*'. Columns may be repeated."),
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="A fit for each of its levels.")
    ] = None,
    family: FitFamily = "gaussian",
    link: Link = None,
    method: Method = None,
    weights: Weights = None,
    dispersion: Dispersion = None,
    zero_inflation: ZeroInflation = None,
    solver: Solver = "auto",
    levels: Levels = None,
    read: Reading = None,
    stack: Stack = None,
    level: Level = 0.95,
    as_json: Json = False,
    export: Export = None,
) -> None:
    """Fit many outcomes or subsets, and print their coefficients and q-values as CSV."""
    with reporting():
        refuse_overwriting(export, data)
        table = ranef.fit_each(
            formula,
            source(data, read, stack),
            family,
            outcomes=outcome[0] if outcome and len(outcome) == 1 else outcome or None,
            by=by,
            link=link,
            weights=weights,
            method=method,
            dispersion=dispersion,
            zero_inflation=zero_inflation,
            levels=dict(map(level_order, levels or [])),
            solver=solver,
            level=level,
        )
        print(json.dumps(records(table), indent=2) + "\n" if as_json else as_csv(table), end="")
        write(table, export)
        if not table["term"].count():
            raise ranef.RanefError("Every fit failed.")


def kaplan_meier(
    data: Data,
    formula: Annotated[str, Argument(help='In quotes, such as "Surv(time, event) ~ group".')],
    weights: Annotated[str | None, Option(metavar="COLUMN", help="Counts of the rows.")] = None,
    levels: Levels = None,
    read: Reading = None,
    stack: Stack = None,
    table: Annotated[bool, Option("--table", help="Print the curves instead, as CSV.")] = False,
    as_json: Json = False,
    plot: Annotated[Path | None, Option(help="Draw the curves, as .png, .svg or .pdf.")] = None,
) -> None:
    """Estimate a survival curve for each group, and print their medians and log-rank test."""
    with reporting() as shown:
        refuse_overwriting(plot, data)
        orders = dict(map(level_order, levels or []))
        curves = ranef.kaplan_meier(
            formula, source(data, read, stack), weights=weights, levels=orders
        )
        shown += curves.notes * (not (table or as_json))
        if plot is not None:
            save_picture(curves.plot, plot)
        if as_json:
            tables = {"table": curves.table(), "medians": curves.medians()}
            tables |= {"logrank": curves.logrank()} if len(tables["medians"]) > 1 else {}
            rows = {name: records(own) for name, own in tables.items()}
            print(json.dumps({"nobs": curves.nobs, **rows}, indent=2))
        else:
            print(as_csv(curves.table()) if table else f"{curves}\n", end="")


def examples() -> None:
    """List the bundled examples."""
    for name in datasets.names():
        print(f"{name}: {datasets.describe(name)}")
