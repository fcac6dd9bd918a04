"""The files of SPSS, Stata and SAS, whose codes may have labels."""

import re
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

READERS = {".sav": "sav", ".zsav": "sav", ".por": "por", ".dta": "dta"}
READERS |= {".sas7bdat": "sas7bdat", ".xpt": "xport"}
DURATION = re.compile(r"(D?TIME|HHMM)[0-9.]*$")
"""The formats of seconds. Read as times of day, they would wrap at 24 hours."""


def labelled_frame(path: Path, encoding: str | None, as_codes: Collection[str]) -> pd.DataFrame:
    """Declared missing codes are gaps. SAS keeps its labels in a catalog beside the data."""
    import pyreadstat

    kind = READERS[path.suffix.lower()]
    options = {"encoding": encoding} if encoding and kind != "por" else {}
    read = partial(getattr(pyreadstat, f"read_{kind}"), path, **options)
    try:
        frame, about = read()
        formats = about.original_variable_types.items()
        if clocks := [name for name, own in formats if DURATION.match(own or "")]:
            counts, _ = read(usecols=clocks, disable_datetime_conversion=True)
            frame[clocks] = counts.apply(pd.to_timedelta, unit="s")
        sets, names = about.value_labels, about.variable_to_label
        for catalog in (path.with_name("formats.sas7bcat"), path.with_suffix(".sas7bcat")):
            if kind == "sas7bdat" and catalog.is_file():
                sets = pyreadstat.read_sas7bcat(catalog, encoding)[1].value_labels
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from None
    return pd.DataFrame(
        {
            name: _with_labels(codes, {} if name in as_codes else sets.get(names.get(name), {}))
            for name, codes in frame.items()
        }
    )


def _with_labels(codes: pd.Series[Any], labels: dict[Any, str]) -> pd.Series[Any]:
    """Categories in the codes' order, if each code in use has a label of its own."""
    if pd.api.types.is_string_dtype(codes):
        codes = codes.mask(codes == "")
    known = sorted(code for code in labels if isinstance(code, str) == (codes.dtype == "str"))
    if not (known and codes.dropna().isin(known).all()) or len(set(labels.values())) < len(labels):
        return codes
    return pd.Series(pd.Categorical(codes, known).rename_categories(labels))
