"""Residuals, concordance and tests for survival models."""

import math

import numpy as np
import pandas as pd
from scipy import special

from ranef.algebra.pairs import count_pairs
from ranef.algebra.risksets import RiskSets, risk_sums
from ranef.families.lifetime import Lifetime
from ranef.inference.predictor import fitted_given, linear_predictor
from ranef.inference.survival.baseline import fitted_partial
from ranef.inference.survival.kaplan_meier import product_limit
from ranef.inference.wald import ASYMPTOTIC, Wald
from ranef.likelihood.cox.partial import Cohort, Partial
from ranef.likelihood.estimate import Fitted
from ranef.runtime.arrays import Floats


def residuals(fitted: Fitted, kind: str, random: np.random.Generator) -> Floats:
    """Given each row's own group effects. Schoenfeld's have a row for each coefficient."""
    family, times = fitted.family, fitted.response.lifetimes
    if not isinstance(family, Lifetime):
        partial = fitted_partial(fitted)
        if kind == "schoenfeld":
            return np.where(times.exact, _schoenfeld(partial, _columns(fitted)), np.nan)
        reached = partial.expected / partial.cohort.weights
    else:
        given = fitted_given(fitted, own=True)
        ends = (np.zeros(times.lower.size) if times.entry is None else times.entry, *times[1:3])
        with np.errstate(all="ignore"):
            entry, lower, upper = (
                family.latent_hazards(family.standardised(t, given))[1] for t in ends
            )
            width = np.nan_to_num(upper - lower, posinf=1e300)
            # Under the model, the cumulative hazard at the event is a standard exponential.
            if kind == "quantile":
                beyond = -np.log1p(random.random(width.size) * np.expm1(-width))
                return np.asarray(-special.ndtri_exp(entry - lower - beyond))
            beyond = np.where(times.exact | times.censored, 0, 1 - width / np.expm1(width))
        reached = lower + beyond - entry
    events = 1.0 - times.censored
    martingale = events - reached
    if kind == "martingale":
        return martingale
    half = -martingale - special.xlogy(events, reached)
    return np.asarray(np.sign(martingale) * np.sqrt(2 * half.clip(0)))


def concordance(fitted: Fitted) -> float | None:
    """Harrell's. None where some event's time is only known to lie in an interval."""
    design, family, response, estimate = fitted
    if response.times is None or not (response.times.exact | response.times.censored).all():
        return None
    eta = linear_predictor(design, estimate, design.rows, estimate.modes)
    risks = -eta if isinstance(family, Lifetime) else eta
    order, ranks = risks.argsort(), np.empty(eta.size, np.int64)
    ranks[order] = np.cumsum(np.diff(risks[order], prepend=risks.min()) > 1e-13 * np.abs(eta).max())
    sets, weights, *_ = Cohort.of(design, response)
    agreeing, pairs = count_pairs(sets.timeline(), sets.events, ranks, weights.copy())
    return agreeing / pairs if pairs > 1e-9 * weights.min() ** 2 else math.nan


def overall_tests(fitted: Fitted) -> pd.DataFrame:
    """Against the Cox model with nothing but its strata and offset."""
    design, _, response, estimate = fitted
    offset = design.rows.offset_or_zeros()
    ratio = max(2 * (estimate.loglik - Partial(Cohort.of(design, response), offset).loglik), 0)
    count = estimate.parameter_count
    tested = np.eye(design.fixed.width)[estimate.fixed_basis.kept][1:]
    wald_count, _, wald, p_value = Wald(fitted, ASYMPTOTIC).test(tested)
    rows = [
        ("likelihood ratio", ratio, count, special.chdtrc(count, ratio) if count else math.nan),
        ("Wald", wald, wald_count, p_value),
    ]
    return pd.DataFrame(rows, columns=["test", "statistic", "df", "p_value"])


def proportional_hazards(fitted: Fitted, transform: str) -> pd.DataFrame:
    """Score tests for adding x g(t) to each term (Grambsch and Therneau 1994).

    Group effects count as a known offset.
    """
    design, _, _, estimate = fitted
    partial, x = fitted_partial(fitted), _columns(fitted)
    (sets, _, event_weights, slot_weights), kept = partial.cohort, estimate.fixed_basis.kept
    x /= x.std(1, keepdims=True)
    g = _time_scale(fitted, partial, transform)
    g = np.where(sets.deaths > 0, g - g @ slot_weights / slot_weights.sum(), 0.0)
    scores = _schoenfeld(partial, x) @ (event_weights * g[sets.stops])
    plain, mixed, own = (partial.information(x, g**power) for power in range(3))
    left = own - mixed @ np.linalg.lstsq(plain, mixed, rcond=1e-14)[0]
    owners = np.array([t.name for t in design.fixed.terms for _ in t.names], object)[kept][1:]
    infinite, rows = estimate.coefficients["mean"].infinite[kept][1:], []
    for name, chosen in [
        *((n, owners == n) for n in dict.fromkeys(owners)),
        ("overall", owners != ""),
    ]:
        solved, _, rank, _ = np.linalg.lstsq(left[chosen][:, chosen], scores[chosen], rcond=1e-12)
        statistic = (
            float(solved @ scores[chosen]) if rank and not infinite[chosen].any() else math.nan
        )
        rows.append((name, statistic, int(rank), float(special.chdtrc(rank, statistic))))
    return pd.DataFrame(rows, columns=["term", "statistic", "df", "p_value"])


def _time_scale(fitted: Fitted, partial: Partial, transform: str) -> Floats:
    """g at each slot."""
    times, moments = fitted.response.lifetimes, partial.cohort.sets.times.clip(0)
    if transform == "identity":
        return moments
    if transform == "log":
        return np.asarray(np.log(np.maximum(moments, moments[moments > 0].min(initial=1) / 2)))
    if transform == "rank":
        ordered = np.sort(times.lower)
        return (ordered.searchsorted(moments) + ordered.searchsorted(moments, "right")) / 2
    sets = RiskSets.of(times.entry, times.lower, times.exact, None)
    surviving = product_limit(sets, None).surviving
    return np.asarray(1 - surviving[sets.times.searchsorted(moments * (1 - 1e-12)) - 1])


def _columns(fitted: Fitted) -> Floats:
    """Those with a coefficient, centred."""
    design = fitted.design
    x = design.fixed_matrix(design.rows, slice(0, design.rows.length))
    x = x[fitted.estimate.fixed_basis.kept][1:]
    return np.asarray(x - x.mean(1, keepdims=True))


def _schoenfeld(partial: Partial, x: Floats) -> Floats:
    """Each row's columns less their mean in the slot where it stops."""
    sets, _, _, slot_weights = partial.cohort
    at_risk, events = risk_sums(sets, partial.risks, x)
    means = (partial.efron.hazard * at_risk - partial.efron.spared * events) / (
        slot_weights + 1e-300
    )
    return np.asarray(x - means[:, sets.stops])
