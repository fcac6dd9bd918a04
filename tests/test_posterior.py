"""A posterior's tables and predictions, against plain arithmetic on its draws."""

import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats
from support.draws import MODELS, mixed_table, quick
from typer.testing import CliRunner

import ranef
from ranef.cli import app

TABLE = mixed_table()


@cache
def sampled(name):
    formula, options = MODELS[name]
    return quick(formula, TABLE, draws=500, **options)


def flat(posterior, *names):
    return np.array([posterior.draws(name).ravel() for name in names])


def test_tables_summarise_the_draws():
    posterior = sampled("linear")
    x, sd, cor, own = flat(posterior, "x", "sd(g: x)", "cor(g: Intercept, x)", "g[10]: x")
    row = posterior.coefficients(level=0.8).set_index("term").loc["x"]
    assert list(row[["estimate", "std_error", "conf_low", "conf_high"]]) == approx(
        [x.mean(), x.std(ddof=1), *np.quantile(x, [0.1, 0.9])]
    )
    row = posterior.variances(interval="hdi").set_index(["group", "term"]).loc["g", "x"]
    ordered = np.sort(sd)
    assert (row["variance"], row["sd"]) == approx((np.mean(sd**2), sd.mean()))
    assert row["conf_high"] - row["conf_low"] == approx(min(ordered[1900:] - ordered[:100]))
    assert posterior.correlations()["correlation"].item() == approx(cor.mean())
    row = (
        posterior.group_effects(total=True)
        .set_index(["group", "level", "term"])
        .loc["g", "10", "x"]
    )
    assert (row["estimate"], row["std_error"]) == approx(((x + own).mean(), (x + own).std(ddof=1)))
    assert posterior.vcov().loc["x", "x"] == approx(x.var(ddof=1))
    assert (posterior.sigma, posterior.shape) == (approx(posterior.draws("sigma").mean()), None)
    with pytest.raises(ranef.RanefError, match=r"Did you mean 'sd\(g: x\)'"):
        posterior.draws("sd(g:x)")


def test_predictions_for_seen_typical_and_unseen_groups():
    posterior = sampled("linear")
    new = pd.DataFrame(
        {"x": [2, 0, 2, 2, np.nan], "f": "a", "g": [3, 98, 98, 99, 3], "h": 1, "w": 4}
    )
    a, b, own, slope, h = flat(
        posterior, "Intercept", "x", "g[3]: Intercept", "g[3]: x", "h[1]: Intercept"
    )
    means = posterior.predict_draws(new)
    assert means[:, 0] == approx(a + own + h + 2 * (b + slope))
    assert posterior.predict_draws(new, groups=False)[:, 2] == approx(a + 2 * b)
    assert np.isnan(means[:, 4]).all()
    assert posterior.predict(new)["estimate"].to_numpy() == approx(means.mean(0), nan_ok=True)

    s0, s1, cor, sigma = flat(
        posterior, "sd(g: Intercept)", "sd(g: x)", "cor(g: Intercept, x)", "sigma"
    )
    level, tilt = (means[:, 1] - a - h) / s0, ((means[:, 2] - means[:, 1]) / 2 - b) / s1
    other = (means[:, 3] - a - h - 2 * b) / np.sqrt(s0**2 + 4 * cor * s0 * s1 + 4 * s1**2)
    noise = (posterior.predict_draws(new, "observation")[:, 0] - means[:, 0]) / (sigma / 2)
    units = [level, (tilt - cor * level) / np.sqrt(1 - cor**2), other, noise]
    assert np.cov(units) == approx(np.eye(4), abs=0.12)
    assert posterior.predict_draws(new[2:3])[:, 0] == approx(means[:, 2])


def test_the_population_average_integrates_over_groups_in_each_draw():
    posterior, new = sampled("inflated"), {"x": [1.5], "u": [0.0]}
    a, b, sd, zero = flat(
        posterior, "Intercept", "x", "sd(g: Intercept)", "zero_inflation: Intercept"
    )
    expected = np.exp(a + 1.5 * b + sd**2 / 2) * special.expit(-zero)
    assert posterior.predict_draws(new, groups="average")[:, 0] == approx(expected)
    drawn = posterior.predict_draws(pd.DataFrame(new).loc[[0] * 50], "observation", "average")
    assert drawn.mean() == approx(expected.mean(), rel=0.02)


