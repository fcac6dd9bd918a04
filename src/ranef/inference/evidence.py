"""What the checks of a model's assumptions look at, from a fit or a posterior."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from ranef.design.columns import EVERY_ROW
from ranef.design.groups import Levels
from ranef.design.subset import units, with_rows
from ranef.families.evaluation import Pointwise
from ranef.families.family import Family, Observed, Response
from ranef.inference import effects, residuals
from ranef.inference.bayes import checks, predict, tables
from ranef.inference.bayes.predictors import Predictors
from ranef.inference.predictor import fitted_given
from ranef.inference.refits.responses import refit
from ranef.inference.residuals import Overdispersion
from ranef.inference.subject import Subject
from ranef.inference.survival import diagnostics
from ranef.likelihood.estimate import Fitted
from ranef.posterior.draws import Sampled
from ranef.posterior.model import build_model
from ranef.posterior.sampling import sample_posterior
from ranef.runtime.arrays import Floats, Mask
from ranef.runtime.progress import Progress

SIMULATIONS = 200
MOST_PAIRS, FEWEST_DRAWS = 10**8, 250
"""Of a row and a draw. With more, the draws are thinned."""
MOST_ROWS = 300_000
"""That the refits for one grouping may have together, beyond the first three."""


class Influence(NamedTuple):
    level: str
    term: str
    shift: float
    """Of that coefficient without that level, in the standard errors that are left."""
    expected: float
    """About the largest shift that chance would give, for a level of its size."""


class Evidence(NamedTuple):
    model: Observed
    eta: Floats
    residuals: Floats | None
    """Independent and normal if the model is right."""
    effects: dict[tuple[str, str], Floats]
    """By group and term, each over its own sd."""
    influence: dict[str, Influence]
    overdispersion: Overdispersion | None
    zeros: Floats | None
    """The number in each of some simulations."""


def stream(purpose: str) -> np.random.Generator:
    """Fixed random numbers, unrelated to another purpose's and to those of any small seed."""
    return np.random.default_rng(zlib.crc32(purpose.encode()))


def from_fit(fitted: Fitted) -> Evidence:
    design, family, response, estimate = fitted
    given, random, normal = fitted_given(fitted, own=True), np.random.default_rng(0), None
    if family.free_baseline:
        scores = diagnostics.residuals(fitted, "martingale", random)
    else:
        scores = Pointwise(family, response, order=3).at(EVERY_ROW, given, 1)[1]
    single = _are_single(response)
    if family.linear:
        normal = residuals.residuals(fitted, "pearson")
        if own := estimate.correlation:
            normal = own.whiten((normal * own.sds())[None])[0]
    elif single and response.times is not None and not family.free_baseline:
        normal = diagnostics.residuals(fitted, "quantile", random)
    elif single and not (response.labels or family.free_baseline):
        normal = residuals.quantile_residuals(fitted, random, conditional=True)

    def without(rows: Mask) -> tuple[Floats, Floats] | None:
        kept = np.flatnonzero(~rows)
        other = refit(fitted._replace(design=with_rows(design, kept)), response.take(kept))
        if (
            other is None
            or not np.array_equal(other.estimate.fixed_basis.kept, estimate.fixed_basis.kept)
            or other.estimate.coefficients["mean"].infinite.any()
        ):
            return None
        return other.estimate.beta, np.linalg.norm(other.estimate.beta_root, axis=1)

    zeros = None
    if family.counts and single:
        chances = family.cdf(np.zeros_like(given.eta), given)
        counts = (
            np.count_nonzero(random.random(chances.size) < chances) for _ in range(SIMULATIONS)
        )
        zeros = np.fromiter(counts, float)
    influence = _influence(fitted, estimate.beta, estimate.beta_root, scores, without, 20)
    return Evidence(
        fitted,
        given.eta,
        normal,
        standard_effects(fitted),
        influence,
        residuals.overdispersion(fitted),
        zeros,
    )


