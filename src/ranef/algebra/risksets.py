"""Who is at risk at each event time, and sums over those sets in linear time.

A slot is a distinct event time of one stratum. Each stratum's slots come in order of time, after an
opening slot with no events. A row is at risk in the slots after its start, up to its stop.
"""

from typing import NamedTuple, Self

import numpy as np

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
        rows = exit.size
        strata = np.zeros(rows, np.int32) if strata is None else strata
        moments = exit if entry is None else np.concatenate([exit, entry])
        passed, counts = np.zeros(2 * rows, np.uint32), np.zeros(strata.max() + 1, np.int64)
        tolerance = TIED * float(moments.max())
        _count_slots(moments, moments.argsort(), tolerance, events, strata, passed, counts)
        openings = np.concatenate([[0], np.cumsum(counts + 1)])
        stops, starts = passed.reshape(2, rows) + openings.astype(np.uint32)[strata]
        if entry is not None:  # follow-up that is shorter than the rounding still holds its event
            starts = np.minimum(starts, stops - events)
        own, times = stops[events], np.full(openings[-1], -np.inf)
        times[own] = exit[events]
        return cls(starts, stops, events, np.bincount(own, minlength=times.size), times, openings)

    def timeline(self) -> "Timeline":
        slots = np.concatenate([self.stops, self.starts])
        ends = np.cumsum(np.bincount(slots, minlength=self.deaths.size))
        return Timeline(slots.argsort(kind="stable"), np.concatenate([[0], ends]))


class Timeline(NamedTuple):
    """The exits, numbered as their rows, and the entries, numbered from n, in order of slot."""

    items: Integers
    bounds: Integers
    """Slot t has items[bounds[t]:bounds[t + 1]]."""


@kernel
def _count_slots(
    moments: Floats,
    order: Integers,
    tolerance: float,
    events: Mask,
    strata: Codes,
    passed: Indices,
    counts: Integers,
) -> None:
    """For each exit and entry, how many of its stratum's event times have passed by then."""
    latest, first = np.zeros(counts.size, np.int64), 0
    while first < order.size:
        last = first + 1
        while last < order.size and moments[order[last]] - moments[order[first]] <= tolerance:
            last += 1
        for place in range(first, last):
            row = order[place]
            if row < events.size and events[row] and latest[strata[row]] != last:
                latest[strata[row]] = last
                counts[strata[row]] += 1
        for place in range(first, last):
            item = order[place]
            passed[item] = counts[strata[item if item < events.size else item - events.size]]
        first = last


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
