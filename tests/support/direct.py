"""Generalized mixed models from SciPy's densities and dense algebra, sharing no code with ranef."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special, stats

INVERSE_LINKS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "log": np.exp,
    "identity": lambda eta: eta,
    "inverse": lambda eta: 1 / eta,
}


def distribution(family, mean, scale, trials=1):
    match family:
        case "binomial":
            return stats.binom(trials, mean)
        case "poisson":
            return stats.poisson(mean)
        case "negbinomial":
            return stats.nbinom(scale, scale / (scale + mean))
        case "gamma":
            return stats.gamma(scale, scale=mean / scale)
        case "beta":
            return stats.beta(mean * scale, (1 - mean) * scale)
    return stats.norm(mean, scale)


def log_density(family, link, y, eta, scale=1.0, trials=1, zero=0.0, thresholds=()):
    inverse = INVERSE_LINKS[link]
    with np.errstate(all="ignore"):
        if family == "ordinal":
            ends, k = np.r_[-np.inf, thresholds, np.inf], y.astype(int)
            return np.log(inverse(ends[k + 1] - eta) - inverse(ends[k] - eta))
        own = distribution(family, inverse(eta), scale, trials)
        value = own.logpmf(y) if hasattr(own, "logpmf") else own.logpdf(y)
        if family == "negbinomial":  # SciPy's loses its digits as the shape grows
            mean = inverse(eta)
            limit = stats.poisson.logpmf(y, mean) + ((y - mean) ** 2 - y) / (2 * scale)
            value = np.where(scale > 2e4 * (1 + y.max()) ** 0.5, limit, value)
        return np.logaddexp(value + np.log1p(-zero), np.log(zero * (y == 0)))


@dataclass
class DirectModel:
    """`columns` maps each coefficient's name to its column. `terms` are dense.Term."""

    family: str
    link: str
    y: np.ndarray
    trials: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    columns: dict
    terms: list

    def rows(self, values):
        """The rows' log densities, as a function of the groups' part of eta."""

        def predictor(prefix):
            own = [
                name for name in values if name.rpartition(": ")[0] == prefix and "|" not in name
            ]
            return sum(values[name] * self.columns[name.rpartition(": ")[2]] for name in own)

        inflated = any(name.startswith("zero_inflation") for name in values)
        zero = special.expit(predictor("zero_inflation")) * inflated
        scale, eta = np.exp(predictor("dispersion")), predictor("") + self.offset
        thresholds = [value for name, value in values.items() if "|" in name]
        given = scale, self.trials, zero, thresholds
        return lambda part: (
            self.weights * log_density(self.family, self.link, self.y, eta + part, *given)
        )

    def mode(self, values, roots):
        """Z Lambda, the mode, the Hessian there and the peak, with derivatives by differences."""
        rows, step = self.rows(values), 2e-3 * np.arange(-2, 3)[:, None]
        pairs = zip(self.terms, roots, strict=True)
        parts = [t.z @ np.kron(np.eye(np.unique(t.codes).size), root) for t, root in pairs]
        z = np.hstack([np.empty((self.y.size, 0)), *parts])
        u = np.zeros(z.shape[1])
        for _ in range(100):
            around = rows(z @ u + step)
            slope = np.array([1, -8, 0, 8, -1]) @ around / (12 * 2e-3)
            bend = np.array([-1, 16, -30, 16, -1]) @ around / (12 * 4e-6)
            hessian, peak = np.eye(u.size) - z.T * bend @ z, around[2].sum() - u @ u / 2
            concave = np.linalg.eigvalsh(hessian).min(initial=1) > 0.01
            move = np.linalg.solve(
                hessian if concave else np.eye(u.size) + z.T * abs(bend) @ z, z.T @ slope - u
            )
            if np.abs(move).max(initial=0) < 1e-8:
                break
            while not rows(z @ (u + move)).sum() - (u + move) @ (u + move) / 2 > peak - 1e-7:
                move /= 2
            u += move
        return z, u, hessian, peak

    def laplace(self, values, roots):
        _, _, hessian, peak = self.mode(values, roots)
        return peak - np.linalg.slogdet(hessian)[1] / 2

    def integral(self, values, roots):
        """For one grouping factor: an even grid over each level's effects."""
        z, u, hessian, _ = self.mode(values, roots)
        codes = np.unique(self.terms[0].codes, return_inverse=True)[1]
        owners = np.concatenate([np.arange(codes.max() + 1).repeat(len(root)) for root in roots])
        own = np.argsort(owners, kind="stable").reshape(codes.max() + 1, -1)
        axis = (
            np.linspace(-1, 1, {1: 161, 2: 41, 3: 19}[own.shape[1]])
            * (16, 9, 6.5)[own.shape[1] - 1]
        )
        grid = np.stack(np.meshgrid(*[axis] * own.shape[1]), -1).reshape(-1, own.shape[1])
        nodes, volume = np.empty((len(grid), u.size)), 0.0
        for effects in own:
            spread = linalg.cholesky(np.linalg.inv(hessian[np.ix_(effects, effects)]))
            nodes[:, effects] = u[effects] + grid @ spread
            volume += np.log(spread.diagonal() * (axis[1] - axis[0]) / np.sqrt(2 * np.pi)).sum()
        rows = np.nan_to_num(self.rows(values)(nodes @ z.T), nan=-1e9, neginf=-1e9)
        logs = rows @ (codes[:, None] == np.unique(codes)) - np.square(nodes[:, own]).sum(2) / 2
        return special.logsumexp(logs, 0).sum() + volume
