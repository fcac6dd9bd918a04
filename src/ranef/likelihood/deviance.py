"""The profiled deviance of a linear mixed model, with its exact gradient.

y ~ Normal(X beta, sigma^2 V), where V = I + Z G Z' and G = Lambda Lambda' (Bates et al. 2015).
With T = [X y] and M = inv(Lambda' Z'Z Lambda + I),

    T' inv(V) T = T'T - T'Z Lambda M Lambda' Z'T = L L'

and the last diagonal entry of L is the root of the residual sum of squares. docs/methods.md derives
the gradient.
"""

import math
from typing import NamedTuple

import numpy as np

from ranef.algebra import levelwise, system
from ranef.algebra.blas import (
    N,
    T,
    add_block,
    gemm,
    inverse_cholesky,
    part,
    product,
    times_lower_transposed,
)
from ranef.algebra.cone import Cone, spectrum, to_matrix, to_point
from ranef.algebra.dense import solve
from ranef.algebra.levelwise import Tables
from ranef.algebra.pattern import Pattern
from ranef.likelihood.products import Sums
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import helper, kernel
from ranef.runtime.threads import interruptibly

TINY_VARIANCE = 1e-60
"""Stands in for a zero eigenvalue of G. It changes no digit of the deviance, but whatever is
proportional to its root keeps full relative precision, so dividing by Lambda stays exact."""
EPSILON = float(np.finfo(float).eps)
LONG_EVALUATION = 2_000_000


class Problem(NamedTuple):
    tables: Tables
    cone: Cone
    pattern: Pattern
    sums: Sums
    rows: int
    df: int
    """What divides the residual sum of squares: the rows, less the rank of X for REML."""
    levels: Floats
    """The number of levels behind each column of G."""


class Deviance:
    """-2 log-likelihood at a point G of the cone, up to a constant, with beta and sigma at best."""

    def __init__(self, problem: Problem, point: Floats) -> None:
        self.problem, self.point = problem, point
        # numpy makes the large arrays, because it asks the system for large pages.
        length = problem.pattern.length
        self.factor, self.whitened = np.zeros(length), np.empty(problem.sums.zt.shape)
        """The system's factor, and M Lambda' Z'T inv(L'), which ends with modes / sqrt(rss)."""
        arguments = (problem, point, self.factor, np.zeros(length), self.whitened)
        long = length > LONG_EVALUATION
        found = interruptibly(_evaluate, *arguments) if long else _evaluate(*arguments)
        (self.value, self.precision, self.gradient, self.metric), roots, inverses, moments = found
        self.noise = 20 * self.precision * problem.rows
        self.variances, self.root, self.unroot = roots
        """G's eigenvalues, Lambda, and inv(Lambda'), which turns M Lambda' Z'v into Z' inv(V) v."""
        self.unwhiten, self.inverse = inverses
        """inv(L), and M's entries."""
        self.expected, self.observed = moments
        """The level sums of w w' / sigma^2, where w = Z' inv(V) residual, as points."""

    def curvature(self) -> Floats:
        """An estimate of the expected Hessian, for a scoring step.

        Average information (Gilmour, Thompson and Cullis 1995), but with w rescaled to have its
        expected moments. That changes nothing at an interior optimum, and far from it gives the
        step that is exact for balanced data.
        """
        expected, df = self.expected, self.problem.df
        moments = expected, self.observed
        roots = self.root, self.unroot
        information = _average_information(
            self.problem, self.factor, self.whitened, *roots, *moments
        )
        information -= expected[:, None] * (expected / df)
        # The step is linear in sigma^2 G, and sigma^2 changes along it.
        growth = 1 + float(expected.dot(solve(information, self.gradient))) / df
        return information * (min(max(growth, 0.1), 10.0) if math.isfinite(growth) else 1.0)


