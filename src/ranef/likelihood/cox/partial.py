"""The partial likelihood with Efron's (1977) ties, and its derivatives in the linear predictor.

A slot with d events has d terms, k = 0 to d - 1, each with the events' mean weight. In term k the
events keep 1 - k/d of their risk r = weight exp(eta), so its denominator is D = S - (k/d) E, where
S sums r over the risk set and E over the events.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ranef.algebra.blas import weighted_product
from ranef.algebra.dense import project
from ranef.algebra.risksets import RiskSets, Timeline, exposures, risk_sums
from ranef.algebra.rowwise import Incidence
from ranef.design.design import Design
from ranef.families.family import Response
from ranef.runtime.arrays import Floats, Integers
from ranef.runtime.jit import helper, kernel
from ranef.runtime.threads import interruptibly


class Cohort(NamedTuple):
    sets: RiskSets
    weights: Floats
    event_weights: Floats
    """Each row's weight, or 0 if it is censored."""
    slot_weights: Floats
    """Those summed by slot."""

    @classmethod
    def of(cls, design: Design, response: Response) -> Self:
        times, strata = response.lifetimes, design.strata
        sets = RiskSets.of(
            times.entry, times.lower, times.exact, None if strata is None else strata.codes
        )
        weights = np.ones(times.lower.size) if response.weights is None else response.weights
        own = weights * sets.events
        return cls(sets, weights, own, np.bincount(sets.stops, own, sets.deaths.size).astype(float))


class Efron(NamedTuple):
    """For each slot, weighted sums over its terms, with f = k/d."""

    hazard: Floats
    """Of 1 / D: the baseline's increment."""
    spared: Floats
    """Of f / D."""
    alpha: Floats
    beta: Floats
    gamma: Floats
    """Of 1 / D^2, f / D^2 and f^2 / D^2."""


class Partial:
    """At one eta. Risks are relative to that of the row with the largest, `shift`."""

    def __init__(self, cohort: Cohort, eta: Floats) -> None:
        self.cohort, self.eta, self.shift = cohort, eta, float(eta.max())
        sets, relative = cohort.sets, eta - self.shift
        self.risks = cohort.weights * np.exp(relative)
        sums = risk_sums(sets, self.risks, np.ones((1, eta.size)))
        terms = np.zeros((5, sets.deaths.size))
        logs = _efron(sets.deaths, cohort.slot_weights, sums[0, 0], sums[1, 0], terms)
        self.efron = Efron(*terms)
        self.loglik = float(project(relative[None], cohort.event_weights)[0]) - logs
        self.expected = self.risks * exposures(sets, self.efron.hazard, self.efron.spared)
        """Each row's expected events, times its weight."""
        self.scores = cohort.event_weights - self.expected

    def information(self, columns: Floats, by_slot: Floats | None = None) -> Floats:
        """X' H X, where H is minus the Hessian in eta. Slots may have further weights."""
        efron, expected, sets = self.efron, self.expected, self.cohort.sets
        if by_slot is not None:
            efron = Efron(*(by_slot * terms for terms in efron))
            expected = self.risks * exposures(sets, efron.hazard, efron.spared)
        at_risk, events = risk_sums(sets, self.risks, columns)
        cross = weighted_product(at_risk, efron.beta, events)
        means = weighted_product(at_risk, efron.alpha, at_risk) - cross - cross.T
        means += weighted_product(events, efron.gamma, events)
        return weighted_product(columns, expected, columns) - means

    def times(self, columns: Floats) -> Floats:
        """H x, for each row x of `columns`."""
        (*_, alpha, beta, gamma), sets = self.efron, self.cohort.sets
        out = self.expected * columns
        for own, at_risk, events in zip(out, *risk_sums(sets, self.risks, columns), strict=True):
            means = alpha * at_risk - beta * events, beta * at_risk - gamma * events
            own -= self.risks * exposures(sets, *means)
        return out

    def half_information(self, timeline: Timeline, incidence: Incidence) -> Floats:
        """A dense matrix that, added to its transpose, is Z' H Z."""
        out = np.zeros((incidence.size,) * 2)
        arguments = self.cohort.sets, timeline, incidence, self.efron, self.risks, self.expected
        interruptibly(self.risks.size * incidence.size / 100, _sweep, *arguments, out)
        return out


