"""Build the Gaussian stand-in for the likelihood, which chooses the sampler's coordinates."""

from typing import NamedTuple, Self

import numpy as np

from ranef.algebra import rowwise, system
from ranef.algebra.blas import weighted_product
from ranef.algebra.dense import eigen, project
from ranef.algebra.layout import Layout
from ranef.algebra.pattern import Pattern, find_pattern
from ranef.families.evaluation import evaluate, routine
from ranef.families.family import Given
from ranef.posterior.distributions import STUDENT
from ranef.posterior.model import Model
from ranef.posterior.target import Guide, Room, Target, placed
from ranef.runtime.arrays import Floats

WORTH_EXACT = 2.5
"""How many times slower a gradient may be for keeping the links between grouping factors."""


class Structure(NamedTuple):
    """The model's layout, with the mean's coefficients as the one level of a last factor."""

    layout: Layout
    pattern: Pattern

    @classmethod
    def of(cls, model: Model, linked: bool) -> Self:
        groups, last = model.layout.groups, len(model.layout.groups)
        pairs = model.layout.pairs.items() if linked else ()
        cells = {(a, b): (own.first_levels, own.second_levels) for (a, b), own in pairs if a != b}
        sizes = [(group.levels, group.width) for group in groups]
        if model.width:
            sizes.append((1, model.width))
            for a, group in enumerate(groups):
                cells[a, last] = (
                    np.arange(group.levels, dtype=np.int32),
                    np.zeros(group.levels, np.int32),
                )
        layout = Layout([levels for levels, _ in sizes], [width for _, width in sizes], cells)
        return cls(layout, find_pattern(layout))

    @property
    def cost(self) -> float:
        """About the nanoseconds of a factorisation. A count, so that choices do not vary by run."""
        pattern = self.pattern
        products = int(
            pattern.row_stops.sum(dtype=np.int64) - pattern.row_places.sum(dtype=np.int64)
        )
        dense = pattern.tail**2 * (pattern.tail / 3 + pattern.heavy.size)
        return 20.0 * pattern.order.size + 1.5 * pattern.length + 0.6 * products + dense / 40


class Structures(NamedTuple):
    exact: Structure
    used: Structure
    """By NUTS."""
    gradient_cost: float

    @classmethod
    def of(cls, model: Model) -> Self:
        density, exact = model.density, Structure.of(model, True)
        per_row = 3 * len(density.spans) + len(density.incidence.z) + 0.3 * len(density.columns)
        rows = 2000 + density.offset.size * per_row
        apart = Structure.of(model, False) if len(model.layout.groups) > 1 else exact
        used = apart if rows + 4 * exact.cost > WORTH_EXACT * (rows + 4 * apart.cost) else exact
        return cls(exact, used, rows + 4 * used.cost)


def exact_guide(model: Model, structure: Structure, free: Floats) -> Guide:
    """Match the rows' mean slope and curvature over some draws: rows of x and other coefficients."""
    density, incidence = model.density, model.density.incidence
    eta, slope, weights = _linearise(model, free)
    x, pull = density.columns[: model.width], slope + weights * (eta - density.offset)
    layout, entries = structure.layout, np.empty(structure.layout.entry_count)
    zz, zx = (
        rowwise.weighted_entries(incidence, 1.0, weights),
        rowwise.weighted_totals(incidence, weights, x),
    )
    for (a, b), pair in layout.pairs.items():
        if (a, b) in model.layout.pairs:
            entries[pair.entries] = zz[model.layout.pairs[a, b].entries]
        else:
            entries[pair.entries] = (
                weighted_product(x, weights, x) if a == b else zx[pair.first.effects]
            ).ravel()
    pulls = rowwise.weighted_totals(incidence, pull, np.ones((1, pull.size)))
    score, middle = np.r_[pulls[:, 0], project(x, pull)], free[:, incidence.size :].mean(0)
    precision, prior_score = _normal_prior(model, middle)
    prior_score = np.r_[np.zeros(incidence.size), prior_score]
    tilt = _tilt(model, eta, middle)
    return Guide(
        layout.tables.groups,
        structure.pattern,
        entries,
        score,
        precision,
        prior_score,
        tilt,
        _within(layout),
    )


def predictors_at(model: Model, free: Floats) -> Floats:
    """For x followed by the other free coefficients."""
    density, effects = model.density, model.density.incidence.size
    out = np.array(
        [
            free[effects + start :][:count] @ density.columns[first:][:count]
            for first, start, count in density.spans
        ]
    )
    out[0] += density.offset
    rowwise.add_effects(density.incidence, free[:effects, None].copy(), out[0])
    return out


