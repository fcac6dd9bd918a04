"""Predictions and survival curves, computed for each draw."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ranef.families.family import Family, Given
from ranef.families.lifetime import Lifetime
from ranef.families.ordinal import Ordinal
from ranef.inference.bayes.predictors import Predictors
from ranef.inference.bayes.summaries import Interval, steady_means, warn_of_medians
from ranef.inference.mixtures import averaged, averaged_mean, lifted
from ranef.inference.predict import long_table, prediction_frame
from ranef.inference.propagation import Quantity
from ranef.inference.rows import Groups, Request, request_for, requested_rows, warn_of_inestimable
from ranef.inference.simulate import as_responses, room_for
from ranef.inference.survival import quantities
from ranef.inference.survival.curves import read_moments
from ranef.posterior.draws import Sampled
from ranef.runtime.arrays import Floats
from ranef.runtime.memory import require_memory


def prediction_table(
    sampled: Sampled, new: Any, kind: str, groups: Groups, interval: Interval
) -> pd.DataFrame:
    """A new observation's estimate is its expected value, which has less noise than its draws.

    So is an unseen level's under a log link, where a few of its draws would decide their mean.
    """
    _, family, response, *_ = specification = sampled.specification
    request, width = request_for(specification, kind, groups), _width(sampled, kind)
    quantity = partial(_quantity, family, kind)
    exponential = family.link.name == "log" and kind in ("mean", "observation", "scale")

    def compute(predictors: Predictors, block: slice) -> Floats:
        values = _values(predictors, block, request, quantity)[:width]
        drawn = (
            observations(predictors, block, request.groups)[None] if request.observation else values
        )
        smoother = None
        if exponential and (unseen := predictors.unseen(block)).any():
            given = predictors.at(block, fresh=False)
            smoother = quantity(given, predictors.between(block, unseen))
        return np.array(
            [
                *steady_means(values, smoother),
                *interval.limits(drawn, family.discrete and request.observation),
            ]
        )

    out = _estimates(_over_rows(sampled, new, request, compute, (4, width)))
    return prediction_frame(out, kind, response.labels)


def prediction_draws(sampled: Sampled, new: Any, kind: str, groups: Groups) -> Floats:
    """Shape (draws, rows), with a last axis for the categories' probabilities."""
    specification, chances = sampled.specification, kind == "probability"
    request = request_for(specification, kind, groups)
    quantity = partial(_quantity, specification.family, kind)

    def compute(predictors: Predictors, block: slice) -> Floats:
        if request.observation:
            return observations(predictors, block, request.groups).T[:, None]
        values = _values(predictors, block, request, quantity)
        return np.moveaxis(values[1:] if chances else values[:1], -1, 0)

    width = len(specification.response.labels) if chances else 1
    out = _over_rows(sampled, new, request, compute, (sampled.draws.settings.total, width))
    return out.mT if chances else out[:, 0]


def curve_table(
    sampled: Sampled, kind: str, new: Any, times: Any, groups: Groups, interval: Interval
) -> pd.DataFrame:
    """`kind` names a function of `quantities`."""
    moments = read_moments(times, kind in ("hazard", "restricted_mean"))
    request = Request(groups, ["dispersion"])
    quantity = partial(
        _flattened, partial(getattr(quantities, kind), sampled.specification.family, moments)
    )

    def compute(predictors: Predictors, block: slice) -> Floats:
        values = _values(predictors, block, request, quantity)
        return np.array([*steady_means(values), *interval.limits(values)])

    out = _estimates(_over_rows(sampled, new, request, compute, (4, moments.size)))
    return long_table(out, "time", moments.tolist())


def observations(predictors: Predictors, block: slice, groups: Groups = True) -> Floats:
    """On the mean's scale. In the population, each comes from a fresh group of its own."""
    family, given = predictors.sampled.specification.family, predictors.at(block)
    random = predictors.noise(block, given)
    if groups == "average":
        given = given._replace(eta=random.normal(given.eta, np.sqrt(predictors.between(block))))
    return family.to_mean_scale(family.draw(random, given), given)


