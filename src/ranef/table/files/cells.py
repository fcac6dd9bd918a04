"""Turn a column of written cells into numbers, dates, true and false, or labels."""

import re
from collections.abc import Collection
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from ranef.errors import DataError, listing, warn
from ranef.table.dates import ISO, SAMPLE, look_like_dates, read_dates

type Cells = pd.Series[Any]

MISSING = ("NA", "N/A", "NaN", "nan", "#N/A")
EXCEL_ERROR = "#(n/a|(null|div/0|value|num|ref)!|name[?])"
NO_NUMBER = f"(?i:[-.?\u2013\u2014]|--|n/?a|n[.]a[.]|nan|null|missing|{EXCEL_ERROR})"
"""Missing too, in a column of numbers."""
AS_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
"""Full-width characters, the minus sign, and narrow or unbreakable spaces."""
AS_ASCII |= str.maketrans("\u2212\xa0\u2009\u202f", "-   ")
OTHER_MARK = {".": ",", ",": "."}


def _number(decimal: str) -> str:
    point, marks = re.escape(decimal), f"[{OTHER_MARK[decimal]} '\u2019]"
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({marks}[0-9]{{3}})+)"
    return f"[-+]?(({whole}({point}[0-9]*)?|{point}[0-9]+)([eE][-+]?[0-9]+)?|[iI]nf(inity)?)"


class Style(NamedTuple):
    """How a file writes its values."""

    decimals: str
    """The marks that it may use."""
    missing: Collection[str] | None
    stated: bool
    """Whether the user chose the mark."""
    dates: str | None


def find_decimals(head: pd.DataFrame, separator: str | None) -> str:
    """What the first rows settle, as 1,5 does and 1,500 does not. A point comes first if likely."""
    cells = pd.Series(head.to_numpy().ravel(), dtype="str")
    point, comma = (cells.str.fullmatch(_number(mark)) for mark in ".,")
    points, commas = (point & ~comma).any(), (comma & ~point).any()
    if points != commas:
        return "." if points else ".," if separator == "," else ","  # 1,2 may be a list there
    return ",." if separator == ";" else ".,"


def typed(name: str, cells: Cells, style: Style, label: bool | None) -> Cells:
    """A `label` keeps its spelling. With None, it is one if numbers would merge repeated ids."""
    values = _masked(cells, style)
    numbers = None if label else _without_codes(_numbers(name, values, style), style)
    if numbers is not None and (label is not None or not _are_ids(name, values, numbers)):
        return numbers
    found = pd.Series(values.unique()).dropna()
    if not label and found.str.lower().isin(["true", "false"]).all():
        flags = values.str.lower().map({"true": True, "false": False})
        return flags.astype("boolean" if values.hasnans else bool)
    if not label and look_like_dates(found[:SAMPLE].tolist()):
        values = values.mask(values.str.fullmatch(NO_NUMBER))
        found = pd.Series(values.unique()).dropna()
        # Without a stated order they may be labels, so a model takes them as they are written.
        if style.dates or label is None or found.str.match(ISO).all():
            with suppress(DataError) if style.dates is None else nullcontext():
                return values.map(pd.Series(read_dates(name, found.tolist(), style.dates), found))
    if style.missing is None:
        _warn_of_lost_level(name, cells, found)
    if not found.str.isascii().all():
        values = values.map(
            dict(zip(found, found.str.normalize("NFC").str.replace("\xa0", " "), strict=True))
        )
    return values


def plain_numbers(cells: Cells, style: Style) -> Cells | None:
    """As `typed` would read each of many columns, if no cell needs its column to be understood."""
    values = _masked(cells, style)
    if style.decimals == ",":
        if values.str.contains(".", regex=False).any():
            return None
        values = values.str.replace(",", ".")
    elif style.decimals[0] != ".":
        return None
    return _without_codes(_cast(values), style)


