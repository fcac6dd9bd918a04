"""The package's verbs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal

import pandas as pd

from ranef.design.checks import check_design
from ranef.design.design import build_design, read_frame
from ranef.design.groups import Levels
from ranef.errors import RanefError, warn
from ranef.families import find_family
from ranef.formula.terms import read_formula
from ranef.inference.compare import comparison_table
from ranef.likelihood.fitting import METHODS, choose_method, fit_model, restore_model
from ranef.report.notes import cautions
from ranef.results.archive import damaged, read_archive
from ranef.results.fit import Fit
from ranef.results.kaplan_meier import KaplanMeier
from ranef.runtime.files import Location
from ranef.runtime.memory import reporting_memory


def fit(
    formula: str,
    data: Any,
    family: str = "gaussian",
    *,
    link: str | None = None,
    weights: str | None = None,
    method: str | None = None,
    quadrature: int | Literal["auto"] = "auto",
    dispersion: str | None = None,
    zero_inflation: str | None = None,
    levels: Mapping[str, Sequence[object]] | None = None,
) -> Fit:
    """Fit a mixed model by likelihood.

    formula: lme4's language, such as "Reaction ~ Days + (Days | Subject)".
    data: a pandas or polars frame, an Arrow table, a dict of columns, or the path of a CSV or
        Parquet file. A row with a gap in any of the model's columns is left out.
    family: gaussian, binomial, poisson, negbinomial, gamma, beta or ordinal; or for a response
        Surv() or Interval(), cox, weibull, exponential, lognormal or loglogistic.
    link: the family's usual one, or logit, probit, cloglog, log, identity or inverse.
    weights: a column's name. Gaussian: precisions, so a row's variance is sigma^2 / weight.
        Binomial proportions: trials. Otherwise they multiply each row's log-likelihood.
    method: "REML" (the default for linear models) or "ML".
    quadrature: the number of adaptive Gauss-Hermite points; 1 is the Laplace approximation.
        "auto" is Laplace unless that is measurably off and quadrature is possible.
    dispersion: a one-sided formula for log(sigma) or log(shape), such as "~ Sex".
    zero_inflation: a one-sided formula for the logit of an extra zero, such as "~ 1".
    levels: the order of a column's levels, baseline first: {"dose": ["low", "high"]}.
    """
    options = {"dispersion": dispersion, "zero_inflation": zero_inflation}
    sides = {name: text for name, text in options.items() if text is not None}
    chosen = find_family(family, link, sides)
    method, points = choose_method(chosen, method), _points(quadrature)
    model = read_formula(formula, sides)
    with reporting_memory():
        frame = read_frame(model, data, weights, {} if levels is None else levels)
        design = build_design(model, frame, weights)
        response = chosen.response(design)
        check_design(design)
        fitted = fit_model(design, chosen, response, method, points)
    for note in cautions(fitted):
        warn(note, depth=1)
    return Fit(fitted)


def compare(*fits: Fit) -> pd.DataFrame:
    """One row for each fit, with AIC, BIC and a likelihood-ratio test against the row above.

    The fits must share their rows and response. They are refitted, with a warning, where REML or
    unequal quadratures would make the likelihoods differ in kind. A test is missing unless one of
    its two models is a special case of the other.
    """
    if len(fits) < 2 or not all(isinstance(one, Fit) for one in fits):
        raise RanefError("compare takes two or more fits, as in compare(smaller, larger).")
    with reporting_memory():
        return comparison_table([one._fitted for one in fits])


def kaplan_meier(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    levels: Mapping[str, Sequence[object]] | None = None,
) -> KaplanMeier:
    """Estimate a survival curve for each group, as in "Surv(time, event) ~ group" or "~ 1".

    Each combination of the variables' values is a group, and strata() stratifies the log-rank
    test. A weight counts a row that many times. `data` and `levels` are those of `fit`.
    """
    model = read_formula(formula)
    if extra := [*(bar.source for bar in model.group_terms), *model.offsets]:
        raise extra[0].place.error("Kaplan-Meier curves take no group term or offset.")
    if model.strata and not any(model.fixed):
        raise model.strata[0].place.error(
            "strata() only adjusts the test of other groups. For a curve each, leave it out."
        )
    with reporting_memory():
        frame = read_frame(model, data, weights, {} if levels is None else levels)
        design = build_design(replace(model, fixed=((),)), frame, weights)
        variables = tuple(dict.fromkeys(model.variables(False, ())))
        groups = Levels.learn(variables, design.encoder.evaluator(frame)) if variables else None
        curves = KaplanMeier(design, groups)
    for note in curves.notes:
        warn(note, depth=1)
    return curves


def load(path: Location) -> Fit:
    """Open a model that `Fit.save` wrote."""
    saved = read_archive(path)
    family = find_family(saved.family, saved.link, saved.sides)
    model = read_formula(saved.formula, saved.sides)
    if saved.method not in METHODS or set(model.columns(saved.weights)) != set(saved.frame.columns):
        raise damaged(path)
    design = build_design(model, saved.frame, saved.weights)
    if (fitted := restore_model(design, family, saved.method, saved.optimum)) is None:
        raise damaged(path)
    return Fit(fitted)


def _points(quadrature: object) -> int | None:
    if (
        isinstance(quadrature, Integral)
        and not isinstance(quadrature, bool)
        and int(quadrature) > 0
    ):
        return int(quadrature)
    if isinstance(quadrature, str) and quadrature == "auto":
        return None
    raise RanefError(f"quadrature cannot be {quadrature!r}. Use 'auto', or a number of points.")
