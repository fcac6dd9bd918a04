"""Fits that stream their rows, against the same fits in memory."""

import inspect
import json
import pickle
import zipfile
from functools import reduce

import dask.dataframe as dd
import numba
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from typer.testing import CliRunner

import ranef
from ranef.cli import app
from ranef.design import streamed, survey, values
from ranef.table import partitions


def table(rows=3000):
    """Sorted, so that parts differ in their levels, means and gaps."""
    random = np.random.default_rng(0)
    g, h = np.sort(random.integers(60, size=rows)), random.integers(25, size=rows)
    x, u = random.normal(g / 20), random.normal(size=rows)
    y = random.normal(size=60)[g] + (1 + 0.5 * random.normal(size=60)[g]) * x
    data = pd.DataFrame(
        {
            "g": g,
            "h": [f"h{code}" for code in h],
            "x": x,
            "u": np.where(random.random(rows) < 0.03, np.nan, u),
            "f": np.where(g < 30, random.choice(["m", "z"], rows), random.choice(["a", "m"], rows)),
            "dose": random.choice([1, 2, 5], rows),
            "day": pd.Timestamp("2024-03-01") - pd.to_timedelta(g + h, "D"),
            "w": random.uniform(0.5, 2, rows) * (random.random(rows) > 0.01),
            "y": random.normal(y + random.normal(size=25)[h]),
        }
    )
    data.loc[1000:1499, "y"] = np.nan  # whole parts
    data.loc[2777, "dose"] = 9
    return data


DATA, FORMULA = table(), "y ~ x + f + dose + (x | g) + (1 | h)"


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(streamed, "MOST_HELD", 100)
    monkeypatch.setattr(partitions, "PART_ROWS", 250)
    monkeypatch.setattr(partitions, "PIECES", 5)
    monkeypatch.setattr(survey, "FURTHER_ROWS", 30)
    monkeypatch.setattr(values, "STRIDE", 7)


def write(data, folder, size=250):
    folder.mkdir(exist_ok=True)
    for number, first in enumerate(range(0, len(data), size)):
        data[first : first + size].to_parquet(folder / f"part.{number}.parquet", row_group_size=125)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    own = write(DATA, tmp_path_factory.mktemp("parts"))
    (own / "_SUCCESS").touch()
    (own / "README.txt").touch()
    return own


def assert_alike(ours, theirs):
    if isinstance(ours, pd.DataFrame):
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-4, atol=1e-7)
    else:
        assert ours == approx(theirs, rel=1e-5, abs=1e-7, nan_ok=True)


def assert_same_fit(ours, theirs):
    assert ", streamed" in str(ours)
    assert (ours.nobs, ours.loglik) == (theirs.nobs, approx(theirs.loglik, abs=1e-6))
    for call in ("coefficients", "variances", "anova", "predict", "residuals", "r2"):
        assert_alike(getattr(ours, call)(), getattr(theirs, call)())
    assert_alike(ours.group_effects(total=True), theirs.group_effects(total=True))
    assert_alike(ours.predict(DATA[::50]), theirs.predict(DATA[::50]))
    assert "_with_rows" not in vars(ours)


@pytest.mark.filterwarnings("ignore:Dropped:ranef.RanefWarning")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {}),
        ("y ~ x * f + u + offset(w) + (1 | g/h)", {"weights": "w", "method": "ML"}),
        ("y ~ scale(x) + poly(u, 3) + factor(dose) + (1 | g)", {"levels": {"f": ["z", "m", "a"]}}),
        (
            "scale(y) ~ ns(scale(x), 4) + bs(day, df = 5) + f + (1 | g)",
            {"levels": {"f": ["z", "m", "a"]}},
        ),
        ("y ~ I(x + 1e7) + I(2 * x) + I(dose > 8) + day + (I(x + 1e4) | g)", {}),
        ("y ~ x + (1 | g) + (1 | h)", {"method": "ANOVA"}),
        ("y ~ x * f", {}),
    ],
)
def test_a_folder_gives_the_fit_in_memory(folder, formula, options):
    assert_same_fit(ranef.fit(formula, folder, **options), ranef.fit(formula, DATA, **options))


