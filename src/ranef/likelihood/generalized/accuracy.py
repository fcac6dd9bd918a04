"""How far a better integral would move the estimates, in standard errors."""

from typing import NamedTuple

import numpy as np

from ranef.algebra.blas import N
from ranef.algebra.dense import made_positive, solve
from ranef.algebra.levelwise import transform
from ranef.algebra.rowwise import add_effects
from ranef.likelihood.chart import Chart
from ranef.likelihood.generalized.marginal import Marginal, marginal
from ranef.likelihood.generalized.mode import Expansion
from ranef.likelihood.generalized.model import Model, Units
from ranef.likelihood.optimise import model_step
from ranef.likelihood.probing import Probing
from ranef.runtime.arrays import Floats

CHECK_POINTS = {1: 7, 2: 5, 3: 4, 4: 3}
"""By the number of effects for each level."""


class Solution(NamedTuple):
    state: Marginal
    converged: bool
    chart: Chart
    hessian: Floats
    probing: Probing | None = None


def laplace_shift(solution: Solution, units: Units) -> float:
    """Quadrature is tried on each factor in turn, with the others' effects held at their modes."""
    state, model = solution.state, solution.state.model
    cone, layout, near = model.cone, model.layout, state.mode.expansion
    effects, change = np.empty_like(state.mode.modes), np.zeros(state.point.size)
    transform(layout.tables, state.root, N, state.mode.modes, effects)
    for number, group in enumerate(layout.groups):
        if group.width not in CHECK_POINTS:
            continue
        others = effects.copy()
        others[group.effects] = 0.0
        offset = np.zeros(near.terms.shape[1]) if model.offset is None else model.offset.copy()
        add_effects(model.incidence, others, offset)
        alone = model.of_factor(number, offset) if len(layout.groups) > 1 else model
        own = np.ones(change.size, bool)
        own[: cone.size] = (cone.rows >= group.columns.start) & (cone.rows < group.columns.stop)
        start = Expansion(*near[:2], near.zz[layout.pairs[number, number].entries])
        rough = state.gradient if alone is model else _gradient(alone, 1, state.point[own], start)
        fine = _gradient(alone, CHECK_POINTS[group.width], state.point[own], start)
        if rough is not None and fine is not None:
            change[own] += fine - rough
    return shift(solution, units, state.gradient + change)


def _gradient(model: Model, points: int, point: Floats, near: Expansion) -> Floats | None:
    state = marginal(model, points, point, near)
    return None if state is None else state.gradient


def shift(solution: Solution, units: Units, gradient: Floats) -> float:
    """The largest move of a coefficient or a variance, in one Newton step with this gradient."""
    state, _, chart, hessian, _ = solution
    cone, basis = state.model.cone, units.group_basis
    hessian = made_positive(chart.pull(hessian) + 1e-3 * np.eye(len(hessian)))
    if (step := model_step(cone, state.point, gradient, chart, hessian)) is None:
        return np.inf
    rows = np.zeros((cone.order + len(units.to_user), state.point.size))
    rows[: cone.order, : cone.size] = cone.weights * basis[:, cone.rows] * basis[:, cone.columns]
    rows[cone.order :, cone.size :] = units.to_user
    rows = rows[rows.any(1)]
    charted = rows @ chart.to_point
    errors = np.sqrt(2 * np.sum(charted.T * solve(hessian, charted.T), 0))
    return float(np.max(np.abs(rows @ (step.target - state.point)) / errors))
