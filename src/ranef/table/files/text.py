"""The cells of a text file with separators."""

import csv
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from ranef.errors import DataError, warn
from ranef.table.files.layout import HEAD, find_header, labelled_cells

ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "gb18030", "cp932"]
SURE = 0.9
SAMPLE = 20_000
"""The characters that the separator is judged by."""
MAX_COLUMNS = 100_000
COLUMN_BYTES = 10_000
"""Arrow makes an array of each column for each block, which gets this many bytes a column."""
LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|$)")


def decoded(content: bytes, encoding: str | None) -> str:
    """Unicode can be told for certain. A few words cannot tell the older encodings apart."""
    if encoding is None:
        from chardet import detect

        found = detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS)
        if (encoding := found["encoding"]) is None:
            raise DataError(
                "It is not text in a usual encoding. Save it as UTF-8, or set encoding."
            )
        if not encoding.lower().startswith(("ascii", "utf")) and found["confidence"] < SURE:
            warn(
                f"The file is not in UTF-8, and was read as {encoding}. If its words look wrong, "
                "set encoding to 'cp1252', 'gbk' or 'shift_jis'."
            )
    return content.decode(encoding).removeprefix("\ufeff")


def find_separator(text: str, spaces: bool) -> str:
    if "\0" in text:
        raise DataError("It has null characters, so it is damaged or is not text. Save it again.")
    if stated := re.match(r'"?sep=(.)', text):  # Excel's convention
        return stated[1]
    lines = [line[0] for line in islice(LINE.finditer(text), HEAD // 2)]
    if _width(lines, best := max("\t;,", key=partial(_width, lines))) > 1:
        return best  # in a tie, commas are likelier to be part of the cells
    from clevercsv import Detector

    dialect = Detector().detect(
        "".join(lines)[:SAMPLE], delimiters=[",", ";", "\t", "|", *" " * spaces]
    )
    return (dialect and dialect.delimiter) or ","


def _width(lines: list[str], separator: str) -> int:
    """How many columns with content it makes if those are a proper table, and otherwise 0."""
    rows = [row for row in csv.reader(lines, delimiter=separator) if row]
    split_wrongly = all(row[0].endswith((",", ";")) or ',"' in row[0] for row in rows)
    if split_wrongly or len(set(map(len, rows))) != 1:
        return 0
    return sum(map(any, zip(*rows, strict=True)))


def text_cells(text: str, separator: str, header: int | None) -> pd.DataFrame:
    if separator == " ":
        text = _with_tabs(text)
    delimiter = separator.replace(" ", "\t")
    reader = csv.reader((line[0] for line in LINE.finditer(text)), delimiter=delimiter)
    read = [(row, reader.line_num) for row in islice(reader, (header or 0) + HEAD)]
    head = [row for row, _ in read]
    place = find_header(head, header)
    names, below = head[place], [row for row in head[place + 1 :] if row]
    if delimiter == "\t" and below and all(len(row) == len(names) + 1 and row[-1] for row in below):
        names = ["", *names]  # R writes no name over its row names
    if len(names) > MAX_COLUMNS:
        raise DataError(f"It has over {MAX_COLUMNS:,} columns. Keep those that you need.")
    *_, last = islice(LINE.finditer(text), above := read[place][1])
    return labelled_cells(
        names, _body(f"{text[last.end() :]}\n".encode(), separator, len(names), above)
    )


def _with_tabs(text: str) -> str:
    """Runs of spaces become one tab, outside quotes."""
    lines = "\n".join(line.strip() for line in text.splitlines())
    return re.sub(r'("[^"]*")|[ \t]+', lambda found: found[1] or "\t", lines)


def _body(content: bytes, separator: str, width: int, above: int) -> pd.DataFrame:
    """Arrow takes the rows that have `width` cells. The others are padded, and put back."""
    keys, ragged = list(map(str, range(width))), {}
    delimiter = separator.replace(" ", "\t")

    def set_aside(row: Any) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    table = arrow_csv.read_csv(
        pa.BufferReader(content),
        arrow_csv.ReadOptions(
            use_threads=False, column_names=keys, block_size=max(2**20, COLUMN_BYTES * width)
        ),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.large_string())),
    )
    cells: pd.DataFrame = table.to_pandas()
    if _ends_in_quotes(content, delimiter, cells, ragged):
        raise DataError('A cell opens a quote (") that never closes. Close it, or take it out.')
    if f'"{delimiter}'.encode() in content and any(_runs_on(cells[key], delimiter) for key in keys):
        raise DataError('A cell is a lone quote ("), which joins lines. Write its value instead.')
    if not ragged:
        return cells
    cells.index = pd.Index(np.delete(np.arange(len(cells) + len(ragged)), list(ragged)))
    padded = pd.DataFrame(_padded(ragged, separator, width, above), list(ragged), keys, "str")
    return pd.concat([cells, padded]).sort_index()


def _runs_on(cells: pd.Series[str], delimiter: str) -> bool:
    return bool(cells[cells.str.startswith(delimiter)].str.contains("[\r\n]").any())


def _ends_in_quotes(
    content: bytes, delimiter: str, cells: pd.DataFrame, ragged: dict[int, str]
) -> bool:
    """Then the line end that was added has gone into the last cell."""
    last = ragged.get(len(cells) + len(ragged) - 1)
    final = (
        cells.iloc[-1, -1] if last is None else next(csv.reader([last], delimiter=delimiter))[-1]
    )
    return "\n" in str(final) and not content.rstrip().endswith(b'"')


def _padded(ragged: dict[int, str], separator: str, width: int, above: int) -> Iterator[list[str]]:
    for place, line in ragged.items():
        row = next(csv.reader([line], delimiter=separator.replace(" ", "\t")))
        # Spaces cannot show which of a short row's cells is the empty one.
        if any(map(str.strip, row[width:])) or separator == " ":
            raise DataError(
                f"Line {above + place + 1:,} has {len(row):,} cells, but the header on line "
                f"{above:,} has {width:,}. Name every column, put quotes around a cell that holds "
                f"{separator!r}, or set header or separator."
            )
        yield (row + [""] * width)[:width]
