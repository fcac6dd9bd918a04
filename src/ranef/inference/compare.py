"""Compare fits by information criteria and likelihood-ratio tests."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ranef.algebra.solver import difference_error
from ranef.design.design import Design
from ranef.design.streamed import Streamed
from ranef.design.survey import Totals
from ranef.errors import DataError, warn
from ranef.families.family import Observed
from ranef.inference.nesting import is_nested, same_fixed
from ranef.inference.ratios import warn_of_rough_ranking, warn_of_rough_ratio
from ranef.inference.refits.bootstrap import likelihood_ratio_p
from ranef.likelihood.estimate import Fitted
from ranef.likelihood.fitting import fit_model
from ranef.likelihood.generalized.fit import most_points
from ranef.runtime.arrays import Floats

COLUMNS = ["model", "family", "method", "parameters", "loglik", "aic", "bic"]
TEST_COLUMNS = ["statistic", "df", "p_value"]


def criteria(fitted: Fitted) -> tuple[float, float, float]:
    """The log-likelihood, AIC and BIC. A Cox model's BIC counts events, as R's does."""
    design, family, response, estimate = fitted
    loglik, count, size = estimate.loglik, estimate.parameter_count, design.length
    if family.free_baseline and response.times is not None:
        size = int(response.times.exact.sum())
    return loglik, 2 * count - 2 * loglik, math.log(size) * count - 2 * loglik


def comparison_table(models: Sequence[Fitted], bootstrap: int = 0, seed: int = 0) -> pd.DataFrame:
    check_same_data(models)
    models = _same_quadrature(_same_method(models))
    rows = [
        (model_label(m.design), m.family.name, _method(m), m.estimate.parameter_count, *criteria(m))
        for m in models
    ]
    warn_of_rough_ranking([m.estimate for m in models], [criteria(m)[1] for m in models])
    tests = [(math.nan,) * 3, *(_test(*pair) for pair in pairwise(models))]
    tables = pd.DataFrame(rows, columns=COLUMNS), pd.DataFrame(tests, columns=TEST_COLUMNS)
    table = pd.concat(tables, axis=1)
    if bootstrap:
        pairs = zip(tests[1:], map(_by_size, pairwise(models)), strict=True)
        shares = [
            math.nan if math.isnan(test[0]) else likelihood_ratio_p(*pair, bootstrap, seed)
            for test, pair in pairs
        ]
        table["p_bootstrap"] = [math.nan, *shares]
    return table


def model_label(design: Design) -> str:
    sides = (f"{name} ~ {text.strip(' ~')}" for name, text in design.formula.options.items())
    return ", ".join([" ".join(design.formula.text.split()), *sides])


def _method(model: Fitted) -> str:
    if model.family.linear or not model.design.groupings:
        return model.estimate.method
    points = model.estimate.optimum.quadrature
    return "Laplace" if points == 1 else f"{points}-point quadrature"


def check_same_data(models: Sequence[Observed]) -> None:
    for number, other in enumerate(models[1:], 2):
        _check_pair(models[0], other, number)


def _check_pair(first: Observed, other: Observed, number: int) -> None:
    if any(isinstance(own.design, Streamed) for own in (first, other)):
        _check_totals(first, other, number)
        return
    frames = first.design.rows.frame, other.design.rows.frame
    opening = f"Cannot compare models 1 and {number}:"
    same_table = frames[0].used.size == frames[1].used.size
    if frames[0].length != frames[1].length or (
        same_table and any(frames[0].used != frames[1].used)
    ):
        reasons = {why: n for frame in frames for why, n in frame.dropped.items()}
        causes = ", ".join(f"{why} in {count:,}" for why, count in reasons.items())
        raise DataError(
            f"{opening} they use different rows, {frames[0].length:,} and {frames[1].length:,} of "
            f"them{f' ({causes})' * bool(causes)}. Keep only the rows that both can use, and fit "
            "them again."
        )
    kinds = {(model.family.discrete, model.family.free_baseline) for model in (first, other)}
    if len(kinds) > 1:
        raise DataError(
            f"{opening} the {first.family.name} and {other.family.name} families measure "
            "likelihood in different ways, so no score or test applies to both."
        )
    if {first.family.name, other.family.name} == {
        "gaussian",
        "student",
    } and first.design.weights_name:
        raise DataError(
            f"{opening} weights are precisions in the gaussian family, but multiply each row's "
            "log-likelihood in the student family. Compare them without weights."
        )
    if not np.array_equal(_outcomes(first), _outcomes(other)):
        names = [str(model.design.formula.response) for model in (first, other)]
        which = f"{names[0]!r} and {names[1]!r}" if names[0] != names[1] else f"both {names[0]!r}"
        raise DataError(
            f"{opening} their responses ({which}) differ in their values, trials, weights, "
            "strata or order of rows. Fit both to the same response in the same table."
        )


def _check_totals(first: Observed, other: Observed, number: int) -> None:
    """Rows that are not held are the same if their places and the response's sums are."""
    a, b = first.design, other.design
    facts = [
        (m.design.formula.response, m.design.weights_name, m.design.tally[:3], m.family.name)
        for m in (first, other)
    ]
    same = facts[0] == facts[1] and _totals(a).agrees(_totals(b), a.formula.response.columns())
    if not same:
        raise DataError(
            f"Cannot compare models 1 and {number}: they differ in their rows ({a.length:,} and "
            f"{b.length:,}), response, weights or family. Fit both to the same rows and response."
        )


