"""Differences in log-likelihood, which an approximate solver knows only within an error."""

from collections.abc import Callable, Sequence

from ranef.algebra.solver import difference_error
from ranef.errors import warn
from ranef.likelihood.estimate import Estimate

CLEAR = 0.001
"""A p-value below this needs no second digit."""
SLIGHT, DECISIVE = 0.5, 4.0
"""Differences in AIC."""
REMEDY = "For a sharp one, fit with solver set to 'exact'."


def warn_of_rough_ratio(
    small: Estimate, large: Estimate, p_value: Callable[[float], float]
) -> None:
    """If the error could halve or double a p-value that matters."""
    error = difference_error(small.factor, large.factor)
    statistic = 2 * (large.loglik - small.loglik)
    high, low = (p_value(max(statistic + side * 2 * error, 0)) for side in (-1, 1))
    if high > max(CLEAR, 4 * low):
        warn(
            f"The solver leaves an error of about {error:.1f} in a likelihood-ratio "
            f"statistic of {max(statistic, 0):.1f}, so its p-value is rough. {REMEDY}"
        )


def warn_of_rough_ranking(estimates: Sequence[Estimate], aics: Sequence[float]) -> None:
    """If the error could decide which model has the best AIC."""
    best = aics.index(min(aics))
    for number, (own, aic) in enumerate(zip(estimates, aics, strict=True)):
        error = difference_error(own.factor, estimates[best].factor)
        if number != best and error > SLIGHT and aic - aics[best] < DECISIVE + 3 * error:
            warn(
                f"The solver leaves an error of about {error:.1f} between the AICs of "
                f"models {best + 1} and {number + 1}, so their difference is rough. {REMEDY}"
            )
