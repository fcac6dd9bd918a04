"""A design whose rows stay in their source, and pass by a part at a time when they are needed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ranef.design.design import Design, Rows, build_design, check_options, require_rows
from ranef.design.encoder import Encoder
from ranef.design.expressions import transforms_in
from ranef.design.frame import Frame, Tally
from ranef.design.groups import Crossing
from ranef.design.survey import Reading, Totals
from ranef.design.values import Values
from ranef.errors import DataError, RanefError
from ranef.formula.syntax import Call, Name, Node
from ranef.formula.terms import Formula
from ranef.runtime.arrays import Floats
from ranef.table.dates import DoubtfulDates, telling_dates
from ranef.table.factor import Factor
from ranef.table.partitions import Fold, Partitions

MOST_HELD = 20_000_000
"""A table in parts is read whole while the model's columns have no more cells."""


class RowsNotHeld(Exception):
    """Tells a streamed fit that a call needs all its rows at once."""


class _Absent:
    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") and "array" not in name else RowsNotHeld

    def __getitem__(self, _: object) -> NoReturn:
        raise RowsNotHeld


ABSENT: Any = _Absent()
"""Stands for what a streamed fit has not got, so that no call can mistake a sample for it."""


class Source(NamedTuple):
    partitions: Partitions
    reading: Reading

    def fold[Result](
        self, task: str, work: Callable[[Frame], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        frame = self.reading.frame
        return self.partitions.fold(
            self.reading.names, Fold(task, lambda part: work(frame(part)), merge)
        )


@dataclass(frozen=True, eq=False)
class Streamed(Design):
    sampled: Design
    """The same design on a survey's sample."""
    totals: Totals
    constants: list[list[float]]
    """Of each transform, in the order of `learning`."""
    source: Source | None
    """None in a model that was loaded."""
    kept: dict[str, Any] = field(default_factory=dict)
    """What passes have found, so that none is made twice."""

    @classmethod
    def of(
        cls, sampled: Design, totals: Totals, constants: list[list[float]], source: Source | None
    ) -> Streamed:
        own = sampled.formula, sampled.weights_name, sampled.encoder, sampled.fixed, sampled.sides
        return cls(*own, sampled.groupings, ABSENT, sampled, totals, constants, source)

    @property
    def sample(self) -> Rows:
        return self.sampled.rows

    @property
    def tally(self) -> Tally:
        return self.totals.tally

    @property
    def length(self) -> int:
        return self.tally.used

    @property
    def crossings(self) -> dict[tuple[int, int], Crossing]:
        return self.sampled.crossings

    @property
    def log_weights(self) -> float:
        return self.totals.log_weights

    def mean_of(self, name: str, counts: Floats | None = None) -> float:
        return self.totals.sums[name][0] / self.length

    def for_formula(self, formula: Formula) -> Streamed:
        return Streamed.of(
            self.sampled.for_formula(formula), self.totals, self.constants, self.source
        )

    def open(self) -> Source:
        if self.source is None:
            raise RanefError(
                "This needs the fitted rows, and a model that streamed its data is saved without "
                "them. Fit it again, or for predictions give new data."
            )
        return self.source

    def fold[Result](
        self, task: str, work: Callable[[Design], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """Over the designs of the parts, which have this one's columns, levels and cells."""
        sampled = self.sampled

        def counted(frame: Frame) -> tuple[Totals, Result]:
            return Totals.of(frame, None), work(_of_part(sampled, frame))

        totals, found = self.open().fold(
            task, counted, lambda a, b: (a[0].then(b[0]), merge(a[1], b[1]))
        )
        self._require_same(totals)
        return found

    def held(self) -> Design:
        """With all its rows in memory."""
        partitions, reading = self.open()
        frame = reading.frame(partitions.collect(reading.names))
        self._require_same(Totals.of(frame, None))
        return build_design(self.formula, frame, self.weights_name)

    def _require_same(self, totals: Totals) -> None:
        if not self.totals.agrees(totals, self.totals.sums):
            raise _changed()

    def __getstate__(self) -> dict[str, Any]:
        """A query can hold a whole table, with columns that the model does not use."""
        return vars(self) | {"source": None}


def stream_design(
    formula: Formula,
    partitions: Partitions,
    weights: str | None,
    levels: Mapping[str, Sequence[object]],
) -> Streamed:
    reading = Reading(formula, weights, levels)
    try:
        totals, frame = _survey(partitions, reading)
    except DoubtfulDates:
        dates = partitions.fold(
            reading.names, Fold("Reading dates", reading.telling_dates, _merge_dates)
        )
        totals, frame = _survey(partitions, reading := reading._replace(dates=dates))
    source, encoder, constants = (
        Source(partitions, reading),
        Encoder.of(frame, formula.columns(None)),
        [],
    )
    for call in learning(formula):
        values = Values(partial(_fold_values, source, encoder, call.arguments[0]))
        encoder.transforms[call] = encoder.evaluator(frame).learn(call, values)
        constants.append(values.constants or [])
    if any(_rests_on_all_rows(node, encoder, frame) for node in _computed(formula)):
        _, frame = _survey(partitions, reading._replace(encoder=encoder))
    return Streamed.of(build_design(formula, frame, weights, encoder), totals, constants, source)


def _survey(partitions: Partitions, reading: Reading) -> tuple[Totals, Frame]:
    survey = partitions.fold(reading.names, Fold("Finding levels", reading.survey, reading.merge))
    require_rows(survey.totals.tally)
    return survey.totals, replace(reading.frame(reading.thin(survey).sample), numbered=False)


def _merge_dates(first: dict[str, list[str]], second: dict[str, list[str]]) -> dict[str, list[str]]:
    return {
        name: telling_dates(first.get(name, []) + second.get(name, [])) for name in first | second
    }


def _computed(formula: Formula) -> list[Node]:
    groups = (node for bar in formula.group_terms for node in bar.group)
    return [node for node in (*formula.measurements(), *groups) if not isinstance(node, Name)]


def _rests_on_all_rows(node: Node, encoder: Encoder, frame: Frame) -> bool:
    """Whether it is a factor whose levels depend on learned constants or a date's origin."""
    learned = any(transforms_in([node])) or not encoder.origins.keys().isdisjoint(node.columns())
    return learned and isinstance(encoder.evaluator(frame).variable(node), Factor)


def restore_design(
    formula: Formula,
    frame: Frame,
    weights: str | None,
    totals: Totals,
    constants: list[list[float]],
) -> Streamed:
    encoder = Encoder.of(frame, formula.columns(None))
    for call, own in zip(learning(formula), constants, strict=True):
        encoder.transforms[call] = encoder.evaluator(frame).learn(call, Values(ABSENT, own))
    return Streamed.of(build_design(formula, frame, weights, encoder), totals, constants, None)


def is_too_large_to_hold(formula: Formula, data: Any, weights: str | None, levels: Any) -> bool:
    """A missing column is left for the usual path to report."""
    if not isinstance(data, Partitions):
        return False
    check_options(weights, levels)
    names = Reading(formula, weights, levels).names
    return all(map(data.has, names)) and data.length * len(names) > MOST_HELD


def learning(formula: Formula) -> list[Call]:
    return list(dict.fromkeys(transforms_in(_computed(formula))))


def _fold_values(
    source: Source,
    encoder: Encoder,
    node: Node,
    work: Callable[[Floats], Any],
    merge: Callable[[Any, Any], Any],
) -> Any:
    def of_frame(frame: Frame) -> Any:
        return work(encoder.evaluator(frame).column(node) if frame.length else np.empty(0))

    return source.fold(f"Reading {node}", of_frame, merge)


def _of_part(sampled: Design, frame: Frame) -> Design:
    if frame.length:
        rows = sampled.encode(frame, True, True, (), sampled.weights_name)
    else:  # a column that is all gaps has lost its kind
        rows = sampled.rows.take(np.empty(0, np.int64))
        rows = replace(rows, frame=replace(frame, columns=rows.frame.columns))
    part = replace(sampled, rows=rows)
    vars(part)["crossings"] = crossings = {
        (a, b): replace(own, cells=own.find(rows.codes[a], rows.codes[b]))
        for (a, b), own in sampled.crossings.items()
    }
    if any((own < 0).any() for own in [*rows.codes, *(own.cells for own in crossings.values())]):
        raise _changed()
    return part


def _changed() -> DataError:
    return DataError(
        "The data are not as they were in an earlier pass. Leave the files alone, or give a query "
        "that has the same rows each time, and fit the model again."
    )
