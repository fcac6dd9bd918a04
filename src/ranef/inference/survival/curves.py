"""Tables of a survival model's curves and summaries."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ranef.errors import RanefError
from ranef.families.lifetime import Lifetime
from ranef.inference.predict import long_table
from ranef.inference.propagation import COLUMNS, Chunk, over_rows
from ranef.inference.rows import Groups, Request
from ranef.inference.survival import baseline, parametric
from ranef.likelihood.estimate import Fitted
from ranef.runtime.arrays import Floats


def curve_table(
    fitted: Fitted, kind: str, new: Any, times: Any, groups: Groups, level: float
) -> pd.DataFrame:
    """`kind` names a method of the two classes of curves."""
    curves = _curves(fitted, level)
    moments = read_moments(times, kind in ("hazard", "restricted_mean"))
    if not hasattr(curves, kind):
        raise RanefError(
            "A Cox model's hazard is zero between events. Ask for cumulative=True, or use a "
            "parametric family, such as weibull."
        )
    out = _over_rows(fitted, new, groups, lambda c: getattr(curves, kind)(c, moments), moments.size)
    return long_table(out, "time", moments.tolist())


def median_table(fitted: Fitted, new: Any, groups: Groups, level: float) -> pd.DataFrame:
    out = _over_rows(fitted, new, groups, _curves(fitted, level).median, 1)
    return pd.DataFrame(dict(zip(COLUMNS, out[:, 0], strict=True)))


def read_moments(times: Any, positive: bool) -> Floats:
    try:
        moments = np.array(times, float, ndmin=1)
    except TypeError, ValueError:
        moments = np.empty(0)
    allowed = (moments > 0 if positive else moments >= 0) & np.isfinite(moments)
    if moments.ndim > 1 or not (moments.size and allowed.all()):
        least = "above 0" if positive else "0 or more"
        raise RanefError(f"The times must be numbers, {least}, such as [10, 26, 52].")
    return moments


def _over_rows(
    fitted: Fitted, new: Any, groups: Groups, compute: Callable[[Chunk], Floats], width: int
) -> Floats:
    design, first = fitted.design, int(fitted.response.lifetimes.exact.argmax())
    # A Cox baseline is pinned by the rows that have events, wherever zero lies.
    origin = design.fixed_matrix(design.rows, slice(first, first + 1)) * fitted.family.free_baseline
    request = Request(groups, ["dispersion"], design.formula.strata_columns())
    return over_rows(fitted, new, request, compute, width, origin)


def _curves(fitted: Fitted, level: float) -> parametric.Curves | baseline.Curves:
    if isinstance(fitted.family, Lifetime):
        return parametric.Curves(fitted.family, level)
    return baseline.Curves(fitted, level)
