"""A model with its priors, as the arrays that the samplers read, and the way back to the user's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from ranef.algebra.basis import Basis
from ranef.algebra.layout import Layout
from ranef.design.design import Design
from ranef.families import names
from ranef.families.evaluation import Rowwise
from ranef.families.family import Family, Response
from ranef.likelihood.generalized.model import threshold_columns
from ranef.likelihood.identifiability import check_identifiable
from ranef.likelihood.products import Products, cross_products, side_basis, standard_columns
from ranef.posterior.covariance import Covariances
from ranef.posterior.defaults import Scale, find_scales, marginal_thresholds
from ranef.posterior.density import Density
from ranef.posterior.distributions import Prior
from ranef.posterior.priors import Priors, match_priors
from ranef.runtime.arrays import Floats, Mask


class Specification(NamedTuple):
    """All that defines a posterior."""

    design: Design
    family: Family
    response: Response
    priors: Priors
    bases: dict[str, Basis]
    """For each predictor with coefficients. They make columns of mean square 1."""
    scales: dict[str, Scale]
    products: Products
    tangled: list[str]
    """The groupings whose variances only the priors tell apart."""


def specify(
    design: Design, family: Family, response: Response, stated: Mapping[str, Prior]
) -> Specification:
    products = cross_products(design, None, None)
    tangled = check_identifiable(design, products, family.has_residual)
    bases = {"mean": products.fixed_basis}
    if family.ordered:
        bases["thresholds"] = threshold_columns(response)[0]
    else:
        bases |= {name: side_basis(design, name)[0] for name in family.predictors[1:]}
    length = math.sqrt(design.rows.length)
    bases = {name: own._replace(transform=length * own.transform) for name, own in bases.items()}
    scales = find_scales(design, family, response)
    priors = match_priors(design, family, response, bases, products.group_basis, scales, stated)
    return Specification(design, family, response, priors, bases, scales, products, tangled)


@dataclass(frozen=True, eq=False)
class Model:
    specification: Specification
    density: Density
    covariances: Covariances
    to_user: Floats
    """The user's coefficients, one predictor after another, are to_user @ (free ones, 1)."""
    uncentre: Floats
    """The user's effects of a level are uncentre @ the model's."""
    start: Floats
    """First values for the numbers of the other predictors."""

    @property
    def layout(self) -> Layout:
        return self.specification.products.layout

    @property
    def width(self) -> int:
        """The number of the mean's free coefficients."""
        return int(self.density.spans[0, 2])

    @cached_property
    def typical_sds(self) -> Floats:
        """A modest sd for each group column."""
        sizes = np.sqrt(np.square(self.density.incidence.z).mean(1))
        return np.asarray(0.3 * self.specification.scales["mean"].unit / sizes)

    def without(self, rows: Mask) -> Self:
        """The same model and priors, with these rows' likelihood left out."""
        rowwise = self.density.rowwise._replace(weights=self.density.rowwise.weights * ~rows)
        return replace(self, density=self.density._replace(rowwise=rowwise))


def build_model(specification: Specification) -> Model:
    design, family, response, priors, bases, scales, products, _ = specification
    uncentre = _uncentre(specification)
    x, incidence = standard_columns(
        design, replace(products, fixed_basis=bases["mean"], group_basis=uncentre)
    )
    columns, start, anchor = [x], np.empty(0), -1
    if family.ordered:
        columns += [math.sqrt(x.shape[1]) * own for own in threshold_columns(response)[1]]
        thresholds = marginal_thresholds(family, response)
        anchor, start = int(np.abs(thresholds).argmin()), np.log(np.diff(thresholds))
    for name in () if family.ordered else family.predictors[1:]:
        own = bases[name].transform.T @ design.side_matrix(name, design.rows, slice(0, x.shape[1]))
        columns.append(own)
        start = np.r_[start, scales[name].centre * own.mean(1)]
    counts = np.array([len(own) for own in columns])
    firsts = counts.cumsum() - counts
    spans = np.c_[firsts, firsts.clip(max=len(x)) if family.ordered else firsts, counts]
    to_user, to_priors = _maps(specification)
    origin = _origin(specification)
    density = Density(
        Rowwise.of(family.suited(response), response, order=1),
        incidence,
        products.layout.tables.groups,
        design.rows.offset_or_zeros() + origin,
        np.vstack(columns),
        spans.copy(),
        anchor,
        to_priors,
        np.array([prior.form for prior in priors.coefficients.values()]).reshape(-1, 4),
    )
    return Model(specification, density, _covariances(specification), to_user, uncentre, start)


def _origin(specification: Specification) -> float:
    """The free coefficients measure the mean's predictor from here, so that no digits are lost."""
    design, basis = specification.design, specification.bases["mean"]
    if specification.family.ordered:
        return -float(design.rows.offset_or_zeros().mean())
    levels = np.isin(np.flatnonzero(~basis.kept), whole := names.level_columns(design.fixed))
    aliased = np.count_nonzero(basis.null[:, levels]) > levels.sum()  # and not merely empty
    return specification.scales["mean"].centre if whole and not aliased else 0.0


def _maps(specification: Specification) -> tuple[Floats, Floats]:
    """From (free coefficients, 1) to the user's, and to what the priors are for.

    Centred, a level's coefficient is the mean of the predictor over that level's rows.
    """
    design, family, _, priors, bases, *_ = specification
    plain = block_diag(*(basis.transform for basis in bases.values()), np.empty((0, 1)))
    means = block_diag(*map(_level_means, bases.values()), np.empty((0, 1)))
    starts = dict(
        zip(bases, np.cumsum([0, *(own.kept.size for own in bases.values())]), strict=False)
    )
    levels = names.level_columns(design.fixed)
    for rows in (plain, means):
        rows[levels, -1] = _origin(specification) * bases["mean"].kept[levels]
        if family.ordered:  # the thresholds take over the intercept
            rows[starts["thresholds"] :] -= rows[0]
            rows[0] = 0.0
    chosen = [
        (means if prior.centred else plain)[starts[name] + column]
        for (name, column), prior in priors.coefficients.items()
    ]
    return plain, np.array(chosen).reshape(len(chosen), plain.shape[1])


def _level_means(basis: Basis) -> Floats:
    """For a column of zeros and ones, the standard columns' means over its ones."""
    out, root = np.zeros_like(basis.transform), np.linalg.inv(basis.transform[basis.kept])
    out[basis.kept] = (root / np.square(root).sum(0)).T
    return out


def _uncentre(specification: Specification) -> Floats:
    basis = specification.products.group_basis
    out = np.eye(len(basis))
    for block, cor in zip(
        names.blocks(specification.design), specification.priors.cors, strict=True
    ):
        if cor.centred and len(block.terms) > 1:
            means = np.linalg.inv(basis[block.span, block.span])[0]
            out[block.start, block.start + 1 : block.span.stop] = -means[1:]
    return out


def _covariances(specification: Specification) -> Covariances:
    design, priors = specification.design, specification.priors
    firsts, shapes = [], []
    for block, cor in zip(names.blocks(design), priors.cors, strict=True):
        size = len(block.terms)
        firsts += [block.start] * size
        shapes += [cor.values[0] + (size - 2 - b) / 2 for a in range(size) for b in range(a)]
    levels = specification.products.layout.column_levels
    forms = np.array([prior.form for prior in priors.sds]).reshape(-1, 4)
    powers = np.minimum(0.75 * levels**-0.25, 1.0)
    return Covariances(
        np.array(firsts, np.int64),
        levels,
        np.ones(levels.size),
        powers,
        forms,
        np.array(shapes, float),
    )
