"""A generalized model as arrays in standard form, and the way back to the user's coefficients."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ranef.algebra.basis import Basis
from ranef.algebra.cone import Cone
from ranef.algebra.dense import combine, solve
from ranef.algebra.layout import Layout
from ranef.algebra.pattern import find_pattern
from ranef.algebra.rowwise import Incidence
from ranef.algebra.solver import Solver
from ranef.design.design import Design
from ranef.families.evaluation import Rowwise, routine
from ranef.families.family import Family, Response
from ranef.likelihood.products import Products, side_basis, standard_columns
from ranef.runtime.arrays import Floats
from ranef.runtime.memory import require_memory


class Predictor(NamedTuple):
    name: str
    columns: Floats
    """Orthonormal rows of length n."""
    span: slice
    """Its coefficients among the free parameters. An ordinal model's thresholds share theirs."""


@dataclass(frozen=True, eq=False)
class Model:
    family: Family
    rowwise: Rowwise
    predictors: list[Predictor]
    offset: Floats | None
    layout: Layout
    cone: Cone
    solver: Solver
    incidence: Incidence
    unit: float = 1.0
    """About what a row tells of eta: the size of the log density's second derivative."""

    @property
    def free_count(self) -> int:
        return int(self.predictors[-1].span.stop)

    @cached_property
    def lightness(self) -> float:
        """What tolerances are multiplied by, where weights make every row count for little."""
        return min(float(self.rowwise.weights.mean()), 1.0)

    @cached_property
    def levels(self) -> Floats:
        return self.layout.column_levels

    @cached_property
    def scores_only(self) -> Rowwise:
        return self.rowwise._replace(routine=routine(self.family, 1))

    def fixed_predictors(self, free: Floats) -> Floats:
        """Each predictor without group effects, shape (J, n)."""
        out = np.empty((len(self.predictors), self.rowwise.weights.size))
        for own, (_, columns, span) in zip(out, self.predictors, strict=True):
            own[:] = combine(free[span], columns)
        if self.offset is not None:
            out[0] += self.offset
        return out

    def of_factor(self, number: int, offset: Floats) -> Model:
        """The model with one grouping factor left."""
        group = self.layout.groups[number]
        layout = self.layout.of_factors([number])
        own = [b for b in self.cone.blocks if group.columns.start <= b.start < group.columns.stop]
        codes = self.incidence.cells[number].view(np.int32)
        return replace(
            self,
            offset=offset,
            layout=layout,
            cone=Cone.of_blocks([block.stop - block.start for block in own]),
            solver=find_pattern(layout),
            incidence=Incidence.of(layout, self.incidence.z[group.columns], [codes]),
        )


class Units(NamedTuple):
    """The user's coefficients, one predictor after another, are to_user @ free parameters."""

    to_user: Floats
    bases: dict[str, Basis]
    group_basis: Floats

    def to_standard(self, coefficients: Floats) -> Floats:
        used = self.to_user.any(1)
        return solve(self.to_user[used], coefficients[used])

    def split(self, values: Floats) -> dict[str, Floats]:
        parts, start = {}, 0
        for name, basis in self.bases.items():
            parts[name], start = values[start : start + basis.kept.size], start + basis.kept.size
        return parts


def build_model(
    design: Design, family: Family, response: Response, products: Products, solver: Solver
) -> tuple[Model, Units]:
    (x, incidence), family = standard_columns(design, products), family.suited(response)
    bases = {"mean": products.fixed_basis}
    ordinal = family.ordered
    predictors = [Predictor("mean", x[ordinal:], slice(0, len(x) - ordinal))]
    for name in () if ordinal else family.predictors[1:]:
        bases[name], columns = side_basis(design, name)
        start = predictors[-1].span.stop
        predictors.append(Predictor(name, columns, slice(start, start + len(columns))))
    if ordinal:
        bases["thresholds"], around = threshold_columns(response)
        span = slice(len(x) - 1, len(x) - 1 + len(around[0]))
        predictors += [
            Predictor(*pair, span) for pair in zip(("lower", "upper"), around, strict=True)
        ]
    to_user = _block_diagonal([basis.transform for basis in bases.values()])
    if ordinal:  # the thresholds take over the intercept
        to_user[design.fixed.width :] -= to_user[0]
        to_user[0] = 0.0
        to_user = to_user[:, 1:]
    layout, rowwise = products.layout, Rowwise.of(family, response)
    model = Model(
        family, rowwise, predictors, design.rows.offset, layout, products.cone, solver, incidence
    )
    return model, Units(to_user, bases, products.group_basis)


def threshold_columns(response: Response) -> tuple[Basis, list[Floats]]:
    """The columns that pick each row's lower and upper threshold."""
    count, rows = len(response.labels) - 1, response.values.size
    require_memory(3.0 * count * rows, f"{count:,} thresholds", "Merge some categories.")
    scale, numbers = 1 / math.sqrt(rows), response.categories[:, None]
    basis = Basis(scale * np.eye(count), np.ones(count, bool), np.empty((count, 0)))
    return basis, [scale * (response.values == own) for own in (numbers[1:], numbers[:-1])]


def _block_diagonal(blocks: list[Floats]) -> Floats:
    out = np.zeros((sum(len(block) for block in blocks), sum(block.shape[1] for block in blocks)))
    row = column = 0
    for block in blocks:
        out[row : row + len(block), column : column + block.shape[1]] = block
        row, column = row + len(block), column + block.shape[1]
    return out
