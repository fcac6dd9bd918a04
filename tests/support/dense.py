"""A linear mixed model by textbook dense algebra, sharing no code with ranef."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize


@dataclass
class Term:
    """Effects that may correlate: their names, their columns (n, k), and each row's level."""

    group: str
    names: list
    columns: np.ndarray
    codes: np.ndarray

    @property
    def z(self):
        """The columns of Z, level by level."""
        indicators = self.codes[:, None] == np.unique(self.codes)
        return (indicators[:, :, None] * self.columns[:, None, :]).reshape(len(self.codes), -1)


def covariance_blocks(terms, fit):
    """Each term's covariance matrix, read from a fit's public tables."""
    sd = fit.variances().set_index(["group", "term"])["sd"]
    links = fit.correlations().fillna(0.0).set_index(["group", "term", "other"])["correlation"]
    blocks = []
    for term in terms:
        block = np.eye(len(term.names))
        for a, b in zip(*np.triu_indices(len(block), 1), strict=True):
            block[a, b] = block[b, a] = links[term.group, term.names[a], term.names[b]]
        sds = np.array([sd[term.group, name] for name in term.names])
        blocks.append(block * np.outer(sds, sds))
    return blocks


@dataclass
class DenseModel:
    y: np.ndarray
    x: np.ndarray
    terms: list
    weights: np.ndarray
    reml: bool = True

    def covariance(self, blocks, residual):
        total = np.diag(residual / self.weights)
        for term, block in zip(self.terms, blocks, strict=True):
            same = term.codes[:, None] == term.codes
            total += same * (term.columns @ block @ term.columns.T)
        return total

    def solve(self, blocks, residual):
        """The log-likelihood, the coefficients and their covariance."""
        root = linalg.cholesky(self.covariance(blocks, residual), lower=True)
        x, y = (linalg.solve_triangular(root, a, lower=True) for a in (self.x, self.y))
        q, r = np.linalg.qr(x)
        rest = y - q @ (q.T @ y)
        deviance = 2 * np.log(np.diag(root)).sum() + rest @ rest + len(y) * np.log(2 * np.pi)
        if self.reml:
            deviance += 2 * np.log(np.abs(np.diag(r))).sum() - len(r) * np.log(2 * np.pi)
        inverse = np.linalg.inv(r)
        return -deviance / 2, inverse @ q.T @ y, inverse @ inverse.T

    def estimates_of(self, fit):
        return covariance_blocks(self.terms, fit), fit.sigma**2

    def chart(self, blocks, residual):
        """A map from a vector to estimates that sends zero to the given ones, and its length."""
        units = [
            np.linalg.inv(np.linalg.qr(t.columns, "r")) * len(self.y) ** 0.5 for t in self.terms
        ]
        roots = []
        for block, unit in zip(blocks, units, strict=True):
            standard = np.linalg.solve(unit, np.linalg.solve(unit, block).T) / residual
            values, vectors = np.linalg.eigh(standard)
            values[values < 1e-11 * values.max()] = 0.0
            roots.append((unit @ vectors[:, ::-1], np.sqrt(values[::-1])))

        def estimates(vector):
            found, start = [], 1
            for axes, spreads in roots:
                lower, places = np.diag(spreads), np.tril_indices(len(spreads))
                lower[places] += vector[start : start + len(places[0])]
                start += len(places[0])
                found.append(residual * (axes @ lower) @ (axes @ lower).T)
            return found, residual * np.exp(vector[0])

        return estimates, 1 + sum(len(b) * (len(b) + 1) // 2 for b in blocks)

    def best_nearby(self, blocks, residual):
        """The log-likelihood that a general optimiser reaches from these estimates.

        Zero is a stationary point of Cholesky parameters, so it starts slightly to one side.
        """
        estimates, size = self.chart(blocks, residual)
        result = optimize.minimize(
            lambda vector: -self.solve(*estimates(vector))[0],
            np.full(size, 0.003),
            method="L-BFGS-B",
            bounds=[(-5, 5)] * size,
            options={"ftol": 1e-13, "gtol": 1e-6},
        )
        return -result.fun

    def satterthwaite(self, blocks, residual, step=7e-3):
        """Each coefficient's df, by central differences."""
        estimates, size = self.chart(blocks, residual)
        steps = step * np.eye(size)

        def loglik(vector):
            return self.solve(*estimates(vector))[0]

        def variances(vector):
            return np.diag(self.solve(*estimates(vector))[2])

        hessian = np.array(
            [
                [loglik(a + b) - loglik(a - b) - loglik(b - a) + loglik(-a - b) for a in steps]
                for b in steps
            ]
        ) / (4 * step**2)
        slopes = np.array([variances(a) - variances(-a) for a in steps]) / (2 * step)
        spread = np.einsum("ai,ab,bi->i", slopes, np.linalg.pinv(-hessian, 1e-9), slopes)
        return 2 * variances(np.zeros(size)) ** 2 / spread

    def henderson(self, blocks, residual):
        """The solution of the mixed-model equations, its covariance, and that given beta."""
        z = np.hstack([term.z for term in self.terms])
        prior = linalg.block_diag(
            *(
                np.kron(np.eye(len(np.unique(t.codes))), b)
                for t, b in zip(self.terms, blocks, strict=True)
            )
        )
        both, p = np.hstack([self.x, z]), self.x.shape[1]
        left = both.T * self.weights @ both / residual
        left[p:, p:] += np.linalg.inv(prior)
        covariance = np.linalg.inv(left)
        solution = covariance @ (both.T * self.weights @ self.y) / residual
        return solution, covariance, np.linalg.inv(left[p:, p:])
