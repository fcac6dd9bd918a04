"""The command line. It calls the public API, and holds no statistics."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import ranef
from ranef.cli import documents, models, questions
from ranef.cli.output import reporting

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ranef {ranef.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Multilevel (mixed-effects) models from an lme4-style formula.

    Try: ranef fit sleepstudy "Reaction ~ Days + (Days | Subject)"
    """
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")


@app.command("app")
def _page(
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 0,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    folder: Annotated[Path | None, Option(help="Where analyses are kept.")] = None,
) -> None:
    """Work in a web page, served from this machine."""
    from ranef.app.server import serve

    with reporting():
        serve(port, folder or Path(typer.get_app_dir("ranef"), "analyses"), browser)


for command in (
    models.fit,
    models.fit_each,
    models.sample,
    models.kaplan_meier,
    questions.predict,
    questions.compare,
    questions.means,
    questions.contrasts,
    questions.slopes,
    questions.hypothesis,
    questions.group_tests,
    questions.icc,
    questions.check,
    questions.explain,
    questions.power,
    documents.plot,
    documents.report,
    documents.table,
    models.examples,
):
    app.command()(command)
