"""Stack a wide table, with a column for each occasion, into one with a row for each."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ranef.errors import DataError, RanefError, listing
from ranef.runtime.memory import require_memory
from ranef.table.files.layout import NUMBER

PATTERN = re.compile(r"([^{}]*)\{([^{}:]+)(?::([^{}]+))?\}([^{}]*)")


def stacked(wide: pd.DataFrame, patterns: Mapping[str, str]) -> pd.DataFrame:
    """`patterns` maps each new column to its old ones, as in {"score": "T.{trial}"}."""
    found = {name: _matches(list(wide.columns), pattern) for name, pattern in patterns.items()}
    (key, first), *others = found.values()
    if any(own != key or columns.keys() != first.keys() for own, columns in others):
        seen = "; ".join(f"{own} is {listing(list(columns))}" for own, columns in found.values())
        raise DataError(f"The stacked columns must cover the same occasions, but {seen}.")
    kept = wide.drop(columns=[old for _, columns in found.values() for old in columns.values()])
    if taken := [name for name in found if name == key] + [n for n in (key, *found) if n in kept]:
        raise DataError(f"Stacking would make two columns named {taken[0]!r}. Use another name.")
    require_memory(3.0 * len(wide) * len(first) * (kept.shape[1] + 2), "stacking", "Keep fewer.")
    rows, occasions = np.indices((len(wide), len(first))).reshape(2, -1)
    long = kept.iloc[rows].reset_index(drop=True)
    long[key] = _occasions(list(first))[occasions]
    for name, (_, columns) in found.items():
        values = pd.concat([wide[columns[label]] for label in first], ignore_index=True)
        if values.dtype != "category" and "category" in list(wide[list(columns.values())].dtypes):
            raise DataError(
                f"The columns of {name!r} do not all have the same value labels, one for each "
                "code. Make them alike."
            )
        long[name] = values.array[occasions * len(wide) + rows]
    return long


def _matches(names: list[str], pattern: str) -> tuple[str, dict[str, str]]:
    """The name in braces, and each of its values with that value's column."""
    if not (parts := PATTERN.fullmatch(pattern)) or not (parts[1] or parts[3] or parts[4]):
        raise RanefError(
            f"Cannot stack {pattern!r}. Put braces where the columns' names differ, as in "
            f"'T.{{trial}}', or list the values, as in '{{time:pre,post}}'."
        )
    before, key, listed, after = parts.groups()
    if listed:
        labels = [label.strip() for label in listed.split(",")]
    else:
        own = re.compile(f"{re.escape(before)}(.+){re.escape(after)}")
        labels = [found[1] for found in map(own.fullmatch, names) if found]
        labels = list(filter(NUMBER.fullmatch, labels)) or labels
    columns = {label: f"{before}{label}{after}" for label in labels}
    lost = [column for column in columns.values() if names.count(column) != 1]
    if lost or not columns:
        raise DataError(
            f"Cannot stack {pattern!r}: there is no single column {(lost or [pattern])[0]!r}. The "
            f"columns are {listing(names, 12)}."
        )
    return key.strip(), columns


def _occasions(labels: list[str]) -> Any:
    """Numbers if they all are, and otherwise categories in the columns' order."""
    numbers = pd.Index(pd.to_numeric(labels, errors="coerce"))
    return numbers if numbers.is_unique and not numbers.hasnans else pd.Categorical(labels, labels)