@kernel
def _evaluate(
    problem: Problem, point: Floats, factor: Floats, room: Floats, whitened: Floats
) -> tuple[
    tuple[float, float, Floats, Floats],
    tuple[Floats, Floats, Floats],
    tuple[Floats, Floats],
    tuple[Floats, Floats],
]:
    tables, cone, pattern, (zz, zt, tt), rows, df, levels = problem
    variances, root, unroot = _roots(cone, point)
    entries = levelwise.congruence(tables, root, zz)
    value = system.factorise(pattern, entries, factor)
    levelwise.transform(tables, root, T, zt, whitened)
    system.solve_forward(pattern, factor, whitened)
    rank = len(tt) - 1
    gram = part(tt, 0, rank + 1, 0, rank + 1)
    gemm(-1.0, whitened, T, whitened, N, 1.0, gram)
    unwhiten = inverse_cholesky(gram)
    loss = 1.0  # how far the subtraction above, or the factor, magnifies rounding errors
    for j in range(rank + 1):
        value -= 2 * math.log(unwhiten[j, j]) * (df if j == rank else df < rows)
        loss = max(loss, unwhiten[j, j] * unwhiten[j, j])

    times_lower_transposed(whitened, unwhiten)
    system.solve_backward(pattern, factor, whitened)
    inverse = system.invert(pattern, factor, room)
    traces, modes = np.zeros(root.shape), np.zeros(root.shape)
    levelwise.add_level_products(tables, 1.0, part(whitened, 0, len(zt), rank, 1), modes)
    levelwise.add_product_sums(tables, entries, inverse, traces)
    if df < rows:
        levelwise.add_level_products(tables, -1.0, whitened, traces)
        add_block(1.0, modes, traces, 0)
    expected = to_point(cone, product(product(unroot, N, traces, N), N, unroot, T))
    observed = to_point(cone, product(product(unroot, N, modes, N), N, unroot, T))
    gradient, metric = np.empty(cone.size), np.empty(cone.size)
    for i in range(cone.size):
        observed[i] *= df
        gradient[i] = expected[i] - observed[i]
        metric[i] = expected[i] / math.sqrt(levels[cone.rows[i]])
        loss = max(loss, variances[cone.rows[i]] * rows / levels[cone.rows[i]])
    summary = value, EPSILON * loss, gradient, to_matrix(cone, metric)
    return summary, (variances, root, unroot), (unwhiten, inverse), (expected, observed)


@helper
def _roots(cone: Cone, point: Floats) -> tuple[Floats, Floats, Floats]:
    """G's eigenvalues, Lambda and inv(Lambda')."""
    variances, root = spectrum(cone, point)
    unroot = np.empty(root.shape)
    for b in range(cone.order):
        spread = math.sqrt(max(variances[b], TINY_VARIANCE))
        for a in range(cone.order):
            root[a, b], unroot[a, b] = root[a, b] * spread, root[a, b] / spread
    return variances, root, unroot


@kernel
def _average_information(
    problem: Problem,
    factor: Floats,
    whitened: Floats,
    root: Floats,
    unroot: Floats,
    expected: Floats,
    observed: Floats,
) -> Floats:
    """W' Z'PZ W / sigma^2, where column i of W is dG/di w, and w has the expected moments."""
    tables, cone, pattern, sums, _, df, _ = problem
    rank = whitened.shape[1] - 1
    moments = to_matrix(cone, expected)
    colour = product(moments, N, inverse_cholesky(moments), T)
    found = to_matrix(cone, observed)
    for a in range(cone.order):  # few levels leave w degenerate
        found[a, a] += 1e-12 * (found[a, a] + moments[a, a])
    match = product(colour, N, inverse_cholesky(found), N)
    modes = part(whitened, 0, len(whitened), rank, 1)
    w = np.empty(modes.shape)
    levelwise.transform(tables, product(match, N, unroot, N), N, modes, w)
    directions = np.zeros((len(w), cone.size))
    for i in range(cone.size):
        a, levels = levelwise.effects_of_column(tables, cone.rows[i])
        b, _ = levelwise.effects_of_column(tables, cone.columns[i])
        scale = math.sqrt(df) / cone.weights[i]
        for level in range(levels):
            directions[a + level, i] = scale * w[b + level, 0]
            directions[b + level, i] = scale * w[a + level, 0]
    spread = levelwise.multiply(tables, sums.zz, directions)
    solved, spherical = np.empty(spread.shape), spread  # spread is read before it is reused
    levelwise.transform(tables, root, T, spread, solved)
    system.solve_forward(pattern, factor, solved)
    system.solve_backward(pattern, factor, solved)
    levelwise.transform(tables, unroot, T, directions, spherical)
    information, fixed = product(spherical, T, solved, N), product(whitened, T, spherical, N)[:rank]
    gemm(-1.0, fixed, T, fixed, N, 1.0, information)
    return information
