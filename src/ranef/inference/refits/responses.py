"""New responses from a fit, in the form that a refit takes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from ranef.design.subset import with_rows
from ranef.errors import RanefError
from ranef.families.family import Response, Times
from ranef.families.lifetime import Lifetime
from ranef.inference.simulate import Simulator
from ranef.likelihood.estimate import Fitted
from ranef.likelihood.fitting import fit_model
from ranef.likelihood.products import group_layout
from ranef.runtime.arrays import Floats
from ranef.runtime.cluster import in_pieces
from ranef.runtime.memory import require_memory
from ranef.runtime.threads import WORTH_THREADS

Batch = list[Response]
SHORT_BATCH = 10


def unfolded(fitted: Fitted) -> Fitted:
    """A row that its weight counts several times becomes that many, each with its own draw."""
    design, family, response, estimate = fitted
    if (weights := response.weights) is None:
        return fitted
    if (weights != np.rint(weights)).any():
        raise RanefError(
            f"This needs new data from the model, so the weights in {design.weights_name!r} must "
            "be whole numbers of rows. Use profile intervals and the usual tests."
        )
    require_memory(60.0 * weights.sum(), f"{weights.sum():,.0f} rows", "Use profile intervals.")
    rows = np.arange(weights.size).repeat(weights.astype(np.int64))
    design = with_rows(design, rows)
    design = replace(design, rows=replace(design.rows, weights=None))
    estimate = replace(estimate, layout=group_layout(design))
    return Fitted(design, family, response.take(rows)._replace(weights=None), estimate)


class Source:
    def __init__(self, fitted: Fitted, together: bool = False) -> None:
        """`fitted` is unfolded. A batch is long only if its responses are fitted `together`."""
        self._fitted, times = fitted, fitted.response.times
        if times is not None and (
            fitted.family.free_baseline or not (times.exact | times.censored).all()
        ):
            raise RanefError(
                "This needs new data from the model, which a Cox model cannot give, nor one whose "
                "times lie in intervals. Use profile intervals and the usual tests."
            )
        self._simulator = Simulator(fitted)
        self._batch = self._simulator.batch if together else min(self._simulator.batch, SHORT_BATCH)
        design = fitted.design
        cells = design.length * (design.fixed.width + design.group_width)
        self._threaded = together or cells >= WORTH_THREADS

    def each_batch(
        self, task: str, count: int, seed: int, work: Callable[[Batch], Iterator[Floats]]
    ) -> Floats:
        """The rows that `work` yields, one for each response. A batch has its own random stream."""
        size = max(self._batch, count // 1000)

        def job(first: int) -> Iterator[Floats]:
            return work(self._draw(np.random.default_rng([seed, first]), min(size, count - first)))

        return np.concatenate(in_pieces(task, job, range(0, count, size), count, self._threaded))

    def _draw(self, random: np.random.Generator, count: int) -> Batch:
        _, family, response, _ = self._fitted
        if not isinstance(family, Lifetime):
            return [Response(own, *response[1:]) for own in self._simulator.draw(random, count)]
        given, times = self._simulator.given(random, count), response.lifetimes
        gone = 0.0 if times.entry is None else family.cdf(times.entry, given)
        drawn = family.quantile(
            gone + (1 - gone) * random.uniform(1e-300, 1, given.eta.shape), given
        )
        ends = _censoring_times(times, random, count)
        pairs = zip(np.minimum(drawn, ends), np.where(drawn <= ends, drawn, np.inf), strict=True)
        return [
            response._replace(values=lower, times=Times(times.entry, lower, upper))
            for lower, upper in pairs
        ]


def _censoring_times(times: Times, random: np.random.Generator, count: int) -> Floats:
    """A censored row keeps its own. The others get a later one, by Kaplan-Meier for censoring."""
    moments, counts = np.unique(times.lower[times.censored], return_counts=True)
    at_risk = (
        times.lower.size
        - np.sort(times.lower[~times.censored]).searchsorted(moments, "right")
        - (counts.cumsum() - counts)
    )
    if times.entry is not None:
        at_risk -= times.entry.size - np.sort(times.entry).searchsorted(moments)
    hazard = np.cumsum(-np.log(np.maximum(1 - counts / at_risk, 1e-300)))
    passed = np.r_[0, hazard][moments.searchsorted(times.lower)]
    drawn = np.r_[moments, np.inf][
        hazard.searchsorted(passed + random.standard_exponential((count, passed.size)))
    ]
    return np.where(times.censored, times.lower, drawn)


def refit(fitted: Fitted, response: Response) -> Fitted | None:
    """By the same method. None if this response has no such fit."""
    design, family, _, estimate = fitted
    seen = response.values if response.times is None else response.times.upper
    if seen.min() == seen.max():
        return None
    if family.ordered:
        used = np.isin(response.categories, seen)
        labels = tuple(compress(response.labels, used))
        response = response._replace(labels=labels, categories=response.categories[used])
    try:
        found = fit_model(
            design,
            family,
            response,
            estimate.method,
            estimate.optimum.quadrature,
            estimate.refit_solver,
        )
    except RanefError, np.linalg.LinAlgError:
        return None
    return found if found.estimate.optimum.converged else None