@pytest.mark.parametrize("kind", ["polars", "dask"])
def test_lazy_frames_do_too(kind):
    data = DATA.astype({"f": pd.CategoricalDtype(["z", "unused", "a", "m"])})
    if kind == "dask":
        lazy = dd.from_pandas(data, npartitions=13)
    else:
        lazy = (
            pl.from_pandas(DATA)
            .lazy()
            .cast({"f": pl.Enum(["z", "unused", "a", "m"]), "h": pl.Categorical})
        )
    formula = FORMULA + " + ns(u, 3)"
    assert_same_fit(ranef.fit(formula, lazy), ranef.fit(formula, data))
    assert_alike(
        ranef.fit("I(y > 0) ~ f + (1 | g)", lazy, "binomial").coefficients(),
        ranef.fit("I(y > 0) ~ f + (1 | g)", data, "binomial").coefficients(),
    )


def test_files_may_differ_in_types_and_have_columns_in_their_folders_names(tmp_path):
    for f, own in DATA.groupby("f"):
        own = own.drop(columns="f").rename(columns={"x": "X"})
        write(own.astype({"dose": float if f == "m" else "int8"}), tmp_path / f"f={f}")
    assert_alike(
        ranef.fit(FORMULA, tmp_path).coefficients(), ranef.fit(FORMULA, DATA).coefficients()
    )
    assert ranef.read(tmp_path).shape == DATA.shape
    DATA.astype({"dose": str}).drop(columns="f").to_parquet(tmp_path / "f=a" / "other.parquet")
    with pytest.raises(ranef.DataError, match=r"differ in the type of 'dose'"):
        ranef.fit(FORMULA, tmp_path)


def test_small_data_are_held(folder, monkeypatch):
    monkeypatch.setattr(streamed, "MOST_HELD", 10**6)
    assert str(ranef.fit(FORMULA, folder)) == str(ranef.fit(FORMULA, DATA))
    tables = [ranef.fit_each("~ x + (1 | g)", own, outcomes=["y", "u"]) for own in (folder, DATA)]
    assert_alike(*tables)


def test_threads_change_no_digit(folder, monkeypatch):
    found = []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        found.append(ranef.fit(FORMULA, folder).loglik)
    assert found[0] == found[1]


WITHOUT_ROWS = {
    "anova": (),
    "code": (),
    "coefficients": (0.9, "kenward-roger", "profile"),
    "contrasts": ("f",),
    "correlations": (),
    "group_effects": (),
    "group_tests": (),
    "hypothesis": ("x = 1",),
    "icc": (),
    "means": ("dose", "f"),
    "predict": (None, "observation", False),
    "r2": (),
    "residuals": ("pearson",),
    "slopes": ("x",),
    "summary": (3,),
    "variances": ("profile",),
    "vcov": (),
}
WITH_ROWS = {"bootstrap": (40,), "check": (), "explain": (), "icc_by_level": (), "simulate": (2, 1)}


@pytest.mark.parametrize("call", [*WITHOUT_ROWS, *WITH_ROWS])
def test_each_call_answers_as_in_memory(folder, call):
    ours, theirs = ranef.fit(FORMULA, folder), ranef.fit(FORMULA, DATA)
    a, b = (getattr(own, call)(*(WITHOUT_ROWS | WITH_ROWS)[call]) for own in (ours, theirs))
    assert ("_with_rows" in vars(ours)) == (call in WITH_ROWS)
    if call in ("summary", "explain"):
        assert repr(a).replace(", streamed", "") == repr(b)
    elif call == "code":
        assert a == b.replace("...", repr(folder.name))
    else:
        assert_alike(a, b)


def test_no_call_is_left_untried(folder, tmp_path):
    fit = ranef.fit(FORMULA, folder)
    fit.plot("coefficients")
    assert ranef.side_by_side(fit, fit).shape[1] == 3
    assert "_with_rows" not in vars(fit)
    fit.plot("residuals")
    fit.plot("comparison", against=ranef.fit("y ~ x + f + dose + (1 | g)", folder))
    fit.report(tmp_path / "report.html")
    assert ranef.power(fit, "x", simulations=40)["power"][0] == 1
    public = {
        name for name, _ in inspect.getmembers(ranef.Fit, inspect.isfunction) if name[0] != "_"
    }
    for name in public - {*WITHOUT_ROWS, *WITH_ROWS, "plot", "report", "save"}:
        with pytest.raises(ranef.RanefError, match=r"survival|[Cc]ox"):
            getattr(fit, name)(
                *[DATA, [1]] * ("times" in inspect.signature(getattr(fit, name)).parameters)
            )


