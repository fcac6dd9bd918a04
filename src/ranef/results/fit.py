"""A fitted model, and the questions that it answers."""

import math
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd

from ranef.design.design import Design
from ranef.errors import RanefError, require_choice
from ranef.families.family import Family
from ranef.inference import predict
from ranef.inference.anova import anova_table
from ranef.inference.coefficients import coefficient_table, covariance_table
from ranef.inference.effects import effect_table
from ranef.inference.variances import correlation_table, variance_table
from ranef.likelihood.estimate import Estimate
from ranef.report.document import Document
from ranef.report.notes import cautions
from ranef.report.summary import summarise
from ranef.results.archive import Saved, write_archive
from ranef.runtime.arrays import Floats
from ranef.runtime.files import Location


class Fit:
    """A model fitted by likelihood, from `ranef.fit` or `ranef.load`. Print it to read it."""

    def __init__(
        self, design: Design, family: Family, response: Floats, estimate: Estimate
    ) -> None:
        self._design, self._family = design, family
        self._response, self._estimate = response, estimate

    @property
    def formula(self) -> str:
        return self._design.formula.text

    @property
    def family(self) -> str:
        return self._family.name

    @property
    def method(self) -> str:
        """REML or ML."""
        return self._estimate.method

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._design.rows.length

    @property
    def loglik(self) -> float:
        """The log-likelihood with every constant; for REML, the restricted one."""
        return self._estimate.loglik

    @property
    def aic(self) -> float:
        return 2 * self._estimate.parameter_count - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * self._estimate.parameter_count - 2 * self.loglik

    @property
    def sigma(self) -> float:
        """The residual sd of a row with weight 1."""
        return self._estimate.sigma

    @property
    def converged(self) -> bool:
        return self._estimate.optimum.converged

    @property
    def singular(self) -> bool:
        """Whether a variance is zero, or some group effects are perfectly correlated."""
        return bool(self._estimate.degenerate.any())

    @property
    def notes(self) -> list[str]:
        """The cautions that end the summary. Empty for a sound fit."""
        return list(cautions(self._design, self._estimate))

    def coefficients(
        self, level: float = 0.95, df: str = "satterthwaite", interval: str = "wald"
    ) -> pd.DataFrame:
        """The fixed effects, with t tests and intervals. Aliased columns have no row."""
        require_choice("df", df, ["satterthwaite"])
        require_choice("interval", interval, ["wald"])
        return coefficient_table(self._design, self._estimate, level)

    def vcov(self) -> pd.DataFrame:
        """The covariance matrix of the fixed effects, labelled by term."""
        return covariance_table(self._design, self._estimate)

    def anova(self, type: int = 3, df: str = "satterthwaite") -> pd.DataFrame:
        """An F test of each fixed term. Neither type depends on how factors are coded.

        Type 3 averages equally over the other factors and holds covariates at zero. Type 2 tests
        each term after all terms that do not contain it. A test that the data cannot make is
        missing.
        """
        require_choice("type", type, [2, 3])
        require_choice("df", df, ["satterthwaite"])
        return anova_table(self._design, self._estimate, type)

    def variances(self) -> pd.DataFrame:
        """The variance and sd of each group effect, and last of the residual."""
        return variance_table(self._design, self._estimate)

    def correlations(self) -> pd.DataFrame:
        """Each pair of effects that may correlate. Missing where a variance is zero."""
        return correlation_table(self._design, self._estimate)

    def group_effects(self, total: bool = False, level: float = 0.95) -> pd.DataFrame:
        """Each level's deviation from the population value, with its conditional sd.

        With `total`, the level's own coefficient: the fixed effect plus the deviation, with the
        uncertainty of both.
        """
        return effect_table(self._design, self._estimate, total, level)

    def predict(
        self,
        new: Any = None,
        kind: Literal["mean", "link", "observation"] = "mean",
        groups: bool | Literal["average"] = True,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Predict each row of `new`, or of the fitted table, in order.

        The interval is for the mean, or with kind="observation" for one new response.
        groups=True uses each level's own effects, and gives an unseen level the spread between
        groups. groups=False is the typical group, whose effects are zero. groups="average" is the
        population. A row with a missing value gets a missing prediction.
        """
        require_choice("kind", kind, ["mean", "link", "observation"])
        require_choice("groups", groups, [True, False, "average"])
        return predict.prediction_table(
            self._design, self._estimate, self._family, new, kind == "observation", groups, level
        )

    def residuals(self, kind: Literal["response", "pearson"] = "response") -> Floats:
        """The response less its group's fitted mean; "pearson" divides by the row's sd.

        There is one value for each row of the table, NaN where the row was left out.
        """
        require_choice("kind", kind, ["response", "pearson"])
        return predict.residuals(
            self._design, self._estimate, self._family, self._response, kind == "pearson"
        )

    def simulate(self, n: int = 1, seed: Any = None, conditional: bool = False) -> Floats:
        """Responses drawn from the fitted model, shape (n, rows of the table).

        Each draw has fresh group effects, or with `conditional` the estimated ones. `seed` is a
        whole number or a numpy Generator.
        """
        if not isinstance(n, Integral) or n < 1:
            raise RanefError(f"n cannot be {n!r}. Use a whole number, 1 or more.")
        try:
            random = np.random.default_rng(seed)
        except (TypeError, ValueError):
            raise RanefError(f"seed cannot be {seed!r}. Use a whole number, 0 or more.") from None
        return predict.simulate(self._design, self._estimate, self._family, n, random, conditional)

    def save(self, path: Location) -> None:
        """Write a file that `ranef.load` opens. It holds the model's columns of the rows used."""
        design, optimum = self._design, self._estimate.optimum
        weights, frame = design.weights_name, design.rows.frame
        write_archive(path, Saved(self.formula, self.family, self.method, weights, frame, optimum))

    def summary(self, anova: int | None = None) -> Document:
        """What printing the fit shows, with F tests if `anova` gives their type."""
        if anova is not None:
            require_choice("anova", anova, [2, 3])
        criteria = {"log-likelihood": self.loglik, "AIC": self.aic, "BIC": self.bic}
        return summarise(self._design, self._estimate, criteria, anova)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
