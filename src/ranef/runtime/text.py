"""Keep users' text as text."""


def printable(text: str) -> str:
    """Spell out control characters, so that a label cannot command a terminal."""
    return "".join(c if c.isprintable() or c in "\xa0\u3000" else ascii(c)[1:-1] for c in text)
