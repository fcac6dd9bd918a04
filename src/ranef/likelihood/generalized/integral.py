"""Integrate out the group effects about their mode, by Laplace's method or by quadrature.

Either gives a deviance that depends on the parameters directly, through the mode u, and through the
system H = Lambda' Z'WZ Lambda + I. An `Integral` holds its partial derivatives in all three.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from ranef.algebra import levelwise, rowwise
from ranef.algebra.blas import N, T
from ranef.algebra.levelwise import Tables
from ranef.algebra.rowwise import Incidence
from ranef.families.evaluation import Rowwise, evaluate
from ranef.likelihood.generalized.mode import Mode
from ranef.likelihood.generalized.model import Model
from ranef.runtime.arrays import Floats, Indices
from ranef.runtime.jit import helper, kernel
from ranef.runtime.threads import run_in_waves

FEW_PAIRS, MOST_PAIRS = 200_000, 4_000_000
"""Of a node and a row: too few to be worth threads, and as many as Ctrl-C can wait for."""
WAVE = 4
"""Parts at a time. Each needs several arrays as long as the data."""


class Integral(NamedTuple):
    value: float
    scores: Floats
    """The derivatives in the predictors, divided by -2."""
    by_modes: Floats
    by_system: Floats
    """Entries."""
    by_root: Floats
    """Lambda' times the derivative in Lambda, also through H, less by_modes u', over all levels."""


def laplace(tables: Tables, mode: Mode, inverse: Floats, traces: Floats) -> Integral:
    """The decrement makes up for the step that was not taken."""
    by_root, scores = 2 * traces, mode.expansion.derivatives[0]
    _add_squares(tables, mode.modes, mode.step, by_root)
    return Integral(mode.value + mode.decrement, scores, -2 * mode.residual, inverse, by_root)


@kernel
def _add_squares(tables: Tables, modes: Floats, step: Floats, out: Floats) -> None:
    """The level sums of 2 (step step' - u u'), where u = modes - step."""
    levelwise.add_level_products(tables, -2.0, modes, modes, out)
    levelwise.add_level_products(tables, 2.0, modes, step, out)
    levelwise.add_level_products(tables, 2.0, step, modes, out)


def gauss_hermite(
    model: Model, points: int, root: Floats, fixed: Floats, mode: Mode, inverse: Floats
) -> Integral | None:
    """For one grouping factor (Liu and Pierce 1994).

    A level's nodes are u + R z, with R R' = inv(H). Arrays here are stacks, a matrix to a level.
    """
    (group,), terms = model.layout.groups, mode.expansion.terms
    k, codes = group.width, model.incidence.cells[0]
    covariance = inverse.reshape(k, -1, k).transpose(1, 0, 2)
    try:
        spread = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        return None
    u = (mode.modes - mode.step).reshape(k, -1).T[:, :, None]
    peak = np.bincount(codes, terms[0]) - np.square(u).sum((1, 2)) / 2
    affine = np.concatenate([u, spread], 2)
    by_effect = affine.T.reshape(k + 1, -1).copy()
    nodes, log_weights = _grid(points, k)
    work = model.scores_only, model.incidence, model.layout.tables, root, fixed

    def over(part: slice) -> tuple[Floats, Floats]:
        return _sum_nodes(*work, by_effect, nodes[part], log_weights[part], peak)

    sums, scores = _sum_in_parts(over, len(nodes), codes.size)
    if not (np.isfinite(sums).all() and (total := sums[0, 0]).all()):
        return None
    moments = (sums / total).transpose(2, 0, 1)
    own, pull = moments[:, : k + 1], moments[:, k + 1 :]  # E[(1, z) (1, z)'] and E[pull (1, z)']
    by_affine = -2 * (pull - affine @ own)
    by_modes, lower = by_affine[:, :, :1], np.tril(spread.mT @ by_affine[:, :, 1:])
    halves = (lower + lower.mT * (1 - np.eye(k))) / 2  # Cholesky's derivative (Murray 2016)
    by_system = covariance - spread @ halves @ spread.mT
    system = mode.entries.reshape(k, -1, k).transpose(1, 0, 2)
    return Integral(
        mode.value - 2 * float(np.log(total).sum()),
        scores / total[codes],
        by_modes.transpose(1, 0, 2).reshape(-1, 1).copy(),
        by_system.transpose(1, 0, 2).flatten(),
        (2 * system @ by_system - 2 * pull @ affine.mT - by_modes @ u.mT).sum(0),
    )


def _sum_in_parts(
    over: Callable[[slice], tuple[Floats, Floats]], nodes: int, rows: int
) -> tuple[Floats, Floats]:
    """The parts follow from the sizes alone, so any number of threads gives the same sums."""
    if nodes * rows < FEW_PAIRS:
        return over(slice(nodes))
    count = min(WAVE * math.ceil(nodes * rows / WAVE / MOST_PAIRS), nodes)
    parts = [slice(nodes * own // count, nodes * (own + 1) // count) for own in range(count)]
    found = run_in_waves(over, parts, WAVE)
    sums, scores = next(found)
    for more_sums, more_scores in found:
        sums += more_sums
        scores += more_scores
    return sums, scores


@cache
def _grid(points: int, width: int) -> tuple[Floats, Floats]:
    """Rows (1, z) for a standard normal z, and the logs of their weights over its density."""
    z, weights = np.polynomial.hermite_e.hermegauss(points)
    places = np.indices((points,) * width).reshape(width, -1).T
    log_weights = np.log(weights / math.sqrt(2 * math.pi)) + z**2 / 2
    return np.c_[np.ones(len(places)), z[places]].copy(), log_weights[places].sum(1)


@kernel
def _sum_nodes(
    density: Rowwise,
    incidence: Incidence,
    tables: Tables,
    root: Floats,
    fixed: Floats,
    affine: Floats,
    nodes: Floats,
    log_weights: Floats,
    peak: Floats,
) -> tuple[Floats, Floats]:
    """Sums over nodes, weighted by each level's integrand over its peak.

    They are of (1, z, pull) (1, z)' for each level, where pull = Lambda' Z' l', and of the scores.
    """
    k, levels, codes = len(root), peak.size, incidence.cells[0]
    sums, scores = np.zeros((2 * k + 1, k + 1, levels)), np.zeros(fixed.shape)
    terms, predictors = np.empty((1 + len(fixed), codes.size)), fixed.copy()
    u, pull, weight = np.empty((k * levels, 1)), np.empty((k * levels, 1)), np.empty(levels)
    for node in range(len(nodes)):
        z = nodes[node]
        for level in range(levels):
            weight[level] = log_weights[node] - peak[level]
            for effect in range(level, k * levels, levels):
                u[effect, 0] = 0.0
                for b in range(k + 1):
                    u[effect, 0] += affine[b, effect] * z[b]
                weight[level] -= u[effect, 0] ** 2 / 2
        for row in range(codes.size):
            predictors[0, row] = fixed[0, row]
        levelwise.transform(tables, root, N, u, pull)
        rowwise.add_effects(incidence, pull, predictors[0])
        evaluate(density, predictors, terms)
        levelwise.transform(tables, root, T, rowwise.totals(incidence, terms[1]), pull)
        for row in range(codes.size):
            weight[codes[row]] += terms[0, row]
        _add_node(z, pull, terms, codes, weight, sums, scores)
    return sums, scores


@helper
def _add_node(
    z: Floats,
    pull: Floats,
    terms: Floats,
    codes: Indices,
    weight: Floats,
    sums: Floats,
    scores: Floats,
) -> None:
    """`weight` comes as a logarithm. It is NaN outside the link's range, which has no share."""
    levels = weight.size
    for level in range(levels):
        weight[level] = math.exp(weight[level]) if weight[level] > -200 else 0.0
        for a in range(len(sums) if weight[level] else 0):
            left = z[a] if a < z.size else pull[(a - z.size) * levels + level, 0]
            for b in range(z.size):
                sums[a, b, level] += weight[level] * left * z[b]
    for j in range(len(scores)):
        for row in range(codes.size):
            share = weight[codes[row]]
            scores[j, row] += share * terms[1 + j, row] if share else 0.0
