"""Comparing fits. The recorded figures are those of lme4 2.0.6 and glmmTMB 1.1.14."""

import numpy as np
import pytest
from pytest import approx

import ranef


def test_likelihood_ratio_test_matches_r():
    herds = ranef.datasets.load("cbpp")
    small, large = (
        ranef.fit(f"cbind(incidence, size - incidence) ~ {fixed} + (1 | herd)", herds, "binomial")
        for fixed in ("1", "factor(period)")
    )
    for table in (ranef.compare(small, large), ranef.compare(large, small)):
        assert table.loc[1, ["statistic", "df", "p_value"]].tolist() == approx(
            [25.610063, 3, 1.150937e-5], rel=1e-5
        )
        assert sorted(table["aic"]) == [large.aic, small.aic]


@pytest.mark.parametrize("fixed", ["1", "I(10 * Days)"])
def test_reml_fits_with_other_fixed_columns_are_refitted(sleep, sleep_fit, fixed):
    formula = f"Reaction ~ {fixed} + (1 | Subject)"
    with pytest.warns(ranef.RanefWarning, match="refitted by ML"):
        table = ranef.compare(ranef.fit(formula, sleep), sleep_fit)
    assert table["method"].tolist() == ["ML", "ML"]
    assert table["loglik"].tolist() == approx(
        [ranef.fit(formula, sleep, method="ML").loglik, -875.96967]
    )


def test_reml_fits_with_the_same_fixed_columns_stay(sleep, sleep_fit):
    table = ranef.compare(ranef.fit("Reaction ~ Days + (1 | Subject)", sleep), sleep_fit)
    assert table["statistic"][1] == approx(2 * (893.2325427 - 871.8141360))


def test_different_rows_are_refused_even_if_equally_many(sleep):
    data = sleep.assign(
        a=sleep["Days"].mask(sleep.index < 7), b=sleep["Days"].mask(sleep.index > 172)
    )
    with pytest.raises(ranef.RanefError, match=r"different rows.*'a' is missing in 7"):
        ranef.compare(*(ranef.fit(f"Reaction ~ {name} + (1 | Subject)", data) for name in "ab"))
    with pytest.raises(ranef.RanefError, match="responses"):
        ranef.compare(*(ranef.fit("Reaction ~ Days", part) for part in (sleep[:90], sleep[90:])))


def test_likelihoods_of_different_things_are_refused(sleep, sleep_fit):
    with pytest.raises(ranef.RanefError, match=r"'Reaction' and 'log\(Reaction\)'"):
        ranef.compare(sleep_fit, ranef.fit("log(Reaction) ~ Days", sleep))
    with pytest.raises(ranef.RanefError, match="measure likelihood in different ways"):
        ranef.compare(
            *(ranef.fit("Days ~ Reaction", sleep, name) for name in ("gaussian", "poisson"))
        )
    with pytest.raises(ranef.RanefError, match="two or more"):
        ranef.compare([sleep_fit, sleep_fit])


def test_only_nested_models_get_a_test():
    data = ranef.datasets.load("epil")
    fits = [
        ranef.fit("y ~ age + (1 | subject)", data, "poisson"),
        ranef.fit("y ~ trt + base + (1 | subject)", data, "poisson"),
        ranef.fit("y ~ trt + poly(base, 2) + (1 | subject)", data, "negbinomial"),
        ranef.fit(
            "y ~ trt + poly(base, 2) + (1 | subject)", data, "negbinomial", dispersion="~ trt"
        ),
    ]
    assert ranef.compare(*fits)["df"].tolist() == approx([np.nan, np.nan, 2, 1], nan_ok=True)


@pytest.mark.filterwarnings("ignore:The variance of")
def test_quadratures_are_put_on_one_footing():
    data, formula = ranef.datasets.load("epil"), "y ~ trt + (1 | subject)"
    fine, rough = (ranef.fit(formula, data, "poisson", quadrature=q) for q in (9, 1))
    with pytest.warns(ranef.RanefWarning, match="refitted with 9-point"):
        assert ranef.compare(rough, fine)["loglik"].tolist() == approx([fine.loglik] * 2)
    crossed = ranef.fit(f"{formula} + (1 | period)", data, "poisson")
    with pytest.warns(ranef.RanefWarning, match="refitted with the Laplace"):
        assert ranef.compare(fine, crossed)["loglik"][0] == approx(rough.loglik)


@pytest.mark.filterwarnings("ignore:The (variance|correlation|effects)")
@pytest.mark.parametrize(
    ("small", "large", "nested"),
    [
        ("(Days || Subject)", "(Days | Subject)", True),
        ("(1 | Subject/half)", "(0 + half | Subject)", True),
        ("(1 | Subject:half)", "(1 | Subject) + (1 | half)", False),
        ("(1 | Subject)", "(0 + Days + I(Days^2) | Subject)", False),
        ("(Days | Subject)", "(Days + half + sin(Days) || Subject)", False),
    ],
)
def test_group_terms_are_tested_only_if_nested(sleep, small, large, nested):
    data = sleep.assign(half=np.where(sleep["Days"] < 5, "early", "late"))
    fits = (ranef.fit(f"Reaction ~ Days + {bars}", data) for bars in (small, large))
    assert np.isfinite(ranef.compare(*fits)["p_value"][1]) == nested


def test_names_and_mixed_methods(sleep, sleep_fit):
    fits = [ranef.fit(f"Reaction ~ {own}", sleep, method="ML") for own in ("1", "Days")]
    assert ranef.compare(*fits, names=["flat", "line"])["model"].tolist() == ["flat", "line"]
    with pytest.raises(ranef.RanefError, match="one name for each"):
        ranef.compare(*fits, names=["flat"])
    with pytest.raises(ranef.RanefError, match="no score in common"):
        ranef.compare(sleep_fit, ranef.sample("Reaction ~ Days", sleep, seed=1))
