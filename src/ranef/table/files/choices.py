"""The rows that a user keeps of a file, and the types that they give its columns."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ranef.errors import DataError, listing
from ranef.runtime.arrays import Mask
from ranef.table.columns import as_numbers, from_series, with_dates
from ranef.table.dates import as_days, read_dates
from ranef.table.factor import Factor, spell

TYPES = ("number", "category")
SIGNS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def retyped(name: str, values: pd.Series[Any], kind: str) -> pd.Series[Any]:
    """Text is categories already, in no chosen order."""
    if kind == "category":
        return values if values.dtype == "str" else values.astype("category")
    if not isinstance(column := from_series(name, values), Factor) or column.kind == "number":
        return values
    if column.kind == "logical":
        return values.astype("Float64")
    numbers = as_numbers(column)
    if column.kind == "date" or (words := np.isnan(numbers) & (column.codes >= 0)).any():
        row = 0 if column.kind == "date" else int(words.argmax())
        raise DataError(
            f"{name!r} cannot be numbers, since row {row + 1:,} is {spell(values.iloc[row])!r}. "
            "Correct that cell, or list it as missing."
        )
    return pd.Series(numbers, name=name)


def meets(name: str, values: pd.Series[Any], sign: str, value: object) -> Mask:
    """A missing value meets only !=."""
    column = from_series(name, values)
    if sign not in ("==", "!="):
        column = with_dates(name, column)
    if (
        isinstance(column, Factor)
        and not column.measures
        and not (column.kind == "category" and np.isfinite(column.values).all())
    ):
        if spell(value) not in column.labels:
            raise DataError(
                f"{name!r} is never {value!r}. Give one of {listing(column.labels, 12)}."
            )
        if sign not in ("==", "!=") and column.kind != "category":
            raise DataError(
                f"The levels of {name!r} have no order, so a row can only have one or not."
            )
        places = np.where(column.codes < 0, np.nan, column.codes)
        return np.asarray(SIGNS[sign](places, column.labels.index(spell(value))))
    if isinstance(column, Factor) and column.kind == "date":
        number = as_days(read_dates(name, [spell(value)]))[0][0]
    elif np.isnan(number := pd.to_numeric(spell(value), errors="coerce")):
        raise DataError(f"{name!r} holds numbers, so it cannot be compared with {value!r}.")
    return np.asarray(SIGNS[sign](as_numbers(column), number))
