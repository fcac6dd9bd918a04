"""Find the table among a file's titles, notes and empty rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from ranef.errors import DataError, listing, warn
from ranef.runtime.threads import run_all

HEAD = 100
"""The rows that the header is sought in."""
TOTAL = re.compile(r"((grand )?totals?|sum|mean|average|median|合计|总计|合計):?", re.IGNORECASE)
BESIDE_TOTAL = re.compile(r"(s\.?[de]\.?|sem|n|count|min|max):?", re.IGNORECASE)
NUMBER = re.compile(r"\s*[-+]?[0-9][0-9.,]*\s*")


def find_header(head: Sequence[Sequence[str]], stated: int | None) -> int:
    """The first row that reaches the last column in use, or a fuller one of words below it."""
    filled = [{j for j, cell in enumerate(row) if cell.strip()} for row in head]
    rows = [place for place, own in enumerate(filled) if own]
    if not rows:
        raise DataError("It is empty. Give a table with a row of names above its values.")
    if stated is not None:
        if stated - 1 not in rows:
            raise DataError(f"Line {stated:,} is empty. Set header to the line with the names.")
        return stated - 1
    later = rows[len(rows) // 2 :]
    counts = Counter(j for place in later for j in filled[place])
    used = {j for j, count in counts.items() if 2 * count >= len(later)}
    reaching = [place for place in rows if max(used, default=-1) in filled[place]] or rows
    fuller = next((place for place in reaching if 2 * len(filled[place]) >= len(used)), reaching[0])
    first = reaching[0] if any(map(NUMBER.fullmatch, head[fuller])) else fuller
    # Numbers there may mean that a name is missing, and that the values have begun.
    earlier = [place for place in rows if place < first and 2 * len(filled[place]) > len(used)]
    earlier = [place for place in earlier if not any(map(NUMBER.fullmatch, head[place]))]
    return earlier[-1] if earlier and any(map(NUMBER.fullmatch, head[first])) else first


def labelled_cells(names: Sequence[str], body: pd.DataFrame) -> pd.DataFrame:
    """Trim the cells below a header, and drop what is empty or is not a row of values."""
    whole = pa.Table.from_pandas(body, preserve_index=False)
    trimmed = run_all(pc.utf8_trim_whitespace, whole.columns)
    filled = np.transpose([pc.binary_length(own).to_numpy() != 0 for own in trimmed])
    names = [unicodedata.normalize("NFC", " ".join(name.split())) for name in names]
    columns = [j for j, name in enumerate(names) if name or filled[:, j].any()]
    counts = filled.sum(1)
    rows = np.flatnonzero(counts)
    if (full := np.flatnonzero(counts > 1)).size:  # notes stand alone, below an empty row
        empty = np.flatnonzero(counts[full[-1] :] == 0)
        rows = rows[rows < full[-1] + empty[0]] if empty.size else rows
    kept = pa.table([trimmed[j] for j in columns], list(map(str, columns)))
    cells = (
        kept[: rows.size] if rows.size and rows[-1] < rows.size else kept.take(rows)
    ).to_pandas()
    cells = cells.set_axis([names[j] or f"Unnamed: {j}" for j in columns], axis=1)
    return _without_total(cells)


def _without_total(cells: pd.DataFrame) -> pd.DataFrame:
    """Last rows of numbers after a word such as Total or Mean, which no other row has there."""
    labels = []
    for row in cells.iloc[: -min(len(cells) - 1, 9) : -1].to_numpy().tolist():
        place, label = next((j, cell) for j, cell in enumerate(row) if cell)
        if not (
            (TOTAL.fullmatch(label) or BESIDE_TOTAL.fullmatch(label))
            and all(NUMBER.fullmatch(cell) for cell in row[place + 1 :] if cell)
            and cells.iloc[:, place].eq(label).sum() == 1
        ):
            break
        labels.append(label)
    while labels and not TOTAL.fullmatch(labels[-1]):
        labels.pop()
    if not labels or cells.shape[1] < 2 or len(cells) < 4:
        return cells
    warn(f"The last rows, which start with {listing(labels[::-1])}, were left out as a summary.")
    return cells.iloc[: -len(labels)]
