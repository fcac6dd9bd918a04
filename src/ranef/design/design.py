"""The design: all that a model knows about its rows, before anything is estimated."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations, pairwise
from typing import Any

import numpy as np

from ranef.design.columns import Columns, code_terms
from ranef.design.encoder import Encoder, Variables
from ranef.design.expressions import makes_factor
from ranef.design.frame import Frame, Tally
from ranef.design.groups import Crossing, Grouping, Levels, by_grouping, cross
from ranef.design.series import Series, read_series
from ranef.errors import DataError, RanefError
from ranef.formula.syntax import Name, Node, Place
from ranef.formula.terms import Formula
from ranef.runtime.arrays import Codes, Floats, Integers
from ranef.table.columns import (
    Column,
    as_numbers,
    gaps,
    in_date_order,
    take,
    with_dates,
    with_levels,
)
from ranef.table.dates import date_text
from ranef.table.factor import Factor
from ranef.table.table import Table

CHUNK_NUMBERS = 2**17
"""Model matrices are built about this many numbers at a time, to stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Fitted or new rows, encoded."""

    frame: Frame
    variables: Variables
    offset: Floats | None
    weights: Floats | None
    codes: list[Codes]
    """Each grouping's level, or -1 for an unseen one. Empty if the rows are in no groups."""
    typical: tuple[int, ...] = ()
    """The groupings whose effects are taken as zero, whatever the level."""

    @cached_property
    def length(self) -> int:
        return self.frame.length

    def take(self, rows: Integers) -> Rows:
        columns = {name: take(column, rows) for name, column in self.frame.columns.items()}
        variables = {node: values[..., rows] for node, values in self.variables.items()}
        offset, weights = (
            None if own is None else own[rows] for own in (self.offset, self.weights)
        )
        frame = Frame(columns, np.ones(rows.size, bool), {})
        return Rows(frame, variables, offset, weights, [own[rows] for own in self.codes])

    def offset_or_zeros(self) -> Floats:
        """A new array."""
        return np.zeros(self.length) if self.offset is None else self.offset.copy()


