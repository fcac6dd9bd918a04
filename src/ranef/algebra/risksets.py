"""Who is at risk at each event time, and sums over those sets in linear time.

A slot is a distinct event time of one stratum. Each stratum's slots come in order of time, after an
opening slot with no events. A row is at risk in the slots after its start, up to its stop.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ranef.runtime.arrays import Codes, Floats, Indices, Integers, Mask
from ranef.runtime.jit import kernel

TIED = 1e-13
"""Times this close, relative to the largest, differ only by rounding."""


class RiskSets(NamedTuple):
    starts: Indices
    stops: Indices
    events: Mask
    deaths: Integers
    """The number of events in each slot."""
    times: Floats
    openings: Integers
    """Each stratum's opening slot, and then the number of slots."""

    @classmethod
    def of(cls, entry: Floats | None, exit: Floats, events: Mask, strata: Codes | None) -> Self:
        moments = exit if entry is None else np.concatenate([exit, entry])
        ranks, values = _ranks(moments, TIED * float(moments.max()))
        owners = np.zeros(values.size, np.int64)
        strata = strata if strata is not None and strata.any() else None
        if strata is not None:
            ranks, keys = _ranks(np.resize(strata, ranks.size) * np.int64(values.size) + ranks, 0)
            owners, values = keys // values.size, values[keys % values.size]
        deaths = np.bincount(np.compress(events, ranks[: exit.size]), minlength=values.size)
        used = np.flatnonzero(deaths)
        slots = (np.cumsum(deaths > 0) + owners).astype(np.uint32)
        openings = np.r_[0, np.cumsum(np.bincount(owners[used], minlength=owners[-1] + 1) + 1)]
        stops = slots.take(ranks[: exit.size])
        if entry is not None:  # follow-up that is shorter than the rounding still holds its event
            starts = np.minimum(slots.take(ranks[exit.size :]), stops - events)
        else:
            starts = (
                np.zeros(stops.size, np.uint32)
                if strata is None
                else openings.astype(np.uint32)[strata]
            )
        counts, times = np.zeros(openings[-1], np.int64), np.full(openings[-1], -np.inf)
        counts[slots[used]], times[slots[used]] = deaths[used], values[used]
        return cls(starts, stops, events, counts, times, openings)

    def timeline(self) -> "Timeline":
        slots = np.concatenate([self.stops, self.starts])
        ends = np.cumsum(np.bincount(slots, minlength=self.deaths.size))
        return Timeline(slots.argsort(kind="stable"), np.concatenate([[0], ends]))


class Timeline(NamedTuple):
    """The exits, numbered as their rows, and the entries, numbered from n, in order of slot."""

    items: Integers
    bounds: Integers
    """Slot t has items[bounds[t]:bounds[t + 1]]."""


def _ranks(values: NDArray[Any], tolerance: float) -> tuple[Codes, NDArray[Any]]:
    """Each value's place among the distinct ones, and those in order."""
    sample, codes = values[:: values.size // 20_000 + 1], None
    if (seen := pd.unique(sample).size) < sample.size / 2:  # hashing pays where values repeat
        codes, values = pd.factorize(values, size_hint=4 * seen)
    order, places = values.argsort(), np.empty(values.size, np.int32)
    ordered = values[order]
    rises = np.concatenate([[True], np.diff(ordered) > tolerance])
    places[order] = rises.cumsum() - 1
    return places if codes is None else places.take(codes), ordered[rises]


@kernel
def risk_sums(sets: RiskSets, risks: Floats, columns: Floats) -> Floats:
    """Each column times the risks, summed over a slot's risk set and over its events: (2, p, T)."""
    starts, stops, events, deaths, _, _ = sets
    out = np.empty((2, len(columns), deaths.size))
    for j in range(len(columns)):
        bins = np.zeros((deaths.size, 3))  # censored, events, entries
        for row in range(risks.size):
            value = risks[row] * columns[j, row]
            bins[stops[row], np.uint8(events[row])] += value
            if deaths[starts[row]]:
                bins[starts[row], 2] += value
        total = 0.0
        for slot in range(deaths.size - 1, -1, -1):
            total = total - bins[slot, 2] + bins[slot, 0] + bins[slot, 1] if deaths[slot] else 0.0
            out[0, j, slot], out[1, j, slot] = total, bins[slot, 1]
    return out


@kernel
def exposures(sets: RiskSets, increments: Floats, spared: Floats) -> Floats:
    """Each row's sum of the increments over its slots, less `spared` in the slot of its event."""
    starts, stops, events, deaths, _, _ = sets
    totals, out = np.zeros((deaths.size, 2)), np.empty(stops.size)
    for slot in range(deaths.size):
        if deaths[slot]:
            totals[slot, 0] = totals[slot - 1, 0] + increments[slot]
            totals[slot, 1] = totals[slot, 0] - spared[slot]
    for row in range(stops.size):
        out[row] = totals[stops[row], np.uint8(events[row])] - totals[starts[row], 0]
    return out
