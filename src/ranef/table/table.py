"""One face for every kind of table that users pass."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ranef.errors import DataError, listing, nearest
from ranef.runtime.arrays import Floats
from ranef.table.columns import Column, from_series
from ranef.table.factor import spelled_among
from ranef.table.files.file import File
from ranef.table.partitions import partitions_of


class Table:
    """A pandas or polars frame, an Arrow table, a dict of columns or a file's path.

    Only the columns that are asked for are converted. A file's `as_text` columns are not parsed,
    and its names may be written in another letter case. Of a table in parts, only the columns that
    are `wanted` are read, if those are named.
    """

    def __init__(
        self, data: Any, as_text: Collection[str] = (), wanted: Collection[str] | None = None
    ) -> None:
        others = []
        if (parts := partitions_of(data)) is not None:
            names = list(
                filter(parts.has, dict.fromkeys(parts.names if wanted is None else wanted))
            )
            if len(names) < len(set(wanted or ())):
                others = [name for name in parts.names if name not in names]
            data = parts.collect(names or parts.names[:1])
        data = File(data) if isinstance(data, str | os.PathLike) else data
        self._contents, self._as_text = data.open() if isinstance(data, File) else None, as_text
        data = data if self._contents is None else self._contents.table
        if isinstance(data, Mapping):
            data = _from_mapping(data)
        if isinstance(data, pd.DataFrame):
            keys = data.columns.tolist()
        elif hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
            keys = data.column_names if hasattr(data, "column_names") else data.columns
        else:
            raise DataError(
                f"Cannot use a {type(data).__name__} as data. Give a pandas or polars data frame, "
                "an Arrow table, a dict of columns or a file's path."
            )
        self._data: Any = data
        self._keys = {str(key): key for key in keys}
        self.names = [str(key) for key in keys]
        self._places = {name: place for place, name in enumerate(self.names)}
        self.length, self._unread = len(data), others

    def __contains__(self, name: str) -> bool:
        return self._spelled(name) in self._keys

    def require(self, names: Sequence[str], subject: str) -> None:
        """Raise unless each name is exactly one column. `subject` names the table in messages."""
        for name in names:
            if name not in self:
                raise DataError(f"{subject} has no column {name!r}.{self._hint(name)}")
            if len(self._keys) < len(self.names) and self.names.count(self._spelled(name)) > 1:
                raise DataError(f"{subject} has several columns named {name!r}. Rename them.")

    def column(self, name: str) -> Column:
        if self._contents is None:
            values = self._data[self._keys[name]]
        else:
            values = self._contents.column(self._places[self._spelled(name)], name in self._as_text)
        if isinstance(values, pd.Series) and isinstance(values.dtype, pd.ArrowDtype):
            values = pa.array(values)  # which keeps its categories' order
        return from_series(name, values if isinstance(values, pd.Series) else _from_arrow(values))

    def numbers(self, names: Sequence[str]) -> Floats | None:
        """A row for each column, in one step, if all are plain numbers."""
        if self._contents is not None:
            return self._contents.numbers([self._places[self._spelled(name)] for name in names])
        if not isinstance(self._data, pd.DataFrame):
            return None
        chosen = self._data[[self._keys[name] for name in names]]
        plain = all(isinstance(own, np.dtype) and own.kind in "fi" for own in set(chosen.dtypes))
        return np.array(chosen.to_numpy(float).T, order="C") if plain else None

    def _spelled(self, name: str) -> str:
        """As the table has it."""
        return name if self._contents is None else spelled_among(name, self._keys)

    def _hint(self, name: str) -> str:
        if not self.names:
            return " It has no columns at all."
        if len(self.names) == 1 and name in self.names[0] and set(self.names[0]) & set(";\t|"):
            return f" Its only column is {self.names[0]!r}: read it with another separator."
        if name == "pi":
            return " For the constant, write 3.14159265."
        names = list(dict.fromkeys([*self.names, *self._unread]))
        return nearest(name, names) or f" Its columns are {listing(names, 12)}."


def _from_mapping(columns: Mapping[Any, Any]) -> pd.DataFrame:
    """Rows pair up by position, and a single value stands for every row."""
    try:
        series = {
            name: _as_series(values)
            for name, values in columns.items()
            if pd.api.types.is_list_like(values)
        }
    except (TypeError, ValueError) as error:
        raise DataError(f"Each entry of the dict must be one column of values ({error}).") from None
    lengths = {len(values): name for name, values in series.items()}
    if len(lengths) > 1:
        sizes = ", ".join(f"{name!r} has {length:,}" for length, name in lengths.items())
        raise DataError(f"The columns must be equally long, but {sizes} values.")
    return pd.DataFrame({**columns, **series}, index=pd.RangeIndex(max(lengths, default=1)))


def _as_series(values: Any) -> pd.Series[Any]:
    if not isinstance(values, pd.Series) and hasattr(values, "to_pandas"):
        return _from_arrow(values)
    return pd.Series(values).reset_index(drop=True)


def _from_arrow(values: Any) -> pd.Series[Any]:
    """Convert a polars series or an Arrow array."""
    kind = str(getattr(values, "dtype", ""))
    if kind in ("Object", "Int128", "UInt128"):  # Arrow has no such types
        return pd.Series(values.to_list(), dtype=object)
    array = values.to_arrow() if hasattr(values, "to_arrow") else values
    # polars numbers a Categorical's levels as it meets them. Only an Enum has a chosen order.
    if kind.startswith("Categorical") or array.type == pa.string_view():
        array = array.cast(pa.large_string())
    series: pd.Series[Any] = array.to_pandas(integer_object_nulls=True)
    return series
