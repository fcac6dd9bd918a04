"""t, z and F tests of linear combinations of the coefficients."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from ranef.algebra.basis import triangular_factor
from ranef.algebra.dense import invert_lower
from ranef.errors import RanefError, require_choice
from ranef.inference.few_groups import few_groups
from ranef.likelihood.estimate import Fitted
from ranef.runtime.arrays import Floats

SATTERTHWAITE, KENWARD_ROGER, ASYMPTOTIC = "satterthwaite", "kenward-roger", "asymptotic"


class Errors(NamedTuple):
    std_error: Floats
    df: Floats
    """Infinite for a z test."""


class Wald:
    def __init__(self, fitted: Fitted, df: str = SATTERTHWAITE) -> None:
        require_choice("df", df, [SATTERTHWAITE, KENWARD_ROGER, ASYMPTOTIC])
        self._estimate, self._adjustment = fitted.estimate, None
        self._degrees = None if df == ASYMPTOTIC else fitted.estimate.df
        self._few = None if df == ASYMPTOTIC else few_groups(fitted)
        self.rule = df.title() if self._few or self._degrees else ""
        """Where the df come from. Without one, the tests are z and chi-square tests."""
        if df == KENWARD_ROGER:
            _check_suits_kenward_roger(fitted)
            assert fitted.estimate.df is not None
            self._adjustment = fitted.estimate.df.kenward_roger

    def errors(self, whitened: Floats, of_mean: bool = True) -> Errors:
        """For combinations of xi, in columns. A linear model has t tests only of its mean."""
        if self._few:
            whitened = self._few.widened(whitened)
            return Errors(np.linalg.norm(whitened, axis=0), self._few.df(whitened))
        variance, degrees = np.square(whitened).sum(0), self._degrees
        if degrees is None or not of_mean:
            return Errors(np.sqrt(variance), np.full(variance.size, np.inf))
        if self._adjustment is None:
            return Errors(np.sqrt(variance), degrees(variance, whitened))
        variance = (self._adjustment.adjusted @ whitened * whitened).sum(0)
        return Errors(np.sqrt(variance), self._adjustment.df(whitened))

    def test(
        self, hypothesis: Floats, values: Floats | float = 0.0
    ) -> tuple[int, float, float, float]:
        """num_df, den_df, the statistic and p for hypothesis @ beta = values.

        For Satterthwaite's F test (Fai and Cornelius 1996), the hypothesis splits into contrasts
        that are uncorrelated both in the model and under ordinary least squares. That split is the
        same however the hypothesis or the factors are written.
        """
        if not (count := len(hypothesis)):
            return 0, math.nan, math.nan, math.nan
        estimate = self._estimate
        whiten = invert_lower(triangular_factor([hypothesis @ estimate.fixed_basis.transform]).T)
        distances, hypothesis = whiten @ (hypothesis @ estimate.beta - values), whiten @ hypothesis
        if np.any(np.abs(hypothesis @ estimate.coefficients["mean"].runaway) > 1e-6):
            return count, math.nan, math.nan, math.nan
        root = hypothesis @ estimate.beta_root
        root = self._few.widened(root.T).T if self._few else root
        axes, errors, directions = np.linalg.svd(root, full_matrices=False)
        scores = axes.T @ distances / errors
        squares = float(scores @ scores)
        if self._adjustment is not None:
            statistic, den_df = self._adjustment.f_test(directions, scores)
        else:
            df = self._few.df(directions.T) if self._few else self.errors(directions.T).df
            statistic, den_df = squares / count if self.rule else squares, _pooled_df(df)
        if den_df == math.inf:
            return count, den_df, statistic, float(special.chdtrc(count, squares))
        return count, den_df, statistic, float(special.fdtrc(count, den_df, statistic))


def two_sided(statistic: Floats, df: Floats) -> Floats:
    """The p-values of t or z tests."""
    return np.asarray(2 * special.stdtr(df, -np.abs(statistic)))


def _check_suits_kenward_roger(fitted: Fitted) -> None:
    design, family, _, estimate = fitted
    if not family.linear:
        raise RanefError(
            "Kenward-Roger is for linear models. For small samples here, use the bootstrap."
        )
    if estimate.method != "REML":
        raise RanefError(
            f"Kenward-Roger needs a fit by REML, not {estimate.method}. Leave method out."
        )
    if design.sides or (design.series and design.series.residual.kind == "ar1"):
        raise RanefError(
            "Kenward-Roger is for covariances that are linear in their parameters, which those of "
            "ar1 and of a dispersion formula are not. Use Satterthwaite's df, or the bootstrap."
        )


def _pooled_df(df: Floats) -> float:
    """The df of an F whose mean is that of the squared t statistics."""
    if df.max() <= (1 + 1e-4) * df.min():
        return float(df.mean())
    if df.min() <= 2:
        return 2.0
    mean = float(np.sum(1 / (1 - 2 / df)))
    return 2 * mean / (mean - df.size)
