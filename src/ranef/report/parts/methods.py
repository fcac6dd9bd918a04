"""A paragraph for a paper's methods, and a script that gives the same numbers."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ranef
from ranef import datasets
from ranef.design.design import Design
from ranef.errors import counted
from ranef.likelihood.estimate import Fitted
from ranef.posterior.draws import INTEGRATED, PRIOR, Sampled
from ranef.report.blocks import Block, Code, Heading
from ranef.report.parts.context import Context, paragraph
from ranef.report.parts.data import weighting
from ranef.report.parts.model import words
from ranef.table.factor import Factor, spell
from ranef.table.files.file import File

ESTIMATORS = {
    "REML": "restricted maximum likelihood (REML)",
    "ML": "maximum likelihood",
    "ANOVA": "the method of moments, from expected mean squares",
}
USUAL = {"anova": 3, "df": "satterthwaite", "resamples": 1000, "seed": 0, "level": 0.95}


def methods(context: Context) -> Iterator[Block]:
    result, design = context.subject.result, context.subject.design
    left = design.rows.frame.used.size - design.rows.length
    yield Heading("Methods")
    yield from paragraph(
        *words(context),
        "The analysis used "
        f"{counted(design.rows.length, 'row')}"
        f"{f', after leaving out {left:,} that were incomplete or had no weight' * bool(left)}.",
        weighting(context),
        *(_fitting(context, result) if isinstance(result, Fitted) else _sampling(context, result)),
        "The ICC and R\N{SUPERSCRIPT TWO} follow Nakagawa, Johnson and Schielzeth (2017)."
        * bool(design.groupings and not context.subject.prior_only),
        f"The software was ranef {ranef.__version__}.",
    )


def _fitting(context: Context, fitted: Fitted) -> Iterator[str]:
    design, family, _, estimate = fitted
    points, choices = estimate.optimum.quadrature, context.choices
    way = (
        "partial likelihood, with Efron's method for ties"
        if family.free_baseline
        else ESTIMATORS[estimate.method]
    )
    if design.groupings and not family.linear:
        way += (
            ", using the Laplace approximation"
            if points == 1
            else f", using adaptive Gauss-Hermite quadrature with {points} points"
        )
    yield f"The model was fitted by {way}."
    df = f", with {choices['df'].title()} degrees of freedom" * bool(
        design.groupings or design.series
    )
    tests = f"F tests{df}" if family.linear else "Wald chi-square tests"
    yield f"Fixed terms were tested by type {'I' * choices['anova']} {tests}." * any(
        term.parts for term in design.fixed.terms
    )
    yield {
        "wald": f"Intervals are 95% {'t' if family.linear else 'Wald'} intervals.",
        "profile": "The 95% intervals of coefficients and sds come from the profile likelihood.",
        "bootstrap": (
            "The 95% intervals of coefficients and sds, and the coefficients' p-values, come "
            f"from a parametric bootstrap with {choices['resamples']:,} resamples."
        ),
    }[choices["interval"]]


def _sampling(context: Context, sampled: Sampled) -> Iterator[str]:
    draws, (chains, count, _, seed) = sampled.draws, sampled.draws.settings
    if draws.method == PRIOR:
        yield (
            f"These results come from {draws.settings.total:,} draws of the priors alone (seed "
            f"{seed})."
        )
        return
    sampler = (
        "a Metropolis sampler for the variance parameters, with the other parameters drawn exactly"
        if draws.method == INTEGRATED
        else "the no-U-turn sampler (NUTS)"
    )
    rhat, bulk, *_ = sampled.diagnostics
    yield (
        f"The posterior, under the priors listed above, was sampled by {sampler}, in "
        f"{counted(chains, 'chain')} of {count:,} draws (seed {seed})."
    )
    yield (
        f"The largest R-hat was {rhat.max():.3f} and the smallest bulk effective sample size "
        f"{bulk.min():,.0f}, with {counted(draws.divergences, 'divergence')}."
    )
    yield (
        f"Estimates are posterior means, with {100 * context.level:g}% "
        f"{context.choices['interval'].replace('hdi', 'highest-density')} credible intervals."
    )


def code(context: Context, source: File | str | None) -> Iterator[Block]:
    yield Heading("Code")
    yield from paragraph(
        "Given the table that the model was fitted to, this Python script gives the same numbers.",
        "First replace the ellipsis by that table."
        if source is None
        else "Run it in the data file's folder." * isinstance(source, File),
    )
    yield Code(script(context, source))


def script(context: Context, source: File | str | None) -> str:
    """Users' text enters it only as Python's own spelling of a string."""
    result, design, family = context.subject.result, context.subject.design, context.subject.family
    options: dict[str, Any] = {"family": family.name} if family.name != "gaussian" else {}
    options |= {"link": family.link.name} if family.link.name != family.links[0] else {}
    options |= {
        "weights": design.weights_name,
        **design.formula.options,
        "levels": _levels(design) or None,
    }
    if isinstance(result, Fitted):
        options |= (
            {"method": result.estimate.method}
            if family.linear
            else {"quadrature": result.estimate.optimum.quadrature}
            if design.groupings
            else {}
        )
    else:
        options |= {
            "priors": {name: str(own) for name, own in result.specification.priors.named.items()}
        }
        options |= result.draws.settings._asdict() | {
            "prior_only": context.subject.prior_only or None
        }
    arguments = "".join(
        f"    {own},\n" for own in (repr(design.formula.text), "data", *_keywords(options))
    )
    stated = {
        name: own
        for name, own in context.choices.items()
        if own not in (USUAL.get(name), "wald", "equal-tailed")
    }
    tests = context.among("anova") | stated
    return (
        f"import ranef\n\ndata = {_reading(source)}\n"
        f"model = ranef.{'fit' if isinstance(result, Fitted) else 'sample'}(\n{arguments})\n"
        f"print(model.summary({', '.join(_keywords(tests))}))\n"
        f"model.report({', '.join([repr('again.html'), *_keywords(stated)])})\n"
    )


def _reading(source: File | str | None) -> str:
    """A file's folder may name its owner, so it stays out of a report."""
    if not isinstance(source, File):
        return "..." if source not in datasets.names() else f"ranef.datasets.load({source!r})"
    options = _keywords(
        {name: own or None for name, own in vars(source).items() if name != "path"}
        | {"missing": source.missing and list(map(spell, source.missing))}
    )
    name = repr(Path(source.path).name)
    return f"ranef.File({', '.join([name, *options])})" if options else name


def _levels(design: Design) -> dict[str, list[str]]:
    """The orders that the user chose, or that came with the table."""
    ids, columns = design.formula.label_columns(), design.rows.frame.columns.items()
    return {
        name: own.without_unused().labels
        for name, own in columns
        if isinstance(own, Factor) and own.kind == "category" and name not in ids
    }


def _keywords(options: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_literal(value)}" for name, value in options.items() if value is not None]


def _literal(value: Any) -> str:
    if isinstance(value, Mapping) and len(repr(value)) > 70:
        return (
            "{\n" + "".join(f"        {key!r}: {own!r},\n" for key, own in value.items()) + "    }"
        )
    return repr(value.item() if hasattr(value, "item") else value)
