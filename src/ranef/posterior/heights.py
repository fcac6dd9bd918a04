"""The marginal posterior of a linear model's variances, by the solver that a fit would use."""

import math

import numpy as np

from ranef.algebra.blas import T
from ranef.algebra.cone import roots, to_point
from ranef.algebra.layout import Layout
from ranef.algebra.levelwise import congruence, transform
from ranef.algebra.solver import AUTO, choose_solver, factorise
from ranef.posterior.integrated import row_totals
from ranef.posterior.model import Model
from ranef.posterior.target import Guide
from ranef.runtime.arrays import Floats


class Heights:
    """`guide` is exact at the model's first sigma, in the `layout` that has every link."""

    def __init__(self, model: Model, layout: Layout, guide: Guide) -> None:
        self._model, self._guide, own = model, guide, model.layout
        self._solver = choose_solver(own, AUTO)
        self._zz = np.concatenate([guide.entries[layout.pairs[key].entries] for key in own.pairs])
        last = (a for a in range(len(layout.groups)) if model.width)
        border = [guide.entries[layout.pairs[a, len(own.groups)].entries] for a in last]
        self._sums = np.c_[
            np.concatenate([np.empty(0), *border]).reshape(layout.size, model.width), guide.score
        ]
        """[Z X]' W [X y]."""
        self._rows, self._squares = row_totals(model)

    def log_likelihood(self, root: Floats, log_sigma: float) -> float:
        """Less a constant, with the effects and the coefficients integrated out."""
        layout, cone, guide = (
            self._model.layout,
            self._model.specification.products.cone,
            self._guide,
        )
        kappa = math.exp(2 * (self._model.start[0] - log_sigma))
        _, root, _ = roots(cone, to_point(cone, root @ root.T))
        factor = factorise(self._solver, congruence(layout.tables, root, kappa * self._zz), root)
        right = np.empty((layout.size, self._sums.shape[1]))
        transform(layout.tables, root, T, kappa * self._sums[: layout.size], right)
        taken = factor.solve_with_gram(right)
        left = kappa * self._sums[layout.size :] - taken[:-1]
        precision, score = (
            left[:, :-1] + guide.prior_precision,
            left[:, -1] + guide.prior_score[layout.size :],
        )
        explained = taken[-1, -1] + score @ np.linalg.solve(precision, score)
        residual = self._squares * math.exp(-2 * log_sigma) - explained
        logdet = factor.logdet + np.linalg.slogdet(precision)[1]
        return float(-(logdet + residual) / 2 - self._rows * log_sigma)
