"""Satterthwaite's (1946) degrees of freedom, from the observed Hessian as in lmerTest.

A variance estimate v has 2 v^2 / Var(v) degrees of freedom. Write v = sigma^2 c(G), where G
includes any parameters of the residuals. Given G, the estimate of log sigma^2 has variance 2 / df,
and G has covariance 2 inv(H), so

    1 / df(v) = 1 / df + d' inv(H) d,   d = gradient of log v along the profile.
"""

import math
from functools import cached_property

import numpy as np

from ranef.likelihood.chart import Chart
from ranef.likelihood.hessian import measure_hessian, spread_on_face
from ranef.likelihood.linear.deviance import Deviance
from ranef.likelihood.linear.kenward_roger import KenwardRoger
from ranef.likelihood.linear.uneven import Uneven
from ranef.runtime.arrays import Floats
from ranef.runtime.progress import Progress


class Satterthwaite:
    """`to_standard` turns a group's columns into sigma times their standard form."""

    def __init__(self, state: Deviance, to_standard: Floats) -> None:
        self._state, self._to_standard = state, to_standard

    def __call__(
        self,
        variance: Floats,
        whitened: Floats,
        unseen: Floats | None = None,
        noise: Floats | None = None,
    ) -> Floats:
        """The df of n variances.

        `whitened`, shape (p, n), holds contrasts whose squared lengths are the coefficients' part
        of `variance`. `unseen`, shape (K, n), holds the columns of groups that bring a fresh
        effect. `noise` holds the dispersion's columns times a new observation's variance. The rest
        of `variance` counts as proportional to sigma^2.
        """
        cone, df = self._state.problem.cone, self._state.problem.df
        if not self._state.point.size:
            return np.full(variance.size, float(df))
        slopes = (self._state.slopes[:, :-1, :-1] @ whitened * whitened).sum(1)
        if unseen is not None:
            z = self._to_standard @ unseen
            slopes[: cone.size] += cone.weights[:, None] * z[cone.rows] * z[cone.columns]
        if noise is not None and isinstance(self._state, Uneven):
            slopes[cone.size :][: self._state.gamma.size] += (
                2 * self._state.model.basis.transform[:, 1:].T @ noise
            )
        gradient = slopes / (variance + 1e-300) + self._sigma_slopes[:, None]
        return np.asarray(1 / (1 / df + np.square(self.spread.dot(gradient)).sum(0)))

    @property
    def _sigma_slopes(self) -> Floats:
        return self._state.sigma_slopes

    @cached_property
    def spread(self) -> Floats:
        """S with S'S = inv(H)."""
        state, cone = self._state, self._state.problem.cone
        if state.point.size == cone.size and not max(state.variances, default=0) > 0:
            return np.zeros((0, cone.size))
        chart = Chart.at(cone, state)
        with Progress("Degrees of freedom") as progress:
            return spread_on_face(cone, state, chart, measure_hessian(cone, state, chart, progress))

    @cached_property
    def kenward_roger(self) -> KenwardRoger:
        return KenwardRoger(self._state)


class ByMoments(Satterthwaite):
    """Away from the likelihood's optimum, the expected information stands in for the observed."""

    @cached_property
    def spread(self) -> Floats:
        return self.kenward_roger.root.T / math.sqrt(2)

    @property
    def _sigma_slopes(self) -> Floats:
        return -self._state.traces / self._state.problem.df
