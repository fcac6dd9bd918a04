"""Read CSV and Parquet files."""

import warnings
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from ranef.errors import DataError
from ranef.runtime.files import Location, local_path

MISSING = ("", "NA", "N/A", "NaN", "nan", "#N/A")
PARQUET_SUFFIXES = (".parquet", ".pq")


def read_csv(path: Path, as_text: Collection[str] = ()) -> pd.DataFrame:
    """Read comma-separated UTF-8. Columns in `as_text` keep their spelling: 007 is not 7."""
    with path.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # cells beyond the header
        header = pd.read_csv(stream, header=None, nrows=1, dtype=str, keep_default_na=False)
        stream.seek(0)
        table = pd.read_csv(
            stream,
            dtype=dict.fromkeys(as_text, str),
            na_values=list(MISSING),
            keep_default_na=False,
            index_col=False,
            low_memory=False,
        )
    # pandas renames a repeated column, which would hide the doubt from a model that uses it.
    names = zip(header.iloc[0], table.columns, strict=True)
    return table.set_axis([written or given for written, given in names], axis=1)


def read_file(location: Location, as_text: Collection[str] = ()) -> object:
    """Read a local file into a pandas frame or an Arrow table."""
    path = local_path(location)
    try:
        if path.suffix.lower() not in PARQUET_SUFFIXES:
            return read_csv(path, as_text)
        from pyarrow import parquet

        with path.open("rb") as stream:
            return parquet.ParquetFile(stream).read()
    except (OSError, ValueError, pd.errors.ParserWarning) as error:
        reason = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
        raise DataError(
            f"Cannot read {str(path)!r}: {reason}. "
            "Give the path of a Parquet file, or of a comma-separated file saved as UTF-8."
        ) from None
