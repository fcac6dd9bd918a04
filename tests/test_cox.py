"""Cox models, against dense algebra and on awkward data."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from support.cox import random_cohort
from support.dense import covariance_blocks

import ranef

pytestmark = pytest.mark.filterwarnings("ignore:The (variance|correlation) of")
LIMITS = ["estimate", "conf_low", "conf_high"]


@pytest.fixture
def rossi():
    return ranef.datasets.load("rossi")


def solved(seed):
    formula, dense = random_cohort(seed)
    fit = ranef.fit(formula, dense.data, "cox", weights="w")
    spectra = map(np.linalg.eigh, covariance_blocks(dense.terms, fit))
    return fit, dense, [vectors * np.sqrt(sizes.clip(0)) for sizes, vectors in spectra]


@pytest.mark.parametrize("seed", range(14))
def test_random_cohorts_reach_the_optimum(seed):
    fit, dense, roots = solved(seed)
    loglik, _, theta, covariance = dense.solve(roots)
    assert fit.converged
    assert fit.loglik == approx(loglik, abs=1e-5)
    assert fit.coefficients()["estimate"].to_numpy() == approx(theta[:2], abs=1e-5)
    assert fit.vcov().to_numpy() == approx(covariance[:2, :2], rel=1e-4)
    for side in (-0.01, 0.01):
        for number, root in enumerate(roots):
            moved = root + side * np.random.default_rng(number).normal(size=root.shape)
            assert dense.solve([*roots[:number], moved, *roots[number + 1 :]])[0] < loglik + 1e-7


@pytest.mark.parametrize("seed", range(7))
def test_bands_hold_the_error_of_effects_coefficients_and_baseline(seed):
    fit, dense, roots = solved(seed)
    _, both, theta, covariance = dense.solve(roots)
    eta, row = dense.data["o"].to_numpy() + both @ theta, dense.data.iloc[[3]]
    horizon = dense.data["time"].quantile(0.8) + 1e-9
    moments, increments, slopes, noises = [], [], [], []
    z = both[:, 2:] - both[:, 2:].mean(0)
    spreads = np.sum(z @ np.linalg.inv(np.linalg.inv(covariance)[2:, 2:]) * z, axis=1)
    for stratum, time, weight, parts in dense.each_term(eta + spreads / 2):
        if stratum == row["s"].item() and time <= horizon:
            moments.append(time)
            increments.append(increment := np.exp(eta[3]) * weight / parts.sum())
            slopes.append(increment * (both[3] - parts @ both / parts.sum()))
            noises.append(increment**2 / weight)

    def error(weights):
        return np.sqrt(weights @ slopes @ covariance @ (weights @ slopes) + weights**2 @ noises)

    total, sides = sum(increments), np.array([0, 1.959964, -1.959964])
    expected = np.exp(-total * np.exp(sides * error(np.ones(len(moments))) / total))
    assert fit.survival(row, horizon)[LIMITS].iloc[0].tolist() == approx(expected, rel=1e-4)
    areas = np.exp(-np.cumsum(increments)) * np.diff(moments, append=horizon) / horizon
    share = moments[0] / horizon + areas.sum()
    odds = (
        share
        / (1 - share)
        * np.exp(-sides * error(areas[::-1].cumsum()[::-1]) / share / (1 - share))
    )
    found = fit.restricted_mean(row, horizon)[LIMITS].iloc[0].tolist()
    assert found == approx(horizon * odds / (1 + odds), rel=1e-4)


def test_unseen_typical_and_average_curves():
    kidney = ranef.datasets.load("kidney")
    fit, new = ranef.fit("Surv(time, status) ~ sex + (1 | id)", kidney, "cox"), {"sex": 2, "id": 99}
    unseen, typical, average = (fit.survival(new, 300, g).iloc[0] for g in (True, False, "average"))
    assert unseen["estimate"] == approx(typical["estimate"])
    assert unseen["conf_low"] < typical["conf_low"] < typical["conf_high"] < unseen["conf_high"]
    frailties = np.exp(np.random.default_rng(0).normal(0, fit.variances()["sd"][0], 10**6))
    assert average["estimate"] == approx(np.mean(typical["estimate"] ** frailties), abs=1e-3)
    assert fit.survival(new, [0, 9999])["estimate"].tolist() == approx([1, np.nan], nan_ok=True)


def test_splitting_follow_up_shuffling_and_units_change_nothing(rossi):
    whole = ranef.fit("Surv(week, arrest) ~ fin + age", rossi, "cox")
    early = rossi.assign(
        start=0, arrest=rossi["arrest"] * (rossi["week"] <= 20), week=rossi["week"].clip(upper=20)
    )
    parts = pd.concat([early, rossi[rossi["week"] > 20].assign(start=20)]).sample(
        frac=1, random_state=0
    )
    parts = parts.assign(
        age=1e9 + parts["age"], start=parts["start"] * 0.1, week=parts["week"] / 10
    )
    split = ranef.fit("Surv(start, week, arrest) ~ fin + age", parts, "cox")
    pd.testing.assert_frame_equal(split.coefficients(), whole.coefficients(), rtol=1e-5)
    assert split.concordance == approx(whole.concordance)
    found = split.survival({"fin": "no", "age": 1e9 + 20}, 3.0)[LIMITS]
    pd.testing.assert_frame_equal(
        found, whole.survival({"fin": "no", "age": 20}, 30)[LIMITS], rtol=1e-5
    )


def test_a_column_that_the_strata_absorb_is_dropped(rossi):
    with pytest.warns(ranef.RanefWarning, match=r"Dropped 'wexp\[yes\]'.*at risk together"):
        fit = ranef.fit("Surv(week, arrest) ~ wexp * age + strata(wexp)", rossi, "cox")
    other = ranef.fit("Surv(week, arrest) ~ age * strata(wexp)", rossi, "cox")
    assert fit.coefficients()["estimate"].tolist() == approx(other.coefficients()["estimate"])
    assert fit.anova(2)["statistic"].dropna().tolist() == approx(other.anova(2)["statistic"])
    pd.testing.assert_frame_equal(fit.survival(rossi.head(), 30), other.survival(rossi.head(), 30))


def test_a_covariate_that_orders_the_events_is_named(rossi):
    with pytest.warns(ranef.RanefWarning, match="no finite estimate for 'week'"):
        fit = ranef.fit("Surv(week, arrest) ~ week", rossi, "cox")
    assert fit.coefficients()["p_value"].isna().all()
    rossi.loc[3, ["age", "arrest"]] = 1e6, 0
    assert ranef.fit("Surv(week, arrest) ~ age", rossi, "cox").notes == []


def test_models_without_coefficients_work(rossi):
    empty = ranef.fit("Surv(week, arrest) ~ 1", rossi, "cox")
    assert "114 events (arrest = 1), 318 censored" in str(empty)
    full = ranef.fit("Surv(week, arrest) ~ fin", rossi, "cox")
    assert ranef.compare(empty, full)["statistic"][1] == approx(
        full.overall_tests()["statistic"][0]
    )
    assert empty.survival({"any": 0}, 52)["estimate"][0] == approx(318 / 432, abs=1e-3)


def test_the_population_curve_of_small_groups_follows_kaplan_meier():
    random, g = np.random.default_rng(0), np.arange(400).repeat(2)
    time = random.exponential(np.exp(-random.normal(size=400))[g])
    data = pd.DataFrame({"g": g, "time": time.clip(max=2), "event": time < 2})
    fit = ranef.fit("Surv(time, event) ~ 1 + (1 | g)", data, "cox")
    plain = ranef.kaplan_meier("Surv(time, event) ~ 1", data).survival([0.3, 0.7, 1.5])
    assert fit.survival({}, plain["time"], "average")["estimate"].tolist() == approx(
        plain["estimate"], abs=0.015
    )


def test_many_effects_reach_the_optimum_of_the_exact_determinant(monkeypatch):
    formula, dense = random_cohort(1)
    exact = ranef.fit(formula, dense.data, "cox")
    monkeypatch.setattr("ranef.likelihood.cox.fit.MANY_EFFECTS", 0)
    assert ranef.fit(formula, dense.data, "cox").loglik == approx(exact.loglik, abs=2e-5)


def test_strata_in_an_interaction_stratify(rossi):
    formulas = ["fin:strata(race)", "fin * strata(race)"]
    own, differences = (
        ranef.fit(f"Surv(week, arrest) ~ {terms}", rossi, "cox") for terms in formulas
    )
    apart = [
        ranef.fit("Surv(week, arrest) ~ fin", part, "cox") for _, part in rossi.groupby("race")
    ]
    assert [own.loglik, differences.loglik] == approx([sum(fit.loglik for fit in apart)] * 2)
    assert own.coefficients()["estimate"].tolist() == approx(
        [f.coefficients()["estimate"][0] for f in apart], abs=1e-5
    )


def test_a_baseline_level_without_events_leaves_the_others_their_bands(rossi):
    rossi["arrest"] *= rossi["fin"] == "yes"
    with pytest.warns(ranef.RanefWarning, match="no events where fin is 'no'"):
        fit = ranef.fit("Surv(week, arrest) ~ fin + age", rossi, "cox")
    rest = ranef.fit("Surv(week, arrest) ~ age", rossi[rossi["fin"] == "yes"], "cox")
    found = fit.survival({"fin": ["no", "yes"], "age": 25}, 30)[LIMITS].to_numpy()
    assert np.isnan(found[0, 1:]).all()
    assert found[1] == approx(rest.survival({"age": 25}, 30)[LIMITS].to_numpy()[0], rel=1e-4)


@pytest.mark.parametrize("drift", [-8, 8])
def test_a_covariate_may_drift_with_time(rossi, drift):
    stretches = pd.concat(rossi[rossi["week"] > start].assign(start=start) for start in range(52))
    stretches["arrest"] *= stretches["week"] == stretches["start"] + 1
    stretches["prio"] += drift * stretches["start"] * 2
    fit = ranef.fit("Surv(start, start + 1, arrest) ~ prio", stretches, "cox")
    plain = ranef.fit("Surv(week, arrest) ~ prio", rossi, "cox")
    pd.testing.assert_frame_equal(fit.coefficients(), plain.coefficients(), rtol=1e-4)


@pytest.mark.parametrize(
    "formula",
    [
        "Surv(exit, event) ~ x + arm + (1 | g)",
        "Surv(ceiling, event) ~ x + arm + (x | g)",
        "Surv(entry, exit, event) ~ x + strata(arm) + (1 | g) + (1 | site)",
    ],
)
def test_many_groups_take_intervals_and_agree_with_the_dense_matrix(formula, tmp_path):
    random, g = np.random.default_rng(0), np.arange(4800) // 3
    x, site, (level, slope) = random.normal(size=4800), g % 7, random.normal(size=(2, 1600))[:, g]
    g = g // (2 if "(x | g)" in formula else 1)
    exit = random.exponential(np.exp(x / 2 + level + slope * x / 2 + site / 5))
    data = pd.DataFrame({"exit": exit, "x": x, "g": g, "site": site, "arm": g % 2, "w": 1 + g % 3})
    data["entry"], data["event"] = exit * (random.random(4800) < 0.1) / 2, random.random(4800) < 0.8
    data["ceiling"] = np.ceil(exit).clip(0, 9)
    fit, exact = (ranef.fit(formula, data, "cox", weights="w", solver=s) for s in ("auto", "exact"))
    assert (fit.solver, exact.solver) == ("intervals", "exact")
    assert 0 < exact.loglik - fit.loglik < 0.06
    fit.save(tmp_path / "model")
    for own in (fit, ranef.load(tmp_path / "model")):
        assert own.loglik == approx(fit.loglik, abs=1e-5)
        for ask in (
            lambda model: model.coefficients().drop(columns="p_value"),
            lambda model: model.variances(),
            lambda model: model.group_effects()[["std_error"]],
            lambda model: model.survival(data[:9], [1, 2]),
        ):
            pd.testing.assert_frame_equal(ask(own), ask(exact), rtol=0.005, atol=1e-3)
