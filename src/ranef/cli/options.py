"""The options that commands share, and how their text is read."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import ranef
from ranef import datasets
from ranef.errors import nearest, require_choice
from ranef.runtime.files import local_path, writable_path

Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]
Data = Annotated[
    str, Argument(help="A text, Excel, SPSS, Stata, SAS or Parquet file, or an example's name.")
]
Reading = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=VALUE",
        help="Set the file's sheet, header, separator, decimal, encoding, missing or dates.",
    ),
]
Stack = Annotated[
    list[str] | None,
    Option(metavar="NEW=PATTERN", help="Stack wide columns into rows, as in 'score=T.{trial}'."),
]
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
Save = Annotated[Path | None, Option(help="Save the model, for the commands that ask about one.")]
ReportTo = Annotated[
    Path | None, Option("--report", help="Write an explained report, as .html or .docx.")
]
Export = Annotated[
    Path | None, Option("--export", help="Write the table to a .md, .tex or .xlsx file too.")
]
By = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Apart for each level. May be repeated.")
]
At = Annotated[
    list[str] | None, Option(metavar="COLUMN=A,B", help="Values or levels to use. May be repeated.")
]
Level = Annotated[float, Option(help="The intervals' coverage.")]
Saved = Annotated[Path, Argument(help="A file that --save wrote.")]
Df = Annotated[str | None, Option(help="For a fit: satterthwaite, kenward-roger or asymptotic.")]
Interval = Annotated[str | None, Option(help="For a posterior: equal-tailed or hdi.")]
Resamples = Annotated[int, Option(help="How many responses the bootstrap simulates.")]
Seed = Annotated[int, Option(help="Fixes the simulations.")]
FAMILIES = "gaussian, binomial, poisson, negbinomial, gamma, beta or ordinal."
LIFETIMES = "For times to an event: weibull, exponential, lognormal, loglogistic"
READING = ["sheet", "header", "separator", "decimal", "encoding", "missing", "dates"]
SCALES = ["link", "ratio", "hazard", "hazard_ratio"]
GROUPS: dict[str, Any] = {"own": True, "typical": False, "average": "average"}


def source(name: str, read: list[str] | None, stack: list[str] | None) -> object:
    """A file wins over an example of the same name."""
    from ranef.table.files.file import File

    found = os.path.isfile(name) or (os.path.isdir(name) and name not in datasets.names())  # noqa: PTH112, PTH113 (Path's raises for a long name)
    if not found and name in datasets.names():
        if read or stack:
            raise ranef.RanefError(f"--read and --stack are for files, and {name!r} is an example.")
        return datasets.load(name)
    if not found and name.isidentifier():
        hint = nearest(name, datasets.names()) or " `ranef examples` lists the examples."
        raise ranef.RanefError(f"There is no file or example named {name!r}.{hint}")
    options: dict[str, Any] = {}
    for key, value in (pair("--read", text, "sheet=Wave1") for text in read or []):
        require_choice("The name after --read", key, READING)
        options[key] = {
            "header": int(value) if value.isdecimal() else value,
            "separator": {"tab": "\t", "space": " "}.get(value, value),
            "missing": value.split(","),
        }.get(key, value)
    patterns = dict(pair("--stack", text, "'score=T.{trial}'") for text in stack or [])
    return File(name, **options, stack=patterns)


def pair(option: str, text: str, example: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not (name.strip() and separator):
        raise ranef.RanefError(f"{option} cannot be {text!r}. Write it as {example}.")
    return name.strip(), value


def listed(option: str, text: str) -> tuple[str, list[str]]:
    """From NAME=A,B,C."""
    import csv

    name, separator, values = text.partition("=")
    if not (separator and values):
        raise ranef.RanefError(f"{option} cannot be {text!r}. Write it as name=a,b,c.")
    return name, next(csv.reader([values], skipinitialspace=True))


def stated_values(texts: list[str] | None) -> dict[str, list[str]]:
    return dict(listed("--at", text) for text in texts or [])


def level_order(text: str) -> tuple[str, list[str]]:
    return listed("--levels", text)


def numbers(option: str, text: str | None) -> list[Any] | None:
    try:
        values = None if text is None else [float(own) for own in text.split(",")]
    except ValueError:
        raise ranef.RanefError(
            f"{option} cannot be {text!r}. Give numbers, parted by commas."
        ) from None
    return values and [int(own) if own.is_integer() else own for own in values]


def named_priors(texts: list[str]) -> dict[str, str]:
    priors = {}
    for text in texts:
        name, separator, prior = text.rpartition("=")
        if not separator:
            raise ranef.RanefError(f"--prior cannot be {text!r}. Write it as 'sd=exponential(1)'.")
        if name.strip() in priors:
            raise ranef.RanefError(f"--prior names {name.strip()!r} twice. Keep one.")
        priors[name.strip()] = prior
    return priors


def check_report(target: Path | None, *others: str | Path | None) -> None:
    """Before the work."""
    from ranef.report.formats import REPORTS, suffix_among

    if target is not None:
        suffix_among(target, list(REPORTS))
        refuse_overwriting(target, *filter(None, others))


def refuse_overwriting(target: Path | None, *inputs: str | Path) -> None:
    if target is None:
        return
    path = writable_path(target)
    for source in inputs:
        with suppress(OSError):
            if local_path(source).resolve() == path or local_path(source).samefile(path):
                raise ranef.RanefError(
                    f"{str(target)!r} is an input or another output. Write to another file."
                )
