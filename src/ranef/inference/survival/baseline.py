"""Curves of a Cox model, from its baseline hazard.

The log cumulative hazard is eta + log(H0(t)). Its error has two independent parts (Tsiatis 1981):
that of the events, and that of the coefficients and group effects, which H0 feels through the mean
of the rows at risk.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ranef.algebra.blas import T
from ranef.algebra.levelwise import transform
from ranef.algebra.rowwise import Incidence, add_effects, quadratic_forms, weighted_totals
from ranef.algebra.solver import Cholesky
from ranef.design.design import Rows
from ranef.errors import DataError, listing
from ranef.families.family import Given
from ranef.inference.intervals import half_width
from ranef.inference.mixtures import averaged
from ranef.inference.predictor import linear_predictor
from ranef.inference.propagation import Chunk
from ranef.likelihood.cox.partial import Cohort, Partial
from ranef.likelihood.estimate import Fitted
from ranef.runtime.arrays import Codes, Floats, Integers
from ranef.runtime.memory import require_memory

BLOCK_NUMBERS = 2**20


def fitted_partial(fitted: Fitted, added: Floats | float = 0.0) -> Partial:
    design, _, response, estimate = fitted
    eta = linear_predictor(design, estimate, design.rows, estimate.modes)
    return Partial(Cohort.of(design, response), eta + added)


def _frailty_variances(fitted: Fitted) -> Floats:
    """The conditional variance of each row's group effects, about their mean over the rows."""
    design, _, _, estimate = fitted
    rows, layout = design.rows, estimate.layout
    if not layout.size:
        return np.zeros(rows.length)
    z = estimate.root.T @ design.group_matrix(rows, slice(0, rows.length))
    incidence = Incidence.of(layout, z, [design.cells(*pair) for pair in layout.pairs])
    mean = weighted_totals(
        incidence, np.full(rows.length, 1 / rows.length), np.ones((1, rows.length))
    )
    assert isinstance(estimate.factor, Cholesky)
    add_effects(incidence, estimate.factor.times_inverse(mean), shared := np.zeros(rows.length))
    return np.asarray(quadratic_forms(incidence, estimate.inverse) - 2 * shared + shared.mean())


class _Block(NamedTuple):
    """Some rows of one stratum."""

    rows: Integers
    slots: Integers
    """The stratum's, without the opening one."""
    last_time: float
    eta: Floats
    errors: Floats
    """The error of eta, as multiples of independent standard normals: (r, n)."""
    fresh: Floats
    """The variance that unseen levels add."""
    between: Floats | None


