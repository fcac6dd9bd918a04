"""The commands that write a saved model's plots, report and table."""

from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

import ranef
from ranef.cli.options import (
    At,
    Df,
    Export,
    Level,
    Reading,
    Saved,
    Scale,
    Stack,
    check_report,
    pair,
    refuse_overwriting,
    source,
    stated_values,
)
from ranef.cli.output import reporting, save_picture, show


def plot(
    model: Saved,
    kind: Annotated[
        str,
        Argument(
            help=(
                "coefficients, effects, groups, curves, pooling, densities, means, survival, "
                "residuals, qq, predictive_check, prior_check, trace, ranks, comparison or "
                "diagram."
            )
        ),
    ],
    output: Annotated[Path, Argument(help="A .png, .svg or .pdf file.")],
    x: Annotated[
        str | None, Option("--x", metavar="COLUMN", help="The predictor along the axis.")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="A series for each of its levels.")
    ] = None,
    at: At = None,
    group: Annotated[str | None, Option(help="The grouping to show.")] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A level, term or parameter to show. May be repeated."),
    ] = None,
    scale: Annotated[
        str | None, Option(help="For coefficients: link, ratio, hazard or hazard_ratio.")
    ] = None,
    total: Annotated[
        bool, Option("--total", help="For effects: each group's own coefficient.")
    ] = False,
    what: Annotated[
        str | None, Option("--show", help="For densities: observation or mean.")
    ] = None,
    against: Annotated[
        list[Path] | None, Option(help="For comparison: another model. May be repeated.")
    ] = None,
    label: Annotated[
        list[str] | None, Option(metavar="NAME=WORDS", help="What to call a name. May be repeated.")
    ] = None,
    level: Level = 0.95,
) -> None:
    """Draw a plot of a model."""
    with reporting():
        refuse_overwriting(output, model, *against or [])
        chosen = {"coefficients": "terms", "trace": "parameters", "ranks": "parameters"}.get(
            kind, "levels"
        )
        options: dict[str, Any] = {
            "x": x,
            "by": by,
            "group": group,
            chosen: only,
            "scale": scale,
            "show": what,
            "total": total,
            "at": stated_values(at),
        }
        options["against"] = [ranef.load(own) for own in against or []]
        labels = dict(pair("--label", text, "'bmi=Body mass index'") for text in label or [])
        given = {name: own for name, own in options.items() if own}
        save_picture(
            lambda: ranef.load(model).plot(kind, level=level, labels=labels, **given), output
        )


def report(
    model: Saved,
    output: Annotated[Path, Argument(help="A .html or .docx file.")],
    title: str | None = None,
    data: Annotated[
        str | None, Option(help="The file or example that the report's script should read.")
    ] = None,
    read: Reading = None,
    stack: Stack = None,
    df: Df = None,
    interval: Annotated[
        str | None, Option(help="wald, profile or bootstrap; for a posterior, equal-tailed or hdi.")
    ] = None,
) -> None:
    """Write an explained report of a model."""
    with reporting():
        check_report(output, model, data)
        loaded, table = ranef.load(model), data and source(data, read, stack)
        if df and not isinstance(loaded, ranef.Fit):
            raise ranef.RanefError("--df is for a fit, and this model is a posterior.")
        options: dict[str, Any] = {
            name: own for name, own in {"df": df, "interval": interval}.items() if own
        }
        loaded.report(
            output, title=title, source=table if isinstance(table, ranef.File) else data, **options
        )


def table(
    models: Annotated[list[Path], Argument(help="One or more saved models.")],
    name: Annotated[list[str] | None, Option(help="A heading for each model, in order.")] = None,
    scale: Scale = "link",
    what: Annotated[str, Option("--show", help="error or interval.")] = "error",
    export: Export = None,
) -> None:
    """Print models side by side."""
    with reporting():
        refuse_overwriting(export, *models)
        show(
            ranef.side_by_side(
                *map(ranef.load, models), names=name, scale=cast("Any", scale), show=what
            ),
            False,
            export,
        )
