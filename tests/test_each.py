"""Many fits at once give what each would alone, here or on a cluster."""

import io
import os
import pickle
import threading

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client, LocalCluster
from pytest import approx
from scipy import stats
from typer.testing import CliRunner

import ranef
from ranef.cli import app
from ranef.design import streamed
from ranef.likelihood.linear.many import Refitter
from ranef.results.each import Recipe
from ranef.runtime import cluster
from ranef.table import partitions

NUMBERS = ["estimate", "std_error", "df", "p_value", "conf_low"]
pytestmark = pytest.mark.filterwarnings("ignore::ranef.RanefWarning")


def genes(count, seed=0, gaps=0.0):
    """Half of them have no variance between groups."""
    random, rows = np.random.default_rng(seed), 90
    data = pd.DataFrame(
        {
            "g": random.integers(12, size=rows),
            "h": np.arange(rows) % 5,
            "f": random.choice(list("abc"), rows),
        }
    )
    data = data.assign(x=random.normal(2020, 3, rows), w=random.uniform(0.5, 2, rows))
    effects = random.normal(size=(count, 12)) * (np.arange(count) % 2)[:, None]
    y = 1e4 + effects[:, data["g"]] + random.normal(size=(count, rows))
    y[random.random(y.shape) < gaps * (np.arange(count) % 3 > 0)[:, None]] = np.nan
    return pd.concat([data, pd.DataFrame(y.T).add_prefix("gene")], axis=1)


def check_against_single_fits(table, formula, data, **options):
    for name, rows in table.groupby("outcome", sort=False):
        fit = ranef.fit(f"{name} {formula}", data, **options)
        wanted = fit.coefficients()
        assert rows["term"].tolist() == wanted["term"].tolist()
        errors = wanted["std_error"].to_numpy()
        assert rows["estimate"].to_numpy() / errors == approx(wanted["estimate"] / errors, abs=1e-3)
        assert rows[["std_error", "df"]].to_numpy() == approx(
            wanted[["std_error", "df"]].to_numpy(), rel=2e-3
        )
        assert (rows["nobs"].iloc[0], rows["singular"].iloc[0]) == (fit.nobs, fit.singular)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("~ x + f + (1 | g)", {}),
        ("~ x + (1 | g) + (1 | h)", {"weights": "w"}),
        ("~ f + offset(w) + (w || g)", {"method": "ML"}),
        ("~ w + (w | g)", {}),
        ("~ scale(x) + (1 | g)", {}),
        ("~ x * f", {}),
        ("~ x + I(2 * x) + (1 | g)", {}),
        ("~ x + (1 | g)", {"dispersion": "~ f"}),
    ],
)
def test_each_outcome_is_fitted_as_it_would_be_alone(formula, options):
    data = genes(24, gaps=0.15)
    data.loc[3, "x"] = np.nan
    table = ranef.fit_each(formula, data, outcomes="gene*", **options)
    assert table["outcome"].unique().tolist() == [f"gene{n}" for n in range(24)]
    check_against_single_fits(table, formula, data, **options)


def test_plain_outcomes_share_the_design(monkeypatch):
    monkeypatch.delattr(Recipe, "one")
    table = ranef.fit_each("~ x + f + (1 | g)", genes(200, gaps=0.1), outcomes="gene*")
    assert 0.1 < table["singular"].mean() < 0.5
    for _, rows in table.groupby("term"):
        assert rows["q_value"].to_numpy() == approx(stats.false_discovery_control(rows["p_value"]))


def test_a_failure_has_its_row_and_spoils_no_other():
    data = genes(3)
    data = data.assign(
        same=1.0,
        none=np.nan,
        word="a",
        exact=2 * data["x"],
        big=data["gene0"].replace(data["gene0"][0], np.inf),
    )
    data["lost"] = data["gene1"].mask(data["f"] == "a")
    names = ["same", "gene0", "none", "word", "exact", "big", "lost"]
    for source in (data, pl.from_pandas(data)):
        with pytest.warns(ranef.RanefWarning, match="Of 7 fits, 5 failed"):
            table = ranef.fit_each("~ x + f + (1 | g)", source, outcomes=names)
        failed = table[table["term"].isna()].set_index("outcome")["note"]
        assert failed.index.tolist() == ["same", "none", "word", "exact", "big"]
        assert "'big' is infinite in row 1" in failed["big"]
        check_against_single_fits(table.dropna(subset="term"), "~ x + f + (1 | g)", data)


