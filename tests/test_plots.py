"""What the plots draw is what the tables, or a direct calculation, give."""

import io

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PathCollection
from pytest import approx
from scipy import stats
from support.models import MIXED, NAMES, POSTERIORS, model
from typer.testing import CliRunner

import ranef
from ranef.cli import app
from ranef.plots.kinds import KINDS

OF_GROUPS = {"effects", "groups", "curves", "pooling", "densities"}


def segments(axes, number=0):
    return np.array(
        [own for own in axes.collections if isinstance(own, LineCollection)][number].get_segments()
    )


def points(axes):
    return np.asarray(
        next(own for own in axes.collections if isinstance(own, PathCollection)).get_offsets()
    )


def texts(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return {own.get_text() for own in figure.findobj(mpl.text.Text)}


@pytest.mark.parametrize("name", NAMES)
def test_every_kind_draws_or_says_why_not(name):
    """A missing glyph would warn, and so fail."""
    own = model(name)
    refused = {"comparison"} | (
        {"trace", "ranks", "prior_check"} if name not in POSTERIORS else set()
    )
    refused |= OF_GROUPS if own.group_effects().empty else set()
    refused |= set() if own.formula.startswith(("Surv", "Interval")) else {"survival"}
    refused |= {
        "empty": {"means"},
        "cox": OF_GROUPS - {"effects"} | {"predictive_check"},
    }.get(name, set())
    for kind in KINDS:
        if kind in refused:
            with pytest.raises(ranef.RanefError):
                own.plot(kind)
        else:
            assert len(texts(own.plot(kind))) > 4, kind


def test_forests():
    fit = model("trials")
    table, axes = (
        fit.coefficients(0.9, scale="ratio")[1:],
        fit.plot(scale="ratio", level=0.9).axes[0],
    )
    assert segments(axes)[..., 0] == approx(table[["conf_low", "conf_high"]].to_numpy())
    assert [own.get_text() for own in axes.get_yticklabels()] == table["term"].tolist()
    first, second = model("linear").plot("effects", total=True).axes
    slopes = model("linear").group_effects(total=True).query("term == 'Days'").set_index("level")
    labels = [own.get_text() for own in first.get_yticklabels()]
    assert points(second)[:, 0] == approx(slopes.loc[labels, "estimate"].to_numpy())


@pytest.mark.parametrize("name", ["linear", "linear posterior"])
def test_a_panel_has_its_own_groups_data_and_line(name, sleep):
    (axes, _), rows = (
        model(name).plot("groups", levels=[335, "308"]).axes,
        sleep.query("Subject == 335"),
    )
    assert axes.get_title() == "335"
    assert points(axes) == approx(rows[["Days", "Reaction"]].to_numpy())
    days, line = axes.lines[0].get_data()
    wanted = model(name).predict({"Days": days, "Subject": 335})
    assert line == approx(wanted["estimate"].to_numpy())
    band = axes.collections[1].get_paths()[0].vertices[:, 1]
    assert [band.min(), band.max()] == approx([wanted["conf_low"].min(), wanted["conf_high"].max()])


def test_a_groups_line_leaves_out_the_effects_of_crossed_ones():
    fit = ranef.fit("y ~ x + (1 | a) + (1 | b)", MIXED)
    x, line = fit.plot("groups", group="b", levels=[2]).axes[0].lines[0].get_data()
    effect = fit.group_effects().query("group == 'b' and level == '2'")["estimate"].item()
    assert line == approx(fit.predict({"x": x}, groups=False)["estimate"].to_numpy() + effect)


def test_curves_tell_the_average_from_the_typical_group():
    fit = ranef.fit(
        "correct ~ trial + (trial | learner)", ranef.datasets.load("learning"), "binomial"
    )
    axes = fit.plot("curves").axes[0]
    new = {"trial": axes.lines[0].get_xdata()}
    for line, groups in zip(axes.lines, ["average", False], strict=True):
        assert line.get_ydata() == approx(fit.predict(new, groups=groups)["estimate"].to_numpy())
    assert len(segments(axes)) == 40
    thin, band = axes.collections
    assert band.zorder > thin.zorder


@pytest.mark.parametrize(
    ("formula", "unpooled", "family"),
    [
        ("y ~ x + (x | a)", "y ~ factor(a) * x", "gaussian"),
        ("count ~ x + f + (1 | a) + (1 | b)", "count ~ factor(a) + x + f", "poisson"),
    ],
)
@pytest.mark.filterwarnings("ignore::ranef.RanefWarning")
def test_pooling_is_that_of_fits_without_group_terms(formula, unpooled, family):
    complete, none, _ = map(segments, ranef.fit(formula, MIXED, family).plot("pooling", x="x").axes)
    for lines, plain in ((complete, formula.split(" + (")[0]), (none, unpooled)):
        fit = ranef.fit(plain, MIXED, family)
        for level, line in enumerate(lines):
            wanted = fit.predict({"x": line[:, 0], "a": level, "f": MIXED["f"].mode()[0]})
            assert line[:, 1] == approx(wanted["estimate"].to_numpy(), rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("name", ["linear", "linear posterior"])
def test_densities_hold_the_prediction_intervals(name):
    bars = segments(model(name).plot("densities", at={"Days": 8}, levels=[308, 309]).axes[0])[
        ..., 0
    ]
    wanted = model(name).predict({"Days": 8, "Subject": [308, 309, 1]}, "observation")
    assert bars == approx(wanted[["conf_low", "conf_high"]].to_numpy(), abs=15)


def test_means_follow_the_interaction():
    fit = model("repeated")
    lines, table = fit.plot("means").axes[0].lines, fit.means("week", by="arm")
    assert np.concatenate([own.get_ydata() for own in lines]) == approx(
        table["estimate"].to_numpy()
    )


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_residuals_of_a_right_model_are_normal_even_in_small_groups(family):
    random, groups = np.random.default_rng(2), np.arange(3000) // 3
    eta = random.normal(size=1000)[groups] + (x := random.normal(size=3000)) / 2
    y = {
        "gaussian": random.normal(eta),
        "binomial": random.random(3000) < 1 / (1 + np.exp(-eta)),
        "poisson": random.poisson(np.exp(eta)),
    }[family]
    values = points(
        ranef.fit("y ~ x + (1 | g)", {"y": y, "x": x, "g": groups}, family)
        .plot("residuals")
        .axes[0]
    )[:, 1]
    assert values.std() == approx(1, abs=0.05)
    assert stats.kstest(values, "norm").statistic < 0.04


def test_survival_curves_and_the_numbers_at_risk():
    rossi, (axes, table) = ranef.datasets.load("rossi"), model("weibull").plot("survival").axes
    weibull, cox, _, _, steps, _ = axes.lines
    rival = ranef.fit("Surv(week, arrest) ~ fin", rossi, "cox")
    for line, fit in ((weibull, model("weibull")), (cox, rival)):
        assert line.get_ydata() == approx(
            fit.survival({"fin": ["no"]}, line.get_xdata())["estimate"].to_numpy()
        )
    curves = ranef.kaplan_meier("Surv(week, arrest) ~ fin", rossi)
    assert steps.get_ydata()[1:-1] == approx(
        curves.table().query("group == 'no'")["estimate"].to_numpy()
    )
    for own in (table, curves.plot().axes[1]):
        counts = {cell.get_position(): int(cell.get_text()) for cell in own.texts}
        assert len(counts) == 12
        for (week, row), count in counts.items():
            assert count == ((rossi["week"] >= week) & (rossi["fin"] == ["no", "yes"][row])).sum()


def test_comparisons(sleep):
    smaller = "Reaction ~ Days + (1 | Subject)"
    pair = model("linear"), ranef.fit(smaller, sleep)
    scores = ranef.compare(*pair)["aic"]
    assert pair[0].plot("comparison", against=pair[1]).axes[0].lines[1].get_xdata() == approx(
        scores - scores.min()
    )
    pair = model("linear posterior"), ranef.sample(smaller, sleep, seed=1)
    axes = pair[0].plot("comparison", against=[pair[1]]).axes[0]
    assert points(axes)[:, 0] == approx(ranef.compare(*pair)["elpd_diff"].to_numpy())
    with pytest.raises(ranef.RanefError, match="other posteriors for a posterior"):
        pair[0].plot("comparison", against=[model("linear")])


def test_traces_are_the_draws():
    posterior, name = model("linear posterior"), "Subject[308]: Days"
    lines = posterior.plot("trace", parameters=name).axes[1].lines
    assert np.array([own.get_ydata() for own in lines[:4]]) == approx(posterior.draws(name))


def test_labels_stay_text_and_settings_stay_the_users(sleep):
    before, name = dict(mpl.rcParams), r"$\frac{ひらがな$ _x"
    data = sleep.assign(Subject=sleep["Subject"].map(lambda own: f"${own}^{{$"))
    fit = ranef.fit("Reaction ~ Days + (1 | Subject)", data)
    assert {name, "$308^{$"} <= texts(fit.plot("groups", labels={"Days": name}))
    assert "$308^{$" in texts(fit.plot("effects"))
    assert dict(mpl.rcParams) == before


def test_many_groups_are_thinned_and_the_plot_says_so():
    random, groups = np.random.default_rng(0), np.arange(12_000) % 3000
    data = pd.DataFrame({"g": groups, "x": random.normal(size=12_000)})
    fit = ranef.fit(
        "y ~ x + (1 | g)", data.assign(y=random.normal(random.normal(size=3000)[groups]))
    )
    assert "1,000 of the 3,000" in fit.plot("curves").note
    assert len(fit.plot("groups").axes) == 30
    assert points(fit.plot("qq").axes[0])[:, 1].max() == approx(fit._subject.residuals[1].max())


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("curve", {}, "Did you mean 'curves'"),
        ("qq", {"by": "Days"}, "no option 'by'"),
        ("groups", {"x": "days"}, "Did you mean 'Days'"),
        ("groups", {"levels": [1]}, "no level '1'"),
        ("effects", {"group": "Days"}, "no grouping 'Days'"),
        ("densities", {"at": {"Days": [1, 2]}}, "one value"),
        ("densities", {"at": {"Days": "late"}}, "numbers"),
        ("coefficients", {"level": 95}, "level cannot be"),
    ],
)
def test_wrong_options(kind, options, message):
    with pytest.raises(ranef.RanefError, match=message):
        model("linear").plot(kind, **options)


