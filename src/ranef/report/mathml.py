"""Typeset equations and matrices, in the MathML that browsers show without any script."""

import html
from collections.abc import Iterable, Sequence

from ranef.runtime.text import printable


def text(words: str) -> str:
    """Notebooks look for LaTeX between dollar signs, so those become their wide form."""
    return f"<mtext>{html.escape(printable(words)).replace('$', '&#xFF04;')}</mtext>"


def symbols(equation: str) -> str:
    """From symbols that spaces part."""
    return "".join(
        f"<mi>{own}</mi>" if own[0].isalpha() else f"<mo>{html.escape(own)}</mo>"
        for own in equation.split()
    )


def matrix(rows: Iterable[Sequence[str]]) -> str:
    cells = "".join(
        f"<mtr>{''.join(f'<mtd>{text(cell)}</mtd>' for cell in row)}</mtr>" for row in rows
    )
    return f"<mrow><mo>[</mo><mtable>{cells}</mtable><mo>]</mo></mrow>"


def row(*parts: str) -> str:
    return f"<mrow>{''.join(parts)}</mrow>"
