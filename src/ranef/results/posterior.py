"""A sampled model, and the questions that it answers."""

from collections.abc import Sequence
from functools import cached_property, partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ranef.errors import RanefError, listing, nearest, require_choice
from ranef.inference.bayes import checks, predict, tables, validation
from ranef.inference.bayes.shares import variance_shares
from ranef.inference.bayes.summaries import EQUAL_TAILED, Interval
from ranef.inference.bayes.validation import REFITS, CrossValidation
from ranef.inference.coefficients import Scale
from ranef.inference.evidence import from_draws
from ranef.inference.means.sources import FromDraws
from ranef.inference.means.statements import posterior_hypotheses
from ranef.inference.rows import Groups, read_groups
from ranef.inference.shares import icc_parts, level_variances
from ranef.inference.subject import Subject
from ranef.posterior.draws import Sampled
from ranef.report.checks import check_table
from ranef.report.document import Document
from ranef.report.posterior import cautions, summarise
from ranef.results.archive import Stored
from ranef.results.means import MeanAnswers
from ranef.results.model import Origin, generator
from ranef.runtime.arrays import Floats
from ranef.runtime.files import Location

if TYPE_CHECKING:
    from xarray import DataTree


class Posterior(MeanAnswers):
    """Draws from a model's posterior, from `ranef.sample` or `ranef.load`. Print it to read it.

    Estimates are posterior means. Intervals are "equal-tailed", or the shortest with "hdi".
    """

    def __init__(self, sampled: Sampled) -> None:
        self._sampled, self._observed = sampled, sampled.specification
        self._loos: dict[int, CrossValidation] = {}

    @property
    def converged(self) -> bool:
        """No divergences, every R-hat at most 1.01, and every bulk and tail ESS at least 400."""
        return self._sampled.converged

    @property
    def divergences(self) -> int:
        return self._sampled.draws.divergences

    @property
    def priors(self) -> dict[str, str]:
        """Every prior in force, in the form that `ranef.sample` takes."""
        return {name: str(own) for name, own in self._sampled.specification.priors.named.items()}

    @property
    def prior_keys(self) -> list[str]:
        """The names, terms and classes that this model can be given priors for."""
        return list(self._sampled.specification.priors.accepted)

    @property
    def seed(self) -> int:
        """The one that gives these draws, whether it was stated or not."""
        return self._sampled.draws.settings.seed

    @property
    def sigma(self) -> float | None:
        """The residual's sd or Student's scale, at the dispersion's baseline."""
        return self._scale("sigma")

    @property
    def shape(self) -> float | None:
        """At the dispersion's baseline."""
        return self._scale("shape")

    @property
    def notes(self) -> list[str]:
        """The notes that end the summary. Empty for a sound posterior."""
        return list(cautions(self._sampled))

    def parameters(
        self, groups: bool = False, level: float = 0.95, interval: str = EQUAL_TAILED
    ) -> pd.DataFrame:
        """Every parameter, with its Monte Carlo error and checks. `groups` adds each deviation."""
        require_choice("groups", groups, [True, False])
        return tables.parameter_table(self._sampled, groups, Interval(level, interval))

    def draws(self, name: str) -> Floats:
        """The draws of any row of `parameters(groups=True)`, shape (chains, draws)."""
        population, draws = self._sampled.population, self._sampled.draws
        if isinstance(name, str) and name in population:
            return draws.by_chain(population[name]).copy()
        if isinstance(name, str) and name in self._effects:
            return draws.by_chain(draws.effects[self._effects[name]]).copy()
        some = list(self._effects)[:2000]
        raise RanefError(
            f"There is no parameter {name!r}.{nearest(str(name), [*population, *some])} "
            f"There are {listing(list(population), 40)}"
            + (f", and group effects such as {some[0]!r}." if some else ".")
        )

    def coefficients(
        self, level: float = 0.95, interval: str = EQUAL_TAILED, scale: Scale = "link"
    ) -> pd.DataFrame:
        """The coefficients. On the other scales of `Fit.coefficients`, each draw is converted."""
        return tables.coefficient_table(self._sampled, Interval(level, interval), scale)

    def vcov(self) -> pd.DataFrame:
        """The posterior covariance matrix of the coefficients, labelled by term."""
        return tables.covariance_table(self._sampled)

    def variances(self, level: float = 0.95, interval: str = EQUAL_TAILED) -> pd.DataFrame:
        """The variance and sd of each group effect, and last a residual's. Limits are for sd."""
        return tables.variance_table(self._sampled, Interval(level, interval))

    def correlations(self, level: float = 0.95, interval: str = EQUAL_TAILED) -> pd.DataFrame:
        """Each pair of effects that may correlate."""
        return tables.correlation_table(self._sampled, Interval(level, interval))

    def group_effects(
        self, total: bool = False, level: float = 0.95, interval: str = EQUAL_TAILED
    ) -> pd.DataFrame:
        """Each level's deviation from the population value, or with `total` its own coefficient."""
        require_choice("total", total, [True, False])
        return tables.effect_table(self._sampled, total, Interval(level, interval))

    def predict(
        self,
        new: Any = None,
        kind: str = "mean",
        groups: Groups = True,
        level: float = 0.95,
        interval: str = EQUAL_TAILED,
    ) -> pd.DataFrame:
        """Predict each row of `new`, or of the fitted table, as `Fit.predict` does.

        An unseen level has fresh effects in each draw, which all its rows share.
        """
        self._require_kind(kind, self._observed.family.predictions)
        return predict.prediction_table(
            self._sampled, new, kind, read_groups(groups), Interval(level, interval)
        )

    def predict_draws(self, new: Any = None, kind: str = "mean", groups: Groups = True) -> Floats:
        """The draws behind `predict`, shape (draws, rows). "probability" adds a third axis."""
        self._require_kind(kind, self._observed.family.predictions)
        return predict.prediction_draws(self._sampled, new, kind, read_groups(groups))

    def survival(
        self,
        new: Any = None,
        times: Any = None,
        groups: Groups = True,
        level: float = 0.95,
        interval: str = EQUAL_TAILED,
    ) -> pd.DataFrame:
        """The chance of no event by each time, for each row of `new`, counted from 0."""
        return self._curve("survival", new, times, groups, Interval(level, interval))

    def hazard(
        self,
        new: Any = None,
        times: Any = None,
        groups: Groups = True,
        level: float = 0.95,
        cumulative: bool = False,
        interval: str = EQUAL_TAILED,
    ) -> pd.DataFrame:
        """The rate of events among those still at risk."""
        kind = "cumulative_hazard" if cumulative else "hazard"
        return self._curve(kind, new, times, groups, Interval(level, interval))

    def restricted_mean(
        self,
        new: Any = None,
        times: Any = None,
        groups: Groups = True,
        level: float = 0.95,
        interval: str = EQUAL_TAILED,
    ) -> pd.DataFrame:
        """The mean time without an event up to each time: the area under the survival curve."""
        return self._curve("restricted_mean", new, times, groups, Interval(level, interval))

    def residuals(self, kind: str | None = None, seed: Any = None) -> Floats:
        """As `Fit.residuals`, but for "deviance", and always given each row's own group."""
        kinds = checks.residual_kinds(self._sampled)
        self._require_kind(kind := kinds[0] if kind is None else kind, kinds)
        return self._observed.design.rows.frame.spread(
            checks.residuals(self._sampled, kind, generator(seed))
        )

    def simulate(self, n: int = 1, seed: Any = None, conditional: bool = False) -> Floats:
        """Responses under n of the draws, shape (n, rows of the table).

        Each has fresh group effects, or with `conditional` those of its draw.
        """
        return predict.simulate(self._sampled, n, generator(seed), conditional)

    def icc(self, draws: bool = False) -> float | Floats:
        """The mean of each draw's `Fit.icc`, or with `draws` all of them, shape (chains, draws)."""
        _, groups, residual = self._shares
        return self._share(groups / (groups + residual), draws)

    def r2(self, draws: bool = False) -> dict[str, float | Floats]:
        """The means of each draw's `Fit.r2`, or with `draws` all of them."""
        fixed, groups, _ = shares = self._shares
        parts = {"marginal": fixed, "conditional": fixed + groups}
        return {name: self._share(part / shares.sum(0), draws) for name, part in parts.items()}

    def icc_by_level(self, level: float = 0.95, interval: str = EQUAL_TAILED) -> pd.DataFrame:
        """Each grouping's part of the ICC."""
        design, roots = self._observed.design, self._sampled.draws.roots.transpose(2, 0, 1)
        labels, parts = icc_parts(
            design, np.c_[level_variances(self._observed, roots @ roots.mT), self._shares[2]]
        )
        mean, _, low, high = Interval(level, interval).summary(parts.T)
        return pd.DataFrame({"group": labels, "icc": mean, "conf_low": low, "conf_high": high})

    def hypothesis(
        self, text: str | list[str], *, level: float = 0.95, interval: str | None = None
    ) -> pd.DataFrame:
        """The posterior probability of linear statements about any parameters, such as "a > 2 * b".

        An equation's is that its left side is the greater.
        """
        return posterior_hypotheses(self._source(level, None, interval), text)

    def check(self) -> pd.DataFrame:
        """The checks of `Fit.check`, from the posterior's predictions."""
        validation.check_usable(self._sampled)
        return check_table(from_draws(self._subject))

    def accuracy(self, level: float = 0.95) -> dict[str, float]:
        """For the fitted rows: the median absolute error, and how many lie outside their HDI."""
        return checks.accuracy(self._sampled, Interval(level, "hdi"))

    def loo(self, refits: int = REFITS) -> CrossValidation:
        """Leave out each row in turn, by Pareto-smoothed importance sampling.

        Where Pareto k is above 0.5, the row's group effects are integrated out. Where it is still
        above 0.7, the model is sampled again without the row, for up to `refits` rows.
        """
        if not isinstance(refits, Integral) or refits < 0:
            raise RanefError(f"refits cannot be {refits!r}. Use a whole number, 0 or more.")
        if refits not in self._loos:
            self._loos[refits] = validation.loo(self._sampled, refits)
        validation.warn_if_rough(self._loos[refits])
        return self._loos[refits]

    def kfold(self, folds: int = 10, by: Any = None, seed: Any = 0) -> CrossValidation:
        """Sample again without each fold, and predict it.

        `by` keeps groups whole, to judge predictions for new ones. It is a grouping's name, or a
        label for each row of the table. The same rows and arguments give the same folds.
        """
        found = validation.kfold(self._sampled, folds, by, generator(seed))
        validation.warn_if_rough(found)
        return found

    def to_arviz(self) -> DataTree:
        """ArviZ's data tree. Log-likelihoods and predictions are computed when they are read."""
        from ranef.results.tree import data_tree

        return data_tree(self._sampled)

    def save(self, path: Location) -> None:
        """Write a file that `ranef.load` opens. It holds the draws, and the model's columns."""
        draws = self._sampled.draws
        self._write(path, draws.method, Stored(self.priors, draws))

    def report(
        self,
        path: Location,
        *,
        title: str | None = None,
        source: Origin = None,
        notes: Sequence[str] = (),
        level: float = 0.95,
        interval: str = EQUAL_TAILED,
    ) -> None:
        """Write an explained report, as `Fit.report` does, with the priors and diagnostics."""
        coefficients = partial(self.coefficients, level, interval)
        self._report(
            path,
            title,
            source,
            notes,
            coefficients,
            self.variances(level, interval),
            level=level,
            interval=interval,
        )

    def summary(
        self, level: float = 0.95, interval: str = EQUAL_TAILED, scale: Scale = "link"
    ) -> Document:
        """What printing the posterior shows."""
        return summarise(self._sampled, Interval(level, interval), scale)

    @property
    def _subject(self) -> Subject:
        return Subject(self, self._sampled)

    def _source(self, level: float, df: str | None, interval: str | None) -> FromDraws:
        require_choice("For a posterior, df", df, [None])
        return FromDraws(
            self._sampled, Interval(level, EQUAL_TAILED if interval is None else interval)
        )

    @cached_property
    def _effects(self) -> dict[str, int]:
        return tables.effect_names(self._sampled)

    @cached_property
    def _shares(self) -> Floats:
        return variance_shares(self._sampled)

    def _share(self, values: Floats, draws: bool) -> float | Floats:
        return self._sampled.draws.by_chain(values) if draws else float(values.mean())

    def _scale(self, name: str) -> float | None:
        values = tables.baseline_scale(self._sampled)
        return (
            None
            if values is None or self._observed.family.scale_name != name
            else float(values.mean())
        )

    def _curve(
        self, kind: str, new: Any, times: Any, groups: Groups, interval: Interval
    ) -> pd.DataFrame:
        self._require_times()
        return predict.curve_table(self._sampled, kind, new, times, read_groups(groups), interval)