def simulate(
    sampled: Sampled, count: int, random: np.random.Generator, conditional: bool
) -> Floats:
    return as_responses(sampled.specification, simulated(sampled, count, random, conditional))


def simulated(
    sampled: Sampled, count: int, random: np.random.Generator, conditional: bool
) -> Floats:
    """Each simulation has a draw of its own, as far as they go."""
    specification, draws = sampled.specification, sampled.draws
    out = room_for(specification, count)
    chosen = np.resize(random.permutation(draws.settings.total), count)
    few = draws.mapped(lambda values: values[..., chosen])
    for group in () if conditional else specification.products.layout.groups:
        units = random.standard_normal((group.width, group.levels, count))
        fresh = np.einsum("abs,bjs->ajs", few.roots[group.columns, group.columns], units)
        few.effects[group.effects] = fresh.reshape(-1, count)
    few = replace(few, settings=few.settings._replace(seed=int(random.integers(2**63))))
    predictors = Predictors.of_fitted(Sampled(specification, few))

    def work(block: slice) -> None:
        out[:, block] = observations(predictors, block).T

    predictors.each_block("Simulating", work)
    return out


def _estimates(out: Floats) -> Floats:
    """Take out the second row, which flags the medians."""
    wild = (out[1] > 0).any(0)
    warn_of_medians(
        f"row {wild.argmax() + 1:,}" + f" and {wild.sum() - 1:,} more" * bool(wild.sum() > 1)
        if wild.size
        else "",
        wild,
    )
    return out[[0, 2, 3]]


def _width(sampled: Sampled, kind: str) -> int:
    _, family, response, *_ = sampled.specification
    return 1 + len(response.labels) * (family.ordered and kind in ("mean", "probability"))


def _values(predictors: Predictors, block: slice, request: Request, quantity: Quantity) -> Floats:
    return quantity(
        predictors.at(block), predictors.between(block) if request.groups == "average" else None
    )


def _quantity(family: Family, kind: str, given: Given, between: Floats | None) -> Floats:
    """Shape (width, rows, draws)."""
    if kind == "link":
        return given.eta[None]
    if kind == "scale":
        return np.exp(lifted(given, between))[None]
    if isinstance(family, Lifetime) and kind == "median":
        return _flattened(partial(quantities.median, family), given, between)
    if isinstance(family, Ordinal):
        chances = averaged(family.probabilities, given, between)
        return np.concatenate([np.tensordot(given.categories, chances, 1)[None], chances])
    return averaged_mean(family, given, between)[None]


def _flattened(quantity: Quantity, given: Given, between: Floats | None) -> Floats:
    """A survival model's quantity, with each pair of a row and a draw as a row."""
    shape = given.eta.shape
    flat = Given(given.eta.ravel(), dispersion=np.broadcast_to(given.dispersion, shape).ravel())
    return quantity(flat, None if between is None else between.ravel()).reshape(-1, *shape)


def _over_rows(
    sampled: Sampled,
    new: Any,
    request: Request,
    compute: Callable[[Predictors, slice], Floats],
    shape: tuple[int, int],
) -> Floats:
    """Shape (*shape, rows of the table), NaN where there is no answer."""
    rows, sizes = requested_rows(sampled.specification, new, request)
    count = shape[0] * shape[1]
    copies = 1.0 + (rows.length < rows.frame.used.size) + 2 * (shape[0] == 4)
    require_memory(
        copies * count * rows.frame.used.size,
        f"{count:,} values for each row",
        "Ask for fewer rows at a time.",
    )
    predictors = Predictors(sampled, rows, sizes, request.sides, request.groups is not False)
    out = np.empty((*shape, rows.length))

    def work(block: slice) -> None:
        out[..., block] = compute(predictors, block)

    predictors.each_block("Predicting", work, shape[1])
    if new is not None and not (estimable := predictors.estimable()).all():
        out[..., ~estimable] = np.nan
        warn_of_inestimable(rows, ~estimable)
    return rows.frame.spread(out)
