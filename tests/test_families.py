"""Each family's density, derivatives, moments and draws, against SciPy and finite differences."""

import numba
import numpy as np
import pytest
from pytest import approx
from support.direct import INVERSE_LINKS, log_density

from ranef.algebra import elementary
from ranef.families import FAMILIES, find_family
from ranef.families.evaluation import Rowwise, evaluate
from ranef.families.family import Given, Response, Times

ROWS, THRESHOLDS = 300, np.array([-1.0, 0.2, 0.9])
NAMES = ("gaussian", "binomial", "poisson", "negbinomial", "gamma", "beta", "ordinal")
EVERY = [find_family(name, link, ()) for name in NAMES for link in FAMILIES[name].links]
EVERY += [find_family(name, None, ["zero_inflation"]) for name in ("poisson", "negbinomial")]
every_family = pytest.mark.parametrize(
    "family", EVERY, ids=[f"{type(family).__name__}-{family.link.name}" for family in EVERY]
)


def rows_of(family, random, count=ROWS):
    bounded = family.name in ("binomial", "beta", "ordinal")
    eta = family.link.forward(random.uniform(*(0.05, 0.95) if bounded else (0.3, 20), count))
    given = Given(eta, dispersion=random.uniform(0, 4, count))
    if family.name == "binomial":
        given = given._replace(sizes=random.integers(1, 9, count).astype(float))
    if "zero_inflation" in family.predictors:
        given = given._replace(zero_inflation=random.normal(-1, 1, count))
    if family.name == "ordinal":
        given = given._replace(thresholds=THRESHOLDS, categories=np.arange(4.0))
    return given


def evaluated(family, y, given, shift=0.0):
    sizes = given.sizes if np.ndim(given.sizes) else None
    response = Response(family.to_mean_scale(y, given), sizes=sizes, categories=given.categories)
    ends, k = np.r_[0, THRESHOLDS, 0], y.clip(0, 3).astype(int)
    named = given._asdict() | {"mean": given.eta, "lower": ends[k], "upper": ends[k + 1]}
    predictors = np.array([named[name] for name in family.predictors]) + shift
    out = np.empty((1 + 3 * len(predictors), y.size))
    evaluate(Rowwise.of(family, response), predictors, out)
    return out[0] + family.constant(response), out[1:].reshape(3, len(predictors), -1)


@every_family
def test_log_density_has_every_constant(family):
    random = np.random.default_rng(0)
    y = family.draw(random, given := rows_of(family, random))
    zero = INVERSE_LINKS["logit"](given.zero_inflation)
    others = given.scale, given.sizes, zero, given.thresholds
    expected = log_density(family.name, family.link.name, y, given.eta, *others)
    assert evaluated(family, y, given)[0] == approx(expected, abs=1e-10)


@every_family
def test_derivatives_match_differences(family):
    random = np.random.default_rng(1)
    y = family.draw(random, given := rows_of(family, random))
    _, derivatives = evaluated(family, y, given)
    for j, step in enumerate(1e-6 * np.eye(len(family.predictors))[:, :, None]):
        up, down = (evaluated(family, y, given, side * step) for side in (1, -1))
        assert derivatives[0, j] == approx((up[0] - down[0]) / 2e-6, rel=1e-5, abs=1e-6)
        if j == 0:
            assert derivatives[1:] == approx((up[1] - down[1])[:2] / 2e-6, rel=1e-5, abs=1e-5)


@every_family
def test_draws_have_the_stated_moments_and_distribution(family):
    random, count = np.random.default_rng(2), 100_000
    given = rows_of(family, random, 1).take(np.zeros(count, int))
    y, one = family.draw(random, given), given.take(slice(1))
    values, variance = family.to_mean_scale(y, given), family.variance(one)[0]
    assert values.mean() == approx(family.mean(one)[0], abs=4 * (variance / count) ** 0.5)
    assert values.var() == approx(variance, rel=0.05)
    for cut in y[:3]:
        assert np.mean(y <= cut) == approx(family.cdf(np.array([cut]), one)[0], abs=0.007)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_far_tails_stay_finite(link):
    eta = np.array([-800.0, -40, -31, -29, 29, 31, 40, 800] * 2)
    family, y = find_family("binomial", link, ()), np.repeat([0.0, 1.0], 8)
    values, derivatives = evaluated(family, y, Given(eta))
    assert np.isfinite(derivatives).all()
    assert (np.diff(values[:8]) <= 0).all()
    assert (np.diff(values[8:]) >= 0).all()


def test_the_negative_binomial_tends_to_the_poisson():
    y, eta = np.arange(30.0), np.linspace(-1, 3, 30)
    limit = evaluated(find_family("negbinomial", None, ()), y, Given(eta, 1.0, np.full(30, 35.0)))
    assert limit[0] == approx(log_density("poisson", "log", y, eta), abs=1e-11)


def test_exp_and_log_keep_their_digits():
    @numba.njit
    def each(x):
        return [
            (*elementary.exp_and_expm1(v), elementary.log(abs(v)), elementary.log1p(abs(v)))
            for v in x
        ]

    random = np.random.default_rng(3)
    x = np.r_[
        random.uniform(-700, 700, 2000),
        random.normal(size=2000) * 10.0 ** random.uniform(-20, 1, 2000),
    ]
    expected = np.c_[np.exp(x), np.expm1(x), np.log(abs(x)), np.log1p(abs(x))]
    assert np.array(each(x)) == approx(expected, rel=1e-15, abs=0)


@pytest.mark.parametrize("name", ["weibull", "exponential", "lognormal", "loglogistic"])
def test_censored_derivatives_match_differences(name):
    family, random = find_family(name, None, ()), np.random.default_rng(4)
    lower = random.uniform(0.5, 2, ROWS) * random.choice([0, 1, 1, 1], ROWS)
    upper = np.where(lower > 0, lower + random.choice([0, 0.5, np.inf], ROWS), 1.0)
    times = Times(lower * random.choice([0, 0.5], ROWS), lower, upper)
    rowwise, count = Rowwise.of(family, Response(lower, times=times)), len(family.predictors)
    predictors, (here, up, down) = (
        random.normal(0, 0.5, (count, ROWS)),
        np.empty((3, 1 + 3 * count, ROWS)),
    )
    evaluate(rowwise, predictors, here)
    for j, step in enumerate(1e-6 * np.eye(count)[:, :, None]):
        evaluate(rowwise, predictors + step, up)
        evaluate(rowwise, predictors - step, down)
        slopes = (up - down) / 2e-6
        assert here[1 + j] == approx(slopes[0], rel=1e-5, abs=1e-5)
        if j == 0:
            assert here[1 + count :] == approx(slopes[1 : 1 + 2 * count], rel=1e-5, abs=1e-4)
