"""A report has the model's numbers, reads them rightly, and keeps users' text as text."""

import html
import re
import warnings
from html.parser import HTMLParser

import docx
import numpy as np
import openpyxl
import pandas as pd
import pytest
from pytest import approx
from support.models import FITS, MIXED, NAMES, POSTERIORS, SLEEP, model
from typer.testing import CliRunner

import ranef
from ranef.cli import app
from ranef.report.parts.context import Context

HOSTILE = [
    "<script>alert(1)</script>",
    "=cmd|' /C calc'!A0",
    r"\input{x} $_%&#",
    "[a](http://b) *c* |",
    '\x07"); import os #',
]


@pytest.fixture
def plain(monkeypatch, tmp_path):
    """A report's text. Its plots have tests of their own."""
    monkeypatch.setattr(Context, "figure", lambda *_, **__: iter(()))
    monkeypatch.chdir(tmp_path)

    def read(own, **options):
        own.report("report.html", **options)
        return words(tmp_path / "report.html")

    return read


def words(path):
    page = path.read_text(encoding="utf-8").split("</head>")[1]
    return html.unescape(re.sub("<[^>]*>", "", re.sub("</(t[dh]|li)>", " ", page))).replace(
        "\xa0", " "
    )


def script(text):
    return text[text.index("import ranef") :]


@pytest.mark.parametrize("name", NAMES)
def test_every_part_is_there_and_the_script_gives_the_same_report(name, plain, tmp_path):
    text = plain(model(name))
    assert "left out." not in text
    assert not re.search(r"\bnan\b|None(?! of)|no effect|not significant", text)
    source = script(text).replace("data = ...", "")
    with warnings.catch_warnings(action="ignore", category=ranef.RanefWarning):
        exec(source, {"data": (FITS | POSTERIORS)[name][1]})
    assert words(tmp_path / "again.html") == text


def test_both_formats_hold_the_same_tables_and_plots(tmp_path):
    fit = model("nested")
    fit.report(page := tmp_path / "r.html", title="Oats")
    fit.report(tmp_path / "r.docx", title="Oats")
    document, content = docx.Document(tmp_path / "r.docx"), page.read_text(encoding="utf-8")
    assert len(document.inline_shapes) == content.count('src="data:image/png') > 8
    assert len(document.tables) == content.count("<table>") > 8
    assert not re.search(r"<script|<link|https?:", re.sub('src="data:[^"]*"', "", content))
    cells = (
        next(own for own in document.tables if own.cell(0, 1).text == "estimate").columns[1].cells
    )
    assert [float(own.text) for own in cells[1:]] == approx(
        fit.coefficients()["estimate"].tolist(), abs=0.06
    )


def test_sentences_have_the_numbers_and_baselines(plain):
    text = plain(model("linear"))
    assert (
        "Each further unit of Days goes with a change of +10.5 in the mean of Reaction (95% CI "
        "7.2 to 13.7; p < 0.0001)" in text
    )
    assert "72% lies between groups" in text
    text = plain(model("nested"))
    assert "Where nitro is 0, a move in Variety from the baseline Golden Rain to Victory" in text
    assert (
        "Where Variety is Golden Rain, each further unit of nitro goes with a change of +75" in text
    )
    assert "do not settle whether it is related to Variety" in text
    text = plain(ranef.fit("Surv(week, arrest) ~ fin", ranef.datasets.load("rossi"), "cox"))
    assert "from the baseline no to yes goes with 0.69 times the hazard" in text
    assert "The interval of fin[yes] includes 1" in text


@pytest.mark.parametrize(
    ("formula", "opening", "weights", "new"),
    [
        ("y ~ f / x", "Where f is q, each further unit of x", [-1, 1], {"f": "q", "x": [0, 1]}),
        ("y ~ x * f", "Where f is p, each further unit of x", [-1, 1], {"f": "p", "x": [0, 1]}),
        ("y ~ 0 + f + x", "Where f is r and x is 0, the mean", [1], {"f": ["r"], "x": 0}),
        (
            "y ~ x * f",
            "The slope of x changes",
            [1, -1, -1, 1],
            {"f": list("ppqq"), "x": [0, 1, 0, 1]},
        ),
    ],
)
def test_a_sentence_is_true_of_the_predictions(plain, formula, opening, weights, new):
    fit = ranef.fit(formula, MIXED)
    stated = re.search(rf"{opening}.*? (?:of|is|by) ([-+]?[0-9]+\.[0-9]+)", plain(fit))[1]
    assert float(stated) == approx(fit.predict(new)["estimate"] @ np.array(weights), abs=0.006)


