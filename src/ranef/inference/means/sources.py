"""Functions of the coefficients with their uncertainty, from a fit or from a posterior's draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ranef.algebra.basis import Basis
from ranef.errors import RanefError
from ranef.families.family import Observed
from ranef.families.links import Link
from ranef.inference import shares
from ranef.inference.bayes import shares as drawn_shares
from ranef.inference.bayes.summaries import Interval
from ranef.inference.means.adjust import adjusted
from ranef.inference.rows import untouched
from ranef.inference.wald import Wald
from ranef.likelihood.estimate import Fitted
from ranef.posterior.draws import Sampled
from ranef.runtime.arrays import Floats

Table = dict[str, Floats]
Smooth = Callable[[Mapping[str, Floats]], Floats]
"""From each predictor's coefficients, with a column for each of some cases, to (rows, cases)."""
STEP = 1e-3


class Together(NamedTuple):
    """Tests that are adjusted together: runs of `size`, among that many means."""

    method: str = "none"
    size: int = 1
    means: int = 2


@dataclass(frozen=True)
class Normal:
    values: Floats
    std_error: Floats
    df: Floats
    level: float

    def summary(self, link: Link, together: Together, tested: bool) -> Table:
        """The estimates and limits go back through the link. The tests are of zero, before it."""
        with np.errstate(all="ignore"):
            statistic = self.values / self.std_error
            runs = zip(
                *(own.reshape(-1, together.size) for own in (statistic, self.df)), strict=True
            )
            if together.method == "none":
                runs = zip([statistic], [self.df], strict=True)
            p, multiples = np.hstack(
                [adjusted(together.method, t, df, together.means, self.level) for t, df in runs]
            )
            low, high = np.sort(
                link.inverse(self.values + np.outer([-1, 1], multiples * self.std_error)), 0
            )
            error = self.std_error * np.abs(link.slope(self.values))
        table = {
            "estimate": link.inverse(self.values),
            "std_error": error,
            "df": np.where(np.isnan(error), np.nan, self.df),
        }
        return (
            table
            | ({"statistic": statistic, "p_value": p} if tested else {})
            | {"conf_low": low, "conf_high": high}
        )

    def over(self, sds: Floats) -> Floats:
        return self.values / sds


@dataclass(frozen=True)
class Drawn:
    draws: Floats
    interval: Interval

    def summary(self, link: Link, together: Together, tested: bool) -> Table:
        """A posterior needs no adjustment.

        In place of a test, it has the chance of a value above zero.
        """
        mean, sd, low, high = self.interval.summary(link.inverse(self.draws))
        chance = np.where(np.isnan(mean), np.nan, np.mean(self.draws > 0, 1))
        return (
            {"estimate": mean, "std_error": sd}
            | ({"probability": chance} if tested else {})
            | {"conf_low": low, "conf_high": high}
        )

    def over(self, sds: Floats) -> Floats:
        return np.asarray((self.draws / sds).mean(1))


class FromFit:
    def __init__(self, fitted: Fitted, level: float, df: str) -> None:
        self.model: Observed = fitted
        self.fitted, self.wald, self._level = fitted, Wald(fitted, df), level
        self.bases = {name: own.basis for name, own in fitted.estimate.coefficients.items()}

    def linear(self, rows: Floats, offset: Floats) -> Normal:
        own = self.fitted.estimate.coefficients["mean"]
        std_error, df = self.wald.errors(own.root.T @ rows.T)
        std_error[~untouched(own.runaway, rows.T)] = np.nan
        gaps = gaps_in(self.bases, {"mean": rows})
        return Normal(rows @ own.values + offset + gaps, std_error + gaps, df, self._level)

    def smooth(self, quantity: Smooth, gaps: Floats) -> Normal:
        """By the delta method."""
        parts = self.fitted.estimate.coefficients
        if any(own.infinite.any() for name, own in parts.items() if name in ("mean", "thresholds")):
            raise RanefError(
                "A coefficient is infinite, so these means have no errors. Use scale='link', or "
                "sample."
            )
        values, up, down = (
            quantity({name: own.values[:, None] + step * own.root for name, own in parts.items()})
            for step in (0.0, STEP, -STEP)
        )
        errors, df = self.wald.errors((up - down).T / (2 * STEP), of_mean=False)
        return Normal(values[:, 0] + gaps, errors + gaps, df, self._level)

    @cached_property
    def total_sd(self) -> Floats:
        return np.sqrt([sum(shares.variance_shares(self.fitted)[1:])])


class FromDraws:
    def __init__(self, sampled: Sampled, interval: Interval) -> None:
        self.model: Observed = sampled.specification
        self.sampled, self.interval, self.bases = sampled, interval, sampled.specification.bases

    def linear(self, rows: Floats, offset: Floats) -> Drawn:
        shift = offset + gaps_in(self.bases, {"mean": rows})
        return Drawn(rows @ self.sampled.coefficients["mean"] + shift[:, None], self.interval)

    def smooth(self, quantity: Smooth, gaps: Floats) -> Drawn:
        return Drawn(quantity(self.sampled.coefficients) + gaps[:, None], self.interval)

    @cached_property
    def total_sd(self) -> Floats:
        return np.asarray(np.sqrt(drawn_shares.variance_shares(self.sampled)[1:].sum(0)))


Source = FromFit | FromDraws


def gaps_in(bases: Mapping[str, Basis], matrices: Mapping[str, Floats]) -> Floats:
    """NaN for each row that the data cannot estimate, and zero for the others."""
    known = np.all([untouched(bases[name].null, rows.T) for name, rows in matrices.items()], 0)
    return np.where(known, 0.0, np.nan)
