"""The cells of a spreadsheet."""

import datetime
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pandas as pd

from ranef.errors import DataError, listing
from ranef.table.factor import spell
from ranef.table.files.layout import HEAD, find_header, labelled_cells

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_UNPACKED = 10**9


@contextmanager
def _opened(content: bytes) -> Iterator[Any]:
    from python_calamine import CalamineError, CalamineWorkbook

    if zipfile.is_zipfile(stream := io.BytesIO(content)):
        with zipfile.ZipFile(stream) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
                raise DataError("It unpacks to over 1 GB. Save the sheet as CSV.")
    try:
        yield CalamineWorkbook.from_filelike(io.BytesIO(content))
    except CalamineError as error:
        raise ValueError(error) from None


def sheet_names(content: bytes) -> list[str]:
    with _opened(content) as book:
        return list(book.sheet_names)


def sheet_cells(
    content: bytes, sheet: str | None, header: int | None, decimal: str
) -> pd.DataFrame:
    """Without a name, the first visible sheet that has two rows and two columns."""
    from python_calamine import SheetVisibleEnum

    with _opened(content) as book:
        load = partial(book.get_sheet_by_name, load_merged_cells=False)
        if sheet is None:
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            tables = (own for own in map(load, shown) if min(own.height, own.width) > 1)
            chosen = next(tables, None) or load(book.sheet_names[0])
        elif sheet in book.sheet_names:
            chosen = load(sheet)
        else:
            raise DataError(f"It has no sheet {sheet!r}. It has {listing(book.sheet_names, 12)}.")
        rows = [
            [_written(cell, decimal) for cell in row]
            for row in chosen.to_python(skip_empty_area=False)
        ]
    place = find_header(rows[: (header or 0) + HEAD], header)
    body = pd.DataFrame(rows[place + 1 :], columns=range(len(rows[place])), dtype="str")
    return labelled_cells(rows[place], body)


def _written(value: object, decimal: str) -> str:
    if isinstance(value, float):
        return spell(value).replace(".", decimal)
    return spell(pd.Timestamp(value) if isinstance(value, datetime.date) else value)
