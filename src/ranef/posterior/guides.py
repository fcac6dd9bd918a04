"""Build the Gaussian stand-in for the likelihood, which chooses the sampler's coordinates."""

import numpy as np

from ranef.algebra import levelwise, rowwise, system
from ranef.algebra.blas import weighted_product
from ranef.algebra.dense import cholesky, positive_power, project
from ranef.algebra.layout import Layout
from ranef.families.evaluation import evaluate, routine
from ranef.families.family import Given
from ranef.posterior.distributions import STUDENT
from ranef.posterior.model import Model
from ranef.posterior.structure import Structure, Structures
from ranef.posterior.target import Guide, Room, Target, placed
from ranef.runtime.arrays import Floats

FLAT = 1e-9
"""A share of a precision that stands for none, yet leaves a factor."""


def exact_guide(model: Model, structure: Structure, free: Floats) -> Guide:
    """Match the rows' mean slope and curvature over some draws of x and other coefficients."""
    density, incidence = model.density, model.density.incidence
    eta, slope, weights = _linearise(model, free)
    x, pull = density.columns[: model.width], slope + weights * (eta - density.offset)
    layout, entries = structure.layout, np.empty(structure.layout.entry_count)
    zz = rowwise.weighted_entries(incidence, 1.0, weights)
    zx = rowwise.weighted_totals(incidence, weights, x)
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


def find_knees(layout: Layout, guide: Guide, typical: Floats) -> Floats:
    """For each group column, the sd that one level's rows can just detect."""
    information = layout.level_sums(guide.entries).diagonal() / layout.column_levels
    return np.asarray((information[: typical.size] + (10 * typical) ** -2.0) ** -0.5)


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
    ratios = (rows @ np.r_[coefficients, 1] - centre) / scale
    own = rows[:, : model.width] / scale[:, None]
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
    return np.append(-slopes @ own, slopes)


def used_target(exact: Target, structures: Structures, theta: Floats) -> Target:
    """The target for NUTS, which may do without the links between crossed factors, or hold the
    coefficients out.

    Each factor then sees the rows less the others' fitted parts, as in backfitting. At this theta,
    x keeps its mean, the coefficients their covariance, and the effects their regression on them.
    """
    if structures.effects is None:
        return exact
    guide, room, (own, pattern) = exact.guide, Room.of(exact), structures.effects
    size, width = own.size, len(guide.prior_precision)
    mean = placed(exact, np.r_[np.zeros(size + width), theta][None], room)[0][0, : size + width]
    covariance = np.eye(size + width, width, -size)
    system.solve(guide.pattern, room.factor, covariance)
    marginal = np.linalg.inv(covariance[size:])
    regression = -covariance[:size] @ marginal
    kappa = np.exp(guide.tilt @ np.r_[1, theta[exact.covariances.size :][: guide.tilt.size - 1]])

    kept = {link: guide.entries[structures.exact.layout.pairs[link].entries] for link in own.pairs}
    zz, prior = np.concatenate(list(kept.values())), np.zeros(own.entry_count)
    for a, group in enumerate(own.groups):
        own.pairs[a, a].blocks(prior)[:] = (
            room.precision[group.columns, None, group.columns] / kappa
        )
    pulled = levelwise.multiply(own.tables, zz + prior, np.c_[regression, mean[:size]])
    coupling, beta = pulled[:, :-1], mean[size:]
    if structures.used is structures.effects:
        held = np.c_[coupling.T, cholesky(covariance[size:])].copy()
        score = np.r_[pulled[:, -1] + coupling @ beta, beta]
        parts = own.tables.groups, pattern, zz, score, guide.prior_precision, guide.prior_score
        return exact._replace(guide=Guide(*parts, guide.tilt, _within(own), held))
    explained, factor = coupling.copy(), np.zeros(pattern.length)
    system.factorise(
        pattern, zz + FLAT * (prior + zz * (own.tables.rows == own.tables.columns)), 0.0, factor
    )
    system.solve(pattern, factor, explained)
    # A stays positive semi-definite, so that Q has a factor whatever theta is.
    least = coupling.T @ explained
    corner = (marginal - guide.prior_precision) / kappa + regression.T @ coupling
    corner = least + positive_power(corner - least, 1.0)
    for a, group in enumerate(own.groups):
        kept[a, len(own.groups)] = coupling[group.effects].ravel()
    kept[len(own.groups), len(own.groups)] = corner.ravel()
    entries = np.concatenate([kept[link] for link in structures.used.layout.pairs])
    from_prior = (guide.prior_precision @ beta - guide.prior_score[size:]) / kappa
    score = np.r_[
        pulled[:, -1] + coupling @ beta, coupling.T @ mean[:size] + corner @ beta + from_prior
    ]
    return exact._replace(
        guide=guide._replace(pattern=structures.used.pattern, entries=entries, score=score)
    )


def _within(layout: Layout) -> int:
    return sum(group.levels * group.width**2 for group in layout.groups)
