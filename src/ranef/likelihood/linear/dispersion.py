"""A linear model whose log(sigma) has predictors of its own.

Its constant part stays profiled. The rest, D gamma, turns the weights into w exp(-2 D gamma), and
the rows are summed again for each gamma.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ranef.algebra.basis import Basis
from ranef.algebra.blas import N
from ranef.algebra.dense import times
from ranef.algebra.levelwise import congruence, transform
from ranef.algebra.rowwise import Incidence, add_effects, quadratic_forms
from ranef.design.design import Design
from ranef.errors import FormulaError
from ranef.likelihood.linear.deviance import Deviance, Problem
from ranef.likelihood.products import Products, Reader, side_basis, standard_columns
from ranef.runtime.arrays import Floats

LONGEST_MOVE = 3.0
"""In any row's log(sigma), in one step."""


class Dispersion(NamedTuple):
    problem: Problem
    reader: Reader
    bases: tuple[Floats, Floats]
    t: Floats
    """[X y] in standard form, transposed and unweighted."""
    incidence: Incidence
    basis: Basis
    """Of the dispersion's columns. The first direction is the constant 1, and D has the others."""
    d: Floats

    @classmethod
    def of(cls, design: Design, response: Floats, products: Products, problem: Problem) -> Self:
        rows, fixed = design.rows, products.fixed_basis.transform
        basis, columns = side_basis(design, "dispersion")
        constant = columns.sum(1)
        if constant @ constant < rows.length * (1 - 1e-10):
            raise FormulaError(
                "The dispersion of a Gaussian model needs an intercept, or else its fit would "
                "depend on the response's unit. Take the 0 or -1 out of its formula."
            )
        turn = np.linalg.qr(constant[:, None], "complete")[0]
        turn[:, 0] = constant
        x, incidence = standard_columns(design, products)
        y = fixed[-1, -1] * (response if rows.offset is None else response - rows.offset)
        for chunk in design.chunks(0, rows.length):
            y[chunk] += fixed[:-1, -1] @ design.fixed_matrix(rows, chunk)
        reader = Reader(design, products.layout, response, rows.weights)
        basis = basis._replace(transform=basis.transform @ turn)
        bases, d = (fixed, products.group_basis), times(turn[:, 1:].T, columns)
        return cls(problem, reader, bases, np.vstack([x, y]), incidence, basis, d)


class Uneven(Deviance):
    """The deviance at a point (G, gamma). D sums to zero, so the weights' determinant is fixed."""

    def __init__(self, model: Dispersion, point: Floats) -> None:
        self.model, size = model, model.problem.cone.size
        given = 1.0 if model.reader.weights is None else model.reader.weights
        self.weights = given * np.exp(-2 * point[size:].dot(model.d))
        sums = replace(model.reader, weights=self.weights).sum_products(model.bases)
        super().__init__(model.problem._replace(sums=sums), point)
        *fixed, residual = self.weights * np.square(self.unexplained)
        entries = congruence(model.problem.tables, self.root.T.copy(), self.inverse)
        leverages = self.weights * quadratic_forms(model.incidence, entries)
        if model.problem.df < model.problem.rows:
            leverages += sum(fixed)
        self.sigma_slopes = -2 * model.d.dot(residual)
        """The derivatives in gamma of log(sigma^2)."""
        slopes = model.problem.df * self.sigma_slopes - 2 * model.d.dot(leverages)
        self.gradient = np.concatenate([self.gradient, slopes])

    @cached_property
    def unexplained(self) -> Floats:
        """What the group effects leave of the whitened [X y], shape (p + 1, n)."""
        effects, out = np.empty_like(self.whitened), times(self.unwhiten, self.model.t)
        transform(self.problem.tables, -self.root, N, self.whitened, effects)
        for column, own in enumerate(out):
            add_effects(self.model.incidence, effects[:, column : column + 1].copy(), own)
        return out

    def moved(self, point: Floats, distance: float) -> "Uneven | None":
        move = (point - self.point)[self.problem.cone.size :].dot(self.model.d)
        return Uneven(self.model, point) if np.abs(move).max() < LONGEST_MOVE else None

    def curvature(self) -> Floats:
        """Each row tells 4 about its log(sigma), on the deviance's scale."""
        size, out = self.problem.cone.size, 4 * np.eye(self.point.size)
        if size:
            out[:size, :size] = super().curvature()
        return out
