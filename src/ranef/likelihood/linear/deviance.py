"""The profiled deviance of a linear mixed model, with its exact gradient.

y ~ Normal(X beta, sigma^2 V), where V = I + Z G Z' and G = Lambda Lambda' (Bates et al. 2015).
With T = [X y] and M = inv(Lambda' Z'Z Lambda + I),

    T' inv(V) T = T'T - T'Z Lambda M Lambda' Z'T = L L'

and the last diagonal entry of L is the root of the residual sum of squares. docs/methods.md derives
the gradient.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ranef.algebra import levelwise, system
from ranef.algebra.blas import (
    N,
    T,
    add_block,
    dot,
    gemm,
    inverse_cholesky,
    part,
    product,
    solve_small,
    times_lower_transposed,
)
from ranef.algebra.cone import Cone, roots, to_matrix, unrooted
from ranef.algebra.dense import times
from ranef.algebra.levelwise import Tables
from ranef.algebra.pattern import Pattern
from ranef.likelihood.information import Moments, average_information
from ranef.likelihood.products import Sums
from ranef.runtime.arrays import EPSILON, Floats
from ranef.runtime.jit import kernel
from ranef.runtime.threads import interruptibly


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
        found = interruptibly(length, evaluate_deviance, *arguments)
        (self.value, self.precision, self.gradient, self.metric), rooted, inverses, moments = found
        self.noise = 20 * self.precision * problem.rows
        self.variances, self.root, self.unroot = rooted
        """G's eigenvalues, Lambda, and inv(Lambda'), which turns M Lambda' Z'v into Z' inv(V) v."""
        self.unwhiten, self.inverse = inverses
        """inv(L), and M's entries."""
        self.moments = Moments(*moments)

    def moved(self, point: Floats, distance: float) -> "Deviance | None":
        return Deviance(self.problem, point)

    def curvature(self) -> Floats:
        arrays = self.factor, self.root, self.unroot, self.whitened
        return curvature(self.problem, *arrays, self.moments, self.gradient)

    @property
    def sigma_slopes(self) -> Floats:
        """The gradient of log(sigma^2) along the profile."""
        return -self.moments.observed / self.problem.df

    @property
    def traces(self) -> Floats:
        """tr(P dV): the gradient of the log-determinants."""
        return self.gradient - self.problem.df * self.sigma_slopes

    @cached_property
    def slopes(self) -> Floats:
        """Minus the derivatives of T' inv(V) T, for the T that it whitens: (m, p + 1, p + 1)."""
        tables, cone, width = self.problem.tables, self.problem.cone, len(self.unwhiten)
        pulled = np.empty_like(self.whitened)  # Z' inv(V) T
        levelwise.transform(tables, self.unroot, N, self.whitened, pulled)
        kinds = [
            pulled[first + a * levels :][:levels]
            for first, levels, _, columns in tables.groups.tolist()
            for a in range(columns)
        ]
        entries = zip(cone.rows.tolist(), cone.columns.tolist(), cone.weights.tolist(), strict=True)
        halves = np.array([weight / 2 * times(kinds[a].T, kinds[b]) for a, b, weight in entries])
        halves = halves.reshape(-1, width, width)
        return np.asarray(halves + halves.mT)


@kernel
def curvature(
    problem: Problem,
    factor: Floats,
    root: Floats,
    unroot: Floats,
    whitened: Floats,
    moments: Moments,
    gradient: Floats,
) -> Floats:
    """Average information in G, with beta and sigma profiled out."""
    tables, cone, pattern, sums, _, df, _ = problem
    rank, length = whitened.shape[1] - 1, math.sqrt(df)
    modes = part(whitened, 0, len(whitened), rank, 1)
    for effect in range(len(modes)):
        modes[effect, 0] *= length
    information, spherical = average_information(
        tables, cone, pattern, sums.zz, factor, root, unroot, modes, moments
    )
    shared = product(whitened, T, spherical, N)
    for i in range(cone.size):
        shared[rank, i] = moments.expected[i] / length
    gemm(-1.0, shared, T, shared, N, 1.0, information)
    # The step is linear in sigma^2 G, and sigma^2 changes along it.
    growth = 1 + dot(moments.expected, solve_small(information, gradient)) / df
    growth = min(max(growth, 0.1), 10.0) if math.isfinite(growth) else 1.0
    for i in range(cone.size):
        for j in range(cone.size):
            information[i, j] *= growth
    return information


@kernel
def evaluate_deviance(
    problem: Problem, point: Floats, factor: Floats, room: Floats, whitened: Floats
) -> tuple[
    tuple[float, float, Floats, Floats],
    tuple[Floats, Floats, Floats],
    tuple[Floats, Floats],
    tuple[Floats, Floats],
]:
    tables, cone, pattern, (zz, zt, tt), rows, df, levels = problem
    variances, root, unroot = roots(cone, point)
    entries = levelwise.congruence(tables, root, zz)
    value = system.factorise(pattern, entries, 1.0, factor)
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
    last = part(whitened, 0, len(zt), rank, 1)
    levelwise.add_level_products(tables, 1.0, last, last, modes)
    levelwise.add_product_sums(tables, entries, inverse, traces)
    if df < rows:
        levelwise.add_level_products(tables, -1.0, whitened, whitened, traces)
        add_block(1.0, modes, traces, 0)
    expected, observed = unrooted(cone, unroot, traces), unrooted(cone, unroot, modes)
    gradient, metric = np.empty(cone.size), np.empty(cone.size)
    for i in range(cone.size):
        observed[i] *= df
        gradient[i] = expected[i] - observed[i]
        metric[i] = expected[i] / math.sqrt(levels[cone.rows[i]])
        loss = max(loss, variances[cone.rows[i]] * rows / levels[cone.rows[i]])
    summary = value, EPSILON * loss, gradient, to_matrix(cone, metric)
    return summary, (variances, root, unroot), (unwhiten, inverse), (expected, observed)
