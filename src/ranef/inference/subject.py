"""A fit or a posterior, as plots and reports see it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import special

from ranef.design.design import Design, Rows
from ranef.design.subset import repeated
from ranef.families.family import Family, Given, Observed, Response
from ranef.inference.bayes.predict import simulated
from ranef.inference.bayes.predictors import Predictors
from ranef.inference.coefficients import Scale
from ranef.inference.predictor import SIDES, given_at, spreads
from ranef.inference.residuals import normal_scores
from ranef.inference.rows import Groups
from ranef.inference.simulate import draws
from ranef.inference.survival import diagnostics
from ranef.likelihood.estimate import Fitted
from ranef.posterior.draws import PRIOR, Sampled
from ranef.runtime.arrays import Floats, Integers

DRAWS = 20_000
"""For a fit."""
MOST_COPIES = 200_000
WILD = 10.0
"""An error of eta this large comes from an infinite coefficient."""


class Answers(Protocol):
    """The public calls that both have."""

    @property
    def notes(self) -> list[str]: ...
    @property
    def sigma(self) -> float | None: ...
    @property
    def shape(self) -> float | None: ...
    def coefficients(self, level: float = ..., *, scale: Scale = ...) -> pd.DataFrame: ...
    def variances(self) -> pd.DataFrame: ...
    def correlations(self) -> pd.DataFrame: ...
    def group_effects(self, total: bool, level: float) -> pd.DataFrame: ...
    def icc(self) -> Any: ...
    def r2(self) -> Mapping[str, Any]: ...
    def check(self) -> pd.DataFrame: ...
    def predict(self, new: Any, kind: str, groups: Groups, level: float) -> pd.DataFrame: ...
    def survival(self, new: Any, times: Any, groups: Groups, level: float) -> pd.DataFrame: ...

    def means(
        self,
        factor: Any,
        by: Any,
        at: Any,
        *,
        level: float = ...,
        df: Any = ...,
        interval: Any = ...,
    ) -> pd.DataFrame: ...
    def contrasts(
        self,
        factor: Any,
        by: Any,
        adjust: Any = ...,
        *,
        at: Any = ...,
        control: Any,
        scale: str,
        level: float = ...,
        df: Any = ...,
        interval: Any = ...,
    ) -> pd.DataFrame: ...
    def slopes(
        self, covariate: str, by: Any, *, level: float = ..., df: Any = ..., interval: Any = ...
    ) -> pd.DataFrame: ...


@dataclass(frozen=True, eq=False)
class Subject:
    answers: Answers
    result: Fitted | Sampled

    @property
    def model(self) -> Observed:
        return self.result if isinstance(self.result, Fitted) else self.result.specification

    @property
    def design(self) -> Design:
        return self.model.design

    @property
    def family(self) -> Family:
        return self.model.family

    @property
    def response(self) -> Response:
        return self.model.response

    @property
    def bayesian(self) -> bool:
        return isinstance(self.result, Sampled)

    @property
    def prior_only(self) -> bool:
        return isinstance(self.result, Sampled) and self.result.draws.method == PRIOR

    @cached_property
    def fitted(self) -> Given:
        """`given` for the fitted rows."""
        return self.given(self.design.rows, self.response.sizes)

    @cached_property
    def residuals(self) -> tuple[Floats, Floats]:
        """Each row's eta, and a residual that is standard normal if the model is right.

        Estimates fit their own rows too well. A linear fit's residuals are studentised for that.
        Elsewhere eta is drawn from its distribution given the data (Waagepetersen 2006).
        """
        random, result, rows = np.random.default_rng(0), self.result, self.design.rows
        if isinstance(result, Sampled):
            given = self._single(result, lambda values: values[..., -1:], rows, self.response.sizes)
            return given.eta, normal_scores(self.model, given, random)
        given = self.fitted
        if self.family.free_baseline:
            censored = self.response.lifetimes.censored
            reached = ~censored - diagnostics.residuals(result, "martingale", random)
            copies = self.copies
            hazards = reached[copies] + censored[copies] * random.exponential(size=copies.size)
            return given.eta[copies], -special.ndtri_exp(-hazards.clip(1e-15))
        if own := result.estimate.correlation:
            return given.eta, own.whiten((normal_scores(result, given, random) * own.sds())[None])[
                0
            ]
        errors = _errors(result, rows)
        if self.family.linear:
            left = 1 - errors**2 / self.family.variance(given)
            return given.eta, normal_scores(result, given, random) / np.sqrt(left.clip(1e-6))
        if not self.family.limited:
            given = given._replace(eta=random.normal(given.eta, np.where(errors < WILD, errors, 0)))
        return given.eta, normal_scores(result, given, random)

    @cached_property
    def counted(self) -> Subject:
        """With each row as many times as its case weight, or about in proportion to it."""
        if self.response.weights is None or self.family.free_baseline:  # its baseline needs weights
            return self
        rows = self.copies
        design = repeated(self.design, rows)
        response = self.response.take(rows)._replace(weights=None)
        if isinstance(self.result, Fitted):
            return replace(self, result=self.result._replace(design=design, response=response))
        model = self.result.specification._replace(design=design, response=response)
        return replace(self, result=replace(self.result, specification=model))

    @property
    def countable(self) -> bool:
        """Whether `counted` has exactly the rows that the case weights stand for."""
        weights = self.response.weights
        return weights is None or bool(not np.any(weights % 1) and weights.sum() <= MOST_COPIES)

    @property
    def written_out(self) -> Fitted | Sampled:
        """The result with the rows that its case weights stand for, if it can have them exactly."""
        return self.counted.result if self.countable else self.result

    @property
    def copies(self) -> Integers:
        """The fitted row behind each of those of `counted`, and of a Cox model's residuals."""
        if (weights := self.response.weights) is None:
            return np.arange(self.design.rows.length)
        each = 1 if self.countable else np.clip(MOST_COPIES / weights.size, 1, 10) / weights.mean()
        return np.arange(weights.size).repeat(np.rint(weights * each).clip(1).astype(int))

    def simulate(self, count: int, conditional: bool) -> Floats:
        """On the mean's scale, for the rows used."""
        random, result = np.random.default_rng(0), self.result
        if isinstance(result, Fitted):
            return np.array(list(draws(result, count, random, conditional)))
        return simulated(result, count, random, conditional)

    def given(self, rows: Rows, sizes: Floats | None = None) -> Given:
        """Each row's distribution at the estimates, or at the parameters' posterior means."""
        if isinstance(self.result, Sampled):
            return self._single(
                self.result, lambda values: values.mean(-1, keepdims=True), rows, sizes
            )
        return given_at(self.result, rows, True)._replace(sizes=1.0 if sizes is None else sizes)

    def possible(self, rows: Rows, random: np.random.Generator) -> Given:
        """Each row's distribution under many values of the parameters: shape (rows, draws).

        A fit's eta is normal about its estimate, and its other parameters are held.
        """
        if isinstance(self.result, Sampled):
            return Predictors(self.result, rows, None).at(slice(None))
        given, errors = self.given(rows), _errors(self.result, rows)
        columns = {
            name: own[:, None] for name in ("eta", *SIDES) if np.ndim(own := getattr(given, name))
        }
        eta = random.normal(columns["eta"], errors[:, None], (rows.length, DRAWS))
        return given._replace(**columns | {"eta": eta})

    @staticmethod
    def _single(
        sampled: Sampled, one: Callable[[Floats], Floats], rows: Rows, sizes: Floats | None
    ) -> Given:
        """At one draw, without an axis for it."""
        given = Predictors(replace(sampled, draws=sampled.draws.mapped(one)), rows, sizes).at(
            slice(None)
        )
        arrays = {
            name: own
            for name, own in given._asdict().items()
            if np.ndim(own) and name != "categories"
        }
        return given._replace(**{name: own[..., 0] for name, own in arrays.items() if own.size})


def _errors(fitted: Fitted, rows: Rows) -> Floats:
    """Of each row's eta."""
    found = spreads(fitted.design, fitted.estimate, rows, True)
    return np.asarray(np.sqrt(np.concatenate([own.variance for own in found])))
