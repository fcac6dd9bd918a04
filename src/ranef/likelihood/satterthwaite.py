"""Satterthwaite's (1946) degrees of freedom, from the observed Hessian as in lmerTest.

A variance estimate v has 2 v^2 / Var(v) degrees of freedom. Write v = sigma^2 c(G). Given G, the
estimate of log sigma^2 has variance 2 / df, and G has covariance 2 inv(H), so

    1 / df(v) = 1 / df + d' inv(H) d,   d = gradient of log v along the profile.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ranef.algebra.dense import eigen
from ranef.likelihood.deviance import Deviance
from ranef.likelihood.optimise import measure_hessian
from ranef.runtime.arrays import Floats
from ranef.runtime.progress import Progress

FLAT = 1e-5
"""The deviance is flat along a direction of lower curvature, in a chart's units."""


class Satterthwaite:
    """`to_standard` turns a group's columns into sigma times their standard form."""

    def __init__(
        self, state: Deviance, evaluate: Callable[[Floats, Progress], Deviance], to_standard: Floats
    ) -> None:
        self._state, self._evaluate, self._to_standard = state, evaluate, to_standard

    def __call__(self, variance: Floats, whitened: Floats, unseen: Floats | None = None) -> Floats:
        """The df of n variances.

        `whitened`, shape (p, n), holds contrasts whose squared lengths are the coefficients' part
        of `variance`. `unseen`, shape (K, n), holds the columns of groups that bring a fresh
        effect. The rest of `variance` counts as proportional to sigma^2.
        """
        problem, cone = self._state.problem, self._state.problem.products.cone
        if not cone.size:
            return np.full(variance.size, float(problem.df))
        slopes = np.array([(slope.dot(whitened) * whitened).sum(0) for slope in self._slopes])
        if unseen is not None:
            z = self._to_standard @ unseen
            slopes += z[cone.rows] * z[cone.columns] * cone.weights[:, None]
        drift = cone.point(self._state.moments[1]) / problem.df
        gradient = slopes / np.maximum(variance, 1e-300) - drift[:, None]
        return 1 / (1 / problem.df + np.square(self._spread.dot(gradient)).sum(0))

    @cached_property
    def _slopes(self) -> list[Floats]:
        """The derivatives in G of the whitened coefficients' covariance, each of shape (p, p)."""
        state, products = self._state, self._state.problem.products
        cone, by_column = products.cone, products.layout.by_column
        pulled = products.layout.transform(state.unroot, state.whitened)  # Z' inv(V) T, whitened
        return [
            weight * pulled[by_column[a]].T.dot(pulled[by_column[b]])[:-1, :-1]
            for (a, b), weight in zip(cone.entries, cone.weights, strict=True)
        ]

    @cached_property
    def _spread(self) -> Floats:
        """S with S'S = inv(H), on the face of the cone where the estimate lies."""
        state, cone = self._state, self._state.problem.products.cone
        with Progress("Degrees of freedom") as progress:
            hessian = measure_hessian(cone, lambda point: self._evaluate(point, progress), state)
        values, vectors = state.spectrum
        axes = vectors / np.sqrt(vectors.T.dot(state.metric).dot(vectors).diagonal())
        to_point = cone.kronecker(axes, axes)
        if not (free := values > 0).all():
            # Matrices of fixed rank form a curved surface, along which the gradient bends.
            null, span = vectors[:, ~free] @ vectors[:, ~free].T, vectors[:, free]
            outward = null @ cone.matrix(state.gradient) @ null
            hessian = hessian + 2 * cone.kronecker(outward, (span / values[free]) @ span.T)
            to_point = to_point[:, free[cone.rows] | free[cone.columns]]
        if not to_point.size:
            return to_point.T
        curvatures, axes = eigen(to_point.T.dot(hessian).dot(to_point))
        curved = curvatures > FLAT
        return (to_point.dot(axes[:, curved]) / np.sqrt(curvatures[curved])).T
