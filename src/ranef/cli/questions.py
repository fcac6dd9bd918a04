"""The commands that ask about a saved model."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import ranef
from ranef.cli.options import (
    GROUPS,
    At,
    By,
    Data,
    Df,
    Export,
    Interval,
    Json,
    Level,
    Reading,
    Resamples,
    Saved,
    Seed,
    Stack,
    listed,
    numbers,
    refuse_overwriting,
    source,
    stated_values,
)
from ranef.cli.output import as_csv, records, reporting, show, write
from ranef.errors import require_choice
from ranef.runtime.files import replacing

Factors = Annotated[list[str], Argument(help="One or more of the model's predictors.")]


def predict(
    model: Saved,
    new: Data,
    kind: Annotated[
        str,
        Option(
            help="mean, link or observation. Some families have probability, median, scale or risk."
        ),
    ] = "mean",
    times: Annotated[
        str | None, Option(metavar="T1,T2", help="Give a survival model's curve at these times.")
    ] = None,
    groups: Annotated[
        str, Option(help="own effects, the typical group's, or the average over groups.")
    ] = "own",
    level: Level = 0.95,
    as_json: Json = False,
    interval: Interval = None,
    output: Annotated[Path | None, Option(help="Write to this file instead.")] = None,
    read: Reading = None,
    stack: Stack = None,
) -> None:
    """Print a prediction for each row of a table, as CSV."""
    with reporting():
        refuse_overwriting(output, model, new)
        require_choice("--groups", groups, GROUPS)
        if times is not None and kind != "mean":
            raise ranef.RanefError("--times gives survival curves, so it does not go with --kind.")
        loaded, rows = ranef.load(model), source(new, read, stack)
        if interval is not None and isinstance(loaded, ranef.Fit):
            raise ranef.RanefError("--interval is for a posterior, and this model is a fit.")
        options: dict[str, Any] = {} if interval is None else {"interval": interval}
        if times is None:
            table = loaded.predict(rows, kind, GROUPS[groups], level, **options)
        else:
            table = loaded.survival(rows, times.split(","), GROUPS[groups], level, **options)
        text = json.dumps(records(table), indent=2) + "\n" if as_json else as_csv(table)
        if output is None:
            sys.stdout.write(text)
        else:
            with replacing(output) as stream:
                stream.write(text.encode())


def compare(
    models: Annotated[list[Path], Argument(help="Two or more saved fits, or saved posteriors.")],
    bootstrap: Annotated[
        int, Option(help="For fits: add p-values from this many simulations.")
    ] = 0,
    seed: Seed = 0,
    as_json: Json = False,
    export: Export = None,
) -> None:
    """Compare fits by likelihood, or posteriors by leave-one-out cross-validation."""
    with reporting():
        refuse_overwriting(export, *models)
        show(
            ranef.compare(*map(ranef.load, models), bootstrap=bootstrap, seed=seed), as_json, export
        )


def means(
    model: Saved,
    factors: Factors,
    by: By = None,
    at: At = None,
    scale: Annotated[str, Option(help="response or link.")] = "response",
    level: Level = 0.95,
    df: Df = None,
    interval: Interval = None,
    as_json: Json = False,
    export: Export = None,
) -> None:
    """Print estimated marginal means."""
    with reporting():
        refuse_overwriting(export, model)
        show(
            ranef.load(model).means(
                factors, by, stated_values(at), scale=scale, level=level, df=df, interval=interval
            ),
            as_json,
            export,
        )


def contrasts(
    model: Saved,
    factors: Factors,
    by: By = None,
    at: At = None,
    adjust: Annotated[str | None, Option(help="tukey, holm, bonferroni or none.")] = None,
    control: Annotated[
        str | None, Option(metavar="LEVEL", help="Compare the others with it.")
    ] = None,
    custom: Annotated[
        list[str] | None,
        Option(metavar="NAME=1,-1,0", help="A weight for each level. May be repeated."),
    ] = None,
    slope: Annotated[str | None, Option(metavar="COLUMN", help="Compare its slopes.")] = None,
    scale: Annotated[str, Option(help="link or ratio.")] = "link",
    standardise: Annotated[bool, Option("--standardise", help="Add effect sizes.")] = False,
    level: Level = 0.95,
    df: Df = None,
    interval: Interval = None,
    as_json: Json = False,
    export: Export = None,
) -> None:
    """Compare the marginal means of a factor's levels."""
    with reporting():
        refuse_overwriting(export, model)
        table = ranef.load(model).contrasts(
            factors,
            by,
            adjust,
            at=stated_values(at),
            control=control,
            custom=dict(listed("--custom", text) for text in custom) if custom else None,
            slope=slope,
            scale=scale,
            standardise=standardise,
            level=level,
            df=df,
            interval=interval,
        )
        show(table, as_json, export)