@dataclass(frozen=True, eq=False)
class Design:
    formula: Formula
    weights_name: str | None
    encoder: Encoder
    fixed: Columns
    sides: dict[str, Columns]
    """The columns of each one-sided formula."""
    groupings: tuple[Grouping, ...]
    rows: Rows

    @property
    def sample(self) -> Rows:
        """Fitted rows that have every level, and each column's extremes. Here, all of them."""
        return self.rows

    @property
    def tally(self) -> Tally:
        return self.rows.frame.tally

    @property
    def length(self) -> int:
        """The number of fitted rows."""
        return self.rows.length

    @property
    def log_weights(self) -> float:
        """Their sum."""
        return 0.0 if self.rows.weights is None else float(np.log(self.rows.weights).sum())

    def mean_of(self, name: str, counts: Floats | None = None) -> float:
        """Of a column's `as_numbers`."""
        return float(np.average(as_numbers(self.rows.frame.columns[name]), weights=counts))

    def for_formula(self, formula: Formula) -> Design:
        """For the same rows, and some of the same variables."""
        return build_design(formula, self.rows.frame, self.weights_name, self.encoder.afresh())

    @cached_property
    def group_spans(self) -> list[slice]:
        """Where each grouping's columns stand among those of all groupings."""
        ends = accumulate((grouping.width for grouping in self.groupings), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def group_width(self) -> int:
        return sum(grouping.width for grouping in self.groupings)

    @cached_property
    def strata(self) -> Levels | None:
        if not self.formula.strata:
            return None
        return Levels.learn(self.formula.strata, self.encoder.evaluator(self.rows.frame))

    @cached_property
    def series(self) -> Series | None:
        if (residual := self.formula.residual) is None:
            return None
        return read_series(residual, self.encoder.evaluator(self.rows.frame), self.groupings)

    @cached_property
    def crossings(self) -> dict[tuple[int, int], Crossing]:
        codes = self.sample.codes
        return {(a, b): cross(codes[a], codes[b]) for a, b in combinations(range(len(codes)), 2)}

    def cells(self, a: int, b: int) -> Codes:
        """Each fitted row's cell of two groupings, or its level if they are one."""
        return self.rows.codes[a] if a == b else self.crossings[a, b].cells

    def holds_dates(self, name: str) -> bool:
        column = self.sample.frame.columns.get(name)
        return name in self.encoder.origins and isinstance(column, Factor) and column.days[1]

    def spelled(self, name: str, number: float, digits: int = 6) -> str:
        """One of a column's `as_numbers`, for people."""
        return date_text(number) if self.holds_dates(name) else f"{number:z.{digits}g}"

    def is_factor(self, name: str, nodes: Sequence[Node] = ()) -> bool:
        """Whether the model, or just these of its variables, reads a column as labels."""
        column, formula = self.sample.frame.columns[name], self.formula
        nodes = nodes or [*formula.variables(True, self.sides), *formula.offsets]
        return (
            any(makes_factor(node, name) for node in nodes)
            or not any(name in node.columns() for node in nodes)
            or (isinstance(column, Factor) and not column.measures)
        )

    def chunks(self, start: int, stop: int) -> Iterator[slice]:
        size = max(CHUNK_NUMBERS // (self.fixed.width + self.group_width + 1), 2048)
        return (slice(first, min(first + size, stop)) for first in range(start, stop, size))

    def fixed_matrix(self, rows: Rows, chunk: slice, spare: int = 0) -> Floats:
        """X transposed, with `spare` more columns for the caller to fill."""
        out = np.empty((self.fixed.width + spare, chunk.stop - chunk.start))
        return self.fixed.fill(out, rows.variables, chunk)

    def group_matrix(self, rows: Rows, chunk: slice) -> Floats:
        """The values that multiply each row's group effects, shape (group_width, n)."""
        out = np.empty((self.group_width, chunk.stop - chunk.start))
        for grouping, span in zip(self.groupings, self.group_spans, strict=True):
            grouping.fill(out[span], rows.variables, chunk)
        for number in rows.typical:
            out[self.group_spans[number]] = 0.0
        return out

    def side_matrix(self, name: str, rows: Rows, chunk: slice) -> Floats:
        """A side's columns, transposed. One without a formula is a constant."""
        count = chunk.stop - chunk.start
        if (columns := self.sides.get(name)) is None:
            return np.ones((1, count))
        return columns.fill(np.empty((columns.width, count)), rows.variables, chunk)

    def new_rows(
        self, data: Any, slopes: bool, groups: bool, sides: Collection[str], more: Collection[str]
    ) -> Rows:
        """Encode new data, for the parts of the model and the further columns that are named."""
        fitted = self.sample.frame.columns
        dated = [name for name in self.encoder.origins if name not in self.formula.label_columns()]
        as_text = [
            n
            for n, c in fitted.items()
            if isinstance(c, Factor) and c.holds_text and n not in dated
        ]
        weights_name = self.weights_name if self.weights_name in more else None
        names = list(dict.fromkeys([*self.formula.predictor_columns(slopes, groups, sides), *more]))
        table = Table(data, as_text, names)
        table.require(names, "The new data")
        columns = {
            n: self._like_dates(n, table.column(n)) if n in dated else table.column(n)
            for n in names
        }
        frame = Frame.complete(columns, table.length, weights_name)
        return self.encode(frame, slopes, groups, sides, weights_name)

    def _like_dates(self, name: str, column: Column) -> Column:
        column, dated = with_dates(name, column), self.holds_dates(name)
        if isinstance(column, Factor) and column.kind == "date" and column.days[1] == dated:
            return column
        if self.is_factor(name) or gaps(column).all() or not (dated or isinstance(column, Factor)):
            return column
        raise DataError(
            f"In the new data, {name!r} must hold "
            f"{'dates, such as 2024-01-31' if dated else 'durations or days'}, as it did in the "
            "fit."
        )

    def encode(
        self,
        frame: Frame,
        slopes: bool,
        groups: bool,
        sides: Collection[str],
        weights_name: str | None,
    ) -> Rows:
        variables = self.encoder.encode(self.formula.variables(slopes, sides), frame)
        evaluator = self.encoder.evaluator(frame)
        codes = [grouping.levels.match(evaluator) for grouping in self.groupings if groups]
        return _rows(self.formula, weights_name, self.encoder, frame, variables, codes)


def read_frame(
    formula: Formula, data: Any, weights: str | None, levels: Mapping[str, Sequence[object]]
) -> Frame:
    """Take the model's columns from the user's table, and keep its complete rows."""
    table, columns = read_columns(formula, data, weights, levels)
    return complete_frame(formula, columns, table.length, weights)


def read_columns(
    formula: Formula,
    data: Any,
    weights: str | None,
    levels: Mapping[str, Sequence[object]],
    labels: Collection[str] = (),
    whole: bool = False,
    dates: Mapping[str, Sequence[str]] = {},
) -> tuple[Table, dict[str, Column]]:
    """`labels` names further columns that keep their spelling in a file. With `whole`, the table
    keeps the columns that are not named too.
    """
    check_options(weights, levels)
    names = formula.columns(weights)
    as_text = (formula.label_columns() | {*labels}.difference(names)) - {weights}
    table = Table(data, as_text, None if whole else [*names, *levels, *labels])
    table.require([*names, *levels], "The data")
    columns = {name: table.column(name) for name in names}
    for name in levels.keys() & columns.keys():
        columns[name] = with_levels(name, columns[name], levels[name])
    uses = [
        (name, makes_factor(node, name))
        for node in formula.measurements()
        for name in node.columns()
    ]
    for name, as_labels in sorted(set(uses), key=lambda use: use[1]):
        own = columns[name]
        columns[name] = (
            in_date_order(name, own) if as_labels else with_dates(name, own, dates.get(name, ()))
        )
    return table, columns


def check_options(weights: object, levels: object) -> None:
    if not isinstance(weights, str | None):
        raise RanefError("weights must be a column's name. Add the weights to the data first.")
    if not isinstance(levels, Mapping) or any(
        not isinstance(name, str) or isinstance(order, str | set) or not hasattr(order, "__len__")
        for name, order in levels.items()
    ):
        raise RanefError("levels must map names to lists, as in {'dose': ['low', 'high']}.")


def complete_frame(
    formula: Formula, columns: Mapping[str, Column], length: int, weights: str | None
) -> Frame:
    frame = Frame.complete(columns, length, weights, formula.open_ends())
    require_rows(frame.tally)
    return frame


def require_rows(tally: Tally) -> None:
    if not tally.rows:
        raise DataError("The data has no rows.")
    if not tally.used:
        causes = [f"{reason} in {count:,}" for reason, count in tally.dropped.items()]
        raise DataError(
            f"No rows are left of {tally.rows:,}: {', '.join(causes)}. "
            "Fill the gaps, or leave the emptiest column out of the model."
        )


def build_design(
    formula: Formula, frame: Frame, weights: str | None, encoder: Encoder | None = None
) -> Design:
    """`encoder` brings origins and transforms that were learned from other rows."""
    encoder = encoder or Encoder.of(frame, formula.columns(None))
    variables = encoder.learn(formula.variables(True, formula.sides), frame)
    groupings = [
        Grouping(
            Levels.learn(sources[0].group, encoder.evaluator(frame)),
            tuple(sources),
            tuple(code_terms(source.terms, encoder, variables) for source in sources),
        )
        for sources in by_grouping(formula.group_terms)
    ]
    groupings.sort(key=lambda grouping: -len(grouping.levels))
    codes = [grouping.levels.codes for grouping in groupings]
    rows = _rows(formula, weights, encoder, frame, variables, codes)
    fixed = code_terms(formula.fixed, encoder, variables)
    sides = {name: code_terms(s.terms, encoder, variables) for name, s in formula.sides.items()}
    return Design(formula, weights, encoder, fixed, sides, tuple(groupings), rows)


def _rows(
    formula: Formula,
    weights_name: str | None,
    encoder: Encoder,
    frame: Frame,
    variables: Variables,
    codes: list[Codes],
) -> Rows:
    column = encoder.evaluator(frame).column
    offset = np.sum([column(node) for node in formula.offsets], 0) if formula.offsets else None
    weights = None
    if weights_name is not None:
        weights = column(Name(Place(weights_name, 0, len(weights_name)), weights_name))
        if (bad := weights <= 0).any():
            raise DataError(
                f"Weights must be positive numbers, but {weights_name!r} is {weights[bad][0]:g} "
                f"in {frame.place(bad)}. Correct or remove those rows."
            )
    return Rows(frame, variables, offset, weights, codes)
