"""A report as one HTML file, which runs no script and fetches nothing."""

import base64
import html
from collections.abc import Iterator
from importlib import resources
from itertools import count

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
from ranef.report.document import html_section, html_table
from ranef.runtime.text import printable

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def spell(report: Report) -> bytes:
    style = resources.files(__package__).joinpath("report.css").read_text("utf-8")
    headings = [own.text for own in report.blocks if isinstance(own, Heading)]
    links = "".join(
        f'<a href="#part-{number}">{_text(own)}</a>' for number, own in enumerate(headings, 1)
    )
    body = "\n".join(_blocks(report))
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{_text(report.title)}</title>\n<style>\n{style}</style>\n</head>\n<body>\n"
        f"<header><h1>{_text(report.title)}</h1><p "
        f'class="formula">{_text(report.subtitle)}</p></header>\n'
        f"<nav>{links}</nav>\n<main>\n{body}\n</main>\n</body>\n</html>\n"
    ).encode()


def _blocks(report: Report) -> Iterator[str]:
    parts, tables, figures = count(1), count(1), count(1)
    for block in report.blocks:
        match block:
            case Heading():
                yield f'<h2 id="part-{next(parts)}">{_text(block.text)}</h2>'
            case Paragraph():
                yield f"<p>{_text(block.text)}</p>"
            case Points():
                yield f"<ul>{''.join(f'<li>{_text(own)}</li>' for own in block.items)}</ul>"
            case Caution():
                yield f'<p class="caution">{_text(block.text)}</p>'
            case Table():
                yield (
                    f"<figure><figcaption><b>Table {next(tables)}.</b> "
                    f"{_text(block.caption)}</figcaption>"
                    "<div "
                    f'class="wide">{html_table(block.grid)}</div>{_note(" ".join(block.notes))}'
                    "</figure>"
                )
            case Figure():
                yield (
                    f"<figure><figcaption><b>Figure {next(figures)}.</b> "
                    f"{_text(block.caption)}</figcaption>"
                    f'<img alt="{_text(block.caption)}" '
                    f'src="data:image/png;base64,{base64.b64encode(block.png).decode()}">'
                    f"{_note(block.note)}</figure>"
                )
            case Equation():
                yield f'<p class="equation">{"".join(map(_symbol, block.parts))}</p>'
            case Code():
                yield f"<pre><code>{html.escape(block.text)}</code></pre>"
            case _:
                yield f'<section class="wide">{html_section(block)}</section>'


def _text(words: str) -> str:
    return html.escape(printable(words))


def _note(words: str) -> str:
    return f'<p class="note">{_text(words)}</p>' if words else ""


def _symbol(part: str | Symbol) -> str:
    if isinstance(part, str):
        return _text(part)
    return f"<var>{_text(part.letter)}</var>" + f"<sub>{_text(part.subscript)}</sub>" * bool(
        part.subscript
    )
