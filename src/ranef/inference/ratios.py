"""Likelihood ratios, which the iterative solver knows only within an error."""

from scipy import special

from ranef.algebra.solver import difference_error
from ranef.errors import warn
from ranef.likelihood.estimate import Estimate

CLEAR = 0.001
"""A p-value below this needs no second digit."""


def warn_of_rough_ratio(small: Estimate, large: Estimate) -> None:
    """If the error could halve or double a p-value that matters."""
    error, df = (
        difference_error(small.factor, large.factor),
        large.parameter_count - small.parameter_count,
    )
    statistic = 2 * (large.loglik - small.loglik)
    high, low = (special.chdtrc(df, max(statistic + side * 2 * error, 0)) for side in (-1, 1))
    if high > max(CLEAR, 4 * low):
        warn(
            f"The iterative solver leaves a standard error of {error:.1f} in a likelihood-ratio "
            f"statistic of {max(statistic, 0):.1f}, so its p-value is rough. For a sharp one, fit "
            "with solver set to 'exact'."
        )
