"""Power by simulation, for studies like the fitted one but with other sizes and effects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from ranef.design.columns import Columns
from ranef.design.design import Design
from ranef.design.groups import Levels
from ranef.design.subset import units, with_rows
from ranef.errors import RanefError, listing, nearest, warn
from ranef.inference.anova import term_test
from ranef.inference.refits.bootstrap import MOST_FAILED
from ranef.inference.refits.responses import Batch, Source, refit, unfolded
from ranef.inference.wald import Wald
from ranef.likelihood.estimate import Fitted
from ranef.likelihood.products import group_layout
from ranef.runtime.arrays import Floats, Integers
from ranef.runtime.memory import require_memory
from ranef.table.factor import examples

COLUMNS = ["groups", "rows", "effect", "power", "conf_low", "conf_high", "failed"]


def power_table(
    fitted: Fitted,
    term: str,
    counts: Sequence[int] | None,
    effects: Sequence[float] | None,
    group: str | None,
    simulations: int,
    alpha: float,
    df: str,
    seed: int,
) -> pd.DataFrame:
    """A fit that fails counts as a study that finds nothing."""
    Wald(fitted, df)
    fitted = unfolded(fitted)
    columns, levels = _columns(fitted, term), _levels(fitted.design, group, counts)
    rows = []
    if effects is not None and len(columns) > 1:
        raise RanefError(
            f"{term!r} has {len(columns)} coefficients, so it has no one effect size. Name one of "
            f"{listing([fitted.design.fixed.names[j] for j in columns], last='or')}."
        )
    for count in counts or (None,):
        study = fitted if count is None or levels is None else _resized(fitted, levels, count)
        for effect in effects or (None,):
            beta, mean = fitted.estimate.beta.copy(), fitted.estimate.coefficients["mean"]
            beta[columns] = beta[columns] if effect is None else effect
            coefficients = fitted.estimate.coefficients | {"mean": mean._replace(values=beta)}
            truth = study._replace(estimate=replace(study.estimate, coefficients=coefficients))
            p_values = _p_values(truth, term, columns, simulations, df, seed)
            size = count or (len(levels) if levels else np.nan)
            shown = beta[columns[0]] if len(columns) == 1 else np.nan
            rows.append([size, study.design.rows.length, shown, *_rejections(p_values, alpha)])
    table = pd.DataFrame(rows, columns=COLUMNS)
    if (most := table["failed"].max()) > MOST_FAILED:
        warn(
            f"Up to {most:.0%} of the simulated studies gave no test of {term!r}, and count as "
            "finding nothing: see the column 'failed'. Such a study is too small for the model, "
            "or an estimate in it is infinite."
        )
    return table


def _rejections(p_values: Floats, alpha: float) -> list[float]:
    """The share that rejects, its Jeffreys interval, and the share with no test."""
    hits, count = int(np.sum(p_values < alpha)), p_values.size
    if (failed := float(np.isnan(p_values).mean())) == 1:
        return [np.nan, np.nan, np.nan, failed]
    low, high = special.betaincinv(hits + 0.5, count - hits + 0.5, [0.025, 0.975])
    return [hits / count, low if hits else 0.0, high if hits < count else 1.0, failed]


def _columns(fitted: Fitted, term: str) -> list[int]:
    fixed, kept = fitted.design.fixed, fitted.estimate.fixed_basis.kept
    choices = {own.name: list(range(own.start, own.stop)) for own in fixed.terms}
    choices |= {name: [j] for j, name in enumerate(fixed.names) if kept[j]}
    if fitted.family.ordered:
        del choices["Intercept"]
    if not isinstance(term, str) or term not in choices:
        raise RanefError(
            f"The model has no fixed term {term!r}.{nearest(str(term), choices)} It has "
            f"{listing(list(choices), 20) or 'none'}."
        )
    return choices[term]


def _levels(design: Design, group: str | None, counts: Sequence[int] | None) -> Levels | None:
    known = units(design)
    if group is None and (len(known) == 1 or counts is None):
        return next(iter(known.values())) if len(known) == 1 else None
    if not known:
        raise RanefError("The model has no groups whose number could vary. Leave groups out.")
    if not isinstance(group, str) or group not in known:
        raise RanefError(
            "Say which groups are to vary in number: set group to "
            f"{listing(list(known), last='or')}."
        )
    return known[group]


def _resized(fitted: Fitted, levels: Levels, count: int) -> Fitted:
    """The fitted levels in turn, as often as needed. Their effects are drawn afresh."""
    design, family, response, estimate = fitted
    require_memory(
        60.0 * count * design.rows.length / len(levels), f"{count:,} groups", "Ask for fewer."
    )
    members = np.split(
        np.argsort(levels.codes, kind="stable"), np.bincount(levels.codes).cumsum()[:-1]
    )
    chosen = [members[level] for level in np.resize(_interleaved(design, levels), count)]
    rows = np.concatenate(chosen)
    copies = (np.arange(count) // len(levels)).repeat([own.size for own in chosen])
    design = with_rows(design, rows, levels, copies)
    correlation = estimate.correlation
    if design.series is not None and correlation is not None:
        if design.series.correlation.point.size != correlation.point.size:
            raise RanefError(f"{count:,} of these subjects do not cover every visit. Try more.")
        correlation = design.series.correlation.at(correlation.point)
    estimate = replace(estimate, layout=group_layout(design), correlation=correlation)
    return Fitted(design, family, response.take(rows), estimate)


def _interleaved(design: Design, levels: Levels) -> Integers:
    """An order in which any first few levels share out the treatments as all of them do."""
    some = examples(levels.codes)
    between = [
        values[..., some].reshape(-1, some.size)
        for values in design.rows.variables.values()
        if np.array_equal(values, values[..., some[levels.codes]])
    ]
    kinds = np.unique(np.vstack([0 * some, *between]), axis=1, return_inverse=True)[1].ravel()
    places = pd.Series(kinds).groupby(kinds).cumcount().to_numpy()
    shuffled = np.random.default_rng(0).permutation(kinds.max() + 1)[kinds]
    return np.lexsort([shuffled, (places + 0.5) / np.bincount(kinds)[kinds]])


def _p_values(
    truth: Fitted, term: str, columns: list[int], count: int, df: str, seed: int
) -> Floats:
    fixed = truth.design.fixed

    def p_value(found: Fitted | None) -> float:
        if found is None or not found.estimate.fixed_basis.kept[columns].any():
            return np.nan
        if term in fixed.names:
            p = Wald(found, df).test(np.eye(fixed.width)[columns])[-1]
        else:
            p = term_test(
                found, next(t for t in fixed.terms if t.name == term), 3, Wald(found, df)
            )[-1]
        return _likelihood_ratio_p(found, columns) if np.isnan(p) else p

    def work(batch: Batch) -> Iterator[Floats]:
        return (np.array([p_value(refit(truth, response))]) for response in batch)

    return Source(truth).each_batch(
        f"Simulating {truth.design.rows.length:,} rows", count, seed, work
    )


def _likelihood_ratio_p(fitted: Fitted, columns: list[int]) -> float:
    """For an infinite estimate, which has no Wald test. NaN unless its whole term can go."""
    fixed = fitted.design.fixed
    gone = next(term for term in fixed.terms if term.stop > columns[0])
    if (
        not gone.variables
        or len(columns) < gone.stop - gone.start
        or any(set(gone.variables) < set(term.variables) for term in fixed.terms)
    ):
        return np.nan
    width = len(columns)
    rest = tuple(
        term
        if term.start < gone.start
        else replace(term, start=term.start - width, stop=term.stop - width)
        for term in fixed.terms
        if term is not gone
    )
    design = replace(fitted.design, fixed=Columns(rest))
    if (small := refit(fitted._replace(design=design), fitted.response)) is None:
        return np.nan
    df = fitted.estimate.parameter_count - small.estimate.parameter_count
    return float(special.chdtrc(df, max(2 * (fitted.estimate.loglik - small.estimate.loglik), 0)))
