"""Simulation-based calibration of `ranef.sample` (Talts and others 2018).

    python benchmarks/calibration.py [MODEL ...] [--replicates 500]

Each replicate draws parameters from the priors and a response from the model, in plain numpy, and
samples the posterior with default settings. The true value's rank among the draws must be uniform.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import ranef

RANKS, BINS = 100, 10


class Model(NamedTuple):
    formula: str
    family: str
    priors: dict[str, str]
    simulate: Callable[[np.random.Generator], tuple[dict, dict]]
    """Gives the true parameters by name, and the data."""


def grouped(random, sizes, intercept, slope=False):
    """The parameters, the predictors and eta. x is not centred, and the groups are unequal."""
    g = np.arange(len(sizes)).repeat(sizes)
    x, sds = random.normal(0.5, 1, g.size), np.abs(random.normal(0, 1, 2))
    truth = {"Intercept": random.normal(intercept, 1), "x": random.normal(0, 0.5)}
    level, tilt = random.normal(size=(2, len(sizes)))
    truth |= {"sd(g: Intercept)": sds[0], "g[0]: Intercept": sds[0] * level[0]}
    eta = truth["Intercept"] + truth["x"] * x + sds[0] * level[g]
    if slope:
        cor = 2 * random.beta(2, 2) - 1
        tilt = sds[1] * (cor * level + np.sqrt(1 - cor**2) * tilt)
        truth |= {"sd(g: x)": sds[1], "cor(g: Intercept, x)": cor, "g[0]: x": tilt[0]}
        eta += tilt[g] * x
    return truth, {"g": g, "x": x}, eta


def gaussian(random):
    truth, data, eta = grouped(random, [4, 8, 20], 0)
    sigma = random.exponential(1)
    return truth | {"sigma": sigma}, data | {"y": random.normal(eta, sigma)}


def logistic(random):
    truth, data, eta = grouped(random, [8, 12, 25] * 4, 0, slope=True)
    return truth, data | {"y": random.logistic(eta) > 0}


def negbinomial(random):
    truth, data, eta = grouped(random, [3, 6, 12] * 3, 1)
    shape = random.gamma(3, 1)
    y = random.negative_binomial(shape, shape / (shape + np.exp(eta)))
    return truth | {"shape": shape}, data | {"y": y}


def weibull(random):
    truth, data, eta = grouped(random, [2, 4, 8] * 4, 0)
    shape = random.lognormal(0, 0.5)
    time, end = np.exp(eta) * random.weibull(shape, eta.size), random.exponential(3, eta.size)
    return truth | {"shape": shape}, data | {"time": np.minimum(time, end), "event": time < end}


SHARED = {"Intercept": "normal(0, 1)", "x": "normal(0, 0.5)", "sd": "half_normal(1)"}
MODELS = {
    "gaussian": Model(
        "y ~ x + (1 | g)", "gaussian", SHARED | {"sigma": "exponential(1)"}, gaussian
    ),
    "logistic": Model("y ~ x + (x | g)", "binomial", SHARED | {"cor": "lkj(2)"}, logistic),
    "negbinomial": Model(
        "y ~ x + (1 | g)",
        "negbinomial",
        SHARED | {"Intercept": "normal(1, 1)", "shape": "gamma(3, 1)"},
        negbinomial,
    ),
    "weibull": Model(
        "Surv(time, event) ~ x + (1 | g)",
        "weibull",
        SHARED | {"shape": "lognormal(0, 0.5)"},
        weibull,
    ),
}


def calibrate(model, replicates, seed=0, **settings):
    """A row for each replicate: each parameter's rank, and whether the run converged.

    Data that ranef refuses are drawn again. That depends on the data alone, so ranks stay uniform.
    """
    random, rows = np.random.default_rng(seed), []
    while len(rows) < replicates:
        truth, data = model.simulate(random)
        options = {"priors": model.priors, "seed": int(random.integers(2**32)), **settings}
        try:
            with warnings.catch_warnings(action="ignore", category=ranef.RanefWarning):
                posterior = ranef.sample(model.formula, data, model.family, **options)
        except ranef.DataError:
            continue
        draws = {name: posterior.draws(name).ravel() for name in truth}
        ranks = {n: np.sum(d[:: d.size // RANKS][1:RANKS] < truth[n]) for n, d in draws.items()}
        rows.append(ranks | {"converged": posterior.converged})
    return pd.DataFrame(rows)


def uniformity(ranks):
    """The chi-square test's p-value for each parameter."""
    counts = ranks.drop(columns="converged").apply(
        lambda r: np.bincount(r * BINS // RANKS, minlength=BINS)
    )
    return counts.apply(lambda own: stats.chisquare(own).pvalue)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", help=f"default: {' '.join(MODELS)}")
    parser.add_argument("--replicates", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in arguments.models or MODELS:
        ranks = calibrate(MODELS[name], arguments.replicates, arguments.seed)
        print(f"{name}: {ranks['converged'].sum()} of {len(ranks)} runs converged. p-values:")
        print(uniformity(ranks).round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
