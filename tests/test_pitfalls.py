"""The usual faults of mixed-model software, tried on every family and with both verbs."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from pytest import approx
from scipy.special import expit
from typer.testing import CliRunner

import ranef
from ranef.app import tasks
from ranef.app.records import Choices
from ranef.cli import app

TIMES = ["weibull", "exponential", "lognormal", "loglogistic", "cox"]
FAMILIES = ["gaussian", "binomial", "poisson", "negbinomial", "gamma", "beta", "ordinal", *TIMES]
CASES = [(own, "fit") for own in FAMILIES] + [(own, "sample") for own in FAMILIES[:-1]]
CASES += [("student", "sample")]
PLAIN, RICH = "x + f + (1 | g)", "poly(scale(x), 2) + ns(scale(z), 2) + f + offset(o) + (1 | g)"
ROWS, SHORT = 144, {"chains": 1, "draws": 400, "seed": 1}
LIMITS = ["estimate", "conf_low", "conf_high"]

# One short chain is enough to compare, but not to pass the sampler's own checks.
SHORT_CHAIN = (
    "The chains have not converged|.* draws diverged|The estimate for .* posterior median"
    "|.* refits? did not converge"
)
pytestmark = pytest.mark.filterwarnings(f"ignore:{SHORT_CHAIN}")


def cases(only=None, but=(), verb=None):
    chosen = [(f, v) for f, v in CASES if f in (only or [f]) and f not in but and verb in (None, v)]
    return pytest.mark.parametrize("case", chosen, ids="-".join)


@cache
def table(family):
    random, g = np.random.default_rng(3), np.random.default_rng(0).permutation(ROWS) % 12
    x, z, o, spare = random.normal(size=(4, ROWS))
    f, h = random.choice(list("abc"), ROWS, p=[0.5, 0.3, 0.2]), random.choice(list("uv"), ROWS)
    eta = np.linspace(-1.5, 1.5, 12)[g] + 0.5 * x + 0.4 * (f == "b")
    mean = np.exp(eta)
    y = {
        "gaussian": eta + random.normal(size=ROWS),
        "student": eta + random.standard_t(5, ROWS),
        "binomial": random.binomial(1, expit(eta)),
        "poisson": random.poisson(2 * mean),
        "negbinomial": random.poisson(mean * random.gamma(2, size=ROWS)),
        "gamma": mean * random.gamma(4, size=ROWS),
        "beta": random.beta(8 * expit(eta), 8 * expit(-eta)),
        "ordinal": 1 + np.digitize(eta + random.logistic(size=ROWS), [-1, 0, 1.2]),
        "exponential": mean * random.exponential(size=ROWS),
        "lognormal": mean * random.lognormal(0, 0.6, ROWS),
        "loglogistic": mean * np.exp(random.logistic(0, 0.3, ROWS)),
    }.get(family, mean * random.weibull(1.5, ROWS))
    end = random.uniform(0.5, 6, ROWS) if family in TIMES else np.inf
    data = pd.DataFrame({"y": np.minimum(y, end), "e": 1 * (y < end), "g": g + 1, "f": f, "h": h})
    return data.assign(x=x, z=z, o=o / 10, spare=spare, w=1.0 + (spare > 0))


def make(case, terms=PLAIN, data=None, left=None, **options):
    family, verb = case
    left = left or ("Surv(y, e)" if family in TIMES else "y")
    data, options = (
        table(family) if data is None else data,
        options | (SHORT if verb == "sample" else {}),
    )
    return getattr(ranef, verb)(f"{left} ~ {terms}", data, family, **options)


model = cache(make)


def answers(own, new, **options):
    kinds = ["link", "risk" if own.family == "cox" else "mean"]
    found = [own.predict(new, kind, **options) for kind in kinds]
    found += [own.survival(new, [0.5], **options)] if own.family in TIMES else []
    return np.hstack([part[LIMITS] for part in found])


def assert_alike(case, found, expected, unit=1.0):
    """Two short chains differ by about 0.1 sd in a mean, and by 10% in an sd."""
    slack = 0.5 if case[1] == "sample" else 0.002
    errors = expected["std_error"].to_numpy()
    moves = (unit * found["estimate"].to_numpy() - expected["estimate"].to_numpy()) / errors
    assert moves == approx(0, abs=slack)
    assert unit * found["std_error"].to_numpy() == approx(errors, rel=slack * 0.7)


def row(own, term):
    return own.coefficients().set_index("term").loc[[term]]


@cases()
def test_new_rows_reuse_constants_match_labels_and_keep_their_places(case):
    own, data = model(case, RICH), table(case[0])
    expected = answers(own, data)
    assert np.isfinite(expected).all()
    assert answers(own, data[7:8]) == approx(expected[7:8])
    new = data[data["f"] != "a"][:8].astype({"g": str, "f": pd.CategoricalDtype(["c", "b"])})
    expected = expected[new.index]
    for place, name in enumerate(["x", "f", "g", "o"]):
        new.loc[new.index[2 * place], name] = None
    expected[::2] = np.nan
    assert answers(own, new) == approx(expected, nan_ok=True)
    with pytest.raises(ranef.RanefError, match="'unheard'"):
        answers(own, data.assign(f="unheard"))
    with pytest.raises(ranef.RanefError, match="'o'"):
        answers(own, data.drop(columns="o"))


@cases()
def test_gaps_share_one_mask_and_other_rows_are_not_compared(case):
    data = table(case[0]).astype({"g": float})
    for name, places in {"y": [0], "x": [1, 2], "g": [3, 4, 5], "w": [6, 7, 8, 9]}.items():
        data.loc[places, name] = np.nan
    own, complete = make(case, data=data, weights="w"), make(case, data=data[10:], weights="w")
    assert own.coefficients()[LIMITS].values == approx(complete.coefficients()[LIMITS].values)
    assert "134 rows used, 10 left out" in (text := " ".join(repr(own).split()))
    assert all(f"{name!r} is missing in {n}" in text for n, name in enumerate("yxgw", 1))
    assert np.isnan(own.residuals()).tolist() == [True] * 10 + [False] * 134
    other = make(case, data=table(case[0]).assign(x=lambda d: d["x"][:-10]), weights="w")
    with pytest.raises(ranef.RanefError, match=r"different rows.*missing"):
        ranef.compare(own, other)


@cases()
def test_an_aliased_column_is_named_and_an_empty_cell_has_no_numbers(case):
    data = table(case[0]).query("f != 'c' or h != 'v'").assign(twice=lambda d: 2 * d["x"])
    with pytest.warns(ranef.RanefWarning, match=f"Dropped|{SHORT_CHAIN}"):
        own = make(case, "x + twice + f * h + (1 | g)", data)
    assert "Dropped 'twice' and 'f[c]:h[v]'" in repr(own)
    new = {"x": 1, "twice": [2, 2, 5], "f": ["c", "c", "a"], "h": ["u", "v", "u"], "g": 1}
    with pytest.warns(ranef.RanefWarning, match="prediction is missing"):
        found = answers(own, new)
    assert np.isfinite(found[0]).all()
    assert np.isnan(found[1:]).all()
    assert own.contrasts("f")["estimate"].isna().tolist() == [False, True, True]


@cases()
@pytest.mark.filterwarnings("ignore:The variance of")
def test_uncorrelated_terms_and_reused_ids(case):
    data = table(case[0]).assign(room=np.arange(ROWS) % 3 + 1)
    own = make(case, "x + f + (f || g) + (0 + x | g) + (1 | room) + (1 | g:room)", data)
    assert own.correlations().empty
    counts = own.group_effects().query("group == 'g'")["term"].value_counts().to_dict()
    assert counts == dict.fromkeys(["Intercept", "f[b]", "f[c]", "x"], 12)
    for line in ["g:room: 36 levels; nested in g, room", "g: 12 levels; crossed with room"]:
        assert line in repr(own)


@cases()
def test_slips_in_a_group_term_stop_at_once(case):
    data = table(case[0]).assign(one="k", id=np.arange(ROWS))
    slips = {"(g | x)": r"did you mean \(x \| g\)", "(1 | one)": "at least two groups"}
    slips |= {"(1 | id)": "'id'"} if case[0] in ("gaussian", "student") else {}
    for term, message in slips.items():
        with pytest.raises(ranef.RanefError, match=message):
            make(case, f"x + {term}", data)


@cases(verb="fit")
def test_type_three_tests_ignore_the_baseline(case):
    orders = [{}, {"f": ["c", "a", "b"], "h": ["v", "u"]}]
    first, second = (make(case, "f * h + x + (1 | g)", levels=own).anova() for own in orders)
    assert second["p_value"].values == approx(first["p_value"].values, rel=1e-3)


@cases()
def test_a_treatment_of_six_groups_has_four_degrees_of_freedom(case):
    data = table(case[0]).query("g in [1, 2, 6, 7, 11, 12]").assign(arm=lambda d: d["g"] % 2)
    found = row(make(case, "arm + (1 | g)", data), "arm").iloc[0]
    if case[1] == "fit":
        assert found["df"] == approx(4, abs=1)
    else:  # t on 4 df has limits 1.42 times as wide as z, which the priors temper
        twin = {"student": "gaussian"}.get(case[0], case[0]), "fit"
        error = make(twin, "arm + (1 | g)", data).vcov().at["arm", "arm"] ** 0.5
        assert found["conf_high"] - found["conf_low"] > 1.1 * 2 * 1.96 * error


@cases()
def test_units_and_origins_change_nothing(case):
    data, family, own = table(case[0]), case[0], model(case)
    other = make(case, data=data.assign(x=1.7e12 + 8.64e7 * data["x"]))
    assert_alike(case, row(other, "x"), row(own, "x"), 8.64e7)
    y, unit = data["y"] * (1000 if family in ("gamma", "ordinal", *TIMES) else 1), 1
    if family in ("gaussian", "student"):
        y, unit = 1e9 + 1000 * y, 1e-3
    other = make(case, data=data.assign(x=2020 + data["x"], y=y))
    assert_alike(case, row(other, "x"), row(own, "x"), unit)
    if family != "cox":
        assert other.icc() == approx(own.icc(), abs=0.05 if case[1] == "sample" else 1e-4)


@cases(["cox"])
def test_relative_risks_survive_calendar_years(case):
    other = make(case, data=table("cox").assign(x=lambda d: 2020 - d["x"]))
    found, expected = (own.predict(kind="risk")["estimate"].values for own in (other, model(case)))
    assert found / found[0] == approx(expected / expected[0], rel=1e-3)


@cases(["binomial", "poisson", "negbinomial", "ordinal", *TIMES])
def test_a_level_with_one_outcome(case):
    data, family = table(case[0]).copy(), case[0]
    value = {"binomial": 1, "ordinal": 4}.get(family, 0)
    data.loc[data["f"] == "c", "e" if family in TIMES else "y"] = value
    if case[1] == "fit":
        with pytest.warns(ranef.RanefWarning, match=r"where f is 'c'.*ranef\.sample"):
            found = make(case, data=data).coefficients().set_index("term")
        assert found.index[found["p_value"].isna()].tolist() == ["f[c]"]
    else:
        sign = -1 if family in ("poisson", "negbinomial") else 1
        limits = sign * row(make(case, data=data), "f[c]")[LIMITS].to_numpy()
        assert ((limits > 0.5) & (limits < 30)).all()


@cases(but=["gaussian", "cox"], verb="fit")
def test_laplace_and_quadrature_share_a_scale(case):
    assert make(case, quadrature=1).loglik == approx(make(case, quadrature=15).loglik, abs=0.3)


@cases(["gaussian"])
def test_weights_times_ten_change_only_sigma(case):
    data = table("gaussian")
    own, other = (make(case, data=data.assign(w=k * data["w"]), weights="w") for k in (1, 10))
    assert_alike(case, other.coefficients(), own.coefficients())
    assert (other.sigma, other.icc()) == approx((own.sigma * 10**0.5, own.icc()), rel=0.03)


@cases(["binomial"])
def test_simulated_rows_keep_their_trials(case):
    trials = np.where(np.arange(ROWS) % 2, 2, 200)
    y = np.random.default_rng(1).binomial(trials, table("beta")["y"])
    own = make(case, data=table("beta").assign(y=y, n=trials), left="cbind(y, n - y)")
    drawn = own.simulate(200, 1, conditional=True)
    assert (drawn <= trials).all()
    assert drawn.mean(0) / trials == approx(own.predict()["estimate"].values, abs=0.1)


@cases(TIMES[:-1])
def test_a_predictive_check_compares_kaplan_meier_curves(case):
    *simulated, seen = model(case).plot("predictive_check").axes[0].lines
    curve = ranef.kaplan_meier("Surv(y, e) ~ 1", table(case[0])).survival([2])["estimate"].item()
    assert seen.get_ydata()[np.searchsorted(seen.get_xdata(), 2) - 1] == approx(curve)
    heights = [np.interp(2, *own.get_data()) for own in simulated]
    assert np.mean(heights) == approx(curve, abs=0.05)


@cases(["binomial", *TIMES])
def test_the_summary_says_which_value_counts(case):
    data = table(case[0])
    if case[0] == "binomial":
        own, count = make(case, data=data.assign(y=np.where(data["y"], "won", "lost"))), data["y"]
        line = f"success is y = won ({count.sum():.0f}), against lost ({ROWS - count.sum():.0f})"
    else:
        own, count = make(case, data=data.assign(e=data["e"] + 1)), data["e"]
        line = f"{count.sum()} events (e = 2), {ROWS - count.sum()} censored"
    assert line in repr(own)
    assert_alike(case, own.coefficients(), model(case).coefficients())


@cases()
def test_labels_stay_attached_in_natural_order(case):
    effects = model(case).group_effects()
    assert effects["level"].tolist() == [str(number) for number in range(1, 13)]
    assert np.corrcoef(effects["estimate"], range(12))[0, 1] * (-1) ** (case[0] == "cox") > 0.8
    data = table(case[0]).sample(frac=1, random_state=1).astype({"g": str})
    assert_alike(case, make(case, data=data).group_effects(), effects)


@cases(TIMES)
def test_a_survival_band_is_about_as_wide_as_kaplan_and_meiers(case):
    """Separate quantiles of shape and scale would give 0.63 to 0.85."""
    own = make(case, "1", ranef.datasets.load("rossi"), "Surv(week, arrest)")
    found = own.survival({"any": [0]}, [52])[["conf_low", "conf_high"]]
    assert found.values[0] == approx([0.695, 0.777], abs=0.015)


@cases(but=["cox"])
def test_observations_and_averages_are_those_of_simulated_rows(case):
    own, data = model(case), table(case[0])
    drawn, inner = own.simulate(400, 1), {"level": 0.8, "groups": "average"}
    noisy, mean = (own.predict(data[:12], kind, **inner) for kind in ("observation", "mean"))
    low, high = noisy["conf_low"].values, noisy["conf_high"].values
    assert np.mean((drawn[:, :12] >= low) & (drawn[:, :12] <= high)) > 0.76
    assert np.mean((drawn[:, :12] > low) & (drawn[:, :12] < high)) < 0.86
    assert np.mean(high - low) > np.mean(mean["conf_high"] - mean["conf_low"])
    if case[0] in TIMES:
        average = own.survival(data[:12], [2], groups="average")["estimate"]
        assert average.values == approx((drawn[:, :12] > 2).mean(0), abs=0.08)
    else:
        found, expected = drawn[:, :12].mean(0), mean["estimate"].values
        if case[1] == "sample" and own.link == "log":  # a few draws of exp(sd^2 / 2) decide means
            expected = found.clip(mean["conf_low"].values, mean["conf_high"].values)
        errors = (expected - found) / drawn[:, :12].std(0)
        assert errors == approx(0, abs=0.2 if case[1] == "fit" else 0.35)


@cases(but=["cox"])
def test_a_plot_says_what_it_predicts(case):
    texts = model(case).plot("densities", levels=["1"]).findobj(Text)
    shown = "of the mean" if case[0] == "binomial" else "of one new observation"
    assert any(shown in own.get_text() for own in texts)


@cases(but=["gaussian", "student"])
def test_the_typical_group_is_not_the_average(case):
    own, new = model(case), {"x": [3.0], "f": "b"}
    typical, average = (answers(own, new, groups=how)[0, -3] for how in (False, "average"))
    assert (average > typical) == (case[0] in ("poisson", "negbinomial", "gamma"))
    assert average != approx(typical, rel=0.002)


@cases(verb="sample")
def test_a_useless_predictor_cannot_be_decided(case):
    scores = [own.loo(refits=5) for own in (model(case), make(case, f"spare + {PLAIN}"))]
    found = ranef.compare(*scores)
    assert found["verdict"].tolist() == ["cannot decide"] * 2
    error = np.std(scores[0].pointwise - scores[1].pointwise) * ROWS**0.5
    assert found["se_diff"].max() == approx(error, rel=0.01)


@cases()
@pytest.mark.filterwarnings("ignore::ranef.RanefWarning")
def test_the_page_the_command_and_exported_code_agree(case, tmp_path, monkeypatch):
    (family, verb), formula = case, model(case).formula
    monkeypatch.chdir(tmp_path)
    table(family)[:60].to_csv(path := tmp_path / "data.csv", index=False)
    options = {"draws": 100, "seed": 1} if verb == "sample" else {}
    own = getattr(ranef, verb)(formula, path, family, **options)
    flags = [f"--{name}={value}" for name, value in ({"family": family} | options).items()]
    printed = CliRunner().invoke(app, [verb, str(path), formula, "--json", *flags])
    choices = Choices(formula=formula, family=family, bayes=verb == "sample", **options)
    tasks.run(path, choices, tmp_path / "page.ranef")
    exec(own.code(), names := {"ranef": ranef})
    tables = [other.coefficients() for other in (ranef.load("page.ranef"), names["model"])]
    for found in [pd.DataFrame(json.loads(printed.stdout)["coefficients"]), *tables]:
        assert found[LIMITS].values == approx(own.coefficients()[LIMITS].values, abs=1e-4)


@cases(but=["gaussian", "cox"], verb="fit")
def test_case_weights_are_checked_as_the_rows_that_they_stand_for(case):
    data = table(case[0])
    terms = "x + f + (1 | g:h)"
    rows = make(case, terms, data.loc[data.index.repeat(data["w"])]).check()
    folded = make(case, terms, weights="w").check()
    assert "influence of g:h" in set(folded["check"])
    pd.testing.assert_frame_equal(folded, rows, atol=1e-3)


@cases(only=["poisson"])
def test_a_table_of_counts_is_checked_as_its_rows(case):
    random, g = np.random.default_rng(0), np.arange(1000) % 10
    y = random.poisson(np.exp(0.5 + random.normal(0, 0.4, 10)[g]))
    cells = pd.DataFrame({"y": y, "g": g}).value_counts().reset_index(name="n")
    found = make(case, "(1 | g)", cells, weights="n").check().set_index("check")
    assert found["ok"][["overdispersion", "excess zeros", "influence of g"]].all()
    assert f"zeros is {np.sum(y == 0)}," in found["advice"]["excess zeros"]
    cells["n"] *= 1000  # too many rows to write out
    checks = make(case, "(1 | g)", cells, weights="n").check()["check"]
    assert not {"excess zeros", "normality of residuals"} & set(checks)
