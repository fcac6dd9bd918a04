"""Parquet files that make one table, as Spark, Dask, DuckDB and Arrow write them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from ranef.errors import DataError, listing
from ranef.runtime.memory import require_memory
from ranef.table.factor import natural_key

PARQUET_SUFFIXES = (".parquet", ".pq")
NO_KEY = ("__HIVE_DEFAULT_PARTITION__", "")
KEY_TYPES = {
    r"-?(0|[1-9][0-9]{0,17})": pa.int64(),
    r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?": pa.float64(),
}
"""Other values, such as 007, are text."""


class RowGroup(NamedTuple):
    path: Path
    name: str
    """Within the folder."""
    keys: dict[str, str | None]
    """A subfolder named like year=2024 gives its rows that column."""
    number: int
    first: int
    """Its first row in the file, counted from 1."""
    length: int


class Dataset(NamedTuple):
    types: dict[str, set[Any]]
    """Those that each column has, in one file or another."""
    groups: list[RowGroup]
    metadata: Any

    def field(self, name: str) -> Any:
        """In a type that holds the values of every file."""
        if len(types := self.types[name]) > 1:
            plain = {own.value_type if pa.types.is_dictionary(own) else own for own in types}
            found = _common(types) or _common(plain) or _common(self._filled_types(name))
            if found is None:
                raise DataError(
                    f"The files differ in the type of {name!r}: "
                    f"{listing(sorted(map(str, plain)))}. Save them alike."
                )
            return pa.field(name, found)
        return pa.field(name, *types)

    def read(self) -> Any:
        require_memory(
            3.0 * len(self.types) * sum(own.length for own in self.groups),
            "its rows",
            "Give the path itself to a model.",
        )
        table = read_groups({name: self.field(name) for name in self.types}, self.groups)
        return table.replace_schema_metadata(self.metadata)

    def _filled_types(self, name: str) -> set[Any]:
        """A column of nothing but gaps has whatever type its writer guessed."""
        columns = (_read(own.path, [own.number], [name]).get(name) for own in self.groups)
        return {own.type for own in columns if own is not None and own.null_count < len(own)}


def _common(types: set[Any]) -> Any:
    schemas = [pa.schema([("", own)]) for own in types or {pa.null()}]
    with suppress(pa.ArrowException):
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    return None


def open_dataset(path: Path) -> Dataset:
    """A file, or a folder's files in natural order."""
    from pyarrow import parquet

    path = path.resolve()
    files = sorted(_files(path), key=lambda own: natural_key(str(own))) if path.is_dir() else [path]
    if not files:
        raise DataError("It is a folder with no Parquet file. Name a file in it.")
    schemas: list[Any] = []
    groups: list[RowGroup] = []
    for file in files:
        name = file.relative_to(path if path.is_dir() else path.parent)
        try:
            with file.open("rb") as stream:
                opened = parquet.ParquetFile(stream)
        except pa.ArrowException:
            raise DataError(
                f"{str(name)!r} is damaged, or is not Parquet. Save it again."
            ) from None
        if not schemas or opened.schema_arrow != schemas[-1]:
            schemas.append(opened.schema_arrow)
        groups += _row_groups(file, name, opened.metadata)
    types: dict[str, set[Any]] = {}
    for field in chain(*schemas):
        types.setdefault(field.name, set()).add(field.type)
    for key in dict.fromkeys(key for own in groups for key in own.keys if key not in types):
        values = {own.keys.get(key) or "0" for own in groups}
        kinds = (
            kind
            for pattern, kind in KEY_TYPES.items()
            if all(re.fullmatch(pattern, own) for own in values)
        )
        types[key] = {next(kinds, pa.string())}
    return Dataset(types, groups, schemas[0].metadata)


def read_groups(fields: Mapping[str, Any], groups: Sequence[RowGroup]) -> Any:
    """These fields, under the names given. Arrow's datasets are slow with thousands of columns."""
    schema = pa.schema([own.with_name(name) for name, own in fields.items()])
    names, tables = list(dict.fromkeys(own.name for own in fields.values())), []
    for path, run in groupby(groups, lambda own: own.path):
        own = list(run)
        columns, length = (
            _read(path, [one.number for one in own], names),
            sum(one.length for one in own),
        )
        for field in fields.values():
            if field.name not in columns:
                key = own[0].keys.get(field.name)
                columns[field.name] = (
                    pa.nulls(length, field.type)
                    if key is None
                    else pa.repeat(pa.scalar(key).cast(field.type), length)
                )
        tables.append(
            pa.Table.from_arrays([columns[one.name] for one in fields.values()], schema=schema)
        )
    return pa.concat_tables(tables or [schema.empty_table()])


def _read(path: Path, groups: list[int], names: list[str]) -> dict[str, Any]:
    """Those of the columns that the file has."""
    from pyarrow import parquet

    with path.open("rb") as stream:
        table = parquet.ParquetFile(stream).read_row_groups(groups, names, use_threads=False)
    return dict(zip(table.column_names, table.columns, strict=True))


def _row_groups(file: Path, name: Path, metadata: Any) -> Iterator[RowGroup]:
    pairs = (part.split("=", 1) for part in name.parent.parts if "=" in part)
    keys = {unquote(key): None if value in NO_KEY else unquote(value) for key, value in pairs}
    first = 1
    for number in range(metadata.num_row_groups):
        if length := metadata.row_group(number).num_rows:
            yield RowGroup(file, str(name), keys, number, first, length)
        first += length


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Writers mark what is not data by a leading dot or underscore, and Hive gives no suffix."""
    for own in () if folder.resolve() in above else folder.iterdir():
        if own.name.startswith((".", "_")) and "=" not in own.name:
            continue
        if own.is_dir():
            yield from _files(own, (*above, folder.resolve()))
        elif own.suffix.lower() in PARQUET_SUFFIXES or (own.is_file() and _starts_as_parquet(own)):
            yield own


def _starts_as_parquet(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(4) == b"PAR1"
