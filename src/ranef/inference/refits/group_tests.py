"""Test each group term by leaving it out.

A variance cannot be negative, so under the smaller model the likelihood ratio is not chi-square.
With one effect it is an equal mixture of chi-squares on df - 1 and df (Stram and Lee 1994). With
several at once, that mixture is an upper bound for the p-value (Kodde and Palm 1986).
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pandas as pd
from scipy import special

from ranef.design.design import Design
from ranef.errors import RanefError
from ranef.formula.terms import GroupTerm, Term, term_name
from ranef.inference.ratios import warn_of_rough_ratio
from ranef.inference.refits.bootstrap import likelihood_ratio_p
from ranef.likelihood.estimate import Fitted
from ranef.likelihood.fitting import fit_model

COLUMNS = ["group", "term", "loglik", "statistic", "df", "p_value"]


def group_test_table(fitted: Fitted, bootstrap: int, seed: int) -> pd.DataFrame:
    design, family, response, estimate = fitted
    if not design.groupings:
        raise RanefError("The model has no group terms to test. Use compare for other terms.")
    if estimate.method == "ANOVA":
        fitted = fit_model(design, family, response, "REML", None)
    method, points, rows = fitted.estimate.method, estimate.optimum.quadrature, []
    for bar, term in _droppable(design):
        rest = replace(bar, terms=tuple(own for own in bar.terms if own != term))
        bars = tuple(
            rest if own is bar else own
            for own in design.formula.group_terms
            if own is not bar or rest.terms
        )
        smaller = design.for_formula(replace(design.formula, group_terms=bars))
        small = fit_model(smaller, family, response, method, points, estimate.refit_solver)
        df = fitted.estimate.parameter_count - small.estimate.parameter_count
        statistic = max(2 * (fitted.estimate.loglik - small.estimate.loglik), 0.0)
        if _is_zero(fitted, bar, term):
            statistic = 0.0
        else:
            warn_of_rough_ratio(small.estimate, fitted.estimate, partial(_p_value, df))
        rows.append(
            [
                term_name(bar.group),
                term_name(term),
                small.estimate.loglik,
                statistic,
                df,
                _p_value(df, statistic),
            ]
        )
        rows[-1] += [likelihood_ratio_p(small, fitted, bootstrap, seed)] if bootstrap else []
    return pd.DataFrame(rows, columns=COLUMNS + ["p_bootstrap"] * bool(bootstrap))


def _p_value(df: int, statistic: float) -> float:
    """From an equal mixture of chi-squares."""
    fewer = special.chdtrc(df - 1, statistic) if df > 1 else statistic < 1e-6
    return min(float(special.chdtrc(df, statistic) + fewer) / 2, 1.0)


def _is_zero(fitted: Fitted, bar: GroupTerm, term: Term) -> bool:
    """Whether the term's sds are estimated as zero, so that the two fits are one."""
    design, columns = fitted.design, []
    for grouping, span in zip(design.groupings, design.group_spans, strict=True):
        start = span.start
        for source, coded in zip(grouping.sources, grouping.columns, strict=True):
            spans = [own.span for own in coded.terms if source is bar and own.variables == term]
            columns += [start + j for own in spans for j in range(own.start, own.stop)]
            start += coded.width
    return not fitted.estimate.root[columns].any()


def _droppable(design: Design) -> Iterator[tuple[GroupTerm, Term]]:
    """A term stays while a higher one is there, unless they are uncorrelated numeric columns."""
    for bar in design.formula.group_terms:
        apart = not bar.correlated and not any(
            node in design.encoder.factors for term in bar.terms for node in term
        )
        for term in bar.terms:
            if apart or not any(set(term) < set(other) for other in bar.terms):
                yield bar, term
