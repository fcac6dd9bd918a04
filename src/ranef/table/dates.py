"""Dates as people write them, and as numbers of days."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ranef.errors import DataError
from ranef.runtime.arrays import Floats

ORDERS = ("dmy", "mdy", "ymd")
ISO, ZONE = (
    "[0-9]{4}-[0-9]{2}-[0-9]{2}",
    r"(?<=:[0-9]{2})(\.[0-9]+)? ?(?:Z|[-+][0-9]{2}:?[0-9]{2})$",
)
CLOCK = r"(?:[ T]+(?P<clock>[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?(?: ?[AP]M)?))?"
NAMES = "january february march april may june july august september october november december"
MONTHS = [name[:3] for name in NAMES.split()]
MONTH = f"(?:{'|'.join([*NAMES.split(), 'sept', *MONTHS])})"
SHAPES = {
    "ymd": f"(?P<a>[0-9]{{4}})[-/.年] ?(?P<b>[0-9]{{1,2}}|{MONTH})[-/.月] ?(?P<c>[0-9]{{1,2}})日?",
    "dmy": f"(?P<a>[0-9]{{1,2}})[-/. ]*(?P<b>{MONTH})[-/., ]*(?P<c>[0-9]{{4}}|[0-9]{{2}})",
    "mdy": f"(?P<a>{MONTH})[-/. ]*(?P<b>[0-9]{{1,2}})[-/, ]+(?P<c>[0-9]{{4}}|[0-9]{{2}})",
    "": (
        "(?=.*/|.*[0-9]{4}|.{8})(?P<a>[0-9]{1,2})(?P<mark>[-/.])(?P<b>[0-9]{1,2})[-/.](?P<c>"
        "[0-9]{4}|[0-9]{2})"
    ),
}
"""By the order that each implies. Numbers alone imply none, and as short as 1.2.10 are a code."""
ANY_DATE = re.compile(
    "(" + "|".join(re.sub(r"\?P<\w+>", "?:", own) for own in SHAPES.values()) + ")" + CLOCK,
    re.IGNORECASE,
)
SAMPLE, MOSTLY = 200, 0.8
DAY, EPOCH = pd.Timedelta(days=1), pd.Timestamp("1970-01-01")


class DoubtfulDates(DataError):
    """Further dates of the column might have settled their order."""


def look_like_dates(labels: Sequence[str]) -> bool:
    some = labels[:SAMPLE]
    return (
        sum(bool(ANY_DATE.fullmatch(re.sub(ZONE, "", own.strip()))) for own in some)
        > MOSTLY * len(some) - 1e-9
        > 0
    )


def read_dates(name: str, labels: Sequence[str], order: str | None = None) -> pd.DatetimeIndex:
    """`order` is that of a day, month and year that are all numbers."""
    cells = _by_the_clock(labels)
    found = pd.to_datetime(
        cells.where(cells.str.match(ISO)), format="ISO8601", errors="coerce"
    ).astype("datetime64[us]")
    swappable = found.notna().any() and found.dt.day.max() <= 12
    for implied, shape in SHAPES.items():
        parts = (
            cells[found.isna()].str.extract(f"^{shape}{CLOCK}$", re.IGNORECASE).dropna(subset="a")
        )
        if len(parts) and swappable and not implied:
            raise DataError(
                f"{name!r} mixes dates such as {cells[cells.str.match(ISO)].iloc[0]!r} with text "
                f"such as {cells[parts.index[0]]!r}. "
                "A spreadsheet may have swapped the day and month of the former. Import the "
                "original again, with its order of dates."
            )
        if len(parts):
            found[parts.index] = _only_reading(
                name,
                cells,
                parts,
                [implied] if implied else [order] if order else list(_orders(parts)),
            )
    if found.hasnans:
        raise DataError(
            f"{name!r} holds dates, but {cells[found.isna()].iloc[0]!r} is not one. Correct it, "
            f"or write factor({name}) if they are categories."
        )
    return pd.DatetimeIndex(found)


def telling_dates(labels: Sequence[str]) -> list[str]:
    """A few of the labels, which rule out the same orders as all do."""
    if not look_like_dates(labels):
        return []
    cells = _by_the_clock(labels)
    parts = cells.str.extract(f"^{SHAPES['']}{CLOCK}$", re.IGNORECASE).dropna(subset="a")
    numbers = parts[["a", "b", "c"]].astype(int)
    rows = [*numbers.idxmax(), *numbers.idxmin()] if len(parts) else []
    return list(dict.fromkeys(cells[rows]))


def _by_the_clock(labels: Any) -> pd.Series[Any]:
    """Without time zones, so that each date stays the one that was written."""
    return pd.Series(labels, dtype=object).str.strip().str.replace(ZONE, r"\1", regex=True)


def _orders(parts: pd.DataFrame) -> Iterator[str]:
    """Nobody puts the month first in 03.04.2024."""
    long_years = bool((parts["c"].str.len() == 4).any())
    yield "dmy"
    yield from ["mdy"] * (not (long_years and (parts["mark"] == ".").all()))
    yield from ["ymd"] * (not long_years)


def _only_reading(
    name: str, cells: pd.Series[Any], parts: pd.DataFrame, orders: list[str]
) -> pd.Series[Any]:
    readings = sorted(
        (_reading(parts, order) for order in orders), key=lambda own: own.isna().sum()
    )
    for other in readings[1:]:
        if not other.hasnans and (differs := other != readings[0]).any():
            row: Any = differs.idxmax()
            raise DoubtfulDates(
                f"In {name!r}, {cells[row]!r} could be {readings[0][row]:%Y-%m-%d} or "
                f"{other[row]:%Y-%m-%d}. "
                "Write the dates as 2024-01-31, or when reading a file set dates to 'dmy', 'mdy' "
                "or 'ymd'. "
                f"If they are categories, write factor({name})."
            )
    return readings[0]


def _reading(parts: pd.DataFrame, order: str) -> pd.Series[Any]:
    """NaT where there is no such date. Years of two digits run from 1969 to 2068."""
    day, month, year = (parts["abc"[order.index(letter)]] for letter in "dmy")
    month = (
        month.str[:3]
        .str.lower()
        .map({own: str(n) for n, own in enumerate(MONTHS, 1)})
        .fillna(month)
    )
    years = year.astype(int)
    years = years.where(year.str.len() == 4, years + np.where(years < 69, 2000, 1900))
    clock = parts["clock"].fillna("").str.replace(",", ".")
    dates = pd.to_datetime(
        years.astype(str) + "-" + month + "-" + day, format="%Y-%m-%d", errors="coerce"
    )
    times = pd.to_datetime("1970-01-01 " + clock, format="mixed", errors="coerce")
    return (dates + (times - EPOCH)).astype("datetime64[us]")


def as_days(levels: pd.Index[Any]) -> tuple[Floats, bool]:
    """Dates as days since 1970, or durations in days; and whether they are dates.

    A saved model holds them as text. Times of day, and quarters, are NaN.
    """
    if levels.dtype.kind not in "mM":
        texts = levels.astype(str)
        levels = (
            pd.to_timedelta(texts, errors="coerce")
            if " day" in "".join(texts[:1])
            else pd.DatetimeIndex(
                pd.to_datetime(_by_the_clock(texts), format="ISO8601", errors="coerce")
            )
        )
    if isinstance(levels, pd.DatetimeIndex):
        return np.asarray((levels.tz_localize(None) - EPOCH) / DAY, float), True
    return np.asarray(pd.TimedeltaIndex(levels) / DAY, float), False


def date_text(days: float) -> str:
    return str((EPOCH + days * DAY).round("s")).removesuffix(" 00:00:00")
