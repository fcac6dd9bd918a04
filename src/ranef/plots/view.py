"""What a plot is asked to show: its columns, its groups, and the names that it gives them."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ranef.design.design import Design, Rows
from ranef.errors import RanefError, heard, listing, nearest
from ranef.families.family import Given
from ranef.families.lifetime import Lifetime
from ranef.families.responses import is_pair
from ranef.families.times import time_name
from ranef.inference.means.grid import stated_axis
from ranef.inference.propagation import COLUMNS
from ranef.inference.rows import Groups
from ranef.inference.subject import Subject
from ranef.plots.look import calendar, categories, percent, renamed
from ranef.plots.scenario import Scenario
from ranef.runtime.arrays import Codes, Floats, Integers
from ranef.table.columns import Column, as_numbers, from_series, gaps, sorted_levels, take
from ranef.table.factor import Factor, examples, spell

POINTS, FEW_VALUES, MOST_SERIES, MOST_HELD = 41, 5, 20, 5


class Scale(NamedTuple):
    """A column, as an axis or as a set of series."""

    name: str
    values: Column
    """Those to predict at."""
    places: Floats
    """Where they stand on an axis."""
    labels: list[str] | None
    """None for a continuous axis."""
    observed: Floats
    """Each fitted row's place, or -1 if its level is not shown."""
    dated: bool = False

    @property
    def codes(self) -> Codes:
        return self.observed.astype(np.int32)

    def at(self, codes: Codes | Integers) -> Column:
        return take(self.values, codes.astype(np.int64))

    def mark(self, axes: Axes, inches: float) -> None:
        if self.labels is not None:
            categories(axes, self.labels, inches)
        elif self.dated:
            calendar(axes, inches)


class Units(NamedTuple):
    """The groups that a plot shows: the levels of a grouping, or of a fixed factor."""

    name: str
    codes: Codes
    """Each fitted row's."""
    order: Integers
    labels: list[str]
    """The codes as tables list them, and their labels in that order."""
    slopes: Collection[str] = ()
    """The columns whose effects vary by group."""
    fixed: bool = False

    @property
    def defining(self) -> list[str]:
        """The predictor that a plot can neither vary nor hold."""
        return [self.name] * self.fixed


