"""One column of any frame library, as numbers or a factor."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ranef.errors import DataError, listing
from ranef.runtime.arrays import Floats, Integers, Mask
from ranef.table.dates import SAMPLE, look_like_dates, read_dates
from ranef.table.factor import Factor, Kind, from_labels, spell

Column = Factor | NDArray[Any]
"""Numbers are float64, with NaN for a gap, or int64."""

_OBJECT_KINDS: dict[str, Kind] = {
    "boolean": "logical",
    "date": "date",
    "datetime": "date",
    "datetime64": "date",
    "integer": "number",
    "period": "date",
    "string": "text",
    "time": "date",
    "timedelta": "date",
    "timedelta64": "date",
}
_REAL_OBJECTS = ("decimal", "floating", "mixed-integer-float", "empty")


def from_series(name: str, series: pd.Series[Any]) -> Column:
    """Copy a column, so that later edits to the user's table cannot reach the model."""
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = series.array.codes.astype(np.int32)
        if dtype.categories.dtype == object:
            return from_labels(codes, [spell(level) for level in dtype.categories], "category")
        return Factor(codes, dtype.categories, "category")
    if dtype.kind == "f":
        return series.to_numpy(float, copy=True)
    if isinstance(dtype, np.dtype) and dtype.kind in "iu" and dtype != np.uint64:
        return series.to_numpy(np.int64, copy=True)
    if dtype.kind == "c":
        raise DataError(f"The column {name!r} holds complex numbers. Use real ones.")
    return _from_objects(name, series)


def _from_objects(name: str, series: pd.Series[Any]) -> Column:
    try:
        found, levels = pd.factorize(series)
    except TypeError, NotImplementedError:
        raise DataError(
            f"The column {name!r} has lists or other containers in its cells. "
            "Give each cell one number or label."
        ) from None
    codes, content = found.astype(np.int32), pd.api.types.infer_dtype(levels)
    if content in _REAL_OBJECTS:
        return np.append(levels.to_numpy(float), np.nan)[codes]
    if content in _OBJECT_KINDS:
        plain = levels if content == "string" else pd.Index(levels.tolist())
        return Factor(codes, plain, _OBJECT_KINDS[content])
    return from_labels(codes, [spell(level) for level in levels], "text")


def gaps(column: Column) -> Mask:
    """Which rows are missing."""
    return column.codes < 0 if isinstance(column, Factor) else np.isnan(column)


def with_gaps(column: Column) -> Column:
    """Numbers, in the form that can keep their gaps. Text is left to be refused."""
    if isinstance(column, Factor) and not np.isnan(column.values).any():
        return np.append(column.values, np.nan)[column.codes]
    return column


def zeros(column: Column) -> Mask:
    """Which rows are 0 or false."""
    if not isinstance(column, Factor):
        return np.asarray(column == 0)
    zero = (
        column.levels == 0 if column.kind in ("number", "logical") else [False] * len(column.levels)
    )
    return np.append(zero, False)[column.codes]


def take(column: Column, rows: Mask | Integers) -> Column:
    return replace(column, codes=column.codes[rows]) if isinstance(column, Factor) else column[rows]


def as_factor(column: Column) -> Factor:
    """Read a column as labels, whatever it holds."""
    if isinstance(column, Factor):
        return column
    codes, levels = pd.factorize(column)
    if levels.dtype.kind == "f" and np.any(levels % 1):  # 3 * 0.1 is the level 0.3
        merged, levels = pd.factorize(np.array([float(f"{level:.15g}") for level in levels]))
        codes = np.append(merged, -1)[codes]
    return Factor(codes.astype(np.int32), pd.Index(levels), "number")


def sorted_levels(column: Column) -> Factor:
    """As labels, with just the levels in use, in the order that tables list them."""
    factor = as_factor(column).without_unused()
    return factor.keep(factor.order())


def as_numbers(column: Column) -> Floats:
    """Dates count from 1970."""
    if not isinstance(column, Factor):
        return np.asarray(column, float)
    return np.append(column.days[0] if column.kind == "date" else column.values, np.nan)[
        column.codes
    ]


def with_dates(name: str, column: Column, beside: Sequence[str] = ()) -> Column:
    """Text that is dates, as dates. They are written in the same order as those `beside` them."""
    if not (isinstance(column, Factor) and _written_dates(column)):
        return column
    merged, levels = pd.factorize(read_dates(name, [*column.labels, *beside])[: len(column.levels)])
    return Factor(np.append(merged, -1).astype(np.int32)[column.codes], levels, "date")


def in_date_order(name: str, column: Column) -> Column:
    """Text that is dates keeps its spelling, as categories from the earliest on."""
    with suppress(DataError):
        if isinstance(column, Factor) and _written_dates(column):
            order = read_dates(name, column.labels).argsort(kind="stable")
            return replace(column.keep(order), kind="category")
    return column


def _written_dates(factor: Factor) -> bool:
    return factor.kind == "text" and look_like_dates(factor.levels[:SAMPLE].tolist())


def with_levels(name: str, column: Column, levels: Sequence[object]) -> Factor:
    """Give a column the user's order of levels."""
    labels = [spell(level) for level in levels]
    if len(set(labels)) < len(labels):
        raise DataError(f"levels for {name!r} lists a level twice: {listing(labels)}.")
    factor = as_factor(column)
    ordered = Factor(factor.codes[:0], pd.Index(labels), "category")
    position = factor.positions_in(ordered)
    present = np.unique(factor.codes[factor.codes >= 0])
    if unlisted := [factor.labels[code] for code in present[position[present] < 0]]:
        raise DataError(
            f"levels for {name!r} leaves out {listing(unlisted)}. "
            "List every level, or remove those rows."
        )
    return replace(ordered, codes=np.append(position, np.int32(-1))[factor.codes])
