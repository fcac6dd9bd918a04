"""A posterior's parameters as tables, with the columns that a fit's have."""

from collections.abc import Iterator, Mapping
from itertools import compress

import numpy as np
import pandas as pd

from ranef.errors import listing
from ranef.families import names
from ranef.families.lifetime import Lifetime
from ranef.inference import effects
from ranef.inference.bayes.summaries import Interval, steady_means, warn_of_medians
from ranef.inference.coefficients import Scale, scale_name
from ranef.likelihood.estimate import baseline_columns
from ranef.posterior.diagnostics import diagnose
from ranef.posterior.draws import Sampled
from ranef.runtime.arrays import Floats, Integers

LIMITS = ["conf_low", "conf_high"]


def effect_names(sampled: Sampled) -> dict[str, int]:
    """Each group effect's name and its row in the draws."""
    return {
        f"{group}[{label}]: {term}": row
        for group, term, labels, rows in effect_rows(sampled)
        for label, row in zip(labels, rows.tolist(), strict=True)
    }


def effect_rows(sampled: Sampled) -> Iterator[tuple[str, str, list[str], Integers]]:
    """For each group column: its grouping, its term, and its levels in order, with their rows."""
    specification = sampled.specification
    for grouping, group in zip(
        specification.design.groupings, specification.products.layout.groups, strict=True
    ):
        order, labels = grouping.levels.listed
        for number, term in enumerate(grouping.names):
            yield grouping.name, term, labels, group.effects.start + number * group.levels + order


def parameter_table(sampled: Sampled, groups: bool, interval: Interval) -> pd.DataFrame:
    labels, draws = list(sampled.population), sampled.draws
    numbers = np.vstack(
        [interval.summary(_stacked(sampled, sampled.population)), *sampled.diagnostics]
    )
    if groups:
        rows = effect_names(sampled)
        more = np.vstack(
            [interval.summary(draws.effects), *diagnose(draws.by_chain(draws.effects))]
        )
        labels, numbers = [*labels, *rows], np.hstack([numbers, more[:, list(rows.values())]])
    table = _table(
        {"name": labels}, ["mean", "sd", *LIMITS, "rhat", "ess_bulk", "ess_tail", "mcse"], numbers
    )
    return table[["name", "mean", "sd", *LIMITS, "mcse", "ess_bulk", "ess_tail", "rhat"]]


def coefficient_draws(sampled: Sampled, scale: Scale = "link") -> dict[str, Floats]:
    scale_name(sampled.specification, scale)
    found = {name: values for own in sampled.terms.values() for name, values in own.items()}
    if scale.startswith("hazard") and isinstance(sampled.specification.family, Lifetime):
        found = {name: -sampled.population.get("shape", 1.0) * own for name, own in found.items()}
    with np.errstate(over="ignore"):
        return (
            {name: np.exp(own) for name, own in found.items()} if scale.endswith("ratio") else found
        )


def coefficient_table(sampled: Sampled, interval: Interval, scale: Scale) -> pd.DataFrame:
    found = coefficient_draws(sampled, scale)
    values = _stacked(sampled, found)
    checks = diagnose(sampled.draws.by_chain(values)) if scale != "link" else sampled.diagnostics
    mean, sd, low, high = interval.summary(values)
    if scale.endswith("ratio"):
        mean, wild = steady_means(values)
        warn_of_medians(listing(list(compress(found, wild))), wild)
    numbers = np.array([mean, sd, *(own[: len(found)] for own in checks[:3]), low, high])
    columns = ["estimate", "std_error", "rhat", "ess_bulk", "ess_tail", *LIMITS]
    return _table({"term": list(found)}, columns, numbers)


def covariance_table(sampled: Sampled) -> pd.DataFrame:
    found = coefficient_draws(sampled)
    return pd.DataFrame(found).cov(ddof=int(sampled.draws.settings.total > 1))


def baseline_scale(sampled: Sampled) -> Floats | None:
    """sigma or shape where the dispersion's covariates are zero and its factors at baseline."""
    if "dispersion" not in sampled.coefficients:
        return None
    columns = baseline_columns(sampled.specification.design)
    return np.asarray(np.exp(sampled.coefficients["dispersion"][columns].sum(0)))


def variance_table(sampled: Sampled, interval: Interval) -> pd.DataFrame:
    design, family, *_ = sampled.specification
    keys = [(block.group, term) for block in names.blocks(design) for term in block.terms]
    sds, sigma = sampled.sds, baseline_scale(sampled)
    if family.scale_name == "sigma" and sigma is not None:
        keys, sds = [*keys, ("Residual", "")], np.vstack([sds, sigma])
    mean, _, low, high = interval.summary(sds)
    labels = {"group": [group for group, _ in keys], "term": [term for _, term in keys]}
    return _table(
        labels, ["variance", "sd", *LIMITS], np.array([np.square(sds).mean(1), mean, low, high])
    )


def correlation_table(sampled: Sampled, interval: Interval) -> pd.DataFrame:
    keys, found = [], {}
    for block in names.blocks(sampled.specification.design):
        for name, columns in block.cors.items():
            keys.append((block.group, *(block.terms[column - block.start] for column in columns)))
            found[name] = sampled.population[name]
    labels = {name: [key[j] for key in keys] for j, name in enumerate(["group", "term", "other"])}
    return _table(
        labels, ["correlation", *LIMITS], interval.summary(_stacked(sampled, found))[[0, 2, 3]]
    )


def effect_table(sampled: Sampled, total: bool, interval: Interval) -> pd.DataFrame:
    design, tables = sampled.specification.design, []
    shared = np.zeros((design.group_width, 1))
    if total and design.groupings:
        parts = np.vstack([effects.shared_part(design, grouping) for grouping in design.groupings])
        shared = parts @ sampled.coefficients["mean"]
    for (group, term, labels, rows), own in zip(effect_rows(sampled), shared, strict=True):
        keys = {"group": [group] * len(labels), "level": labels, "term": [term] * len(labels)}
        tables.append(
            _table(keys, effects.COLUMNS[3:], interval.summary(sampled.draws.effects[rows] + own))
        )
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=effects.COLUMNS)


def _stacked(sampled: Sampled, found: Mapping[str, Floats]) -> Floats:
    return np.array(list(found.values())).reshape(-1, sampled.draws.settings.total)


def _table(labels: Mapping[str, list[str]], columns: list[str], numbers: Floats) -> pd.DataFrame:
    texts = {name: pd.array(own, dtype="str") for name, own in labels.items()}
    return pd.DataFrame({**texts, **dict(zip(columns, numbers, strict=True))})
