"""The iterative solver, against the exact one."""

import numba
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import ranef
from ranef.algebra import conjugate, solver
from ranef.likelihood import probing

pytestmark = pytest.mark.filterwarnings(
    "ignore:The (variance|correlation|effects):ranef.RanefWarning"
)


def ratings(rows=6000, users=400, items=150, seed=0):
    random = np.random.default_rng(seed)
    user, item = random.integers(users, size=rows), random.integers(items, size=rows)
    (x, noise), by_user = random.normal(size=(2, rows)), random.normal(size=(2, users))[:, user]
    by_item, genre = random.normal(size=(2, items))[:, item], item % 9
    eta = 0.8 * by_user[0] + 0.6 * by_item[0] + 0.3 * x * (1 + by_item[1] + by_user[1])
    eta += 0.5 * random.normal(size=9)[genre]
    eta += 0.4 * random.normal(size=(users, 9))[user, genre]
    return pd.DataFrame(
        {
            "user": user,
            "item": item,
            "genre": genre,
            "x": x,
            "w": random.uniform(1, 3, rows),
            "y": eta + noise,
            "flat": by_user[0] + noise - pd.Series(noise).groupby(item).transform("mean"),
            "yes": random.logistic(size=rows) < eta,
            "count": random.poisson(np.exp(eta / 2)),
        }
    )


DATA, PLAIN = ratings(), "y ~ x + (1 | user) + (1 | item)"


def both(formula, data=DATA, **options):
    return [ranef.fit(formula, data, solver=way, **options) for way in ("iterative", "exact")]


def variance_errors(fit):
    """In the standard form, as `Optimum.covariance` is."""
    estimate = fit._estimate
    if estimate.df is None:
        return np.linalg.norm(estimate.optimum.errors[: estimate.optimum.covariance.size], axis=1)
    cone, out = estimate.df._state.problem.cone, np.zeros(estimate.optimum.covariance.shape)
    errors = np.sqrt(2) * np.linalg.norm(estimate.df.spread, axis=0)[: cone.size] / cone.weights
    out[cone.rows, cone.columns] = out[cone.columns, cone.rows] = errors
    return out.ravel()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (PLAIN, {}),
        (PLAIN, {"method": "ML", "weights": "w"}),
        (PLAIN, {"dispersion": "~ x"}),
        (PLAIN + " + (1 | genre)", {}),
        (PLAIN + " + (x | genre) + (1 | user:genre)", {}),
        ("y ~ x + (x | user) + (x | item)", {}),
        ("y ~ x + (x || user) + (1 | genre)", {}),
        ("flat ~ x + (1 | user) + (1 | item)", {}),
        ("flat ~ x + (1 | user) + (x | item) + (1 | genre)", {}),
        ("yes ~ x + (1 | user) + (1 | item) + (1 | genre)", {"family": "binomial"}),
        ("yes ~ x + (1 | user) + (x | item)", {"family": "binomial", "link": "probit"}),
        ("count ~ x + (1 | user) + (1 | item)", {"family": "negbinomial"}),
    ],
)
def test_estimates_lie_within_the_stated_error_of_the_exact_ones(formula, options):
    rough, exact = both(formula, **options)
    bound = rough._estimate.optimum.probing.error
    assert (rough.solver, exact.solver, rough.converged, rough.singular) == (
        "iterative",
        "exact",
        True,
        exact.singular,
    )
    assert bound < 0.1
    bound += 0.01  # where the searches stop
    ours, theirs = rough.coefficients(), exact.coefficients()
    assert (abs(ours["estimate"] - theirs["estimate"]) < bound * theirs["std_error"]).all()
    assert ours["std_error"].to_numpy() == approx(theirs["std_error"], rel=0.01)
    assert ours["df"].to_numpy() == approx(theirs["df"], rel=0.1)
    gap = rough._estimate.optimum.covariance - exact._estimate.optimum.covariance
    assert (np.abs(gap).ravel() <= bound * variance_errors(exact) + 1e-12).all()
    assert rough.loglik == approx(exact.loglik, abs=2 * rough._estimate.factor.logdet_error + 1e-4)
    ours, theirs = rough.group_effects(), exact.group_effects()
    assert (abs(ours["estimate"] - theirs["estimate"]) <= 0.2 * theirs["std_error"]).all()
    assert ours["std_error"].to_numpy() == approx(theirs["std_error"], rel=0.12)


def test_a_zero_variance_is_found_exactly():
    assert both("flat ~ x + (1 | user) + (1 | item)")[0].variances()["variance"][1] == 0


def test_thin_links_get_more_probes_and_too_few_are_reported(monkeypatch):
    data = ratings(2500, 1100, 600).assign(shelf=lambda t: t["item"] % 150)
    data["y"] += 0.4 * np.random.default_rng(1).normal(size=150)[data["shelf"]]
    rough, exact = both(PLAIN + " + (1 | shelf)", data)
    assert rough._estimate.optimum.probing.probes > 16
    gap = rough._estimate.optimum.covariance - exact._estimate.optimum.covariance
    assert (np.abs(gap).ravel() <= 0.1 * variance_errors(exact)).all()
    monkeypatch.setattr(probing, "MAX_PROBES", 16)
    with pytest.warns(ranef.RanefWarning, match="With 16 probes"):
        ranef.fit(PLAIN + " + (1 | shelf)", data, solver="iterative")


@pytest.mark.parametrize("formula", [PLAIN, "y ~ x + (x | user) + (x | item) + (1 | genre)"])
def test_predictions_for_pairs_that_never_met(formula):
    new = ratings(300, seed=1)
    ours, theirs = (fit.predict(new) for fit in both(formula))
    width = theirs["conf_high"] - theirs["conf_low"]
    assert (abs(ours["estimate"] - theirs["estimate"]) < 0.01 * width).all()
    assert (ours["conf_high"] - ours["conf_low"]).to_numpy() == approx(width, rel=0.1)


