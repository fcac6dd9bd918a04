"""The reference grid (Searle, Speed and Milliken 1980): rows of the model matrix for some cells.

A cell's row is the mean over the levels of all other factors, with covariates at their means. Each
term is averaged over its own columns alone, so the whole grid is never formed.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ranef.design.columns import CodedTerm, Columns
from ranef.design.design import Design
from ranef.design.frame import Frame
from ranef.design.survey import FEW_VALUES
from ranef.errors import RanefError, listing, nearest
from ranef.families.family import Observed
from ranef.formula.syntax import Node
from ranef.runtime.arrays import Floats, Integers
from ranef.runtime.memory import require_memory
from ranef.table.columns import Column, as_numbers, sorted_levels, take
from ranef.table.dates import as_days, date_text, read_dates
from ranef.table.factor import Factor, examples, spell

MAX_CELLS = 10_000


class Axis(NamedTuple):
    """The values that a column takes in the grid."""

    values: Column
    labels: list[Any]


class Cells(NamedTuple):
    labels: dict[str, list[Any]]
    matrices: dict[str, Floats]
    """For each predictor, shape (cells, columns)."""
    offset: Floats


class Grid:
    """The cells are the combinations of `shown`, the first varying fastest."""

    def __init__(
        self,
        model: Observed,
        shown: Sequence[str],
        at: Mapping[str, Any] | None,
        sides: Sequence[str],
    ) -> None:
        design, formula = model.design, model.design.formula
        self._design, self._counts = design, model.response.weights
        self._parts = {"mean": design.fixed} | {name: design.sides[name] for name in sides}
        self._nodes = [*formula.variables(False, sides), *formula.offsets]
        self._known = list(dict.fromkeys(name for node in self._nodes for name in node.columns()))
        if not isinstance(at, Mapping | None):
            raise RanefError("at must map names to values, as in {'age': 14} or {'age': [10, 14]}.")
        stated = {self.column(name): own for name, own in (at or {}).items()}
        self.shown = list(map(self.column, shown))
        if len(set(self.shown)) < len(self.shown):
            raise RanefError(f"{listing(shown)} name a column twice. Keep each once.")
        self.axes = {name: self._axis(name, stated.get(name)) for name in self._known}
        if (count := math.prod(len(self.axes[name].labels) for name in self.shown)) > MAX_CELLS:
            raise RanefError(
                f"That makes {count:,} cells, and the limit is {MAX_CELLS:,}. Choose some levels "
                "with at."
            )

    def column(self, name: object) -> str:
        """From a column's name, or from a variable's such as factor(dose)."""
        for node in self._nodes:
            if (
                name not in self._known
                and str(node) == name
                and len(own := set(node.columns())) == 1
            ):
                return own.pop()
        if not isinstance(name, str) or name not in self._known:
            has = f"It has {listing(self._known, 20)}." if self._known else "It has none."
            raise RanefError(
                f"The model has no fixed predictor {name!r}.{nearest(str(name), self._known)} {has}"
            )
        return name

    def cells(self) -> Cells:
        places = _combinations([len(self.axes[name].labels) for name in self.shown])
        labels = {
            name: [self.axes[name].labels[j] for j in own]
            for name, own in zip(self.shown, places, strict=True)
        }
        matrices = {
            name: np.hstack(
                [np.empty((places.shape[1], 0)), *(self._term(term) for term in columns.terms)]
            )
            for name, columns in self._parts.items()
        }
        offset = np.zeros(places.shape[1])
        for node in self._design.formula.offsets:
            offset += (
                self._design.encoder.evaluator(self._frame([node]))
                .column(node)
                .reshape(-1, offset.size)
                .mean(0)
            )
        return Cells(labels, matrices, offset)

    def slopes(self, covariate: str) -> Cells:
        """The cells' derivatives, by central differences."""
        if self._design.is_factor(name := self.column(covariate), self._nodes) or self._cuts(name):
            raise RanefError(f"{name!r} is a factor, so it has no slope. Use contrasts for it.")
        axis, numbers = self.axes[name], self._numbers(name)
        reach = numbers.std() or 1
        places = as_numbers(axis.values)
        if min(numbers.min(), places.min()) > 0:  # it may be in a logarithm
            reach = min(reach, places.min())
        step, ends = 2.0 ** round(math.log2(1e-5 * reach)), []
        for side in (1, -1):
            self.axes[name] = axis._replace(values=places + side * step)
            ends.append(self.cells())
        self.axes[name], (up, down) = axis, ends
        matrices = {
            key: (up.matrices[key] - down.matrices[key]) / (2 * step) for key in up.matrices
        }
        return Cells(up.labels, matrices, (up.offset - down.offset) / (2 * step))

    def _term(self, term: CodedTerm) -> Floats:
        frame, width = self._frame(term.variables, term.stop - term.start), term.stop - term.start
        variables = self._design.encoder.encode(term.variables, frame)
        values = Columns((replace(term, start=0, stop=width),)).fill(
            np.empty((width, frame.length)), variables
        )
        count = math.prod(len(self.axes[name].labels) for name in self.shown)
        return np.asarray(values.reshape(width, -1, count).mean(1).T)

    def _frame(self, nodes: Sequence[Node], width: int = 1) -> Frame:
        """The cells, once for each combination of the other columns that these nodes read."""
        names = list(
            dict.fromkeys([*self.shown, *(name for node in nodes for name in node.columns())])
        )
        sizes = [len(self.axes[name].labels) for name in names]
        require_memory(
            math.prod(sizes) * (width + 2.0 * len(names)),
            "the grid of means",
            "Choose some levels with at.",
        )
        places = _combinations(sizes)
        columns = {
            name: take(self.axes[name].values, own) for name, own in zip(names, places, strict=True)
        }
        return Frame(columns, np.ones(places.shape[1], bool), {})

    def _numbers(self, name: str) -> Floats:
        return as_numbers(self._design.sample.frame.columns[name])

    def _cuts(self, name: str) -> dict[Node, Factor]:
        """Factors such as I(age > 60), if the model reads this numeric column in no other way."""
        encoder = self._design.encoder
        nodes = [node for node in self._nodes if name in node.columns()]
        if not all(node in encoder.factors and set(node.columns()) == {name} for node in nodes):
            return {}
        return {node: encoder.evaluator(self._design.sample.frame).factor(node) for node in nodes}

    def _axis(self, name: str, stated: Any) -> Axis:
        wanted = None if stated is None else _listed(name, stated)
        if self._design.is_factor(name, self._nodes):
            return _levels(self._design, name, wanted)
        if wanted is None and (cuts := self._cuts(name)):
            codes = np.array([own.codes for own in cuts.values()])
            rows = np.unique(codes, axis=1, return_index=True)[1]
            labels = [
                " ".join(f"{node}[{own.labels[own.codes[row]]}]" for node, own in cuts.items())
                for row in rows
            ]
            return Axis(self._numbers(name)[rows], labels)
        if wanted is None and name in self.shown:
            wanted = list(np.unique(self._numbers(name)))
            if len(wanted) > FEW_VALUES:
                raise RanefError(
                    f"{name!r} is a covariate with many values. Choose some with at, as in "
                    f"at={{{name!r}: [...]}}."
                )
        if stated is not None:
            return _covariate(self._design, name, _listed(name, stated))
        return _at(
            self._design,
            name,
            np.array(wanted or [self._design.mean_of(name, self._counts)]),
        )


