"""What a full report is made of, whatever its format."""

from collections.abc import Sequence
from typing import NamedTuple

from ranef.report.document import Grid, Section


class Heading(NamedTuple):
    text: str


class Paragraph(NamedTuple):
    text: str


class Points(NamedTuple):
    items: Sequence[str]


class Caution(NamedTuple):
    text: str


class Table(NamedTuple):
    caption: str
    grid: Grid
    notes: Sequence[str] = ()


class Figure(NamedTuple):
    caption: str
    note: str
    png: bytes


class Symbol(NamedTuple):
    letter: str
    subscript: str = ""


class Equation(NamedTuple):
    parts: Sequence[str | Symbol]


class Code(NamedTuple):
    text: str


Block = Heading | Paragraph | Points | Caution | Table | Figure | Equation | Code | Section


class Report(NamedTuple):
    title: str
    subtitle: str
    blocks: Sequence[Block]
