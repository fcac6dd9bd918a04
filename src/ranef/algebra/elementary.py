"""exp and log in plain arithmetic, good to about two units in the last place.

A loop that calls the system's own takes one row at a time. With these it takes four or eight.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import float64
from numba.extending import intrinsic

from ranef.runtime.jit import scalar

_LOG_2 = math.log(2)
_LOG_2_HIGH = round(_LOG_2 * 2**32) / 2**32  # short, so that its multiples are exact
_LOG_2_LOW = -4.2009150726810846e-11
_ROUNDER = 1.5 * 2**52 + 1023
"""Adding this leaves a float's biased exponent in the last bits."""
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def polynomial(coefficients: Iterable[float]) -> Callable[[float], float]:
    """For kernels, by Estrin's scheme, whose steps can overlap. The constant term comes first."""
    constants = [ir.Constant(ir.DoubleType(), float(value)) for value in coefficients]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        terms, power = constants, values[0]
        while len(terms) > 1:
            highs = (builder.fmul(term, power, flags=["contract"]) for term in terms[1::2])
            pairs = zip(terms[::2], highs, strict=False)
            sums = [builder.fadd(*pair, flags=["contract"]) for pair in pairs]
            terms, power = sums + terms[2 * len(sums) :], builder.fmul(power, power)
        return terms[0]

    function: Callable[[float], float] = intrinsic(lambda _, x: (float64(float64), generate))
    return function


_exp_series = polynomial(1 / math.factorial(power + 1) for power in range(13))
_atanh_series = polynomial(2 / odd for odd in range(1, 22, 2))


@scalar
def exp_and_expm1(x: float) -> tuple[float, float]:
    """exp(x) = 2^k exp(r), for |r| < 0.35. Beyond 700 either way, x counts as 700."""
    x = 700.0 if x > 700 else -700.0 if x < -700 else x
    rounded = x * (1 / _LOG_2) + _ROUNDER
    k = rounded - _ROUNDER
    r = x - k * _LOG_2_HIGH - k * _LOG_2_LOW
    power: float = np.int64(np.float64(rounded).view(np.int64) << 52).view(np.float64)
    rise = power * r * _exp_series(r)
    return power + rise, (power - 1) + rise


@scalar
def log(x: float) -> float:
    """log(2^k m) = k log(2) + 2 atanh((m - 1) / (m + 1)), for m between 0.71 and 1.41."""
    bits = np.float64(x).view(np.int64)
    k = (bits - _ROOT_HALF_BITS) >> 52
    m: float = np.int64(bits - (k << 52)).view(np.float64)
    ratio = (m - 1) / (m + 1)
    value = float(np.int32(k)) * _LOG_2 + ratio * _atanh_series(ratio * ratio)
    return value if x > 0 else math.nan


@scalar
def log1p(x: float) -> float:
    rounded = 1 + x
    return log(rounded) + (x - (rounded - 1)) / rounded
