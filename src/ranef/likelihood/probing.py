"""Use enough random probes that they move no estimate by a tenth of its standard error."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy import special

from ranef.algebra.cone import Cone
from ranef.algebra.dense import made_positive
from ranef.algebra.iterative import Iterative
from ranef.algebra.layout import Layout
from ranef.algebra.solver import EXACT, ITERATIVE, Solver, choose_solver
from ranef.likelihood.chart import Chart, Evaluation
from ranef.likelihood.optimise import Descent, model_step
from ranef.runtime.lanes import LANES
from ranef.runtime.progress import Progress

LARGEST_ERROR, AIMED_ERROR = 0.1, 0.08
CONFIDENCE = 0.995
MOST_TRIALS, MAX_PROBES = 10, 4_096


class Probing(NamedTuple):
    """How well the iterative solver did."""

    probes: int
    error: float
    """A bound, at 99% confidence, on any estimate's distance from the exact one, in its standard
    errors."""


class Solved(Evaluation, Protocol):
    def with_solver(self, solver: Solver) -> Self | None: ...


def solver_as_before(layout: Layout, probing: Probing | None) -> Solver:
    solver = choose_solver(layout, ITERATIVE if probing else EXACT)
    return (
        replace(solver, probes=probing.probes)
        if probing and isinstance(solver, Iterative)
        else solver
    )


def settle[State: Solved](
    cone: Cone,
    solver: Solver,
    found: Descent[State],
    search: Callable[[State], Descent[State]],
    progress: Progress,
) -> tuple[Descent[State], Probing | None]:
    """Search again with more probes, if those that `found` had were too few."""
    if not isinstance(solver, Iterative):
        return found, None
    error = _error(cone, solver, found.state, progress)
    if found.converged and LARGEST_ERROR < error < math.inf:
        sets = math.ceil(solver.probes / LANES * (error / AIMED_ERROR) ** 2)
        probes = min(LANES * sets, MAX_PROBES)
        if (state := found.state.with_solver(replace(solver, probes=probes))) is not None:
            return search(state), Probing(probes, error * math.sqrt(solver.probes / probes))
    return found, Probing(solver.probes, error)


def _error(cone: Cone, solver: Iterative, state: Solved, progress: Progress) -> float:
    """From how far fresh probes would move the optimum, in the metric of its information."""
    curvature = state.curvature()
    chart, squares = Chart.at(cone, state, curvature), 0.0
    hessian = made_positive(chart.pull(curvature) + 1e-6 * np.eye(len(curvature)))
    for trials in range(1, MOST_TRIALS + 1):
        progress.step()
        other = state.with_solver(replace(solver, probes=LANES, seed=trials))
        step = other and model_step(cone, state.point, other.gradient, chart, hessian)
        del other  # before the next takes its room
        if not step:
            return math.inf
        move = chart.from_point @ (step.target - state.point)
        squares += float(move @ hessian @ move) / 2 * LANES / (LANES + solver.probes)
        bound = float(special.stdtrit(trials, CONFIDENCE)) * math.sqrt(squares / trials)
        if trials > 1 and bound < LARGEST_ERROR:
            break
    return bound
