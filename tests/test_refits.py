"""Profiles, the bootstrap, tests of group terms, power and the checks of assumptions."""

import json
import warnings

import coverage_study
import numba
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats
from support.draws import mixed_table, quick
from typer.testing import CliRunner

import ranef
from ranef.cli import app
from ranef.likelihood.linear.many import Refitter

TABLE = mixed_table()
RISE = stats.chi2.ppf(0.95, 1) / 2


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("y", {"method": "ML", "weights": "w"}),
        ("y", {"method": "ML", "dispersion": "~ u", "residual": "cs(1 | g)"}),
        ("count", {"family": "negbinomial"}),
        ("yes", {"family": "binomial", "quadrature": 7}),
        ("grade", {"family": "ordinal"}),
        ("Surv(time, event)", {"family": "weibull"}),
        ("Surv(time, event)", {"family": "cox"}),
    ],
)
def test_a_profile_limit_is_where_an_offset_loses_enough(response, options):
    term = "(0 + u | g)" if "residual" in options else "(1 | g)"
    with warnings.catch_warnings(action="ignore", category=ranef.RanefWarning):
        fit = ranef.fit(f"{response} ~ f + x + {term}", TABLE, **options)
        for limit in (
            fit.coefficients(interval="profile")
            .set_index("term")
            .loc["x", ["conf_low", "conf_high"]]
        ):
            held = ranef.fit(
                f"{response} ~ f + offset(k) + {term}",
                TABLE.assign(k=limit * TABLE["x"]),
                **options,
            )
            assert fit.loglik - held.loglik == approx(RISE, abs=3e-3)


@pytest.mark.parametrize("effect", [0.0, 0.5, 30.0])
@pytest.mark.filterwarnings("ignore:The variance of")
def test_profiles_of_sds_in_a_balanced_design(effect):
    """The restricted likelihood is that of two scaled chi-squares."""
    random, g = np.random.default_rng(3), np.arange(5).repeat(6)
    y = random.normal(size=30) + effect * random.normal(size=5)[g]
    between, within = 6 * 5 * y.reshape(5, 6).mean(1).var(), 30 * y.reshape(5, 6).var(1).mean()

    def loglik(sd, sigma):
        total = sigma**2 + 6 * sd**2
        return -(4 * np.log(total) + between / total + 50 * np.log(sigma) + within / sigma**2) / 2

    def best(function):
        return -optimize.minimize_scalar(
            lambda v: -function(v), bounds=(1e-6, 100), options={"xatol": 1e-9}
        ).fun

    table = ranef.fit("y ~ 1 + (1 | g)", {"y": y, "g": g}).variances("profile")
    top = loglik(*table["sd"])
    for side in ("conf_low", "conf_high"):
        sd, sigma = table[side]
        fall = top - best(lambda other: loglik(sd, other))  # noqa: B023
        assert fall == approx(RISE, abs=3e-3) or (sd == 0 and fall < RISE)
        assert top - best(lambda other: loglik(other, sigma)) == approx(RISE, abs=3e-3)  # noqa: B023


@pytest.mark.filterwarnings("ignore:The correlation of")
def test_quick_refits_are_those_of_the_general_search(sleep, monkeypatch):
    data = sleep[:70].assign(w=np.linspace(0.5, 2, 70)).drop([3, 20, 21])
    monkeypatch.setattr("ranef.inference.refits.responses.SHORT_BATCH", 250)
    found = [
        ranef.fit("Reaction ~ Days + offset(w) + (Days | Subject)", data, weights="w")
        for _ in range(2)
    ]
    quick_table, shares = found[0].bootstrap(60), found[0].icc_by_level(resamples=60)
    monkeypatch.setattr(Refitter, "suits", lambda fitted: False)
    slow = found[1].bootstrap(60)
    assert (slow["cor(Subject: Intercept, Days)"].abs() > 0.9999).any()
    assert ((quick_table - slow).abs() / slow.std()).max().max() < 0.02
    pd.testing.assert_frame_equal(found[1].icc_by_level(resamples=60), shares, atol=2e-3)


