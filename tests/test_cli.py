"""The command line, and what a fresh process does."""

import io
import json
import subprocess
import sys

import pandas as pd
import pytest
from typer.testing import CliRunner

import ranef
from ranef.cli import app
from ranef.runtime import progress

FORMULA = "Reaction ~ Days + (Days | Subject)"


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def test_fit_prints_what_python_prints(sleep_fit):
    assert run("fit", "sleepstudy", FORMULA).stdout == f"{sleep_fit}\n"


def test_json_is_alone_on_standard_output():
    result = run("fit", "oats", "yield ~ nitro + (nitro | Block)", "--json")
    found = json.loads(result.stdout)
    assert list(found) == ["nobs", "loglik", "coefficients", "variances"]
    assert found["variances"][-1]["group"] == "Residual"
    assert result.stderr.startswith("Warning: The correlation")


def test_options():
    levels = "Variety=Victory, Golden Rain,Marvellous"
    formula = "yield ~ Variety + (1 | Block)"
    text = run("fit", "oats", formula, "--levels", levels, "--method", "ml", "--anova", 2).stdout
    for phrase in ("fitted by ML", "Baseline: Variety = Victory", "F tests, type II\n"):
        assert phrase in text


def test_save_then_predict(sleep_fit, tmp_path):
    model, new = tmp_path / "model.ranef", tmp_path / "new.csv"
    new.write_text("Days,Subject\n1,308\n,308\n2,new\n")
    run("fit", "sleepstudy", FORMULA, "--save", model)
    printed = run("predict", model, new, "--kind", "observation").stdout
    expected = sleep_fit.predict(new, "observation")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed)), expected)
    assert json.loads(run("predict", model, new, "--json").stdout)[1]["estimate"] is None
    run("predict", model, new, "--groups", "typical", "--output", out := tmp_path / "out.csv")
    pd.testing.assert_frame_equal(pd.read_csv(out), sleep_fit.predict(new, groups=False))


def test_an_input_is_never_overwritten(sleep, tmp_path):
    sleep.to_csv(path := tmp_path / "sleep.csv", index=False)
    assert "is an input" in run("fit", path, FORMULA, "--save", path).stderr
    assert pd.read_csv(path).shape == (180, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "sleepstdy", FORMULA], "Did you mean 'sleepstudy'"),
        (["fit", "sleepstudy", "Reaction ~ (Days | Subject"], "never closed"),
        (["fit", "sleepstudy", FORMULA, "--levels", "Days"], "name=a,b"),
        (["predict", __file__, "sleepstudy"], "not a model that ranef saved"),
    ],
)
def test_errors_are_messages(arguments, message):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: ")
    assert message in result.stderr


def test_import_loads_no_heavy_library():
    loaded = python("-c", "import sys, ranef; print(*sys.modules)").stdout.split()
    assert not {"numba", "numpy", "pandas", "scipy"} & set(loaded)


def test_a_second_process_compiles_nothing_and_skips_scipy_stats(sleep_fit):
    sleep_fit.coefficients()
    result = python("-X", "importtime", "-m", "ranef", "fit", "sleepstudy", FORMULA)
    assert "Linear mixed model" in result.stdout
    assert "compiling" not in result.stderr
    assert "scipy.stats" not in result.stderr


def test_long_work_shows_progress_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with progress.Progress("Fitting") as shown:
        shown.step()
    assert "Fitting: step 1" in capsys.readouterr().err


def test_a_generalized_model_is_the_same_as_in_python(tmp_path):
    formula, sides = "y ~ trt + (1 | subject)", {"dispersion": "~ trt", "zero_inflation": "~ 1"}
    flags = ["--family", "negbinomial", "--quadrature", "5", "--scale", "ratio", "--json"]
    flags += ["--dispersion", "~ trt", "--zero-inflation", "~ 1"]
    printed = json.loads(CliRunner().invoke(app, ["fit", "epil", formula, *flags]).stdout)
    fit = ranef.fit(formula, ranef.datasets.load("epil"), "negbinomial", quadrature=5, **sides)
    ratios = fit.coefficients(scale="ratio")["estimate"].tolist()
    assert [row["estimate"] for row in printed["coefficients"]] == ratios


def test_a_category_cannot_become_a_spreadsheet_formula(tmp_path):
    names = ["=1+1", "-2", "@x", "+y", "z"]
    wine = ranef.datasets.load("wine").assign(rating=lambda t: [names[k - 1] for k in t["rating"]])
    ranef.fit("rating ~ temp", wine, "ordinal", levels={"rating": names}).save(tmp_path / "m")
    done = CliRunner().invoke(
        app, ["predict", str(tmp_path / "m"), "wine", "--kind", "probability"]
    )
    shown = [line.split(",")[1] for line in done.stdout.splitlines()[1:6]]
    assert shown == ["'=1+1", "-2", "'@x", "'+y", "z"]
