"""The product-limit estimate (Kaplan and Meier 1958), and the log-rank test."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from ranef.algebra.risksets import RiskSets, risk_sums
from ranef.inference.intervals import half_width
from ranef.runtime.arrays import Codes, Floats, Integers
from ranef.runtime.jit import kernel
from ranef.runtime.memory import require_memory

HALF = 1e-9
"""A curve this close to one half sits on it."""


class ProductLimit(NamedTuple):
    """By slot. Each stratum of the risk sets has its own curve."""

    at_risk: Floats
    events: Floats
    surviving: Floats
    greenwood: Floats
    """The variance of log(surviving)."""

    def band(self, level: float) -> Floats:
        """The estimate, with limits from the scale of log(-log S). They are missing at 0."""
        with np.errstate(all="ignore"):
            logs = np.log(self.surviving)
            factor = np.exp(half_width(np.sqrt(self.greenwood) / -logs, level))
            return np.array([self.surviving, np.exp(logs * factor), np.exp(logs / factor)])


def product_limit(sets: RiskSets, weights: Floats | None) -> ProductLimit:
    ones = np.ones((1, sets.stops.size))
    at_risk, events = risk_sums(sets, ones[0] if weights is None else weights, ones)[:, 0]
    return ProductLimit(at_risk, events, *_multiply(sets.deaths, at_risk, events))


@kernel
def _multiply(deaths: Integers, at_risk: Floats, events: Floats) -> tuple[Floats, Floats]:
    surviving, greenwood = np.empty(deaths.size), np.zeros(deaths.size)
    for slot in range(deaths.size):
        surviving[slot], left = 1.0, at_risk[slot] - events[slot]
        if deaths[slot]:
            left = left if left > 1e-12 * at_risk[slot] else 0.0
            surviving[slot] = surviving[slot - 1] * left / at_risk[slot]
            greenwood[slot] = greenwood[slot - 1] + events[slot] / (at_risk[slot] * left)
    return surviving, greenwood


def median(times: Floats, curve: Floats, last_time: float) -> float:
    """Where a curve first reaches one half; the middle of a stretch that sits on it."""
    reached, passed = curve <= 0.5 + HALF, curve < 0.5 - HALF
    if not reached.any():
        return math.nan
    return (
        float(times[reached.argmax()] + (times[passed.argmax()] if passed.any() else last_time)) / 2
    )


def restricted_mean(times: Floats, own: ProductLimit, horizon: float, level: float) -> Floats:
    """The area under one curve, and its limits. The arrays start with the opening slot."""
    areas = own.surviving * np.diff(times.clip(0, horizon), append=horizon)
    later, left = areas[::-1].cumsum()[::-1], own.at_risk - own.events
    used = (later > 0) & (own.events > 0)
    variance = np.sum(later[used] ** 2 * own.events[used] / (own.at_risk * left)[used])
    limits = later[0] + half_width(np.sqrt(variance), level) * np.array([0, -1, 1])
    return np.asarray(limits.clip(0, horizon))


def logrank(sets: RiskSets, weights: Floats, groups: Codes) -> tuple[float, int, float]:
    """The chi-square statistic, its df and p. The sets' strata are those of the test."""
    count = int(groups.max()) + 1
    require_memory(
        5.0 * count * sets.times.size + count * weights.size,
        f"a test of {count:,} groups",
        "Use fewer groups.",
    )
    members = (groups == np.arange(count)[:, None]).astype(float)
    at_risk, events = risk_sums(sets, weights, members)[:, :, sets.deaths > 0]
    total, deaths = at_risk.sum(0), events.sum(0)
    shares = at_risk / total
    spread = deaths * np.where(total > 1, (total - deaths) / np.maximum(total - 1, 1e-300), 0.0)
    covariance = np.diag(shares @ spread) - (shares * spread) @ shares.T
    differences = events.sum(1) - shares @ deaths
    solved, _, df, _ = np.linalg.lstsq(covariance, differences, rcond=1e-10)
    statistic = float(solved @ differences) if df else math.nan
    return statistic, int(df), float(special.chdtrc(df, statistic))
