"""Every kind of table gives the same fit."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx

import ranef

FORMULA = "yield ~ Variety + nitro + (1 | Block)"
CONVERSIONS = {
    "polars": pl.from_pandas,
    "polars categorical": lambda d: pl.from_pandas(d).cast({"Variety": pl.Categorical}),
    "arrow": pa.Table.from_pandas,
    "lists": lambda d: d.to_dict("list"),
    "arrays": lambda d: {name: d[name].to_numpy() for name in d},
    "polars series": lambda d: pl.from_pandas(d).to_dict(),
    "misaligned series": lambda d: {**d, "nitro": d["nitro"].set_axis(d.index[::-1])},
    "objects": lambda d: d.astype(object),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow-backed": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "string views": lambda d: d.astype({"Variety": pd.ArrowDtype(pa.string_view())}),
    "polars objects": lambda d: pl.from_pandas(d).with_columns(
        Block=pl.Series(d["Block"].tolist(), dtype=pl.Object)
    ),
    "categories": lambda d: d.astype({"Variety": "category", "Block": "category"}),
    "decimals": lambda d: d.assign(nitro=d["nitro"].map(Decimal, na_action="ignore")),
    "repeated index": lambda d: d.set_axis([0] * len(d)),
}


@pytest.fixture
def gappy(oats):
    oats = oats.assign(unused=np.nan)
    for row, name in [(1, "yield"), (2, "nitro"), (2, "Block"), (9, "Variety")]:
        oats[name] = oats[name].mask(oats.index == row)
    return oats


@pytest.mark.parametrize("name", CONVERSIONS)
def test_table_libraries(gappy, name):
    expected, data = ranef.fit(FORMULA, gappy), CONVERSIONS[name](gappy)
    pd.testing.assert_frame_equal(ranef.fit(FORMULA, data).coefficients(), expected.coefficients())
    pd.testing.assert_frame_equal(expected.predict(data), expected.predict(gappy))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_files(gappy, tmp_path, suffix):
    getattr(gappy, f"to_{suffix}")(path := tmp_path / f"oats.{suffix}", index=False)
    assert (
        str(ranef.fit(FORMULA, path))
        == str(ranef.fit(FORMULA, str(path)))
        == str(ranef.fit(FORMULA, gappy))
    )


def test_one_mask_for_all_gaps(gappy):
    data = gappy.assign(w=[np.nan, 1, 1, 0] + [1] * 68)
    fit = ranef.fit(FORMULA, data, weights="w")
    assert fit.nobs == 67
    assert fit.loglik == approx(ranef.fit(FORMULA, gappy.drop([0, 1, 2, 3, 9])).loglik)
    text = " ".join(str(fit).split())
    assert "67 rows used, 5 left out" in text
    assert "'Block' is missing in 1" in text
    assert "'w' is zero in 1" in text
    for values in (fit.residuals(), fit.predict()["estimate"], fit.simulate(1)[0]):
        assert np.flatnonzero(np.isnan(values)).tolist() == [0, 1, 2, 3, 9]


@pytest.mark.parametrize(
    ("labels", "order"),
    [
        (["b", "C", "a"], ["a", "b", "C"]),
        (["10", "9", "100"], ["9", "10", "100"]),
        (pd.Categorical(["b", "c", "a"], ["c", "unused", "a", "b"]), ["c", "a", "b"]),
        (pl.Series(["b", "c", "a"], dtype=pl.Enum(["c", "b", "a"])), ["c", "b", "a"]),
        ([1, "x", "1"], ["1", "x"]),
    ],
)
def test_order_of_levels(labels, order):
    column = pd.Series(labels.to_pandas() if isinstance(labels, pl.Series) else labels).repeat(2)
    fit = ranef.fit("y ~ 0 + f", {"y": [1, 2, 4, 8, 16, 32], "f": column})
    assert fit.coefficients()["term"].tolist() == [f"f[{label}]" for label in order]


def test_levels_option(oats):
    fit = ranef.fit("yield ~ nitro", oats, levels={"nitro": [0.6, 0.4, "0.2", 0]})
    assert fit.coefficients()["term"].tolist() == [
        "Intercept",
        "nitro[0.4]",
        "nitro[0.2]",
        "nitro[0]",
    ]
    with pytest.raises(ranef.DataError, match="leaves out 'Victory'"):
        ranef.fit(FORMULA, oats, levels={"Variety": ["Marvellous", "Golden Rain"]})


@pytest.mark.parametrize(
    "ids",
    [
        lambda codes: 2**60 + codes,
        lambda codes: pd.array(2**60 + codes, dtype="Int64"),
        lambda codes: pd.Timestamp("2024-01-01") + pd.to_timedelta(codes, "D"),
        lambda codes: [f"{code / 2:g}{'0' * (code % 2)}" for code in codes],
    ],
    ids=["long", "long and nullable", "dates", "decimal text"],
)
def test_ids_stay_distinct(sleep, sleep_fit, ids):
    data = sleep.assign(Subject=ids(pd.factorize(sleep["Subject"])[0]))
    fit = ranef.fit(sleep_fit.formula, data)
    pd.testing.assert_frame_equal(fit.predict(data), sleep_fit.predict())


def test_a_csv_keeps_the_spelling_of_ids(sleep, sleep_fit, tmp_path):
    spellings = ["7", "007", "1.1", "1.10", *map(str, range(20, 34))]
    data = sleep.assign(Subject=np.repeat(spellings, 10))
    data.to_csv(path := tmp_path / "ids.csv", index=False)
    pd.testing.assert_frame_equal(
        ranef.fit(sleep_fit.formula, path).predict(path), sleep_fit.predict()
    )


def test_later_edits_do_not_reach_the_fit(sleep, sleep_fit):
    fit = ranef.fit(sleep_fit.formula, sleep)
    sleep.loc[:, ["Reaction", "Days"]] = 0
    assert fit.residuals() == approx(sleep_fit.residuals())


def test_examples_are_credited():
    for name in ranef.datasets.names():
        assert len(ranef.datasets.load(name)) > 5
        assert any(
            source in ranef.datasets.describe(name)
            for source in ("R package", "SPSSPRO", "Simulated")
        )
    with pytest.raises(ranef.RanefError, match="Did you mean 'sleepstudy'"):
        ranef.datasets.load("sleep_study")


def test_labels_match_across_the_spellings_of_files(sleep, tmp_path):
    data = sleep.assign(
        late=np.where(sleep["Days"] > 4, "TRUE", "FALSE"), dose=sleep["Days"] % 4 * 0.1
    )
    data.to_csv(fitted := tmp_path / "fitted.csv", index=False)
    data.astype({"Subject": float}).to_csv(new := tmp_path / "new.csv", index=False)
    formula = "Reaction ~ late + factor(dose) + (1 | Subject)"
    fit = ranef.fit(formula, fitted, levels={"late": ["TRUE", "FALSE"]})
    assert "factor(dose)[0.3]" in fit.coefficients()["term"].tolist()
    for source in (new, data):
        assert fit.predict(source)["estimate"].tolist() == pytest.approx(fit.predict()["estimate"])


def test_repeated_headers_are_refused(tmp_path):
    (path := tmp_path / "twice.csv").write_text("y,x,x\n1,2,3\n2,3,5\n4,1,1\n")
    with pytest.raises(ranef.RanefError, match="several columns named 'x'"):
        ranef.fit("y ~ x", path)


def test_false_weights_leave_rows_out(sleep):
    assert ranef.fit("Reaction ~ Days", sleep.assign(w=sleep["Days"] > 0), weights="w").nobs == 162


@pytest.mark.parametrize("path", ["~nobody-here/a.csv", "a" * 500, None, 3])
def test_odd_paths_get_our_error(sleep_fit, path):
    for call in (ranef.load, sleep_fit.save, sleep_fit.predict if path else ranef.load):
        with pytest.raises(ranef.RanefError):
            call(path)


def test_arrow_backed_categories_keep_their_order(sleep):
    phase = pd.Categorical.from_codes((sleep["Days"] > 4).astype(int), ["start", "end"], True)
    data = pa.table(sleep.assign(phase=phase)).to_pandas(types_mapper=pd.ArrowDtype)
    assert ranef.fit("Reaction ~ phase", data).coefficients()["term"][1] == "phase[end]"
