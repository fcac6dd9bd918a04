"""The collapsed Gibbs sampler, against the sampler that factorises the whole system."""

import numba
import numpy as np
import pandas as pd
import pytest
from support.draws import assert_moments, mixed_table

import ranef
from ranef.posterior import sampling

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
