"""Kenward and Roger's (1997) small-sample tests, where V is linear in its parameters.

They need no matrix of rows by rows. The expected information is minus the derivative of tr(P dV).
The adjusted covariance of beta is Phi - sum W_ij d2 Phi / di dj, where W is the inverse of that
information. Both come from differences of first derivatives that the deviance has exactly.
"""

import math
from collections.abc import Iterator

import numpy as np

from ranef.algebra.dense import eigen, invert_lower, solve
from ranef.errors import RanefError
from ranef.likelihood.chart import Chart
from ranef.likelihood.hessian import FLAT, probes
from ranef.likelihood.linear.deviance import Deviance
from ranef.runtime.arrays import Floats
from ranef.runtime.progress import Progress


class KenwardRoger:
    """In coordinates that whiten the coefficients, so that Phi is the identity."""

    def __init__(self, state: Deviance) -> None:
        df, identity = state.problem.df, np.eye(len(state.unwhiten) - 1)
        self.adjusted = identity.copy()
        self.changes = math.sqrt(2 / df) * identity[None]
        """How Phi changes along independent errors of the variances, of one sd each."""
        self.root = np.empty((0, 0))
        """Of W, with sigma profiled out."""
        if not state.point.size:
            return
        chart, slopes = Chart.at(state.problem.cone, state), state.slopes[:, :-1, :-1]
        origin, steps = probes(state.problem.cone, state, chart)
        rises = solve(
            steps, np.array([own.traces for own in _moves(state, origin, steps)]) - state.traces
        )
        information = -(rises + rises.T) / 2 - np.outer(state.traces, state.traces / df)
        values, axes = eigen(chart.pull(information))
        self.root = root = (
            chart.to_point @ axes[:, values > FLAT] * np.sqrt(2 / values[values > FLAT])
        )
        along = slopes - np.multiply.outer(state.traces / df, identity)  # sigma moves too
        self.changes = np.concatenate([self.changes, np.tensordot(root, along, (0, 0))])
        colour = invert_lower(state.unwhiten[:-1, :-1])
        for weights, moved in zip(
            solve(steps.T.copy(), root @ root.T), _moves(state, origin, steps), strict=True
        ):
            turn = moved.unwhiten[:-1, :-1] @ colour
            self.adjusted -= turn.T @ np.tensordot(weights, moved.slopes[:, :-1, :-1], 1) @ turn
            self.adjusted += np.tensordot(weights, slopes, 1)

    def df(self, whitened: Floats) -> Floats:
        """For contrasts in columns."""
        changes = (self.changes @ whitened * whitened).sum(1) / (
            np.square(whitened).sum(0) + 1e-300
        )
        return np.asarray(2 / (np.square(changes).sum(0) + 1e-300))

    def f_test(self, directions: Floats, scores: Floats) -> tuple[float, float]:
        """The scaled F and its denominator df, for orthonormal rows and their estimates."""
        count, changes = len(directions), directions @ self.changes @ directions.T
        statistic = float(scores @ solve(directions @ self.adjusted @ directions.T, scores)) / count
        a1 = float(np.square(np.trace(changes, axis1=1, axis2=2)).sum())
        a2 = float(np.square(changes).sum())
        b = (a1 + 6 * a2) / (2 * count)
        g = ((count + 1) * a1 - (count + 4) * a2) / ((count + 2) * a2)
        c1, c2, c3 = np.array([g, count - g, count + 2 - g]) / (3 * count + 2 * (1 - g))
        with np.errstate(all="ignore"):
            rho = (1 + c1 * b) * ((1 - a2 / count) / (1 - c2 * b)) ** 2 / (1 - c3 * b)
            df = 4 + (count + 2) / (rho - 1)
            scale = df * (1 - a2 / count) / (df - 2)
        if a1 > count * a2 * (1 - 1e-6) or a2 > 0.95 * count or not (df > 0 and scale > 0):
            scale, df = _without_moments(count, a1, a2)
        return float(scale * statistic), float(df)


def _without_moments(count: int, a1: float, a2: float) -> tuple[float, float]:
    """The scale and df of Hotelling's test for the Wishart matrix that has this a1 and a2.

    That is exact wherever Kenward and Roger's is, but needs no moments, which can be 0 / 0 and with
    very few df do not exist.
    """
    order = (math.sqrt(1 + 8 * count * a2 / a1) - 1) / 2
    wishart = count * (order + 1) / a2
    df = max(wishart - order + 1, min(wishart, 1))
    return df / wishart, df


def _moves(state: Deviance, origin: Floats, steps: Floats) -> Iterator[Deviance]:
    with Progress("Kenward-Roger", len(steps)) as progress:
        for step in steps:
            progress.step()
            if (moved := state.moved(origin + step, 0.0)) is None:
                raise RanefError(
                    "The residuals' covariance is at the edge of its range. Use a simpler one."
                )
            yield moved
