"""Sums of squares for group effects taken as fixed, and their expected values.

This is Henderson's (1953) method III. Each column of Z is adjusted for the fixed effects and for
every other column that does not contain it, so the order of the terms does not matter. A fixed
effect is the limit of a group effect as its variance grows. The deviance at two large variances
gives that limit by extrapolation, at the cost of a sparse factor.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ranef.algebra.cone import Cone, to_point
from ranef.algebra.layout import Layout
from ranef.design.design import Design
from ranef.likelihood.linear.deviance import Deviance, Problem
from ranef.runtime.arrays import Floats, Mask

LARGE = 1e7
"""A level's variance over that of its mean."""


class Squares(NamedTuple):
    """An item for each column of Z and last for the residual, in standard form."""

    df: Floats
    sums: Floats
    expected: Floats
    """Row i has the multiples of the variances in the expected value of sums[i]."""

    def variances(self) -> Floats:
        return np.asarray(np.linalg.solve(self.expected, self.sums))


def sums_of_squares(design: Design, problem: Problem, layout: Layout) -> Squares:
    problem = problem._replace(df=problem.rows - len(problem.sums.tt) + 1)
    diagonal = problem.cone.rows == problem.cone.columns

    def at(variances: Floats) -> Floats:
        state = Deviance(problem, to_point(problem.cone, np.diag(variances)))
        traces = state.moments.expected[diagonal]
        return np.array([state.unwhiten[-1, -1] ** -2, *traces, problem.df - variances @ traces])

    @cache
    def left_by(fixed: tuple[bool, ...]) -> Floats:
        """The sum of squares that these columns leave, and the multiples in its expected value."""
        large = LARGE * problem.levels / problem.rows * fixed
        found = 2 * at(large) - at(large / 2)
        return np.array([found[0], *found[1:-1] * ~np.array(fixed, bool), round(found[-1])])

    own = np.eye(layout.width, dtype=bool)
    rows = [
        left_by(tuple(~row & ~one)) - left_by(tuple(~row))
        for row, one in zip(_containing(design, problem.cone, layout), own, strict=True)
    ]
    table = np.array([*rows, left_by((True,) * layout.width)])
    return Squares(table[:, -1], table[:, 0].clip(0), table[:, 1:])


def _containing(design: Design, cone: Cone, layout: Layout) -> Mask:
    """[i, j] is true if j is a slope beside the intercept i, or of a factor nested in i's.

    Correlated columns, whose squares are only shown, are taken in order.
    """
    intercepts = np.array([name == "Intercept" for own in design.groupings for name in own.names])
    out = np.zeros((layout.width,) * 2, bool)
    for (a, b), pair in layout.pairs.items():
        if a == b:
            own = intercepts[pair.first.columns]
            out[pair.first.columns, pair.first.columns] = np.outer(own, ~own)
        else:
            out[pair.second.columns, pair.first.columns] = (
                pair.first_levels.size == pair.first.levels
            )
    out[cone.columns, cone.rows] = cone.columns < cone.rows
    return out
