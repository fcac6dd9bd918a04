"""Stating priors, and drawing from them alone."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from support.draws import MODELS, mixed_table, quick

import ranef

TABLE = mixed_table()
FORMULA = "y ~ x + f + (x + u | g)"


@pytest.mark.parametrize(
    ("name", "text", "distribution"),
    [
        ("Intercept", "normal(3, 2)", stats.norm(3, 2)),
        ("x", "Student-T(4, -1, 0.5)", stats.t(4, -1, 0.5)),
        ("f[b]", " cauchy( 1 , 2e0 ) ", stats.cauchy(1, 2)),
        ("sigma", "HalfNormal(3)", stats.halfnorm(0, 3)),
        ("sd(g: Intercept)", "half_cauchy(0, 2)", stats.halfcauchy(0, 2)),
        ("sd(g: x)", "half_student_t(1, 3)", stats.halfcauchy(0, 3)),
        ("sd(g: u)", "exponential(4)", stats.expon(0, 1 / 4)),
        ("sigma", "gamma(0.3, 5)", stats.gamma(0.3, 0, 1 / 5)),
        ("sigma", "lognormal(1, 0.5)", stats.lognorm(0.5, 0, np.e)),
        ("cor(g: x, u)", "lkj(3)", stats.beta(3.5, 3.5, -1, 2)),
    ],
)
def test_a_stated_prior_is_for_the_parameter_as_the_formula_defines_it(name, text, distribution):
    prior = quick(FORMULA, TABLE, priors={name: text}, prior_only=True)
    assert stats.kstest(prior.draws(name).ravel(), distribution.cdf).pvalue > 1e-3


def test_a_name_wins_over_its_class():
    stated = {
        "f[c]": "normal(9, 1)",
        "coef": "normal(0, 1)",
        "sd": "exponential(1)",
        "sd(g: u)": "half_normal(7)",
    }
    found = quick(FORMULA, TABLE, priors=stated, prior_only=True).priors
    assert [found[name] for name in ("x", "f[b]", "f[c]")] == ["normal(0, 1)"] * 2 + [
        "normal(9, 1)"
    ]
    assert (found["sd(g: x)"], found["sd(g: u)"]) == ("exponential(1)", "half_normal(7)")
    assert found["Intercept"].endswith("centred")


def test_a_centred_prior_is_for_the_mean_of_the_predictor():
    prior = quick(FORMULA, TABLE, priors={"Intercept": "normal(3, 2) centred"}, prior_only=True)
    means = prior.predict_draws(groups=False).mean(1)
    assert stats.kstest(means, stats.norm(3, 2).cdf).pvalue > 1e-3


def test_a_sigma_prior_is_for_each_level_of_the_dispersion():
    priors = {"sigma": "exponential(2)"}
    prior = quick("y ~ x", TABLE, dispersion="~ 0 + f", priors=priors, prior_only=True)
    for level in "abc":
        assert (
            stats.kstest(prior.draws(f"sigma(f[{level}])").ravel(), stats.expon(0, 0.5).cdf).pvalue
            > 1e-3
        )
        assert np.log(prior.draws(f"sigma(f[{level}])")) == approx(
            prior.draws(f"dispersion: f[{level}]")
        )


@pytest.mark.parametrize("name", MODELS)
def test_the_printed_priors_are_those_in_force(name):
    formula, options = MODELS[name]
    first = quick(formula, TABLE, prior_only=True, draws=50, **options)
    again = quick(formula, TABLE, prior_only=True, draws=50, priors=first.priors, **options)
    assert again.parameters(groups=True).equals(first.parameters(groups=True))
    assert all(text in str(first) for text in first.priors.values())
    assert first.simulate(3, seed=1).shape == (3, len(TABLE))


def test_a_predictor_named_like_a_parameter_is_kept_apart():
    priors = {"`sigma`": "normal(-5, 0.1)", "sigma": "exponential(1)"}
    prior = quick("y ~ sigma", TABLE.assign(sigma=TABLE["x"]), priors=priors, prior_only=True)
    assert prior.draws("`sigma`").max() < 0 < prior.draws("sigma").min()


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        (
            {"intercept": "normal(0, 1)"},
            r"matches no parameter. Did you mean 'Intercept'.*'sd\(g: u\)'.*'coef'",
        ),
        ({"shape": "gamma(1, 1)"}, "matches no parameter"),
        ({"sd": "normal(0, 1)"}, r"'sd\(g: Intercept\)' is positive. Use 'half_normal\(sd\)'"),
        ({"x": "exponential(1)"}, "'x' can have any sign"),
        ({"cor": "normal(0, 1)"}, r"Use 'lkj\(eta\)'"),
        ({"x": "normal(0)"}, r"Write normal\(mean, sd\)"),
        ({"x": "normal(0, -1)"}, "sd must be between 1e-100 and"),
        ({"x": "normal(nan, 1)"}, "mean must be between"),
        ({"x": "norml(0, 1)"}, "Use 'normal'"),
        ({"x": "__import__('os')"}, "Write it as text"),
        ({"sd": "gamma(0.001, 0.001)"}, "rule the groups out"),
        ({"x": 3}, "Write it as text"),
        ({"x": "normal(0, 1) centred"}, "Drop 'centred'"),
        ({"cor(g: x, u)": "lkj(1)", "cor(g: Intercept, x)": "lkj(3)"}, "one joint prior"),
        ({"cor": "lkj(1) centred", "sd": "exponential(1)"}, "both be centred"),
        ("normal(0, 1)", "must map names"),
    ],
)
def test_bad_priors_are_refused(priors, message):
    with pytest.raises(ranef.RanefError, match=message):
        quick(FORMULA, TABLE, priors=priors)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "cox"}, "Use weibull"),
        ({"chains": 0}, "chains cannot be 0"),
        ({"draws": 10.5}, "draws cannot be 10.5"),
        ({"warmup": -1}, "warmup cannot be -1"),
        ({"seed": -1}, "seed cannot be -1"),
        ({"prior_only": "no"}, "prior_only cannot be"),
        ({"chains": 1000, "draws": 10**7}, "Ask for fewer draws"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ranef.RanefError, match=message):
        ranef.sample(FORMULA, TABLE, **options)


def test_student_cannot_be_fitted():
    with pytest.raises(ranef.RanefError, match="Use sample"):
        ranef.fit(FORMULA, TABLE, "student")


def test_predictors_named_like_the_intercept_or_a_class_are_kept_apart():
    data, priors = TABLE.assign(Intercept=TABLE["x"], sd=TABLE["u"]), {"sd": "exponential(1)"}
    posterior = quick("y ~ Intercept + sd + (1 | g)", data, priors=priors)
    assert list(posterior.priors)[:3] == ["Intercept", "`Intercept`", "`sd`"]


def test_one_parameter_cannot_have_two_priors():
    priors = {"dispersion: Intercept": "normal(3, 1)", "sigma": "exponential(1)"}
    with pytest.raises(ranef.RanefError, match="are one parameter"):
        quick("y ~ x", TABLE, dispersion="~ u", priors=priors)


def test_a_prior_far_from_the_data_gets_a_warning():
    with pytest.warns(ranef.RanefWarning, match="disagree with the prior normal.0, 0.01. for 'x'"):
        quick("y ~ x", pd.concat([TABLE] * 20), priors={"x": "normal(0, 0.01)"})


def test_defaults_hold_a_rare_separated_level_and_many_thresholds():
    data = TABLE.assign(rare=TABLE.index < 4, yes=TABLE["yes"] | (TABLE.index < 4))
    assert quick("yes ~ rare", data, family="binomial").priors["rare[True]"] == "normal(0, 5)"
    data = TABLE.assign(rating=pd.qcut(TABLE["y"], 100, labels=False))
    fit = ranef.fit("rating ~ x", data, "ordinal").coefficients().iloc[-1]
    found = quick("rating ~ x", data, family="ordinal").draws("x").mean()
    assert found == approx(fit["estimate"], abs=0.3 * fit["std_error"])


def test_a_term_stands_for_its_coefficients():
    stated = {
        "f[c]:x": "normal(9, 1)",
        "f:x": "normal(0, 5)",
        "coef": "normal(0, 1)",
        "dispersion: f": "normal(0, 2)",
    }
    options = {"dispersion": "~ 0 + f", "prior_only": True}
    found = quick("y ~ 0 + f + f:x", TABLE, priors=stated, **options).priors
    names = "f[c]:x", "f[a]:x", "f[a]", "dispersion: f[b]"
    assert [found[name] for name in names] == list(stated.values())
    with pytest.raises(ranef.RanefError, match="the terms 'f', 'f:x'"):
        quick("y ~ 0 + f + f:x", TABLE, priors={"x:f": "normal(0, 1)"}, **options)