@pytest.mark.filterwarnings("ignore::ranef.RanefWarning")
def test_coefficients_without_a_meaning_alone_get_none(plain):
    assert "each further unit" not in plain(ranef.fit("y ~ x + I(x^2)", MIXED)).lower()
    text = plain(ranef.fit("y ~ x + twice", MIXED.assign(twice=2 * MIXED["x"])))
    assert "Dropped 'twice'" in text
    assert "further unit" not in text


def test_one_command_from_a_file(plain, sleep, tmp_path):
    (folder := tmp_path / "private").mkdir()
    sleep.to_excel(folder / "growth.xlsx", sheet_name="wave", index=False)
    options = ["--read", "sheet=wave", "--df", "kenward-roger", "--report", "r.html"]
    assert (
        CliRunner()
        .invoke(app, ["fit", str(folder / "growth.xlsx"), SLEEP.lower(), *options])
        .exit_code
        == 0
    )
    text = words(tmp_path / "r.html")
    assert "Kenward-Roger" in text
    assert "private" not in text
    (folder / "growth.xlsx").rename("growth.xlsx")
    exec(script(text), {})
    assert words(tmp_path / "again.html") == text
    for wrong in (["--report", "r.pdf"], ["--report", "r.html", "--save", "r.html"]):
        assert CliRunner().invoke(app, ["fit", "sleepstudy", SLEEP, *wrong]).exit_code == 1
    assert words(tmp_path / "r.html") == text


@pytest.fixture(scope="module")
def hostile():
    data = MIXED.assign(f=pd.Categorical(np.array(HOSTILE)[MIXED["b"] % 5])).rename(
        columns={"f": "<b>'f"}
    )
    return ranef.fit("y ~ `<b>'f` + (1 | a)", data), data