def test_ordinal_chances():
    posterior, new = sampled("ordinal"), {"x": [2.0], "w": [0.5]}
    *thresholds, b = flat(posterior, "0|1", "1|2", "2|3", "3|4", "x")
    chances = np.diff(special.expit(thresholds - 2 * b - 0.5), axis=0, prepend=0, append=1).T
    assert posterior.predict_draws(new, "probability", False)[:, 0] == approx(chances)
    assert posterior.predict(new, "probability", False)["estimate"].to_numpy() == approx(
        chances.mean(0)
    )
    assert posterior.predict(new, groups=False)["estimate"].item() == approx(
        chances.mean(0) @ range(5)
    )
    drawn = posterior.predict_draws(new, "observation", False)[:, 0].astype(int)
    assert np.bincount(drawn) / drawn.size == approx(chances.mean(0), abs=0.04)


def test_survival_comes_from_joint_draws():
    posterior, new, times = sampled("late entry"), {"x": [1.0]}, np.array([0, 0.5, 2])
    a, b, shape, sd = flat(posterior, "Intercept", "x", "shape", "sd(g: Intercept)")
    model = stats.weibull_min(shape, 0, np.exp(a + b))
    curves = model.sf(times[:, None])
    table = posterior.survival(new, times, groups=False)
    assert (
        approx(np.array([curves.mean(1), *np.quantile(curves, [0.025, 0.975], 1)]))
        == table.iloc[:, 2:].to_numpy().T
    )
    for kind, values in {
        "scale": np.exp(a + b),
        "median": model.median(),
        "mean": model.mean(),
    }.items():
        assert posterior.predict_draws(new, kind, False)[:, 0] == approx(values)
    assert posterior.hazard(new, 2, False)["estimate"].item() == approx(
        np.mean(model.pdf(2) / model.sf(2))
    )
    assert posterior.restricted_mean(new, 99, False)["estimate"].item() == approx(
        model.mean().mean(), rel=1e-3
    )
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    mixed = (
        weights
        / weights.sum()
        @ stats.weibull_min.sf(2, shape, 0, np.exp(a + b + np.outer(nodes, sd)))
    )
    assert posterior.survival(new, 2, "average")["estimate"].item() == approx(
        mixed.mean(), rel=1e-4
    )
    assert posterior.coefficients(scale="hazard_ratio")["estimate"][1] == approx(
        np.exp(-shape * b).mean()
    )


def test_shares_of_variance_for_each_draw():
    posterior = sampled("binary")
    b, g, h = flat(posterior, "x", "sd(g: Intercept)", "sd(h: Intercept)")
    fixed, groups = b**2 * TABLE["x"].var(), g**2 + h**2
    assert posterior.icc(draws=True).ravel() == approx(groups / (groups + 1))
    assert posterior.r2()["marginal"] == approx(np.mean(fixed / (fixed + groups + 1)))


@pytest.mark.parametrize("name", ["linear", "negbinomial", "gamma", "beta", "late entry"])
def test_shares_and_residuals_are_near_those_of_the_fit(name):
    formula, options = MODELS[name]
    fit, posterior = ranef.fit(formula, TABLE, **options), sampled(name)
    assert posterior.r2() == approx(fit.r2(), abs=0.07)
    assert np.corrcoef(posterior.residuals(), fit.residuals())[0, 1] > 0.99


@pytest.mark.parametrize("name", MODELS)
def test_a_fair_model_covers_its_rows_and_survives_saving(name, tmp_path):
    posterior = sampled(name)
    assert posterior.accuracy(0.9)["coverage"] > 0.87
    assert posterior.residuals("quantile", seed=1).std() == approx(1, abs=0.2)
    posterior.save(tmp_path / "m")
    for other in (ranef.load(tmp_path / "m"), pickle.loads(pickle.dumps(posterior))):
        assert (str(other), other.priors) == (str(posterior), posterior.priors)
        assert other.predict(TABLE[:5], "observation").equals(
            posterior.predict(TABLE[:5], "observation")
        )


def test_accuracy_counts_the_rows_outside_their_hdi():
    posterior = sampled("linear")
    ordered, y = np.sort(posterior.predict_draws(kind="observation"), 0), TABLE["y"].to_numpy()
    start, rows = (ordered[1600:] - ordered[:400]).argmin(0), np.arange(y.size)
    outside = np.sum((y < ordered[start, rows]) | (y > ordered[start + 1600, rows]))
    mae = np.median(np.abs(y - posterior.predict()["estimate"]))
    assert posterior.accuracy(0.8) == approx(
        {"mae": mae, "outside": outside, "coverage": 1 - outside / y.size}
    )


def test_simulations_keep_their_trials_and_spread():
    posterior = sampled("binomial")
    fresh, own = (posterior.simulate(300, 1, conditional) for conditional in (False, True))
    assert set(np.unique(fresh)) == set(range(9))
    assert own.mean(0) == approx(8 * posterior.predict()["estimate"], abs=0.4)
    assert fresh.mean(0) == approx(8 * posterior.predict(groups="average")["estimate"], abs=0.5)


