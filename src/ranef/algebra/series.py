"""Block-diagonal matrices R for the residuals of repeated measures, one block to a subject.

Each has some free numbers, its `point`. Arrays of values have shape (r, n), in any order of rows.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special
from scipy.linalg import solve_banded

from ranef.algebra.dense import cholesky, eigen
from ranef.runtime.arrays import Codes, Floats, Integers, Mask

EDGE = 1e-9
"""How near R may come to being singular."""
LEAST_LOGIT = -30.0


@dataclass(frozen=True, eq=False)
class Correlation(ABC):
    point: Floats

    def at(self, point: Floats) -> Self | None:
        moved = replace(self, point=point)
        return moved if moved.is_positive() else None

    @abstractmethod
    def is_positive(self) -> bool: ...

    @abstractmethod
    def guess(self, residuals: Floats) -> Floats:
        """A first point, by moments."""

    @abstractmethod
    def determinant(self) -> tuple[float, Floats]:
        """log|R| and its gradient."""

    @abstractmethod
    def information(self) -> Floats:
        """tr(inv(R) dR inv(R) dR), for each pair of the point's numbers."""

    @abstractmethod
    def whiten(self, values: Floats) -> Floats:
        """Times inv(L), for some R = L L' that keeps the subjects apart."""

    @abstractmethod
    def colour(self, values: Floats) -> Floats:
        """Times L."""

    @abstractmethod
    def solve(self, values: Floats) -> Floats:
        """Times inv(R)."""

    @abstractmethod
    def slopes(self, left: Floats, right: Floats) -> Floats:
        """The derivatives of left inv(R) right', shape (m, r, r)."""

    def sds(self) -> Floats | float:
        """The roots of R's diagonal."""
        return 1.0

    def trace_slopes(self, left: Floats, right: Floats) -> Floats:
        return np.asarray(np.trace(self.slopes(left, right), axis1=1, axis2=2))


@dataclass(frozen=True, eq=False)
class Autoregressive(Correlation):
    """Rows correlate by rho to the power of their distance. inv(L) is then bidiagonal."""

    order: Integers
    """The rows by subject and time."""
    previous: Integers
    gaps: Floats
    """From the subject's previous row, or 0 for its first."""
    whole: bool
    """Whether the gaps are whole numbers. Only then can rho be negative."""

    @property
    def rho(self) -> float:
        """The logit is flat below LEAST_LOGIT, so that a search for a rho of zero can end."""
        value = self.point[0]
        return float(np.tanh(value) if self.whole else special.expit(max(value, LEAST_LOGIT)))

    @cached_property
    def _links(self) -> tuple[Floats, Floats, Floats]:
        """Each row's correlation with the previous, its derivative, and the innovation's sd."""
        rho, later = self.rho, self.gaps > 0
        rise = 1 - rho * rho if self.whole else rho * (1 - rho) * (self.point[0] > LEAST_LOGIT)
        lower = later * (rho or 1e-100) ** np.where(later, self.gaps - 1, 0)
        return rho * lower, self.gaps * lower * rise, np.sqrt(1 - np.square(rho * lower))

    def is_positive(self) -> bool:
        return bool(self._links[2].min() ** 2 > EDGE)

    def guess(self, residuals: Floats) -> Floats:
        later = self.gaps > 0
        near = later & (self.gaps <= (gap := np.quantile(self.gaps[later], 0.3, method="lower")))
        found = np.mean((residuals * residuals[self.previous])[near]) / np.mean(residuals**2)
        if self.whole and gap == 1:
            return np.arctanh([np.clip(found, -0.9, 0.9)])
        return np.asarray(
            (np.arctanh if self.whole else special.logit)([np.clip(found, 0.2, 0.9) ** (1 / gap)])
        )

    def determinant(self) -> tuple[float, Floats]:
        link, slope, sd = self._links
        return 2 * float(np.log(sd).sum()), np.array([-2 * link @ (slope / sd**2)])

    def information(self) -> Floats:
        link, slope, sd = self._links
        return np.array([[2 * (1 + link**2) @ np.square(slope / sd**2)]])

    def whiten(self, values: Floats) -> Floats:
        link, _, sd = self._links
        return (values - link * values.take(self.previous, 1)) / sd

    def colour(self, values: Floats) -> Floats:
        (link, _, sd), out = self._links, np.empty_like(values)
        bands = np.array([np.ones(link.size), -np.roll(link[self.order], -1)])
        out[:, self.order] = solve_banded((1, 0), bands, (values * sd)[:, self.order].T).T
        return out

    def solve(self, values: Floats) -> Floats:
        (link, _, sd), later = self._links, self.gaps > 0
        out = self.whiten(values) / sd
        out[:, self.previous[later]] -= (link * out)[:, later]
        return out

    def slopes(self, left: Floats, right: Floats) -> Floats:
        link, slope, sd = self._links
        a, b = self.whiten(left), self.whiten(right)
        rise_a, rise_b = (
            slope / sd * (link / sd * white - own.take(self.previous, 1))
            for own, white in ((left, a), (right, b))
        )
        return (rise_a @ b.T + a @ rise_b.T)[None]


