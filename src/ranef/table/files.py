"""Read CSV and Parquet files."""

import os
import warnings
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from ranef.errors import DataError

MISSING = ("", "NA", "N/A", "NaN", "nan", "#N/A")
PARQUET_SUFFIXES = (".parquet", ".pq")


def read_csv(path: Path, as_text: Collection[str] = ()) -> pd.DataFrame:
    """Read comma-separated UTF-8. Columns in `as_text` keep their spelling: 007 is not 7."""
    with path.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # cells beyond the header
        return pd.read_csv(
            stream,
            dtype=dict.fromkeys(as_text, str),
            na_values=list(MISSING),
            keep_default_na=False,
            index_col=False,
            low_memory=False,
        )


def read_file(location: "str | os.PathLike[str]", as_text: Collection[str] = ()) -> object:
    """Read a local file into a pandas frame or an Arrow table."""
    path = Path(location).expanduser()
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
