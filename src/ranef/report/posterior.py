"""The summary of a posterior, and what its reader must know."""

import math
from collections.abc import Iterator, Mapping
from itertools import compress, groupby

import numpy as np
import pandas as pd

from ranef.errors import counted, listing
from ranef.inference.bayes.summaries import EQUAL_TAILED, Interval
from ranef.inference.bayes.tables import coefficient_table, effect_names, parameter_table
from ranef.inference.coefficients import Scale
from ranef.posterior.distributions import Prior
from ranef.posterior.draws import (
    GIBBS,
    INTEGRATED,
    MAX_EFFECT_RHAT,
    MAX_RHAT,
    MIN_ESS,
    PRIOR,
    Sampled,
)
from ranef.posterior.sampling import FEWEST_TO_EXTEND, MOST_SATURATION
from ranef.report.description import model_name, observed_lines
from ranef.report.document import Document, Grid, Section
from ranef.report.notes import dropped_columns
from ranef.report.numbers import significant, to_precision
from ranef.report.summary import coefficient_section

CONFLICT = 5.0


def summarise(sampled: Sampled, interval: Interval, scale: Scale) -> Document:
    specification = sampled.specification
    source = "prior" if sampled.draws.method == PRIOR else "posterior"
    lines = [*observed_lines(specification), *run_lines(sampled)]
    sections = [Section(f"{model_name(specification)}, sampled from its {source}", lines=lines)]
    coefficients = coefficient_table(sampled, interval, scale)
    coefficients = coefficients.rename(
        columns={"term": "name", "estimate": "mean", "std_error": "sd"}
    )
    if len(coefficients):
        sections.append(
            coefficient_section(
                specification,
                "Fixed effects",
                parameter_grid(coefficients, "term", interval),
                scale,
            )
        )
    if len(others := parameter_table(sampled, False, interval).iloc[len(coefficients) :]):
        sections.append(Section("Variation", parameter_grid(others, "parameter", interval)))
    sections.append(prior_section(specification.priors.named))
    if notes := list(cautions(sampled)):
        sections.append(Section("Notes", lines=notes))
    return Document(sections)


def prior_section(priors: Mapping[str, Prior]) -> Section:
    centred = ["centred: for the parameter as it would be if every predictor had mean zero."]
    grid = Grid(["parameter", "prior"], list(_prior_rows(priors)), 2)
    return Section("Priors", grid, centred * any(prior.centred for prior in priors.values()))


def cautions(sampled: Sampled) -> Iterator[str]:
    """Each of these is also raised as a warning. A sound posterior has none."""
    specification, draws = sampled.specification, sampled.draws
    if draws.divergences:
        yield (
            f"{draws.divergences:,} of {draws.settings.total:,} draws diverged, so part of the "
            f"posterior may be missed. {_divergence_remedy(sampled)}"
        )
    if draws.method != PRIOR and not sampled.mixed:
        yield f"The chains have not converged: {_worst(sampled)}. {_mixing_remedy(sampled)}"
    yield from _conflicts(sampled)
    yield from dropped_columns(specification, specification.bases)
    if specification.tangled:
        yield (
            f"The data cannot tell apart the variances of {listing(specification.tangled)}, so the "
            "priors decide how they are shared. Remove a term that repeats another, or a slope "
            "that never varies within its group."
        )


def _conflicts(sampled: Sampled) -> Iterator[str]:
    """Only a normal prior pulls harder with distance."""
    for name, prior in sampled.specification.priors.named.items():
        if prior.name == "normal" and not prior.centred:
            mean = float(sampled.population[name].mean())
            if (distance := abs(mean - prior.values[0]) / prior.values[1]) > CONFLICT:
                yield (
                    f"The data disagree with the prior {prior} for {name!r}: its posterior mean, "
                    f"{significant(mean)}, lies {distance:.0f} prior sds away. Check the prior's "
                    "unit and origin, or widen it."
                )


