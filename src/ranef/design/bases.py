"""scale, poly, bs and ns: transforms that learn constants from the fitted rows.

Each takes those rows' values and returns a function from any values, shape (n,), to columns, shape
(width, n). The columns equal those of R's function of the same name. A ValueError is a complaint
about the user's arguments.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ranef.design.values import Values
from ranef.runtime.arrays import Floats
from ranef.runtime.memory import require_memory

Transform = Callable[[Floats], Floats]
MAX_DEGREE = 25
MAX_SPLINE_COLUMNS = 500


def scale(x: Values, center: Any = True, scale: Any = True) -> Transform:
    """Subtract the mean and divide by the sd (with n - 1), or use the numbers given."""

    def learn() -> list[float]:
        count, mean, least, most = x.outline
        origin = mean * center if isinstance(center, bool) else _number("center", center)
        spread = np.sqrt(x.total(lambda own: (own - origin) ** 2) / max(count - 1, 1))
        unit = spread**scale if isinstance(scale, bool) else _number("scale", scale)
        if not unit > 0 or (scale is True and center is True and least == most):
            raise ValueError("the values do not vary")
        return [origin, unit]

    origin, unit = x.settle(learn)
    return partial(_standardise, origin, unit)


def _standardise(origin: float, unit: float, x: Floats) -> Floats:
    return ((x - origin) / unit)[None]


def poly(x: Values, degree: Any = 1.0, raw: Any = False) -> Transform:
    """Orthonormal polynomials, by the three-term recurrence (Kennedy and Gentle 1980)."""
    powers = _whole("degree", degree, 1, MAX_DEGREE)
    if raw is True:
        return partial(_powers, powers)
    origin, *rest = x.settle(partial(_learn_recurrence, x, powers))
    if len(rest) != 2 * powers + 1:
        raise ValueError("its constants are for another degree")
    return partial(_recurrence, origin, rest[:powers], rest[powers:])


def _learn_recurrence(x: Values, powers: int) -> list[float]:
    """The origin, the shifts and the norms."""
    if (distinct := x.distinct(powers + 1)) <= powers:
        raise ValueError(f"the degree must be below the number of distinct values, {distinct}")
    count, origin, *_ = x.outline
    shifts, norms = list[float](), [math.sqrt(count)]
    for _ in range(powers):
        shifts.append(
            x.total(lambda own: (own - origin) * _columns(origin, shifts, norms, own)[-1] ** 2)
        )
        norms.append(
            math.sqrt(x.total(lambda own: _columns(origin, shifts, [*norms, 1], own)[-1] ** 2))
        )
    return [origin, *shifts, *norms]


def _powers(degree: int, x: Floats) -> Floats:
    return x ** np.arange(1.0, degree + 1)[:, None]


def _recurrence(origin: float, shifts: list[float], norms: list[float], x: Floats) -> Floats:
    return np.array(_columns(origin, shifts, norms, x)[2:])


def _columns(origin: float, shifts: list[float], norms: list[float], x: Floats) -> list[Floats]:
    columns = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for shift, (before, after) in zip(shifts, pairwise(norms), strict=True):
        columns.append(((x - origin - shift) * columns[-1] - before * columns[-2]) / after)
    return columns


def bs(
    x: Values,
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
    _require_room(spline, x)
    return np.ascontiguousarray(spline(x).T[first:])


def _require_room(spline: Any, x: Floats) -> None:
    require_memory(3 * len(spline.c) * x.size, "the spline's columns", "Use a smaller df.")


def ns(
    x: Values, df: Any = None, knots: Any = None, intercept: Any = False, boundary_knots: Any = None
) -> Transform:
    """Natural cubic splines: no curvature at the boundary knots, and straight beyond them."""
    first = int(intercept is not True)
    spline = _b_splines(x, 3, 2 - first, df, knots, boundary_knots)
    bends = spline(spline.t[[0, -1]], nu=2).T[first:]
    return partial(_natural_columns, spline, first, np.linalg.qr(bends, mode="complete").Q[:, 2:])


def _natural_columns(spline: Any, first: int, natural: Floats, x: Floats) -> Floats:
    _require_room(spline, x)
    inside = np.clip(x, spline.t[0], spline.t[-1])
    columns = spline(inside) + (x - inside)[:, None] * spline(inside, nu=1)
    return np.asarray(natural.T @ columns.T[first:])


def _b_splines(x: Values, degree: int, least: int, df: Any, knots: Any, boundary: Any) -> Any:
    """All B-splines on the knots. `least` is the df with no inner knot."""
    from scipy.interpolate import BSpline

    first, *inner, last = x.settle(partial(_learn_knots, x, least, df, knots, boundary))
    every = np.array([first] * (degree + 1) + inner + [last] * (degree + 1))
    return BSpline(every, np.eye(len(inner) + degree + 1), degree)


def _learn_knots(x: Values, least: int, df: Any, knots: Any, boundary: Any) -> list[float]:
    """Inner knots that are not given go at quantiles."""
    ends = np.array(x.outline[2:]) if boundary is None else _sorted("Boundary.knots", boundary)
    if (
        ends.size != 2
        or ends[0] == ends[1]
        or not (boundary is None or x.total(lambda own: 1.0 * (own >= ends[0]) * (own <= ends[1])))
    ):
        raise ValueError("it needs two different boundary knots, with values between them")
    if knots is None:
        count = 0 if df is None else _whole("df", df, least, MAX_SPLINE_COLUMNS) - least
        inner = x.quantiles(np.linspace(0, 1, count + 2)[1:-1], *ends)
    else:
        inner = _sorted("knots", knots)
    if inner.size > MAX_SPLINE_COLUMNS:
        raise ValueError(f"the limit is {MAX_SPLINE_COLUMNS} knots")
    if inner.size and not ends[0] < inner[0] <= inner[-1] < ends[1]:
        raise ValueError(
            f"its knots must lie strictly between {ends[0]:g} and {ends[1]:g}. "
            "Give other knots, or a smaller df"
        )
    return [ends[0], *inner, ends[1]]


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
