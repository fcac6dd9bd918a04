"""A few headed sections of text and tables, shown in a terminal or a notebook."""

import html
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

import pandas as pd

from ranef.report.numbers import p_value
from ranef.runtime.text import printable

WIDTH = 88


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int
    """How many leading columns hold words. The others align right."""


@dataclass(frozen=True)
class Section:
    title: str
    grid: Grid | None = None
    lines: Sequence[str] = ()
    math: str = ""
    """MathML, with any text escaped, that a notebook shows in place of the grid."""


@dataclass(frozen=True, repr=False)
class Document:
    sections: Sequence[Section]

    def __repr__(self) -> str:
        return "\n\n".join("\n".join(_text_lines(section)) for section in self.sections)

    def _repr_html_(self) -> str:
        return f"<div>{''.join(map(html_section, self.sections))}</div>"


def grid_of(table: pd.DataFrame, decimals: Mapping[str, int] = {}) -> Grid:
    """Any table, whose leading columns of text are its labels. `decimals` is by column."""

    def spelled(name: str, value: object) -> str:
        if value is pd.NA or value is pd.NaT or (isinstance(value, float) and math.isnan(value)):
            return "-"
        if not isinstance(value, float):
            return str(value)
        if name in decimals:
            return f"{value:z.{decimals[name]}f}"
        return p_value(value) if name in ("p_value", "p_bootstrap") else f"{value:z.6g}"

    labels = sum(1 for _ in takewhile(lambda kind: kind.kind == "O", table.dtypes))
    rows = [
        list(map(spelled, table.columns, row, strict=True)) for row in table.itertuples(index=False)
    ]
    return Grid(list(map(str, table.columns)), rows, labels)


def _text_lines(section: Section) -> list[str]:
    lines = [printable(section.title), *(_text_grid(section.grid) if section.grid else ())]
    for line in section.lines:
        lines += textwrap.wrap(
            printable(line),
            WIDTH,
            initial_indent="  ",
            subsequent_indent="    ",
            break_long_words=False,
            break_on_hyphens=False,
        )
    return lines


def _text_grid(grid: Grid) -> list[str]:
    from rich.cells import cell_len

    columns = []
    for number, column in enumerate(zip(grid.header, *grid.rows, strict=True)):
        cells = [printable(cell) for cell in column]
        width = max(map(cell_len, cells))
        pads = ((cell, " " * (width - cell_len(cell))) for cell in cells)
        columns.append([c + pad if number < grid.labels else pad + c for c, pad in pads])
    return [f"  {'  '.join(row)}".rstrip() for row in zip(*columns, strict=True)]


def html_section(section: Section) -> str:
    parts = [f"<p><strong>{_escape(section.title)}</strong></p>"]
    if section.math:
        parts.append(f'<math display="block">{section.math}</math>')
    elif grid := section.grid:
        parts.append(html_table(grid))
    if section.lines:
        parts.append(f"<p>{'<br>'.join(map(_escape, section.lines))}</p>")
    return "".join(parts)


def html_table(grid: Grid) -> str:
    body = "".join(_html_row("td", row, grid.labels) for row in grid.rows)
    return (
        f"<table><thead>{_html_row('th', grid.header, grid.labels)}</thead><tbody>{body}</tbody>"
        "</table>"
    )


def _html_row(tag: str, cells: Sequence[str], labels: int) -> str:
    sides = ["left"] * labels + ["right"] * (len(cells) - labels)
    styled = (
        f'<{tag} style="text-align: {side}">{_escape(cell)}</{tag}>'
        for side, cell in zip(sides, cells, strict=True)
    )
    return f"<tr>{''.join(styled)}</tr>"


def _escape(text: str) -> str:
    """Notebooks typeset what stands between two dollar signs, unless a tag parts them."""
    return html.escape(printable(text)).replace("$", "<span>$</span>")
