"""Linear models whose residual sd has predictors."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from support.designs import random_case

import ranef


def test_two_samples_give_welchs_test():
    random = np.random.default_rng(0)
    a, b = random.normal(0, 1, 9), random.normal(1, 4, 14)
    data = {"y": np.r_[a, b], "f": ["a"] * 9 + ["b"] * 14}
    fit, welch = (
        ranef.fit("y ~ f", data, dispersion="~ 0 + f"),
        stats.ttest_ind(b, a, equal_var=False),
    )
    table = fit.coefficients().set_index("term")
    assert table.loc["f[b]", ["statistic", "df"]].tolist() == approx(
        [welch.statistic, welch.df], rel=1e-5
    )
    assert fit.sigma == approx(a.std(ddof=1))
    sides = table.loc[["dispersion: f[a]", "dispersion: f[b]"]]
    assert sides["std_error"].tolist() == approx([16**-0.5, 26**-0.5], rel=1e-4)
    found = fit.predict({"f": "b"}, kind="observation").iloc[0]
    assert found["conf_high"] - found["estimate"] == approx(
        stats.t.ppf(0.975, 13) * b.std(ddof=1) * (15 / 14) ** 0.5, rel=1e-4
    )


@pytest.mark.parametrize("seed", range(8))
def test_the_optimum_agrees_with_dense_algebra(seed):
    case = random_case(seed, awkward_units=False)
    case.options["dispersion"], given = "~ u + f", case.dense.weights
    fit = case.fit()
    gamma, columns = fit.coefficients()["estimate"].to_numpy()[-3:], case.dense.x[:, 2:]
    estimates = case.dense.estimates_of(fit)

    def loglik(gamma):
        case.dense.weights = given * np.exp(-2 * columns @ gamma)
        return case.dense.solve(*estimates)[0]

    assert max(loglik(gamma + step) for step in 1e-3 * np.r_[np.eye(3), -np.eye(3)]) < fit.loglik
    assert loglik(gamma) == approx(fit.loglik, abs=1e-7)
    assert case.dense.best_nearby(*estimates) < fit.loglik + 1e-6


def test_a_constant_dispersion_changes_nothing(sleep, sleep_fit):
    fit = ranef.fit(sleep_fit.formula, sleep, dispersion="~ 1")
    pd.testing.assert_frame_equal(fit.coefficients().head(2), sleep_fit.coefficients(), rtol=1e-5)
    assert (fit.aic, fit.sigma) == approx((sleep_fit.aic, sleep_fit.sigma))


def test_a_level_that_is_fitted_exactly_is_refused(sleep):
    data = sleep.assign(
        odd=sleep.index < 3, Reaction=sleep["Reaction"].mask(sleep.index < 3, 250.0)
    )
    with pytest.raises(ranef.RanefError, match="estimated as zero in row 1 and 2 more"):
        ranef.fit("Reaction ~ odd", data, dispersion="~ odd")
