"""The questions that only a survival model answers."""

from typing import Any, Literal

import pandas as pd

from ranef.errors import RanefError, require_choice
from ranef.inference.rows import Groups, read_groups
from ranef.inference.survival import baseline, diagnostics
from ranef.inference.survival.curves import curve_table
from ranef.likelihood.estimate import Fitted
from ranef.results.means import MeanAnswers


class SurvivalAnswers(MeanAnswers):
    """Curves have a row for each row of `new`, counted from 0, and each time.

    `new` and `groups` are those of `predict`. A Cox model's curves are missing after the longest
    follow-up.
    """

    _fitted: Fitted

    @property
    def concordance(self) -> float | None:
        """The share of pairs whose order of events the fit predicts, with its group effects.

        None unless the data are times to an event, censored only on the right.
        """
        return diagnostics.concordance(self._fitted)

    def survival(
        self, new: Any = None, times: Any = None, groups: Groups = True, level: float = 0.95
    ) -> pd.DataFrame:
        """The chance of no event by each time, with its band."""
        return self._curve("survival", new, times, groups, level)

    def hazard(
        self,
        new: Any = None,
        times: Any = None,
        groups: Groups = True,
        level: float = 0.95,
        cumulative: bool = False,
    ) -> pd.DataFrame:
        """The rate of events among those still at risk. A Cox model has only the cumulative one."""
        return self._curve(
            "cumulative_hazard" if cumulative else "hazard", new, times, groups, level
        )

    def restricted_mean(
        self, new: Any = None, times: Any = None, groups: Groups = True, level: float = 0.95
    ) -> pd.DataFrame:
        """The mean time without an event up to each time: the area under the survival curve."""
        return self._curve("restricted_mean", new, times, groups, level)

    def baseline_hazard(self) -> pd.DataFrame:
        """A Cox model's hazard at each event time, for the row whose risk is 1."""
        return baseline.Curves(self._cox("baseline_hazard"), 0.95).table()

    def overall_tests(self) -> pd.DataFrame:
        """A Cox model's likelihood-ratio test of all its terms, and Wald test of the fixed ones."""
        return diagnostics.overall_tests(self._cox("overall_tests"))

    def proportional_hazards(
        self, transform: Literal["km", "rank", "identity", "log"] = "km"
    ) -> pd.DataFrame:
        """Test that each term's hazard ratio stays the same, against a trend on this scale."""
        require_choice("transform", transform, ["km", "rank", "identity", "log"])
        return diagnostics.proportional_hazards(self._cox("proportional_hazards"), transform)

    def _curve(self, kind: str, new: Any, times: Any, groups: Groups, level: float) -> pd.DataFrame:
        self._require_times()
        return curve_table(self._fitted, kind, new, times, read_groups(groups), level)

    def _cox(self, call: str) -> Fitted:
        if not self._fitted.family.free_baseline:
            raise RanefError(f"{call}() is for the cox family, not {self._fitted.family.name}.")
        return self._fitted
