"""A fitted model, and the questions that it answers."""

from typing import Any

import pandas as pd

from ranef.errors import RanefError, require_choice
from ranef.inference.anova import anova_table
from ranef.inference.coefficients import Scale, coefficient_table, covariance_table
from ranef.inference.compare import criteria
from ranef.inference.effects import effect_table
from ranef.inference.predict import prediction_table
from ranef.inference.residuals import quantile_residuals, residuals
from ranef.inference.rows import Groups, read_groups
from ranef.inference.shares import variance_shares
from ranef.inference.simulate import simulate
from ranef.inference.survival import diagnostics
from ranef.inference.survival.curves import median_table
from ranef.inference.variances import correlation_table, variance_table
from ranef.likelihood.estimate import Fitted
from ranef.report.document import Document
from ranef.report.notes import all_notes
from ranef.report.summary import summarise
from ranef.results.model import generator
from ranef.results.survival import SurvivalAnswers
from ranef.runtime.arrays import Floats
from ranef.runtime.files import Location


class Fit(SurvivalAnswers):
    """A model fitted by likelihood, from `ranef.fit` or `ranef.load`. Print it to read it."""

    def __init__(self, fitted: Fitted) -> None:
        self._observed = self._fitted = fitted
        self._design, self._family, _, self._estimate = fitted

    @property
    def quadrature(self) -> int:
        """The number of points used. 1 is the Laplace approximation, or an exact likelihood."""
        return self._estimate.optimum.quadrature

    @property
    def method(self) -> str:
        """REML or ML."""
        return self._estimate.method

    @property
    def loglik(self) -> float:
        """The log-likelihood with every constant; for REML, the restricted one."""
        return self._estimate.loglik

    @property
    def aic(self) -> float:
        return criteria(self._fitted)[1]

    @property
    def bic(self) -> float:
        return criteria(self._fitted)[2]

    @property
    def sigma(self) -> float | None:
        """A Gaussian model's residual sd, for a row of weight 1 at the dispersion's baseline."""
        return self._estimate.scale if self._family.scale_name == "sigma" else None

    @property
    def shape(self) -> float | None:
        """At the dispersion's baseline. It is negbinomial's theta, and beta's precision."""
        return self._estimate.scale if self._family.scale_name == "shape" else None

    @property
    def converged(self) -> bool:
        return self._estimate.optimum.converged

    @property
    def singular(self) -> bool:
        """Whether a variance is zero, or some group effects are perfectly correlated."""
        return bool(self._estimate.degenerate.any())

    @property
    def notes(self) -> list[str]:
        """The notes that end the summary. Empty for a sound fit."""
        return all_notes(self._fitted)

    def coefficients(
        self,
        level: float = 0.95,
        df: str = "satterthwaite",
        interval: str = "wald",
        scale: Scale = "link",
    ) -> pd.DataFrame:
        """The coefficients, with tests and intervals. Aliased columns have no row.

        The tests are t tests in a linear model, and z tests, with infinite df, in others.
        scale="ratio" gives odds, risk, rate, time or hazard ratios, with the same tests. A Weibull
        or exponential model has log hazard ratios as "hazard", and hazard ratios as "hazard_ratio".
        """
        require_choice("df", df, ["satterthwaite"])
        require_choice("interval", interval, ["wald"])
        return coefficient_table(self._fitted, level, scale)

    def vcov(self) -> pd.DataFrame:
        """The covariance matrix of the coefficients, labelled by term."""
        return covariance_table(self._fitted)

    def anova(self, type: int = 3, df: str = "satterthwaite") -> pd.DataFrame:
        """A test of each fixed term: F in a linear model, and Wald's chi-square in others.

        Type 3 averages equally over the other factors and holds covariates at zero. Type 2 tests
        each term after all terms that do not contain it. A test that the data cannot make is
        missing.
        """
        require_choice("type", type, [2, 3])
        require_choice("df", df, ["satterthwaite"])
        return anova_table(self._design, self._estimate, type)

    def variances(self) -> pd.DataFrame:
        """The variance and sd of each group effect, and last of a Gaussian residual."""
        return variance_table(self._fitted)

    def correlations(self) -> pd.DataFrame:
        """Each pair of effects that may correlate. Missing where a variance is zero."""
        return correlation_table(self._design, self._estimate)

    def group_effects(self, total: bool = False, level: float = 0.95) -> pd.DataFrame:
        """Each level's deviation from the population value, with its conditional sd.

        With `total`, the level's own coefficient: the fixed effect plus the deviation, with the
        uncertainty of both.
        """
        require_choice("total", total, [True, False])
        return effect_table(self._design, self._estimate, total, level)

    def predict(
        self,
        new: Any = None,
        kind: str = "mean",
        groups: Groups = True,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Predict each row of `new`, or of the fitted table, in order.

        The interval is for the mean, for the linear predictor with kind="link", or for one new
        response with kind="observation". An ordinal model's "probability" has a row per category.
        Survival models have "median" too, with "scale" for exp(eta), or "risk" in a Cox model.
        groups=True uses each level's own effects, and gives an unseen level the spread between
        groups. groups=False is the typical group, whose effects are zero. groups="average" is the
        population. A row with a missing value gets a missing prediction.
        """
        if kind == "mean" and self._family.free_baseline:
            raise RanefError(
                "A Cox model has no mean time. Ask for the kind 'median', 'risk' or 'link', or for "
                "curves, with survival() or --times."
            )
        self._require_kind(kind, self._family.predictions)
        if kind == "median":
            return median_table(self._fitted, new, read_groups(groups), level)
        return prediction_table(self._fitted, new, kind, read_groups(groups), level)

    def residuals(
        self,
        kind: str | None = None,
        seed: Any = None,
        conditional: bool = False,
    ) -> Floats:
        """One value for each row of the table, NaN where the row was left out.

        "response", the default, is the response less its group's fitted mean, and "pearson" divides
        that by the row's sd. "deviance" is the signed root of the row's deviance. "quantile" ranks
        the response among draws from `simulate`, with this seed and `conditional`; under a right
        model it is standard normal, whatever the family. Survival models have "martingale", their
        default, and a Cox model has "schoenfeld", with a column for each coefficient.
        """
        kind = self._family.residuals[0] if kind is None else kind
        self._require_kind(kind, self._family.residuals)
        if self._fitted.response.times is not None:
            values = diagnostics.residuals(self._fitted, kind, generator(seed))
        elif kind == "quantile":
            values = quantile_residuals(self._fitted, generator(seed), conditional)
        else:
            values = residuals(self._fitted, kind)
        return self._design.rows.frame.spread(values).T

    def simulate(self, n: int = 1, seed: Any = None, conditional: bool = False) -> Floats:
        """Responses drawn from the fitted model, shape (n, rows of the table).

        Each draw has fresh group effects, or with `conditional` the estimated ones. `seed` is a
        whole number or a numpy Generator.
        """
        return simulate(self._fitted, n, generator(seed), conditional)

    def icc(self) -> float:
        """The groups' share of the variance that the fixed effects leave, on the link's scale."""
        _, groups, residual = variance_shares(self._fitted)
        return groups / (groups + residual)

    def r2(self) -> dict[str, float]:
        """The fixed effects' share of variance (marginal), and with the groups' (conditional)."""
        fixed, groups, _ = shares = variance_shares(self._fitted)
        return {"marginal": fixed / sum(shares), "conditional": (fixed + groups) / sum(shares)}

    def save(self, path: Location) -> None:
        """Write a file that `ranef.load` opens. It holds the model's columns of the rows used."""
        self._write(path, self.method, self._estimate.optimum)

    def summary(self, anova: int | None = None, scale: Scale = "link") -> Document:
        """What printing the fit shows, with tests of whole terms if `anova` gives their type."""
        if anova is not None:
            require_choice("anova", anova, [2, 3])
        return summarise(self._fitted, anova, scale)
