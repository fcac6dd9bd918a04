"""Tests of whole terms: F in linear models, and Wald's chi-square in others."""

import math

import numpy as np
import pandas as pd
from scipy import special

from ranef.algebra.basis import triangular_factor
from ranef.algebra.dense import invert_lower
from ranef.design.design import Design
from ranef.inference.hypotheses import type_three, type_two
from ranef.likelihood.estimate import Estimate
from ranef.runtime.arrays import Floats

COLUMNS = ["term", "num_df", "den_df", "statistic", "p_value"]


def anova_table(design: Design, estimate: Estimate, kind: int) -> pd.DataFrame:
    fixed, basis, rows = design.fixed, estimate.fixed_basis, []
    root = _square_root(estimate) if kind == 2 else estimate.beta_root
    for term in (term for term in fixed.terms if term.variables):
        if kind == 2:
            hypothesis = type_two(term, fixed, basis, root)
        else:
            hypothesis = type_three(term, fixed, basis)
        rows.append((term.name, *wald_test(estimate, hypothesis)))
    return pd.DataFrame(rows, columns=COLUMNS)


def _square_root(estimate: Estimate) -> Floats:
    """A root of beta's covariance with a column for each kept coefficient.

    An ordinal model's intercept is fixed. Any variance for it gives the same tests.
    """
    root = estimate.beta_root
    if estimate.df is not None:
        return root
    kept = estimate.fixed_basis.kept
    own = np.hstack([root[kept], np.diag(~root[kept].any(1))])
    square = np.zeros((len(root), len(own)))
    square[kept] = triangular_factor([own]).T
    return square


def wald_test(estimate: Estimate, hypothesis: Floats) -> tuple[int, float, float, float]:
    """num_df, den_df, the statistic and p for hypothesis @ beta = 0.

    For an F test (Fai and Cornelius 1996), the hypothesis splits into contrasts that are
    uncorrelated both in the model and under ordinary least squares. That split is the same however
    the hypothesis or the factors are written.
    """
    if not (count := len(hypothesis)):
        return 0, math.nan, math.nan, math.nan
    ordinary = triangular_factor([hypothesis @ estimate.fixed_basis.transform])
    hypothesis = invert_lower(ordinary.T) @ hypothesis
    runaway = estimate.coefficients["mean"].runaway
    if np.any(np.abs(hypothesis @ runaway) > 1e-6):
        return count, math.nan, math.nan, math.nan
    axes, errors, directions = np.linalg.svd(hypothesis @ estimate.beta_root, full_matrices=False)
    statistic = float(np.mean(np.square(axes.T @ hypothesis @ estimate.beta / errors)))
    if estimate.df is None:
        return count, math.inf, count * statistic, float(special.chdtrc(count, count * statistic))
    den_df = _pooled_df(estimate.df(np.ones(count), directions.T))
    return count, den_df, statistic, float(special.fdtrc(count, den_df, statistic))


def _pooled_df(df: Floats) -> float:
    """The df of an F whose mean is that of the squared t statistics."""
    if np.ptp(df) < 1e-4 * df.min():
        return float(df.mean())
    if df.min() <= 2:
        return 2.0
    mean = float(np.sum(df / (df - 2)))
    return 2 * mean / (mean - df.size)
