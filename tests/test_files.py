"""A file as people save it gives the table that a clean one does, or an error with the cause."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from pytest import approx
from typer.testing import CliRunner

import ranef
from ranef.cli import app

CLEAN = pd.DataFrame(
    {
        "id": np.arange(12) // 3,
        "arm": ["low dose", "placebo", "high"] * 4,
        "score": np.linspace(0.5, 1375.5, 12),
    }
)
TEXT = CLEAN.to_csv(index=False)
FORMS = {
    "tabs": TEXT.replace(",", "\t"),
    "bars": TEXT.replace(",", "|"),
    "spaces": CLEAN.to_csv(sep=" ", index=False).replace(' "', '   "'),
    "decimal commas": CLEAN.to_csv(sep=";", decimal=",", index=False),
    "thousands": CLEAN.to_csv(float_format="{:,.2f}".format, index=False),
    "stated separator": f"sep=;\n{TEXT.replace(',', ';')}",
    "bare returns": TEXT.replace("\n", "\r"),
    "title": f"Our study\nWave,1\n\n{TEXT}",
    "empty rows": TEXT.replace("\n", "\n\n,,\n"),
    "padding": TEXT.replace(",", " , "),
    "margins": TEXT.replace("\n", ",,\n"),
    "note": f"{TEXT}\nSource: our survey\n",
}


@pytest.fixture
def saved(tmp_path):
    def write(text, encoding="utf-8"):
        (path := tmp_path / "data.txt").write_bytes(text.encode(encoding))
        return path

    return write


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_text(saved, form):
    pd.testing.assert_frame_equal(ranef.read(saved(FORMS[form])), CLEAN)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("utf-8-sig", ["größe", "côté", "植物"]),
        ("utf-16", ["größe", "côté", "植物"]),
        ("cp1252", ["größe", "côté", "año"]),
        ("gbk", ["植物种类", "施肥", "对照组"]),
        ("shift_jis", ["グループ", "治療あり", "対照群"]),
    ],
)
@pytest.mark.filterwarnings("ignore:The file is not in UTF-8")
def test_encodings(saved, encoding, words):
    data = CLEAN.assign(arm=words * 4).rename(columns={"arm": words[0]})
    path = saved(data.to_csv(index=False), encoding)
    for stated in (None, encoding):
        pd.testing.assert_frame_equal(ranef.read(path, encoding=stated), data)


def test_gaps_and_short_rows_keep_their_places(saved):
    table = ranef.read(saved("a,b,c\n1,.,x\n2\n3,#DIV/0!,None\n4,5\n-99.0,NULL,y\n"), missing=[-99])
    expected = {"a": [1, 2, 3, 4, 0], "b": [0, 0, 0, 5, 0], "c": ["x", "", "None", "", "y"]}
    assert table.fillna({"a": 0, "b": 0, "c": ""}).to_dict("list") == expected


def test_ids_keep_their_spelling_and_digits(saved):
    with pytest.warns(ranef.RanefWarning, match="'b' is kept as text"):
        table = ranef.read(saved("a,b,c\n" + f"007,1.1,{2**60 + 1}\n7,1.10,\n" * 2))
    assert table.iloc[0].tolist() == ["007", "1.1", 2**60 + 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1,250;2\n3,500;4\n", "In 'a', '1,250' could have a decimal mark"),
        ("a;b\n1.250;2\n3.500;4\n", "Set decimal"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 has 3 cells"),
        ('a,b\n1,2\n3,"x\n6,7\n', "never closes"),
        ("\n\n", "It is empty"),
        ("a\tb\n1,2\t1.250\n3\t2.125\n", "In 'b', '1.250' could have"),
        ('a\tb\tc\n1\tx\t1\n2\t"\t2\n3\t"\t3\n4\tx\t4\n', "lone quote"),
        ("id  x  y\nA   1  2.5\nB      3.5\nC   3  4.5\nD   4  5.5\n", "Line 3 has 2 cells"),
        (TEXT + "1,a\0b,2\n", "null characters"),
    ],
)
def test_doubts_are_named(saved, text, message):
    with pytest.raises(ranef.DataError, match=message):
        ranef.read(saved(text))


@pytest.mark.parametrize(
    ("text", "last"),
    [
        (",,y\nA,1,3.2\nA,2,4.2\n", ["A", 2, 4.2]),
        ("id,,y\nA,x,low\nB,z,high\n", ["B", "z", "high"]),
        ("id,tags\n0,a|b|c|d\n1,a|b|c|d\n", [1, "a|b|c|d"]),
        ('a,b\n"x,y",1.250\n"1,2",2.125\n', ["1,2", 2.125]),
        ('"id"\t"y"\n"1"\t"A"\t2.5\n"2"\t"B"\t3.5\n', [2, "B", 3.5]),
        ("a,b\n5,\uff17\n5.0,7\n", [5, 7]),
        ("id,y\n007,10\n7,10²\n", ["7", "10²"]),
    ],
)
def test_odd_tables_keep_their_rows(saved, text, last):
    table = ranef.read(saved(text))
    assert (len(table), table.iloc[-1].tolist()) == (2, last)


def test_options_replace_guesses(saved):
    path = saved("x;y\na;b\n1,250;NA\n3,500;EU\n")
    table = ranef.read(path, header=2, separator=";", decimal=",", missing=[])
    assert table.to_dict("list") == {"a": [1.25, 3.5], "b": ["NA", "EU"]}
    with pytest.warns(ranef.RanefWarning, match="'NA' in 'b' was read as missing"):
        assert ranef.read(path, header=2, decimal=".")["a"].tolist() == [1250, 3500]
    with pytest.raises(ranef.DataError, match="sheet has no meaning"):
        ranef.read(path, sheet="first")


def test_slips_are_pointed_out(saved):
    with pytest.warns(ranef.RanefWarning, match="start with 'Total' and 'SD'"):
        pd.testing.assert_frame_equal(ranef.read(saved(f"{TEXT}Total,,8256\n,SD,450\n")), CLEAN)
    with pytest.warns(ranef.RanefWarning, match="differ only in case"):
        ranef.fit("score ~ arm", saved(TEXT.replace("high", "High", 1)))
    with pytest.raises(ranef.DataError, match="'id' looks numeric, but it has text: 'O' in row 1"):
        ranef.fit("score ~ id", saved(TEXT.replace("0,low", "O,low")))


def test_a_files_names_match_in_any_case(saved):
    fit = ranef.fit("score ~ arm", saved(TEXT.replace("arm,score", "ARM, Score")))
    assert fit.loglik == approx(ranef.fit("score ~ arm", CLEAN).loglik)


def test_workbooks(tmp_path):
    data = CLEAN.assign(day=pd.date_range("2024-01-30", periods=12), ok=CLEAN["id"] > 1)
    with pd.ExcelWriter(path := tmp_path / "data.xlsx") as book:
        pd.DataFrame({"Read me": []}).to_excel(book, sheet_name="notes", index=False)
        data.to_excel(book, sheet_name="all", index=False, startrow=3, startcol=2)
        data[:4].to_excel(book, sheet_name="some", index=False)
    pd.testing.assert_frame_equal(ranef.read(path), data)
    pd.testing.assert_frame_equal(ranef.read(path, decimal=","), data)
    pd.testing.assert_frame_equal(ranef.read(path, sheet="some"), data[:4])
    with pytest.raises(ranef.DataError, match="It has 'notes', 'all' and 'some'"):
        ranef.read(path, sheet="other")


def test_labels_and_missing_codes(tmp_path):
    codes = pd.DataFrame({"dose": [2.0, 1, 9, 2], "mood": [1.0, 3, 5, 3]})
    labels = {"dose": {1: "low", 2: "high", 9: "unknown"}, "mood": {1: "bad", 5: "good"}}
    pyreadstat.write_sav(
        codes, tmp_path / "a.sav", variable_value_labels=labels, missing_ranges={"dose": [9]}
    )
    pyreadstat.write_dta(codes.replace(9, np.nan), tmp_path / "a.dta", variable_value_labels=labels)
    expected = codes.assign(
        dose=pd.Categorical(["high", "low", None, "high"], ["low", "high", "unknown"])
    )
    for name in ("a.sav", "a.dta"):
        pd.testing.assert_frame_equal(ranef.read(tmp_path / name), expected)
    pyreadstat.write_xport(codes, tmp_path / "a.xpt")
    pd.testing.assert_frame_equal(ranef.read(tmp_path / "a.xpt"), codes)


@pytest.mark.parametrize("suffix", ["xlsx", "sav", "dta", "sas7bdat", "parquet"])
def test_damaged_files_get_our_error(tmp_path, suffix):
    (path := tmp_path / f"data.{suffix}").write_text(TEXT)
    with pytest.raises(ranef.DataError, match="Cannot read"):
        ranef.read(path)


def test_a_wide_file_is_stacked(sleep, sleep_fit, saved):
    wide = sleep.pivot(index="Subject", columns="Days", values="Reaction").add_prefix("T.")
    path = saved(wide.assign(**{"T.mean": 0}).to_csv(sep="\t", lineterminator="\r"))
    long = ranef.read(path, stack={"Reaction": "T.{Days}"})
    pd.testing.assert_frame_equal(long[sleep.columns], sleep)
    options = ["--stack", "Reaction=T.{Days}", "--read", "separator=tab"]
    printed = CliRunner().invoke(app, ["fit", str(path), sleep_fit.formula, *options]).stdout
    assert printed == f"{sleep_fit}\n"
    long = ranef.read(saved("id,pre,post\n1,5,6\n2,7,8\n"), stack={"y": "{time:pre,post}"})
    assert list(long["time"].cat.categories) == ["pre", "post"]
    assert long["y"].tolist() == [5, 6, 7, 8]
    with pytest.raises(ranef.DataError, match="no single column 'late'"):
        ranef.read(path, stack={"y": "{time:late}"})


def test_rows_are_kept_and_types_given(saved, tmp_path):
    CLEAN.to_parquet(parquet := tmp_path / "data.parquet")
    for path in (saved(TEXT), parquet):
        table = ranef.read(
            path, types={"id": "category"}, keep=[("arm", "!=", "high"), ("id", ">=", "1")]
        )
        assert table["score"].tolist() == approx(
            CLEAN.query("arm != 'high' and id >= 1")["score"].tolist()
        )
        assert table["id"].cat.categories.tolist() == [1, 2, 3]
    for options, message in [
        ({"types": {"arm": "number"}}, "row 1 is 'low dose'"),
        ({"keep": [("arm", "==", "hihg")]}, "is never 'hihg'"),
        ({"keep": [("score", "<", "x")]}, "holds numbers"),
        ({"keep": [("Id", "<", 2)]}, "Did you mean 'id'"),
        ({"keep": ["id < 2"]}, "a list of conditions"),
    ]:
        with pytest.raises(ranef.RanefError, match=message):
            ranef.read(parquet, **options)


@pytest.mark.parametrize("separator", ";\t")
def test_a_comma_in_every_line_is_not_the_separator(saved, separator):
    table = ranef.read(saved("id;weight, kg\n1;70,5\n2;80,1\n3;66,2\n".replace(";", separator)))
    assert table.to_dict("list") == {"id": [1, 2, 3], "weight, kg": [70.5, 80.1, 66.2]}


def test_a_duration_may_pass_a_day(tmp_path):
    seconds, path = [101_960.0, np.nan, 60.0], tmp_path / "a.sav"
    pyreadstat.write_sav(pd.DataFrame({"stay": seconds}), path, variable_format={"stay": "DTIME11"})
    assert ranef.read(path)["stay"].dt.total_seconds().tolist() == approx(seconds, nan_ok=True)


def test_a_parquet_files_named_index_is_a_column(sleep, tmp_path):
    sleep.set_index("Subject").to_parquet(path := tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(ranef.read(path), sleep, check_like=True)


@pytest.mark.parametrize(
    "line", ["{},{},{}\t\n", "{},\t{},\t{}\n", '{},{},"{};"\n', "{};\t{};\t{}\n"], ids=repr
)
def test_a_stray_tab_or_semicolon_in_every_line_is_not_the_separator(saved, line):
    table = ranef.read(saved("".join(line.format(*row) for row in ["ygx", "1ap", "2bq"])))
    assert table[["y", "g"]].to_dict("list") == {"y": [1, 2], "g": ["a", "b"]}
