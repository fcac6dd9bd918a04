"""The package's verbs."""

import math
import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Literal

import pandas as pd

from ranef.algebra.solver import AUTO, SOLVERS
from ranef.design.checks import check_design
from ranef.design.design import Design, build_design, read_columns, read_frame
from ranef.design.groups import Levels
from ranef.design.streamed import Streamed, is_too_large_to_hold, stream_design
from ranef.errors import RanefError, heard, require_choice, warn, whole
from ranef.families import find_family
from ranef.families.family import Family, Response
from ranef.formula.terms import read_formula
from ranef.inference.bayes.compare import predictive_table
from ranef.inference.bayes.validation import CrossValidation
from ranef.inference.coefficients import Scale
from ranef.inference.compare import check_same_data, comparison_table
from ranef.inference.intervals import check_level
from ranef.inference.refits.bootstrap import FEWEST_RESAMPLES, MAX_RESAMPLES
from ranef.inference.refits.power import power_table
from ranef.inference.wald import SATTERTHWAITE
from ranef.likelihood.fitting import choose_method, fit_model
from ranef.posterior.draws import Sampled, Settings
from ranef.posterior.model import build_model, specify
from ranef.posterior.prior_draws import sample_prior
from ranef.posterior.priors import read_priors
from ranef.posterior.sampling import sample_posterior
from ranef.report.notes import cautions
from ranef.results import each
from ranef.results.fit import Fit
from ranef.results.kaplan_meier import KaplanMeier
from ranef.results.loading import load_model
from ranef.results.posterior import Posterior
from ranef.results.streamed import as_fit
from ranef.runtime.files import Location, replacing
from ranef.runtime.memory import reporting_memory
from ranef.runtime.progress import Progress
from ranef.runtime.threads import one_blas_thread
from ranef.table.files.file import File
from ranef.table.partitions import partitions_of

MAX_CHAINS, MAX_DRAWS = 1_000, 10_000_000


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
    residual: str | None = None,
    levels: Mapping[str, Sequence[object]] | None = None,
    solver: str = AUTO,
) -> Fit:
    """Fit a mixed model by likelihood.

    Args:
        formula: lme4's language, such as "Reaction ~ Days + (Days | Subject)".
        data: a pandas or polars frame, an Arrow table, a dict of columns, or a file that `read` can
            open. A row with a gap in any of the model's columns is left out. A linear model streams
            a large polars LazyFrame, Dask frame or folder of Parquet files, and never holds its
            rows.
        family: gaussian, binomial, poisson, negbinomial, gamma, beta or ordinal; or for a response
            Surv() or Interval(), cox, weibull, exponential, lognormal or loglogistic.
        link: the family's usual one, or logit, probit, cloglog, log, identity or inverse.
        weights: a column's name. Gaussian: precisions, so a row's variance is sigma^2 / weight.
            Binomial proportions: trials. Otherwise they multiply each row's log-likelihood.
        method: "REML" (the default for linear models), "ML", or "ANOVA" for expected mean squares.
        quadrature: the number of adaptive Gauss-Hermite points; 1 is the Laplace approximation.
            "auto" is Laplace unless that is measurably off and quadrature is possible.
        dispersion: a one-sided formula for log(sigma) or log(shape), such as "~ Sex".
        zero_inflation: a one-sided formula for the logit of an extra zero, such as "~ 1".
        residual: how a subject's residuals correlate: "ar1(time | id)", "cs(time | id)" or "us(time
            | id)".
        levels: the order of a column's levels, baseline first: {"dose": ["low", "high"]}.
        solver: "exact", or "iterative" for large crossed factors, whose estimates are then within a
            tenth of a standard error of the exact ones. "auto" iterates where a factor
            would be slow, and merges event times for a Cox model with over 1,000 effects.
    """
    sides = _options(dispersion=dispersion, zero_inflation=zero_inflation, residual=residual)
    chosen = find_family(family, link, sides)
    require_choice("solver", solver, SOLVERS)
    method, points = choose_method(chosen, method), _points(quadrature)
    with reporting_memory(), heard() as said:
        design, response = _observe(
            formula, sides, data, chosen, weights, levels, chosen.linear and not sides
        )
        fitted = fit_model(design, chosen, response, method, points, solver)
    for note in cautions(fitted):
        warn(note)
    return _remembering(as_fit(fitted), data, said)


