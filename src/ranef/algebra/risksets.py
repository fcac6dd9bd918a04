"""Who is at risk at each event time, and sums over those sets.

A slot is a distinct event time of one stratum. Each stratum's slots come in order of time, after an
opening slot with no events. A row is at risk in the slots after its start, up to its stop.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ranef.runtime.arrays import Codes, Floats, Indices, Integers, Mask
from ranef.runtime.jit import helper, kernel

TIED = 1e-13
"""Times this close, relative to their size, differ only by rounding."""


class RiskSets(NamedTuple):
    starts: Indices
    stops: Indices
    events: Mask
    deaths: Integers
    """The number of events in each slot."""
    times: Floats
    openings: Integers
    """Each stratum's opening slot, and then the number of slots."""
    delayed: bool
    """Whether some row starts after an event of its stratum."""

    @classmethod
    def of(cls, entry: Floats | None, exit: Floats, events: Mask, strata: Codes | None) -> Self:
        moments = exit if entry is None else np.concatenate([exit, entry])
        codes, ranks, values = _ranks(moments, TIED)
        owners = np.zeros(values.size, np.int64)
        strata = strata if strata is not None and strata.any() else None
        if strata is not None:
            keys = np.resize(strata, codes.size) * np.int64(values.size) + ranks[codes]
            codes, ranks, keys = _ranks(keys, 0)
            owners, values = keys // values.size, values[keys % values.size]
        exits, entries = codes[: exit.size], codes[exit.size :]
        deaths = np.bincount(ranks, np.bincount(exits.compress(events), minlength=ranks.size))
        used = np.flatnonzero(deaths)
        slots = (np.cumsum(deaths > 0) + owners).astype(np.uint32)
        openings = np.r_[0, np.cumsum(np.bincount(owners[used], minlength=owners[-1] + 1) + 1)]
        stops = slots[ranks][exits]
        if entry is not None:  # follow-up that is shorter than the rounding still holds its event
            starts = np.minimum(slots[ranks][entries], stops - events)
        else:
            starts = (
                np.zeros(stops.size, np.uint32)
                if strata is None
                else openings.astype(np.uint32)[strata]
            )
        counts, times = np.zeros(openings[-1], np.int64), np.full(openings[-1], -np.inf)
        counts[slots[used]], times[slots[used]] = deaths[used], values[used]
        return cls(
            starts,
            stops,
            events,
            counts,
            times,
            openings,
            entry is not None and bool(counts[starts].any()),
        )

    def timeline(self) -> Timeline:
        slots = np.concatenate([self.stops, self.starts])
        return Timeline(*_sort_by_counting(slots, self.deaths.size))


class Timeline(NamedTuple):
    """The exits, numbered as their rows, and the entries, numbered from n, in order of slot."""

    items: Integers
    bounds: Integers
    """Slot t has items[bounds[t]:bounds[t + 1]]."""


@kernel
def _sort_by_counting(slots: Indices, count: int) -> tuple[Integers, Integers]:
    items, bounds = np.empty(slots.size, np.int64), np.zeros(count + 1, np.int64)
    for slot in slots:
        bounds[slot] += 1
    for slot in range(count):
        bounds[slot + 1] += bounds[slot]
    for item in range(slots.size - 1, -1, -1):
        bounds[slots[item]] -= 1
        items[bounds[slots[item]]] = item
    return items, bounds


