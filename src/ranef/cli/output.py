"""Print tables, warnings and errors."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

import ranef
from ranef.errors import heard
from ranef.runtime.files import replacing
from ranef.runtime.text import printable

if TYPE_CHECKING:
    import pandas as pd


@contextmanager
def reporting() -> Iterator[list[str]]:
    """Show errors and warnings as messages. Add to the list those that the output itself has."""
    shown: list[str] = []
    with heard(silently=True) as said:
        try:
            yield shown
        except ranef.RanefError as error:
            failure: Exception | None = error
        else:
            failure = None
    for message in dict.fromkeys(own for own in said if own not in shown):
        _tell("Warning", message)
    if failure is not None:
        _tell("Error", failure)
        raise typer.Exit(1)


def _tell(kind: str, message: object) -> None:
    print(f"{kind}:", "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)


def write(table: pd.DataFrame, path: Path | None) -> None:
    if path is not None:
        ranef.export(table, path)


def show(table: pd.DataFrame, as_json: bool, export: Path | None) -> None:
    from ranef.report.document import Document, Section, grid_of

    write(table, export)
    print(
        json.dumps(records(table), indent=2)
        if as_json
        else repr(Document([Section("", grid_of(table))])).lstrip("\n")
    )


def save_picture(draw: Callable[[], Any], path: Path) -> None:
    from ranef.report.formats import suffix_among

    suffix = suffix_among(path, [".png", ".svg", ".pdf"])
    picture = draw()
    with replacing(path) as stream:
        picture.savefig(stream, format=suffix[1:])


def as_csv(table: pd.DataFrame) -> str:
    """A spreadsheet would run a label that starts like a formula, unless a quote leads it."""
    active = re.compile(r"^(?![-+]?[0-9.]+$)(?=[-+=@\t\r])")
    texts = [name for name, kind in table.dtypes.items() if kind.kind == "O"]
    labels = {
        str(n): table[n].map(lambda own: active.sub("'", str(own)), na_action="ignore")
        for n in texts
    }
    return (
        table.assign(**labels)
        .rename(columns=lambda name: active.sub("'", name))
        .to_csv(index=False, na_rep="NA", lineterminator="\n")
    )


def records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """Rows for JSON, which has no NaN."""
    return [
        {
            key: None if isinstance(v, float) and not math.isfinite(v) else v
            for key, v in row.items()
        }
        for row in table.to_dict("records")
    ]
