"""A file, what the user says about it, and its columns."""

import csv
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ranef.errors import DataError, RanefError, nearest, require_choice
from ranef.runtime.arrays import Floats
from ranef.runtime.files import Location, local_path
from ranef.runtime.memory import require_memory
from ranef.table.dates import ORDERS
from ranef.table.factor import spell
from ranef.table.files import labelled, text, workbooks
from ranef.table.files.cells import Style, find_decimals, plain_numbers, typed
from ranef.table.files.choices import SIGNS, TYPES, meets, retyped
from ranef.table.files.folder import PARQUET_SUFFIXES, Dataset, open_dataset
from ranef.table.files.layout import HEAD
from ranef.table.files.stacking import stacked

MAX_BYTES = 4 * 10**9
LARGE_BYTES = 10**7
"""A larger Parquet file is read by the column, and can be streamed."""


class Contents(NamedTuple):
    table: Any
    """A pandas frame, or an Arrow table."""
    style: Style | None = None
    """If its text columns are cells that have yet to be read."""
    types: Mapping[str, str] = {}

    def column(self, place: int, label: bool | None) -> Any:
        if not isinstance(self.table, pd.DataFrame):
            return self.table.column(place)
        cells = self.table.iloc[:, place]
        name, kind = str(cells.name), self.types.get(str(cells.name))
        if self.style is not None and cells.dtype == "str":
            cells = typed(
                name,
                cells,
                self.style,
                {"number": False, "category": None}[kind] if kind else label,
            )
        return retyped(name, cells, kind) if kind else cells

    def numbers(self, places: Sequence[int]) -> Floats | None:
        """A row for each of these columns, in one step. None unless all hold plain numbers."""
        if self.style is None or self.types:
            return None
        cells = self.table.iloc[:, list(places)]
        if set(map(str, cells.dtypes)) != {"str"}:
            return None
        found = plain_numbers(
            pd.concat([own for _, own in cells.items()], ignore_index=True), self.style
        )
        return None if found is None else np.array(found.astype(float)).reshape(len(places), -1)

    def frame(self) -> pd.DataFrame:
        table: pd.DataFrame = self.table
        if not isinstance(table, pd.DataFrame):
            table = self.table.to_pandas(integer_object_nulls=True)
            names = enumerate(table.index.names)
            named = [place for place, own in names if own is not None and own not in table]
            return table.reset_index(named, allow_duplicates=True)
        columns = {place: self.column(place, None) for place in range(table.shape[1])}
        return pd.DataFrame(columns, copy=False).set_axis(table.columns, axis=1)

    def place(self, name: str) -> int:
        names = list(map(str, self.table.columns))
        if name not in names:
            raise DataError(f"The data has no column {name!r}.{nearest(name, names)}")
        return names.index(name)

    def where(self, name: str, sign: str, value: object) -> Contents:
        try:
            values = self.column(self.place(name), None)
        except DataError:  # this may be the condition that leaves out a stray word
            values = self._replace(types={}).column(self.place(name), None)
        return self._replace(
            table=self.table[meets(name, values, sign, value)].reset_index(drop=True)
        )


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
    types: Mapping[str, str] | None = None
    keep: Sequence[tuple[str, str, object]] | None = None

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
            "types": (
                isinstance(self.types, Mapping)
                and all(own in TYPES for own in self.types.values()),
                "a dict of 'number' or 'category', such as {'dose': 'category'}",
            ),
            "keep": (
                isinstance(self.keep, list | tuple) and all(map(_is_condition, self.keep)),
                "a list of conditions, such as [('age', '>=', 18)]",
            ),
            "stack": (
                isinstance(stack, Mapping) and _all_text([*stack, *stack.values()]),
                "a dict, such as {'score': 'T.{trial}'}",
            ),
        }
        for name, (met, wanted) in demands.items():
            if not met and (value := getattr(self, name)) is not None:
                raise RanefError(f"{name} cannot be {value!r}. Give {wanted}.")

    def sheets(self) -> list[str]:
        """A workbook's. Other files have none."""
        if (path := local_path(self.path)).suffix.lower() not in workbooks.SUFFIXES:
            return []
        with self._explaining():
            return workbooks.sheet_names(path.read_bytes())

    def dataset(self) -> Dataset | None:
        """If it is a folder or a large Parquet file, which no option changes."""
        path = local_path(self.path)
        if any(value for name, value in vars(self).items() if name != "path"):
            return None
        with self._explaining():
            large = path.suffix.lower() in PARQUET_SUFFIXES and path.stat().st_size > LARGE_BYTES
            return open_dataset(path) if large or path.is_dir() else None

    def open(self) -> Contents:
        with self._explaining():
            contents = self._read()
        if not (self.stack or self.keep or self.types):
            return contents
        table = contents.table if contents.style else contents.frame()
        contents = Contents(
            stacked(table, self.stack) if self.stack else table, contents.style, self.types or {}
        )
        for name in contents.types:
            contents.place(name)
        for condition in self.keep or ():
            contents = contents.where(*condition)
        return contents

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            raise DataError(f"Cannot read {str(self.path)!r}. {error}") from None
        except (OSError, ValueError, LookupError, csv.Error, zipfile.BadZipFile) as error:
            reason = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
            raise DataError(
                f"Cannot read {str(self.path)!r}: {reason}. Give a text, Excel, SPSS, Stata, SAS "
                "or Parquet file, with its usual suffix."
            ) from None

    def _read(self) -> Contents:
        path = local_path(self.path)
        suffix = path.suffix.lower()
        if path.is_dir():
            self._refuse_all_but()
            return Contents(open_dataset(path).read())
        if (size := path.stat().st_size) > MAX_BYTES:
            raise DataError(
                "It is over 4 GB. Save it as Parquet, or give polars' scan_csv() of it."
            )
        if suffix in PARQUET_SUFFIXES:
            from pyarrow import parquet

            self._refuse_all_but()
            with path.open("rb") as stream:
                return Contents(parquet.ParquetFile(stream).read())
        require_memory(size, "its cells", "Keep fewer columns, or save it as Parquet.")
        if suffix in labelled.READERS:
            self._refuse_all_but("encoding")
            return Contents(
                labelled.labelled_frame(
                    path,
                    self.encoding,
                    [name for name, kind in (self.types or {}).items() if kind == "number"],
                )
            )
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
            if value is not None and name not in ("path", "stack", "types", "keep", *useful):
                raise DataError(f"{name} has no meaning for this kind of file. Leave it out.")


def _is_condition(given: object) -> bool:
    return (
        isinstance(given, list | tuple)
        and len(given) == 3
        and _all_text(given[:2])
        and given[1] in SIGNS
    )


def _all_text(values: Iterable[object]) -> bool:
    return all(isinstance(value, str) for value in values)
