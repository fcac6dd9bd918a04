"""Numbers that carry their derivatives, so that a log density is written once, as a formula.

A row has up to three predictors. The first, eta, holds the group effects. The Laplace approximation
needs the derivative in each predictor, and two more derivatives of those in eta. This is
forward-mode differentiation (Griewank and Walther 2008); the compiler drops what a caller ignores.
"""

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numba.extending import overload

from ranef.algebra import elementary
from ranef.runtime.jit import folding, scalar

Series = tuple[float, float, float]
"""A quantity with its first and second derivatives in eta."""
ONE, ZERO = (1.0, 0.0, 0.0), (0.0, 0.0, 0.0)


class _Fields(NamedTuple):
    value: float
    by_eta: Series
    by_second: Series
    by_third: Series


class Jet(_Fields):
    """A value, and its derivative in each predictor. The operators work in kernels only."""

    if TYPE_CHECKING:

        def __add__(self, other: Jet | float) -> Jet: ...  # type: ignore[override]
        def __radd__(self, other: float) -> Jet: ...
        def __sub__(self, other: Jet | float) -> Jet: ...
        def __rsub__(self, other: float) -> Jet: ...
        def __mul__(self, other: Jet) -> Jet: ...  # type: ignore[override]
        def __rmul__(self, other: float) -> Jet: ...  # type: ignore[override]
        def __neg__(self) -> Jet: ...


@folding
def _times(p: Series, x: Series) -> Series:
    """Leibniz's rule."""
    return p[0] * x[0], p[0] * x[1] + p[1] * x[0], p[0] * x[2] + 2 * p[1] * x[1] + p[2] * x[0]


@folding
def _plus(x: Series, y: Series) -> Series:
    return x[0] + y[0], x[1] + y[1], x[2] + y[2]


@folding
def _along(x: Jet, f1: float, f2: float, f3: float) -> Series:
    """f'(x), by the chain rule."""
    slope, bend, _ = x.by_eta
    return f1, f2 * slope, f3 * slope * slope + f2 * bend


@scalar
def _varying(value: float, slope: Series, x: Jet) -> Jet:
    """A value whose derivatives are those of x, times `slope`."""
    return Jet(
        value, _times(slope, x.by_eta), _times(slope, x.by_second), _times(slope, x.by_third)
    )


@scalar
def _joined(value: float, x: Jet, y: Jet) -> Jet:
    by_second, by_third = _plus(x.by_second, y.by_second), _plus(x.by_third, y.by_third)
    return Jet(value, _plus(x.by_eta, y.by_eta), by_second, by_third)


@scalar
def chain(x: Jet, f0: float, f1: float, f2: float, f3: float) -> Jet:
    """f(x), from f and its first three derivatives at x."""
    return _varying(f0, _along(x, f1, f2, f3), x)


def _product(x: Jet, y: Jet) -> Jet:
    left = _varying(0.0, (y.value, y.by_eta[0], y.by_eta[1]), x)
    return _joined(x.value * y.value, left, _varying(0.0, (x.value, x.by_eta[0], x.by_eta[1]), y))