def _without_codes(numbers: Cells | None, style: Style) -> Cells | None:
    if numbers is None or not style.missing:
        return numbers
    codes = pd.to_numeric([own.replace(",", ".") for own in style.missing], errors="coerce")
    return numbers.mask(numbers.isin(codes))  # -99 is also -99.0


def _masked(cells: Cells, style: Style) -> Cells:
    gaps = cells.isin(["", *(MISSING if style.missing is None else style.missing)])
    return cells.mask(gaps) if gaps.any() else cells


def _are_ids(name: str, values: Cells, numbers: Cells) -> bool:
    """Whether two spellings would become one number. Fractions must also repeat, as ids do."""
    if values[:10_000].nunique() > (9_000 if numbers.dtype.kind == "f" else 9_999):
        return False
    spellings = values[numbers.notna()].drop_duplicates()
    spellings = spellings[spellings.str.fullmatch("[0-9.,eE]+")]
    spellings = spellings.str.replace("[.,]0$", "", regex=True).drop_duplicates()
    alike = spellings[numbers[spellings.index].duplicated(keep=False)]
    fractions = alike.str.contains("[.,eE]").any()
    if alike.empty or (fractions and 2 * len(spellings) > len(values)):
        return False
    if fractions:
        warn(
            f"{name!r} is kept as text, since as numbers {listing(alike.tolist())} would not all "
            "differ. If it is a measurement, convert it, or give the model the file's path."
        )
    return True


def _numbers(name: str, values: Cells, style: Style) -> Cells | None:
    """None unless every cell is a number or missing."""
    decimals, head = style.decimals, values[:100].dropna()
    if not (head.str.contains("[0-9\uff10-\uff19]|[iI]nf") | head.str.fullmatch(NO_NUMBER)).all():
        return None
    if decimals[0] == "." and (plain := _cast(values)) is not None:
        return plain
    if not values.dropna().str.isascii().all():
        values = values.str.translate(AS_ASCII)
    values = values.mask(values.str.fullmatch(NO_NUMBER))
    if not (written := values.dropna()).size:
        return None
    marks = [mark for mark in ".," if written.str.fullmatch(_number(mark)).all()]
    marked = written[written.str.contains("[.,]")]
    if style.stated or not (decimals == "," and marked.size and "." in marked.iloc[0]):
        marks = [mark for mark in marks if mark in decimals] or marks
    if len(marks) > 1 and marked.size and (decimals[0] == "," or "," in marked.iloc[0]):
        raise DataError(
            f"In {name!r}, {marked.iloc[0]!r} could have a decimal mark or a mark of thousands. "
            "Set decimal to '.' or ','."
        )
    if not marks:
        return None
    digits = values.str.replace(f"[{OTHER_MARK[marks[0]]} '\u2019+]", "", regex=True)
    return _cast(digits.str.replace(",", "."))


def _cast(values: Cells) -> Cells | None:
    """Whole numbers keep every digit, beside gaps too."""
    array = pa.array(values)
    with suppress(pa.ArrowInvalid):
        floats: Cells = array.cast(pa.float64()).to_pandas()
        if not floats.hasnans or floats.abs().max() > 2**53:
            with suppress(pa.ArrowInvalid):
                array[:100].cast(pa.int64())  # failing early is far quicker
                whole: Cells = array.cast(pa.int64()).to_pandas(integer_object_nulls=True)
                return whole
        return floats
    return None


def _warn_of_lost_level(name: str, cells: Cells, labels: Cells) -> None:
    """NA may be a level if its neighbours look like it, or if gaps are written another way."""
    if (cells == "NA").any() and (labels.str.fullmatch("[A-Z]{2}").any() or (cells == "").any()):
        warn(
            f"'NA' in {name!r} was read as missing, beside levels such as "
            f"{listing(labels.tolist()[:3])}. If it is a level too, set missing to the spellings "
            "that do mean a gap."
        )
