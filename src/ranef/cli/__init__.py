"""The command line. It calls the public API, and holds no statistics."""

import io
import sys
from typing import Annotated

import typer
from typer import Option

import ranef
from ranef.cli import documents, models, questions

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


for command in (
    models.fit,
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
