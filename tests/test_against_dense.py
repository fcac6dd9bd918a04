"""Every result against textbook dense algebra. benchmarks/accuracy.py runs many more designs."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from support.dense import DenseModel, Term
from support.designs import LIMITS, disagreement, random_case

import ranef

pytestmark = pytest.mark.usefixtures("dense_algebra")


@pytest.mark.parametrize("seed", range(30))
def test_random_designs_reach_the_optimum(seed):
    found = disagreement(random_case(seed))
    assert {name: value for name, value in found.items() if not value <= LIMITS[name]} == {}


@pytest.mark.parametrize("seed", range(14))
def test_satterthwaite_df_inside_and_on_the_boundary(seed):
    case = random_case(seed, awkward_units=False)  # second differences cannot bear them
    fit = case.fit()
    expected = case.dense.satterthwaite(*case.dense.estimates_of(fit))
    assert fit.coefficients()["df"].tolist() == approx(expected, rel=5e-3)


def test_a_small_outlying_group_does_not_trap_the_search():
    """Both readings are local optima. The likelier one has a large variance between groups."""
    random = np.random.default_rng(0)
    codes = np.repeat(np.arange(5), [60, 60, 60, 60, 1])
    y = pd.Series(random.normal(size=codes.size))
    y = (y - y.groupby(codes).transform("mean")).to_numpy() + 8 * (codes == 4)
    ones = np.ones((codes.size, 1))
    dense = DenseModel(y, ones, [Term("g", ["Intercept"], ones, codes)], ones[:, 0])
    profile = [
        max(dense.solve([np.array([[ratio * s]])], s)[0] for s in np.geomspace(0.8, 4, 100))
        for ratio in (0, 0.05, 30)
    ]
    assert profile[1] < profile[0] < profile[2]
    assert ranef.fit("y ~ 1 + (1 | g)", {"y": y, "g": codes}).loglik >= profile[-1]


@pytest.fixture(scope="module")
def crossed():
    """Two partly crossed factors, one with a slope, and weights."""
    random = np.random.default_rng(4)
    a, b = random.integers(14, size=120), random.integers(9, size=120)
    x, w = random.normal(2, 1, 120), random.uniform(0.5, 2, 120)
    y = x + random.normal(size=14)[a] + random.normal(size=14)[a] * x + 2 * random.normal(size=9)[b]
    data = pd.DataFrame({"y": y + random.normal(size=120) / w**0.5, "x": x, "a": a, "b": b, "w": w})
    columns = np.column_stack([np.ones(120), x])
    terms = [Term("a", ["Intercept", "x"], columns, a), Term("b", ["Intercept"], columns[:, :1], b)]
    dense = DenseModel(data["y"].to_numpy(), columns, terms, w)
    fit = ranef.fit("y ~ x + (x | a) + (1 | b)", data, weights="w")
    return data, dense, fit, dense.henderson(*dense.estimates_of(fit))


def test_group_effects_solve_hendersons_equations(crossed):
    _, _, fit, (solution, joint, conditional) = crossed
    order = np.r_[0:28:2, 1:28:2, 28:37]
    table = fit.group_effects()
    assert table["estimate"].tolist() == approx(solution[2:][order])
    assert table["std_error"].tolist() == approx(np.sqrt(np.diag(conditional))[order])

    rows = np.eye(39)[2:][order]
    rows[np.arange(37), np.r_[[0] * 14, [1] * 14, [0] * 9]] = 1
    totals = fit.group_effects(total=True)
    assert totals["estimate"].tolist() == approx(rows @ solution)
    assert totals["std_error"].tolist() == approx(np.sqrt(np.diag(rows @ joint @ rows.T)))
    assert fit.vcov().to_numpy() == approx(joint[:2, :2])


@pytest.mark.parametrize("kind", ["mean", "observation"])
def test_predictions_use_the_joint_covariance(crossed, kind):
    """All pairs of levels: some met in the data, some did not, and 14 and 9 are unseen."""
    _, dense, fit, (solution, joint, _) = crossed
    blocks, residual = dense.estimates_of(fit)
    new = pd.DataFrame(
        [(a, b, 0.3 * b, 2.0) for a in range(15) for b in range(10)], columns=[*"abxw"]
    )
    means, variances = [], []
    for a, b, x, w in new.itertuples(index=False):
        row, extra = np.zeros(39), residual / w * (kind == "observation")
        row[:2] = 1, x
        if a < 14:
            row[2 + 2 * a : 4 + 2 * a] = 1, x
        else:
            extra += row[:2] @ blocks[0] @ row[:2]
        if b < 9:
            row[30 + b] = 1
        else:
            extra += blocks[1][0, 0]
        means.append(row @ solution)
        variances.append(row @ joint @ row + extra)
    assert fit.predict(new, kind)["estimate"].tolist() == approx(means)

    # Two narrow intervals give the sd and the df of the t distribution behind them.
    def half(level):
        table = fit.predict(new, kind, level=level)
        return (table["conf_high"] - table["estimate"]).to_numpy()

    grid = np.geomspace(1e6, 1, 4000)
    df = np.interp(half(0.99) / half(0.5), stats.t.ppf(0.995, grid) / stats.t.ppf(0.75, grid), grid)
    assert half(0.5) / stats.t.ppf(0.75, df) == approx(np.sqrt(variances), rel=1e-5)


def test_fitted_values_and_residuals(crossed):
    data, dense, fit, (solution, _, _) = crossed
    fitted = np.hstack([dense.x, *(term.z for term in dense.terms)]) @ solution
    assert fit.predict()["estimate"].tolist() == approx(fitted)
    pd.testing.assert_frame_equal(fit.predict(), fit.predict(data))
    assert fit.residuals() == approx(dense.y - fitted)
    assert fit.residuals("pearson") == approx((dense.y - fitted) * dense.weights**0.5 / fit.sigma)


def test_simulations_have_the_models_moments(crossed):
    _, dense, fit, (solution, _, _) = crossed
    draws, covariance = fit.simulate(6000, seed=1), dense.covariance(*dense.estimates_of(fit))
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - dense.x @ solution[:2]).T)
    assert np.abs(white @ white.T / 6000 - np.eye(120)).max() < 0.08  # five standard errors
    given = fit.simulate(500, seed=1, conditional=True) - fit.predict()["estimate"].to_numpy()
    assert np.std(given * dense.weights**0.5) == approx(fit.sigma, rel=0.02)
    assert np.array_equal(fit.simulate(2, seed=5), fit.simulate(2, seed=5))


def test_no_group_term_is_least_squares(sleep):
    fit, line = (
        ranef.fit("Reaction ~ Days", sleep),
        stats.linregress(sleep["Days"], sleep["Reaction"]),
    )
    row = fit.coefficients().iloc[1]
    assert (row["estimate"], row["std_error"], row["df"]) == approx((line.slope, line.stderr, 178))
    assert row["p_value"] == approx(line.pvalue, rel=1e-6, abs=0)
    assert fit.group_effects().empty
    assert fit.correlations().empty
    assert fit.simulate(2).shape == (2, 180)
    assert fit.predict({"Days": 1})["estimate"][0] == approx(line.intercept + line.slope)


def test_no_fixed_effect(sleep):
    ones = np.ones((180, 1))
    terms = [Term("Subject", ["Intercept"], ones, sleep["Subject"].to_numpy())]
    dense = DenseModel(sleep["Reaction"].to_numpy(), ones[:, :0], terms, ones[:, 0])
    fit = ranef.fit("Reaction ~ 0 + (1 | Subject)", sleep)
    assert fit.loglik == approx(dense.solve(*dense.estimates_of(fit))[0])
    assert fit.coefficients().empty
    assert fit.anova().empty
    assert fit.predict().notna().all(axis=None)
    assert "Subject" in str(fit)
