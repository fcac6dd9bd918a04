"""Pareto-smoothed importance sampling (Vehtari and others 2024), for many rows at once."""

import math

import numpy as np
from scipy import special

from ranef.runtime.arrays import Floats

FEWEST_DRAWS = 100


def leave_one_out(log_densities: Floats) -> tuple[Floats, Floats]:
    """From shape (rows, draws): each row's log predictive density without it, and its Pareto k.

    The weights are one over the densities. Outside the smoothed tail, weight times density is 1.
    """
    count = log_densities.shape[1]
    length = math.ceil(min(0.2 * count, 3 * math.sqrt(count)))
    ordered = np.partition(log_densities, length)
    tail = np.sort(ordered[:, : length + 1])[:, ::-1]
    least = tail[:, -1:]
    weights = np.exp(least - tail)
    k, smoothed = _smooth(weights[:, 1:] - weights[:, :1])
    smoothed = np.where(
        np.isfinite(k)[:, None], np.minimum(smoothed + weights[:, :1], 1), weights[:, 1:]
    )
    total = np.exp(least - ordered[:, length:]).sum(1) + smoothed.sum(1)
    products = np.logaddexp(
        math.log(count - length), special.logsumexp(np.log(smoothed) + tail[:, 1:] - least, 1)
    )
    flat = weights[:, 0] > 1 - 1e-9
    return least[:, 0] + products - np.log(total), np.where(flat, 0.0, np.nan_to_num(k, nan=np.inf))


def log_mean(log_densities: Floats) -> Floats:
    most = log_densities.max(1)
    return np.asarray(most + np.log(np.exp(log_densities - most[:, None]).mean(1)))


def _smooth(excesses: Floats) -> tuple[Floats, Floats]:
    """Fit generalized Pareto distributions to rising rows, by Zhang and Stephens (2009).

    Returns their shapes, shrunk a little towards 0.5, and their quantiles.
    """
    length = excesses.shape[1]
    points, quartile = 30 + math.isqrt(length), excesses[:, int(length / 4 + 0.5) - 1, None]
    quartile = np.where(quartile > 0, quartile, excesses[:, -1:] / length)  # repeated draws
    grid = 1 / excesses[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-grid[:, :, None] * excesses[:, None]).mean(2)
    rate = (special.softmax(length * (np.log(-grid / shapes) - shapes), 1) * grid).sum(
        1, keepdims=True
    )
    shape = np.log1p(-rate * excesses).mean(1, keepdims=True)
    k = (length * shape + 5) / (length + 10)
    upper = np.log1p(-(np.arange(length) + 0.5) / length)
    return k[:, 0], -shape / rate * np.expm1(-k * upper) / k