@dataclass(frozen=True, eq=False)
class Exchangeable(Correlation):
    """Any two of a subject's m rows correlate by the point.

    R has the eigenvalue 1 + (m - 1) rho for the subject's mean, and 1 - rho for the rest.
    """

    subjects: Codes
    sizes: Floats

    @cached_property
    def _eigenvalues(self) -> tuple[float, Floats]:
        return 1 - self.point[0], 1 + (self.sizes - 1) * self.point[0]

    def is_positive(self) -> bool:
        return bool(min(self._eigenvalues[0], self._eigenvalues[1].min()) > EDGE)

    def guess(self, residuals: Floats) -> Floats:
        products = (
            np.square(np.bincount(self.subjects, residuals)).sum() / (residuals @ residuals) - 1
        )
        return np.array(
            [products * self.subjects.size / (self.sizes @ (self.sizes - 1))], float
        ).clip(0, 0.9)

    def determinant(self) -> tuple[float, Floats]:
        (within, between), others = self._eigenvalues, self.sizes - 1
        logs = others * np.log(within) + np.log(between)
        return float(logs.sum()), np.array([others @ (1 / between - 1 / within)])

    def information(self) -> Floats:
        (within, between), others = self._eigenvalues, self.sizes - 1
        return np.array([[others @ (within**-2 + others / between**2)]])

    def whiten(self, values: Floats) -> Floats:
        return self._power(values, -0.5)

    def colour(self, values: Floats) -> Floats:
        return self._power(values, 0.5)

    def solve(self, values: Floats) -> Floats:
        return self._power(values, -1.0)

    def slopes(self, left: Floats, right: Floats) -> Floats:
        within, between = self._eigenvalues
        return (left @ self._scaled(right, within**-2, (1 - self.sizes) / between**2).T)[None]

    def _power(self, values: Floats, exponent: float) -> Floats:
        within, between = self._eigenvalues
        return self._scaled(values, within**exponent, between**exponent)

    def _scaled(self, values: Floats, within: float, between: Floats) -> Floats:
        sums = np.array([np.bincount(self.subjects, own) for own in values])
        shared: Floats = sums * (between - within) / self.sizes
        return within * values + shared.take(self.subjects, 1)


