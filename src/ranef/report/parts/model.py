"""The model in words, as equations and as a diagram."""

from collections.abc import Iterator, Sequence

from ranef.design.columns import Columns
from ranef.errors import counted
from ranef.families import names
from ranef.families.lifetime import Lifetime
from ranef.families.responses import is_pair
from ranef.families.times import time_name
from ranef.report.blocks import Block, Equation, Heading, Symbol
from ranef.report.description import model_name
from ranef.report.parts.context import Context, joined, paragraph

MOST_TERMS = 12
BETA, GAMMA, DELTA, ETA, THETA, MU, PI, SIGMA, BIG_SIGMA = (
    "\u03b2\u03b3\u03b4\u03b7\u03b8\u03bc\u03c0\u03c3\u03a3"
)
MINUS = " \N{MINUS SIGN} "
CORRELATIONS = {
    "ar1": "correlate less the further apart they are in time (AR(1))",
    "cs": "all correlate equally (compound symmetry)",
    "us": "have a variance for each time and a correlation for each pair (unstructured)",
}
Parts = list[str | Symbol]


def model(context: Context) -> Iterator[Block]:
    design = context.subject.design
    yield Heading("Model")
    yield from paragraph(*words(context))
    yield from map(Equation, _equations(context))
    yield from paragraph(
        "Here i is a row" + ", and each group effect is that of its own level."
        if design.groupings
        else "Here i is a row.",
        "A term such as x[a] is 1 where x is a, and 0 elsewhere." * bool(design.encoder.factors),
        f"The time scale is exp({ETA})." * isinstance(context.subject.family, Lifetime),
        "The first line gives each row alone; within a subject the rows correlate."
        * bool(design.series),
        f"{BIG_SIGMA} is a covariance matrix." * any(own.cors for own in names.blocks(design)),
    )
    yield from context.figure("diagram")


def words(context: Context) -> Iterator[str]:
    design, name = context.subject.design, model_name(context.subject.model)
    if not name.startswith(("Cox", "Poisson", "Weibull", "Gaussian", "Student")):
        name = name[0].lower() + name[1:]
    terms = [term.name for term in design.fixed.terms if term.parts]
    fixed = f"fixed effects of {joined(terms, MOST_TERMS)}" if terms else "no fixed predictors"
    yield (
        f"The outcome {context.outcome} is described by a{'n' * (name[0] in 'aeio')} {name}, with "
        f"{fixed}."
    )
    for grouping in design.groupings:
        slopes = [term.name for own in grouping.columns for term in own.terms if term.parts]
        effects = ["intercept"] * ("Intercept" in grouping.names) + [
            f"effect of {own}" for own in slopes
        ]
        linked = (
            ""
            if grouping.width == 1
            else " that may correlate"
            if len(grouping.block_sizes) == 1
            else " that are independent"
            if max(grouping.block_sizes) == 1
            else " that may correlate within each term"
        )
        yield (
            f"Each of the {counted(len(grouping.levels), 'level')} of {grouping.name} has its own "
            f"{joined(effects)}, from "
            f"{'normal distributions' if linked else 'a normal distribution'}{linked}."
        )
    if design.formula.offsets:
        yield f"There is an offset of {joined(list(map(str, design.formula.offsets)))}."
    if design.formula.strata:
        yield (
            f"Each stratum of {joined(design.formula.strata_columns())} has its own baseline "
            "hazard."
        )
    for side, columns in design.sides.items():
        subject = (
            "The chance of an extra zero"
            if side == "zero_inflation"
            else f"The family's {context.subject.family.scale_name}"
        )
        on = joined([term.name for term in columns.terms if term.parts])
        yield f"{subject} depends on {on}." if on else f"{subject} is the same in every row."
    if design.series:
        yield (
            f"Within {design.series.name}, the residuals "
            f"{CORRELATIONS[design.series.residual.kind]}."
        )


