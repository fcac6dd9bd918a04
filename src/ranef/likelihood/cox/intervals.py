"""Time in intervals, over which Z'HZ is sparse less a matrix of low rank.

Z'HZ is Z' diag(expected) Z, less the sum over events of m m', where m is the mean z of those at
risk. Within an interval m hardly changes, so its mean stands in for it. That leaves V V' to
subtract, where column j of V is Z' times the rows' expected events in interval j, over the root of
their total. As a border of the sparse system, V costs q r^2 steps, where a dense factor costs q^3.
"""

from typing import NamedTuple, Self

import numpy as np

from ranef.algebra.layout import Layout, bordered
from ranef.algebra.pattern import Pattern, find_pattern
from ranef.algebra.risksets import RiskSets, risk_sums
from ranef.algebra.rowwise import Incidence
from ranef.likelihood.cox.partial import Cohort, Partial
from ranef.runtime.arrays import Floats, Integers
from ranef.runtime.jit import kernel
from ranef.runtime.memory import require_memory

TURNOVER = 0.06
"""The share of a risk set, in rows or in risk, that may leave or join it within an interval."""
ERROR = 0.05
"""About what that adds to the log-determinant, for each stratum."""


def cut_time(sets: RiskSets, risks: Floats) -> Integers:
    """The first slot of each interval. A stratum's opening slot is one."""
    count, rows = sets.deaths.size, sets.stops.size
    turnover = np.zeros(count)
    for own in (np.ones(rows), risks):
        at_risk = risk_sums(sets, own, np.ones((1, rows)))[0, 0] + 1e-300
        moves = np.bincount(sets.stops, own, count) + np.bincount(sets.starts, own, count)
        turnover = np.maximum(turnover, moves / np.maximum(at_risk, moves))
    before = np.r_[0, np.where(sets.deaths, np.minimum(turnover / TURNOVER, 1), 0)[:-1]]
    rises = np.diff(np.floor(before.cumsum()), prepend=0) > 0
    return np.flatnonzero(rises | (sets.deaths == 0))


class Border(NamedTuple):
    firsts: Integers
    of_slot: Integers
    scales: Floats
    """For each interval, one over the root of its events' weight."""
    layout: Layout
    """The model's, with the intervals as the effects of a last factor's one level."""
    pattern: Pattern
    places: Integers
    """For each of that layout's entries: its place in the model's entries, then V, then a zero."""

    @classmethod
    def of(cls, cohort: Cohort, own: Layout, firsts: Integers) -> Self:
        of_slot = firsts.searchsorted(np.arange(cohort.slot_weights.size), "right") - 1
        weights, last = np.bincount(of_slot, cohort.slot_weights), len(own.groups)
        count, size = weights.size, own.size * weights.size
        require_memory(
            14.0 * size,
            f"a Cox model's {own.size:,} group effects",
            "Use a parametric family such as weibull, or fewer strata.",
        )
        layout = bordered(own, [(a, b) for a, b in own.pairs if a != b], count)
        places = np.full(layout.entry_count, own.entry_count + size)
        for link, pair in own.pairs.items():
            places[layout.pairs[link].entries] = range(pair.entries.start, pair.entries.stop)
        for a, group in enumerate(own.groups):
            first, stop = count * group.effects.start, count * group.effects.stop
            places[layout.pairs[a, last].entries] = own.entry_count + np.arange(first, stop)
        scales = np.where(weights > 0, weights, np.inf) ** -0.5
        return cls(firsts, of_slot, scales, layout, find_pattern(layout), places)

    def totals(self, partial: Partial, incidence: Incidence) -> Floats:
        """V, shape (q, r)."""
        out, (hazard, spared, *_) = np.zeros((incidence.size, self.scales.size)), partial.efron
        sets = partial.cohort.sets
        _expect_by_interval(sets, self.of_slot, hazard, spared, partial.risks, incidence, out)
        out *= self.scales
        return out


@kernel
def _expect_by_interval(
    sets: RiskSets,
    of_slot: Integers,
    hazard: Floats,
    spared: Floats,
    risks: Floats,
    incidence: Incidence,
    out: Floats,
) -> None:
    """A row meets the hazard of whole intervals, and of parts of its first and its last."""
    so_far, whole = np.empty(hazard.size), np.zeros(out.shape[1])
    for slot in range(hazard.size):
        whole[of_slot[slot]] += hazard[slot]
        so_far[slot] = whole[of_slot[slot]]
    changes = np.zeros(out.shape)
    for column in range(len(incidence.z)):
        factor, first = incidence.effects[column]
        for row in range(risks.size):
            effect, risk = (
                first + incidence.cells[factor, row],
                risks[row] * incidence.z[column, row],
            )
            start, stop = sets.starts[row], sets.stops[row]
            out[effect, of_slot[stop]] += risk * (so_far[stop] - spared[stop] * sets.events[row])
            out[effect, of_slot[start]] -= risk * so_far[start]
            changes[effect, of_slot[stop]] += risk
            changes[effect, of_slot[start]] -= risk
    for effect in range(len(out)):
        passing = 0.0
        for interval in range(whole.size - 1, -1, -1):
            out[effect, interval] += passing * whole[interval]
            passing += changes[effect, interval]
