"""A file, what the user says about it, and its columns."""

import csv
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from ranef.errors import DataError, RanefError, require_choice
from ranef.runtime.files import Location, local_path
from ranef.runtime.memory import require_memory
from ranef.table.dates import ORDERS
from ranef.table.factor import spell
from ranef.table.files import labelled, text, workbooks
from ranef.table.files.cells import Style, find_decimals, typed
from ranef.table.files.layout import HEAD
from ranef.table.files.stacking import stacked

MAX_BYTES = 4 * 10**9
PARQUET_SUFFIXES = (".parquet", ".pq")


class Contents(NamedTuple):
    table: Any
    """A pandas frame, or an Arrow table."""
    style: Style | None = None
    """If its text columns are cells that have yet to be read."""

    def column(self, place: int, label: bool | None) -> Any:
        if not isinstance(self.table, pd.DataFrame):
            return self.table.column(place)
        cells = self.table.iloc[:, place]
        if self.style is None or cells.dtype != "str":
            return cells
        return typed(str(cells.name), cells, self.style, label)

    def frame(self) -> pd.DataFrame:
        table: pd.DataFrame = self.table
        if not isinstance(table, pd.DataFrame):
            return self.table.to_pandas(integer_object_nulls=True)
        columns = {place: self.column(place, None) for place in range(table.shape[1])}
        return pd.DataFrame(columns).set_axis(table.columns, axis=1)


@dataclass(frozen=True)
class File:
    """A file with the options of `ranef.read`, to give to a model in place of a plain path."""

    path: Location
    sheet: str | None = None
    header: int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: Sequence[object] | None = None
    stack: Mapping[str, str] | None = None
    dates: str | None = None

    def __post_init__(self) -> None:
        require_choice("decimal", self.decimal or ".", [".", ","])
        require_choice("dates", self.dates or "dmy", ORDERS)
        separator, stack = self.separator, self.stack or {}
        demands = {
            "sheet": (isinstance(self.sheet, str), "a sheet's name"),
            "header": (type(self.header) is int and self.header > 0, "a line's number, from 1"),
            "separator": (
                isinstance(separator, str)
                and len(separator.encode()) == 1
                and separator not in '"\r\n',
                "one character, such as ';'",
            ),
            "encoding": (isinstance(self.encoding, str), "a name, such as 'gbk'"),
            "missing": (isinstance(self.missing, list | tuple), "a list, such as ['NA', -99]"),
            "stack": (
                isinstance(stack, Mapping) and _all_text([*stack, *stack.values()]),
                "a dict, such as {'score': 'T.{trial}'}",
            ),
        }
        for name, (met, wanted) in demands.items():
            if not met and (value := getattr(self, name)) is not None:
                raise RanefError(f"{name} cannot be {value!r}. Give {wanted}.")

    def open(self) -> Contents:
        try:
            contents = self._read()
        except DataError as error:
            raise DataError(f"Cannot read {str(self.path)!r}. {error}") from None
        except (OSError, ValueError, LookupError, csv.Error, zipfile.BadZipFile) as error:
            reason = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
            raise DataError(
                f"Cannot read {str(self.path)!r}: {reason}. Give a text, Excel, SPSS, Stata, SAS "
                "or Parquet file, with its usual suffix."
            ) from None
        if not self.stack:
            return contents
        wide = contents.table if contents.style else contents.frame()
        return contents._replace(table=stacked(wide, self.stack))

    def _read(self) -> Contents:
        path = local_path(self.path)
        suffix = path.suffix.lower()
        if (size := path.stat().st_size) > MAX_BYTES:
            raise DataError("It is over 4 GB. Read the columns that you need into a data frame.")
        if suffix in PARQUET_SUFFIXES:
            from pyarrow import parquet

            self._refuse_all_but()
            with path.open("rb") as stream:
                return Contents(parquet.ParquetFile(stream).read())
        require_memory(size, "its cells", "Keep fewer columns, or save it as Parquet.")
        if suffix in labelled.READERS:
            self._refuse_all_but("encoding")
            return Contents(labelled.labelled_frame(path, self.encoding))
        if suffix in workbooks.SUFFIXES:
            self._refuse_all_but("sheet", "header", "decimal", "missing", "dates")
            mark, decimals = self.decimal or ".", ".,"
            cells = workbooks.sheet_cells(path.read_bytes(), self.sheet, self.header, mark)
        else:
            self._refuse_all_but("header", "separator", "decimal", "encoding", "missing", "dates")
            written = text.decoded(path.read_bytes(), self.encoding)
            separator = self.separator or text.find_separator(written, suffix != ".csv")
            cells = text.text_cells(written, separator, self.header)
            decimals = find_decimals(cells[:HEAD], separator)
        missing = None if self.missing is None else list(map(spell, self.missing))
        return Contents(
            cells, Style(self.decimal or decimals, missing, self.decimal is not None, self.dates)
        )

    def _refuse_all_but(self, *useful: str) -> None:
        for name, value in vars(self).items():
            if value is not None and name not in ("path", "stack", *useful):
                raise DataError(f"{name} has no meaning for this kind of file. Leave it out.")


def _all_text(values: Iterable[object]) -> bool:
    return all(isinstance(value, str) for value in values)