@kernel
def _efron(
    deaths: Integers, weights: Floats, at_risk: Floats, events: Floats, out: Floats
) -> float:
    """Fill the sums of `Efron`, and return that of log(D)."""
    logs = 0.0
    for slot in range(deaths.size):
        count = deaths[slot]
        for k in range(count):
            share, weight = k / count, weights[slot] / count
            inverse = 1 / (at_risk[slot] - share * events[slot])
            logs -= weight * math.log(inverse)
            out[0, slot] += weight * inverse
            out[1, slot] += weight * inverse * share
            out[2, slot] += weight * inverse * inverse
            out[3, slot] += weight * inverse * inverse * share
            out[4, slot] += weight * inverse * inverse * share * share
    return logs


@kernel
def _sweep(
    sets: RiskSets,
    timeline: Timeline,
    incidence: Incidence,
    efron: Efron,
    risks: Floats,
    expected: Floats,
    out: Floats,
) -> None:
    """Z'HZ is Z' diag(expected) Z, less the sum over slots of alpha S S' and its terms for ties.

    Here S sums r z over the risk set. Going back in time, each exit or entry changes it by some v,
    and so changes that sum by (S + v/2) v' and its transpose, times the alphas up to its slot. That
    takes n q steps, where a product for each slot would take n q^2.
    """
    rows, (items, bounds), deaths = risks.size, timeline, sets.deaths
    at_risk, tied, earlier = np.zeros(len(out)), np.zeros(len(out)), np.zeros(deaths.size)
    for slot in range(deaths.size):
        earlier[slot] = earlier[slot - 1] + efron.alpha[slot] if deaths[slot] else 0.0
    for row in range(rows):
        for column in range(len(incidence.z)):
            own = out[_effect(incidence, column, row)]
            _add_row(incidence, row, expected[row] * incidence.z[column, row] / 2, own)
    for slot in range(deaths.size - 1, -1, -1):
        if not deaths[slot]:
            for effect in range(len(out)):
                at_risk[effect] = 0.0
            continue
        moving = items[bounds[slot] : bounds[slot + 1]]
        for item in moving:
            row, risk = (item, risks[item]) if item < rows else (item - rows, -risks[item - rows])
            _add_row(incidence, row, risk / 2, at_risk)
            _add_outer(incidence, row, -earlier[slot] * risk, at_risk, out)
            _add_row(incidence, row, risk / 2, at_risk)
        if deaths[slot] > 1:
            for effect in range(len(out)):
                tied[effect] = efron.beta[slot] * at_risk[effect]
            for item in moving:
                if item < rows and sets.events[item]:
                    _add_row(incidence, item, -efron.gamma[slot] * risks[item] / 2, tied)
            for item in moving:
                if item < rows and sets.events[item]:
                    _add_outer(incidence, item, risks[item], tied, out)


@helper
def _effect(incidence: Incidence, column: int, row: int) -> int:
    return int(incidence.effects[column, 1] + incidence.cells[incidence.effects[column, 0], row])


@helper
def _add_row(incidence: Incidence, row: int, scale: float, vector: Floats) -> None:
    """vector += scale z, for a row z of Z."""
    for column in range(len(incidence.z)):
        vector[_effect(incidence, column, row)] += scale * incidence.z[column, row]


@helper
def _add_outer(incidence: Incidence, row: int, scale: float, vector: Floats, out: Floats) -> None:
    """out += scale z vector'."""
    for column in range(len(incidence.z)):
        own, times = out[_effect(incidence, column, row)], scale * incidence.z[column, row]
        for effect in range(vector.size):
            own[effect] += times * vector[effect]