def _define(operation: Callable[..., Any], **cases: Callable[..., Jet]) -> None:
    """Each case is named for its operands: j for a jet, and n for a plain number."""

    def choose(*kinds: Any) -> Any:
        names = ("j" if getattr(kind, "instance_class", None) is Jet else "n" for kind in kinds)
        return cases.get("".join(names))

    typer = (lambda x: choose(x)) if "j" in cases else (lambda x, y: choose(x, y))
    options = {"forceinline": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    overload(operation, jit_options=options, strict=False)(typer)


_define(operator.neg, j=lambda x: _varying(-x.value, (-1.0, 0.0, 0.0), x))
_define(
    operator.add,
    jj=lambda x, y: _joined(x.value + y.value, x, y),
    jn=lambda x, y: Jet(x.value + y, x.by_eta, x.by_second, x.by_third),
    nj=lambda x, y: y + x,
)
_define(operator.sub, jj=lambda x, y: x + -y, jn=lambda x, y: x + -y, nj=lambda x, y: -y + x)
_define(operator.mul, jj=_product, nj=lambda x, y: _varying(x * y.value, (x, 0.0, 0.0), y))


@scalar
def exp(x: Jet) -> Jet:
    value, _ = elementary.exp_and_expm1(x.value)
    return chain(x, value, value, value, value)


@scalar
def log(x: Jet) -> Jet:
    slope = 1 / x.value
    return chain(x, elementary.log(x.value), slope, -slope * slope, 2 * slope * slope * slope)


@scalar
def log1p(x: Jet) -> Jet:
    slope = 1 / (1 + x.value)
    return chain(x, elementary.log1p(x.value), slope, -slope * slope, 2 * slope * slope * slope)


@scalar
def log1p_exp(x: Jet) -> Jet:
    """log(1 + exp(x)), whose derivative is the logistic function p."""
    small, _ = elementary.exp_and_expm1(-abs(x.value))
    larger = 1 / (1 + small)
    p, q = (larger, small * larger) if x.value > 0 else (small * larger, larger)
    value = (x.value if x.value > 0 else 0.0) + elementary.log1p(small)
    return chain(x, value, p, p * q, p * q * (q - p))


@scalar
def log1m_exp(x: Jet) -> Jet:
    """log(1 - exp(x)), accurate at both ends (Maechler 2012)."""
    power, less_one = elementary.exp_and_expm1(x.value)
    value = elementary.log1p(-power) if power < 0.5 else elementary.log(-less_one)
    odds = power / less_one if x.value > -700 else 0.0
    return chain(x, value, odds, odds * (1 - odds), odds * (1 - odds) * (1 - 2 * odds))


LOG_ROOT_2_PI = math.log(2 * math.pi) / 2
_mills_series = elementary.polynomial([1, -1, 3, -15, 105, -945, 10395])


@scalar
def log_normal_cdf(x: Jet) -> Jet:
    """Its derivative is the inverse Mills ratio, which has a series in the far tail."""
    z = x.value
    tail, log_density = math.erfc(abs(z) * math.sqrt(0.5)) / 2, -z * z / 2 - LOG_ROOT_2_PI
    if z < -30:
        ratio = -z / _mills_series(1 / (z * z))
        value = log_density - math.log(ratio)
    else:
        value = elementary.log1p(-tail) if z > 0 else elementary.log(tail)
        ratio = elementary.exp_and_expm1(log_density)[0] / (1 - tail if z > 0 else tail)
    bend = -ratio * (z + ratio)
    return chain(x, value, ratio, bend, -ratio - bend * (z + 2 * ratio))


_POWERS = np.arange(1, 15, 2)
_STIRLING = np.array([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156])
_series, _series_1, _series_2, _series_3 = map(
    elementary.polynomial, np.cumprod([_STIRLING, -_POWERS, -_POWERS - 1, -_POWERS - 2], axis=0)
)


@scalar
def stirling_error(x: Jet) -> Jet:
    """log Gamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2.

    Densities written with it keep their digits at large shapes (Loader 2000). Below 8, where
    Stirling's series fails, Gamma(x) = Gamma(x + 8) / (x (x + 1) ... (x + 7)).
    """
    own = Jet(x.value, ONE, ZERO, ZERO)
    r = 1 / (x.value + 8 if x.value < 8 else x.value)
    s = r * r
    error = chain(own, _series(s) * r, _series_1(s) * s, _series_2(s) * s * r, _series_3(s) * s * s)
    if x.value < 8:
        pair = own * (own + 7.0)
        rising = pair * (pair + 6.0) * (pair + 10.0) * (pair + 12.0)
        error = error + (own + 7.5) * log(own + 8.0) - (own - 0.5) * log(own) - log(rising) - 8.0
    return chain(x, error.value, error.by_eta[0], error.by_eta[1], error.by_eta[2])