def test_an_empty_cell_is_dropped_and_not_predicted():
    data = TABLE[(TABLE["f"] != "c") | (TABLE["top"] != 5)]
    with pytest.warns(ranef.RanefWarning, match="Dropped"):
        posterior = quick("y ~ f * factor(top)", data)
    with pytest.warns(ranef.RanefWarning, match="missing in row 2"):
        found = posterior.predict({"f": ["a", "c"], "top": 5})
    assert list(found["estimate"].isna()) == [False, True]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["nested", "beta"])
def test_arviz_summarises_scores_and_plots_it(name):
    import arviz
    import matplotlib

    matplotlib.use("Agg")
    posterior = sampled(name)
    tree, table = posterior.to_arviz(), posterior.parameters().set_index("name")
    summary = arviz.summary(tree, var_names=list(table.index), round_to="none").astype(float)
    assert summary["mean"].to_numpy() == approx(table["mean"])
    assert summary["ess_bulk"].to_numpy() == approx(table["ess_bulk"], rel=0.03)
    score = arviz.loo(tree)
    assert (score.elpd if hasattr(score, "elpd") else score.elpd_loo) == approx(
        posterior.loo().elpd, abs=0.3
    )
    arviz.plot_trace(tree, var_names=["x"])
    arviz.plot_forest(tree)
    (drawn,) = posterior.to_arviz().posterior_predictive.data_vars.values()
    expected = posterior.predict_draws(kind="observation").reshape(4, 500, -1)
    assert np.array_equal(drawn[2, 5:9, 300:20:-7], expected[2, 5:9, 300:20:-7])


def test_the_command_line_gives_pythons_numbers(sleep, tmp_path):
    formula, path = "Reaction ~ Days + (1 | Subject)", str(tmp_path / "m")
    arguments = ["sample", "sleepstudy", formula, "--seed", "3", "--prior", "sd=exponential(0.1)"]
    found = json.loads(CliRunner().invoke(app, [*arguments, "--json", "--save", path]).stdout)
    posterior = ranef.sample(formula, sleep, seed=3, priors={"sd": "exponential(0.1)"})
    tables = {
        name: getattr(posterior, name)().to_dict("records")
        for name in ("coefficients", "variances")
    }
    assert found == {"nobs": 180, **tables}
    text = CliRunner().invoke(app, [*arguments, "--loo"]).stdout
    assert str(posterior) in text
    assert str(posterior.loo()) in text
    predicted = json.loads(
        CliRunner().invoke(app, ["predict", path, "sleepstudy", "--json"]).stdout
    )
    assert predicted == posterior.predict(sleep).to_dict("records")
    assert "cannot decide" in CliRunner().invoke(app, ["compare", path, path]).stdout
    refused = CliRunner().invoke(app, [*arguments, "--prior", "sigma"])
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert "Write it as" in refused.stderr


def test_separate_calls_have_separate_noise():
    posterior, rows = sampled("student"), ({"x": [1], "g": g} for g in (1, 2))
    a, b = (
        posterior.predict_draws(new, "observation") - posterior.predict_draws(new) for new in rows
    )
    assert abs(np.corrcoef(a.T, b.T)[0, 1]) < 0.1


def test_a_mean_that_does_not_exist_gives_way_to_the_median():
    posterior = quick("count ~ 1 + (1 | g)", TABLE[TABLE["g"] < 3], family="poisson")
    with pytest.warns(ranef.RanefWarning, match="row 1 is the posterior median"):
        found = posterior.predict({"g": ["new"]}, groups="average").iloc[0]
    assert found["conf_low"] < found["estimate"] < found["conf_high"]


def test_an_unseen_level_among_widely_spread_counts_keeps_its_mean_under_any_seed():
    random, groups = np.random.default_rng(0), np.arange(100).repeat(5)
    data = {"g": groups, "y": random.poisson(np.exp(random.normal(2, 2, 100))[groups])}
    for seed in range(3):
        posterior = ranef.sample("y ~ 1 + (1 | g)", data, "poisson", seed=seed)
        means = np.exp(posterior.draws("Intercept") + posterior.draws("sd(g: Intercept)") ** 2 / 2)
        new = {"g": [-1, 0]}
        expected = [means.mean(), posterior.predict_draws(new)[:, 1].mean()]
        assert posterior.predict(new)["estimate"].tolist() == approx(expected)


def test_heavily_censored_times_have_no_mae():
    """Nearly all who were followed outlast the study, so the arrests seen are the early ones."""
    posterior = quick("Surv(week, arrest) ~ fin", ranef.datasets.load("rossi"), family="weibull")
    assert np.isnan(posterior.accuracy()["mae"])