@pytest.mark.filterwarnings("ignore:The REML fits were refitted:ranef.RanefWarning")
def test_comparisons(folder):
    formulas = [
        "y ~ x + (1 | g)",
        "y ~ x + (x | g)",
        "y ~ poly(x, 2) + (x | g)",
        "y ~ f * dose + (x | g)",
    ]
    ours, theirs = ([ranef.fit(own, data) for own in formulas] for data in (folder, DATA))
    assert_alike(ranef.compare(*ours), ranef.compare(*theirs))
    assert_alike(ranef.compare(ours[0], theirs[1]), ranef.compare(*theirs[:2]))
    moved = DATA.assign(y=DATA["y"].mask(DATA.index == 5).mask(DATA.index == 1005, 1.0))
    for other in (ranef.fit("y ~ x + u + (1 | g)", folder), ranef.fit(formulas[1], moved)):
        with pytest.raises(ranef.DataError, match="differ in their rows"):
            ranef.compare(ours[0], other)


def test_a_saved_model_needs_no_data(tmp_path):
    fit = ranef.fit(
        FORMULA + " + poly(u, 2) + ns(day, 3) + scale(w)", write(DATA, tmp_path / "d"), weights="w"
    )
    fit.save(path := tmp_path / "model")
    assert pickle.loads(pickle.dumps(fit)).loglik == fit.loglik
    (tmp_path / "d").rename(tmp_path / "gone")
    loaded = ranef.load(path)
    assert (str(loaded), loaded.r2()) == (str(fit), fit.r2())
    assert_alike(loaded.predict(DATA[::9]), fit.predict(DATA[::9]))
    assert_alike(loaded.means("f"), fit.means("f"))
    for call in (loaded.predict, loaded.check):
        with pytest.raises(ranef.RanefError, match="saved without them"):
            call()
    with pytest.raises(ranef.DataError, match="Cannot read the data"):
        fit.residuals()


@pytest.mark.parametrize(
    "change", [{"constants": []}, {"constants": [[1.0]]}, {"used": 1}, {"shares": []}, "zt"]
)
def test_a_damaged_digest_is_refused(folder, tmp_path, change):
    ranef.fit("y ~ poly(x, 2) + (1 | g)", folder).save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as old, zipfile.ZipFile(tmp_path / "bad", "w") as new:
        manifest = json.loads(old.read("model.json"))
        shapes = manifest["streamed"]["shapes"]
        manifest["streamed"] |= (
            {"shapes": shapes | {"zt": shapes["zt"][::-1]}} if change == "zt" else change
        )
        for name in old.namelist():
            new.writestr(name, json.dumps(manifest) if name == "model.json" else old.read(name))
    with pytest.raises(ranef.RanefError):
        ranef.load(tmp_path / "bad")


def test_bad_data(folder, tmp_path):
    with pytest.raises(ranef.DataError, match=r"no column 'doze'. Did you mean 'dose'"):
        ranef.fit("y ~ doze + (1 | g)", folder)
    with pytest.raises(ranef.DataError, match="folder with no Parquet file"):
        ranef.fit(FORMULA, tmp_path)
    with pytest.raises(
        ranef.DataError, match=r"infinite in row 11\..* from row 1 of 'part.8.parquet'"
    ):
        ranef.fit(
            FORMULA, write(DATA.assign(x=DATA["x"].mask(DATA.index == 2010, np.inf)), tmp_path)
        )
    with pytest.raises(
        ranef.DataError, match=r"No rows are left of 3,000: 'y' is missing in 3,000"
    ):
        ranef.fit(FORMULA, write(DATA.assign(y=np.nan), tmp_path))
    with pytest.raises(ranef.DataError, match="Cannot read the data"):
        ranef.fit(FORMULA, pl.from_pandas(DATA).lazy().with_columns(x=pl.col("h").cast(pl.Int64)))


def test_data_that_change_between_passes_are_refused():
    data = DATA.copy()
    fit = ranef.fit(FORMULA, dd.from_map(lambda n: data[250 * n : 250 * (n + 1)], range(12)))
    data.loc[3, "g"] = 999
    with pytest.raises(ranef.DataError, match="not as they were"):
        fit.residuals()


def test_the_command_takes_a_folder(folder):
    found = json.loads(CliRunner().invoke(app, ["fit", str(folder), FORMULA, "--json"]).stdout)
    assert found["loglik"] == approx(ranef.fit(FORMULA, DATA).loglik)


@pytest.mark.parametrize("seed", range(10))
def test_quantiles_over_parts_are_exact(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=500).round(seed % 4)
    parts = np.split(np.sort(x) if seed % 2 else x, np.sort(random.integers(500, size=seed)))
    own = values.Values(lambda work, merge: reduce(merge, map(work, parts)))
    shares = np.linspace(0, 1, 13)
    assert own.quantiles(shares, -1, 9) == approx(np.quantile(x[x >= -1], shares), abs=1e-12)


