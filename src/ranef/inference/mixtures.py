"""A family's distribution when eta is itself normal.

The integrals use the trapezoidal rule, whose error falls exponentially with the step for a smooth
integrand (Trefethen and Weideman 2014). The step follows how fast the family changes with eta.
"""

from collections.abc import Callable

import numpy as np

from ranef.families.family import Family, Given
from ranef.families.links import Link
from ranef.runtime.arrays import Floats, Mask

MOST_NODES = 801
BISECTIONS = 36


def averaged(
    quantity: Callable[[Given], Floats], given: Given, variance: Floats | None, sharp: float = 1.0
) -> Floats:
    """The mean of a quantity that is at most exponential, and smooth over 1 / sharp in eta."""
    if variance is None:
        return quantity(given)
    sd = np.sqrt(variance)
    widest = float(sd.max(initial=0))
    return _expectation(quantity, given, sd, 1.75 * min(sharp * widest, 170), 7 + min(widest, 12))


def averaged_mean(family: Family, given: Given, variance: Floats | None) -> Floats:
    if family.link.name == "log":
        return family.mean(given._replace(eta=lifted(given, variance)))
    return averaged(family.mean, given, variance)


def averaged_inverse(link: Link, given: Given, variance: Floats) -> Floats:
    if link.name == "log":
        return link.inverse(lifted(given, variance))
    return averaged(lambda node: link.inverse(node.eta), given, variance)


def lifted(given: Given, variance: Floats | None) -> Floats:
    """The logarithm of the average of exp(eta)."""
    return given.eta if variance is None else given.eta + variance / 2


def quantiles(family: Family, given: Given, variance: Floats, shares: list[float]) -> Floats:
    """Those of a new observation, on the mean's scale: shape (len(shares), n)."""
    sd, out = np.sqrt(variance), np.empty((len(shares), variance.size))
    with np.errstate(all="ignore"):
        counts = given._replace(zero_inflation=-np.inf)
        ends = (counts._replace(eta=given.eta + side * sd) for side in (-2, 0, 2))
        steepness = sd * np.sqrt(np.fmax.reduce([family.information(end) for end in ends]))
    grades = np.ceil(np.log2(np.nan_to_num(steepness).clip(0.5, MOST_NODES)))
    for grade in np.unique(grades):
        rows = np.flatnonzero(grades == grade)
        for own, share in zip(out, shares, strict=True):
            own[rows] = _quantile(family, given.take(rows), sd[rows], 2.0**grade, share)
    return family.to_mean_scale(out, given)


def _quantile(family: Family, given: Given, sd: Floats, steepness: float, share: float) -> Floats:
    """Widen a bracket until it holds the quantile, then halve it."""

    def reached(y: Floats) -> Mask:
        return _expectation(lambda node: family.cdf(y, node), given, sd, steepness, 5.0) >= share

    middle, width = family.typical(given)
    if family.discrete:
        middle, width = np.full_like(sd, -1.0), np.ceil(np.abs(middle)).clip(1, 1e15)
    low, high = middle.copy(), middle + width
    for doubling in range(1, 80):
        short = ~reached(high)
        past = np.zeros_like(short) if family.discrete else reached(low)
        if not (short.any() or past.any()):
            break
        high[short] = (middle + width * 3.0**doubling)[short]
        low[past] = (middle - width * 3.0**doubling)[past]
    else:
        high[short] = np.inf
    for _ in range(60 if family.discrete else BISECTIONS):
        middle = np.ceil((low + high) / 2) if family.discrete else (low + high) / 2
        if np.array_equal(middle, high):
            break
        low, high = np.where(reached(middle), (low, middle), (middle, high))
    return high + 0.0  # never -0


def _expectation(
    quantity: Callable[[Given], Floats], given: Given, sd: Floats, steepness: float, reach: float
) -> Floats:
    """`steepness` is the sd of eta over the distance in which the quantity changes."""
    side = min(int(reach * np.hypot(1, steepness)), MOST_NODES // 2)
    nodes = np.linspace(-reach, reach, 2 * side + 1)
    weights = np.exp(-(nodes**2) / 2)
    pairs = zip(nodes, weights / weights.sum(), strict=True)
    return np.asarray(sum(w * quantity(given._replace(eta=given.eta + z * sd)) for z, w in pairs))
