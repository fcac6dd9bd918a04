"""A model of each sort that plots and reports must handle."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

import ranef
from ranef.datasets import load

SLEEP = "Reaction ~ Days + (Days | Subject)"


def _mixed():
    random, rows = np.random.default_rng(0), 240
    data = pd.DataFrame(
        {
            "a": np.arange(rows) % 12,
            "b": random.integers(8, size=rows),
            "f": random.choice(list("pqr"), rows),
        }
    )
    data["x"], data["day"] = (
        random.uniform(1, 3, rows),
        pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(90, size=rows), "D"),
    )
    eta = (
        random.normal(size=12)[data["a"]] / 2 + random.normal(size=8)[data["b"]] / 2 + data["x"] / 3
    )
    time = np.exp(eta) * random.weibull(1.5, rows)
    return data.assign(
        y=eta + random.normal(size=rows),
        count=random.poisson(np.exp(eta + 1)) * (random.random(rows) < 0.7),
        size=np.exp(eta) * random.gamma(5, size=rows),
        share=random.beta(2 * np.exp(eta), 3),
        low=np.floor(time),
        high=np.floor(time) + 1,
        time=time + 0.05,
        entry=0.05 * (random.random(rows) < 0.3),
        event=random.random(rows) < 0.8,
    )


MIXED = _mixed()
FITS = {
    "linear": (SLEEP, load("sleepstudy"), "gaussian", {}),
    "nested": ("yield ~ Variety * nitro + (1 | Block/Variety)", load("oats"), "gaussian", {}),
    "chinese": ("长势 ~ 施肥 + (1 | 植物种类)", load("plant_growth"), "gaussian", {}),
    "empty": ("y ~ 1 + (1 | a)", MIXED, "gaussian", {}),
    "dated": ("y ~ day + ns(x, 2) + (1 | a) + (1 | b)", MIXED, "gaussian", {"dispersion": "~ f"}),
    "repeated": (
        "score ~ arm * factor(week)",
        load("trial"),
        "gaussian",
        {"residual": "us(week | patient)"},
    ),
    "trials": (
        "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)",
        load("cbpp"),
        "binomial",
        {},
    ),
    "zeros": ("count ~ f + offset(log(x)) + (1 | a)", MIXED, "poisson", {"zero_inflation": "~ 1"}),
    "gamma": ("size ~ x * f", MIXED, "gamma", {}),
    "beta": ("share ~ x + (1 | a)", MIXED, "beta", {"link": "probit"}),
    "ordinal": ("rating ~ temp + contact + (1 | judge)", load("wine"), "ordinal", {}),
    "weibull": ("Surv(week, arrest) ~ fin", load("rossi"), "weibull", {}),
    "intervals": ("Interval(low, high) ~ x + (1 | a)", MIXED, "lognormal", {}),
    "cox": ("Surv(entry, time, event) ~ x + strata(f) + (1 | a)", MIXED, "cox", {}),
}
POSTERIORS = {
    "linear posterior": FITS["linear"],
    "logistic posterior": ("correct ~ trial + (trial | learner)", load("learning"), "binomial", {}),
    "ordinal posterior": FITS["ordinal"],
    "student posterior": ("y ~ f + (1 | a) + (1 | b)", MIXED, "student", {"dispersion": "~ x"}),
    "weibull posterior": ("Surv(time, status) ~ sex + (1 | id)", load("kidney"), "weibull", {}),
    "prior": (SLEEP, load("sleepstudy"), "gaussian", {"prior_only": True}),
}
NAMES = [*FITS, *POSTERIORS]


@cache
def model(name):
    formula, data, family, options = (FITS | POSTERIORS)[name]
    with warnings.catch_warnings(action="ignore", category=ranef.RanefWarning):
        if name in FITS:
            return ranef.fit(formula, data, family, **options)
        return ranef.sample(formula, data, family, seed=1, draws=500, **options)
