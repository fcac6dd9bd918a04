"""Quantiles for intervals."""

from numbers import Real

import numpy as np
from scipy import special

from ranef.errors import RanefError
from ranef.runtime.arrays import Floats

FEW = 1_000


def check_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise RanefError(f"level cannot be {level!r}. Use a share between 0 and 1, such as 0.95.")


def half_width(std_error: Floats, level: float, df: Floats | None = None) -> Floats:
    """Half the length of a t interval, or of a normal one if there is no df."""
    check_level(level)
    upper = (1 + level) / 2
    if df is None or np.isinf(df).all():
        return std_error * float(special.ndtri(upper))
    if df.size <= FEW:
        return std_error * special.stdtrit(df, upper)
    # The quantile is slow to compute, and its logarithm is nearly linear in 1 / df.
    grid = np.linspace(1 / df.max(), 1 / df.min(), FEW)
    return std_error * np.exp(np.interp(1 / df, grid, np.log(special.stdtrit(1 / grid, upper))))