def _linearise(model: Model, free: Floats) -> Floats:
    """Each row's mean eta, slope and curvature. A row that bends the wrong way counts as flat."""
    specification, count = model.specification, len(model.density.spans)
    suited = specification.family.suited(specification.response)
    density = model.density.rowwise._replace(routine=routine(suited, 3))
    terms, totals = np.empty((2 + count, density.weights.size)), np.zeros((3, density.weights.size))
    for draw in free:
        predictors = predictors_at(model, draw)
        evaluate(density, predictors, terms)
        totals += predictors[0], terms[1], -terms[-1]
    totals[2] = totals[2].clip(0)
    return totals / len(free)


def _normal_prior(model: Model, coefficients: Floats) -> tuple[Floats, Floats]:
    """Its precision and score. A Student's precision is the one that it implies at this value."""
    density = model.density
    used = density.priors[:, 0] == STUDENT
    (_, df, centre, scale), rows = density.priors[used].T, density.to_priors[used]
    ratios, own = (
        (rows @ np.r_[coefficients, 1] - centre) / scale,
        rows[:, : model.width] / scale[:, None],
    )
    weights = (1 + 1 / df) / (1 + (1 + ratios**2) / df)
    return own.T * weights @ own, own.T @ (weights * (own @ coefficients[: model.width] - ratios))


def _tilt(model: Model, eta: Floats, coefficients: Floats) -> Floats:
    """How the logarithm of the rows' information follows the dispersion's coefficients."""
    family = model.specification.family
    if family.scale_name is None:
        return np.zeros(1)
    first, start, count = model.density.spans[1]
    columns, own = model.density.columns[first : first + count], coefficients[start : start + count]
    given = Given(eta, dispersion=own @ columns)
    rises = np.log(
        family.information(given._replace(dispersion=given.dispersion + 1))
        / family.information(given)
    )
    slopes = np.nan_to_num(rises).clip(-2, 2).mean() * columns.mean(1)
    return np.r_[-slopes @ own, slopes]


def used_target(exact: Target, structures: Structures, theta: Floats) -> Target:
    """The target for NUTS, which may do without the links between grouping factors.

    Each factor then sees the rows less the other factors' fitted parts, as in backfitting. At this
    theta, x keeps its mean, the coefficients their covariance, and the effects their regression on
    the coefficients.
    """
    if structures.used is structures.exact:
        return exact
    guide, room, layout = exact.guide, Room.of(exact), structures.used.layout
    size, width = guide.score.size, len(guide.prior_precision)
    mean = placed(exact, np.r_[np.zeros(size), theta][None], room)[0][0, :size]
    covariance = np.eye(size, width, width - size)
    system.solve(guide.pattern, room.factor, covariance)
    marginal = np.linalg.inv(covariance[size - width :])
    regression = -covariance @ marginal
    kappa = np.exp(guide.tilt @ np.r_[1, theta[exact.covariances.size :][: guide.tilt.size - 1]])

    entries, score = np.empty(layout.entry_count), np.empty(size)
    entries[: guide.within] = guide.entries[: guide.within]
    corner, least, last = (marginal - guide.prior_precision) / kappa, 0.0, len(layout.groups) - 1
    coupling = np.zeros((size, width))
    for a, group in enumerate(layout.groups[: last + 1 - bool(width)]):
        blocks = layout.pairs[a, a].blocks(entries).transpose(1, 0, 2)
        both = np.c_[regression, mean][group.effects].reshape(group.width, group.levels, -1)
        pulled = (blocks + room.roots[3, group.columns, group.columns] / kappa) @ both.transpose(
            1, 0, 2
        )
        own = pulled[..., :-1]
        least = least + (own.mT @ np.linalg.pinv(blocks, 1e-10, hermitian=True) @ own).sum(0)
        pulled = pulled.transpose(1, 0, 2).reshape(-1, width + 1)
        coupling[group.effects], score[group.effects] = pulled[:, :-1], pulled[:, -1]
        if width:
            entries[layout.pairs[a, last].entries] = coupling[group.effects].ravel()
    if width:
        # A stays positive semi-definite, so that Q has a factor whatever theta is.
        values, vectors = eigen(corner + regression.T @ coupling - least)
        corner = least + vectors * values.clip(0) @ vectors.T
        entries[layout.pairs[last, last].entries] = corner.ravel()
        beta = mean[-width:]
        score += coupling @ beta
        prior = guide.prior_precision @ beta - guide.prior_score[-width:]
        score[-width:] = coupling.T @ mean + corner @ beta + prior / kappa
    return exact._replace(
        guide=guide._replace(pattern=structures.used.pattern, entries=entries, score=score)
    )


def _within(layout: Layout) -> int:
    return sum(group.levels * group.width**2 for group in layout.groups)