def from_draws(subject: Subject) -> Evidence:
    """Rows count as often as their case weights say. Refits keep them folded, which is quicker."""
    folded, sampled = subject.result, subject.written_out
    assert isinstance(folded, Sampled)
    assert isinstance(sampled, Sampled)
    _, family, response, *_ = specification = sampled.specification
    step = min(
        response.values.size * sampled.draws.settings.total // MOST_PAIRS,
        sampled.draws.settings.total // FEWEST_DRAWS,
    )
    few = (
        replace(sampled, draws=sampled.draws.mapped(lambda own: own[..., ::step].copy()))
        if step > 1
        else sampled
    )
    predictors = Predictors.of_fitted(few)
    pointwise = Pointwise(family, response)
    random = np.random.default_rng(0)
    eta, scores, squares, spread = out = np.zeros((4, response.values.size))
    single = _are_single(response)
    rigid = single and family.discrete and family.scale_name is None and not response.labels

    def work(block: slice) -> None:
        given = predictors.at(block)
        out[:2, block] = given.eta.mean(1), pointwise.at(block, given, 1)[1].mean(1)
        if rigid:
            variance = family.variance(given).mean(1)
            squares[block] = (
                np.square(response.values[block, None] - family.mean(given)).mean(1) / variance
            )
            spread[block] = 2 + 1 / (variance * np.square(np.ravel(given.sizes)))

    predictors.each_block("Checking", work)
    model, beta = build_model(folded.specification), sampled.coefficients["mean"]
    # A shift matters from one sd up. So one short run will do, unless the draws needed thinning.
    brief, extend = sampled.draws.settings._replace(draws=250), sampled.draws.thinning > 1

    def without(rows: Mask) -> tuple[Floats, Floats]:
        if sampled is not folded:
            rows = np.bincount(subject.copies, rows) > 0
        with Progress("Refitting") as progress:
            other = sample_posterior(model.without(rows), brief, progress, extend)
        return other.coefficients["mean"].mean(1), other.coefficients["mean"].std(1)

    used = spread < 1 / residuals.LEAST_VARIANCE
    excess = (
        Overdispersion(
            float(squares[used].mean()),
            float((squares[used] - 1).sum() / spread[used].sum() ** 0.5),
        )
        if rigid and used.any()
        else None
    )
    zeros = (
        np.sum(predict.simulate(sampled, SIMULATIONS, random, True) == 0, 1) * 1.0
        if family.counts and single
        else None
    )
    root = (beta - beta.mean(1, keepdims=True))[:, :: max(beta.shape[1] // 500, 1)]
    return Evidence(
        specification,
        eta,
        checks.residuals(few, "quantile", random) if single and not response.labels else None,
        standard_effects(sampled),
        _influence(specification, beta.mean(1), root / root.shape[1] ** 0.5, scores, without, 3),
        excess,
        zeros,
    )


def _are_single(response: Response) -> bool:
    """Whole case weights are left only where they count too many rows to write out."""
    return response.weights is None or bool(np.any(response.weights % 1))


def standard_effects(result: Fitted | Sampled) -> dict[tuple[str, str], Floats]:
    """By group and term. They are standard normal if the model is right."""
    if isinstance(result, Sampled):
        found = {}
        for (group, term, _, rows), sd in zip(tables.effect_rows(result), result.sds, strict=True):
            ratios = result.draws.effects[rows] / sd
            found[group, term] = _standardised(
                ratios.mean(1), ratios.var(1), result.specification.family
            )
        return found
    table = effects.effect_table(result.design, result.estimate, False, 0.5)
    sds = np.linalg.norm(result.estimate.root, axis=1)
    return {
        (str(group), str(term)): _standardised(
            own["estimate"].to_numpy() / sd,
            np.square(own["std_error"].to_numpy() / sd),
            result.family,
        )
        for ((group, term), own), sd in zip(
            table.groupby(["group", "term"], sort=False), sds, strict=True
        )
        if sd
    }


def _standardised(means: Floats, variances: Floats, family: Family) -> Floats:
    """From those of effects over their sd. An estimate varies less, by what is still uncertain.

    Only a linear model's estimates are normal. In others a draw about each is (Waagepetersen 2006).
    """
    if not family.linear:
        return np.asarray(np.random.default_rng([0, 1]).normal(means, np.sqrt(variances)))
    informed = variances < 0.95
    return np.asarray(means[informed] / np.sqrt(1 - variances[informed]))


def _influence(
    model: Observed,
    beta: Floats,
    root: Floats,
    scores: Floats,
    without: Callable[[Mask], tuple[Floats, Floats] | None],
    most: int,
) -> dict[str, Influence]:
    """Refit without each of the levels whose rows pull hardest on the coefficients.

    An outlying level widens the errors itself, so its shift is set against those without it too,
    where chance follows a t distribution. `without` gives the coefficients and their errors.
    """
    design, found, errors = model.design, {}, np.linalg.norm(root, axis=1)
    pulls = root @ root.T @ design.fixed_matrix(design.rows, slice(0, design.rows.length))

    def strongest(levels: Levels) -> Iterator[Influence]:
        totals = np.array([np.bincount(levels.codes, own * scores) for own in pulls])
        sizes = np.max(np.abs(totals)[errors > 0] / errors[errors > 0, None], 0)
        order, labels = levels.listed
        for place in np.argsort(-sizes[order])[
            : min(most, max(MOST_ROWS // design.rows.length, 3))
        ]:
            if (other := without(rows := levels.codes == order[place])) is not None:
                leverage = np.square(pulls[:, rows]).sum(1) / (np.square(pulls).sum(1) + 1e-300)
                share = leverage.clip(rows.mean(), 0.99)
                tail = 0.025 / (len(levels) * np.count_nonzero(errors))
                left = np.where(other[1] > 0, other[1], np.inf)
                shifts = np.abs(other[0] - beta) / left
                expected = np.sqrt(share / (1 - share)) * np.minimum(
                    -special.ndtri(tail) * errors / left, -special.stdtrit(len(levels) - 2, tail)
                )
                j = np.argmax(shifts / np.maximum(expected, 1))
                yield Influence(labels[place], design.fixed.names[j], shifts[j], expected[j])

    for name, levels in units(design).items():
        if (
            len(levels) > 2
            and errors.any()
            and (
                own := max(
                    strongest(levels), key=lambda i: i.shift / max(i.expected, 1), default=None
                )
            )
        ):
            found[name] = own
    return found