class Curves:
    """Each method gives estimates and limits for a chunk of rows, shape (3, times, n).

    They are missing after a stratum's longest follow-up.
    """

    def __init__(self, fitted: Fitted, level: float) -> None:
        self._fitted, self._level = fitted, level
        self._partial = fitted_partial(fitted, _frailty_variances(fitted) / 2)
        self._sets, efron = self._partial.cohort.sets, self._partial.efron
        self._integral, self._noise = self._running(efron.hazard), self._running(efron.alpha)
        self._latest: tuple[Integers, Floats] = np.empty(0, np.int64), np.empty((0, 0))

    def table(self) -> pd.DataFrame:
        """The baseline, where eta is zero."""
        sets, strata, used = self._sets, self._fitted.design.strata, self._sets.deaths > 0
        with np.errstate(over="ignore", invalid="ignore"):
            both = np.array([self._partial.efron.hazard, self._integral]) * np.exp(
                -self._partial.shift
            )
        table = pd.DataFrame({"time": sets.times, "hazard": both[0], "cumulative_hazard": both[1]})
        if strata is None:
            return table[used].reset_index(drop=True)
        order, labels = strata.listed
        ranks = np.argsort(order).repeat(np.diff(sets.openings))
        table.insert(0, "stratum", np.array(labels, object)[ranks])
        return table.iloc[np.flatnonzero(used)[ranks[used].argsort(kind="stable")]].reset_index(
            drop=True
        )

    def survival(self, chunk: Chunk, times: Floats) -> Floats:
        return np.exp(-self.cumulative_hazard(chunk, times)[[0, 2, 1]])

    def cumulative_hazard(self, chunk: Chunk, times: Floats) -> Floats:
        out = np.full((3, times.size, chunk.given.eta.size), np.nan)
        for block in self._blocks(chunk, times.size):
            passed = self._sets.times[block.slots].searchsorted(times, "right")
            limits = np.zeros((3, times.size, block.rows.size))
            limits[:, passed > 0] = self._band(block, block.slots[passed[passed > 0] - 1])
            out[..., block.rows] = np.where(times[:, None] <= block.last_time, limits, np.nan)
        return out

    def median(self, chunk: Chunk) -> Floats:
        """Where the curve and its band first reach one half."""
        out = np.full((3, 1, chunk.given.eta.size), np.nan)
        for block in self._blocks(chunk, self._sets.times.size):
            times = np.append(self._sets.times[block.slots], np.nan)
            reached = np.pad(
                self._band(block, block.slots)[[0, 2, 1]] >= np.log(2),
                [(0, 0), (0, 1), (0, 0)],
                constant_values=True,
            )
            out[:, 0, block.rows] = times[reached.argmax(1)]
        return out

    def restricted_mean(self, chunk: Chunk, horizons: Floats) -> Floats:
        out = np.full((3, horizons.size, chunk.given.eta.size), np.nan)
        for block in self._blocks(chunk, self._sets.times.size):
            slots, times = block.slots, self._sets.times[block.slots]
            logs = np.log(self._integral[slots, None]) + block.eta
            curve, up, down = (_surviving(logs + step, block.between) for step in (0, 1e-4, -1e-4))
            for own, horizon in zip(out.transpose(1, 0, 2), horizons, strict=True):
                widths = np.diff(np.minimum(times, horizon), append=horizon)[:, None] / horizon
                share, slopes = 1 - (widths * (1 - curve)).sum(0), widths * (up - down) / 2e-4
                errors = slopes.sum(0) * block.errors - self._means(block, slots) @ slopes
                later = np.cumsum((slopes / self._integral[slots, None])[::-1], 0)[::-1]
                variance = np.square(errors).sum(0) + self._partial.efron.alpha[slots] @ later**2
                error = np.sqrt(variance + slopes.sum(0) ** 2 * block.fresh)
                margin = half_width(error / (share * (1 - share) + 1e-300), self._level)
                limits = special.expit(special.logit(share) + np.outer([0, -1, 1], margin))
                own[:, block.rows] = limits * horizon if horizon <= block.last_time else np.nan
        return out

    def _band(self, block: _Block, slots: Integers) -> Floats:
        """The cumulative hazard and its limits."""
        means, integral = self._means(block, slots), self._integral[slots, None]
        variance = np.square(means).sum(0)[:, None] - 2 * means.T @ block.errors
        variance += (
            np.square(block.errors).sum(0) + block.fresh + self._noise[slots, None] / integral**2
        )
        logs, margin = np.log(integral) + block.eta, half_width(np.sqrt(variance), self._level)
        logs = np.array([logs, logs - margin, logs + margin])
        return np.exp(logs) if block.between is None else -np.log(_surviving(logs, block.between))

    def _blocks(self, chunk: Chunk, width: int) -> Iterator[_Block]:
        (design, _, _, estimate), rows, span = self._fitted, chunk.rows, chunk.spread.chunk
        strata, unseen, between = self._strata(rows)[span], chunk.spread.unseen, chunk.between
        fresh = (
            np.zeros(strata.size) if unseen is None else np.square(estimate.root.T @ unseen).sum(0)
        )
        z = design.group_matrix(rows, span) if rows.codes else np.empty((0, strata.size))
        size = max(BLOCK_NUMBERS // (width + estimate.layout.size), 1)
        for stratum in np.unique(strata):
            slots = np.arange(self._sets.openings[stratum] + 1, self._sets.openings[stratum + 1])
            places = np.flatnonzero(strata == stratum)
            for own in np.array_split(places, -(-places.size // size)):
                effects = np.zeros((estimate.layout.size, own.size))
                for group, codes in zip(estimate.layout.groups, rows.codes, strict=False):
                    seen = np.flatnonzero(codes[span][own] >= 0)
                    effects[group.effects_of(codes[span][own][seen]), seen] = z[
                        group.columns, own[seen]
                    ]
                errors = self._whitened(chunk.spread.x[:, own] - self._centre, effects)
                eta = chunk.given.eta[own] - self._partial.shift
                spread = None if between is None else between[own]
                yield _Block(own, slots, self._last_times[stratum], eta, errors, fresh[own], spread)

    def _strata(self, rows: Rows) -> Integers:
        design = self._fitted.design
        if design.strata is None:
            return np.zeros(rows.length, np.int64)
        codes = design.strata.match(design.encoder.evaluator(rows.frame))
        if (unseen := codes < 0).any():
            raise DataError(
                f"The stratum in {rows.frame.place(unseen)} of the new data is one that the model "
                "has not seen, so it has no baseline. "
                f"It knows {listing(design.strata.listed[1], 12)}."
            )
        return codes.astype(np.int64)

    def _running(self, increments: Floats) -> Floats:
        """Sums along the last axis, from the start of each stratum."""
        parts = np.split(increments, self._sets.openings[1:-1], axis=-1)
        return np.concatenate([part.cumsum(-1) for part in parts], axis=-1)

    def _whitened(self, x: Floats, z: Floats) -> Floats:
        """The errors of x' beta + z' effects."""
        estimate, spherical = self._fitted.estimate, np.empty(z.shape)
        transform(estimate.layout.tables, estimate.root, T, z, spherical)
        assert isinstance(estimate.factor, Cholesky)
        own = estimate.factor.whitened(spherical) if z.size else spherical
        return np.vstack([estimate.beta_root.T @ x - estimate.coupling.T @ spherical, own])

    @cached_property
    def _last_times(self) -> Floats:
        return self._fitted.response.lifetimes.longest(self._strata(self._fitted.design.rows))

    @cached_property
    def _centre(self) -> Floats:
        """Any fitted row, so that a distant origin costs no digits."""
        return self._fitted.design.fixed_matrix(self._fitted.design.rows, slice(0, 1))

    @cached_property
    def _by_stop(self) -> tuple[Integers, Integers]:
        """The fitted rows in order of their last slot, and those slots."""
        order = np.argsort(self._sets.stops, kind="stable")
        return order, self._sets.stops[order].astype(np.int64)

    def _means(self, block: _Block, slots: Integers) -> Floats:
        """At these slots, minus the error of log(H0): that of the mean row at risk so far."""
        if not slots.size:
            return np.empty((len(block.errors), 0))
        wanted, places = np.unique(slots, return_inverse=True)
        if not np.array_equal(wanted, self._latest[0]):
            sums = self._sums(
                slice(*self._by_stop[1].searchsorted(block.slots[[0, -1]] + [0, 1])), wanted
            )
            self._latest = wanted, self._whitened(*sums) / (self._integral[wanted] + 1e-300)
        return self._latest[1][:, places]

    def _sums(self, stratum: slice, slots: Integers) -> tuple[Floats, Floats]:
        """For fixed and group columns: alpha over the rows at risk, less beta over the events.

        With A the running sum of alpha, a row adds A(min(stop, s)) - A(min(start, s)) by slot s. So
        the rows need only be binned between the slots that are asked for.
        """
        (design, _, _, estimate), rows, layout = (
            self._fitted,
            self._by_stop[0][stratum],
            self._fitted.estimate.layout,
        )
        size, width = design.fixed.width + estimate.layout.size, slots.size + 1
        require_memory(
            6.0 * size * width, f"curves over {slots.size:,} event times", "Round the times."
        )
        starts, stops, risks = (
            self._sets.starts[rows],
            self._sets.stops[rows],
            self._partial.risks[rows],
        )
        spared = self._partial.efron.beta[stops] * self._sets.events[rows]
        ends = [(slots.searchsorted(stops), self._noise[stops] - spared, 1.0)]
        ends += [(slots.searchsorted(starts), self._noise[starts], -1.0)] * self._sets.delayed

        def total(values: Floats, codes: Codes | int, count: int) -> Floats:
            passed, waiting = np.zeros((2, count, width))
            for bins, reached, sign in ends:
                keys, weights = np.int64(width) * codes + bins, sign * risks * values
                passed += np.bincount(keys, weights * reached, passed.size).reshape(count, width)
                waiting += np.bincount(keys, weights, passed.size).reshape(count, width)
            return np.asarray(
                passed[:, :-1].cumsum(1) + self._noise[slots] * waiting[:, :0:-1].cumsum(1)[:, ::-1]
            )

        x, z = (own[:, rows] for own in self._columns)
        groups = [
            total(values, codes[rows], group.levels)
            for group, codes in zip(layout.groups, design.rows.codes, strict=True)
            for values in z[group.columns]
        ]
        return np.vstack([total(own, 0, 1) for own in x]), np.vstack(
            [np.empty((0, slots.size)), *groups]
        )

    @cached_property
    def _columns(self) -> tuple[Floats, Floats]:
        design, everyone = self._fitted.design, slice(0, self._sets.stops.size)
        return design.fixed_matrix(design.rows, everyone) - self._centre, design.group_matrix(
            design.rows, everyone
        )


def _surviving(log_hazards: Floats, between: Floats | None) -> Floats:
    return averaged(lambda at: np.exp(-np.exp(at.eta)), Given(log_hazards), between)
