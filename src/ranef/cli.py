"""The command line. It calls the public API, and holds no statistics."""

import io
import json
import math
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer
from typer import Argument, Option

import ranef
from ranef import datasets
from ranef.errors import nearest, require_choice
from ranef.runtime.files import local_path, replacing, writable_path
from ranef.runtime.text import printable

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]
Data = Annotated[str, Argument(help="A CSV or Parquet file, or an example's name.")]
Levels = Annotated[
    list[str] | None,
    Option(metavar="COLUMN=A,B,C", help="A column's levels, baseline first. May be repeated."),
]
Formula = Annotated[str, Argument(help='In quotes, such as "y ~ x + (1 | group)".')]
Link = Annotated[str | None, Option(help="Another link than the family's usual one.")]
Weights = Annotated[
    str | None, Option(metavar="COLUMN", help="Precisions, trials of proportions, or case weights.")
]
Dispersion = Annotated[
    str | None, Option(metavar="FORMULA", help='For log sigma or log shape, such as "~ sex".')
]
ZeroInflation = Annotated[
    str | None, Option(metavar="FORMULA", help='For extra zeros in counts, such as "~ 1".')
]
Scale = Annotated[str, Option(help="link, ratio, or for a Weibull model hazard or hazard_ratio.")]
Save = Annotated[
    Path | None, Option(help="Save the model, for `ranef predict` and `ranef compare`.")
]
Level = Annotated[float, Option(help="The intervals' coverage.")]
FAMILIES = "gaussian, binomial, poisson, negbinomial, gamma, beta or ordinal."
LIFETIMES = "For times to an event: weibull, exponential, lognormal, loglogistic"
SCALES = ["link", "ratio", "hazard", "hazard_ratio"]
GROUPS: dict[str, Any] = {"own": True, "typical": False, "average": "average"}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ranef {ranef.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Multilevel (mixed-effects) models from an lme4-style formula.

    Try: ranef fit sleepstudy "Reaction ~ Days + (Days | Subject)"
    """
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")


@app.command()
def fit(
    data: Data,
    formula: Formula,
    family: Annotated[str, Option(help=f"{FAMILIES} {LIFETIMES}, or cox.")] = "gaussian",
    link: Link = None,
    method: Annotated[
        str | None, Option(help="REML (the default for linear models) or ML.")
    ] = None,
    weights: Weights = None,
    quadrature: Annotated[
        str, Option(metavar="auto|N", help="Points of adaptive quadrature; 1 is Laplace.")
    ] = "auto",
    dispersion: Dispersion = None,
    zero_inflation: ZeroInflation = None,
    levels: Levels = None,
    anova: Annotated[
        int | None, Option(metavar="2|3", help="Add a test of each term, of this type.")
    ] = None,
    scale: Scale = "link",
    as_json: Json = False,
    save: Save = None,
) -> None:
    """Fit a model and print it."""
    with _reporting(quiet=not as_json):
        _refuse_overwriting(save, data)
        require_choice("--anova", 3 if anova is None else anova, [2, 3])
        require_choice("--scale", scale, SCALES)
        options: dict[str, Any] = {
            "link": link,
            "method": method,
            "weights": weights,
            "quadrature": int(quadrature) if quadrature.isdecimal() else quadrature,
            "dispersion": dispersion,
            "zero_inflation": zero_inflation,
            "levels": dict(map(_level_order, levels or [])),
        }
        model, chosen = ranef.fit(formula, _source(data), family, **options), cast("Any", scale)
        if save is not None:
            model.save(save)
        if as_json:
            tables = {
                "coefficients": model.coefficients(scale=chosen),
                "variances": model.variances(),
            }
            tables |= {"anova": model.anova(anova)} if anova else {}
            rows = {name: _records(table) for name, table in tables.items()}
            print(json.dumps({"nobs": model.nobs, "loglik": model.loglik, **rows}, indent=2))
        else:
            print(model.summary(anova, chosen))


@app.command()
def sample(
    data: Data,
    formula: Formula,
    family: Annotated[str, Option(help=f"student, {FAMILIES} {LIFETIMES}.")] = "gaussian",
    link: Link = None,
    weights: Weights = None,
    dispersion: Dispersion = None,
    zero_inflation: ZeroInflation = None,
    levels: Levels = None,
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
) -> None:
    """Draw from a model's posterior and print its summary."""
    from ranef.inference.bayes.summaries import Interval

    with _reporting(quiet=not as_json):
        _refuse_overwriting(save, data)
        require_choice("--scale", scale, SCALES)
        Interval(level, interval)  # refuses a wrong one before the work
        if loo and prior_only:
            raise ranef.RanefError("--loo needs a posterior, so it does not go with --prior-only.")
        model = ranef.sample(
            formula,
            _source(data),
            family,
            link=link,
            weights=weights,
            dispersion=dispersion,
            zero_inflation=zero_inflation,
            levels=dict(map(_level_order, levels or [])),
            priors=_named_priors(prior or []),
            prior_only=prior_only,
            chains=chains,
            draws=draws,
            warmup=warmup,
            seed=seed,
        )
        if save is not None:
            model.save(save)
        if not as_json:
            print(model.summary(level, interval, cast("Any", scale)), flush=True)
    with _reporting(quiet=False):
        score = model.loo() if loo else None
        if as_json:
            found = {
                "nobs": model.nobs,
                "coefficients": _records(model.coefficients(level, interval, cast("Any", scale))),
                "variances": _records(model.variances(level, interval)),
            }
            found |= (
                {"loo": {"elpd": score.elpd, "se": score.se, "p_loo": score.p_loo}} if score else {}
            )
            print(json.dumps(found, indent=2))
        elif score:
            print(f"\nCross-validation\n  {score}")


@app.command()
def compare(
    models: Annotated[list[Path], Argument(help="Two or more saved fits, or saved posteriors.")],
    as_json: Json = False,
) -> None:
    """Compare fits by likelihood, or posteriors by leave-one-out cross-validation."""
    with _reporting(quiet=False):
        table = ranef.compare(*map(ranef.load, models))
        if as_json:
            print(json.dumps(_records(table), indent=2))
        else:
            table = table.assign(model=table["model"].map(printable))
            print(table.to_string(index=False, na_rep="-", float_format="{:.6g}".format))


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A file that --save wrote.")],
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
    interval: Annotated[str | None, Option(help="For a posterior: equal-tailed or hdi.")] = None,
    output: Annotated[Path | None, Option(help="Write to this file instead.")] = None,
) -> None:
    """Print a prediction for each row of a table, as CSV."""
    with _reporting(quiet=False):
        _refuse_overwriting(output, model, new)
        require_choice("--groups", groups, GROUPS)
        if times is not None and kind != "mean":
            raise ranef.RanefError("--times gives survival curves, so it does not go with --kind.")
        loaded, rows = ranef.load(model), _source(new)
        if interval is not None and isinstance(loaded, ranef.Fit):
            raise ranef.RanefError("--interval is for a posterior, and this model is a fit.")
        options: dict[str, Any] = {} if interval is None else {"interval": interval}
        if times is None:
            table = loaded.predict(rows, kind, GROUPS[groups], level, **options)
        else:
            table = loaded.survival(rows, times.split(","), GROUPS[groups], level, **options)
        text = json.dumps(_records(table), indent=2) + "\n" if as_json else _csv(table)
        if output is None:
            sys.stdout.write(text)
        else:
            with replacing(output) as stream:
                stream.write(text.encode())


