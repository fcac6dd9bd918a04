"""Marginal means and their like, which a fit and a posterior answer alike."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import pandas as pd

from ranef.errors import require_choice
from ranef.inference.means.sources import Source
from ranef.inference.means.tables import Names, contrast_table, mean_table, slope_table
from ranef.results.model import Model


class MeanAnswers(Model):
    """Other factors are averaged over with equal weights, and covariates held at their means.

    `at` gives columns other values or fewer levels, as in {"age": [10, 14]}. `df` is for a fit:
    "satterthwaite" or "kenward-roger". `interval` is for a posterior: "equal-tailed" or "hdi".
    What the data cannot estimate is missing.
    """

    @abstractmethod
    def _source(self, level: float, df: str | None, interval: str | None) -> Source: ...

    def means(
        self,
        factor: Names = None,
        by: Names = None,
        at: Mapping[str, Any] | None = None,
        *,
        scale: str = "response",
        level: float = 0.95,
        df: str | None = None,
        interval: str | None = None,
    ) -> pd.DataFrame:
        """The estimated marginal mean of each level, for the typical group."""
        return mean_table(self._source(level, df, interval), factor, by, at, scale)

    def contrasts(
        self,
        factor: Names,
        by: Names = None,
        adjust: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        control: Any = None,
        custom: Mapping[str, Any] | None = None,
        slope: str | None = None,
        scale: str = "link",
        standardise: bool = False,
        level: float = 0.95,
        df: str | None = None,
        interval: str | None = None,
    ) -> pd.DataFrame:
        """Differences between the marginal means of all pairs of levels, on the link's scale.

        Args:
            adjust: "tukey", "holm", "bonferroni" or "none", within each level of `by`. The default
                is Tukey's for all pairs, and Holm's otherwise. A posterior is never adjusted.
            control: compare each other level with this one instead.
            custom: weights for the levels instead, as in {"low vs rest": [1, -0.5, -0.5]}.
            slope: compare this covariate's slopes, and not the means.
            scale: "ratio" for odds, rate, time or hazard ratios.
            standardise: add `effect_size`, the estimate over the sd of groups and residual
                together.
        """
        require_choice("standardise", standardise, [True, False])
        source = self._source(level, df, interval)
        return contrast_table(
            source, factor, by, at, adjust, control, custom, slope, scale, standardise
        )

    def slopes(
        self,
        covariate: str,
        by: Names = None,
        at: Mapping[str, Any] | None = None,
        *,
        level: float = 0.95,
        df: str | None = None,
        interval: str | None = None,
    ) -> pd.DataFrame:
        """The simple slope of a covariate at each level of `by`, on the link's scale."""
        return slope_table(self._source(level, df, interval), covariate, by, at)