def test_other_families_and_subsets():
    data = genes(4, gaps=0.1)
    counts = data.assign(
        **{name: np.rint(np.exp(data[name] - 1e4)) for name in data.filter(like="gene")}
    )
    table = ranef.fit_each("~ f + (1 | g)", counts, "poisson", outcomes="gene*")
    check_against_single_fits(table, "~ f + (1 | g)", counts, family="poisson")
    table = ranef.fit_each("gene1 ~ x + (1 | g)", data, by="f")
    for level, rows in table.groupby("f"):
        wanted = ranef.fit("gene1 ~ x + (1 | g)", data[data["f"] == level]).coefficients()
        assert rows[NUMBERS].to_numpy() == approx(wanted[NUMBERS].to_numpy())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("gene0 ~ x", {"outcomes": "gene*"}, "takes outcomes with"),
        ("~ x", {"by": "f"}, "takes outcomes with"),
        ("~ x", {}, "takes outcomes with"),
        ("~ x", {"outcomes": "probe*"}, "names no column"),
        ("~ x", {"outcomes": ["gene0", "x"]}, "cannot also be an outcome"),
        ("~ z", {"outcomes": "gene*"}, "no column 'z'"),
    ],
)
def test_mistakes_are_refused_before_any_fit(formula, options, message):
    with pytest.raises(ranef.RanefError, match=message):
        ranef.fit_each(formula, genes(2), **options)


def test_the_command(tmp_path):
    (data := genes(2).rename(columns={"gene1": "=gene"})).to_csv(
        path := tmp_path / "genes.csv", index=False
    )
    result = CliRunner().invoke(
        app, ["fit-each", str(path), "~ x + (1 | g)", "--outcome", "*gene*"]
    )
    table = pd.read_csv(io.StringIO(result.stdout))
    assert table["outcome"].unique().tolist() == ["gene0", "'=gene"]
    assert table[NUMBERS].to_numpy() == approx(
        ranef.fit_each("~ x + (1 | g)", data, outcomes="*gene*")[NUMBERS].to_numpy()
    )


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as workers,
        Client(workers) as own,
    ):
        yield own


def tasks_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_shared_work_is_never_pickled_while_in_use():
    shared = cluster._Shared(pickle.dumps({}))
    shared.work["cache"] = threading.Lock()
    assert pickle.loads(pickle.dumps(shared)).work == {}


def test_a_cluster_gives_the_same_numbers(client, sleep):
    def answers():
        fit = ranef.fit("Reaction ~ Days + (Days | Subject)", sleep)
        herds = ranef.fit(
            "cbind(incidence, size - incidence) ~ period + (1 | herd)",
            ranef.datasets.load("cbpp"),
            "binomial",
        )
        yield fit.bootstrap(600, seed=3)
        yield herds.bootstrap(30)
        yield ranef.power(fit, "Days", 6, 4.0, simulations=40)
        yield pd.DataFrame(
            ranef.sample(fit.formula, sleep, seed=1).kfold(3, by="Subject").pointwise
        )
        odd = sleep[:30].assign(Reaction=lambda own: own["Reaction"].mask(own.index == 9, 3000))
        yield pd.DataFrame(ranef.sample("Reaction ~ Days", odd, seed=1).loo().pointwise)
        yield ranef.fit_each("~ x + (1 | g)", genes(600, gaps=0.1), outcomes="gene*")
        yield ranef.fit_each("gene1 ~ x", genes(2), by="g")

    here = list(answers())
    with ranef.using(client):
        before = tasks_done(client)
        for local, remote in zip(here, answers(), strict=True):
            pd.testing.assert_frame_equal(local, remote, check_exact=True)
            assert before < (before := tasks_done(client))


@pytest.fixture
def parts(tmp_path, monkeypatch):
    """A folder that is streamed."""
    monkeypatch.setattr(streamed, "MOST_HELD", 0)
    monkeypatch.setattr(partitions, "PART_ROWS", 50)
    data = pd.concat([genes(1, seed) for seed in range(20)], ignore_index=True)
    dd.from_pandas(data, npartitions=36).to_parquet(tmp_path)
    return tmp_path


def streamed_fit(data):
    return ranef.fit("gene0 ~ scale(x) + f + (1 | g) + (1 | h)", data).predict()


def test_a_cluster_sums_the_parts(client, parts):
    for data in (parts, dd.read_parquet(parts)):
        with dask.config.set(scheduler="threads"):
            here, before = streamed_fit(data), tasks_done(client)
            with ranef.using(client):
                pd.testing.assert_frame_equal(streamed_fit(data), here, check_exact=True)
        assert tasks_done(client) > before + 50
    held = dd.read_parquet(parts).persist()
    pd.testing.assert_frame_equal(streamed_fit(held), here, rtol=1e-12)