def run_lines(sampled: Sampled) -> Iterator[str]:
    draws, (chains, length, _, seed) = sampled.draws, sampled.draws.settings
    size = f"{counted(chains, 'chain')} of {counted(length, 'draw')}, seed {seed}"
    if draws.method == PRIOR:
        yield f"{size}; the response only sets the scale of any default priors"
    elif draws.method == INTEGRATED:
        yield f"{size}; coefficients{' and group effects' * len(draws.effects[:1])} drawn exactly"
    else:
        thinned = f", keeping one move in {draws.thinning}" * (draws.thinning > 1)
        if draws.method == GIBBS:
            yield f"{size}; collapsed Gibbs{thinned}"
        else:
            yield f"{size}; NUTS{thinned}, {counted(draws.divergences, 'divergence')}"


def _prior_rows(priors: Mapping[str, Prior]) -> Iterator[list[str]]:
    """A long run of one prior is abridged."""
    for prior, run in groupby(priors, priors.__getitem__):
        if len(names := list(run)) > 4:
            names = [f"{names[0]} and the next {len(names) - 1:,}"]
        yield from ([name, str(prior)] for name in names)


def parameter_grid(table: pd.DataFrame, label: str, interval: Interval) -> Grid:
    rows = []
    columns = ["name", "mean", "sd", "conf_low", "conf_high", "rhat", "ess_bulk", "ess_tail"]
    for name, mean, sd, low, high, *checks in table[columns].itertuples(index=False):
        unit = min(sd, high - low) if math.isfinite(sd + high - low) else 0.0
        shown = [
            "-" if math.isnan(own) else f"{own:.{digits}f}"
            for own, digits in zip(checks, (2, 0, 0), strict=True)
        ]
        rows.append([name, *to_precision([mean, sd, low, high], unit), *shown])
    ends = [f"{50 + side * 50 * interval.level:g}%" for side in (-1, 1)]
    if interval.kind != EQUAL_TAILED:
        ends = [f"{100 * interval.level:g}% HDI", "to"]
    return Grid([label, "mean", "sd", *ends, "R-hat", "bulk ESS", "tail ESS"], rows, labels=1)


def _worst(sampled: Sampled) -> str:
    names, (rhat, bulk, tail, _) = list(sampled.population), sampled.diagnostics
    sizes = np.minimum(bulk, tail)
    if np.isnan(rhat + sizes).any():
        unknown = list(compress(names, np.isnan(rhat + sizes)))
        return f"there are too few different draws to judge {listing(unknown)}"
    findings = []
    if rhat.max(initial=0) > MAX_RHAT:
        findings.append(f"R-hat is {rhat.max():.3f} for {names[rhat.argmax()]!r}, above {MAX_RHAT}")
    if sizes.min(initial=np.inf) < MIN_ESS:
        findings.append(
            f"the effective sample size is {sizes.min():.0f} for {names[sizes.argmin()]!r}, "
            f"below {MIN_ESS}"
        )
    if findings:
        return ", and ".join(findings)
    name = next(
        name for name, row in effect_names(sampled).items() if row == sampled.effect_rhats.argmax()
    )
    return f"R-hat is {sampled.effect_rhats.max():.2f} for {name!r}, above {MAX_EFFECT_RHAT}"


def _divergence_remedy(sampled: Sampled) -> str:
    family = sampled.specification.family
    if family.limited:
        return (
            f"With the {family.link.name} link, that happens where a mean meets the edge of its "
            f"range. Use the {family.links[0]} link, which has no edge."
        )
    if sampled.draws.settings.total < FEWEST_TO_EXTEND:
        return f"With {FEWEST_TO_EXTEND:,} draws in all, the sampler tries shorter steps by itself."
    return "Use narrower priors for the sds, or fewer group terms."


def _mixing_remedy(sampled: Sampled) -> str:
    if sampled.draws.settings.total < FEWEST_TO_EXTEND:
        return f"Ask for more draws: {FEWEST_TO_EXTEND:,} or more in all."
    if sampled.draws.method == GIBBS:
        return (
            "The crossed factors are thinly linked, or share a slope that the fixed part lacks. "
            "Add any such slope to it, or ask for more draws."
        )
    if sampled.draws.saturation > MOST_SATURATION:
        return (
            "The posterior is long and narrow. Centre the predictors, use narrower priors, or "
            "drop terms that the data cannot tell apart."
        )
    return (
        "The posterior may have several peaks, as when a prior disagrees with the data, or very "
        "long tails. Check the priors' scales, centre the predictors, or use fewer terms."
    )
