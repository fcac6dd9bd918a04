"""Check a model's assumptions, and say what to do about each.

A check fails only if the departure is both unlikely by chance and large enough to matter, since
with many rows every test rejects.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ranef.algebra.basis import triangular_factor
from ranef.design.design import Design
from ranef.inference.evidence import Evidence, stream
from ranef.runtime.arrays import Floats

ALPHA = 0.01
FEWEST = 8
SKEWNESS, KURTOSIS, SPREAD, INFLATION, SHIFT, EXCESS = 0.5, 1.0, 1.3, 5.0, 1.0, 1.1
CURVATURE = 0.1
FINE, SLIGHT = "Nothing to do.", "That is too slight or too uncertain to need a change."


class Check(NamedTuple):
    check: str
    statistic: float
    p_value: float
    ok: bool
    advice: str


def check_table(evidence: Evidence, hazards: pd.DataFrame | None = None) -> pd.DataFrame:
    """`hazards` has a Cox model's tests of proportional hazards."""
    rows = [*_residual_checks(evidence)]
    for (group, term), values in evidence.effects.items():
        remedy = (
            "Look for outlying groups, or a missing predictor that splits them. The coefficients "
            "are fairly robust to this."
        )
        rows += _normality(f"normality of {group}: {term}", values, remedy)
    rows += _collinearity(evidence.model.design)
    for group, (level, term, shift, expected) in evidence.influence.items():
        limit = max(SHIFT, expected)
        finding = (
            f"Without {level!r}, {term!r} moves by {shift:.1f} standard errors. For the most "
            f"influential of these groups, up to {limit:.1f} is ordinary."
        )
        remedy = "Check that group's data, and report the results with and without it."
        rows.append(_row(f"influence of {group}", shift, math.nan, shift > limit, finding, remedy))
    rows += _count_checks(evidence)
    if hazards is not None and len(hazards := hazards.dropna()):
        statistic, p = hazards[["statistic", "p_value"]].iloc[-1]
        finding = "A trend in time for the hazard ratios was tested."
        remedy = (
            "See proportional_hazards() for the term, and put it in strata() or let it change "
            "with time."
        )
        rows.append(_row("proportional hazards", statistic, p, p < ALPHA, finding, remedy))
    return pd.DataFrame(rows, columns=Check._fields)


def _row(name: str, statistic: float, p: float, failed: object, finding: str, remedy: str) -> Check:
    advice = remedy if failed else SLIGHT if p < 0.05 else FINE
    return Check(name, float(statistic), float(p), not failed, f"{finding} {advice}")


def _residual_checks(evidence: Evidence) -> Iterator[Check]:
    if (values := evidence.residuals) is None:
        return
    family = evidence.model.family
    remedy = "Try another family or link, or look for outliers and missing terms."
    if family.linear:
        remedy = (
            "For skew, take logarithms or use the gamma family. For outliers, sample with the "
            "student family."
        )
    yield from _linearity(evidence.model.design, values)
    yield from _normality("normality of residuals", values, remedy)
    yield from _spread_by_prediction(evidence, values)
    if family.scale_name is not None:
        yield from _spread_by_factor(evidence.model.design, values)


def _linearity(design: Design, residuals: Floats) -> Iterator[Check]:
    """Against the square of each covariate that the model gives a straight line."""
    found: dict[str, tuple[float, float]] = {}
    nodes = [term.variables[0] for term in design.fixed.terms if len(term.variables) == 1]
    uses = Counter(name for node in nodes for name in set(node.columns()))
    for node in nodes:
        x, *others = np.atleast_2d(design.rows.variables[node])
        bent = others or any(uses[name] > 1 for name in node.columns())
        if bent or node in design.encoder.factors or x.size < FEWEST or np.unique(x).size < 3:
            continue
        units = (x - x.mean()) / x.std()
        bend = units**2 - 1 - units * np.mean(units**3)
        products = bend * (centred := residuals - residuals.mean())
        size = products.mean() / bend.std() / centred.std()
        found[str(node)] = float(abs(products.sum()) / np.linalg.norm(products)), size
    if found:
        z, size = found[name := max(found, key=lambda name: found[name])]
        p = min(2 * special.ndtr(-z) * len(found), 1)
        finding = f"The residuals correlate by {size:z.2f} with the square of {name!r}."
        remedy = "Let its effect bend, with ns(), poly() or a transform."
        yield _row("linearity", size, p, p < ALPHA and abs(size) > CURVATURE, finding, remedy)


def _spread_by_factor(design: Design, residuals: Floats) -> Iterator[Check]:
    """Brown and Forsythe's test, for the factor or indicator whose levels differ most surely."""
    from scipy import stats

    found: dict[str, tuple[float, float]] = {}
    for node in (t.variables[0] for t in design.fixed.terms if len(t.variables) == 1):
        values, *others = np.atleast_2d(design.rows.variables[node])
        if node in design.encoder.factors or (not others and np.unique(values).size == 2):
            levels = pd.Series(residuals).groupby(values)
            parts = [own.to_numpy() for _, own in levels if own.size >= FEWEST]
            spreads = [np.abs(own - np.median(own)).mean() for own in parts]
            if len(parts) > 1 and min(spreads) > 0:
                found[str(node)] = (
                    float(stats.levene(*parts).pvalue),
                    float(max(spreads) / min(spreads)),
                )
    if found:
        p, ratio = found[name := min(found, key=lambda name: found[name])]
        p = min(p * len(found), 1)
        finding = (
            f"Residuals spread up to {ratio:.2f} times as much in one level of {name!r} as in "
            "another."
        )
        remedy = f"Put {name!r} in a dispersion formula."
        yield _row("variance by level", ratio, p, p < ALPHA and ratio > SPREAD, finding, remedy)


