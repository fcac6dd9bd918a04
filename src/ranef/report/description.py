"""What a model was fitted to, and how, in plain words."""

import math
from collections.abc import Iterator

import numpy as np

from ranef.design.design import Design
from ranef.design.streamed import Streamed
from ranef.errors import counted
from ranef.families.family import Observed, Times
from ranef.families.names import level_columns
from ranef.formula.terms import term_name
from ranef.likelihood.estimate import Fitted
from ranef.likelihood.probing import Probing
from ranef.runtime.arrays import Floats, Mask
from ranef.table.dates import date_text


def title(fitted: Fitted) -> str:
    if fitted.family.free_baseline:
        return f"{model_name(fitted)}, fitted by partial likelihood with Efron's ties"
    return f"{model_name(fitted)}, fitted by {fitted.estimate.method}"


def model_name(model: Observed) -> str:
    design, family = model.design, model.family
    kind, name = f"{'mixed ' * bool(design.groupings)}model", family.title
    if family.linear:
        return f"Linear {kind}"
    if model.response.times is not None:
        return f"{name} {kind} of {'the log hazard' if family.free_baseline else 'log time'}"
    if "zero_inflation" in design.sides:
        name = f"Zero-inflated {name if name == 'Poisson' else name.lower()}"
    return f"{name} {kind} with the {family.link.name} link"


def observed_lines(model: Observed) -> Iterator[str]:
    yield " ".join(model.design.formula.text.split())
    for name, text in model.design.formula.options.items():
        yield f"{name} ~ {' '.join(text.strip().removeprefix('~').split())}"
    yield from data_lines(model.design)
    yield from response_lines(model)


def model_lines(fitted: Fitted) -> Iterator[str]:
    design, family, _, estimate = fitted
    yield from observed_lines(fitted)
    if design.groupings and not family.linear:
        points, shift = estimate.optimum.quadrature, estimate.optimum.shift
        size = f"{shift:.1f}" if shift < 5 else "several"
        why = f", since Laplace is off by {size} standard errors" * bool(shift)
        yield "Laplace approximation" if points == 1 else f"{points}-point adaptive quadrature{why}"
    if intervals := len(estimate.optimum.intervals):
        yield f"its determinant takes time in {intervals:,} intervals, unless solver is 'exact'"
    if probing := estimate.optimum.probing:
        yield (
            f"iterative solver with {probing.probes:,} probes: coefficients and variances are "
            f"within {error_bound(probing)} standard errors of the exact ones, and the "
            f"log-likelihood has a standard error of {estimate.factor.logdet_error / 2:.2f}"
        )


def error_bound(probing: Probing) -> str:
    return f"{math.ceil(100 * probing.error) / 100:.2f}" if probing.error < 5 else "several"


def response_lines(model: Observed) -> Iterator[str]:
    design, family = model.design, model.family
    values, weights, sizes, _, labels, categories, times = model.response
    if family.linear:
        return
    each = np.ones(values.size) if weights is None else weights
    if times is not None:
        yield event_line(times, weights)
    elif categories.size:
        counts = np.bincount(categories.searchsorted(values), each)
        yield " < ".join(f"{label} ({n:,.10g})" for label, n in zip(labels, counts, strict=True))
    elif labels:
        successes, failures = each @ values, each @ (1 - values)
        outcome = f"{design.formula.response} = {labels[1]}"
        yield f"success is {outcome} ({successes:,.10g}), against {labels[0]} ({failures:,.10g})"
    elif family.discrete and sizes is not None:
        yield f"{each * values @ sizes:,.0f} successes in {each @ sizes:,.0f} trials"


def event_line(times: Times, weights: Floats | None = None) -> str:
    def total(rows: Mask) -> int:
        return int(rows.sum() if weights is None else np.rint(weights @ rows))

    exact, right = times.exact, times.censored
    left = (times.lower == 0) & ~(exact | right)
    counts = {"censored": right, "left-censored": left, "in an interval": ~(exact | right | left)}
    noun = "event"
    if not (exact | right).all():
        noun, counts = "exact time", {"right-censored": counts.pop("censored")} | counts
    parts = [counted(total(exact), noun) + f" ({times.meaning})" * bool(times.meaning)]
    parts += [f"{total(rows):,} {name}" for name, rows in counts.items() if rows.any()]
    if times.entry is not None:
        parts.append(f"{total(times.entry > 0):,} entering late")
    return ", ".join(parts)


def data_lines(design: Design) -> Iterator[str]:
    """The rows used, the groups and how they relate."""
    total, used, _, dropped = design.tally
    rows = counted(used, "row")
    if dropped:
        causes = ", ".join(f"{reason} in {count:,}" for reason, count in dropped.items())
        rows += f" used, {total - used:,} left out ({causes})"
    rows += ", streamed" * isinstance(design, Streamed)
    yield rows + ("" if design.weights_name is None else f", weighted by {design.weights_name}")
    if design.series and all(design.series.name != own.name for own in design.groupings):
        yield f"{design.series.name}: {counted(len(design.series.subjects), 'level')}"
    yield from date_lines(design)
    if design.strata is not None:
        yield f"strata by {term_name(design.strata.variables)}: {len(design.strata):,}"
    for number, grouping in enumerate(design.groupings):
        related: dict[str, list[str]] = {}
        for outer in range(number + 1, len(design.groupings)):
            related.setdefault(relation(design, number, outer), []).append(
                design.groupings[outer].name
            )
        relations = "".join(f"; {how} {', '.join(names)}" for how, names in related.items())
        yield f"{grouping.name}: {counted(len(grouping.levels), 'level')}{relations}"


def date_lines(design: Design) -> Iterator[str]:
    """What the predictors that are dates or durations count."""
    names = design.formula.predictor_columns(True, False, design.sides)
    for name, origin in design.encoder.origins.items():
        if name in names and not design.is_factor(name):
            yield f"{name} counts days" + f" from {date_text(origin)}" * design.holds_dates(name)


def relation(design: Design, inner: int, outer: int) -> str:
    cells = design.crossings[inner, outer].first.size
    sizes = len(design.groupings[inner].levels), len(design.groupings[outer].levels)
    if cells == sizes[0]:
        return "the same groups as" if cells == sizes[1] else "nested in"
    return "crossed with" if cells == sizes[0] * sizes[1] else "partly crossed with"


def baselines(design: Design) -> list[str]:
    """The level that each fixed factor's coefficients are compared with."""
    parts = (part for term in design.fixed.terms for part in term.parts)
    found = (f"{p.variable} = {p.levels[0]}" for p in parts if p.levels and p.width < len(p.levels))
    return list(dict.fromkeys(found))


def scale_place(design: Design) -> str:
    """Where the one sigma or shape that a model quotes applies, if it is not everywhere."""
    if (columns := design.sides.get("dispersion")) is None:
        return ""
    if len(levels := level_columns(columns)) < 2:
        return " at the dispersion's baseline"
    others = ", with the dispersion's other columns at 0" * (columns.width > len(levels))
    return f" for {columns.names[levels[0]]}{others}"