def _ranks(values: NDArray[Any], tolerance: float) -> tuple[Integers, Integers, NDArray[Any]]:
    """A code for each value, each code's place among the distinct values, and those in order."""
    sample = values[:: values.size // 20_000 + 1]
    if (seen := pd.unique(sample).size) < sample.size / 2:  # hashing pays where values repeat
        codes, values = pd.factorize(values, size_hint=4 * seen)
    else:
        codes = np.arange(values.size)
    order, places = values.argsort(), np.empty(values.size, np.int64)
    ordered = values[order]
    rises = np.concatenate([[True], np.diff(ordered) > tolerance * ordered[1:]])
    places[order] = rises.cumsum() - 1
    return codes, places, ordered[rises]


def risk_sums(sets: RiskSets, risks: Floats, columns: Floats) -> Floats:
    """Each column times the risks, summed over a slot's risk set and over its events: (2, p, T)."""
    out = _sum_backwards(sets, risks, columns)
    if sets.delayed:
        _sum_spans(sets, risks, columns, out[0])
    return out


def exposures(sets: RiskSets, increments: Floats, spared: Floats) -> Floats:
    """Each row's sum of the increments over its slots, less `spared` in the slot of its event."""
    return (_expose_spans if sets.delayed else _expose_from_opening)(sets, increments, spared)


@kernel
def _sum_backwards(sets: RiskSets, risks: Floats, columns: Floats) -> Floats:
    stops, events, deaths = sets.stops, sets.events, sets.deaths
    out = np.empty((2, len(columns), deaths.size))
    for j in range(len(columns)):
        bins, total = np.zeros((deaths.size, 2)), 0.0
        for row in range(risks.size):
            bins[stops[row], np.uint8(events[row])] += risks[row] * columns[j, row]
        for slot in range(deaths.size - 1, -1, -1):
            total = total + bins[slot, 0] + bins[slot, 1] if deaths[slot] else 0.0
            out[0, j, slot], out[1, j, slot] = total, bins[slot, 1]
    return out


@kernel
def _expose_from_opening(sets: RiskSets, increments: Floats, spared: Floats) -> Floats:
    stops, events, deaths = sets.stops, sets.events, sets.deaths
    totals, out = np.zeros((deaths.size, 2)), np.empty(stops.size)
    for slot in range(deaths.size):
        if deaths[slot]:
            totals[slot, 0] = totals[slot - 1, 0] + increments[slot]
            totals[slot, 1] = totals[slot, 0] - spared[slot]
    for row in range(stops.size):
        out[row] = totals[stops[row], np.uint8(events[row])]
    return out


# With late entries, running sums would have to subtract, and lose the digits of small risks after
# large ones. Instead each span of slots splits at the one place where it crosses the middle of a
# block of 2^level slots, and sums run to or from those middles.


@helper
def _level(first: int, last: int) -> int:
    return math.frexp(float(first ^ last))[1]


@helper
def _run(values: Floats, level: int, inwards: bool) -> None:
    """Replace the values by running sums within each half of each block."""
    half = 1 << level >> 1
    for start in range(0, values.size if half else 0, max(half, 1)):
        stop = min(start + half, values.size)
        if ((start & half) == 0) == inwards:
            for slot in range(start + 1, stop):
                values[slot] += values[slot - 1]
        else:
            for slot in range(stop - 2, start - 1, -1):
                values[slot] += values[slot + 1]


@kernel
def _sum_spans(sets: RiskSets, risks: Floats, columns: Floats, out: Floats) -> None:
    count = sets.deaths.size
    for j in range(len(columns)):
        table = np.zeros((_level(0, count) + 1, count))
        for row in range(risks.size):
            first, last = int(np.int64(sets.starts[row])) + 1, int(np.int64(sets.stops[row]))
            if first <= last:
                level, value = _level(first, last), risks[row] * columns[j, row]
                table[level, first] += value
                table[level, last] += value if level else 0.0
        for level in range(len(table)):
            _run(table[level], level, True)
            for slot in range(count):
                out[j, slot] = table[level, slot] + (out[j, slot] if level else 0.0)


@kernel
def _expose_spans(sets: RiskSets, increments: Floats, spared: Floats) -> Floats:
    table, out = np.empty((_level(0, spared.size) + 1, spared.size)), np.zeros(sets.stops.size)
    for level in range(len(table)):
        for slot in range(spared.size):
            table[level, slot] = increments[slot]
        _run(table[level], level, False)
    for row in range(out.size):
        first, last = int(np.int64(sets.starts[row])) + 1, int(np.int64(sets.stops[row]))
        if first <= last:
            level = _level(first, last)
            out[row] = table[level, first] + (table[level, last] if level else 0.0)
            out[row] -= spared[last] if sets.events[row] else 0.0
    return out
