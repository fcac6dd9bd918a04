"""Means and intervals of draws, which lie along the last axis."""

import math
from dataclasses import dataclass

import numpy as np

from ranef.errors import require_choice, warn
from ranef.inference.intervals import check_level
from ranef.runtime.arrays import Floats, Mask

EQUAL_TAILED = "equal-tailed"
BLOCK_NUMBERS = 2**20
WILD = 0.1
"""The Monte Carlo error of a mean, as a share of it."""


@dataclass(frozen=True)
class Interval:
    level: float = 0.95
    kind: str = EQUAL_TAILED

    def __post_init__(self) -> None:
        check_level(self.level)
        require_choice("interval", self.kind, [EQUAL_TAILED, "hdi"])

    def limits(self, draws: Floats, discrete: bool = False) -> Floats:
        """On a new first axis. The highest-density interval is the shortest with that share."""
        ordered, count = np.sort(draws), draws.shape[-1]
        if self.kind == "hdi":
            length = min(int(self.level * count), count - 1)
            with np.errstate(invalid="ignore"):
                widths = np.nan_to_num(
                    ordered[..., length:] - ordered[..., : count - length], nan=np.inf
                )
            ends = widths.argmin(-1)[..., None] + [0, length]
            return np.moveaxis(np.take_along_axis(ordered, ends, -1), -1, 0)
        places = (count - 1) * (1 + np.array([-self.level, self.level])) / 2
        places = np.rint(places) if discrete else places
        below = ordered[..., np.floor(places).astype(int)]
        above = ordered[..., np.ceil(places).astype(int)]
        with np.errstate(invalid="ignore"):
            return np.moveaxis(
                np.where(below == above, below, below + places % 1 * (above - below)), -1, 0
            )

    def summary(self, draws: Floats) -> Floats:
        """The mean, sd and limits of each row."""
        out, size = np.empty((4, len(draws))), max(BLOCK_NUMBERS // draws.shape[1], 1)
        with np.errstate(all="ignore"):
            for start in range(0, len(draws), size):
                own = draws[start : start + size]
                spread = own.std(1, ddof=int(own.shape[1] > 1))
                out[:, start : start + size] = own.mean(1), spread, *self.limits(own)
        return out


def steady_means(draws: Floats, smoother: Floats | None = None) -> tuple[Floats, Mask]:
    """Means, but medians where a few draws would decide the mean; and where that is so.

    The exponential of a parameter with a long tail has no mean at all. `smoother` are draws with
    the same means and less noise.
    """
    own = draws if smoother is None else smoother
    with np.errstate(all="ignore"):
        means, errors = own.mean(-1), own.std(-1) / math.sqrt(max(own.shape[-1], 1000))
        wild = ~(errors <= WILD * means) & (own.min(-1) >= 0) & (own.max(-1) > 1)
    means[wild] = np.median(draws[wild], axis=-1)
    return means, wild


def warn_of_medians(subject: str, wild: Mask) -> None:
    if wild.any():
        warn(
            f"The estimate for {subject} is the posterior median, because a few very large draws "
            "would decide the mean. A narrower prior for the sds or coefficients would shorten "
            "that tail."
        )
