"""A full report: its parts in order, and the file that holds them."""

from collections.abc import Callable, Iterator
from functools import partial

from ranef.errors import RanefError, heard
from ranef.likelihood.estimate import Fitted
from ranef.report.blocks import Block, Caution, Heading, Report
from ranef.report.description import model_name
from ranef.report.explanation import explain
from ranef.report.formats import writer
from ranef.report.parts import curves, data, fixed, means, methods, model, soundness, variation
from ranef.report.parts.context import Context, attempt
from ranef.runtime.files import Location, replacing
from ranef.runtime.memory import reporting_memory
from ranef.runtime.progress import Progress
from ranef.table.files.file import File

MOST_WORKED_ROWS = 30
Part = Callable[[Context], Iterator[Block]]


def write_report(
    context: Context, path: Location, title: str | None, source: File | str | None
) -> None:
    spell = writer(path)
    if not isinstance(title, str | None):
        raise RanefError(f"title cannot be {title!r}. Give it as text.")
    with reporting_memory():
        content = spell(compose(context, title, source))
    with replacing(path) as stream:
        stream.write(content)


def compose(context: Context, title: str | None, source: File | str | None) -> Report:
    """Whatever would have been a warning stands at the top."""
    subject = context.subject
    results: list[Part] = [
        fixed.tests,
        fixed.estimates,
        variation.variation,
        means.means,
        curves.curves,
        soundness.checks,
        soundness.convergence,
    ]
    parts: list[Part] = [
        data.data,
        model.model,
        soundness.priors,
        *results * (not subject.prior_only),
        _steps,
        methods.methods,
        partial(methods.code, source=source),
    ]
    blocks: list[Block] = []
    with (
        Progress("Writing the report", len(parts)) as progress,
        heard(silently=True) as said,
    ):
        for part in parts:
            blocks += attempt("The rest of this part", part(context))
            progress.step()
    notes = [*context.warned, *subject.answers.notes, *said]
    notes += [
        "This report is of the priors alone. They have not been updated by the data."
    ] * subject.prior_only
    name = model_name(subject.model) + ", by full Bayes" * subject.bayesian
    formula = " ".join(subject.design.formula.text.split())
    return Report(title or name, formula, [*map(Caution, dict.fromkeys(notes)), *blocks])


def _steps(context: Context) -> Iterator[Block]:
    """For a linear model small enough to follow by hand."""
    result, design = context.subject.result, context.subject.design
    if (
        isinstance(result, Fitted)
        and result.family.linear
        and not design.formula.options
        and design.rows.length <= MOST_WORKED_ROWS
    ):
        yield Heading("Worked steps")
        yield from explain(result, **context.among("anova", "df")).sections
