"""The profiled deviance of a linear mixed model, with its exact gradient.

y ~ Normal(X beta, sigma^2 V), where V = I + Z G Z' and G = Lambda Lambda' (Bates et al. 2015).
With T = [X y] and M = inv(Lambda' Z'Z Lambda + I),

    T' inv(V) T = T'T - T'Z Lambda M Lambda' Z'T = L L'

and the last diagonal entry of L is the root of the residual sum of squares. docs/methods.md derives
the gradient.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ranef.algebra.dense import cholesky, invert_lower, solve
from ranef.algebra.pattern import Pattern
from ranef.algebra.system import System
from ranef.likelihood.products import Products
from ranef.runtime.arrays import Floats

TINY_VARIANCE = 1e-60
"""Stands in for a zero eigenvalue of G. It changes no digit of the deviance, but whatever is
proportional to its root keeps full relative precision, so dividing by Lambda stays exact."""
EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class Problem:
    products: Products
    pattern: Pattern
    rows: int
    restricted: bool

    @cached_property
    def rank(self) -> int:
        return len(self.products.sums.tt) - 1

    @cached_property
    def df(self) -> int:
        """What divides the residual sum of squares."""
        return self.rows - self.rank * self.restricted

    @cached_property
    def levels(self) -> Floats:
        """The number of levels behind each column of G."""
        groups = self.products.layout.groups
        return np.array([float(group.levels) for group in groups for _ in range(group.width)])


class Deviance:
    """-2 log-likelihood at a point G of the cone, up to a constant, with beta and sigma at best."""

    def __init__(self, problem: Problem, point: Floats) -> None:
        self.problem, self.point = problem, point
        layout, cone = problem.products.layout, problem.products.cone
        zz, zt, tt = problem.products.sums
        self.spectrum = cone.spectrum(point)
        spread = np.sqrt(np.maximum(self.spectrum.values, TINY_VARIANCE))
        self.root = self.spectrum.vectors * spread
        self.unroot = self.spectrum.vectors / spread
        """inv(Lambda'), which turns M Lambda' Z' v into Z' inv(V) v."""

        self._entries = layout.congruence(self.root, zz)
        self.system = System(problem.pattern, self._entries)
        right = layout.transform(self.root.T, zt)
        self._solved = self.system.solve(right)
        self.factor = cholesky(tt - right.T.dot(self._solved))
        *fixed, residual = (math.log(pivot) for pivot in self.factor.diagonal().tolist())
        self.value = self.system.logdet + 2 * (
            problem.df * residual + problem.restricted * sum(fixed)
        )

        weakest = math.exp(-2 * min([*fixed, residual]))
        strongest = (self.spectrum.values * problem.rows / problem.levels).max(initial=1.0)
        self.precision = EPSILON * max(weakest, float(strongest))
        """The relative rounding error, which grows as the groups explain more."""
        self.noise = 20 * self.precision * problem.rows

    @cached_property
    def inverse(self) -> Floats:
        """M's entries."""
        return self.system.inverse_entries()

    @cached_property
    def whitened(self) -> Floats:
        """M Lambda' Z'T inv(L'), shape (q, p + 1). The last column is the modes over sqrt(rss)."""
        return self._solved.dot(invert_lower(self.factor).T)

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """The expected and observed level sums of w w' / sigma^2, where w = Z' inv(V) residual."""
        problem, layout = self.problem, self.problem.products.layout
        modes = layout.level_products(self.whitened[:, -1:].copy())
        expected = layout.product_sums(self._entries, self.inverse)
        if problem.restricted:
            expected -= layout.level_products(self.whitened) - modes
        unroot, mask = self.unroot, problem.products.cone.mask
        expected = unroot.dot(expected).dot(unroot.T) * mask
        return expected, unroot.dot(modes).dot(unroot.T) * (problem.df * mask)

    @cached_property
    def gradient(self) -> Floats:
        expected, observed = self.moments
        return self.problem.products.cone.point(expected - observed)

    @cached_property
    def metric(self) -> Floats:
        """The Hessian is roughly metric (x) metric."""
        return self.moments[0] / np.sqrt(self.problem.levels)

    def curvature(self) -> Floats:
        """An estimate of the expected Hessian, for a scoring step.

        Average information (Gilmour, Thompson and Cullis 1995), but with w rescaled to have its
        expected moments. That changes nothing at an interior optimum, and far from it gives the
        step that is exact for balanced data.
        """
        problem, cone = self.problem, self.problem.products.cone
        expected, observed = self.moments
        match = cholesky(expected).dot(invert_lower(cholesky(observed + 1e-10 * expected)))
        information = self._average_information(math.sqrt(problem.df) * match.dot(self.unroot))
        coupling = cone.point(expected)
        information -= coupling[:, None] * coupling / problem.df
        # With few levels, w spans too few directions to inform every parameter.
        information += 1e-6 * cone.kronecker(self.metric, self.metric)
        # The step is linear in sigma^2 G, and sigma^2 changes along it.
        growth = 1 + float(coupling.dot(solve(information, self.gradient))) / problem.df
        return information * (min(max(growth, 0.1), 2.0) if math.isfinite(growth) else 1.0)

    def _average_information(self, to_w: Floats) -> Floats:
        """W' Z'PZ W, where column a of W is dG/da w, and w is `to_w` times the modes."""
        layout, cone = self.problem.products.layout, self.problem.products.cone
        w = layout.transform(to_w, self.whitened[:, -1:].copy())
        directions = layout.directions(cone, w)
        spread = layout.multiply(self.problem.products.sums.zz, directions)
        solved = self.system.solve(layout.transform(self.root.T, spread))
        spherical = layout.transform(self.unroot.T, directions)
        fixed = self.whitened.T.dot(spherical)[:-1]
        information = spherical.T.dot(solved) - fixed.T.dot(fixed)
        return (information + information.T) / 2
