"""Parquet files that make one table, as Spark, Dask, DuckDB and Arrow write them."""

from pathlib import Path
from typing import Any

from ranef.errors import DataError
from ranef.table.factor import natural_key

PARQUET_SUFFIXES = (".parquet", ".pq")


def open_dataset(path: Path) -> Any:
    """An Arrow dataset of a file, or of a folder's files in natural order.

    A subfolder named like year=2024 gives its rows that column.
    """
    import pyarrow as pa
    from pyarrow import dataset, fs

    path = path.resolve()
    files = sorted(map(str, _files(path)), key=natural_key) if path.is_dir() else [str(path)]
    if not files:
        raise DataError("It is a folder with no Parquet file. Name a file in it.")
    base = str(path if path.is_dir() else path.parent)
    options = {
        "format": "parquet",
        "filesystem": fs.LocalFileSystem(),
        "partitioning": "hive",
        "partition_base_dir": base,
    }
    found = dataset.dataset(files, **options)
    schemas = [found.schema, *(own.physical_schema for own in found.get_fragments())]
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(
            f"Its files differ in a column's type ({error}). Save them alike."
        ) from None
    return dataset.dataset(files, schema, **options)


def _files(folder: Path) -> list[Path]:
    """Writers mark what is not data, or not finished, by a leading dot or underscore."""
    return [
        own
        for own in folder.rglob("*")
        if own.suffix.lower() in PARQUET_SUFFIXES
        and own.is_file()
        and not any(part.startswith((".", "_")) for part in own.relative_to(folder).parts)
    ]
