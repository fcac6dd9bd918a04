"""The collapsed Gibbs sampler, against the sampler that factorises the whole system."""

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.draws import assert_moments, mixed_table, model_of

import ranef
from ranef.algebra.layout import bordered
from ranef.posterior import sampling
from ranef.posterior.guides import exact_guide
from ranef.posterior.heights import Heights
from ranef.posterior.structure import Structure

TABLE = mixed_table()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + f + (1 | g) + (1 | h)", {}),
        ("y ~ x + offset(u / 9) + (x | g) + (x | h) + (1 | f)", {"weights": "w"}),
        ("y ~ x + (1 | top/g) + (x || h)", {"priors": {"x": "normal(0.2, 0.1)"}}),
        ("I(y - 10) ~ 0 + (1 | g) + (0 + x | h)", {}),
        ("I(u + 1e6) ~ 1 + (1 | g) + (1 | h)", {}),
    ],
)
def test_it_draws_from_the_same_posterior(formula, options, monkeypatch):
    table = ranef.sample(formula, TABLE, seed=1, **options).parameters(groups=True)
    monkeypatch.setattr(sampling, "GIBBS_TAIL", -1)
    posterior = ranef.sample(formula, TABLE, seed=2, **options)
    assert "collapsed Gibbs" in str(posterior)
    rows = table[~table["name"].str.startswith("sd(f")].itertuples()  # three levels: a long tail
    assert_moments(posterior, {row.name: (row.mean, row.sd, row.mcse) for row in rows})


def test_large_crossed_factors_take_it_whatever_the_threads(monkeypatch, tmp_path):
    random = np.random.default_rng(0)
    user, item = random.integers(600, size=12_000), random.integers(350, size=12_000)
    y = random.normal(random.normal(size=600)[user] + random.normal(size=350)[item])
    data, found = {"user": user, "item": item, "y": y}, []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        found.append(ranef.sample("y ~ (1 | user) + (1 | item)", data, seed=1, draws=400))
    assert "collapsed Gibbs" in str(found[0])
    found[1].save(tmp_path / "model")
    tables = [own.variances() for own in (found[0], ranef.load(tmp_path / "model"))]
    pd.testing.assert_frame_equal(*tables, check_exact=True)
    fit = ranef.fit("y ~ (1 | user) + (1 | item)", data)
    assert tables[0]["sd"].to_numpy() == pytest.approx(fit.variances()["sd"], rel=0.01)


def test_rows_that_are_held_out_do_not_count(monkeypatch):
    formula = "y ~ x + (1 | g) + (1 | h)"
    expected = ranef.sample(formula, TABLE, seed=1).kfold(3).elpd
    monkeypatch.setattr(sampling, "GIBBS_TAIL", -1)
    assert ranef.sample(formula, TABLE, seed=1).kfold(3).elpd == pytest.approx(expected, abs=1.5)


@pytest.mark.filterwarnings("ignore:The data disagree:ranef.RanefWarning")
@pytest.mark.parametrize(
    ("formula", "priors", "name", "size"),
    [
        ("I(y + 5 * x) ~ 1 + (x || a) + (x || b)", None, "sd(b: x)", 5),
        (
            "I(y + 100) ~ 1 + (1 | a) + (1 | b)",
            {"Intercept": "normal(0, 1)"},
            "sd(b: Intercept)",
            96,
        ),
    ],
)
def test_the_chains_start_from_the_highest_peak(formula, priors, name, size):
    """The factor with fewer levels explains at less cost what the coefficients cannot."""
    random = np.random.default_rng(0)
    a, b = random.integers(1000, size=6000), random.integers(350, size=6000)
    y = random.normal(random.normal(size=1000)[a] + random.normal(size=350)[b])
    data = {"a": a, "b": b, "x": random.normal(size=6000), "y": y}
    posterior = ranef.sample(formula, data, priors=priors, seed=1)
    assert "collapsed Gibbs" in str(posterior)
    assert posterior.draws(name).mean() == pytest.approx(size, rel=0.03)


def test_heights_are_those_of_a_dense_normal_density():
    model = model_of(
        "y ~ x + (x | g) + (1 | h)",
        TABLE,
        priors={"Intercept": "normal(9, 2)", "x": "normal(0, 3)", "cor": "lkj(2)"},
    )
    layout = bordered(model.layout, [(0, 1)], 2)
    guide = exact_guide(
        model, Structure(layout, None), np.r_[np.zeros(layout.size), model.start][None]
    )
    heights, x = Heights(model, layout, guide), np.c_[np.ones(len(TABLE)), TABLE["x"]]
    g, h = (TABLE[own].to_numpy()[:, None] == TABLE[own].to_numpy() for own in "gh")
    gaps = []
    for root, sigma in (
        (np.diag([1, 0.5, 0.2]), 0.7),
        (np.array([[2, 0, 0], [1, 1, 0], [0, 0, 3.0]]), 2),
    ):
        covariance = (
            x * [4, 9] @ x.T
            + g * (x @ (root @ root.T)[:2, :2] @ x.T)
            + h * root[2, 2] ** 2
            + sigma**2 * np.eye(len(x))
        )
        dense = stats.multivariate_normal(np.full(len(x), 9), covariance).logpdf(TABLE["y"])
        gaps.append(heights.log_likelihood(root, np.log(sigma)) - dense)
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-6)
