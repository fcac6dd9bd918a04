"""Parquet files that make one table, as Spark, Dask, DuckDB and Arrow write them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from ranef.errors import DataError
from ranef.table.factor import natural_key

PARQUET_SUFFIXES = (".parquet", ".pq")
NO_KEY = "__HIVE_DEFAULT_PARTITION__"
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
    schema: Any
    groups: list[RowGroup]

    def read(self) -> Any:
        table = read_groups({field.name: field for field in self.schema}, self.groups)
        return table.replace_schema_metadata(self.schema.metadata)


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
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(
            f"Its files differ in a column's type ({error}). Save them alike."
        ) from None
    for key in dict.fromkeys(key for own in groups for key in own.keys if key not in schema.names):
        values = {own.keys.get(key) or "0" for own in groups}
        kinds = (
            kind
            for pattern, kind in KEY_TYPES.items()
            if all(re.fullmatch(pattern, own) for own in values)
        )
        schema = schema.append(pa.field(key, next(kinds, pa.string())))
    return Dataset(schema, groups)


def read_groups(fields: Mapping[str, Any], groups: Sequence[RowGroup]) -> Any:
    """These fields, under the names given. Arrow's datasets are slow with thousands of columns."""
    from pyarrow import parquet

    schema = pa.schema([own.with_name(name).with_nullable(True) for name, own in fields.items()])
    names, tables = list(dict.fromkeys(own.name for own in fields.values())), []
    for path, run in groupby(groups, lambda own: own.path):
        own = list(run)
        with path.open("rb") as stream:
            found = parquet.ParquetFile(stream).read_row_groups(
                [one.number for one in own], names, use_threads=False
            )
        columns, length = (
            dict(zip(found.column_names, found.columns, strict=True)),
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


def _row_groups(file: Path, name: Path, metadata: Any) -> Iterator[RowGroup]:
    pairs = (part.split("=", 1) for part in name.parent.parts if "=" in part)
    keys = {unquote(key): None if value == NO_KEY else unquote(value) for key, value in pairs}
    first = 1
    for number in range(metadata.num_row_groups):
        if length := metadata.row_group(number).num_rows:
            yield RowGroup(file, str(name), keys, number, first, length)
        first += length


def _files(folder: Path) -> list[Path]:
    """Writers mark what is not data, or not finished, by a leading dot or underscore."""
    return [
        own
        for own in folder.rglob("*")
        if own.suffix.lower() in PARQUET_SUFFIXES
        and own.is_file()
        and not any(part.startswith((".", "_")) for part in own.relative_to(folder).parts)
    ]