def fit_each(
    formula: str,
    data: Any,
    family: str = "gaussian",
    *,
    outcomes: Sequence[str] | str | None = None,
    by: str | None = None,
    link: str | None = None,
    weights: str | None = None,
    method: str | None = None,
    quadrature: int | Literal["auto"] = "auto",
    dispersion: str | None = None,
    zero_inflation: str | None = None,
    residual: str | None = None,
    levels: Mapping[str, Sequence[object]] | None = None,
    solver: str = AUTO,
    level: float = 0.95,
) -> pd.DataFrame:
    """Fit many models, and give all their coefficients, with q-values for each term.

    Args:
        outcomes: columns' names, or a pattern such as "gene*". The formula is then "~ x + (1 | g)".
        by: a column whose every level gets a fit of its own, of a full formula.

    The other arguments are those of `fit`. A fit that fails has one row, with its reason as `note`.
    """
    one_sided = isinstance(formula, str) and formula.lstrip().startswith("~")
    if (outcomes is None) != isinstance(by, str) or one_sided != (by is None):
        raise RanefError(
            "fit_each takes outcomes with a formula such as '~ x + (1 | g)', or by with one such "
            "as 'y ~ x + (1 | g)'."
        )
    sides = _options(dispersion=dispersion, zero_inflation=zero_inflation, residual=residual)
    chosen, model = (
        find_family(family, link, sides),
        read_formula(f"1 {formula}" if one_sided else formula, sides),
    )
    check_level(level)
    require_choice("solver", solver, SOLVERS)
    recipe = each.Recipe(
        model, chosen, weights, choose_method(chosen, method), _points(quadrature), solver, level
    )
    with reporting_memory():
        table, columns = read_columns(
            model, data, weights, {} if levels is None else levels, [by] if by else [], whole=not by
        )
        return (
            each.by_subset(recipe, table, columns, by)
            if by
            else each.by_outcome(recipe, table, columns, outcomes, levels or {})
        )


def sample(
    formula: str,
    data: Any,
    family: str = "gaussian",
    *,
    link: str | None = None,
    weights: str | None = None,
    dispersion: str | None = None,
    zero_inflation: str | None = None,
    levels: Mapping[str, Sequence[object]] | None = None,
    priors: Mapping[str, str] | None = None,
    prior_only: bool = False,
    chains: int = 4,
    draws: int = 1000,
    warmup: int | None = None,
    seed: int | None = None,
) -> Posterior:
    """Draw from a mixed model's posterior.

    The first arguments are those of `fit`. There is a student family too, but no cox family and no
    residual structure.

    Args:
        priors: by a parameter's name or class, as in {"Days": "normal(0, 5)", "sd":
            "exponential(1)"}. The others get defaults that follow the data's scale, and the summary
            prints them all.
        prior_only: draw from the priors alone, to see what they predict.
        chains: how many to run.
        draws: how many each chain keeps. With 1,000 or more in all, a run that is not good enough
            is followed by up to three longer ones.
        warmup: the moves in which each chain adapts; by default 200 for NUTS and 100 for Gibbs.
        seed: fixes the draws, whatever the number of threads.
    """
    sides = _options(dispersion=dispersion, zero_inflation=zero_inflation)
    chosen, stated = find_family(family, link, sides), read_priors(priors)
    if chosen.free_baseline:
        raise RanefError(
            "The cox family has no full likelihood to sample. Use weibull, which has proportional "
            "hazards too, or fit the Cox model by likelihood."
        )
    require_choice("prior_only", prior_only, [True, False])
    settings = Settings(
        whole("chains", chains, 1, MAX_CHAINS),
        whole("draws", draws, 1, MAX_DRAWS),
        None if warmup is None else whole("warmup", warmup, 0, MAX_DRAWS),
        secrets.randbelow(10**9) if seed is None else whole("seed", seed, 0),
    )
    with reporting_memory(), Progress("Starting") as progress, one_blas_thread(), heard() as said:
        design, response = _observe(formula, sides, data, chosen, weights, levels)
        model = build_model(specify(design, chosen, response, stated))
        if prior_only:
            sampled = Sampled(model.specification, sample_prior(model, settings))
        else:
            sampled = sample_posterior(model, settings, progress)
    posterior = _remembering(Posterior(sampled), data, said)
    for note in posterior.notes:
        warn(note)
    return posterior


