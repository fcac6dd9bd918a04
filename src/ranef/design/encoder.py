"""Encode the variables of fitted and new rows in the same way."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ranef.design.bases import Transform
from ranef.design.expressions import Evaluator, dates_are_not_numbers
from ranef.design.frame import Frame
from ranef.errors import DataError
from ranef.formula.syntax import Node
from ranef.runtime.arrays import Codes, Floats
from ranef.table.factor import Factor

Variables = dict[Node, Codes | Floats]
"""A factor's codes, shape (n,), or numeric columns, shape (width, n)."""

MANY_NUMBERS = 10
_DATE = re.compile(r"[0-9]{4}-[01][0-9]-[0-3][0-9]($|[T ][0-9]{2}:)")


@dataclass(frozen=True, eq=False)
class Encoder:
    """What the fitted rows taught: the transforms' constants and each factor's levels."""

    transforms: dict[Node, Transform] = field(default_factory=dict)
    factors: dict[Node, Factor] = field(default_factory=dict)

    def evaluator(self, frame: Frame) -> Evaluator:
        return Evaluator(frame, self.transforms)

    def learn(self, nodes: Iterable[Node], frame: Frame) -> Variables:
        """Encode the fitted rows."""
        variables: Variables = {}
        for node in dict.fromkeys(nodes):
            value = self.evaluator(frame).variable(node)
            if isinstance(value, Factor):
                self.factors[node] = _predictor_levels(node, value, frame)
                variables[node] = self.factors[node].codes
            else:
                variables[node] = value
        return variables

    def encode(self, nodes: Iterable[Node], frame: Frame) -> Variables:
        """Encode new rows."""
        numbers = self.evaluator(frame).numbers
        return {
            node: self._codes(node, frame) if node in self.factors else numbers(node)
            for node in dict.fromkeys(nodes)
        }

    def _codes(self, node: Node, frame: Frame) -> Codes:
        reason = "a level that the model has not seen. It knows"
        return self.evaluator(frame).codes_among(node, self.factors[node], reason)


def _predictor_levels(node: Node, factor: Factor, frame: Frame) -> Factor:
    if factor.kind == "date" or (factor.kind == "text" and all(map(_DATE.match, factor.labels))):
        raise DataError(dates_are_not_numbers(node))
    factor = factor.without_unused()
    if len(factor.levels) < 2:
        raise DataError(
            f"{str(node)!r} is {factor.labels[0]!r} in every row used, so it cannot be a "
            "predictor. Remove it from the formula."
        )
    if factor.kind == "text" and len(factor.levels) > MANY_NUMBERS:
        _refuse_numbers_as_text(node, factor, frame)
    return factor if factor.kind == "category" else factor.keep(factor.order())


def _refuse_numbers_as_text(node: Node, factor: Factor, frame: Frame) -> None:
    """One mistyped cell must not turn a measurement into a factor with hundreds of levels."""
    words = np.isnan(factor.values)
    if words.mean() > 0.2 or np.count_nonzero(~words) <= MANY_NUMBERS:
        return
    if (rows := words[factor.codes]).any():
        cause = f"{factor.labels[factor.codes[rows.argmax()]]!r} in {frame.place(rows)}"
        raise DataError(
            f"{str(node)!r} looks numeric, but it has text: {cause}. Correct those cells, "
            f"or write factor({node}) if its {len(factor.levels):,} values are categories."
        )
    if np.any(factor.values != np.round(factor.values)):
        raise DataError(
            f"{str(node)!r} holds numbers stored as text. Convert it to numbers, "
            f"or write factor({node}) if its {len(factor.levels):,} values are categories."
        )
