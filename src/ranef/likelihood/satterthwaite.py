"""Satterthwaite's (1946) degrees of freedom, from the observed Hessian as in lmerTest.

A variance estimate v has 2 v^2 / Var(v) degrees of freedom. Write v = sigma^2 c(G). Given G, the
estimate of log sigma^2 has variance 2 / df, and G has covariance 2 inv(H), so

    1 / df(v) = 1 / df + d' inv(H) d,   d = gradient of log v along the profile.
"""

from functools import cached_property

import numpy as np

from ranef.algebra.blas import N
from ranef.algebra.cone import kronecker, spectrum, to_matrix
from ranef.algebra.dense import eigen, times
from ranef.algebra.layout import Layout
from ranef.algebra.levelwise import transform
from ranef.likelihood.deviance import Deviance
from ranef.likelihood.optimise import measure_hessian
from ranef.runtime.arrays import Floats
from ranef.runtime.progress import Progress

FLAT = 1e-5
"""The deviance is flat along a direction of lower curvature, in units of about a standard error."""


class Satterthwaite:
    """`to_standard` turns a group's columns into sigma times their standard form."""

    def __init__(self, state: Deviance, layout: Layout, to_standard: Floats) -> None:
        self._state, self._layout, self._to_standard = state, layout, to_standard

    def __call__(self, variance: Floats, whitened: Floats, unseen: Floats | None = None) -> Floats:
        """The df of n variances.

        `whitened`, shape (p, n), holds contrasts whose squared lengths are the coefficients' part
        of `variance`. `unseen`, shape (K, n), holds the columns of groups that bring a fresh
        effect. The rest of `variance` counts as proportional to sigma^2.
        """
        cone, df = self._state.problem.cone, self._state.problem.df
        if not cone.size:
            return np.full(variance.size, float(df))
        slopes = (self._slopes @ whitened * whitened).sum(1)
        if unseen is not None:
            z = self._to_standard @ unseen
            slopes += z[cone.rows] * z[cone.columns]
        slopes *= cone.weights[:, None] / (variance + 1e-300)
        gradient = slopes - self._state.observed[:, None] / df
        return np.asarray(1 / (1 / df + np.square(self._spread.dot(gradient)).sum(0)))

    @cached_property
    def _slopes(self) -> Floats:
        """The derivatives in G's entries of the whitened coefficients' covariance: (m, p, p)."""
        state, cone = self._state, self._state.problem.cone
        pulled = np.empty_like(state.whitened)  # Z' inv(V) T, whitened
        transform(state.problem.tables, state.unroot, N, state.whitened, pulled)
        kinds = [
            pulled[start : start + group.levels]
            for group in self._layout.groups
            for start in range(group.effects.start, group.effects.stop, group.levels)
        ]
        entries = zip(cone.rows.tolist(), cone.columns.tolist(), strict=True)
        return np.array([times(kinds[a].T, kinds[b]) for a, b in entries])[:, :-1, :-1]

    @cached_property
    def _spread(self) -> Floats:
        """S with S'S = inv(H), on the face of the cone where the estimate lies."""
        state, cone = self._state, self._state.problem.cone
        if not max(state.variances) > 0:
            return np.zeros((0, cone.size))
        with Progress("Degrees of freedom") as progress:
            hessian = measure_hessian(cone, progress.counting(Deviance, state.problem), state)
        values, vectors = spectrum(cone, state.point)
        axes = vectors / np.sqrt(vectors.T.dot(state.metric).dot(vectors).diagonal())
        face = kronecker(cone, axes, axes)
        if min(values) <= 0:
            # Matrices of fixed rank form a curved surface, along which the gradient bends.
            free = values > 0
            null, span = vectors[:, ~free] @ vectors[:, ~free].T, vectors[:, free]
            outward = null @ to_matrix(cone, state.gradient) @ null
            hessian = hessian + 2 * kronecker(cone, outward, (span / values[free]) @ span.T)
            face = face[:, free[cone.rows] | free[cone.columns]]
        curvatures, axes = eigen(face.T.dot(hessian).dot(face))
        lengths = [value**-0.5 if value > FLAT else 0.0 for value in curvatures.tolist()]
        return np.transpose(face.dot(axes) * lengths)
