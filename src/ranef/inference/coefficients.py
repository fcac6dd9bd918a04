"""The fixed effects, with t tests."""

from itertools import compress

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks
from scipy import special

from ranef.design.design import Design
from ranef.inference.intervals import half_width
from ranef.likelihood.estimate import Estimate

TEXT = pd.StringDtype(na_value=np.nan)
COLUMNS = pd.Index(
    ["term", "estimate", "std_error", "statistic", "df", "p_value", "conf_low", "conf_high"]
)


def coefficient_table(design: Design, estimate: Estimate, level: float) -> pd.DataFrame:
    kept = estimate.fixed_basis.kept
    beta, root = estimate.beta[kept], estimate.beta_root[kept]
    variance = np.square(root).sum(1)
    std_error, df = np.sqrt(variance), estimate.df(variance, root.T)
    statistic, margin = beta / std_error, half_width(std_error, level, df)
    p_value = 2 * special.stdtr(df, -np.abs(statistic))
    numbers = np.array([beta, std_error, statistic, df, p_value, beta - margin, beta + margin])
    terms = pd.array(list(compress(design.fixed.names, kept)), dtype=TEXT)
    # pandas' usual constructor would take a tenth of a small model's whole time.
    blocks = [(terms, np.arange(1)), (numbers, np.arange(1, len(COLUMNS)))]
    table: pd.DataFrame = create_dataframe_from_blocks(
        blocks, pd.RangeIndex(beta.size), COLUMNS.view()
    )
    return table


def covariance_table(design: Design, estimate: Estimate) -> pd.DataFrame:
    kept = estimate.fixed_basis.kept
    names, root = list(compress(design.fixed.names, kept)), estimate.beta_root[kept]
    return pd.DataFrame(root @ root.T, index=names, columns=names)