def test_folders_as_polars_and_pandas_partition_them(tmp_path):
    data = DATA.assign(site=np.where(DATA["g"] < 9, "007", "a/b c"), level=DATA["dose"] / 2)
    pl.from_pandas(data).write_parquet(tmp_path / "polars", partition_by=["site", "level"])
    data.to_parquet(tmp_path / "pandas", partition_cols=["site", "level"])
    expected = ranef.fit(formula := "y ~ site + level + (1 | g)", data).coefficients()
    for name in ("polars", "pandas"):
        assert_alike(ranef.fit(formula, tmp_path / name).coefficients(), expected)
    (tmp_path / "pandas" / "broken.parquet").write_text("half a file")
    with pytest.raises(ranef.DataError, match=r"'broken.parquet' is damaged"):
        ranef.fit(formula, tmp_path / "pandas")


def test_rare_rows_decide_whether_models_are_nested(tmp_path):
    rows = DATA.index
    data = DATA.assign(a=1.0 * (rows % 47 == 3), b=1.0 * (rows % 53 == 3), yes=DATA["y"] > 0)
    data = data.assign(
        one=DATA["x"].mask(rows == 7),
        two=DATA["x"].mask(rows == 8),
        text=DATA["day"].astype(str).str[:8] + "01",
    )
    write(data, tmp_path)

    def compared(*formulas):
        return ranef.compare(*(ranef.fit(own, tmp_path, method="ML") for own in formulas))["df"][1]

    assert np.isnan(compared("y ~ a:b + (1 | g)", "y ~ a + b + (1 | g)"))
    assert compared("y ~ I(a + b) + (1 | g)", "y ~ a + b + (1 | g)") == 1
    assert np.isnan(compared("y ~ text", "y ~ factor(text)"))
    with pytest.raises(ranef.DataError, match="differ in their rows"):
        compared("yes ~ one", "yes ~ two")


def test_values_that_change_after_the_fit_are_refused(tmp_path):
    fit = ranef.fit(FORMULA, write(DATA, tmp_path))
    write(DATA.assign(y=DATA["y"] * 100), tmp_path)
    for call in (fit.residuals, fit.simulate):
        with pytest.raises(ranef.DataError, match="not as they were"):
            call()


def test_parts_as_they_are_really_written(tmp_path):
    """With their own categories, dates of one order, an empty column, a link and no suffix."""
    data = DATA.assign(
        store=[f"s{row // 10}" for row in DATA.index],
        note=1,
        day=(pd.Timestamp("2024-03-01") + pd.to_timedelta(DATA["g"] // 2, "D")).dt.strftime(
            "%d/%m/%Y"
        ),
    )
    data.loc[250:499, "f"] = np.nan
    for number in range(12):
        part = data[250 * number : 250 * (number + 1)].astype({"store": "category"})
        part = {
            1: part.assign(f=np.nan),
            2: part.assign(note="text").astype({"h": "category"}),
        }.get(number, part)
        (home := tmp_path / ("elsewhere" if number > 9 else "data")).mkdir(exist_ok=True)
        part.to_parquet(home / f"{number}{'.parquet' * (number != 3)}")
    (tmp_path / "data" / "more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "back").symlink_to(tmp_path / "data")
    formula = "y ~ day + f + I(abs(scale(x)) < 0.002) + (1 | store) + (1 | h:I(scale(u) > 2))"
    ours, theirs = (ranef.fit(formula, own) for own in (tmp_path / "data", data))
    assert (ours.nobs, ours.loglik) == (theirs.nobs, approx(theirs.loglik))


def test_a_pickle_holds_no_other_column():
    fit = ranef.fit(FORMULA, pl.from_pandas(DATA.assign(other="private words")).lazy())
    assert b"private" not in pickle.dumps(fit)


def test_other_lazy_things_are_refused():
    frame = dd.from_pandas(DATA, npartitions=2)
    for data in (
        frame["x"],
        frame.to_dask_array(),
        dd.from_pandas(pd.concat([DATA, DATA["x"]], axis=1), npartitions=2),
    ):
        with pytest.raises(ranef.DataError, match=r"Cannot use|several columns"):
            ranef.fit(FORMULA, data)
    with pytest.raises(ranef.DataError, match="is -1 in some rows"):
        ranef.fit(FORMULA, frame.assign(w=-1), weights="w")