def slopes(
    model: Saved,
    covariate: Annotated[str, Argument(help="A numeric predictor.")],
    by: By = None,
    at: At = None,
    level: Level = 0.95,
    df: Df = None,
    interval: Interval = None,
    as_json: Json = False,
    export: Export = None,
) -> None:
    """Print a covariate's simple slopes."""
    with reporting():
        refuse_overwriting(export, model)
        show(
            ranef.load(model).slopes(
                covariate, by, stated_values(at), level=level, df=df, interval=interval
            ),
            as_json,
            export,
        )


def hypothesis(
    model: Saved,
    statements: Annotated[list[str], Argument(help='In quotes, such as "a - 2*b = 0" or "a > b".')],
    joint: Annotated[bool, Option("--joint", help="For a fit: one test of them all.")] = False,
    level: Level = 0.95,
    df: Df = None,
    interval: Interval = None,
    as_json: Json = False,
    export: Export = None,
) -> None:
    """Test linear hypotheses, or give their posterior probabilities."""
    with reporting():
        refuse_overwriting(export, model)
        if isinstance(loaded := ranef.load(model), ranef.Fit):
            require_choice("For a fit, --interval", interval, [None, "wald"])
            show(loaded.hypothesis(statements, joint, level=level, df=df), as_json, export)
        elif joint or df:
            raise ranef.RanefError("--joint and --df are for a fit, and this model is a posterior.")
        else:
            show(loaded.hypothesis(statements, level=level, interval=interval), as_json, export)


def group_tests(
    model: Saved,
    bootstrap: Annotated[int, Option(help="Add p-values from this many simulations.")] = 0,
    seed: Seed = 0,
    as_json: Json = False,
    export: Export = None,
) -> None:
    """Test each group term of a fit."""
    with reporting():
        refuse_overwriting(export, model)
        show(_fit(model).group_tests(bootstrap, seed), as_json, export)


def icc(
    model: Saved,
    level: Level = 0.95,
    resamples: Resamples = 1000,
    seed: Seed = 0,
    as_json: Json = False,
    export: Export = None,
) -> None:
    """Print each grouping's share of the variance, with an interval."""
    with reporting():
        refuse_overwriting(export, model)
        if isinstance(loaded := ranef.load(model), ranef.Fit):
            show(loaded.icc_by_level(level, resamples=resamples, seed=seed), as_json, export)
        else:
            show(loaded.icc_by_level(level), as_json, export)


def check(model: Saved, as_json: Json = False, export: Export = None) -> None:
    """Check a model's assumptions."""
    from ranef.report.document import Document, Section

    with reporting():
        refuse_overwriting(export, model)
        table = ranef.load(model).check()
        rows = table[["check", "ok", "advice"]].itertuples(index=False)
        if as_json:
            show(table, as_json, export)
        else:
            write(table, export)
            print(
                Document(
                    [
                        Section(f"{name}: {'ok' if ok else 'CHECK'}", lines=[advice])
                        for name, ok, advice in rows
                    ]
                )
            )


def explain(model: Saved) -> None:
    """Print the worked steps of a linear fit."""
    with reporting():
        print(_fit(model).explain())


def power(
    model: Saved,
    term: Annotated[str, Argument(help="The coefficient or fixed term to test.")],
    groups: Annotated[str | None, Option(metavar="N1,N2", help="Numbers of groups.")] = None,
    effects: Annotated[
        str | None, Option(metavar="B1,B2", help="Values of the coefficient.")
    ] = None,
    group: Annotated[str | None, Option(help="The grouping whose number varies.")] = None,
    simulations: int = 500,
    alpha: float = 0.05,
    df: Df = None,
    seed: Seed = 0,
    as_json: Json = False,
    export: Export = None,
) -> None:
    """Estimate power by simulating studies from a fit."""
    with reporting():
        refuse_overwriting(export, model)
        sizes = numbers("--groups", groups), numbers("--effects", effects)
        table = ranef.power(
            _fit(model),
            term,
            *sizes,
            group=group,
            simulations=simulations,
            alpha=alpha,
            df=df or "satterthwaite",
            seed=seed,
        )
        show(table, as_json, export)


def _fit(path: Path) -> ranef.Fit:
    if not isinstance(model := ranef.load(path), ranef.Fit):
        raise ranef.RanefError(f"{str(path)!r} is a posterior, and this command needs a fit.")
    return model