@dataclass(frozen=True, eq=False)
class Unstructured(Correlation):
    """A subject's block is part of one matrix C over the visits, whose first entry is 1.

    The point has the rest of C's lower triangle. Subjects with the same visits share a pattern.
    """

    places: Integers
    """Each row's place in the grid of subjects by visits."""
    patterns: Integers
    """Each subject's."""
    present: Mask
    """Which visits each pattern has."""

    @cached_property
    def entries(self) -> tuple[Integers, Integers]:
        rows, columns = np.tril_indices(self.present.shape[1])
        return rows[1:], columns[1:]

    @cached_property
    def matrix(self) -> Floats:
        out = np.ones((self.present.shape[1],) * 2)
        out[self.entries] = out.T[self.entries] = self.point
        return out

    @cached_property
    def _roots(self) -> Floats:
        """Each pattern's L, with the identity at the visits that it lacks."""
        both = self.present[:, :, None] & self.present[:, None]
        return np.asarray(np.linalg.cholesky(np.where(both, self.matrix, np.eye(len(self.matrix)))))

    @cached_property
    def _unroots(self) -> Floats:
        return np.asarray(np.linalg.inv(self._roots) * self.present[:, None])

    @cached_property
    def _precisions(self) -> Floats:
        return self._unroots.mT @ self._unroots

    def is_positive(self) -> bool:
        return bool((cholesky(self.matrix).diagonal() ** 2 > EDGE * self.matrix.diagonal()).all())

    def guess(self, residuals: Floats) -> Floats:
        values, seen = self._grid(np.array([residuals, np.ones(residuals.size)])).T
        covariance = values @ values.T / (seen @ seen.T)
        sds = np.sqrt(covariance.diagonal() + 1e-6 * covariance.max())
        correlation = covariance / sds / sds[:, None]
        correlation += (0.02 - min(eigen(correlation)[0][0], 0)) * np.eye(sds.size)
        covariance = correlation * sds * sds[:, None]
        return np.asarray(covariance[self.entries] / covariance[0, 0])

    def determinant(self) -> tuple[float, Floats]:
        counts, diagonals = np.bincount(self.patterns), self._roots.diagonal(0, 1, 2)
        return 2 * float(counts @ np.log(diagonals).sum(1)), self._by_entry(
            np.tensordot(counts, self._precisions, 1)
        )

    def information(self) -> Floats:
        flat = self._precisions.reshape(len(self.present), -1)
        products = (flat.T * np.bincount(self.patterns) @ flat).reshape(self.matrix.shape * 2)
        return self._by_entry(np.moveaxis(self._by_entry(products.transpose(0, 2, 1, 3)), 0, -1))

    def whiten(self, values: Floats) -> Floats:
        return self._rows(self._unroots[self.patterns] @ self._grid(values))

    def colour(self, values: Floats) -> Floats:
        return self._rows(self._roots[self.patterns] @ self._grid(values))

    def solve(self, values: Floats) -> Floats:
        return self._rows(self._solved(values))

    def slopes(self, left: Floats, right: Floats) -> Floats:
        products = np.tensordot(self._solved(left), self._solved(right), (0, 0))
        return -self._by_entry(products.transpose(0, 2, 1, 3))

    def trace_slopes(self, left: Floats, right: Floats) -> Floats:
        return -self._by_entry((self._solved(left) @ self._solved(right).mT).sum(0))

    def sds(self) -> Floats:
        return np.asarray(np.sqrt(self.matrix.diagonal())[self.places % len(self.matrix)])

    def _by_entry(self, by_matrix: Floats) -> Floats:
        """From derivatives in C's entries, on the first two axes, to those in the point."""
        rows, columns = self.entries
        both = by_matrix[rows, columns] + by_matrix[columns, rows]
        return np.asarray((both.T / (1 + (rows == columns))).T)

    def _solved(self, values: Floats) -> Floats:
        return self._precisions[self.patterns] @ self._grid(values)

    def _grid(self, values: Floats) -> Floats:
        """Shape (subjects, visits, r), with zeros at missed visits."""
        out = np.zeros((self.patterns.size, self.present.shape[1], len(values)))
        out.reshape(-1, len(values))[self.places] = values.T
        return out

    def _rows(self, grid: Floats) -> Floats:
        return np.ascontiguousarray(grid.reshape(-1, grid.shape[2]).take(self.places, 0).T)
