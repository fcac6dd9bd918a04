"""What the page shows of a table: each column's type, gaps and histogram, and the first rows."""

from typing import Any

import numpy as np
import pandas as pd

from ranef.formula.tokens import quoted
from ranef.table.columns import (
    Column,
    as_numbers,
    from_series,
    gaps,
    sorted_levels,
    take,
)
from ranef.table.dates import date_text
from ranef.table.factor import Factor, spell

ROWS, BINS, MOST_LEVELS, MOST_SHOWN, LONGEST = 6, 14, 200, 40, 80


def describe(table: pd.DataFrame) -> dict[str, Any]:
    head = table.iloc[:ROWS, :MOST_SHOWN].to_numpy(object)
    return {
        "rows": len(table),
        "columns": [_column(str(name), values) for name, values in table.items()],
        "head": [[_cell(own) for own in row] for row in head],
    }


def _cell(value: object) -> str:
    if pd.isna(value) is True:
        return ""
    return f"{value:.10g}" if isinstance(value, float) else spell(value)[:LONGEST]


def _column(name: str, values: pd.Series[Any]) -> dict[str, Any]:
    column = from_series(name, values)
    missing = gaps(column)
    column = take(column, ~missing)
    about = {
        "name": name,
        "term": quoted(name),
        "missing": int(missing.sum()),
        "present": int((~missing).sum()),
    }
    if missing.all():
        return about | {"type": "empty", "distinct": 0, "bars": []}
    if isinstance(column, Factor) and not (
        column.measures and np.isfinite(as_numbers(column)).all()
    ):
        return about | _labels(column)
    return about | _numbers(column)


def _labels(column: Factor) -> dict[str, Any]:
    few = len(column.levels) <= MOST_LEVELS
    factor = sorted_levels(column) if few else column.without_unused()
    return {
        "type": "logical" if column.kind == "logical" else "category",
        "ordered": column.kind == "category",
        "distinct": len(factor.levels),
        "levels": factor.labels if few else None,
        "bars": np.bincount(factor.codes)[:BINS].tolist(),
    }


def _numbers(column: Column) -> dict[str, Any]:
    """It shows the least, the median, the greatest, and a middling value that occurs."""
    values, dated = (
        as_numbers(column),
        isinstance(column, Factor) and column.kind == "date" and column.days[1],
    )
    values = np.sort(values[known]) if (known := np.isfinite(values)).any() else np.zeros(1)
    distinct, low, high = 1 + np.count_nonzero(values[1:] != values[:-1]), values[0], values[-1]
    below, above = values[[(values.size - 1) // 2, values.size // 2]]
    shares = np.linspace(0, 1, min(int(distinct), BINS) + 1)[1:-1]
    ends = values.searchsorted(low * (1 - shares) + high * shares)
    return {
        "type": "date" if dated else "number",
        "distinct": int(distinct),
        "levels": sorted_levels(column).labels if distinct <= MOST_LEVELS else None,
        "whole": np.array_equal(values, np.rint(values)),
        "low": float(low),
        "high": float(high),
        "shown": [
            date_text(own) if dated else f"{own:.6g}"
            for own in (low, below / 2 + above / 2, high, below)
        ],
        "bars": np.diff(ends, prepend=0, append=values.size).tolist(),
    }
