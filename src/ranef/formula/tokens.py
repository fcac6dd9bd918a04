"""Split a formula into names, numbers, strings and operators."""

import re
import unicodedata
from typing import NamedTuple

from ranef.errors import FormulaError
from ranef.formula.syntax import Place

MAX_LENGTH = 100_000

_TOKEN = re.compile(
    r"""(?: (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?![\w.]))
      | (?P<name>[\w.]+)
      | `(?P<quoted>[^`]+)`
      | (?P<string>"[^"]*"|'[^']*')
      | (?P<operator>\|\||\*\*|[<>=!]=|[-+*/:^~|(),=<>]) )\s*""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    """number, name, quoted, string or end; an operator is its own kind."""
    text: str
    place: Place


def tokenize(text: str) -> list[Token]:
    if len(text) > MAX_LENGTH:
        raise FormulaError(
            f"The formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}."
        )
    # Vowel signs in Hindi or Thai belong to their word, though \w does not match them.
    plain = text if text.isascii() else "".join("_" if _is_mark(c) else c for c in text)
    tokens, position = [], len(text) - len(text.lstrip())
    while position < len(text):
        match = _TOKEN.match(plain, position)
        if match is None or match.lastgroup is None:
            raise Place(text, position, position + 1).error(_complaint(text[position]))
        kind, position = match.lastgroup, match.end()
        word = text[match.start(kind) : match.end(kind)]
        if kind == "operator":
            kind = "^" if word == "**" else word
        end = match.start() + len(word) + 2 * (kind == "quoted")
        tokens.append(Token(kind, word, Place(text, match.start(), end)))
    return [*tokens, Token("end", "", Place(text, position, position))]


def quoted(name: str) -> str | None:
    """A column's name as a formula must spell it, if it can."""
    if not name or "`" in name:
        return None
    return (
        name
        if re.fullmatch(r"[^\W\d][\w.]*", name) and name.lower() not in ("true", "false")
        else f"`{name}`"
    )


def _is_mark(char: str) -> bool:
    return unicodedata.category(char).startswith("M")


def _complaint(char: str) -> str:
    if char in "`'\"":
        return f"This {char} is never closed, or encloses nothing."
    narrow = unicodedata.normalize("NFKC", char)
    remedy = f"Type {narrow!r} instead, or if" if narrow != char and narrow.isascii() else "If"
    return (
        f"{char!r} has no meaning in a formula. "
        f"{remedy} it is part of a column's name, put the name in `back quotes`."
    )
