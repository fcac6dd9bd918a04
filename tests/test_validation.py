"""Cross-validation, against closed forms, brute-force refits and ArviZ."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from support.draws import mixed_table, quick

import ranef
from ranef.inference.bayes.compare import stacking_weights
from ranef.inference.bayes.psis import leave_one_out

TABLE = mixed_table()


def test_smoothing_agrees_with_arviz():
    from arviz_stats.base import array_stats
    from scipy.special import logsumexp

    logs = (
        -np.square(np.random.default_rng(0).normal(size=(12, 2500)))
        * np.linspace(0.05, 0.8, 12)[:, None]
    )
    weights, k = array_stats.psislw(logs)
    found = leave_one_out(logs)
    assert found[0] == approx(logsumexp(weights + logs, 1))
    assert found[1] == approx(k)


def test_against_the_closed_form_when_the_variances_are_known():
    """Groups of two or three with two effects each, so that plain importance sampling fails."""
    data = TABLE[:60]
    pinned = {"sd": "lognormal(0, 0.001)", "sigma": "lognormal(-0.5, 0.001)"}
    priors = {"Intercept": "normal(10, 2)", "x": "normal(0, 2)", **pinned}
    posterior = quick("y ~ x + (x || g)", data, priors=priors)
    x, g, rest = data["x"].to_numpy(), data["g"].to_numpy(), data["y"].to_numpy() - 10
    covariance = (4 + (g == g[:, None])) * (1 + np.outer(x, x)) + np.exp(-1) * np.eye(60)
    precision = np.linalg.inv(covariance)
    exact = stats.norm.logpdf(
        precision @ rest / precision.diagonal(), 0, precision.diagonal() ** -0.5
    )
    score = posterior.loo()
    assert "integrated out" in str(score)
    assert score.pointwise == approx(exact, abs=0.15)
    assert score.elpd == approx(exact.sum(), abs=0.5)
    assert score.se == approx(np.sqrt(60) * exact.std(ddof=1), rel=0.05)

    apart = [
        np.linalg.solve(covariance[g != k][:, g != k], covariance[g != k, i])
        for i, k in enumerate(g)
    ]
    means = [own @ rest[g != k] for own, k in zip(apart, g, strict=True)]
    variances = covariance.diagonal() - [
        own @ covariance[g != g[i], i] for i, own in enumerate(apart)
    ]
    by_group = posterior.kfold(100, by="g")
    assert by_group.pointwise == approx(stats.norm.logpdf(rest, means, np.sqrt(variances)), abs=0.2)
    assert np.array_equal(posterior.kfold(100, by=data["g"]).pointwise, by_group.pointwise)


def test_integration_agrees_with_a_refit_for_every_row():
    priors = {"Intercept": "normal(0, 10)", "coef": "normal(0, 5)", "sd": "exponential(1)"}
    formula = "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)"
    posterior = quick(formula, ranef.datasets.load("cbpp"), family="binomial", priors=priors)
    score, refitted = posterior.loo(), posterior.kfold(56)
    assert score.pareto_k.max() < 0.7
    assert score.elpd == approx(refitted.elpd, abs=0.5)
    assert score.pointwise == approx(refitted.pointwise, abs=0.25)


def test_a_row_that_dominates_is_refitted():
    data = TABLE[:25].copy()
    data.loc[0, ["x", "y"]] = 9.0, 8.0
    priors = {"Intercept": "normal(10, 5)", "x": "normal(0, 5)", "sigma": "exponential(1)"}
    posterior = quick("y ~ x", data, priors=priors, draws=5000)
    with pytest.warns(ranef.RanefWarning, match="Pareto k is above 0.7 in row 1 "):
        posterior.loo(refits=0)
    a, b, sigma = (quick("y ~ x", data[1:], priors=priors, draws=5000).draws(n) for n in priors)
    assert "refitted" in str(posterior.loo())
    assert posterior.loo().pointwise[0] == approx(
        np.log(stats.norm.pdf(8, a + 9 * b, sigma).mean()), abs=0.4
    )


def test_the_verdict_can_be_that_it_cannot_decide():
    flat, good, padded = (quick(f"y ~ {terms} + (1 | g)", TABLE) for terms in ("1", "x", "x + u"))
    assert list(ranef.compare(flat, good)["verdict"]) == ["worse", "best"]
    table = ranef.compare(flat, good, padded.loo())
    assert list(table["verdict"]) == ["worse", "cannot decide", "cannot decide"]
    best = (flat, good, padded)[table["elpd"].argmax()]
    differences = flat.loo().pointwise - best.loo().pointwise
    assert (table["elpd_diff"][0], table["se_diff"][0]) == approx(
        (differences.sum(), 20 * differences.std(ddof=1))
    )
    assert table["weight"].sum() == approx(1)


def test_stacking_finds_the_best_mixture():
    y = np.random.default_rng(0).normal([0] * 700 + [3] * 300)
    logs = stats.norm.logpdf(y, [[0], [3], [-9]])
    shares = np.linspace(0.001, 0.999, 999)[:, None]
    best = shares[
        np.log(shares * np.exp(logs[0]) + (1 - shares) * np.exp(logs[1])).sum(1).argmax(), 0
    ]
    assert stacking_weights(logs) == approx([best, 1 - best, 0], abs=0.002)


def test_unlike_things_are_not_compared():
    one = quick("y ~ x + (1 | g)", TABLE)
    others = {
        "different rows": quick("y ~ x", TABLE[1:]),
        "responses": quick("log(y) ~ x", TABLE),
        "two or more": ranef.fit("y ~ x", TABLE),
        "not cross-validated alike": one.kfold(3),
        "prior alone": quick("y ~ x", TABLE, prior_only=True),
    }
    for message, other in others.items():
        with pytest.raises(ranef.RanefError, match=message):
            ranef.compare(one, other)
    with pytest.raises(ranef.RanefError, match=r"no grouping 'h'. Give 'g', or the column"):
        one.kfold(by="h")


def test_a_group_that_is_left_out_has_its_effects_integrated():
    """Drawn from their prior, they would hardly ever come near groups this far apart."""
    random, g = np.random.default_rng(0), np.arange(10).repeat(3)
    y = 1000 * random.normal(size=10)[g] + random.normal(size=30)
    priors = {"sd": "lognormal(7, 0.001)", "Intercept": "normal(0, 0.001)"}
    score = quick("y ~ 1 + (1 | g)", {"y": y, "g": g}, priors=priors).kfold(5, by="g")
    assert score.pointwise == approx(stats.norm.logpdf(y, 0, np.exp(7)), abs=0.01)


def test_a_fixed_factor_cannot_predict_a_new_level():
    with pytest.raises(ranef.RanefError, match="use a group term"):
        quick("y ~ factor(h)", TABLE).kfold(3, by=TABLE["h"])
