"""The examples in the docs run, and the docs' claims about the project hold."""

import ast
import doctest
import re
import runpy
import shlex
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from ranef.cli import app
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


def test_imports_point_the_way_that_the_architecture_page_says():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    rows = [line.split("|")[1] for line in page.splitlines() if line.startswith("| `")]
    rank = {name: row for row, cell in enumerate(rows) for name in re.findall(r"`(\w+)", cell)}
    package = ROOT / "src" / "ranef"
    for path in package.rglob("*.py"):
        own = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ranef."):
                assert rank[node.module.split(".")[1]] <= rank.get(own, len(rows)), path


def test_the_gallery_draws_every_picture_and_every_kind(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["gallery.py", str(tmp_path)])
    runpy.run_path(str(ROOT / "docs" / "gallery.py"), run_name="__main__")
    shown = re.findall(
        r"\(pictures/(\w+)", (ROOT / "docs" / "plots.md").read_text(encoding="utf-8")
    )
    for folder in (tmp_path, ROOT / "docs" / "pictures"):
        assert {path.stem for path in folder.iterdir()} == set(shown) >= set(KINDS)