def test_a_seed_fixes_the_bootstrap_whatever_the_threads(sleep, monkeypatch):
    tables = []
    for threads, seed in ((1, 1), (3, 1), (3, 2)):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        tables.append(ranef.fit("Reaction ~ Days + (1 | Subject)", sleep).bootstrap(600, seed))
    assert tables[0].equals(tables[1])
    assert not tables[0].equals(tables[2])


def test_bootstrap_intervals_allow_for_few_groups():
    """Six groups leave four degrees of freedom, for a count as for a measurement."""
    random, g = np.random.default_rng(1), np.arange(6).repeat(10)
    data = {"g": g, "arm": g % 2, "y": random.poisson(np.exp(4 + random.normal(0, 0.5, 6)[g]))}
    exact = ranef.fit("log(y) ~ arm + (1 | g)", data).coefficients().iloc[1]
    found = (
        ranef.fit("y ~ arm + (1 | g)", data, "poisson")
        .coefficients(interval="bootstrap", resamples=600)
        .iloc[1]
    )
    assert found["conf_high"] - found["conf_low"] == approx(
        exact["conf_high"] - exact["conf_low"], rel=0.15
    )
    assert found["p_value"] == approx(exact["p_value"], abs=0.06)


def test_bootstrapped_times_are_censored_as_the_data_were():
    fit = ranef.fit("Surv(entry, time, event) ~ x", TABLE, "weibull")
    spread = fit.bootstrap(300).std()
    assert list(spread) == approx(list(fit.coefficients()["std_error"]), rel=0.15)
    with pytest.raises(ranef.RanefError, match="Use profile intervals"):
        ranef.fit("Surv(time, event) ~ x", TABLE, "cox").bootstrap()


@pytest.mark.filterwarnings("ignore:The variance of")
def test_group_tests_allow_for_the_boundary():
    fit = ranef.fit("y ~ x + (x | g) + (1 + u || h)", TABLE[:150])
    table = fit.group_tests(bootstrap=400)
    assert list(zip(table["group"], table["term"], table["df"], strict=True)) == [
        ("g", "x", 2),
        ("h", "Intercept", 1),
        ("h", "u", 1),
    ]
    plain = ranef.compare(ranef.fit("y ~ x + (x | g) + (0 + u | h)", TABLE[:150]), fit).iloc[1]
    assert (table["statistic"][1], table["p_value"][1]) == approx(
        (plain["statistic"], plain["p_value"] / 2)
    )
    assert list(table["p_value"]) == approx(list(table["p_bootstrap"]), abs=0.08)


def test_a_bootstrapped_likelihood_ratio_is_the_exact_f_test():
    small, large = (
        ranef.fit(f"y ~ {terms}", TABLE[:12], method="ML") for terms in ("x", "x + u + w")
    )
    exact = (
        ranef.fit(large.formula, TABLE[:12]).hypothesis(["u", "w"], joint=True)["p_value"].item()
    )
    assert ranef.compare(small, large, bootstrap=4000)["p_bootstrap"][1] == approx(exact, abs=0.025)


def test_power_is_that_of_the_t_test_on_group_means():
    g = np.arange(8).repeat(5)
    y = np.random.default_rng(0).normal(size=40) + np.tile([2, -1, 0, 1], 2)[g]
    fit = ranef.fit("y ~ arm + (1 | g)", {"g": g, "arm": g >= 4, "y": y})
    table = ranef.power(fit, "arm[True]", [6, 20], [0, 2], simulations=400)
    variance = fit.variances()["variance"] @ [1, 1 / 5]
    for count, effect, power in table[["groups", "effect", "power"]].to_numpy():
        expected = stats.ncf.sf(
            stats.f.isf(0.05, 1, count - 2), 1, count - 2, effect**2 * count / 4 / variance + 1e-9
        )
        assert power == approx(expected, abs=0.065)