def test_hostile_labels_stay_text_in_a_report(hostile, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (fit, data), tags, parser = hostile, set(), HTMLParser()
    fit.report("r.html", title=HOSTILE[0])
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed((tmp_path / "r.html").read_text(encoding="utf-8"))
    assert "script" not in tags
    found = {"data": data}
    exec(script(words(tmp_path / "r.html")).replace("data = ...", "").split("print(")[0], found)
    assert found["model"].coefficients().equals(fit.coefficients())
    fit.report("r.docx")
    assert HOSTILE[0] in {
        cell.text for table in docx.Document("r.docx").tables for cell in table._cells
    }


def test_hostile_labels_stay_text_in_tables(tmp_path):
    table = pd.DataFrame({"=A1": HOSTILE, "estimate": [1 / 3, -2, np.nan, np.inf, 0]})
    for suffix in ("md", "tex", "xlsx"):
        ranef.export(table, tmp_path / f"t.{suffix}")
    header, *rows = openpyxl.load_workbook(tmp_path / "t.xlsx").active.rows
    assert [row[0].value for row in rows[:4]] == HOSTILE[:4]
    assert {row[0].data_type for row in (header, *rows)} == {"s"}
    assert [row[1].value for row in rows] == [approx(1 / 3, rel=1e-15), -2, None, "inf", 0]
    bare = re.sub(r"\\.", "", (tmp_path / "t.md").read_text(encoding="utf-8"))
    assert not set(bare) & set("<>[]*$`")
    assert {line.count("|") for line in bare.splitlines()} == {3}
    latex = (tmp_path / "t.tex").read_text(encoding="utf-8")
    assert r"\textbackslash{}input\{x\} \$\_\%\&\# & -" in latex.replace("{-}", "-")
    assert "& $-$2" in latex


def test_models_side_by_side(sleep, tmp_path):
    small = ranef.fit("Reaction ~ 1 + (1 | Subject)", sleep)
    table = ranef.side_by_side(
        small, model("linear"), model("linear posterior"), names=["a", "b", "c"]
    ).set_index("")
    assert table.loc["Days", ["a", "b"]].tolist() == ["", "10.47 (1.55)"]
    assert table.loc["sd(Subject: Days)", "b"] == "5.922"
    assert table.loc["method"].tolist() == ["REML", "REML", "Bayes"]
    small.save(saved := str(tmp_path / "m.ranef"))
    result = CliRunner().invoke(
        app, ["table", saved, "--show", "interval", "--export", str(tmp_path / "t.md")]
    )
    assert "298.51 [279.41, 317.60]" in result.stdout
    assert "298.51" in (tmp_path / "t.md").read_text(encoding="utf-8")
    ranef.export(model("linear").vcov(), tmp_path / "v.md")
    assert "| Days | -1.45" in (tmp_path / "v.md").read_text(encoding="utf-8")


def test_without_an_intercept_no_difference_is_claimed(plain):
    text = plain(ranef.fit("y ~ 0 + p_value", MIXED.rename(columns={"f": "p_value"})))
    assert "It does not compare its levels" in text
    assert "is related to" not in text


def test_warnings_about_the_data_are_shown_once(plain, sleep, tmp_path):
    sleep.assign(arm=["a", "A", "b"] * 60).to_csv("data.csv", index=False)
    result = CliRunner().invoke(app, ["fit", "data.csv", "Reaction ~ arm", "--report", "r.html"])
    for text in (result.stderr, words(tmp_path / "r.html")):
        assert text.count("count as two levels") == 1


@pytest.mark.parametrize(
    ("response", "family"), [("high", "binomial"), ("Surv(stop, event)", "cox")]
)
def test_case_weights_stand_for_repeated_rows(plain, response, family):
    rows = MIXED.assign(
        high=MIXED["y"] > 1, x=np.rint(MIXED["x"] ** 3 / 9), stop=np.ceil(MIXED["time"])
    )
    cells = rows.groupby(["high", "x", "f", "stop", "event"]).size().reset_index(name="n")
    whole, folded = (
        ranef.fit(f"{response} ~ x + f", data, family, weights=name)
        for data, name in ((rows, None), (cells, "n"))
    )
    assert re.search("In the outcome: .*", plain(whole))[0] in plain(folded)
    assert len(folded.plot("residuals").axes[1].collections[0].get_offsets()) == len(rows)
    if family == "binomial":
        assert folded.means("f")["estimate"].tolist() == approx(
            whole.means("f")["estimate"].tolist()
        )


def test_side_by_side_names_scales_that_differ():
    cox = ranef.fit("Surv(week, arrest) ~ fin", ranef.datasets.load("rossi"), "cox")
    for scale, first in (("link", "log time ratios"), ("hazard", "log hazard ratios")):
        table = ranef.side_by_side(model("weibull"), cox, scale=scale)
        assert table.iloc[0].tolist() == ["scale", first, "log hazard ratios"]
    assert "scale" not in ranef.side_by_side(cox, cox)[""].tolist()


def test_a_posteriors_ratios_are_those_of_its_tables(plain):
    rossi = ranef.datasets.load("rossi")
    text = plain(posterior := ranef.sample("Surv(week, arrest) ~ fin", rossi, "weibull", seed=1))
    tables = {
        "as time ratios": posterior.coefficients(scale="ratio"),
        "as hazard ratios": posterior.coefficients(scale="hazard_ratio"),
        "Ratios between levels": posterior.contrasts("fin", scale="ratio"),
    }
    for caption, table in tables.items():
        shown = re.search(rf"{caption}.*? ([0-9]+\.([0-9]+))", text, re.DOTALL)
        assert shown[1] == f"{table['estimate'].iloc[-1]:.{len(shown[2])}f}"


def test_a_posteriors_icc_and_correlation_have_their_intervals(plain):
    posterior = model("linear posterior")
    text = plain(posterior, level=0.9)
    low, high = np.quantile(posterior.icc(draws=True), [0.05, 0.95])
    assert f"between groups (90% credible interval {low:.0%} to {high:.0%})" in text
    low, high = posterior.correlations(0.9).iloc[0, -2:]
    assert f"{low:.2f} to {high:.2f}). The interval includes 0" in text


@pytest.mark.parametrize("verb", [ranef.fit, ranef.sample])
def test_each_level_keeps_its_own_sigma(plain, verb):
    own = verb("y ~ x", MIXED, dispersion="~ 0 + f")
    column = ranef.side_by_side(own).set_index("").iloc[:, 0]
    assert "sigma" not in column
    assert float(column["sigma(f[p])"]) == approx(own.sigma, abs=1e-3)
    assert float(column["sigma(f[q])"]) != approx(own.sigma, abs=1e-3)
    assert f"is {own.sigma:.2f} for f[p]." in plain(own)


def test_indicators_shapes_and_influence_are_called_what_they_are(plain):
    data = MIXED.assign(on=1 * (MIXED["x"] > 2))
    text = plain(ranef.sample("Surv(time, event) ~ on", data, "weibull", seed=1))
    assert "A move in on from 0 to 1 goes with" in text
    assert "Shape of the distribution" in text
    assert "Variance components" not in text
    assert re.search(r"up to [\d.]+ is ordinary. Nothing to do", plain(model("linear")))


def test_a_posteriors_report_has_its_accuracy(plain):
    text, found = plain(model("linear posterior")), model("linear posterior").accuracy()
    assert f"(MAE) {found['mae']:.2f}" in text
    assert f"coverage {found['coverage']:.1%}" in text