def stated_axis(design: Design, name: str, stated: Any) -> Axis:
    """From the value or values that `at` gives a column."""
    wanted = _listed(name, stated)
    return (
        _levels(design, name, wanted)
        if design.is_factor(name)
        else _covariate(design, name, wanted)
    )


def _at(design: Design, name: str, values: Floats) -> Axis:
    return Axis(
        values, list(map(date_text, values)) if design.holds_dates(name) else values.tolist()
    )


def _covariate(design: Design, name: str, wanted: list[Any]) -> Axis:
    if design.holds_dates(name):
        return _at(design, name, as_days(read_dates(name, list(map(spell, wanted))))[0])
    try:
        values = np.array(wanted, float)
    except TypeError, ValueError:
        values = np.array([np.nan])
    if not np.isfinite(values).all():
        raise RanefError(
            f"{name!r} is a covariate, so at must give it numbers, not {listing(wanted)}."
        )
    return Axis(values, values.tolist())


def _levels(design: Design, name: str, wanted: list[Any] | None) -> Axis:
    factor = sorted_levels(column := design.sample.frame.columns[name])
    labels = factor.labels if wanted is None else [spell(value) for value in wanted]
    if unknown := [label for label in labels if label not in factor.labels]:
        raise RanefError(
            f"{name!r} has no level {unknown[0]!r}. It has {listing(factor.labels, 12)}."
        )
    rows = examples(factor.codes)[factor.by_label.get_indexer(pd.Index(labels))]
    return Axis(take(column, rows), labels)


def _listed(name: str, stated: Any) -> list[Any]:
    several = isinstance(stated, Iterable) and not isinstance(stated, str)
    values = list(
        np.ravel(stated) if isinstance(stated, np.ndarray) else stated if several else [stated]
    )
    if not (values and all(map(pd.api.types.is_scalar, values))):
        raise RanefError(f"at must give {name!r} a value or a list of values, not {stated!r}.")
    return list(dict.fromkeys(values))


def _combinations(sizes: list[int]) -> Integers:
    """A row for each axis. The first varies fastest."""
    return np.indices(sizes[::-1]).reshape(len(sizes), math.prod(sizes))[::-1]