def compare(
    *models: Fit | Posterior | CrossValidation,
    names: Sequence[str] | None = None,
    bootstrap: int = 0,
    seed: int = 0,
) -> pd.DataFrame:
    """One row for each model, in order. They must share their rows and response.

    Fits get AIC, BIC and a likelihood-ratio test against the row above. They are refitted, with a
    warning, where REML or unequal quadratures would make the likelihoods differ in kind. A test is
    missing unless one of its two models is a special case of the other. `bootstrap` adds a p-value
    from that many responses simulated under the smaller.

    Posteriors, or results of their `loo` or `kfold`, get elpd, its difference from the best with
    that difference's standard error, stacking weights and a verdict.

    `names` stand in the column "model", in place of the formulas.
    """
    fits = [
        (own._with_rows if bootstrap else own)._fitted for own in models if isinstance(own, Fit)
    ]
    others = [own for own in models if isinstance(own, Posterior | CrossValidation)]
    if fits and others:
        raise RanefError(
            "A fit by likelihood and a Bayesian model have no score in common. To rank two or "
            "more models, fit them all in the same way."
        )
    if len(models) < 2 or len(models) not in (len(fits), len(others)):
        raise RanefError(
            "compare takes two or more fits, as in compare(smaller, larger), or two or more "
            "posteriors."
        )
    named = {} if names is None else {"model": _titles(names, len(models))}
    with reporting_memory():
        if fits:
            return comparison_table(
                fits, whole("bootstrap", bootstrap, 0, MAX_RESAMPLES), whole("seed", seed, 0)
            ).assign(**named)
        require_choice("For posteriors, bootstrap", bootstrap, [0])
        check_same_data([own._observed for own in others])
        return predictive_table(
            [own.loo() if isinstance(own, Posterior) else own for own in others]
        ).assign(**named)


def _titles(names: Sequence[str], count: int) -> list[str]:
    if len(titles := list(map(str, _listed(names)))) != count:
        raise RanefError(f"names must have one name for each of the {count} models.")
    return titles


def side_by_side(
    *models: Fit | Posterior,
    names: Sequence[str] | None = None,
    scale: Scale = "link",
    show: str = "error",
) -> pd.DataFrame:
    """A table for a paper, with a column of text for each model. `export` writes it.

    Args:
        show: "error" for each estimate's standard error, or "interval" for its 95% limits.
    """
    from ranef.report.alongside import model_table

    if not (models and all(isinstance(own, Fit | Posterior) for own in models)):
        raise RanefError(
            "side_by_side takes one or more models, as in side_by_side(smaller, larger)."
        )
    require_choice("show", show, ["error", "interval"])
    titles = (
        [f"Model {number + 1}" for number in range(len(models))]
        if names is None
        else _titles(names, len(models))
    )
    return model_table([own._subject for own in models], titles, scale, show)


def export(table: pd.DataFrame, path: Location) -> None:
    """Write any of ranef's tables as Markdown (.md), LaTeX (.tex) or a spreadsheet (.xlsx)."""
    from ranef.report.formats import suffix_among, tables

    if not isinstance(table, pd.DataFrame):
        raise RanefError("export takes a table, such as fit.coefficients() or side_by_side(a, b).")
    if len(table) > tables.MAX_ROWS or table.shape[1] > tables.MAX_COLUMNS:
        raise RanefError("This table is larger than a spreadsheet can be. Use its to_csv().")
    spell = tables.WRITERS[suffix_among(path, list(tables.WRITERS))]
    plain = table.index.name is None and table.index.dtype.kind == "i"
    content = spell(
        table
        if plain
        else table.reset_index(
            names=table.index.name or "" if table.index.nlevels == 1 else None,
            allow_duplicates=True,
        )
    )
    with replacing(path) as stream:
        stream.write(content)


