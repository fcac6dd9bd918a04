"""scale, poly, bs and ns: transforms that learn constants from the fitted rows.

Each takes those rows and returns a function from any values, shape (n,), to columns, shape
(width, n). The columns equal those of R's function of the same name. A ValueError is a complaint
about the user's arguments.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ranef.runtime.arrays import Floats
from ranef.runtime.memory import require_memory

Transform = Callable[[Floats], Floats]
MAX_DEGREE = 25
MAX_SPLINE_COLUMNS = 500


def scale(x: Floats, center: Any = True, scale: Any = True) -> Transform:
    """Subtract the mean and divide by the sd (with n - 1), or use the numbers given."""
    origin = x.mean() * center if isinstance(center, bool) else _number("center", center)
    spread = np.sqrt(np.sum((x - origin) ** 2) / max(x.size - 1, 1))
    unit = spread**scale if isinstance(scale, bool) else _number("scale", scale)
    if not unit > 0 or (scale is True and center is True and np.ptp(x) == 0):
        raise ValueError("the values do not vary")
    return partial(_standardise, origin, unit)


def _standardise(origin: float, unit: float, x: Floats) -> Floats:
    return ((x - origin) / unit)[None]


def poly(x: Floats, degree: Any = 1.0, raw: Any = False) -> Transform:
    """Orthonormal polynomials, by the three-term recurrence (Kennedy and Gentle 1980)."""
    powers = _whole("degree", degree, 1, MAX_DEGREE)
    if raw is True:
        return partial(_powers, powers)
    if (distinct := np.unique(x).size) <= powers:
        raise ValueError(f"the degree must be below the number of distinct values, {distinct}")
    origin, shifts, norms = float(x.mean()), list[float](), [math.sqrt(x.size)]
    columns = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for _ in range(powers):
        shifts.append(float((x - origin) @ columns[-1] ** 2))
        column = (x - origin - shifts[-1]) * columns[-1] - norms[-1] * columns[-2]
        norms.append(float(np.linalg.norm(column)))
        columns.append(column / norms[-1])
    return partial(_recurrence, origin, shifts, norms)


def _powers(degree: int, x: Floats) -> Floats:
    return x ** np.arange(1.0, degree + 1)[:, None]


def _recurrence(origin: float, shifts: list[float], norms: list[float], x: Floats) -> Floats:
    columns = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for shift, (before, after) in zip(shifts, pairwise(norms), strict=True):
        columns.append(((x - origin - shift) * columns[-1] - before * columns[-2]) / after)
    return np.array(columns[2:])


def bs(
    x: Floats,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3.0,
    intercept: Any = False,
    boundary_knots: Any = None,
) -> Transform:
    """B-splines. Beyond the boundary knots the outer polynomials continue."""
    power, first = _whole("degree", degree, 1, MAX_DEGREE), int(intercept is not True)
    spline = _b_splines(x, power, power + 1 - first, df, knots, boundary_knots)
    return partial(_spline_columns, spline, first)


def _spline_columns(spline: Any, first: int, x: Floats) -> Floats:
    return np.ascontiguousarray(spline(x).T[first:])


def ns(
    x: Floats, df: Any = None, knots: Any = None, intercept: Any = False, boundary_knots: Any = None
) -> Transform:
    """Natural cubic splines: no curvature at the boundary knots, and straight beyond them."""
    first = int(intercept is not True)
    spline = _b_splines(x, 3, 2 - first, df, knots, boundary_knots)
    bends = spline(spline.t[[0, -1]], nu=2).T[first:]
    return partial(_natural_columns, spline, first, np.linalg.qr(bends, mode="complete").Q[:, 2:])


def _natural_columns(spline: Any, first: int, natural: Floats, x: Floats) -> Floats:
    inside = np.clip(x, spline.t[0], spline.t[-1])
    columns = spline(inside) + (x - inside)[:, None] * spline(inside, nu=1)
    return np.asarray(natural.T @ columns.T[first:])


def _b_splines(x: Floats, degree: int, least: int, df: Any, knots: Any, boundary: Any) -> Any:
    """All B-splines on the knots. `least` is the df with no inner knot; more go at quantiles."""
    from scipy.interpolate import BSpline

    ends = np.array([x.min(), x.max()]) if boundary is None else _sorted("Boundary.knots", boundary)
    within = x[(x >= ends[0]) & (x <= ends[-1])]
    if ends.size != 2 or ends[0] == ends[1] or not within.size:
        raise ValueError("it needs two different boundary knots, with values between them")
    if knots is None:
        count = 0 if df is None else _whole("df", df, least, MAX_SPLINE_COLUMNS) - least
        inner = np.quantile(within, np.linspace(0, 1, count + 2)[1:-1])
    else:
        inner = _sorted("knots", knots)
    if inner.size > MAX_SPLINE_COLUMNS:
        raise ValueError(f"the limit is {MAX_SPLINE_COLUMNS} knots")
    if inner.size and not ends[0] < inner[0] <= inner[-1] < ends[1]:
        raise ValueError(
            f"its knots must lie strictly between {ends[0]:g} and {ends[1]:g}. "
            "Give other knots, or a smaller df"
        )
    width = inner.size + degree + 1
    require_memory(3 * width * x.size, "the spline's columns", "Use a smaller df.")
    every = np.concatenate([[ends[0]] * (degree + 1), inner, [ends[1]] * (degree + 1)])
    return BSpline(every, np.eye(width), degree)


def _number(name: str, value: Any) -> float:
    if not isinstance(value, float):
        raise ValueError(f"{name} must be a number")
    return value


def _whole(name: str, value: Any, low: int, high: int) -> int:
    if not (isinstance(value, float) and value.is_integer() and low <= value <= high):
        raise ValueError(f"{name} must be a whole number from {low} to {high}")
    return int(value)


def _sorted(name: str, value: Any) -> Floats:
    values = value if isinstance(value, list) else [value]
    return np.sort([_number(f"each of {name}", item) for item in values])