def test_the_command(tmp_path):
    model("nested").save(saved := str(tmp_path / "m.ranef"))
    options = ["--by", "Variety", "--only", "II", "--label", "nitro=Nitrogen"]
    assert (
        CliRunner()
        .invoke(app, ["plot", saved, "groups", str(path := tmp_path / "p.svg"), *options])
        .exit_code
        == 0
    )
    assert "Nitrogen" in path.read_text(encoding="utf-8")
    assert (
        "End its name with"
        in CliRunner().invoke(app, ["plot", saved, "qq", str(tmp_path / "p.gif")]).stderr
    )


def test_case_weights_count_as_rows():
    cells = (
        MIXED.assign(high=MIXED["y"] > 1).groupby(["a", "f", "high"]).size().reset_index(name="n")
    )
    fit = ranef.fit("high ~ f + (1 | a)", cells, "binomial", weights="n")
    assert segments(fit.plot("predictive_check").axes[0])[1, 0, 1] == approx(
        (MIXED["y"] > 1).mean()
    )
    assert len(points(fit.plot("residuals").axes[0])) == len(MIXED)


def test_groups_keep_their_own_traits_but_share_an_exposure():
    data = MIXED.assign(arm=np.where(MIXED["a"] < 5, "on", "off"), hours=MIXED["a"] + 1.0)
    fit = ranef.fit("count ~ x + arm + offset(log(hours)) + (1 | a)", data, "poisson")
    for lines in (segments(fit.plot("curves").axes[0]), segments(fit.plot("pooling").axes[2])):
        new = {"x": lines[0, :, 0], "a": 0, "arm": "on", "hours": 6.5}
        assert lines[0, :, 1] == approx(fit.predict(new)["estimate"].to_numpy())
    middle = points(fit.plot("densities", show="mean", levels=[0], at={"x": 2}).axes[0])[0, 0]
    assert middle == approx(fit.predict(new | {"x": [2]})["estimate"][0], rel=0.01)