def power(
    fit: Fit,
    term: str,
    groups: int | Sequence[int] | None = None,
    effects: float | Sequence[float] | None = None,
    *,
    group: str | None = None,
    simulations: int = 500,
    alpha: float = 0.05,
    df: str = SATTERTHWAITE,
    seed: int = 0,
) -> pd.DataFrame:
    """The share of simulated studies in which a fixed term's test rejects, with its own interval.

    The fit is taken as the truth, and its rows as the plan of the study.

    Args:
        term: a coefficient's name, or a term's for its type 3 test.
        groups: numbers of groups to try. The fitted groups' rows are used in turn, with fresh
            effects.
        effects: values to try for the coefficient, on the link's scale.
        group: the grouping whose number varies, if the model has several.
    """
    if not isinstance(fit, Fit):
        raise RanefError("power takes a fit from ranef.fit, and then the term to test.")
    counts = None if groups is None else [whole("groups", own, 2, 10**7) for own in _listed(groups)]
    sizes = None if effects is None else _listed(effects)
    if not all(isinstance(own, Real) and math.isfinite(own) for own in sizes or ()):
        raise RanefError(f"effects cannot be {effects!r}. Use numbers, such as [0.2, 0.5].")
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise RanefError(f"alpha cannot be {alpha!r}. Use a share between 0 and 1, such as 0.05.")
    count = whole("simulations", simulations, FEWEST_RESAMPLES, MAX_RESAMPLES)
    with reporting_memory():
        return power_table(
            fit._with_rows._fitted,
            term,
            counts,
            sizes,
            group,
            count,
            alpha,
            df,
            whole("seed", seed, 0),
        )


def read(
    path: Location,
    *,
    sheet: str | None = None,
    header: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    missing: Sequence[object] | None = None,
    stack: Mapping[str, str] | None = None,
    dates: str | None = None,
    types: Mapping[str, str] | None = None,
    keep: Sequence[tuple[str, str, object]] | None = None,
) -> pd.DataFrame:
    """Read a text, Excel, SPSS, Stata, SAS or Parquet file. Each option replaces a guess.

    Args:
        header: the line with the columns' names, counted from 1.
        missing: the cells that mean a gap, beside empty ones, in place of NA and its like.
        dates: "dmy", "mdy" or "ymd", for a date such as 03/04/05.
        stack: new columns from wide ones. {"score": "T.{trial}"} turns T.1, T.2, ... into rows.
        types: "number" or "category", for some columns.
        keep: conditions that rows must meet, such as [("age", ">=", 18), ("site", "!=", "pilot")].
    """
    with reporting_memory():
        return (
            File(
                path,
                sheet,
                header,
                separator,
                decimal,
                encoding,
                missing,
                stack,
                dates,
                types,
                keep,
            )
            .open()
            .frame()
        )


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
        warn(note)
    return curves


def load(path: Location) -> Fit | Posterior:
    """Open a model that `save` wrote."""
    return load_model(path)


def _remembering[Made: (Fit, Posterior)](model: Made, data: Any, said: list[str]) -> Made:
    """A report repeats the warnings about the data, and its script reads the same file."""
    model._warned = tuple(said)
    if isinstance(data, str | os.PathLike | File):
        model._file = data if isinstance(data, File) else File(data)
    return model


def _listed(values: Any) -> list[Any]:
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )


def _options(**options: str | None) -> dict[str, str]:
    return {name: text for name, text in options.items() if text is not None}


def _observe(
    formula: str,
    sides: dict[str, str],
    data: Any,
    family: Family,
    weights: str | None,
    levels: Mapping[str, Sequence[object]] | None,
    may_stream: bool = False,
) -> tuple[Design, Response]:
    model, levels = read_formula(formula, sides), {} if levels is None else levels
    data = partitions_of(data) or data
    design: Design
    if may_stream and is_too_large_to_hold(model, data, weights, levels):
        design = stream_design(model, data, weights, levels)
    else:
        design = build_design(model, read_frame(model, data, weights, levels), weights)
    response = family.response(design)
    check_design(design.sampled if isinstance(design, Streamed) else design)
    return design, response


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
