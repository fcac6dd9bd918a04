"""The values that a transform learns from, which may be too many to hold at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import add
from typing import Any, Self

import numpy as np

from ranef.runtime.arrays import Floats

STRIDE = 1_000
"""A sketch keeps one in so many of a part's sorted values."""


@dataclass(eq=False)
class Values:
    fold: Callable[[Callable[[Floats], Any], Callable[[Any, Any], Any]], Any]
    """Applies the first function to each part, and merges the results by the second."""
    constants: list[float] | None = None
    """What the transform has learned."""

    @classmethod
    def of(cls, x: Floats) -> Self:
        return cls(lambda work, _: work(x))

    def settle(self, learn: Callable[[], list[float]]) -> list[float]:
        """`learn` is called unless the constants are known already."""
        if self.constants is None:
            self.constants = list(map(float, learn()))
        return self.constants

    @cached_property
    def outline(self) -> tuple[int, float, float, float]:
        """The count, mean, least and greatest."""

        def of_part(x: Floats) -> Floats:
            return np.array([[x.size, x.sum(), x.min(initial=np.inf), x.max(initial=-np.inf)]])

        counts, sums, lows, highs = self.fold(of_part, _joined).T
        return int(counts.sum()), sums.sum() / counts.sum(), lows.min(), highs.max()

    def total(self, function: Callable[[Floats], Floats]) -> float:
        return float(self.fold(lambda x: function(x).sum(), add))

    def distinct(self, most: int) -> int:
        """How many differ, counting no further than `most`."""
        return len(self.fold(lambda x: np.unique(x)[:most], lambda a, b: np.union1d(a, b)[:most]))

    def quantiles(self, shares: Floats, low: float, high: float) -> Floats:
        """R's usual ones, of the values within these limits.

        A sketch brackets each rank that is needed, and a second pass counts within the brackets.
        """
        if not shares.size:
            return shares

        def within(x: Floats) -> Floats:
            return np.sort(x[(x >= low) & (x <= high)])

        def sketched(x: Floats) -> list[tuple[int, Floats]]:
            return [((own := within(x)).size, own[::STRIDE].copy())]

        sizes, sketches = zip(*self.fold(sketched, add), strict=True)
        places, sketch = shares * (sum(sizes) - 1), np.sort(np.concatenate([*sketches, [high]]))
        marks = (places // STRIDE).astype(int)
        floors, ceilings = sketch[marks], sketch.take(marks + len(sizes) + 2, mode="clip")

        def counted(x: Floats) -> list[list[tuple[int, Floats, Any]]]:
            own = within(x)
            spans = zip(own.searchsorted(floors), own.searchsorted(ceilings, "right"), strict=True)
            return [[(a, *np.unique(own[a:b], return_counts=True)) for a, b in spans]]

        brackets = zip(*self.fold(counted, add), strict=True)
        return np.array([_at_rank(*pair) for pair in zip(places, brackets, strict=True)])


def _at_rank(place: float, parts: tuple[tuple[int, Floats, Any], ...]) -> float:
    """From each part's count below a bracket, and its values in it with their counts."""
    below, values, counts = zip(*parts, strict=True)
    order = (merged := np.concatenate(values)).argsort()
    ends = sum(below) + np.concatenate(counts)[order].cumsum()
    lower, upper = merged[order][ends.searchsorted([np.floor(place), np.ceil(place)], "right")]
    return float(lower + (upper - lower) * (place % 1))


def _joined(first: Floats, second: Floats) -> Floats:
    return np.concatenate([first, second])