def test_power_copies_nested_groups_and_subjects(oats):
    plots = ranef.fit("yield ~ Variety + nitro + (1 | Block/Variety)", oats)
    assert list(
        ranef.power(plots, "Variety", [4, 60], group="Block", simulations=30)["power"] > 0.8
    ) == [False, True]
    with pytest.raises(ranef.RanefError, match="set group to"):
        ranef.power(plots, "nitro", [4])
    visits = ranef.fit(
        "score ~ arm + week", ranef.datasets.load("trial"), residual="ar1(week | patient)"
    )
    assert ranef.power(visits, "arm[placebo]", 400, 3, simulations=20)["power"].item() == 1


def test_kenward_roger_covers_in_small_designs():
    assert coverage_study.coverage(150)["kenward-roger"].mean() > 0.92


def failed(model):
    table = model.check()
    return set(table["check"][~table["ok"]])


def test_checks_pass_a_right_model_and_find_each_fault():
    random, g = np.random.default_rng(5), np.arange(60).repeat(10)
    x, noise, level = random.normal(size=600), random.normal(size=600), random.normal(size=60)[g]
    data = pd.DataFrame({"g": g, "x": x, "twin": x + 0.1 * random.normal(size=600)})
    mean = np.exp(1.5 + 0.3 * x + 0.3 * level)
    cases = [
        (set(), "x", x + level + noise, "gaussian"),
        (set(), "x", random.poisson(mean), "poisson"),
        ({"normality of residuals"}, "x", x + level + random.standard_t(3, 600), "gaussian"),
        (
            {"normality of g: Intercept"},
            "x",
            x + 3 * random.exponential(size=60)[g] + noise,
            "gaussian",
        ),
        ({"constant variance"}, "x", 3 * x + level + noise * (1 + 0.8 * (x > 0)), "gaussian"),
        ({"linearity"}, "x", x + 0.3 * x**2 + level + noise, "gaussian"),
        (set(), "x + I(x^2)", x + 0.3 * x**2 + level + noise, "gaussian"),
        ({"variance by level"}, "x + I(g < 30)", x + level + noise * (1 + (g < 30)), "gaussian"),
        ({"collinearity"}, "x + twin", x + level + noise, "gaussian"),
        (
            {"overdispersion"},
            "x",
            random.poisson(8 * mean * random.gamma(30, 1 / 30, 600)),
            "poisson",
        ),
        ({"excess zeros"}, "x", random.poisson(mean) * (random.random(600) > 0.15), "poisson"),
        ({"influence of g"}, "x", x * (1 + 5 * (g == 7)) + level + noise, "gaussian"),
    ]
    for faults, terms, y, family in cases:
        for model in (
            verb(f"y ~ {terms} + (1 | g)", data.assign(y=y), family=family)
            for verb in (ranef.fit, quick)
        ):
            assert faults <= failed(model) if faults else not failed(model)


def test_the_command_line_asks_the_same_questions(oats, tmp_path):
    path, formula = str(tmp_path / "m"), "yield ~ Variety * nitro + (1 | Block/Variety)"
    fit = ranef.fit(formula, oats)

    def answer(*arguments):
        return pd.DataFrame(json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout))

    options = ["--df", "kenward-roger", "--interval", "profile", "--save", path]
    assert (
        CliRunner().invoke(app, ["fit", "oats", formula, *options]).stdout
        == f"{fit.summary(None, 'link', 'kenward-roger', 'profile')}\n"
    )
    pairs = [
        (
            answer("means", path, "Variety", "--by", "nitro", "--at", "nitro=0,0.5"),
            fit.means("Variety", "nitro", {"nitro": [0, 0.5]}),
        ),
        (
            answer("contrasts", path, "Variety", "--custom", "c=1,1,-2"),
            fit.contrasts("Variety", custom={"c": [1, 1, -2]}),
        ),
        (answer("slopes", path, "nitro", "--by", "Variety"), fit.slopes("nitro", "Variety")),
        (answer("hypothesis", path, "nitro > 50"), fit.hypothesis("nitro > 50")),
        (answer("group-tests", path), fit.group_tests()),
        (answer("icc", path, "--resamples", "50"), fit.icc_by_level(resamples=50)),
        (answer("check", path), fit.check()),
        (
            answer("power", path, "nitro", "--effects", "20", "--simulations", "20"),
            ranef.power(fit, "nitro", effects=20, simulations=20),
        ),
    ]
    for found, expected in pairs:
        pd.testing.assert_frame_equal(found.fillna(0).astype(expected.dtypes), expected.fillna(0))
    assert CliRunner().invoke(app, ["explain", path]).stdout == f"{fit.explain()}\n"


