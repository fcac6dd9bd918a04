"""Spell numbers for people."""

import math
from collections.abc import Sequence

DIGITS = 4


def to_precision(values: Sequence[float], unit: float, digits: int = 3) -> list[str]:
    """Values to the decimal place that shows those digits of `unit`, such as their error."""
    place = math.floor(math.log10(unit)) if 0 < unit < math.inf else 0
    if -5 <= place <= 8:
        return [f"{value:z.{max(digits - 1 - place, 0)}f}" for value in values]
    return [f"{value:.{DIGITS - 1}e}" for value in values]


def significant(value: float) -> str:
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    place = math.floor(math.log10(abs(value)))
    return f"{value:.{max(DIGITS - 1 - place, 0)}f}" if -4 <= place <= 8 else f"{value:.3e}"


def p_value(value: float) -> str:
    return "<0.0001" if value < 1e-4 else f"{value:.4f}"
