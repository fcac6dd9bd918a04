"""Predictions and residuals of generalized models, against integrals, simulation and formulas."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import integrate, special, stats
from support.generalized import random_case

import ranef

LIMITS = ["estimate", "conf_low", "conf_high"]


@pytest.fixture(scope="module")
def curve():
    return ranef.fit(
        "correct ~ trial + (trial | learner)", ranef.datasets.load("learning"), "binomial"
    )


@pytest.fixture(scope="module")
def seizures():
    data = ranef.datasets.load("epil")
    return ranef.fit("y ~ log(base) + (1 | subject)", data, "poisson", zero_inflation="~ age")


def test_the_typical_group_and_the_average_differ(curve):
    x, beta = np.array([1, 15]), curve.coefficients()["estimate"]
    error = np.sqrt(x @ curve.vcov() @ x) * np.array([0, -1.959964, 1.959964])
    typical = curve.predict({"trial": 15}, groups=False).iloc[0]
    assert typical.tolist() == approx(special.expit(x @ beta + error))
    sds, (correlation,) = curve.variances()["sd"] * x, curve.correlations()["correlation"]
    sd = np.sqrt(sds @ sds + 2 * correlation * sds.prod())
    expected = integrate.quad(
        lambda z: special.expit(x @ beta + sd * z) * stats.norm.pdf(z), -9, 9
    )[0]
    average = curve.predict({"trial": 15}, groups="average").iloc[0]
    assert average["estimate"] == approx(expected, rel=1e-7)
    assert average["conf_high"] < typical["conf_high"]
    unseen = curve.predict({"trial": 15, "learner": "new"}, kind="link").iloc[0]
    assert unseen["conf_high"] - unseen["estimate"] == approx(np.hypot(error[2], 1.959964 * sd))


def test_the_averages_interval_allows_for_the_variance():
    """With an intercept alone, the average is close to the mean of the groups' means."""
    random = np.random.default_rng(0)
    g = np.arange(400).repeat(4)
    data = pd.DataFrame({"g": g, "y": random.logistic(random.normal(-2, 3, 400)[g]) > 0})
    found = (
        ranef.fit("y ~ 1 + (1 | g)", data, "binomial").predict({"g": 0}, groups="average").iloc[0]
    )
    means = data.groupby("g")["y"].mean()
    assert found["estimate"] == approx(means.mean(), abs=0.003)
    assert found["conf_high"] - found["conf_low"] == approx(2 * 1.96 * means.sem(), rel=0.03)


def test_a_groups_interval_comes_from_the_joint_hessian():
    case = random_case(0)
    fit = case.fit(quadrature=1)
    values, roots = case.estimates_of(fit)
    z, u, hessian, _ = case.direct.mode(values, roots)
    slopes = []
    for name, value in values.items():
        moved = case.direct.mode(values | {name: value + 1e-3}, roots)[1]
        slopes.append(case.direct.columns[name] + z @ (moved - u) / 1e-3)
    slopes = np.transpose(slopes)
    variance = np.sum(z @ np.linalg.inv(hessian) * z, 1) + np.sum(
        slopes @ fit.vcov().to_numpy() * slopes, 1
    )
    found = fit.predict(kind="link")
    assert (found["conf_high"] - found["estimate"]).tolist() == approx(
        1.959964 * np.sqrt(variance), rel=1e-3
    )


def test_the_mean_allows_for_extra_zeros_and_the_link_does_not(seizures):
    beta, new = seizures.coefficients()["estimate"].to_numpy(), {"base": 20, "age": 30}
    link, zero = beta[:2] @ [1, np.log(20)], special.expit(beta[2:] @ [1, 30])
    assert seizures.predict({"base": 20}, "link", groups=False)["estimate"][0] == approx(link)
    slopes = np.array([1, np.log(20), -zero, -30 * zero])
    errors = np.sqrt(slopes @ seizures.vcov() @ slopes) * np.array([0, -1.959964, 1.959964])
    assert seizures.predict(new, groups=False).iloc[0].tolist() == approx(
        (1 - zero) * np.exp(link + errors)
    )


