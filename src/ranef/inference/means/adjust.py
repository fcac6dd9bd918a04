"""Adjust a family of tests and intervals for their number."""

import math
from functools import cache

import numpy as np
from scipy import special

from ranef.inference.intervals import half_width
from ranef.inference.wald import two_sided
from ranef.runtime.arrays import Floats

METHODS = ("tukey", "holm", "bonferroni", "none")
AT_ONCE = 500


def adjusted(
    method: str, statistic: Floats, df: Floats, means: int, level: float
) -> tuple[Floats, Floats]:
    """The p-values, and how many standard errors make half an interval.

    Tests that are missing do not count. Holm's method has no intervals, so it takes Bonferroni's.
    """
    p, tests = two_sided(statistic, df), max(int(np.isfinite(statistic).sum()), 1)
    if method == "none" or tests == 1:
        return p, half_width(np.ones(p.size), level, df)
    multiples = half_width(np.ones(p.size), 1 - (1 - level) / tests, df)
    if method == "bonferroni":
        return np.minimum(p * tests, 1), multiples
    if method == "holm":
        order = np.argsort(p)[:tests]
        p[order] = np.maximum.accumulate(p[order] * np.arange(tests, 0, -1)).clip(max=1)
        return p, multiples
    tails = range_tail(math.sqrt(2) * np.abs(statistic), means, df)
    return tails, _critical_ranges(means, df, level) / math.sqrt(2)


def _critical_ranges(means: int, df: Floats, level: float) -> Floats:
    """By bisection. Between many df, the logarithm is interpolated in 1 / df."""
    distinct, places = np.unique(np.round(df, 4), return_inverse=True)
    if distinct.size > AT_ONCE:
        grid = np.linspace(1 / np.nanmax(df), 1 / np.nanmin(df), AT_ONCE).clip(1e-8)
        return np.exp(np.interp(1 / df, grid, np.log(_critical_ranges(means, 1 / grid, level))))
    low = np.zeros(distinct.size)
    high = 2 * half_width(np.ones(distinct.size), 1 - (1 - level) / means**2, distinct)
    for _ in range(36):
        middle = (low + high) / 2
        low, high = np.where(
            range_tail(middle, means, distinct) > 1 - level, (middle, high), (low, middle)
        )
    return np.asarray(high[places])


def range_tail(q: Floats, means: int, df: Floats) -> Floats:
    """The chance that the studentised range of that many normal means exceeds q.

    The trapezoidal rule runs over log(s), where s is the estimate of their sd.
    """
    if q.size > AT_ONCE:
        pieces = (slice(start, start + AT_ONCE) for start in range(0, q.size, AT_ONCE))
        return np.concatenate([range_tail(q[own], means, df[own]) for own in pieces])
    df = np.minimum(df, 1e8)[:, None]
    shrunk = -np.log1p(q[:, None] ** 2 / (2 * df)) / 2  # where a far tail comes from
    logs = np.linspace(shrunk - 7 / np.sqrt(df) - 25 / df, 6 / np.sqrt(df), 200, axis=1)[..., 0]
    half = df / 2
    density = (
        half * (2 * logs - np.expm1(2 * logs))
        + np.log(2)
        + half * np.log(half)
        - half
        - special.gammaln(half)
    )
    tails = np.interp(q[:, None] * np.exp(logs), *_range_table(means))
    return np.asarray((np.exp(density + tails).sum(1) * (logs[:, 1] - logs[:, 0])).clip(max=1))


@cache
def _range_table(means: int) -> tuple[Floats, Floats]:
    """Ranges w of standard normals, and the log of the chance of a larger one."""
    w = np.linspace(0, 1, 3000) ** 2 * 50
    z = w[:, None] / 2 + np.linspace(-8, 8, 81)  # the largest
    below = special.log_ndtr(z)
    with np.errstate(divide="ignore"):
        outside = -np.expm1(
            (means - 1) * np.log1p(-np.exp(special.log_ndtr(z - w[:, None]) - below))
        )
    densities = means * np.exp((means - 1) * below - z * z / 2) / math.sqrt(2 * math.pi)
    return w, np.log((densities * outside).sum(1) * 0.2)
