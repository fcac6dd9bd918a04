"""A fit's deviance as a function of all its parameters, with none profiled out."""

import math
from typing import NamedTuple

import numpy as np

from ranef.algebra.cone import Cone
from ranef.algebra.dense import invert_lower
from ranef.algebra.series import Unstructured
from ranef.likelihood.chart import Evaluation
from ranef.likelihood.estimate import Fitted, baseline_columns
from ranef.likelihood.generalized.fit import resume_generalized
from ranef.likelihood.linear.deviance import Deviance
from ranef.likelihood.linear.fit import resume_linear
from ranef.likelihood.linear.uneven import Uneven
from ranef.runtime.arrays import Floats


class Quantity(NamedTuple):
    """(plain @ u) exp(exponent @ u), where u is the point followed by 1."""

    plain: Floats
    exponent: Floats

    def at(self, point: Floats) -> tuple[float, Floats]:
        """Its value and gradient."""
        u = np.append(point, 1.0)
        scale = math.exp(min(self.exponent @ u, 600))
        value = float(self.plain @ u) * scale
        return value, scale * self.plain[:-1] + value * self.exponent[:-1]


class Surface(NamedTuple):
    cone: Cone
    state: Evaluation
    """At the optimum."""
    coefficients: dict[str, Floats]
    """For each predictor, the rows that give its coefficients from u."""
    variances: list[Quantity]
    """Of the group effects, and then of any residual."""


def find_surface(fitted: Fitted) -> Surface:
    design, family, response, estimate = fitted
    if family.linear:
        return _linear(fitted)
    resumed = resume_generalized(design, family, response, estimate.optimum)
    assert resumed is not None
    state, units, _ = resumed
    cone, size = state.model.cone, state.point.size
    coefficients = units.split(np.pad(units.to_user, [(0, 0), (cone.size, 1)]))
    variances = group_variances(cone, units.group_basis, np.zeros(size + 1))
    if family.scale_name == "sigma":
        variances.append(
            Quantity(
                np.eye(size + 1)[-1],
                2 * coefficients["dispersion"][baseline_columns(design)].sum(0),
            )
        )
    return Surface(cone, state, coefficients, variances)


def group_variances(cone: Cone, basis: Floats, exponent: Floats) -> list[Quantity]:
    rows = basis[:, cone.rows] * basis[:, cone.columns] * cone.weights
    return [Quantity(np.pad(row, (0, exponent.size - cone.size)), exponent) for row in rows]


def _linear(fitted: Fitted) -> Surface:
    design, _, response, estimate = fitted
    resumed = resume_linear(design, response.values, estimate.method, estimate.optimum)
    assert resumed is not None
    products, inner = resumed
    transform, last, size = products.fixed_basis.transform, inner.unwhiten[-1], inner.point.size
    point = np.r_[inner.point, -math.log(inner.problem.df * last[-1] ** 2), -last[:-1] / last[-1]]
    picks = np.eye(point.size + 1)
    log_variance = picks[size] - 2 * math.log(abs(transform[-1, -1])) * picks[-1]
    beta = (
        transform[:-1, :-1] @ picks[size + 1 : -1] - transform[:-1, -1:] * picks[-1]
    ) / transform[-1, -1]
    coefficients, cone = {"mean": beta}, products.cone
    variances, residuals = group_variances(cone, products.group_basis, log_variance), [picks[-1]]
    if isinstance(inner, Uneven):
        gamma, own = np.split(picks[cone.size : size], [inner.gamma.size])
        coefficients["dispersion"] = inner.model.basis.transform @ np.vstack(
            [log_variance / 2, gamma]
        )
        log_variance = 2 * coefficients["dispersion"][baseline_columns(design)].sum(0)
        if isinstance(inner.correlation, Unstructured):
            residuals += list(own[np.equal(*inner.correlation.entries)])
    variances += [Quantity(row, log_variance) for row in residuals]
    return Surface(cone, _Unprofiled(inner, point), coefficients, variances)


class _Unprofiled:
    """A linear model's point, followed by log(sigma^2) and beta in standard form."""

    def __init__(self, inner: Deviance, point: Floats) -> None:
        self._inner, self.point, df, size = inner, point, inner.problem.df, inner.point.size
        self.variances = inner.variances
        self.noise = inner.noise
        self.precision = inner.precision
        self.metric = inner.metric
        self._root = invert_lower(inner.unwhiten) * math.exp(-point[size] / 2)
        residual = np.append(-point[size + 1 :], 1.0) @ self._root
        squares = float(residual @ residual)
        self.value = (
            inner.value + df * (point[size] + 2 * math.log(inner.unwhiten[-1, -1])) + squares
        )
        by_inner = inner.traces - inner.slopes @ residual @ residual
        self.gradient = np.concatenate([by_inner, [df - squares], -2 * self._root[:-1] @ residual])

    def curvature(self) -> Floats:
        inner, size, out = self._inner, self._inner.point.size, np.zeros((self.point.size,) * 2)
        along = np.append(inner.sigma_slopes, -1.0)
        out[: size + 1, : size + 1] = inner.problem.df * np.outer(along, along)
        out[:size, :size] += inner.curvature() if size else 0.0
        out[size + 1 :, size + 1 :] = 2 * self._root[:-1] @ self._root[:-1].T
        return out

    def moved(self, point: Floats, distance: float) -> _Unprofiled | None:
        size = self._inner.point.size
        if abs(point[size] - self.point[size]) > 10:
            return None
        inner = self._inner.moved(point[:size].copy(), distance)
        return _Unprofiled(inner, point) if inner and math.isfinite(inner.value) else None
