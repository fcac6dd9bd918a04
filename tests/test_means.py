"""Marginal means, contrasts and hypotheses, against predictions on a whole grid."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats
from support.draws import mixed_table, quick

import ranef
from ranef.inference.means.adjust import range_tail

TABLE = mixed_table()
FORMULA = "y ~ f * poly(x, 2) + factor(top) * f + u + I(u > 0) + offset(log(w)) + (1 | g)"


def whole_grid(**values):
    values = {"f": "abc", "top": range(6), **{n: [TABLE[n].mean()] for n in "xuw"}} | values
    return pd.DataFrame(product(*values.values()), columns=list(values))


@pytest.fixture(scope="module")
def fit():
    return ranef.fit(FORMULA, TABLE)


def test_means_average_the_predictions_of_the_grid(fit):
    grid = whole_grid(x=[0, 2], top=[1, 4], u=[-1, 1])
    expected = fit.predict(grid, groups=False)["estimate"].groupby([grid["x"], grid["f"]]).mean()
    found = fit.means("f", by="x", at={"x": [0, 2], "factor(top)": [1, 4], "u": [-1, 1]})
    assert list(zip(found["x"], found["f"], strict=True)) == list(expected.index)
    assert list(found["estimate"]) == approx(list(expected))
    single = fit.means(at={"f": "b", "top": 2}).iloc[0]
    assert list(single[["estimate", "conf_low"]]) == approx(
        list(fit.predict(whole_grid(f="b", top=[2]), groups=False).iloc[0][:2])
    )


def test_slopes_are_derivatives_of_means(fit):
    up, down = (fit.means("f", at={"x": 1 + side})["estimate"] for side in (0.01, -0.01))
    assert list(fit.slopes("x", by="f", at={"x": 1})["estimate"]) == approx(
        list((up - down) / 0.02)
    )


def test_a_posterior_gives_them_for_each_draw():
    posterior, grid = (
        quick(FORMULA.replace("y ~", "count ~"), TABLE, family="poisson"),
        whole_grid(),
    )
    logs = posterior.predict_draws(grid, "link", False).reshape(-1, 3, 6).mean(2)
    assert list(posterior.means("f")["estimate"]) == approx(np.exp(logs).mean(0))
    row = posterior.contrasts("f", scale="ratio").iloc[1]
    assert (row["contrast"], row["probability"]) == ("a / c", np.mean(logs[:, 0] > logs[:, 2]))
    assert row["conf_low"] == approx(np.quantile(np.exp(logs[:, 0] - logs[:, 2]), 0.025))
    chance = np.mean(posterior.draws("f[b]") < posterior.draws("sd(g: Intercept)") / 2 - 0.1)
    assert posterior.hypothesis("f[b] + 0.1 < sd(g: Intercept) / 2")["probability"].item() == chance


@pytest.mark.parametrize(
    ("response", "options"),
    [("grade", {"family": "ordinal"}), ("sparse", {"family": "poisson", "zero_inflation": "~ f"})],
)
def test_means_that_need_more_than_the_link(response, options):
    fit = ranef.fit(f"{response} ~ f + x + (1 | g)", TABLE, **options)
    expected = fit.predict({"f": list("abc"), "x": 0.5}, groups=False).iloc[:, :3]
    assert fit.means("f", at={"x": 0.5})[list(expected)].to_numpy() == approx(
        expected.to_numpy(), rel=1e-4
    )


def test_an_empty_cell_leaves_what_depends_on_it_missing():
    with pytest.warns(ranef.RanefWarning, match="Dropped"):
        fit = ranef.fit(
            "y ~ f * factor(top) + (1 | h)", TABLE[(TABLE["f"] != "c") | (TABLE["top"] != 5)]
        )
    assert list(fit.means("f")["estimate"].isna()) == [False, False, True]
    assert list(fit.contrasts("f")["p_value"].isna()) == [False, True, True]
    assert fit.contrasts("f", by="top")["estimate"].isna().sum() == 2


def test_effect_sizes_use_all_the_variance(sleep):
    fit = ranef.fit("Reaction ~ factor(Days) + (1 | Subject)", sleep)
    table = fit.contrasts("Days", control=0, standardise=True)
    assert list(table["effect_size"]) == approx(
        list(table["estimate"] / np.sqrt(fit.variances()["variance"].sum()))
    )


@pytest.mark.parametrize(("means", "df"), [(2, 1.0), (3, 2.5), (8, 20.0), (40, 300.0), (5, np.inf)])
def test_the_studentised_range(means, df):
    q = np.array([0.3, 2, 4, 6.5])
    assert range_tail(q, means, np.full(4, df)) == approx(
        stats.studentized_range.sf(q, means, df), rel=2e-4
    )


def test_a_far_tail_of_the_range_of_two_is_that_of_t():
    q, df = np.array([15.0, 30, 1000]), np.array([200, 30, 3.0])
    assert range_tail(q, 2, df) == approx(2 * special.stdtr(df, -q / np.sqrt(2)), rel=1e-3, abs=0)


def test_hypotheses(fit):
    values, covariance = fit.coefficients().set_index("term")["estimate"], fit.vcov()
    weights = pd.Series({"f[b]": 1, "f[c]:poly(x, 2)[1]": -2, "I(u > 0)[True]": 0.25})
    text = "f[b] - 2 * f[c]:poly(x, 2)[1] {} 1 - (`I(u > 0)[True]`) / 4"
    equal, less = fit.hypothesis([text.format("="), text.format("<")]).to_dict("records")
    assert equal["estimate"] == approx(values[weights.index] @ weights - 1)
    assert equal["std_error"] ** 2 == approx(
        weights @ covariance.loc[weights.index, weights.index] @ weights
    )
    assert less["p_value"] == approx(stats.t.cdf(equal["statistic"], equal["df"]))
    plain = ranef.fit("y ~ f + (1 | g)", TABLE)
    joint = plain.hypothesis(["f[b] = f[c]", "f[b]"], joint=True, df="kenward-roger")
    assert list(joint.iloc[0, 1:]) == approx(list(plain.anova(df="kenward-roger").iloc[0, 1:]))


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        ("means", {"factor": "F"}, "Did you mean 'f'"),
        ("means", {"factor": "x"}, "Choose some with at"),
        ("means", {"factor": "f", "by": "f"}, "twice"),
        ("means", {"factor": "f", "at": {"top": 9}}, "no level '9'"),
        ("means", {"factor": "f", "at": {"x": "high"}}, "must give it numbers"),
        ("means", {"factor": "f", "interval": "hdi"}, "For a fit"),
        ("slopes", {"covariate": "f"}, "is a factor"),
        ("contrasts", {"factor": "f", "control": "z"}, "no level 'z'"),
        ("contrasts", {"factor": "f", "custom": {"c": [1, -1]}}, "a number for each"),
        (
            "contrasts",
            {"factor": "f", "custom": {"c": [1, 1, -2]}, "adjust": "tukey"},
            "Use 'holm'",
        ),
        ("contrasts", {"factor": "f", "scale": "ratio"}, "not logarithms"),
        ("hypothesis", {"text": "f[b] * f[c] = 0"}, "must be linear"),
        ("hypothesis", {"text": "f[z] = 0"}, r"no parameter 'f\[z\]'"),
        ("hypothesis", {"text": "f[b] = f[b]"}, "says nothing"),
        ("hypothesis", {"text": "exp(f[b]) = 1"}, "sums and multiples"),
    ],
)
def test_bad_questions_are_refused(fit, call, arguments, message):
    with pytest.raises(ranef.RanefError, match=message):
        getattr(fit, call)(**arguments)


def test_a_factor_cut_from_a_covariate_is_averaged_like_any_other():
    data = TABLE.assign(high=TABLE["u"] > 0)
    cut, plain = (ranef.fit(f"y ~ f * {own} + (1 | g)", data) for own in ("I(u > 0)", "high"))
    pd.testing.assert_frame_equal(cut.means("f"), plain.means("f"))
    assert cut.means("I(u > 0)")["estimate"].tolist() == approx(plain.means("high")["estimate"])


def test_latent_means_do_not_depend_on_the_baseline():
    wine = ranef.datasets.load("wine")
    fits = [
        ranef.fit("rating ~ temp + (1 | judge)", wine, family="ordinal", levels={"temp": order})
        for order in (["cold", "warm"], ["warm", "cold"])
    ]
    first, second = (fit.means("temp", scale="link").set_index("temp").sort_index() for fit in fits)
    pd.testing.assert_frame_equal(first, second, atol=1e-3)
    with pytest.raises(ranef.RanefError, match="'cold' must sum to zero"):
        fits[0].contrasts("temp", custom={"cold": [1, 0]})


def test_a_slope_in_a_logarithm_is_right_near_zero():
    fit = ranef.fit("y ~ log(w)", TABLE)
    slope = fit.coefficients()["estimate"][1]
    assert fit.slopes("w", at={"w": {1e-9}})["estimate"][0] == approx(slope * 1e9)
    with pytest.raises(ranef.RanefError, match="a value or a list of values"):
        fit.slopes("w", at={"w": [1, [2]]})
