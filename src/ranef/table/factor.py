"""Columns of labels: their codes, their spelling and their order."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from ranef.runtime.arrays import Codes, Floats, Integers

Kind = Literal["text", "category", "logical", "date", "number"]
"""Only a category's levels come in an order that the user chose. A number column is stored as
codes only where float64 would lose digits, as with long ids that have gaps."""


@dataclass(frozen=True, eq=False)
class Factor:
    """Row i has the value levels[codes[i]]."""

    codes: Codes
    levels: "pd.Index[Any]"
    kind: Kind

    @cached_property
    def labels(self) -> list[str]:
        """The levels as text. Made on demand: a fit never needs a million groups' labels."""
        return [spell(level) for level in self.levels.tolist()]

    @cached_property
    def values(self) -> Floats:
        """The levels as numbers, NaN where one does not read as a number."""
        return np.asarray(pd.to_numeric(self.labels, errors="coerce"), dtype=float)

    def keep(self, order: Integers) -> Self:
        """Keep the levels at these positions, in this order."""
        position = np.full(len(self.levels) + 1, -1, np.int32)
        position[order] = np.arange(order.size)
        return replace(self, codes=position[self.codes], levels=self.levels[order])

    def without_unused(self) -> Self:
        """Drop the levels that no row has. No code may be missing."""
        seen = np.bincount(self.codes, minlength=len(self.levels))
        return self if seen.all() else self.keep(np.flatnonzero(seen))

    def order(self, natural: bool = False) -> Integers:
        """Positions that sort the levels: by value if all are numbers, else alphabetically.

        `natural` also compares runs of digits by value, so that s2 comes before s10.
        """
        if self.kind == "category":
            return np.arange(len(self.levels))
        if self.kind != "text":
            return np.asarray(self.levels.argsort())
        key = _natural_key if natural else _alphabetical_key
        order = np.array(sorted(range(len(self.labels)), key=lambda i: key(self.labels[i])))
        numbers = self.values[order]
        return order if np.isnan(numbers).any() else order[np.argsort(numbers, kind="stable")]

    def positions_in(self, fitted: "Factor") -> Codes:
        """Where each of these levels stands among those of `fitted`, or -1.

        Labels decide. If either side holds numbers, 7 also finds a lone "007" or "7.0".
        """
        found = pd.Index(fitted.labels).get_indexer(pd.Index(self.labels))
        if (found < 0).any() and any(f.levels.dtype.kind in "iuf" for f in (self, fitted)):
            values = pd.Index(fitted.values)
            exact = np.flatnonzero(~values.duplicated(keep=False) & (np.abs(fitted.values) < 2**53))
            by_value = np.append(exact, -1)[values[exact].get_indexer(pd.Index(self.values))]
            found = np.where(found < 0, by_value, found)
        return found.astype(np.int32)


def spell(value: object) -> str:
    """A level as text, the same for 308, 308.0 and "308"."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def from_labels(codes: Codes, labels: Sequence[str], kind: Kind) -> Factor:
    """A factor in which levels with the same label have become one."""
    merged, levels = pd.factorize(np.array(labels, object))
    return Factor(np.append(merged, -1).astype(np.int32)[codes], pd.Index(levels), kind)


def _alphabetical_key(label: str) -> tuple[Any, ...]:
    return unicodedata.normalize("NFD", label).casefold(), label.swapcase()


def _natural_key(label: str) -> tuple[Any, ...]:
    padded = re.sub(r"[0-9]+", lambda digits: digits[0].zfill(24), label)
    return (*_alphabetical_key(padded), label)