def _spread_by_prediction(evidence: Evidence, values: Floats) -> Iterator[Check]:
    family = evidence.model.family
    order, third = np.argsort(evidence.eta, kind="stable"), values.size // 3
    if third >= FEWEST and np.ptp(evidence.eta) > 0:
        low, high = (
            np.abs(own - np.median(own)) for own in (values[order[:third]], values[order[-third:]])
        )
        error = math.sqrt((low.var(ddof=1) + high.var(ddof=1)) / third)
        with np.errstate(all="ignore"):
            ratio = high.mean() / low.mean()
            p = 2 * special.stdtr(third - 1, -abs(high.mean() - low.mean()) / error)
        finding = (
            f"Residuals spread {ratio:.2f} times as much in the highest third of predictions as in "
            "the lowest."
        )
        remedy = "Model that with a dispersion formula, or use another family or a transform."
        if family.scale_name is None:
            remedy = "Use a family with a dispersion, or look for missing terms."
        yield _row(
            "constant variance",
            ratio,
            p,
            p < ALPHA and not 1 / SPREAD < ratio < SPREAD,
            finding,
            remedy,
        )


def _normality(name: str, values: Floats, remedy: str) -> Iterator[Check]:
    """Shapiro and Wilk's test, of at most 5,000 values."""
    from scipy import stats

    if values.size >= FEWEST and np.ptp(values) > 0:
        units = (values - values.mean()) / values.std()
        skewness, kurtosis = np.mean(units**3), np.mean(units**4) - 3
        statistic, p = stats.shapiro(stream("subsample").permutation(units)[:5000])
        failed = p < ALPHA and (abs(skewness) > SKEWNESS or abs(kurtosis) > KURTOSIS)
        yield _row(
            name,
            statistic,
            p,
            failed,
            f"Skewness {skewness:z.2f}, excess kurtosis {kurtosis:z.2f}.",
            remedy,
        )


def _collinearity(design: Design) -> Iterator[Check]:
    """Fox and Monette's (1992) inflation factor for each column, among the main effects.

    Variables made from the same columns, such as x and its square, count as one.
    """
    blocks: dict[frozenset[str], list[int]] = {}
    for term in (term for term in design.fixed.terms if len(term.parts) == 1):
        skip = len(term.parts[0].levels or ()) == term.parts[0].width
        blocks.setdefault(frozenset(term.variables[0].columns()), []).extend(
            range(term.start + skip, term.stop)
        )
    if len(blocks) < 2:
        return
    columns = [j for own in blocks.values() for j in own]
    chunks = (
        design.fixed_matrix(design.rows, chunk)[columns]
        for chunk in design.chunks(0, design.rows.length)
    )
    root = triangular_factor(np.vstack([np.ones(x.shape[1]), x]) for x in chunks)[1:, 1:]
    root /= np.linalg.norm(root, axis=0) + 1e-300
    correlation, factors = root.T @ root + 1e-12 * np.eye(len(columns)), {}
    inverse = np.linalg.inv(correlation)
    for names, own in blocks.items():
        places = np.ix_(*[np.isin(columns, own)] * 2)
        factors[", ".join(sorted(names))] = math.exp(
            sum(np.linalg.slogdet(m[places])[1] for m in (correlation, inverse)) / len(own)
        )
    name, factor = max(factors.items(), key=lambda pair: pair[1])
    finding = f"The largest variance inflation factor is {factor:.1f}, for {name!r}."
    remedy = (
        "Predictions are sound, but do not read its coefficient alone. Drop or combine predictors "
        "that overlap."
    )
    yield _row("collinearity", factor, math.nan, factor > INFLATION, finding, remedy)


def _count_checks(evidence: Evidence) -> Iterator[Check]:
    if evidence.overdispersion is not None:
        (ratio, z), counts = evidence.overdispersion, evidence.model.family.counts
        finding = f"The responses vary {ratio:.2f} times as much as the family allows."
        remedy = (
            f"{'Use the negbinomial family, or add' if counts else 'Add'} (1 | row) for a column "
            "that numbers the rows."
        )
        yield _row(
            "overdispersion",
            ratio,
            p := special.ndtr(-z),
            p < ALPHA and ratio > EXCESS,
            finding,
            remedy,
        )
    if evidence.zeros is not None:
        seen = int(np.sum(evidence.model.response.values == 0))
        expected = float(evidence.zeros.mean())
        p = (1 + np.sum(evidence.zeros >= seen)) / (1 + evidence.zeros.size)
        finding = f"The number of zeros is {seen:,}, where the model expects {expected:,.0f}."
        remedy = "Try the negbinomial family, or a zero_inflation formula, and compare the models."
        yield _row(
            "excess zeros",
            seen / max(expected, 0.5),
            p,
            p < ALPHA and seen > EXCESS * expected,
            finding,
            remedy,
        )