@pytest.mark.parametrize("job", ["bootstrap", "sums"])
def test_a_worker_may_die_in_the_middle(client, parts, job):
    def work():
        if job == "sums":
            return streamed_fit(parts)
        return ranef.fit(
            "correct ~ trial + (1 | learner)", ranef.datasets.load("learning"), "binomial"
        ).bootstrap(600)

    client.wait_for_workers(2)

    def kill(start):
        while not finished.wait(0.02):
            if tasks_done(client) > start + 10:
                os.kill(victim, 9)
                return killed.set()
        return None

    victim, finished, killed = (
        next(iter(client.run(os.getpid).values())),
        threading.Event(),
        threading.Event(),
    )
    (killer := threading.Thread(target=kill, args=(tasks_done(client),))).start()
    with ranef.using(client):
        found = work()
    finished.set()
    killer.join()
    assert killed.is_set()
    pd.testing.assert_frame_equal(found, work(), check_exact=True)


def test_what_the_shared_design_cannot_settle_is_fitted_alone():
    data = genes(3)
    data["steep"] = data["gene0"] + 1e5 * np.sin(data["g"])
    data.loc[0, ["w", "gene0", "steep"]] = [0, np.nan, np.nan]
    for formula, names in (
        ("~ x + (1 | g)", ["steep"]),
        ("~ log(w) + (1 | g)", ["gene0", "steep"]),
    ):
        check_against_single_fits(ranef.fit_each(formula, data, outcomes=names), formula, data)
    data = data.assign(
        few=data["gene1"].where(data["g"] == 0), lost=data["gene1"].mask(data["f"] == "a")
    )
    notes = ranef.fit_each("~ 0 + x + (1 | g)", data, outcomes=["few"])["note"]
    assert "at least two groups" in notes[0]
    notes = ranef.fit_each("~ f + (1 | g)", data, outcomes=["gene1", "gene2", "lost"])["note"]
    assert notes.iloc[-1] == "Its baselines are f = b, where most fits have f = a."


def test_an_outcome_takes_its_levels():
    data = genes(1).assign(state=lambda own: np.where(own["gene0"] > 1e4, "case", "control"))
    options = {"family": "binomial", "levels": {"state": ["control", "case"]}}
    check_against_single_fits(
        ranef.fit_each("~ x", data, outcomes=["state"], **options), "~ x", data, **options
    )


def uneven(count):
    """Six very unequal groups with slopes, whose likelihood often has several peaks."""
    random, g = np.random.default_rng(0), np.arange(6).repeat([2, 3, 5, 8, 30, 60])
    x, sds = random.normal(size=g.size), random.uniform(0, [[[1]], [[0.7]]], (2, count, 1))
    level, slope = (sds * random.normal(size=(2, count, 6)))[..., g]
    return pd.DataFrame(random.normal(level + slope * x).T).add_prefix("y").assign(g=g, x=x)


def test_every_search_nearly_always_finds_the_same_peak():
    data = uneven(300)
    names = list(data.filter(like="y"))
    fits = [ranef.fit(f"{name} ~ x + (x | g)", data) for name in names]
    table = ranef.fit_each("~ x + (x | g)", data, outcomes=names).query("term == 'x'")
    errors = [fit.coefficients()["std_error"][1] for fit in fits]
    assert np.isclose(table["std_error"], errors, rtol=2e-3).mean() > 0.995
    refits = Refitter(fits[0]._fitted).fit(data[names].to_numpy().T.copy())
    assert np.isclose(refits.loglik, [fit.loglik for fit in fits], 0, 1e-3).mean() > 0.995


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ",", "na_rep": "NA"}])
def test_a_wide_text_file_gives_the_numbers_of_its_frame(tmp_path, options):
    data = genes(40, gaps=0.05).assign(gene_whole=np.arange(90) % 7)
    for own in (data, data.assign(gene_word="none")):
        own.to_csv(path := tmp_path / "genes.csv", index=False, **options)
        tables = [ranef.fit_each("~ x + (1 | g)", one, outcomes="gene*") for one in (path, own)]
        pd.testing.assert_frame_equal(*tables, rtol=1e-5)


def test_one_outcome_does_not_decide_the_decimal_mark_of_another(tmp_path):
    data = genes(0).assign(
        y1=[f"1,{n}" for n in range(10, 100)], y2=[f"2.{n}" for n in range(101, 191)]
    )
    data[["g", "y1", "y2"]].to_csv(path := tmp_path / "genes.csv", index=False, sep=";")
    file = ranef.File(path, decimal=",")
    found = ranef.fit_each("~ 1", file, outcomes="y*")["estimate"]
    assert found.tolist() == approx(
        [ranef.fit(f"{y} ~ 1", file).coefficients()["estimate"][0] for y in ("y1", "y2")]
    )