@dataclass(frozen=True, eq=False)
class View:
    subject: Subject
    level: float
    labels: Mapping[str, str]

    @property
    def design(self) -> Design:
        return self.subject.design

    @property
    def interval(self) -> str:
        return f"{percent(self.level)} {'credible' if self.subject.bayesian else 'confidence'}"

    @property
    def counted(self) -> View:
        """For plots of the rows themselves, where a case weight must show."""
        return replace(self, subject=self.subject.counted)

    def name(self, text: object) -> str:
        return renamed(text, self.labels)

    @property
    def outcome(self) -> str:
        """What the data points are."""
        node, response = self.design.formula.response, self.subject.response
        if str(node) in self.labels:
            return self.name(node)
        if response.times is not None:
            return self.name(time_name(self.design))
        if self.subject.family.name != "binomial":
            return self.name(node)
        if response.labels:
            return f"P({self.name(node)} = {self.name(response.labels[1])})"
        return f"proportion of {self.name(node.children[0])}" if is_pair(node) else self.name(node)

    @property
    def centre(self) -> str:
        """What the lines are."""
        return "median" if self.subject.response.times else "mean"

    @property
    def inputs(self) -> list[str]:
        """The columns that a prediction reads, but for those that only name groups."""
        return self.design.formula.inputs(groups=False)

    @property
    def ceiling(self) -> float:
        """Of the outcome."""
        return 1.0 if self.subject.family.name in ("binomial", "beta") else np.inf

    def predictors(self, units: Units | None = None) -> list[str]:
        """Covariates first. Before those, a grouping's slopes and what else varies within it."""
        design = self.design
        names = [n for node in design.formula.variables(True, design.sides) for n in node.columns()]
        slopes, fixed = (units.slopes, self.traits(units)) if units else ((), [])
        return sorted(
            (n for n in dict.fromkeys(names) if not (units and n in units.defining)),
            key=lambda n: (n not in slopes, n in fixed, not self.is_continuous(n)),
        )

    def traits(self, units: Units) -> list[str]:
        """The columns, other than offsets, that are the same in all of a group's rows."""
        codes, formula = units.codes, self.design.formula
        some, columns = examples(codes)[codes], self.design.rows.frame.columns
        offsets = {name for node in formula.offsets for name in node.columns()}
        values = {
            name: own.codes if isinstance(own, Factor) else own
            for name, own in columns.items()
            if name not in offsets
        }
        return [name for name, own in values.items() if np.array_equal(own, own[some])]

    def is_continuous(self, name: str) -> bool:
        coded = (node for node, own in self.design.encoder.factors.items() if own.kind != "logical")
        if self.design.is_factor(name) or any(name in node.columns() for node in coded):
            return False
        values = as_numbers(self.design.rows.frame.columns[name])
        return bool(((values > values.min()) & (values < values.max())).any())

    def column(self, option: str, name: object) -> str:
        known = self.inputs
        if not isinstance(name, str) or name not in known:
            has = f"It has {listing(known, 20)}." if known else "It has none."
            raise RanefError(
                f"For {option}: the model has no predictor {name!r}.{nearest(str(name), known)} "
                f"{has}"
            )
        return name

    def grouping(self, name: object) -> int:
        """By default, the first in the formula."""
        design = self.design
        if not (names := [own.name for own in design.groupings]):
            raise RanefError(
                "This plot is of groups, and the model has no group term. The plots 'groups' and "
                "'densities' also take a fixed factor as their group."
            )
        if name is None:
            return next(
                n
                for n, own in enumerate(design.groupings)
                if design.formula.group_terms[0] in own.sources
            )
        if not isinstance(name, str) or name not in names:
            raise RanefError(f"The model has no grouping {name!r}. It has {listing(names, 12)}.")
        return names.index(name)

    def units(self, number: int) -> Units:
        """Those of a grouping."""
        own = self.design.groupings[number]
        nodes = (node for bar in own.sources for term in bar.terms for node in term)
        slopes = {name for node in nodes for name in node.columns()}
        return Units(own.name, self.design.rows.codes[number], *own.levels.listed, slopes)

    def any_units(self, name: object, *taken: object) -> Units:
        """Those of a grouping, or else of a fixed factor that no other option has `taken`."""
        groupings = [own.name for own in self.design.groupings]
        if not isinstance(name, str) or name in groupings:
            return self.units(self.grouping(name))
        factors = [own for own in self.predictors() if not self.is_continuous(own)]
        if name not in factors:
            known = list(dict.fromkeys(groupings + factors))
            raise RanefError(
                f"The model has no grouping or factor {name!r}.{nearest(name, known)}"
                + (f" It has {listing(known, 12)}." if known else "")
                + f" A model keeps only its own columns, so fit one with (1 | {name}). In Python, "
                f"the plot 'groups' also takes the column itself, as in group=data[{name!r}]."
            )
        if name in taken:
            raise RanefError(f"{name!r} is the group, so it cannot also be in x, by or at.")
        factor = sorted_levels(self.design.rows.frame.columns[name])
        return Units(name, factor.codes, np.arange(len(factor.levels)), factor.labels, fixed=True)

    def outside_units(self, labels: Any) -> Units:
        """From a label for each row of the table. The codes are for the rows of `counted`."""
        frame = self.design.rows.frame
        if not frame.numbered:
            raise RanefError("This model streamed its rows, so group must be a name.")
        if np.shape(labels) != frame.used.shape:
            raise RanefError(
                f"group must be a name, or a label for each of the {frame.used.size:,} rows."
            )
        name = str(getattr(labels, "name", None) or "group")
        column = take(from_series(name, pd.Series(labels)), frame.used)
        if (missing := gaps(column)).any():
            raise RanefError(
                f"{name!r} is missing in {frame.place(missing)}. Give every row a group."
            )
        factor = sorted_levels(take(column, self.subject.copies))
        return Units(name, factor.codes, np.arange(len(factor.levels)), factor.labels)

    def levels(self, units: Units, wanted: object, most: int) -> tuple[Integers, list[str], str]:
        """Codes and labels, with a note if these are a choice.

        It runs from the lowest to the highest.
        """
        order, labels, codes = units.order, units.labels, units.codes
        places, note = np.arange(order.size), ""
        if wanted is not None:
            places = chosen(f"{units.name!r} has no level", wanted, labels, most)
        elif order.size > most:
            ranked = np.argsort(
                (np.bincount(codes, self.subject.fitted.eta) / np.bincount(codes))[order]
            )
            places = ranked[np.linspace(0, order.size - 1, most).round().astype(int)]
            note = (
                f"These are {most:,} of the {order.size:,} levels, spaced from the lowest fitted "
                "values to the highest."
            )
        return order[places], [self.name(labels[place]) for place in places], note

    def axis(self, name: str) -> Scale:
        column = self.design.rows.frame.columns[name]
        if not self.is_continuous(name):
            return self._discrete(name, column)
        values = as_numbers(column)
        places = np.linspace(values.min(), values.max(), POINTS)
        return Scale(name, places, places, None, values, self.design.holds_dates(name))

    def series(self, name: object, at: Mapping[str, Any]) -> Scale:
        """A factor's levels, or three values of a covariate with the rows nearest to each."""
        if name is None:
            return Scale("", np.zeros(1), np.zeros(1), [""], np.zeros(self.design.rows.length))
        name = self.column("by", name)
        scale = (self._chosen_levels if self.design.is_factor(name) else self._chosen_values)(
            name, at
        )
        if scale.places.size > MOST_SERIES:
            raise RanefError(
                f"{name!r} has {scale.places.size:,} levels, and a plot can tell {MOST_SERIES} "
                f"apart. Choose some, as in at={{{name!r}: [...]}}."
            )
        return scale

    def typical(self, cells: Codes | None = None) -> Scenario:
        return Scenario.typical(self.design, self.subject.response.weights, cells)

    def held(self, scenario: Scenario, at: Mapping[str, Any], *varied: str) -> Scenario:
        """With the values that the user gave to the columns that are not varied."""
        stated = {
            self.column("at", n): stated_axis(self.design, n, own)
            for n, own in at.items()
            if n not in varied
        }
        if several := [name for name, own in stated.items() if len(own.labels) > 1]:
            raise RanefError(
                f"at must give {several[0]!r} one value here. For several, make it by."
            )
        return scenario.set({name: own.values for name, own in stated.items()})

    def holding(self, scenario: Scenario, *varied: str) -> str:
        """A note of the other predictors' values in the first row."""
        parts = []
        for name in self.inputs:
            if name not in varied:
                first = take(scenario.columns[name], np.zeros(1, np.int64))
                value = (
                    self.name(sorted_levels(first).labels[0])
                    if self.design.is_factor(name)
                    else self.design.spelled(name, as_numbers(first)[0], 4)
                )
                parts.append(f"{self.name(name)} = {value}")
        more = ", and the rest at typical values" * (len(parts) > MOST_HELD)
        return f"At {', '.join(parts[:MOST_HELD])}{more}." if parts else ""

    def band(self, rows: Rows, groups: Groups) -> Floats:
        """The centre and its limits, shape (3, rows)."""
        with quietly():
            table = self.subject.answers.predict(rows, self.centre, groups, self.level)
        return table[list(COLUMNS)].to_numpy().T

    def line(self, given: Given) -> Floats:
        family = self.subject.family
        with np.errstate(all="ignore"):
            return (
                family.quantile(np.array(0.5), given)
                if isinstance(family, Lifetime)
                else family.mean(given)
            )

    def require_distribution(self, instead: str) -> None:
        if self.subject.family.free_baseline:
            raise RanefError(
                "A Cox model leaves the times' distribution unspecified, so it has no such plot. "
                f"Try {instead!r}."
            )

    def _chosen_levels(self, name: str, at: Mapping[str, Any]) -> Scale:
        scale = self._discrete(name, column := self.design.rows.frame.columns[name])
        if name not in at:
            return scale
        values, labels = stated_axis(self.design, name, at[name])
        places = np.array(
            [labels.index(own) if own in labels else -1.0 for own in sorted_levels(column).labels],
            float,
        )
        return Scale(
            name,
            values,
            np.arange(float(len(labels))),
            list(map(self.name, labels)),
            places[scale.codes],
        )

    def _chosen_values(self, name: str, at: Mapping[str, Any]) -> Scale:
        numbers = as_numbers(self.design.rows.frame.columns[name])
        values = np.unique(
            as_numbers(stated_axis(self.design, name, at[name]).values) if name in at else numbers
        )
        if name not in at and values.size > FEW_VALUES:
            values = round_quantiles(numbers, [1 / 6, 1 / 2, 5 / 6])
        closest = ((values[1:] + values[:-1]) / 2).searchsorted(numbers).astype(float)
        return Scale(
            name,
            values,
            np.arange(float(values.size)),
            [self.design.spelled(name, own) for own in values],
            closest,
        )

    def _discrete(self, name: str, column: Column) -> Scale:
        factor = sorted_levels(column)
        places = np.arange(float(len(factor.levels)))
        return Scale(
            name,
            take(column, examples(factor.codes)),
            places,
            list(map(self.name, factor.labels)),
            factor.codes.astype(float),
        )


def round_quantiles(values: Floats, shares: Sequence[float]) -> Floats:
    """To two digits of their spread, but no further out than the values."""
    found = np.quantile(values, shares, method="nearest")
    digits = 1 - int(np.floor(np.log10(np.ptp(found) or np.ptp(values) or 1)))
    return np.unique(found.round(digits).clip(values.min(), values.max()))


def chosen(complaint: str, wanted: object, names: Sequence[str], most: int) -> Integers:
    """The places of one name or several."""
    listed = [spell(own) for own in np.array(wanted, object, ndmin=1).ravel()]
    places = {name: place for place, name in enumerate(names)}
    for name in listed:
        if name not in places:
            raise RanefError(
                f"{complaint} {name!r}.{nearest(name, names[:2000])} It has {listing(names, 12)}."
            )
    if not 0 < len(listed) <= most:
        raise RanefError(f"This plot has room for 1 to {most:,}, and {len(listed):,} were named.")
    return np.array([places[name] for name in dict.fromkeys(listed)])


def quietly() -> AbstractContextManager[list[str]]:
    """Warnings about made-up rows would name rows that the user never saw. Gaps show as gaps."""
    return heard(silently=True)