def test_further_inference_agrees():
    rough, exact = both(PLAIN)
    for ask in (
        lambda fit: fit.coefficients(df="kenward-roger")[["std_error", "df"]],
        lambda fit: fit.variances("profile")[["conf_low", "conf_high"]],
        lambda fit: fit.bootstrap(40)[["sigma"]].mean(),
        lambda fit: fit.group_tests()["statistic"],
    ):
        assert ask(rough).to_numpy() == approx(ask(exact).to_numpy(), rel=0.01)
    tables = [
        ranef.fit_each("~ x + (1 | user) + (1 | item)", DATA, outcomes=["y"], solver=way)
        for way in ("iterative", "exact")
    ]
    assert tables[0]["statistic"].to_numpy() == approx(tables[1]["statistic"], rel=1e-3)


def test_like_models_share_their_probes_so_a_test_between_them_is_sharp():
    data = ratings(3000, 1000, 500)
    small, large = (both(PLAIN + more, data, method="ML") for more in ("", " + w"))
    ours, theirs = (ranef.compare(*pair)["statistic"][1] for pair in zip(small, large, strict=True))
    assert ours == approx(theirs, abs=0.01)
    with pytest.warns(ranef.RanefWarning, match="is rough") as said:
        ranef.compare(
            small[1],
            ranef.fit(PLAIN + " + w", ratings(3000, 1000, 500), method="ML", solver="iterative"),
        )
    assert any("p-value is rough" in str(own.message) for own in said)


@pytest.mark.parametrize(("outcome", "family"), [("y", "gaussian"), ("yes", "binomial")])
def test_the_fit_is_the_same_on_any_threads_and_after_saving(
    outcome, family, tmp_path, monkeypatch
):
    fits = []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        fits.append(ranef.fit(outcome + PLAIN[1:], DATA, family, solver="iterative"))
    assert fits[0].loglik == fits[1].loglik
    fits[0].save(tmp_path / "model")
    loaded = ranef.load(tmp_path / "model")
    assert str(loaded) == str(fits[0])
    assert "iterative solver with 16 probes: coefficients and variances are" in str(loaded)
    assert "solver='iterative'" in loaded.code()
    pd.testing.assert_frame_equal(loaded.predict(), fits[0].predict(), rtol=1e-6)


def test_the_default_iterates_only_where_the_factor_is_costly(monkeypatch):
    assert ranef.fit(PLAIN, DATA).solver == "exact"
    monkeypatch.setattr(solver, "CHEAP_TAIL", 100)
    monkeypatch.setattr(solver, "WORK_PER_ENTRY", 100)
    assert ranef.fit(PLAIN, DATA).solver == "iterative"
    assert "solver='exact'" in ranef.fit(PLAIN, DATA, solver="exact").code()
    assert ranef.fit("y ~ x + (1 | genre/item)", DATA).solver == "exact"
    assert ranef.fit(PLAIN, DATA, method="ANOVA").solver == "exact"
    assert ranef.fit("y ~ x + (1 | user)", DATA, solver="iterative").solver == "exact"


def test_refusals(monkeypatch):
    with pytest.raises(ranef.RanefError, match="solver cannot be 'cg'"):
        ranef.fit(PLAIN, DATA, solver="cg")
    with pytest.raises(ranef.RanefError, match="no iterative solver"):
        ranef.fit(PLAIN, DATA, method="ANOVA", solver="iterative")
    monkeypatch.setattr(conjugate, "MAX_STEPS", 2)
    with pytest.raises(ranef.RanefError, match="did not settle"):
        ranef.fit(PLAIN, DATA, solver="iterative")


def test_conjugate_gradients_give_solves_and_logarithms():
    random = np.random.default_rng(0)
    half, right = random.normal(size=(30, 60)), random.normal(size=(30, 3)) * [1, 0, 1e-20]
    matrix = half @ half.T
    found = conjugate.conjugate_gradients(matrix.dot, np.copy, right, 1e-12)
    values, vectors = np.linalg.eigh(matrix)
    assert found.x == approx(np.linalg.solve(matrix, right), rel=1e-7, abs=0)
    assert found.log_forms() == approx(
        np.log(values) @ np.square(vectors.T @ right), abs=0, rel=1e-8
    )
    indefinite = matrix - 50 * np.eye(30)
    assert np.isnan(conjugate.conjugate_gradients(indefinite.dot, np.copy, right, 1e-12).x).all()


def test_the_default_goes_back_to_the_factor_where_iteration_is_rough(monkeypatch):
    monkeypatch.setattr(solver, "CHEAP_TAIL", 10)
    monkeypatch.setattr(solver, "WORK_PER_ENTRY", 1)
    thin = ratings(6000, 2500, 2000).assign(
        y=lambda t: np.sin(t["user"]) + np.cos(t["item"]) + t["x"] / 20
    )
    assert ranef.fit("y ~ (1 | user) + (1 | item)", thin).solver == "exact"
    assert ranef.fit(PLAIN, DATA).solver == "iterative"
    monkeypatch.setattr(conjugate, "MAX_STEPS", 2)
    assert ranef.fit(PLAIN, DATA).solver == "exact"


def test_noise_is_not_taken_for_evidence():
    table = both("flat ~ x + (1 | user) + (1 | item) + (1 | user:genre)")[0].group_tests()
    assert table.query("group == 'item'")[["statistic", "p_value"]].to_numpy().tolist() == [[0, 1]]
    rough, exact = both(PLAIN, ratings(3000, 1000, 500))
    with pytest.warns(ranef.RanefWarning, match="between the AICs"):
        ranef.compare(rough, exact)
