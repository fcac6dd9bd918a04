"""Parametric survival models against SciPy's distributions, and what all survival models share."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import integrate, special, stats

import ranef

LIMITS = ["estimate", "conf_low", "conf_high"]
DISTRIBUTIONS = {
    "weibull": lambda scale, shape: stats.weibull_min(shape, scale=scale),
    "exponential": lambda scale, shape: stats.expon(scale=scale),
    "lognormal": lambda scale, shape: stats.lognorm(1 / shape, scale=scale),
    "loglogistic": lambda scale, shape: stats.fisk(shape, scale=scale),
}
parametric = pytest.mark.parametrize("family", DISTRIBUTIONS)


@pytest.fixture
def rossi():
    return ranef.datasets.load("rossi")


def cohort(family):
    random = np.random.default_rng(0)
    g, x = np.arange(60).repeat(6), random.normal(size=360)
    time = DISTRIBUTIONS[family](np.exp(2 + x / 2 + random.normal(0, 0.5, 60)[g]), 2.5).rvs(
        360, random
    )
    kind = random.choice(["exact", "left", "right", "interval"], 360)
    lower = np.where(
        kind == "exact", time, np.where(kind == "left", np.nan, time * random.random(360))
    )
    upper = np.where(
        kind == "exact", time, np.where(kind == "right", np.nan, time / random.random(360))
    )
    entry = time * random.choice([0, 0.3], 360)
    columns = {
        "time": time,
        "event": kind != "right",
        "entry": entry,
        "lower": lower,
        "upper": upper,
    }
    return pd.DataFrame({"g": g, "x": x, **columns})


@parametric
@pytest.mark.parametrize("response", ["Interval(lower, upper)", "Surv(entry, time, event)"])
def test_the_likelihood_is_maximised_under_every_kind_of_censoring(family, response):
    data = cohort(family)
    fit = ranef.fit(f"{response} ~ x + (1 | g)", data, family, quadrature=30)
    late = response.startswith("Surv")
    lower = (data["time"] if late else data["lower"].fillna(0)).to_numpy()
    upper = (data["time"].where(data["event"]) if late else data["upper"]).fillna(np.inf).to_numpy()
    z = np.linspace(-6, 6, 201)[:, None]

    def loglik(values):
        scale = np.exp(values[0] + values[1] * data["x"].to_numpy() + values[2] * z)
        own = DISTRIBUTIONS[family](scale, values[3])
        with np.errstate(all="ignore"):
            rows = np.where(
                lower == upper, own.logpdf(lower), np.log(own.sf(lower) - own.sf(upper))
            )
            rows = np.nan_to_num(
                rows - own.logsf(data["entry"].to_numpy() * late), nan=-1e9, neginf=-1e9
            )
        groups = rows.reshape(z.size, 60, 6).sum(2) + stats.norm.logpdf(z) + np.log(0.06)
        return special.logsumexp(groups, 0).sum()

    best = np.r_[fit.coefficients()["estimate"], fit.variances()["sd"], fit.shape or 1]
    assert fit.loglik == approx(loglik(best), abs=1e-5)
    assert (
        max(loglik(best + step) for step in 3e-3 * np.r_[np.eye(4), -np.eye(4)]) < fit.loglik + 1e-5
    )


@parametric
@pytest.mark.parametrize("groups", [False, "average"])
def test_curves_and_summaries_follow_the_distribution(family, groups):
    fit = ranef.fit("Surv(time, event) ~ x + (1 | g)", cohort(family), family)
    z, new, times = np.linspace(-8, 8, 401)[:, None], {"x": 1.0}, np.array([2.0, 15.0])
    shares = special.softmax(-(z[:, 0] ** 2) / 2)
    scales = np.exp(
        fit.coefficients()["estimate"].sum() + fit.variances()["sd"][0] * z * bool(groups)
    )
    own = DISTRIBUTIONS[family](scales, fit.shape)

    def surviving(t):
        return shares @ own.sf(t)

    expected = [
        (fit.survival(new, times, groups), surviving(times)),
        (fit.hazard(new, times, groups), shares @ own.pdf(times) / surviving(times)),
        (fit.hazard(new, times, groups, cumulative=True), -np.log(surviving(times))),
        (fit.restricted_mean(new, 15, groups), integrate.quad(lambda t: surviving(t)[0], 0, 15)[0]),
        (fit.predict(new, "mean", groups), shares @ own.mean()),
        (fit.predict(new, "scale", groups), shares @ scales),
    ]
    for table, values in expected:
        assert table["estimate"].to_numpy() == approx(values, rel=1e-5)
        assert (table["conf_low"] < table["estimate"]).all()
        assert (table["conf_high"] > table["estimate"]).all()
    assert surviving(fit.predict(new, "median", groups)["estimate"][0]) == approx(0.5)
    ends = fit.predict(new, "observation", groups, level=0.8).iloc[0, 1:].to_numpy()
    assert surviving(ends) == approx([0.9, 0.1], abs=0.01)


def test_the_band_uses_shape_and_scale_jointly(rossi):
    band = ranef.fit("Surv(week, arrest) ~ 1", rossi, "weibull").survival({"any": 0}, [0, 52])
    assert band[LIMITS].to_numpy().ravel() == approx([1, 1, 1, 0.736, 0.69, 0.78], abs=0.006)


def test_weibull_hazard_ratios_are_close_to_coxs(rossi):
    weibull, cox = (
        ranef.fit("Surv(week, arrest) ~ fin", rossi, name) for name in ("weibull", "cox")
    )
    found = weibull.coefficients(scale="hazard").iloc[1]
    assert found["estimate"] == approx(-weibull.shape * weibull.coefficients()["estimate"][1])
    assert found[["estimate", "std_error"]].tolist() == approx(
        cox.coefficients().iloc[0, 1:3].tolist(), abs=2e-3
    )
    assert weibull.coefficients(scale="hazard_ratio")["estimate"][1] == approx(
        np.exp(found["estimate"])
    )
    exponential = ranef.fit(weibull.formula, rossi, "exponential")
    assert ranef.compare(exponential, weibull)["df"][1] == 1
    with pytest.raises(ranef.RanefError, match="measure likelihood in different ways"):
        ranef.compare(cox, weibull)


@parametric
def test_residuals_behave_as_the_model_says(family):
    data = cohort(family).assign(
        lower=lambda t: np.floor(t["time"] / 4) * 4, upper=lambda t: t["lower"] + 4
    )
    fit = ranef.fit("Interval(lower, upper) ~ x + (1 | g)", data, family)
    assert stats.kstest(fit.residuals("quantile", seed=1), "norm").pvalue > 0.05
    assert fit.residuals().mean() == approx(0, abs=0.05)
    assert fit.concordance is None
    assert np.median(fit.simulate(50, seed=1)) == approx(data["time"].median(), rel=0.15)


def test_every_spelling_of_the_event_gives_one_fit(rossi):
    data = rossi.assign(
        flag=rossi["arrest"] == 1,
        code=rossi["arrest"] + 1,
        word=np.where(rossi["arrest"], "yes", "no"),
    )
    data["upper"] = rossi["week"].where(data["flag"]).astype("Int64")
    responses = [
        "Surv(week, flag)",
        "Surv(week, code)",
        'Surv(week, word == "yes")',
        "Surv(week, event = arrest)",
        "Interval(week, upper)",
    ]
    fits = [ranef.fit(f"{response} ~ fin", data, "weibull") for response in responses]
    assert [fit.loglik for fit in fits] == approx([-694.68606] * 5)
    assert "114 events (code = 2), 318 censored" in str(fits[1])


@pytest.mark.parametrize("family", ["cox", "weibull", "lognormal"])
def test_a_level_without_events_is_named(rossi, family):
    rossi.loc[rossi["mar"] == "not married", "mar"] = "alone"
    rossi.loc[rossi["mar"] == "married", "arrest"] = 0
    with pytest.warns(ranef.RanefWarning, match="has no events where mar is 'married'"):
        fit = ranef.fit("Surv(week, arrest) ~ age + mar", rossi, family)
    found = fit.coefficients().set_index("term")["std_error"]
    assert found.index[found.isna()].tolist() == ["mar[married]"]
    rest = ranef.fit("Surv(week, arrest) ~ age", rossi[rossi["mar"] == "alone"], family)
    assert found.dropna().tolist() == approx(rest.coefficients()["std_error"], rel=1e-3)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("Surv(entry, time, event) ~ x + strata(I(g > 30)) + (1 | g)", "cox"),
        ("Surv(time, event) ~ x", "cox"),
        ("Interval(lower, upper) ~ x + (1 | g)", "loglogistic"),
    ],
)
def test_a_loaded_model_answers_as_the_original(tmp_path, formula, family):
    fit = ranef.fit(formula, data := cohort("weibull"), family)
    fit.save(tmp_path / "model.ranef")
    loaded = ranef.load(tmp_path / "model.ranef")
    assert str(loaded) == str(fit)
    pd.testing.assert_frame_equal(loaded.survival(data, [3, 9]), fit.survival(data, [3, 9]))


def test_kaplan_meier_weights_count_rows_and_groups_keep_their_order(rossi):
    data = rossi.assign(n=np.resize([1, 2, 3], 432))
    weighted = ranef.kaplan_meier("Surv(week, arrest) ~ prio", data, weights="n")
    repeated = ranef.kaplan_meier(
        "Surv(week, arrest) ~ prio", data.loc[data.index.repeat(data["n"])]
    )
    pd.testing.assert_frame_equal(weighted.table(), repeated.table(), check_dtype=False)
    pd.testing.assert_frame_equal(weighted.logrank(), repeated.logrank())
    assert weighted.medians()["group"].tolist() == [str(k) for k in sorted(set(rossi["prio"]))]


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("Surv(week - 2, arrest) ~ fin", "cox", "cannot be negative, but 'week - 2' is -1 in row"),
        ("Surv(week - 1, arrest) ~ fin", "weibull", "no events at time 0"),
        (
            "Surv(age, week, arrest) ~ fin",
            "cox",
            "'week' must come after 'age'.*20 and 27 in row 1",
        ),
        ("Interval(age, week) ~ fin", "weibull", "'week' cannot come before 'age'"),
        ("Surv(week, 0 * arrest) ~ fin", "weibull", "no events: no row has 0 . arrest = 1"),
        ("Surv(week, arrest + (age > 30)) ~ fin", "cox", "has 0, 1 and 2. Say which"),
        ("Surv(week, mar) ~ fin", "cox", 'mar == "not married"'),
        ("Surv(fin, arrest) ~ age", "cox", "'fin' must hold numbers"),
        ("week ~ fin", "cox", "response is Surv"),
        ("Surv(week, arrest) ~ fin", "gaussian", "needs a survival family"),
        ("Surv(week, arrest) ~ fin", "binomial", "needs a survival family"),
        ("Interval(week, week) ~ fin", "cox", "needs the weibull"),
        ("Surv(week, arrest) ~ strata(fin)", "weibull", "for the cox family"),
        ("Surv(week, arrest) ~ frailty(prio)", "cox", r"\(1 \| group\)"),
        ("Surv(week, arrest) ~ 0 + fin", "cox", "place of the intercept"),
        ("Surv(week, arrest) ~ strata(prio) + (1 | prio)", "cox", "ever at risk together"),
    ],
)
def test_bad_input_names_its_cause(rossi, formula, family, message):
    with pytest.raises(ranef.RanefError, match=f"(?s){message}"):
        ranef.fit(formula, rossi, family)


def test_questions_without_an_answer_say_why(rossi, sleep_fit):
    cox = ranef.fit("Surv(week, arrest) ~ age + strata(fin)", rossi, "cox")
    refusals = {
        "no mean time": lambda: cox.predict(),
        "unspecified": lambda: cox.simulate(),
        "cumulative=True": lambda: cox.hazard(rossi, 5),
        "times must be numbers": lambda: cox.survival(rossi, [-1]),
        "no baseline": lambda: cox.survival({"age": 20, "fin": "maybe"}, 5),
        "no survival curve": lambda: sleep_fit.survival(None, 5),
        "needs groups": lambda: ranef.kaplan_meier("Surv(week, arrest) ~ 1", rossi).logrank(),
    }
    for message, call in refusals.items():
        with pytest.raises(ranef.RanefError, match=message):
            call()


def test_concordance_counts_pairs():
    data = cohort("weibull").assign(x=lambda t: t["x"].round(), time=lambda t: np.ceil(t["time"]))
    fit = ranef.fit("Surv(entry, time, event) ~ x", data, "loglogistic")
    entry, time, event, x = (data[name].to_numpy() for name in ("entry", "time", "event", "x"))
    first = time[:, None]
    pairs = event[:, None] & (entry < first) & ((time > first) | ((time == first) & ~event))
    assert fit.concordance == approx(np.mean((1 + np.sign(x - x[:, None]))[pairs]) / 2)


def test_a_frailty_for_each_row_falls_to_quadrature(rossi):
    fit = ranef.fit("Surv(week, arrest) ~ fin + (1 | id)", rossi.assign(id=rossi.index), "weibull")
    assert fit.quadrature > 1
    assert fit.loglik == approx(-694.68, abs=0.01)


def test_one_inspection_time_says_nothing_of_the_shape(rossi):
    data = rossi.assign(
        lower=52 * (1 - rossi["arrest"]), upper=np.where(rossi["arrest"], 52, np.inf)
    )
    with pytest.raises(ranef.RanefError, match="inspected once, at time 52"):
        ranef.fit("Interval(lower, upper) ~ fin", data, "weibull")


def test_kaplan_meier_warns_if_late_entry_empties_the_risk_set():
    data = {"entry": [0, 5, 5], "time": [1, 7, 1e15], "event": [1, 1, 0]}
    with pytest.warns(ranef.RanefWarning, match="falls to 0 at time 1.*2 rows had yet to enter"):
        curves = ranef.kaplan_meier("Surv(entry, time, event) ~ 1", data)
    assert curves.table()["time"].tolist() == [1, 7]


@pytest.mark.parametrize("verb", [ranef.fit, ranef.sample])
def test_curves_without_new_rows_are_for_the_fitted_ones(rossi, verb):
    model = verb("Surv(week, arrest) ~ 1", rossi, "weibull")
    assert model.survival(times=[26, 52]).equals(model.survival(rossi, [26, 52]))
    with pytest.raises(ranef.RanefError, match="The times must be"):
        model.survival(rossi)