def test_a_cox_models_means_are_hazard_ratios():
    fit = model("cox")
    x, ratios = fit.plot("means", x="x").axes[0].lines[0].get_data()
    assert np.diff(np.log(ratios)) / np.diff(x) == approx(fit.coefficients()["estimate"][0])


def test_jitter_is_unrelated_to_randomised_residuals():
    rossi = ranef.datasets.load("rossi")
    posterior = ranef.sample("Surv(week, arrest) ~ fin", rossi, "weibull", seed=1)
    places, values = points(posterior.plot("residuals").axes[1])[rossi["arrest"] == 0].T
    assert abs(stats.spearmanr(places - places.round(), values).statistic) < 0.2


def test_the_diagram_has_the_dispersions_columns_and_priors():
    priors = {"sigma": "exponential(1)"}
    posterior = ranef.sample("y ~ x", MIXED, dispersion="~ 0 + f", priors=priors, seed=1)
    assert {"f", "log sigma", "sigma(f[q]) ~ exponential(1)"} <= texts(posterior.plot("diagram"))


@pytest.mark.parametrize("formula", ["y ~ 0 + f + f:x", "y ~ f * x + (1 | a)"])
def test_a_fixed_factor_serves_as_the_group(formula):
    fit = ranef.fit(formula, MIXED, dispersion="~ 0 + f")
    axes = fit.plot("groups", group="f").axes[1]
    x, line = axes.lines[0].get_data()
    assert points(axes) == approx(MIXED.query("f == 'q'")[["x", "y"]].to_numpy())
    assert line == approx(fit.predict({"f": "q", "x": x}, groups=False)["estimate"].to_numpy())
    bars = segments(fit.plot("densities", group="f", at={"x": 2}).axes[0])[..., 0]
    wanted = fit.predict({"f": list("pqr"), "x": 2, "a": -1}, "observation")
    assert bars == approx(wanted[["conf_low", "conf_high"]].to_numpy(), abs=0.15)
    with pytest.raises(ranef.RanefError, match=r"fit one with \(1 \| b\)"):
        fit.plot("groups", group="b")
    with pytest.raises(ranef.RanefError, match="is the group"):
        fit.plot("groups", group="f", at={"f": "p"})


