"""One table as Markdown, LaTeX or a spreadsheet."""

import io
import math
import re
from numbers import Real

import pandas as pd

from ranef.report.document import Grid, grid_of
from ranef.runtime.text import printable

MARKUP = re.compile(r"[][\\`*_<>|&~$^{}!#@]|:(?=//|\w+:)|(?<=www)[.]", re.IGNORECASE)
"""With what a renderer would turn into a link or an emoji."""
LATEX = {ord(sign): f"\\{sign}" for sign in "#$%&_{}"} | {
    ord(sign): f"\\text{name}{{}}"
    for sign, name in zip(
        "\\~^<>|", ["backslash", "asciitilde", "asciicircum", "less", "greater", "bar"], strict=True
    )
}
LATEX |= {ord(sign): f"{{{sign}}}" for sign in "[]*`-"}
"""Braces keep these from acting after a line's end, and from joining into other signs."""
LATEX |= {
    0x2212: "$-$",
    0x2264: r"$\le$",
    0x2265: r"$\ge$",
    0x2260: r"$\ne$",
    0x22: r"\texttt{\char34}",
}
NUMERIC = re.compile(r"(?<![\w.])\{-\}(?=[0-9])")
MAX_ROWS, MAX_COLUMNS = 1_048_575, 16_384
"""Those of a spreadsheet."""


def markdown(table: pd.DataFrame) -> bytes:
    grid = grid_of(table)
    lines = [
        [MARKUP.sub(r"\\\g<0>", printable(cell)) for cell in row]
        for row in (grid.header, *grid.rows)
    ]
    lines.insert(1, _sides(grid, ":--", "--:"))
    return "".join(f"| {' | '.join(row)} |\n" for row in lines).encode()


def latex(table: pd.DataFrame) -> bytes:
    """A tabular for the booktabs package."""
    grid = grid_of(table)
    header, *rows = (
        " & ".join(NUMERIC.sub("$-$", printable(cell).translate(LATEX)) for cell in row) + r" \\"
        for row in (grid.header, *grid.rows)
    )
    lines = [
        f"\\begin{{tabular}}{{{''.join(_sides(grid, 'l', 'r'))}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        "",
    ]
    return "\n".join(lines).encode()


def sheet(table: pd.DataFrame) -> bytes:
    """Numbers keep all their digits. Text is written as text, so no cell is a formula."""
    from xlsxwriter import Workbook

    with Workbook(stream := io.BytesIO(), {"in_memory": True}) as book:
        cells, bold = book.add_worksheet(), book.add_format({"bold": True, "bottom": 1})
        for column, (name, values) in enumerate(table.items()):
            cells.write_string(0, column, printable(str(name)), bold)
            for row, value in enumerate(values.tolist(), 1):
                if isinstance(value, bool):
                    cells.write_boolean(row, column, value)
                elif isinstance(value, Real) and math.isfinite(value):
                    cells.write_number(row, column, value)
                elif pd.isna(value) is not True:
                    cells.write_string(row, column, printable(str(value)))
        cells.freeze_panes(1, 0)
        cells.autofit(400)
    return stream.getvalue()


def _sides(grid: Grid, left: str, right: str) -> list[str]:
    return [left if place < grid.labels else right for place in range(len(grid.header))]


WRITERS = {".md": markdown, ".tex": latex, ".xlsx": sheet}
