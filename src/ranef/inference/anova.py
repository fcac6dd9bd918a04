"""Tests of whole terms: F, or Wald's chi-square."""

import numpy as np
import pandas as pd

from ranef.algebra.basis import triangular_factor
from ranef.design.columns import CodedTerm
from ranef.inference.hypotheses import type_three, type_two
from ranef.inference.wald import SATTERTHWAITE, Wald
from ranef.likelihood.estimate import Fitted
from ranef.runtime.arrays import Floats

COLUMNS = ["term", "num_df", "den_df", "statistic", "p_value"]


def anova_table(fitted: Fitted, kind: int, df: str = SATTERTHWAITE) -> pd.DataFrame:
    wald, terms = Wald(fitted, df), (term for term in fitted.design.fixed.terms if term.variables)
    return pd.DataFrame(
        [(own.name, *term_test(fitted, own, kind, wald)) for own in terms], columns=COLUMNS
    )


def term_test(
    fitted: Fitted, term: CodedTerm, kind: int, wald: Wald
) -> tuple[int, float, float, float]:
    fixed, basis = fitted.design.fixed, fitted.estimate.fixed_basis
    if kind == 2:
        return wald.test(type_two(term, fixed, basis, _square_root(fitted)))
    return wald.test(type_three(term, fixed, basis))


def _square_root(fitted: Fitted) -> Floats:
    """A root of beta's covariance with a column for each kept coefficient.

    An ordinal or Cox model's intercept is not free. Any variance for it gives the same tests.
    """
    estimate = fitted.estimate
    root = estimate.beta_root.copy()
    if fitted.family.free_baseline:
        root[0] = 0.0
    if estimate.df is not None:
        return root
    kept = estimate.fixed_basis.kept
    own = np.hstack([root[kept], np.diag(~root[kept].any(1))])
    square = np.zeros((len(root), len(own)))
    square[kept] = triangular_factor([own]).T
    return square
