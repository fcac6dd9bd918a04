"""Estimate how well a posterior predicts rows that it has not seen."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ranef.errors import RanefError, counted, listing, warn
from ranef.families.evaluation import Pointwise
from ranef.inference.bayes.integration import fresh_densities, integrated_densities
from ranef.inference.bayes.predictors import Predictors, each_of
from ranef.inference.bayes.psis import FEWEST_DRAWS, leave_one_out, log_mean
from ranef.posterior.draws import PRIOR, Sampled
from ranef.posterior.model import Model, Specification, build_model
from ranef.posterior.sampling import sample_posterior
from ranef.runtime.arrays import Floats, Integers, Mask
from ranef.runtime.cluster import in_pieces, on_cluster
from ranef.runtime.progress import Progress

INTEGRATE_K, REFIT_K = 0.5, 0.7
"""With under 2,200 draws, the second falls to what they can bear (Vehtari and others 2024)."""
REFITS = 20


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """From `Posterior.loo` or `Posterior.kfold`. The arrays have an item for each row used."""

    pointwise: Floats
    """The log density of each row, under a posterior that has not seen it."""
    p_loo: float
    """How much better the fitted rows are predicted: the effective number of parameters."""
    pareto_k: Floats
    """After any integration, and 0 where the model was refitted."""
    description: str
    _observed: Specification = field(repr=False)
    _units: Integers = field(repr=False)
    """Which rows were left out as one group."""
    _folds: Integers = field(repr=False)
    _failures: int
    """The refits that did not converge."""

    @property
    def elpd(self) -> float:
        """The expected log predictive density. Higher is better."""
        return float(self.pointwise.sum())

    @property
    def se(self) -> float:
        return self._error(self.pointwise)

    def _error(self, values: Floats) -> float:
        """Of their sum."""
        totals = np.bincount(self._units, values - values.mean())
        return math.sqrt(totals @ totals * totals.size / max(totals.size - 1, 1))

    def __repr__(self) -> str:
        return (
            f"elpd {self.elpd:.1f} (se {self.se:.1f}), p_loo {self.p_loo:.1f}; {self.description}"
        )


def loo(sampled: Sampled, refits: int) -> CrossValidation:
    check_usable(sampled)
    _, family, response, *_ = specification = sampled.specification
    predictors, pointwise = Predictors.of_fitted(sampled), Pointwise(family, response)
    inside, elpd, k = out = np.empty((3, response.values.size))

    def work(block: slice) -> None:
        densities = pointwise.at(block, predictors.at(block))[0]
        out[:, block] = log_mean(densities), *leave_one_out(densities)

    predictors.each_block("Leaving out", work)
    high, curved = np.flatnonzero(k > INTEGRATE_K), Pointwise(family, response, order=3)
    integrated = np.zeros(k.size, bool)

    def integrate(number: int) -> None:
        if (densities := integrated_densities(predictors, curved, row := high[number])) is not None:
            out[1:, row], integrated[row] = np.ravel(leave_one_out(densities[None])), True

    each_of("Integrating", integrate, high.size)
    rows, limit = np.arange(k.size), min(REFIT_K, 1 - 1 / math.log10(predictors.count))
    worst = np.argsort(-k, kind="stable")[: min(refits, np.sum(k > limit))]
    exact, failures = _refitted(sampled, [rows == row for row in worst])
    elpd[worst], k[worst], integrated[worst] = exact[worst], 0.0, False
    counts = {"with group effects integrated out": integrated.sum(), "refitted": worst.size}
    details = "".join(f", {count:,} {how}" for how, count in counts.items() if count)
    description = f"{counted(k.size, 'row')} left out in turn{details}"
    return CrossValidation(
        elpd, float(np.sum(inside - elpd)), k, description, specification, rows, rows, failures
    )


def kfold(sampled: Sampled, count: int, by: Any, random: np.random.Generator) -> CrossValidation:
    check_usable(sampled)
    if not isinstance(count, Integral) or count < 2:
        raise RanefError(f"folds cannot be {count!r}. Use a whole number, 2 or more.")
    units = _units(sampled.specification, by)
    folds = (random.permutation(units.max() + 1) % min(count, units.size))[units]
    masks = [folds == fold for fold in range(folds.max() + 1)]
    if by is not None:
        _check_estimable(sampled.specification, masks)
    (elpd, failures), inside = _refitted(sampled, masks), _fitted_densities(sampled)
    description = (
        f"{len(masks):,} folds of {counted(units.max() + 1, 'row' if by is None else 'group')}"
    )
    found = elpd, float(np.sum(inside - elpd)), np.zeros(units.size), description
    return CrossValidation(*found, sampled.specification, units, folds, failures)


def warn_if_rough(score: CrossValidation) -> None:
    if (left := score.pareto_k > REFIT_K).any():
        warn(
            f"Pareto k is above {REFIT_K} in {score._observed.design.rows.frame.place(left)}, "
            "so elpd is probably too high. Use loo() with more refits, or kfold()."
        )
    if score._failures:
        warn(
            f"{counted(score._failures, 'refit')} did not converge, so elpd is rough. "
            "Sample more draws."
        )


def check_usable(sampled: Sampled) -> None:
    if sampled.draws.method == PRIOR:
        raise RanefError("These draws are from the prior alone. Sample without prior_only.")
    if sampled.draws.settings.total < FEWEST_DRAWS:
        raise RanefError(f"This needs at least {FEWEST_DRAWS} draws. Sample more.")


def _units(specification: Specification, by: Any) -> Integers:
    """Numbered as they first appear, so that models which share the rows share the folds."""
    design = specification.design
    frame, groupings = design.rows.frame, {own.name: own.levels.codes for own in design.groupings}
    if by is None:
        return np.arange(frame.length)
    if isinstance(by, str) and by not in groupings:
        known = f"{listing(list(groupings), last='or')}, or " if groupings else ""
        raise RanefError(
            f"The model has no grouping {by!r}. Give {known}the column itself, "
            f"as in by=data[{by!r}]."
        )
    labels = groupings[by] if isinstance(by, str) else np.asarray(by)
    if not isinstance(by, str):
        if labels.shape != frame.used.shape:
            raise RanefError(
                f"by must have a label for each of the table's {frame.used.size:,} rows."
            )
        labels = labels[frame.used]
    units = pd.factorize(labels)[0]
    if (missing := units < 0).any():
        raise RanefError(f"by is missing in {frame.place(missing)}. Give every row a group.")
    if not units.any():
        raise RanefError("by has only one group, so there would be nothing left to fit.")
    return units


def _check_estimable(specification: Specification, masks: list[Mask]) -> None:
    design, density = specification.design, build_model(specification).density
    x = density.columns[: density.spans[0, 2]]
    for rows in masks:
        if np.linalg.eigvalsh(x[:, rows] @ x[:, rows].T).max(initial=0) > rows.size * (1 - 1e-9):
            raise RanefError(
                f"Without {design.rows.frame.place(rows)}, a coefficient has no data, as when the "
                "groups are a fixed factor. Such a model cannot predict a new group: use a group "
                "term."
            )


def _refitted(sampled: Sampled, masks: list[Mask]) -> tuple[Floats, int]:
    """The log predictive densities of each set of rows, under the posterior without that set.

    Also counts the refits that did not converge.
    """

    def refit(model: Model, rows: Mask, progress: Progress) -> tuple[Floats, bool]:
        other = sample_posterior(model.without(rows), sampled.draws.settings, progress)
        return _held_out(sampled, other, rows), other.converged

    def afar(rows: Mask) -> Iterator[list[tuple[Floats, bool]]]:
        """A model holds addresses of compiled code, so each process builds its own."""
        yield [refit(build_model(sampled.specification), rows, Progress("Refitting"))]

    found = (
        [own for (own,) in in_pieces("Refitting", afar, masks, len(masks))] if on_cluster() else []
    )
    if masks and not found:  # here, each refit has all the threads for its chains
        with Progress("Refitting") as progress:
            model = build_model(sampled.specification)
            for number, rows in enumerate(masks):
                progress.prefix = f"Refit {number + 1} of {len(masks)}. "
                found.append(refit(model, rows, progress))
    out = np.zeros(sampled.specification.design.rows.length)
    for rows, (densities, _) in zip(masks, found, strict=True):
        out[rows] = densities
    return out, sum(not converged for _, converged in found)


def _held_out(whole: Sampled, other: Sampled, chosen: Mask) -> Floats:
    """A level that has lost all its rows is a new group, whose effects are integrated out."""
    design, family, response, *_ = specification = other.specification
    fresh = np.zeros((design.group_width, chosen.size), bool)
    for group, codes in zip(specification.products.layout.groups, design.rows.codes, strict=True):
        empty = np.bincount(codes, ~chosen) == 0
        fresh[group.columns] = empty[codes]
        other.draws.effects[group.effects][np.tile(empty, group.width)] = 0.0
    predictors = Predictors.of_fitted(other)
    before = Predictors.of_fitted(whole)
    rows = np.flatnonzero(chosen)
    pointwise, out = Pointwise(family, response, order=3), np.empty(rows.size)
    blocks = [block for block in predictors.blocks() if block.start < rows.size]

    def work(number: int) -> None:
        given = predictors.at(own := rows[blocks[number]])
        if fresh[:, own].any():
            variance, near = predictors.between(own, fresh[:, own]), before.at(own).eta.mean(1)
            out[blocks[number]] = log_mean(fresh_densities(pointwise, own, given, variance, near))
        else:
            out[blocks[number]] = log_mean(pointwise.at(own, given)[0])

    each_of("Predicting", work, len(blocks))
    return out


def _fitted_densities(sampled: Sampled) -> Floats:
    predictors, (_, family, response, *_) = Predictors.of_fitted(sampled), sampled.specification
    pointwise, out = Pointwise(family, response), np.empty(response.values.size)

    def work(block: slice) -> None:
        out[block] = log_mean(pointwise.at(block, predictors.at(block))[0])

    predictors.each_block("Predicting", work)
    return out
