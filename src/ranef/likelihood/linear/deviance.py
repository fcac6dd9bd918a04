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

from ranef.algebra import levelwise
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
from ranef.algebra.solver import Solver, factorise, least_error
from ranef.likelihood.information import Moments, average_information
from ranef.likelihood.products import Sums
from ranef.runtime.arrays import EPSILON, Floats
from ranef.runtime.jit import kernel

Rooted = tuple[Floats, Floats, Floats]
"""As `roots` gives them."""


class Problem(NamedTuple):
    tables: Tables
    cone: Cone
    solver: Solver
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
        tables, cone, solver, sums, rows, *_ = problem
        self.whitened = whitened = np.empty(sums.zt.shape)
        """M Lambda' Z'T inv(L'), which ends with modes / sqrt(rss)."""
        rooted, entries = assemble(tables, cone, sums, point, whitened)
        self.variances, self.root, self.unroot = rooted
        """G's eigenvalues, Lambda, and inv(Lambda'), which turns M Lambda' Z'v into Z' inv(V) v."""
        self.factor = factor = factorise(solver, entries, self.root)
        self.inverse, traces = factor.invert(tables, entries)
        """M's entries."""
        system = traces, sums.tt, factor.solve_with_gram(whitened)
        summary, self.unwhiten, moments = conclude(
            tables, cone, problem[4:], rooted, system, whitened
        )
        """inv(L)."""
        value, rounding, self.gradient, self.metric = summary
        self.value, self.moments = value + factor.logdet, Moments(*moments)
        self.precision = max(rounding, least_error(solver))
        self.noise = 20 * rounding * rows + 3 * factor.logdet_error

    def moved(self, point: Floats, distance: float) -> Deviance | None:
        return Deviance(self.problem, point)

    def with_solver(self, solver: Solver) -> Deviance:
        return Deviance(self.problem._replace(solver=solver), self.point)

    def curvature(self) -> Floats:
        tables, cone, _, sums, _, df, _ = self.problem
        found = self.root, self.unroot, math.sqrt(df) * self.whitened[:, -1:], self.moments
        information = average_information(self.factor, tables, cone, sums.zz, *found)
        return profiled_curvature(
            *information, self.whitened, self.moments.expected, self.gradient, df
        )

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
def profiled_curvature(
    information: Floats,
    spherical: Floats,
    whitened: Floats,
    expected: Floats,
    gradient: Floats,
    df: int,
) -> Floats:
    """From the average information in G, with beta and sigma profiled out."""
    shared, size = product(whitened, T, spherical, N), len(information)
    for i in range(size):
        shared[-1, i] = expected[i] / math.sqrt(df)
    gemm(-1.0, shared, T, shared, N, 1.0, information)
    # The step is linear in sigma^2 G, and sigma^2 changes along it.
    growth = 1 + dot(expected, solve_small(information, gradient)) / df
    growth = min(max(growth, 0.1), 10.0) if math.isfinite(growth) else 1.0
    for i in range(size):
        for j in range(size):
            information[i, j] *= growth
    return information


@kernel
def assemble(
    tables: Tables, cone: Cone, sums: Sums, point: Floats, whitened: Floats
) -> tuple[Rooted, Floats]:
    """G's roots and the system's entries. `whitened` gets Lambda' Z'T."""
    variances, root, unroot = roots(cone, point)
    levelwise.transform(tables, root, T, sums.zt, whitened)
    return (variances, root, unroot), levelwise.congruence(tables, root, sums.zz)


@kernel
def conclude(
    tables: Tables,
    cone: Cone,
    sizes: tuple[int, int, Floats],
    rooted: Rooted,
    system: tuple[Floats, Floats, Floats],
    whitened: Floats,
) -> tuple[tuple[float, float, Floats, Floats], Floats, tuple[Floats, Floats]]:
    """The value less log|A + I|, its precision, gradient and metric; inv(L); and the moments.

    `sizes` ends a `Problem`. `system` has the level sums of A M, T'T, and what M takes from
    it. `whitened` comes as M Lambda' Z'T.
    """
    (rows, df, levels), (variances, root, unroot) = sizes, rooted
    traces, tt, gram = system
    rank = len(tt) - 1
    for a in range(rank + 1):
        for b in range(rank + 1):
            gram[a, b] = tt[a, b] - gram[a, b]
    unwhiten, value = inverse_cholesky(gram), 0.0
    loss = 1.0  # how far the subtraction above, or the factor, magnifies rounding errors
    for j in range(rank + 1):
        value -= 2 * math.log(unwhiten[j, j]) * (df if j == rank else df < rows)
        loss = max(loss, unwhiten[j, j] * unwhiten[j, j])

    times_lower_transposed(whitened, unwhiten)
    modes = np.zeros(root.shape)
    last = part(whitened, 0, len(whitened), rank, 1)
    levelwise.add_level_products(tables, 1.0, last, last, modes)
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
    return summary, unwhiten, (expected, observed)
