"""Hold draws to known answers, within their Monte Carlo error."""

import numpy as np
import pandas as pd

import ranef
from ranef.api import _observe
from ranef.families import find_family
from ranef.posterior.model import build_model, specify
from ranef.posterior.priors import read_priors

ERRORS = 4.5


def assert_moments(posterior, expected):
    """`expected` maps names to a mean, an sd and perhaps the mean's own error."""
    table = posterior.parameters(groups=True).set_index("name")
    for name, (mean, sd, *error) in expected.items():
        row = table.loc[name]
        assert abs(row["mean"] - mean) < ERRORS * np.hypot(row["mcse"], sum(error)), name
        assert abs(row["sd"] / sd - 1) < 0.12, name


def moments_of(posterior):
    table = posterior.parameters()
    return {row["name"]: (row["mean"], row["sd"], row["mcse"]) for _, row in table.iterrows()}


def model_of(formula, data, family="gaussian", link=None, weights=None, priors=None, **sides):
    chosen = find_family(family, link, sides)
    design, response = _observe(formula, sides, data, chosen, weights, None)
    return build_model(specify(design, chosen, response, read_priors(priors)))


def mixed_table(seed=0, rows=400):
    """A response for every family, with nested and crossed groups."""
    random = np.random.default_rng(seed)
    g, h, (x, u) = (
        random.integers(24, size=rows),
        random.integers(9, size=rows),
        random.normal(size=(2, rows)),
    )
    level, slope = 0.5 * random.normal(size=(2, 24))
    eta = 0.5 * x + level[g] + 0.6 * slope[g] * x + 0.4 * random.normal(size=9)[h]
    time, end = np.exp(eta) * random.weibull(1.5, rows), random.exponential(3, rows)
    mean, share = np.exp(1 + eta), 1 / (1 + np.exp(-eta))
    return pd.DataFrame(
        {
            "g": g,
            "h": h,
            "top": g // 4,
            "x": x + 1,
            "u": u,
            "f": random.choice(["a", "b", "c"], rows),
            "w": random.uniform(0.5, 2, rows),
            "y": 10 + eta + 0.7 * random.standard_t(8, rows),
            "yes": random.logistic(eta) > 0,
            "wins": random.binomial(8, share),
            "count": random.negative_binomial(4, 4 / (4 + mean)),
            "sparse": random.poisson(mean) * (random.random(rows) > 0.3),
            "amount": random.gamma(5, mean / 5),
            "share": random.beta(10 * share, 10 * (1 - share)),
            "grade": np.digitize(random.logistic(eta), [-1.5, 0, 0.5, 2]),
            "time": np.minimum(time, end),
            "event": time < end,
            "entry": np.minimum(time, end) * random.uniform(0, 0.5, rows) * (u > 0),
            "lower": np.floor(4 * time) / 4,
            "upper": np.where(time < 3, np.floor(4 * time + 1) / 4, np.nan),
        }
    )


MODELS = {
    "linear": ("y ~ x + f + (x | g) + (1 | h)", {"weights": "w"}),
    "nested": ("y ~ x + offset(u / 9) + (1 | top/g)", {"dispersion": "~ 0 + f"}),
    "no groups": ("y ~ x * factor(g)", {"dispersion": "~ u"}),
    "no coefficients": ("I(y - 10) ~ 0 + (x | g)", {}),
    "student": ("y ~ x + (x || g)", {"family": "student"}),
    "log link": ("y ~ x + (1 | g)", {"link": "log"}),
    "binary": ("yes ~ x + (1 | g) + (1 | h)", {"family": "binomial", "link": "probit"}),
    "binomial": ("cbind(wins, 8 - wins) ~ x + (x + u | g)", {"family": "binomial"}),
    "negbinomial": ("count ~ x + (1 | g)", {"family": "negbinomial", "weights": "w"}),
    "inflated": ("sparse ~ x + (1 | g)", {"family": "poisson", "zero_inflation": "~ u"}),
    "gamma": ("amount ~ x + (x | g)", {"family": "gamma", "dispersion": "~ f"}),
    "beta": ("share ~ x + (1 | g)", {"family": "beta"}),
    "ordinal": ("grade ~ x + offset(w) + (1 | g)", {"family": "ordinal"}),
    "late entry": ("Surv(entry, time, event) ~ x + (1 | g)", {"family": "weibull"}),
    "intervals": ("Interval(lower, upper) ~ x + (1 | g)", {"family": "loglogistic"}),
}


def quick(formula, data, **options):
    return ranef.sample(formula, data, seed=1, **options)