def test_a_group_that_widens_the_errors_is_still_influential():
    data = ranef.datasets.load("sleepstudy")
    data["Reaction"] += 100 * data["Days"] * (data["Subject"] == data["Subject"][0])
    assert "influence of Subject" in failed(ranef.fit("Reaction ~ Days + (Days | Subject)", data))


def test_normal_effects_pass_in_sparse_counts():
    def failures(seed):
        random, g = np.random.default_rng(seed), np.arange(100).repeat(3)
        x, level = random.normal(size=300), random.normal(size=100)[g]
        data = pd.DataFrame({"g": g, "x": x, "y": random.poisson(np.exp(0.3 * x + level - 1))})
        return "normality of g: Intercept" in failed(
            ranef.fit("y ~ x + (1 | g)", data, family="poisson")
        )

    assert sum(map(failures, range(15))) <= 1


def test_a_limit_of_zero_is_found_beside_a_correlated_slope():
    random, g, x = np.random.default_rng(0), np.arange(6).repeat(6), np.tile(range(6), 6)
    y = 0.7 * random.normal(size=6)[g] + 0.25 * x * random.normal(size=6)[g]
    data = pd.DataFrame({"g": g, "x": x, "y": y + random.normal(size=36)})
    fit, without = (ranef.fit(f"y ~ x + ({own} | g)", data) for own in ("x", "0 + x"))
    assert fit.loglik - without.loglik < RISE
    assert fit.variances(interval="profile")["conf_low"][0] == 0


def test_weights_are_simulated_as_the_rows_that_they_count():
    data = TABLE[:60].assign(times=np.arange(60) % 4 + 1)
    weighted, repeated = (
        ranef.fit("count ~ x + (1 | g)", own, family="poisson", weights=weights)
        for own, weights in [(data, "times"), (data.loc[data.index.repeat(data["times"])], None)]
    )
    spreads = [fit.bootstrap(300)["x"].std() for fit in (weighted, repeated)]
    assert spreads[0] == approx(spreads[1], rel=0.15)
    assert ranef.power(weighted, "x", effects=0, simulations=200)["power"][0] < 0.12
    with pytest.raises(ranef.RanefError, match="weights in 'w' must be whole"):
        ranef.fit("count ~ x", TABLE, family="poisson", weights="w").bootstrap()


def test_infinite_refits_spoil_the_bootstrap_but_not_power():
    data = pd.DataFrame({"arm": ["a"] * 40 + ["b"] * 15, "y": [0, 1] * 20 + [1] + [0] * 14})
    fit = ranef.fit("y ~ arm", data, family="binomial")
    with pytest.warns(ranef.RanefWarning, match="no limits for 'arm.b.'"):
        table = fit.coefficients(interval="bootstrap", resamples=100)
    assert table["conf_high"].isna().tolist() == [False, True]
    assert np.isneginf(fit.bootstrap(100)["arm[b]"]).mean() == approx((14 / 15) ** 15, abs=0.15)
    table = ranef.power(fit, "arm", effects=[-2, -8], simulations=100)
    assert table["power"][0] < table["power"][1] == 1


def test_power_counts_studies_that_miss_a_category_and_marks_hopeless_ones(oats):
    wine = ranef.datasets.load("wine")
    fit = ranef.fit("rating ~ temp + contact + (1 | judge)", wine, family="ordinal")
    assert ranef.power(fit, "temp", effects=0, simulations=40)["failed"][0] == 0
    fit = ranef.fit("yield ~ Variety + (1 | Block:Variety)", oats)
    with pytest.warns(ranef.RanefWarning, match="gave no test of 'Variety'"):
        table = ranef.power(fit, "Variety", [2, 18], simulations=20)
    assert table["failed"].tolist() == [1, 0]
    assert table["power"].isna().tolist() == [True, False]
