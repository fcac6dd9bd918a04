"""Cox models by loops over event times and dense algebra, sharing no code with ranef."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from support.dense import Term
from support.designs import STRUCTURES, group_codes


@dataclass
class DenseCox:
    data: pd.DataFrame
    x: np.ndarray
    terms: list

    def each_term(self, eta):
        """Efron's terms: the stratum, time, weight and each row's part of the denominator."""
        t = {name: self.data[name].to_numpy() for name in ("entry", "time", "event", "s", "w")}
        for stratum, time in sorted(
            set(zip(t["s"][t["event"]], t["time"][t["event"]], strict=True))
        ):
            at_risk = (t["s"] == stratum) & (t["entry"] < time) & (time <= t["time"])
            dying = at_risk & t["event"] & (t["time"] == time)
            for k in range(dying.sum()):
                parts = t["w"] * np.exp(eta) * (at_risk - k / dying.sum() * dying)
                yield stratum, time, t["w"][dying].mean(), parts

    def derivatives(self, eta):
        scores = (self.data["w"] * self.data["event"]).to_numpy(copy=True)
        loglik, information = scores @ eta, np.zeros((eta.size,) * 2)
        for *_, weight, parts in self.each_term(eta):
            shares = parts / parts.sum()
            loglik, scores = loglik - weight * np.log(parts.sum()), scores - weight * shares
            information += weight * (np.diag(shares) - np.outer(shares, shares))
        return loglik, scores, information

    def solve(self, roots):
        """The integrated log-likelihood; [X, Z Lambda], its coefficients and their covariance."""
        pairs = zip(self.terms, roots, strict=True)
        both = np.hstack([self.x, *(t.z @ np.kron(np.eye(t.codes.max() + 1), r) for t, r in pairs)])
        p, theta = self.x.shape[1], np.zeros(both.shape[1])
        penalised = np.arange(theta.size) >= p
        for _ in range(10):
            loglik, scores, information = self.derivatives(self.data["o"].to_numpy() + both @ theta)
            hessian = both.T @ information @ both + np.diag(penalised)
            step = np.linalg.solve(hessian, both.T @ scores - penalised * theta)
            theta = theta + step / max(1, np.abs(both @ step).max() / 3)
        loglik -= (theta[p:] @ theta[p:] + np.linalg.slogdet(hessian[p:, p:])[1]) / 2
        return loglik, both, theta, np.linalg.inv(hessian)


def random_cohort(seed):
    """A formula, and the dense model. Ties, strata, late entry and weights come and go."""
    random, rows = np.random.default_rng(seed), 110
    groups = group_codes(random, STRUCTURES[seed % len(STRUCTURES)], rows) if seed % 7 else {}
    data = pd.DataFrame(groups | {name: random.normal(size=rows) for name in "xu"})
    eta, bars, terms = 0.5 * data["x"].to_numpy(), [], []
    for name, codes in groups.items():
        names = ["Intercept", "x"][: 1 + (random.random() < 0.3)]
        columns = np.c_[np.ones(rows), data["x"]][:, : len(names)]
        eta += np.sum(columns * random.normal(0, 0.6, (codes.max() + 1, len(names)))[codes], 1)
        bars.append(f" + ({'x' if len(names) > 1 else 1} | {name})")
        terms.append(Term(name, names, columns, codes))
    time = np.ceil(random.exponential(np.exp(-eta)) * (unit := random.choice([5, 1e6]))) / unit
    data = data.assign(
        time=time,
        entry=time * random.choice([0, 0.5], rows) * random.integers(2),
        event=random.random(rows) < 0.8,
        s=random.integers(random.choice([1, 3]), size=rows),
        w=random.uniform(0.5, 2, rows) ** random.integers(2),
        o=random.normal(0, 0.2, rows),
    )
    formula = f"Surv(entry, time, event) ~ x + u + offset(o) + strata(s){''.join(bars)}"
    return formula, DenseCox(data, data[["x", "u"]].to_numpy(), terms)
