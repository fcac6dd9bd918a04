"""A paragraph for a paper's methods, and a script that gives the same numbers."""

from collections.abc import Iterator

from ranef.errors import counted
from ranef.likelihood.estimate import Fitted
from ranef.posterior.draws import GIBBS, INTEGRATED, NUTS, PRIOR, Sampled
from ranef.report.blocks import Block, Code, Heading
from ranef.report.description import error_bound
from ranef.report.parts.context import Context, paragraph
from ranef.report.parts.data import weighting
from ranef.report.parts.model import words
from ranef.report.script import keywords, model_code
from ranef.table.files.file import File
from ranef.version import __version__

ESTIMATORS = {
    "REML": "restricted maximum likelihood (REML)",
    "ML": "maximum likelihood",
    "ANOVA": "the method of moments, from expected mean squares",
}
SAMPLERS = {
    NUTS: "the no-U-turn sampler (NUTS)",
    INTEGRATED: (
        "a Metropolis sampler for the variance parameters, with the other parameters drawn exactly"
    ),
    GIBBS: "a collapsed Gibbs sampler, with slice sampling of the variance parameters",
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
        f"The software was ranef {__version__}.",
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
    if intervals := len(estimate.optimum.intervals):
        yield f"For its determinant, the event times were merged into {intervals:,} intervals."
    if probing := estimate.optimum.probing:
        yield (
            "Its equations were solved by conjugate gradients, with the log-determinant estimated "
            f"from {probing.probes:,} random probes. With 99% confidence, that moves no "
            f"coefficient or variance by more than {error_bound(probing)} standard errors."
        )
    df = f", with {context.df_rule} degrees of freedom" * bool(design.groupings or design.series)
    df += " and standard errors widened for the few groups" * (not family.linear)
    tests = f"F tests{df}" if context.df_rule else "Wald chi-square tests"
    yield f"Fixed terms were tested by type {'I' * choices['anova']} {tests}." * any(
        term.parts for term in design.fixed.terms
    )
    yield {
        "wald": f"Intervals are 95% {'t' if context.df_rule else 'Wald'} intervals.",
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
    rhat, bulk, *_ = sampled.diagnostics
    yield (
        f"The posterior, under the priors listed above, was sampled by {SAMPLERS[draws.method]}, "
        f"in {counted(chains, 'chain')} of {count:,} draws (seed {seed})."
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
    yield Code(_script(context, source))


def _script(context: Context, source: File | str | None) -> str:
    usual = {name: (USUAL.get(name), "wald", "equal-tailed") for name in context.choices}
    stated = {name: own for name, own in context.choices.items() if own not in usual[name]}
    return (
        f"import ranef\n\n{model_code(context.subject, source)}"
        f"print(model.summary({', '.join(keywords(context.among('anova') | stated))}))\n"
        f"model.report({', '.join([repr('again.html'), *keywords(stated)])})\n"
    )
