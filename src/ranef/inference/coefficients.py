"""The fixed effects, with t tests."""

from itertools import compress

import numpy as np
import pandas as pd
from scipy import special

from ranef.design.design import Design
from ranef.inference.intervals import half_width
from ranef.likelihood.estimate import Estimate


def coefficient_table(design: Design, estimate: Estimate, level: float) -> pd.DataFrame:
    kept = estimate.fixed_basis.kept
    beta, root = estimate.beta[kept], estimate.beta_root[kept]
    variance = np.square(root).sum(1)
    std_error, df = np.sqrt(variance), estimate.df(variance, root.T)
    statistic, margin = beta / std_error, half_width(std_error, level, df)
    columns = {
        "term": list(compress(design.fixed.names, kept)),
        "estimate": beta,
        "std_error": std_error,
        "statistic": statistic,
        "df": df,
        "p_value": 2 * special.stdtr(df, -np.abs(statistic)),
        "conf_low": beta - margin,
        "conf_high": beta + margin,
    }
    return pd.DataFrame(columns, copy=False)


def covariance_table(design: Design, estimate: Estimate) -> pd.DataFrame:
    kept = estimate.fixed_basis.kept
    names, root = list(compress(design.fixed.names, kept)), estimate.beta_root[kept]
    return pd.DataFrame(root @ root.T, index=names, columns=names)