def _equations(context: Context) -> Iterator[Parts]:
    design, family = context.subject.design, context.subject.family
    yield from _distribution(context)
    skipped = int(family.ordered or family.free_baseline)
    terms = _sum(
        BETA,
        design.fixed.names[skipped:],
        int(skipped or "Intercept" not in design.fixed.names[:1]),
    )
    blocks = list(names.blocks(design))
    letters = {
        own.name: "uvw"[n] if len(design.groupings) <= 3 else f"u{n + 1}"
        for n, own in enumerate(design.groupings)
    }
    indices = {
        own.name: "jlm"[n] if len(design.groupings) <= 3 else "j"
        for n, own in enumerate(design.groupings)
    }
    starts = {
        own.name: span.start for own, span in zip(design.groupings, design.group_spans, strict=True)
    }
    for own in design.groupings:
        terms += _sum(letters[own.name], own.names, 0, indices[own.name])
    terms += [[str(node)] for node in design.formula.offsets]
    yield [Symbol(MU if family.linear else ETA, "i"), " = ", *_parted(" + ", terms or [["0"]])]
    for block in blocks[:MOST_TERMS]:
        first = block.start - starts[block.group]
        effects: list[Parts] = [
            [Symbol(letters[block.group], f"{first + j}{indices[block.group]}")]
            for j in range(len(block.terms))
        ]
        spread: Parts = (
            [Symbol(BIG_SIGMA, block.group)]
            if block.cors
            else [Symbol(SIGMA, f"{letters[block.group]}{first}"), "\N{SUPERSCRIPT TWO}"]
        )
        left = ["(", *_parted(", ", effects), ")"] if block.cors else effects[0]
        yield [*left, " ~ Normal(0, ", *spread, f"), for each {block.group} {indices[block.group]}"]
    for side, letter in (("dispersion", GAMMA), ("zero_inflation", DELTA)):
        if side in design.sides:
            left = (
                ["log ", _scale(context)] if side == "dispersion" else ["logit ", Symbol(PI, "i")]
            )
            yield [*left, " = ", *_side(letter, design.sides[side])]


def _distribution(context: Context) -> Iterator[Parts]:
    design, family, response = (
        context.subject.design,
        context.subject.family,
        context.subject.response,
    )
    eta, mean, y = Symbol(ETA, "i"), Symbol(MU, "i"), context.outcome
    if family.free_baseline:
        yield [
            Symbol("h", "i"),
            "(t) = ",
            Symbol("h", "0"),
            "(t) exp(",
            eta,
            "), the hazard at time t",
        ]
    elif response.times is not None:
        scale: Parts = [" / ", _scale(context)] if family.scale_name else []
        yield ["log ", Symbol("T", "i"), " = ", eta, " + ", Symbol("W", "i"), *scale]
        yield [
            Symbol("T"),
            f" is the {time_name(design)} of the event, and exp(",
            Symbol("W"),
            f") has the standard {family.title} distribution",
        ]
    elif family.ordered:
        yield [
            f"{family.link.name} P({y} \N{LESS-THAN OR EQUAL TO} k) = ",
            Symbol(THETA, "k"),
            MINUS,
            eta,
        ]
    else:
        inputs: list[Parts] = [[mean]]
        counted_part = (
            design.formula.response.children[0] if is_pair(design.formula.response) else y
        )
        if family.name == "binomial":
            inputs.insert(0, ["1" if response.sizes is None else Symbol("n", "i")])
        if family.name == "gaussian":
            inputs.append(
                [
                    _scale(context),
                    "\N{SUPERSCRIPT TWO}",
                    f" / {design.weights_name}" * bool(design.weights_name),
                ]
            )
        elif family.scale_name:
            inputs.append([_scale(context), ", nu" * ("nu" in family.predictors)])
        extra: Parts = (
            [", or 0 with chance ", Symbol(PI, "i")] if "zero_inflation" in design.sides else []
        )
        yield [
            f"{counted_part} ~ {'Normal' if family.name == 'gaussian' else family.title}(",
            *_parted(", ", inputs),
            ")",
            *extra,
        ]
        if not family.linear:
            yield (
                [mean, " = ", eta]
                if family.link.name == "identity"
                else [f"{family.link.name}(", mean, ") = ", eta]
            )


def _scale(context: Context) -> Symbol:
    letter = SIGMA if context.subject.family.scale_name == "sigma" else "shape"
    return Symbol(letter, "i" * ("dispersion" in context.subject.design.sides))


def _side(letter: str, columns: Columns) -> Parts:
    return _parted(" + ", _sum(letter, columns.names, int("Intercept" not in columns.names)))


def _sum(letter: str, columns: Sequence[str], first: int, index: str = "") -> list[Parts]:
    terms: list[Parts] = [
        [Symbol(letter, f"{number}{index}"), f"\N{NO-BREAK SPACE}{name}" * (name != "Intercept")]
        for number, name in enumerate(columns, first)
    ]
    return (
        terms
        if len(terms) <= MOST_TERMS
        else [*terms[: MOST_TERMS - 2], ["\N{HORIZONTAL ELLIPSIS}"], terms[-1]]
    )


def _parted(separator: str, pieces: Sequence[Parts]) -> Parts:
    return [part for piece in pieces for part in (separator, *piece)][1:]
