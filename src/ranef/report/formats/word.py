"""A report as a Word file, with tables that can be edited."""

import io
from datetime import UTC, datetime
from itertools import count
from typing import Any

import docx
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Mm, Pt, RGBColor
from rich.cells import cell_len

from ranef.report.blocks import (
    Caution,
    Code,
    Equation,
    Figure,
    Heading,
    Paragraph,
    Points,
    Report,
    Symbol,
    Table,
)
from ranef.report.document import Grid
from ranef.runtime.text import printable

WIDTH, HEIGHT = 6.5, 8.3
"""Inches that a table or figure may take."""
LETTER, PADDING = 0.072, 0.18
STYLES: dict[str, tuple[str, float, str, int, int]] = {
    "Normal": ("Arial", 10, "000000", 6, 6),
    "Caption": ("Arial", 9.5, "000000", 12, 4),
    "Cell": ("Arial", 8.5, "000000", 1, 1),
    "Note": ("Arial", 8, "55606B", 3, 6),
    "Caution": ("Arial", 10, "8A4B00", 4, 4),
    "Equation": ("Cambria", 11, "000000", 2, 2),
    "Code": ("Courier New", 9, "000000", 6, 6),
}
"""The font, its size and colour, and the points of space before and after."""


def spell(report: Report) -> bytes:
    document, tables, figures = _blank(report.title), count(1), count(1)

    def add(text: str, style: str) -> Any:
        return document.add_paragraph(printable(text), style) if text else None

    add(report.title, "Title")
    add(report.subtitle, "Code")
    for block in report.blocks:
        match block:
            case Heading():
                add(block.text, "Heading 1")
            case Paragraph() | Caution():
                add(block.text, "Normal" if isinstance(block, Paragraph) else "Caution")
            case Points():
                for item in block.items:
                    add(item, "List Bullet")
            case Table():
                add(f"Table {next(tables)}. {block.caption}", "Caption")
                _table(document, block.grid)
                add(" ".join(block.notes), "Note")
            case Figure():
                _picture(add(f"Figure {next(figures)}. {block.caption}", "Caption"), block)
                add(block.note, "Note")
            case Equation():
                _equation(document.add_paragraph(style="Equation"), block)
            case Code():
                document.add_paragraph(block.text.rstrip(), "Code")
            case _:
                add(block.title, "Caption")
                if block.grid:
                    _table(document, block.grid)
                add(" ".join(block.lines), "Normal")
    document.save(stream := io.BytesIO())
    return stream.getvalue()


def _blank(title: str) -> Any:
    document: Any = docx.Document()
    about, page = document.core_properties, document.sections[0]
    about.title, about.author, about.comments = printable(title)[:255], "", ""
    about.created = about.modified = datetime.now(UTC)
    page.page_width, page.page_height = Mm(210), Mm(297)
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Mm(22)
    for name, (font, size, colour, before, after) in STYLES.items():
        style = (
            document.styles[name]
            if name in document.styles
            else document.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
        )
        style.font.name, style.font.size, style.font.color.rgb = (
            font,
            Pt(size),
            RGBColor.from_string(colour),
        )
        style.paragraph_format.space_before, style.paragraph_format.space_after = (
            Pt(before),
            Pt(after),
        )
        style.paragraph_format.line_spacing = 1.1 if name == "Normal" else 1.0
    document.styles["Title"].font.size = Pt(20)
    document.styles["Caption"].paragraph_format.keep_with_next = True
    indents = document.styles["Equation"].paragraph_format
    indents.left_indent, indents.first_line_indent = Inches(0.7), Inches(-0.4)
    return document


def _table(document: Any, grid: Grid) -> None:
    """Ruled above, below, and under its header, which repeats on each page."""
    table, cell_style = document.add_table(0, len(grid.header)), document.styles["Cell"].style_id
    table.autofit = False
    widths = _widths(grid)
    for column, width in zip(table.columns, widths, strict=True):
        column.width = Inches(width)
    for number, texts in enumerate([grid.header, *grid.rows]):
        row = table.add_row()
        for mark in ["w:cantSplit"] + ["w:tblHeader"] * (number == 0):
            row._tr.get_or_add_trPr().append(OxmlElement(mark))
        rules = ["top"] * (number == 0) + ["bottom"] * (number in (0, len(grid.rows)))
        for place, (cell, text) in enumerate(zip(row.cells, texts, strict=True)):
            (line,) = cell.paragraphs
            line._p.style = cell_style  # by id: a lookup by name takes longer than all the rest
            line.add_run(printable(text)).bold = number == 0
            line.alignment = (
                WD_ALIGN_PARAGRAPH.LEFT if place < grid.labels else WD_ALIGN_PARAGRAPH.RIGHT
            )
            line.paragraph_format.keep_with_next = number < len(grid.rows) < 25
            if rules:
                cell._tc.get_or_add_tcPr().append(_borders(rules))


def _widths(grid: Grid) -> list[float]:
    """Spare room is shared out, for wider fonts. Without any, the widest columns wrap."""
    wanted = [
        PADDING + LETTER * max(map(cell_len, own))
        for own in zip(grid.header, *grid.rows, strict=True)
    ]
    room, most = WIDTH, WIDTH
    for place, width in enumerate(sorted(wanted)):
        if width > (most := room / (len(wanted) - place)):
            break
        room -= width
    slack = min(max(WIDTH / sum(wanted), 1), 1.5)
    return [width * slack if slack > 1 else min(width, most) for width in wanted]


def _borders(sides: list[str]) -> Any:
    borders = OxmlElement("w:tcBorders")
    for side in sides:
        borders.append(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6"}))
    return borders


def _picture(line: Any, figure: Figure) -> None:
    """In its caption's paragraph, so that no page ends between them."""
    line.paragraph_format.keep_together, line.paragraph_format.keep_with_next = (
        True,
        bool(figure.note),
    )
    line.add_run().add_break()
    shape = line.add_run().add_picture(io.BytesIO(figure.png), Inches(WIDTH))
    if (share := Inches(HEIGHT) / shape.height) < 1:
        shape.width, shape.height = int(share * shape.width), Inches(HEIGHT)
    shape._inline.docPr.set("descr", printable(figure.caption))


def _equation(line: Any, equation: Equation) -> None:
    for part in equation.parts:
        if isinstance(part, Symbol):
            line.add_run(printable(part.letter)).italic = True
            line.add_run(printable(part.subscript)).font.subscript = True
        else:
            line.add_run(printable(part))