def _totals(design: Design) -> Totals:
    return design.totals if isinstance(design, Streamed) else Totals.of(design.rows.frame, None)


def _outcomes(model: Observed) -> Floats:
    values, weights, sizes, *_, times = model.response
    columns: list[Any] = [values, weights, sizes if model.family.discrete else None]
    if times is not None:
        strata = model.design.strata
        columns += [*times[:3], None if strata is None else pd.factorize(strata.codes)[0] + 1.0]
    return np.array([np.ones_like(values) if own is None else own for own in columns])


def _same_method(models: Sequence[Fitted]) -> Sequence[Fitted]:
    """Restricted likelihoods compare only if they restrict the same columns in the same units."""
    restricted = [model.estimate.method == "REML" for model in models]
    others = [model.estimate.method != "ML" for model in models]
    if not any(others) or (all(restricted) and all(same_fixed(models[0], m) for m in models)):
        return models
    why = "have different fixed effects" if all(restricted) else "were not all fitted by REML"
    warn(f"The {'REML ' * any(restricted)}fits were refitted by ML, because these models {why}.")
    return [
        fit_model(
            model.design, model.family, model.response, "ML", None, model.estimate.refit_solver
        )
        if was
        else model
        for model, was in zip(models, others, strict=True)
    ]


def _same_quadrature(models: Sequence[Fitted]) -> Sequence[Fitted]:
    """The most points that any used, if all can take them."""
    approximate = [m for m in models if m.design.groupings and not m.family.linear]
    used = {model.estimate.optimum.quadrature for model in approximate}
    if len(used) < 2:
        return models
    points = min(max(used), *(most_points(model.design) for model in approximate))
    way = "the Laplace approximation" if points == 1 else f"{points}-point quadrature"
    warn(f"The models used different quadratures, so they were refitted with {way}.")
    return [
        fit_model(
            model.design, model.family, model.response, "ML", points, model.estimate.refit_solver
        )
        if any(model is m for m in approximate) and model.estimate.optimum.quadrature != points
        else model
        for model in models
    ]


def _by_size(pair: tuple[Fitted, Fitted]) -> tuple[Fitted, Fitted]:
    small, large = sorted(pair, key=lambda model: model.estimate.parameter_count)
    return small, large


def _test(a: Fitted, b: Fitted) -> tuple[float, float, float]:
    """Missing unless the model with fewer parameters is a special case of the other."""
    small, large = _by_size((a, b))
    df = large.estimate.parameter_count - small.estimate.parameter_count
    if not (df and is_nested(small, large)):
        return math.nan, math.nan, math.nan
    statistic = 2 * (large.estimate.loglik - small.estimate.loglik)
    warn_of_rough_ratio(small.estimate, large.estimate, lambda own: float(special.chdtrc(df, own)))
    if statistic < -0.01 - 4 * difference_error(small.estimate.factor, large.estimate.factor):
        warn("A larger model fits worse than its special case, so its search has failed.")
        return math.nan, math.nan, math.nan
    return max(statistic, 0.0), df, float(special.chdtrc(df, max(statistic, 0.0)))