@app.command()
def kaplan_meier(
    data: Data,
    formula: Annotated[str, Argument(help='In quotes, such as "Surv(time, event) ~ group".')],
    weights: Annotated[str | None, Option(metavar="COLUMN", help="Counts of the rows.")] = None,
    levels: Levels = None,
    table: Annotated[bool, Option("--table", help="Print the curves instead, as CSV.")] = False,
    as_json: Json = False,
) -> None:
    """Estimate a survival curve for each group, and print their medians and log-rank test."""
    with _reporting(quiet=not (table or as_json)):
        orders = dict(map(_level_order, levels or []))
        curves = ranef.kaplan_meier(formula, _source(data), weights=weights, levels=orders)
        if as_json:
            tables = {"table": curves.table(), "medians": curves.medians()}
            tables |= {"logrank": curves.logrank()} if len(tables["medians"]) > 1 else {}
            rows = {name: _records(own) for name, own in tables.items()}
            print(json.dumps({"nobs": curves.nobs, **rows}, indent=2))
        else:
            print(_csv(curves.table()) if table else f"{curves}\n", end="")


@app.command()
def examples() -> None:
    """List the bundled examples."""
    for name in datasets.names():
        print(f"{name}: {datasets.describe(name)}")


@contextmanager
def _reporting(quiet: bool) -> Iterator[None]:
    """Show errors as messages, and warnings too unless the output itself has them."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore" if quiet else "always", ranef.RanefWarning)
        try:
            yield
        except ranef.RanefError as error:
            _tell("Error", error)
            raise typer.Exit(1) from None
    for warning in caught:
        _tell("Warning", warning.message)


def _tell(kind: str, message: object) -> None:
    print(f"{kind}:", "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)


def _source(name: str) -> object:
    """A file wins over an example of the same name."""
    if os.path.isfile(name):  # noqa: PTH113 (Path's raises for a long name)
        return name
    if name in datasets.names():
        return datasets.load(name)
    if name.isidentifier():
        hint = nearest(name, datasets.names()) or " `ranef examples` lists the examples."
        raise ranef.RanefError(f"There is no file or example named {name!r}.{hint}")
    return name


def _level_order(text: str) -> tuple[str, list[str]]:
    import csv

    name, separator, labels = text.partition("=")
    if not (separator and labels):
        raise ranef.RanefError(f"--levels cannot be {text!r}. Write it as dose=low,medium,high.")
    return name, next(csv.reader([labels], skipinitialspace=True))


def _named_priors(texts: list[str]) -> dict[str, str]:
    priors = {}
    for text in texts:
        name, separator, prior = text.rpartition("=")
        if not separator:
            raise ranef.RanefError(f"--prior cannot be {text!r}. Write it as 'sd=exponential(1)'.")
        if name.strip() in priors:
            raise ranef.RanefError(f"--prior names {name.strip()!r} twice. Keep one.")
        priors[name.strip()] = prior
    return priors


def _refuse_overwriting(target: Path | None, *inputs: str | Path) -> None:
    if target is None:
        return
    path = writable_path(target)
    for source in inputs:
        with suppress(OSError):
            if local_path(source).samefile(path):
                raise ranef.RanefError(f"{str(target)!r} is an input. Write to another file.")


def _csv(table: "pd.DataFrame") -> str:
    """A spreadsheet would run a label that starts like a formula, unless a quote leads it."""
    active = re.compile(r"^(?![-+]?[0-9.]+$)(?=[-+=@\t\r])")
    labels = {
        n: [active.sub("'", s) for s in table[n]] for n in ("category", "group") if n in table
    }
    return table.assign(**labels).to_csv(index=False, na_rep="NA", lineterminator="\n")


def _records(table: "pd.DataFrame") -> list[dict[Any, Any]]:
    """Rows for JSON, which has no NaN."""
    return [
        {
            key: None if isinstance(v, float) and not math.isfinite(v) else v
            for key, v in row.items()
        }
        for row in table.to_dict("records")
    ]
