"""Awkward designs, with a response for every family. No kernel was shaped for these."""

import numpy as np
import pandas as pd
from scipy.special import expit

DESIGNS = {
    "text": "x + arm + (x | id)",
    "levels": "x + arm + site + (1 | id)",
    "wide": f"x + arm + {' + '.join(f'x{n}' for n in range(99))} + (1 | id)",
    "unequal": "x + arm + (x | id)",
    "crossed": "x + arm + (x | id) + (x | item) + (x | rater)",
    "plain": "x + arm",
}
LIFETIMES = ["weibull", "exponential", "lognormal", "loglogistic", "cox"]
FAMILIES = [
    "gaussian",
    "binomial",
    "poisson",
    "negbinomial",
    "gamma",
    "beta",
    "ordinal",
    *LIFETIMES,
]


def formula(design, family):
    return f"{'Surv(y, event)' if family in LIFETIMES else 'y'} ~ {DESIGNS[design]}"


def table(design, family, rows, seed=0):
    """Ids are text. They have 25 rows on average, and in `unequal` the kth has a share of 1 / k."""
    random, columns = np.random.default_rng(seed), {}
    x = columns["x"] = random.normal(size=rows)

    def factor(name, count, sd, slope=0.0, skew=0):
        shares = np.arange(1.0, count + 1) ** -skew
        codes = random.choice(count, rows, p=shares / shares.sum())
        labels = np.array([f"{name}-{own:012x}" for own in random.integers(2**48, size=count)])
        columns[name] = labels[codes]
        level, tilt = random.normal(size=(2, count))[:, codes]
        return sd * level + slope * tilt * x

    slope = 0.3 * ("(x | id)" in DESIGNS[design])
    eta = (
        0.4 * x + factor("arm", 3, 0.2) + factor("id", rows // 25, 0.6, slope, design == "unequal")
    )
    if design == "levels":
        eta += factor("site", 200, 0.2)
    if design == "crossed":
        eta += factor("item", 100, 0.4, 0.2) + factor("rater", 40, 0.3, 0.2)
    if design == "wide":
        columns |= {f"x{n}": random.normal(size=rows) + x / 2 for n in range(99)}
    y = response(random, family, eta)
    if family in LIFETIMES:
        end = random.uniform(0.5, 8, rows)
        columns["event"], y = (y < end).astype(float), np.ceil(365 * np.minimum(y, end))
    return pd.DataFrame(columns | {"y": y.astype(float)})


def response(random, family, eta):
    mean, rows = np.exp(eta), eta.size
    return {
        "gaussian": lambda: random.normal(eta),
        "student": lambda: eta + random.standard_t(4, rows),
        "binomial": lambda: random.binomial(1, expit(eta)),
        "poisson": lambda: random.poisson(2 * mean),
        "negbinomial": lambda: random.poisson(mean * random.gamma(2, size=rows)),
        "gamma": lambda: mean * random.gamma(4, size=rows),
        "beta": lambda: random.beta(8 * expit(eta), 8 * expit(-eta)).clip(1e-6, 1 - 1e-6),
        "ordinal": lambda: np.digitize(random.logistic(eta), [-1.5, -0.3, 0.5, 1.5]),
        "exponential": lambda: random.exponential(mean),
        "lognormal": lambda: random.lognormal(eta, 0.7),
        "loglogistic": lambda: np.exp(random.logistic(eta, 0.4)),
    }.get(family, lambda: mean * random.weibull(1.4, rows))()
