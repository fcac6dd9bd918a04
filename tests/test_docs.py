"""The examples in the docs run, and the docs' claims about the project hold."""

import doctest
import re
import runpy
import shlex
import tomllib
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import ranef
from ranef.cli import app
from ranef.families import FAMILIES
from ranef.plots.kinds import KINDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


class WithinMonteCarloError(doctest.OutputChecker):
    """Draws differ between processors. The words must agree, and the numbers roughly."""

    NUMBER = re.compile(r"-?\d+\.?\d*")

    def check_output(self, want, got, flags):
        words = [
            self.NUMBER.sub("0", text.replace("<BLANKLINE>", "")).split() for text in (want, got)
        ]
        pairs = zip(*(map(float, self.NUMBER.findall(text)) for text in (want, got)), strict=True)
        return words[0] == words[1] and all(
            abs(a - b) < 0.25 + abs(a) * (0.3 if a > 1000 else 0.08) for a, b in pairs
        )


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "pycon")], ids=lambda p: p.name)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "".join(blocks(page, "pycon")).replace("\n\n", "\n<BLANKLINE>\n")
    examples = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    with pd.option_context("display.width", 200, "display.max_columns", None):
        checker = WithinMonteCarloError() if page.name == "bayes.md" else None
        assert doctest.DocTestRunner(checker).run(examples).failed == 0


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "console")], ids=lambda p: p.name)
def test_commands(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in re.findall(r"^\$ ranef (.*)", "".join(blocks(page, "console")), re.MULTILINE):
        assert CliRunner().invoke(app, shlex.split(command)).exit_code == 0, command


def test_ci_runs_the_readmes_test_command():
    assert blocks(ROOT / "README.md", "sh")[1] in (ROOT / ".ci" / "run").read_text()


def test_the_index_and_the_reference_list_everything():
    index, reference = (
        (ROOT / "docs" / f"{name}.md").read_text() for name in ("index", "reference")
    )
    site = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"]
    assert ["index.md", *re.findall(r"\((\w+\.md)\)", index)] == site
    assert set(site) == {page.name for page in PAGES[1:]}
    assert set(re.findall(r"::: ranef\.(\w+)", reference)) == set(ranef.__all__)


def test_the_contributing_pages_family_works(tmp_path, monkeypatch):
    (path := tmp_path / "family.py").write_text(
        *blocks(ROOT / "docs" / "contributing.md", "python")
    )
    monkeypatch.setitem(FAMILIES, "inverse_gaussian", runpy.run_path(path)["InverseGaussian"])
    data = ranef.datasets.load("sleepstudy")
    plain = ranef.fit("Reaction ~ Days", data, "inverse_gaussian")
    law = stats.invgauss(plain.predict()["estimate"] / plain.shape, scale=plain.shape)
    assert plain.loglik == pytest.approx(law.logpdf(data["Reaction"]).sum())
    limits = plain.predict(kind="observation")["conf_high"]
    assert law.cdf(limits) == pytest.approx(0.975, abs=0.005)
    fit, posterior = (
        verb("Reaction ~ Days + (1 | Subject)", data, "inverse_gaussian")
        for verb in (ranef.fit, partial(ranef.sample, seed=1))
    )
    assert posterior.shape == pytest.approx(fit.shape, rel=0.05)
    fit.report(tmp_path / "report.html")


def test_the_gallery_draws_every_picture_and_every_kind(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["gallery.py", str(tmp_path)])
    runpy.run_path(str(ROOT / "docs" / "gallery.py"), run_name="__main__")
    shown = re.findall(
        r"\(pictures/(\w+)", (ROOT / "docs" / "plots.md").read_text(encoding="utf-8")
    )
    for folder in (tmp_path, ROOT / "docs" / "pictures"):
        assert {path.stem for path in folder.iterdir()} == set(shown) >= set(KINDS)
