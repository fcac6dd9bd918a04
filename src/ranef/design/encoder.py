"""Encode the variables of fitted and new rows in the same way."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np

from ranef.design.bases import Transform
from ranef.design.expressions import Evaluator
from ranef.design.frame import Frame
from ranef.errors import DataError
from ranef.formula.syntax import Node
from ranef.runtime.arrays import Codes, Floats
from ranef.table.factor import Factor

Variables = dict[Node, Codes | Floats]
"""A factor's codes, shape (n,), or numeric columns, shape (width, n)."""


@dataclass(frozen=True, eq=False)
class Encoder:
    """What the fitted rows taught: the transforms' constants and each factor's levels."""

    origins: dict[str, float]
    transforms: dict[Node, Transform] = field(default_factory=dict)
    factors: dict[Node, Factor] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: Frame, names: Collection[str]) -> Encoder:
        """Dates in these columns count from the earliest of them all, so that they subtract."""
        columns = ((name, frame.columns[name]) for name in names)
        found = {
            name: own.without_unused().days
            for name, own in columns
            if isinstance(own, Factor) and own.kind == "date"
        }
        found = {name: own for name, own in found.items() if np.isfinite(own[0]).all()}
        first = min(
            (float(np.floor(days.min())) for days, dated in found.values() if dated), default=0.0
        )
        return cls({name: first * dated for name, (_, dated) in found.items()})

    def afresh(self) -> Encoder:
        """With the same constants, and no levels yet."""
        return Encoder(self.origins, dict(self.transforms))

    def evaluator(self, frame: Frame) -> Evaluator:
        return Evaluator(frame, self.transforms, self.origins)

    def learn(self, nodes: Iterable[Node], frame: Frame) -> Variables:
        """Encode the fitted rows."""
        variables: Variables = {}
        for node in dict.fromkeys(nodes):
            value = self.evaluator(frame).variable(node)
            if isinstance(value, Factor):
                self.factors[node] = _predictor_levels(node, value)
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


def _predictor_levels(node: Node, factor: Factor) -> Factor:
    factor = factor.without_unused()
    if len(factor.levels) < 2:
        raise DataError(
            f"{str(node)!r} is {factor.labels[0]!r} in every row used, so it cannot be a "
            "predictor. Remove it from the formula."
        )
    return factor if factor.kind == "category" else factor.keep(factor.order())