@pytest.mark.parametrize("seed", [0, 4, 7, 8, 9, 12, 14, 17, 19, 20])
def test_an_observations_interval_holds_simulated_ones(seed):
    """The parameters' uncertainty makes the interval a little wider than the simulation."""
    case = random_case(seed)
    fit = case.fit()
    found = fit.predict(case.data.head(20), "observation", "average", level=0.8)
    draws = fit.simulate(1000, seed=1)[:, :20] / case.direct.trials[:20]
    low, high = found["conf_low"].to_numpy(), found["conf_high"].to_numpy()
    assert np.mean((draws >= low) & (draws <= high)) > 0.79
    assert np.mean((draws > low) & (draws < high)) < 0.85
    assert draws.mean() == approx(found["estimate"].mean(), rel=0.05)


def test_ordinal_probabilities():
    wine = ranef.datasets.load("wine")
    fit = ranef.fit("rating ~ temp + (1 | judge)", wine, "ordinal")
    *thresholds, warm = fit.coefficients()["estimate"]
    chances = np.diff(special.expit(np.array(thresholds) - warm), prepend=0, append=1)
    new = {"temp": ["warm", None]}
    wide, long = fit.predict(new, groups=False), fit.predict(new, "probability", groups=False)
    assert wide.loc[0, "P(1)":"P(5)"].tolist() == approx(chances)
    assert wide["estimate"][0] == approx(chances @ [1, 2, 3, 4, 5])
    assert long["estimate"][:5].tolist() == approx(chances)
    assert long[["row", "category"]].iloc[6].tolist() == [1, "2"]
    assert long["estimate"][5:].isna().all()
    first = fit.predict({"temp": "cold"}, "probability", groups=False).loc[0, LIMITS]
    assert first.tolist() == approx(
        special.expit(fit.coefficients().loc[0, LIMITS].to_numpy(float))
    )


def test_categories_keep_their_own_numbers_or_are_counted_from_one():
    wine = ranef.datasets.load("wine")
    names = ["none", "slight", "some", "much", "intense"]
    data = wine.assign(tens=10 * wine["rating"], word=np.array(names)[wine["rating"] - 1])
    tens = ranef.fit("tens ~ temp", data, "ordinal")
    words = ranef.fit("word ~ temp", data, "ordinal", levels={"word": names})
    assert words.coefficients()["term"][0] == "none|slight"
    assert tens.simulate(3, seed=1) == approx(10 * words.simulate(3, seed=1))
    assert tens.residuals() == approx(10 * words.residuals())


def test_pearson_and_deviance_residuals():
    data = ranef.datasets.load("epil")
    fit = ranef.fit("y ~ trt + (1 | subject)", data, "negbinomial")
    y, mean, shape = data["y"].to_numpy(), fit.predict()["estimate"].to_numpy(), fit.shape
    assert fit.residuals("pearson") == approx((y - mean) / np.sqrt(mean + mean**2 / shape))
    half = special.xlogy(y, y / mean) - (y + shape) * np.log((y + shape) / (mean + shape))
    assert fit.residuals("deviance") == approx(np.sign(y - mean) * np.sqrt(2 * half), abs=1e-6)


def test_quantile_residuals_are_normal_only_under_the_right_family():
    random = np.random.default_rng(0)
    g = np.arange(500).repeat(4)
    data = {"g": g, "y": random.poisson(random.gamma(0.7, np.exp(random.normal(1.5, 0.3, 500))[g]))}
    right, wrong = (
        ranef.fit("y ~ 1 + (1 | g)", data, family).residuals("quantile", seed=1)
        for family in ("negbinomial", "poisson")
    )
    assert stats.kstest(wrong, "norm").pvalue < 1e-6 < 0.05 < stats.kstest(right, "norm").pvalue


def test_icc_uses_each_familys_own_variance(curve):
    data = ranef.datasets.load("epil")
    for family, link, own in [("binomial", "logit", np.pi**2 / 3), ("binomial", "probit", 1)]:
        fit = ranef.fit("I(y > 4) ~ 1 + (1 | subject)", data, family, link=link)
        assert fit.icc() == approx(1 / (1 + own / fit.variances()["variance"][0]))
    fit = ranef.fit("y ~ 1 + (1 | subject)", data, "negbinomial")
    between = fit.variances()["variance"][0]
    mean = np.exp(fit.coefficients()["estimate"][0] + between / 2)
    assert fit.icc() == approx(between / (between + np.log1p(1 / mean + 1 / fit.shape)))
