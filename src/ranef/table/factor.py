"""Columns of labels: their codes, their spelling and their order."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from ranef.runtime.arrays import Codes, Floats, Integers, Mask
from ranef.runtime.jit import kernel
from ranef.table.dates import as_days

Kind = Literal["text", "category", "logical", "date", "number"]
"""Only a category's levels come in an order that the user chose. A number column is stored as
codes only where float64 would lose digits, as with long ids that have gaps."""

_DIGITS = re.compile(r"([0-9]+)")
_NUMBER = re.compile(r"[-+]?[0-9]*\.?[0-9]+")


@dataclass(frozen=True, eq=False)
class Factor:
    """Row i has the value levels[codes[i]]."""

    codes: Codes
    levels: pd.Index[Any]
    kind: Kind

    @cached_property
    def labels(self) -> list[str]:
        """The levels as text. Made on demand: a fit never needs a million groups' labels."""
        levels = self.levels.tolist()
        return levels if self.levels.dtype == "str" else list(map(spell, levels))

    @property
    def holds_text(self) -> bool:
        return self.levels.inferred_type == "string"

    @cached_property
    def by_label(self) -> pd.Index[Any]:
        index: pd.Index[Any] = pd.Index(np.array(self.labels, object), dtype=object)
        return index

    @cached_property
    def values(self) -> Floats:
        """The levels as numbers, NaN where one does not read as a number."""
        return np.asarray(pd.to_numeric(self.labels, errors="coerce"), dtype=float)

    @cached_property
    def days(self) -> tuple[Floats, bool]:
        """For the kind "date": `as_days` of the levels."""
        return as_days(self.levels)

    @property
    def measures(self) -> bool:
        """Whether a model reads the levels as numbers."""
        return self.kind in ("number", "date")

    def keep(self, order: Integers) -> Self:
        """Keep the levels at these positions, in this order."""
        position = np.full(len(self.levels) + 1, -1, np.int32)
        position[order] = np.arange(order.size)
        return replace(self, codes=position[self.codes], levels=self.levels[order])

    def without_unused(self) -> Self:
        """Drop the levels that no row has. No code may be missing."""
        seen = np.zeros(len(self.levels), bool)
        _mark(self.codes, seen)
        return self if seen.all() else self.keep(np.flatnonzero(seen))

    def order(self, natural: bool = False) -> Integers:
        """Positions that sort the levels: by value if all are numbers, else alphabetically.

        `natural` also compares runs of digits by value, so that s2 comes before s10.
        """
        if self.kind == "category":
            return np.arange(len(self.levels))
        if self.kind != "text":
            return np.asarray(self.levels.argsort())
        keys = list(map(natural_key if natural else _alphabetical_key, self.labels))
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64)
        if not all(map(_NUMBER.fullmatch, self.labels)):
            return order
        return order[np.argsort(self.values[order], kind="stable")]

    def positions_in(self, fitted: Factor) -> Codes:
        """Where each of these levels stands among those of `fitted`, or -1.

        Labels decide, though "7.0" is "7" and "TRUE" is "True" where no other level is. If either
        side holds numbers, 7 also finds a lone "007".
        """
        if self.levels.dtype.kind == fitted.levels.dtype.kind == "i":  # they need no spelling
            return fitted.levels.get_indexer(self.levels).astype(np.int32)
        found = fitted.by_label.get_indexer(self.by_label)
        if (lost := np.flatnonzero(found < 0)).size:
            plain = pd.Index(np.array(list(map(_plain, fitted.labels)), object))
            lone = np.flatnonzero(~plain.duplicated(keep=False))
            wanted = pd.Index(np.array([_plain(self.labels[i]) for i in lost], object))
            found[lost] = np.append(lone, -1)[plain[lone].get_indexer(wanted)]
        if (found < 0).any() and any(f.levels.dtype.kind in "iuf" for f in (self, fitted)):
            values = pd.Index(fitted.values)
            exact = np.flatnonzero(~values.duplicated(keep=False) & (np.abs(fitted.values) < 2**53))
            by_value = np.append(exact, -1)[values[exact].get_indexer(pd.Index(self.values))]
            found = np.where(found < 0, by_value, found)
        return found.astype(np.int32)


@kernel
def _mark(codes: Codes, seen: Mask) -> None:
    for code in codes:
        seen[code] = True


def examples(codes: Codes | Integers) -> Integers:
    """A row for each code."""
    rows = np.zeros(codes.max() + 1, np.int64)
    rows[codes] = np.arange(codes.size)
    return rows


def spell(value: object) -> str:
    """A level as text, the same for 308, 308.0 and "308"."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def loosely(text: str) -> str:
    """Without what a reader would overlook: case, spacing and the width of letters."""
    return unicodedata.normalize("NFKC", " ".join(text.split())).casefold()


def spelled_among(name: str, names: Collection[str]) -> str:
    """A file's own spelling of a column's name, which may be in another letter case."""
    if name in names:
        return name
    alike = [own for own in names if loosely(own) == loosely(name)]
    return alike[0] if len(alike) == 1 else name


def from_labels(codes: Codes, labels: Sequence[str], kind: Kind) -> Factor:
    """A factor in which levels with the same label have become one."""
    merged, levels = pd.factorize(np.array(labels, object))
    return Factor(np.append(merged, -1).astype(np.int32)[codes], pd.Index(levels), kind)


def _plain(label: str) -> str:
    """One spelling for what programs write in several ways."""
    if label.endswith(".0") and label[:-2].removeprefix("-").isdigit():
        return label[:-2]
    return label.capitalize() if label in ("TRUE", "FALSE", "true", "false") else label


def _alphabetical_key(label: str) -> str:
    return f"{unicodedata.normalize('NFD', label).casefold()}\0{label.swapcase()}"


def natural_key(label: str) -> str:
    pieces = _DIGITS.split(label)
    pieces[1::2] = [digits.zfill(24) for digits in pieces[1::2]]
    return f"{_alphabetical_key(''.join(pieces))}\0{label}"