def test_a_forest_takes_terms_and_parts_unlike_coefficients():
    fit = ranef.fit("y ~ 0 + f + f:x", MIXED, dispersion="~ 0 + f")
    labels = [own.get_xlabel() for own in fit.plot("coefficients").axes]
    assert labels == ["intercept", "coefficient", "log sigma"]
    (axes,) = fit.plot("coefficients", terms=["f:x"]).axes
    assert points(axes)[:, 0] == approx(fit.coefficients()["estimate"][3:6].to_numpy())


@pytest.mark.parametrize("kind", ["groups", "pooling"])
def test_small_panels_say_which_dates_they_span(kind):
    sleep = ranef.datasets.load("sleepstudy")
    sleep["day"] = pd.Timestamp("2023-12-28") + pd.to_timedelta(sleep["Days"], "D")
    figure = ranef.fit("Reaction ~ day + (1 | Subject)", sleep).plot(kind)
    assert "day, 2023-12-28 to 2024-01-06" in texts(figure)


def test_the_pooled_line_has_no_one_groups_colour():
    pooled, apart, _ = (
        {tuple(colour) for colour in own.collections[0].get_colors()}
        for own in model("linear").plot("pooling", levels=[308, 309, 310]).axes
    )
    assert (len(pooled), len(apart), pooled & apart) == (1, 3, set())


def test_a_crowded_diagram_merges_only_levels_with_one_prior():
    priors = {"f": "normal(0, 9)", "f:x": "normal(0, 2)", "f:I(x^2)": "normal(0, 3)"}
    priors["f[q]:x"] = "normal(1, 1)"
    drawn = ranef.sample("y ~ 0 + f + f:x + f:I(x^2)", MIXED, priors=priors, prior_only=True)
    assert set("\n".join(texts(drawn.plot("diagram"))).splitlines()) >= {
        "f[…] ~ normal(0, 9)",
        "f[p]:x ~ normal(0, 2)",
        "f[q]:x ~ normal(1, 1)",
        "f[…]:I(x^2) ~ normal(0, 3)",
    }


@pytest.mark.parametrize("weights", [None, "w"])
def test_panels_by_a_column_that_the_model_lacks(weights):
    data = MIXED.assign(y=MIXED["y"].mask(np.arange(len(MIXED)) % 7 == 0), w=1)
    data.loc[data.index[1], "w"] = 2
    data["y"] = data["y"].abs().round()
    fit = ranef.fit("y ~ x", data, "poisson", weights=weights)
    figure = fit.plot("groups", group=data["f"])
    assert [own.get_title() for own in figure.axes] == list("pqr")
    for level, axes in zip("pqr", figure.axes, strict=True):
        rows = data[data["f"] == level].dropna(subset="y")
        rows = rows.loc[rows.index.repeat(rows["w"] if weights else 1)]
        assert points(axes) == approx(rows[["x", "y"]].to_numpy())
        x, line = axes.lines[0].get_data()
        assert line == approx(fit.predict({"x": x})["estimate"].to_numpy())
    with pytest.raises(ranef.RanefError, match="a label for each"):
        fit.plot("groups", group=data["f"][1:])
    with pytest.raises(ranef.RanefError, match="'f' is missing in"):
        fit.plot("groups", group=data["f"].mask(data["f"] == "q"))
