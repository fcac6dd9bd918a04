"""A fitted model, and the questions that it answers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd

from ranef.algebra.solver import EXACT, ITERATIVE
from ranef.errors import RanefError, require_choice, whole
from ranef.inference.anova import anova_table
from ranef.inference.coefficients import Scale, coefficient_table, covariance_table
from ranef.inference.compare import criteria
from ranef.inference.effects import effect_table
from ranef.inference.evidence import from_fit
from ranef.inference.intervals import check_level
from ranef.inference.means.sources import FromFit
from ranef.inference.means.statements import fit_hypotheses
from ranef.inference.predict import prediction_table
from ranef.inference.refits import bootstrap, profiles
from ranef.inference.refits.bootstrap import FEWEST_RESAMPLES, MAX_RESAMPLES, RESAMPLES, Readings
from ranef.inference.refits.group_tests import group_test_table
from ranef.inference.residuals import quantile_residuals, residuals
from ranef.inference.rows import Groups, read_groups
from ranef.inference.shares import Shares, icc_parts, variance_shares
from ranef.inference.simulate import simulate
from ranef.inference.subject import Subject
from ranef.inference.survival import diagnostics
from ranef.inference.survival.curves import median_table
from ranef.inference.variances import correlation_table, variance_table
from ranef.inference.wald import SATTERTHWAITE
from ranef.likelihood.estimate import Fitted
from ranef.report.checks import check_table
from ranef.report.document import Document
from ranef.report.explanation import explain
from ranef.report.notes import all_notes
from ranef.report.summary import summarise
from ranef.results.model import Origin, generator
from ranef.results.survival import SurvivalAnswers
from ranef.runtime.arrays import Floats
from ranef.runtime.files import Location


class Fit(SurvivalAnswers):
    """A model fitted by likelihood, from `ranef.fit` or `ranef.load`. Print it to read it."""

    def __init__(self, fitted: Fitted) -> None:
        self._observed = self._fitted = fitted
        self._design, self._family, _, self._estimate = fitted
        self._latest: dict[tuple[int, int, Scale], Readings] = {}

    @property
    def quadrature(self) -> int:
        """The number of points used. 1 is the Laplace approximation, or an exact likelihood."""
        return self._estimate.optimum.quadrature

    @property
    def solver(self) -> str:
        """exact or iterative; or intervals, for a Cox model with many group effects."""
        optimum = self._estimate.optimum
        return ITERATIVE if optimum.probing else "intervals" if optimum.intervals else EXACT

    @property
    def method(self) -> str:
        """REML, ML or ANOVA."""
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
        df: str = SATTERTHWAITE,
        interval: str = "wald",
        scale: Scale = "link",
        *,
        resamples: int = RESAMPLES,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The coefficients, with tests and intervals. Aliased columns have no row.

        The tests are t tests in a linear model, with df "satterthwaite" or "kenward-roger". Others
        have z tests, with infinite df, but t tests for terms that rest on fewer than 20 groups.
        df="asymptotic" makes them all z tests. interval="profile" replaces the limits. "bootstrap"
        replaces the p-values too, from that many resamples.

        scale="ratio" gives odds, risk, rate, time or hazard ratios, with the same tests. A Weibull
        or exponential model has log hazard ratios as "hazard", and hazard ratios as "hazard_ratio".
        """
        require_choice("interval", interval, ["wald", "profile", "bootstrap"])
        table = partial(coefficient_table, self._fitted, level, scale, df)
        if interval == "wald":
            return table()
        table()  # refuses bad arguments before the work
        if interval == "profile":
            return table(profiles.coefficient_limits(self._fitted, level, scale))
        found = self._replicates(
            resamples, seed, "hazard" if scale.startswith("hazard") else "link"
        )
        return table(bootstrap.studentised(self._fitted, found, level, scale))

    def vcov(self) -> pd.DataFrame:
        """The covariance matrix of the coefficients, labelled by term."""
        return covariance_table(self._fitted)

    def anova(self, type: int = 3, df: str = SATTERTHWAITE) -> pd.DataFrame:
        """A test of each fixed term: F where `coefficients` has t tests, or Wald's chi-square.

        Type 3 averages equally over the other factors and holds covariates at zero. Type 2 tests
        each term after all terms that do not contain it. A test that the data cannot make is
        missing.
        """
        require_choice("type", type, [2, 3])
        return anova_table(self._fitted, type, df)

    def variances(
        self,
        interval: str | None = None,
        level: float = 0.95,
        *,
        resamples: int = RESAMPLES,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The variance and sd of each group effect, and last of a Gaussian residual.

        interval="profile" or "bootstrap" adds limits for the sd.
        """
        require_choice("interval", interval, [None, "profile", "bootstrap"])
        check_level(level)
        limits = profiles.sd_limits(self._fitted, level) if interval == "profile" else None
        if interval == "bootstrap":
            limits = bootstrap.percentiles(self._replicates(resamples, seed).sds, level)
        return variance_table(self._fitted, limits)

    def correlations(
        self,
        interval: str | None = None,
        level: float = 0.95,
        *,
        resamples: int = RESAMPLES,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Each pair of effects or residuals that may correlate.

        Missing where a variance is zero.
        """
        require_choice("interval", interval, [None, "bootstrap"])
        check_level(level)
        found = self._replicates(resamples, seed) if interval else None
        return correlation_table(
            self._fitted, found and bootstrap.percentiles(found.correlations, level)
        )

    def bootstrap(self, resamples: int = RESAMPLES, seed: int = 0) -> pd.DataFrame:
        """The estimates from each of many responses simulated from the fit.

        A failed refit's are NaN.
        """
        return bootstrap.replicate_table(self._fitted, self._replicates(resamples, seed))

    def hypothesis(
        self,
        text: str | list[str],
        joint: bool = False,
        *,
        level: float = 0.95,
        df: str | None = None,
    ) -> pd.DataFrame:
        """Test linear statements about the coefficients, such as "a - 2 * b = 0" or "a > b".

        Each has its own t or z test, one-sided for an inequality. With `joint` they have one test.
        """
        require_choice("joint", joint, [True, False])
        return fit_hypotheses(self._source(level, df, None), text, joint, level)

    def group_tests(self, bootstrap: int = 0, seed: int = 0) -> pd.DataFrame:
        """A likelihood-ratio test of each group term, which allows for a variance's limit at zero.

        `bootstrap` adds a p-value from that many responses simulated without the term.
        """
        return group_test_table(
            self._fitted, whole("bootstrap", bootstrap, 0, MAX_RESAMPLES), whole("seed", seed, 0)
        )

    def check(self) -> pd.DataFrame:
        """Checks of the assumptions: each has a statistic, whether it is `ok`, and advice."""
        tested = self._family.free_baseline and len(self.coefficients())
        rows = self._subject.written_out
        assert isinstance(rows, Fitted)
        return check_table(from_fit(rows), self.proportional_hazards() if tested else None)

    def explain(self) -> Document:
        """The worked steps of a linear model, with its numbers. Print it to read it."""
        return explain(self._fitted)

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
        _, groups, residual = self._shares()
        return groups / (groups + residual)

    def icc_by_level(
        self, level: float = 0.95, *, resamples: int = RESAMPLES, seed: int = 0
    ) -> pd.DataFrame:
        """Each grouping's part of the ICC, with a bootstrap interval."""
        labels, (parts,) = icc_parts(self._design, Readings.of(self._fitted, "link").shares)
        low, high = bootstrap.percentiles(
            icc_parts(self._design, self._replicates(resamples, seed).shares)[1], level
        )
        return pd.DataFrame({"group": labels, "icc": parts, "conf_low": low, "conf_high": high})

    def r2(self) -> dict[str, float]:
        """The fixed effects' share of variance (marginal), and with the groups' (conditional)."""
        fixed, groups, _ = shares = self._shares()
        return {"marginal": fixed / sum(shares), "conditional": (fixed + groups) / sum(shares)}

    def save(self, path: Location) -> None:
        """Write a file that `ranef.load` opens. It holds the model's columns of the rows used."""
        self._write(path, self.method, self._estimate.optimum)

    def report(
        self,
        path: Location,
        *,
        title: str | None = None,
        source: Origin = None,
        notes: Sequence[str] = (),
        anova: int = 3,
        df: str = SATTERTHWAITE,
        interval: str = "wald",
        resamples: int = RESAMPLES,
        seed: int = 0,
    ) -> None:
        """Write an explained report, as one .html file or as a .docx.

        Args:
            source: the data file, or example, that its script should read. A fit of a file knows
                it.
            notes: cautions of your own, to stand at the top. The other options are those of
                `summary`.
        """
        require_choice("anova", anova, [2, 3])
        simulation: dict[str, Any] = {"resamples": resamples, "seed": seed}
        coefficients = partial(self.coefficients, 0.95, df, interval, **simulation)
        self.coefficients(df=df)  # refuses a wrong one before the work
        spreads = self.variances(None if interval == "wald" else interval, **simulation)
        self._report(
            path,
            title,
            source,
            notes,
            coefficients,
            spreads,
            anova=anova,
            df=df,
            interval=interval,
            **simulation,
        )

    def summary(
        self,
        anova: int | None = None,
        scale: Scale = "link",
        df: str = SATTERTHWAITE,
        interval: str = "wald",
        *,
        resamples: int = RESAMPLES,
        seed: int = 0,
    ) -> Document:
        """What printing the fit shows, with tests of whole terms if `anova` gives their type."""
        if anova is not None:
            require_choice("anova", anova, [2, 3])
        coefficients = self.coefficients(0.95, df, interval, scale, resamples=resamples, seed=seed)
        spreads = self.variances(
            None if interval == "wald" else interval, resamples=resamples, seed=seed
        )
        return summarise(self._fitted, anova, scale, df, coefficients, spreads, interval)

    def _shares(self) -> Shares:
        return variance_shares(self._fitted)

    @property
    def _with_rows(self) -> Fit:
        """The same fit, with all its rows in memory."""
        return self

    @property
    def _subject(self) -> Subject:
        return Subject(self, self._fitted)

    def _source(self, level: float, df: str | None, interval: str | None) -> FromFit:
        require_choice("For a fit, interval", interval, [None, "wald"])
        check_level(level)
        return FromFit(self._fitted, level, SATTERTHWAITE if df is None else df)

    def _replicates(self, count: int, seed: int, scale: Scale = "link") -> Readings:
        """The latest are kept, so that several tables can share them."""
        key = (
            whole("resamples", count, FEWEST_RESAMPLES, MAX_RESAMPLES),
            whole("seed", seed, 0),
            scale,
        )
        if (found := self._latest.get(key)) is None:
            (found,) = bootstrap.replicate(self._fitted, [self._fitted], *key)
            self._latest = {key: found}
        bootstrap.check_failures(found.loglik)
        return found
