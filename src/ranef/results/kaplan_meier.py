"""Kaplan-Meier curves, one for each group."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise, starmap
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ranef.algebra.risksets import RiskSets
from ranef.design.design import Design
from ranef.design.groups import Levels
from ranef.errors import FormulaError, counted
from ranef.families.times import read_times, time_name
from ranef.formula.terms import term_name
from ranef.inference.propagation import COLUMNS
from ranef.inference.survival import kaplan_meier
from ranef.inference.survival.curves import read_moments
from ranef.report.description import data_lines, event_line
from ranef.report.document import Document, Grid, Section
from ranef.report.numbers import p_value
from ranef.runtime.arrays import Codes, Floats

if TYPE_CHECKING:
    from ranef.plots.look import Picture


class KaplanMeier:
    """From `ranef.kaplan_meier`. Print it to read it."""

    def __init__(self, design: Design, groups: Levels | None) -> None:
        response = read_times(design, intervals=False)
        self._design, self._times, rows = design, response.lifetimes, design.rows.length
        self._labels, self._codes = ["all"], np.zeros(rows, np.int32)
        self._name = "" if groups is None else term_name(groups.variables)
        if groups is not None:
            order, self._labels = groups.listed
            self._codes = np.argsort(order).astype(np.int32)[groups.codes]
        self._sets = self._risk_sets(self._codes)
        self._limit = kaplan_meier.product_limit(self._sets, response.weights)

    @property
    def nobs(self) -> int:
        return self._design.rows.length

    @property
    def notes(self) -> list[str]:
        """Each is also raised as a warning."""
        notes, entry = [], self._times.entry
        for number, (label, span, _) in enumerate(self._groups() if entry is not None else ()):
            ended = self._sets.times[span][self._limit.surviving[span] == 0]
            if (
                entry is not None
                and ended.size
                and (later := entry[self._codes == number] >= ended[0]).any()
            ):
                notes.append(
                    f"The curve of {label!r} falls to 0 at time {ended[0]:g}, when few were at "
                    f"risk and {counted(int(later.sum()), 'row')} had yet to enter. Start the "
                    "follow-up at a later time, by raising the earlier entries to it."
                )
        return notes

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Each group's event times, with the share that survives them and its log-log band."""
        sets, used = self._sets, self._sets.deaths > 0
        owners = np.arange(len(self._labels)).repeat(np.diff(sets.openings) - 1)
        counts = [own[used] for own in self._limit[:2]]
        if self._design.weights_name is None:
            counts = [own.astype(np.int64) for own in counts]
        columns = [pd.array(self._labels, "str").take(owners), sets.times[used], *counts]
        columns += list(self._limit.band(level)[:, used])
        names = ["group", "time", "at_risk", "events", *COLUMNS]
        return pd.DataFrame(dict(zip(names, columns, strict=True)), copy=False)

    def survival(self, times: Any, level: float = 0.95) -> pd.DataFrame:
        """Each curve at these times. Missing after its longest follow-up, unless it is at 0."""
        band, moments, tables = self._limit.band(level), read_moments(times, positive=False), []
        band[:, self._sets.deaths == 0] = 1.0
        for label, span, last in self._groups():
            found = band[:, span][:, self._sets.times[span].searchsorted(moments, "right") - 1]
            found[:, (moments > last) & (found[0] > 0)] = np.nan
            tables.append(
                pd.DataFrame(
                    {"group": label, "time": moments, **dict(zip(COLUMNS, found, strict=True))}
                )
            )
        return pd.concat(tables, ignore_index=True)

    def medians(self, level: float = 0.95) -> pd.DataFrame:
        """Where each curve and its band reach one half. Missing if they never do."""
        band, times = self._limit.band(level), self._sets.times
        rows = [
            (label, *(kaplan_meier.median(times[span], curve[span], last) for curve in band))
            for label, span, last in self._groups()
        ]
        return pd.DataFrame(rows, columns=["group", *COLUMNS])

    def restricted_mean(self, times: Any, level: float = 0.95) -> pd.DataFrame:
        """The mean time survived up to each time. Missing if a curve ends before it, above 0."""
        rows = []
        for label, span, last in self._groups():
            own = kaplan_meier.ProductLimit(*(values[span] for values in self._limit))
            for moment in read_moments(times, positive=True).tolist():
                found = kaplan_meier.restricted_mean(self._sets.times[span], own, moment, level)
                known = moment <= last or own.surviving[-1] == 0
                rows.append((label, moment, *(found if known else [math.nan] * 3)))
        return pd.DataFrame(rows, columns=["group", "time", *COLUMNS])

    def logrank(self) -> pd.DataFrame:
        """The test that all groups have one curve, within any strata."""
        if len(self._labels) < 2:
            raise FormulaError("The log-rank test needs groups, as in Surv(time, event) ~ group.")
        strata = self._design.strata
        sets = self._risk_sets(None if strata is None else strata.codes)
        found = kaplan_meier.logrank(sets, self._weights, self._codes)
        return pd.DataFrame([found], columns=["statistic", "df", "p_value"])

    def plot(self, level: float = 0.95, labels: Mapping[str, str] | None = None) -> Picture:
        """The curves with their bands and the numbers at risk, as a matplotlib figure.

        `labels` has words to show in place of the names of columns and groups.
        """
        from ranef.plots.survival import kaplan_meier

        names = time_name(self._design), self._name
        return kaplan_meier(
            self._times, self._design.rows.weights, self._codes, self._labels, names, level, labels
        ).captioned()

    def summary(self) -> Document:
        design, weights = self._design, self._weights
        sizes, events = (
            np.bincount(self._codes, own) for own in (weights, weights * self._times.exact)
        )
        rows = [
            [
                label,
                f"{size:,.10g}",
                f"{count:,.10g}",
                *("-" if math.isnan(t) else f"{t:.6g}" for t in times),
            ]
            for (label, *times), size, count in zip(
                self.medians().to_numpy(), sizes, events, strict=True
            )
        ]
        lines = ["-: not reached."] * any("-" in row[3:] for row in rows)
        if len(rows) > 1:
            statistic, df, p = self.logrank().iloc[0]
            lines.append(
                f"Log-rank test: chi-square {statistic:.2f} on {df:.0f} df, p {p_value(p)}"
            )
        grid = Grid(
            [
                "group",
                "weight" if design.weights_name else "rows",
                "events",
                "median",
                "2.5%",
                "97.5%",
            ],
            rows,
            labels=1,
        )
        heading = [
            " ".join(design.formula.text.split()),
            *data_lines(design),
            event_line(self._times, design.rows.weights),
        ]
        sections = [Section("Kaplan-Meier curves", lines=heading), Section("Medians", grid, lines)]
        return Document(sections + [Section("Notes", lines=self.notes)] * bool(self.notes))

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _risk_sets(self, strata: Codes | None) -> RiskSets:
        return RiskSets.of(self._times.entry, self._times.lower, self._times.exact, strata)

    def _groups(self) -> Iterator[tuple[str, slice, float]]:
        """Each one's label, slots and longest follow-up."""
        spans = starmap(slice, pairwise(self._sets.openings))
        return zip(self._labels, spans, self._last_times.tolist(), strict=True)

    @property
    def _weights(self) -> Floats:
        given = self._design.rows.weights
        return np.ones(self.nobs) if given is None else given

    @cached_property
    def _last_times(self) -> Floats:
        return self._times.longest(self._codes)
