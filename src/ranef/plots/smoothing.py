"""Densities of many values, at a cost of one pass over them."""

import numpy as np

from ranef.runtime.arrays import Floats

BINS = 256


def span(values: Floats, tail: float) -> tuple[float, float]:
    """Where all but this share at each end of the finite values lie."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [tail, 1 - tail]) if finite.size else (0.0, 1.0)
    room = 0.0 if high > low else 0.01 * abs(low) or 1.0
    return float(low - room), float(high + room)


def bandwidth(values: Floats) -> float:
    """Silverman's rule."""
    if not (finite := values[np.isfinite(values)]).size:
        return 0.0
    spread = np.subtract(*np.quantile(finite, [0.75, 0.25])) / 1.34
    return float(0.9 * min(spread or np.inf, finite.clip(-1e150, 1e150).std()) * finite.size**-0.2)


def density(
    values: Floats, ends: tuple[float, float], width: float | None = None
) -> tuple[Floats, Floats]:
    """Places, and a Gaussian kernel's estimate at each. It is reflected at the ends."""
    counts, edges = np.histogram(values[np.isfinite(values)], BINS, ends)
    step = edges[1] - edges[0]
    bins = np.clip((bandwidth(values) if width is None else width) / step, 1.0, BINS / 4)
    kernel = np.exp(-0.5 * np.square(np.arange(-BINS, BINS + 1) / bins))
    smooth = np.convolve(np.pad(counts, BINS, "symmetric"), kernel / kernel.sum(), "valid")
    return edges[1:] - step / 2, smooth / (values.size * step)


def padded(ends: tuple[float, float], values: Floats, most: float = np.inf) -> tuple[float, float]:
    """With room for the tails, short of 0 or `most` if the values keep to those."""
    room = (0.06 + 1 / np.sqrt(values.size + 4)) * (ends[1] - ends[0])
    least = 0.0 if not (values < 0).any() else -np.inf
    return max(ends[0] - room, least), min(ends[1] + room, most)
