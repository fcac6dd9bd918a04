"""What a reader must know about a fit, in plain words."""

from collections.abc import Iterator, Mapping
from itertools import compress

import numpy as np

from ranef.algebra.basis import Basis
from ranef.errors import counted, listing
from ranef.families.family import Observed
from ranef.inference.coefficients import shown
from ranef.inference.few_groups import few_groups
from ranef.inference.predictor import fitted_given
from ranef.inference.residuals import overdispersion
from ranef.inference.variances import Block, blocks, sds
from ranef.likelihood.estimate import Estimate, Fitted
from ranef.likelihood.generalized.runaway import swamped
from ranef.likelihood.probing import LARGEST_ERROR
from ranef.report.description import error_bound
from ranef.report.numbers import significant

FLAGGED_SHIFT, SERIOUS_SHIFT = 0.25, 1.0
"""Standard errors by which the Laplace approximation is off."""
BAYES = "full Bayes (ranef.sample)"


def all_notes(fitted: Fitted) -> list[str]:
    return [*cautions(fitted), *_remarks(fitted)]


def cautions(fitted: Fitted, boundaries: bool = True) -> Iterator[str]:
    """Each of these is also raised as a warning. A sound fit has none."""
    design, _, _, estimate = fitted
    if not estimate.optimum.converged:
        yield f"The fit did not converge, so these numbers may not be the best ones. {_why(fitted)}"
    yield from dropped_columns(
        fitted, {name: own.basis for name, own in estimate.coefficients.items()}
    )
    if any(own.runaway.size for own in estimate.coefficients.values()):
        yield from _infinite(fitted)
    if estimate.optimum.quadrature == 1 and estimate.optimum.shift > SERIOUS_SHIFT:
        yield _rough(estimate)
    if (probing := estimate.optimum.probing) and probing.error > LARGEST_ERROR:
        yield (
            f"With {probing.probes:,} probes, the iterative solver may be off by "
            f"{error_bound(probing)} standard errors. Set solver to 'exact'."
        )
    if estimate.tangled:
        yield (
            f"The data cannot tell apart the variances of {listing(estimate.tangled)}: other "
            "values fit exactly as well, so do not interpret them one by one. The fixed effects "
            "are sound. Remove a term that repeats another, or a slope that never varies within "
            "its group."
        )
    if estimate.by_moments is not None:
        for (group, term), value in zip(sds(fitted), estimate.by_moments, strict=False):
            if value < 0:
                yield (
                    f"The mean squares give {term!r} a variance of {significant(value)} between "
                    f"levels of {group!r}. It is set to zero: they differ less than chance would "
                    "make them."
                )
    elif boundaries and estimate.degenerate.any():
        yield from (_boundary(b) for b in blocks(design, estimate) if b.rank < len(b.names))


def dropped_columns(model: Observed, bases: Mapping[str, Basis]) -> Iterator[str]:
    dropped = list(compress(model.design.fixed.names, ~bases["mean"].kept))
    for side, columns in model.design.sides.items():
        dropped += [f"{side}: {name}" for name in compress(columns.names, ~bases[side].kept)]
    if dropped:
        yield (
            f"Dropped {listing(dropped)}: "
            f"{'this column is' if len(dropped) == 1 else 'each of these columns is'} a "
            "combination of earlier ones, as with a duplicate predictor or an empty cell."
            + " A Cox model also drops what is the same for all who are at risk together."
            * (model.family.free_baseline)
        )


def _remarks(fitted: Fitted) -> Iterator[str]:
    """These concern the choice of model or method, so they raise no warning."""
    _, family, _, estimate = fitted
    if estimate.optimum.quadrature == 1 and FLAGGED_SHIFT < estimate.optimum.shift <= SERIOUS_SHIFT:
        yield _rough(estimate)
    yield from _few_groups(fitted)
    if (found := overdispersion(fitted)) and found.ratio > 1.1 and found.z > 3:
        remedy = "Use the negbinomial family, or add" if family.counts else "Add"
        yield (
            f"Overdispersion: the responses vary {found.ratio:.1f} times as much as the "
            f"{family.name} family allows, so standard errors may be too small. {remedy} a term "
            "(1 | row) for a column that numbers the rows."
        )


def _why(fitted: Fitted) -> str:
    design, _, response, estimate = fitted
    if response.times and any(2 * len(g.levels) > design.rows.length for g in design.groupings):
        return (
            "Most groups have one row, so their variance is hard to tell from the shape. Drop "
            "that group term, or use the cox or exponential family."
        )
    if design.series:
        return "Use a simpler residual structure, such as cs or ar1, or fewer group terms."
    if estimate.optimum.quadrature > 1:
        return f"Quadrature does not settle, because groups differ so widely; {BAYES} needs none."
    if "zero_inflation" in design.sides and design.groupings:
        return (
            "The Laplace approximation fails where a small group of zeros could be either extra "
            "zeros or low counts. Keep one grouping factor and let quadrature take over, or "
            "use the negbinomial family without zero_inflation."
        )
    slopes = design.group_width > len(design.groupings)
    return f"Use fewer terms{', or fewer slopes in the group terms' * slopes}."


def _rough(estimate: Estimate) -> str:
    size = f"about {estimate.optimum.shift:.1f}" if estimate.optimum.shift < 5 else "several"
    return (
        f"The Laplace approximation moves an estimate or an sd by {size} standard errors here, "
        "because each group's rows say little about its effects, and quadrature cannot take over. "
        f"No such approximation is needed by {BAYES}."
    )


def _few_groups(fitted: Fitted) -> Iterator[str]:
    if not (few := few_groups(fitted)):
        return
    root, all_terms = fitted.estimate.beta_root.T, fitted.design.fixed.terms
    terms = [own for own in all_terms if own.parts and few.rest_on(root[:, own.span])]
    levels = " and ".join(f"{len(own.levels)} levels of {own.name!r}" for own in few.groupings)
    yield (
        f"What is known of {listing([own.name for own in terms]) if terms else 'the coefficients'} "
        f"rests on only {levels}. The default tests allow for that, with wider standard errors "
        "and fewer df. The z tests of df='asymptotic', as in lme4, do not."
    )


def _infinite(fitted: Fitted) -> Iterator[str]:
    design, family, _, estimate = fitted
    names: dict[str, list[str]] = {}
    for part in shown(fitted):
        key = "mean" if part.predictor == "thresholds" else part.predictor
        names.setdefault(key, []).extend(compress(part.names, part.infinite))
    withheld = "The values shown are only where the search stopped, and their tests are withheld."
    if swamped(family, float(np.trace(estimate.optimum.covariance))):
        yield (
            f"Separation: within groups, the predictors give {str(design.formula.response)!r} "
            "almost for certain, so the data set no upper limit to the coefficients or the sds. "
            f"{withheld} Give them priors with {BAYES}."
        )
    elif names["mean"]:
        yield (
            f"Separation: {_certain_rows(fitted)}, so there is no finite estimate for "
            f"{listing(names['mean'])}. {withheld} Test such a term with ranef.compare, merge "
            f"sparse levels, or give it a prior with {BAYES}."
        )
    given = fitted_given(fitted, own=False)
    if "dispersion" in estimate.coefficients and estimate.coefficients["dispersion"].infinite.any():
        which = f" in some rows ({listing(names['dispersion'])})" if "dispersion" in names else ""
        finding = "too few rows inform it. Merge their level with another."
        if family.counts and np.min(given.dispersion) < -8:
            finding = "it falls to 0 where every count is 0. Add that predictor to the mean."
        elif family.counts:
            finding = (
                "those counts vary no more than Poisson counts would. The fit is valid, and there "
                "the same as the poisson family's."
            )
        yield f"The {family.scale_name} has no finite estimate{which}: {finding}"
    if names.get("zero_inflation"):
        finding = (
            "1, where every count is 0. Test such a term with ranef.compare."
            if np.max(given.zero_inflation) > 8
            else "0. The fit is valid, and there the same as without extra zeros."
        )
        yield (
            f"There is no finite estimate for {listing(names['zero_inflation'])}: in some rows the "
            f"chance of an extra zero is estimated as {finding} {withheld}"
        )


def _certain_rows(fitted: Fitted) -> str:
    """Name a level whose responses are all alike, if there is one."""
    design, _, response, estimate = fitted
    values, outcome = response.values, repr(str(design.formula.response))
    ends = (
        {0.0: "is always 0"}
        if fitted.family.counts
        else {0.0: "has only failures", 1.0: "has only successes"}
    )
    if response.categories.size:
        ends = {response.categories[k]: f"is always {response.labels[k]!r}" for k in (0, -1)}
    vague = f"the predictors give {outcome} for certain in some rows"
    if response.times is not None:
        values, ends = np.where(response.times.censored, 0.0, 1.0), {0.0: "has no events"}
        vague = "the predictors tell for certain which rows have their events first"
    infinite = estimate.coefficients["mean"].infinite
    terms = (term for term in design.fixed.terms if infinite[term.span].any())
    for term in (term for term in terms if term.parts and all(p.levels for p in term.parts)):
        codes = np.array([design.rows.variables[part.variable] for part in term.parts], np.intp)
        cells, inverse = np.unique(codes, axis=1, return_inverse=True)
        for end, finding in ends.items():
            if (alike := np.bincount(inverse.ravel(), values != end) == 0).any():
                pairs = zip(term.parts, cells[:, alike.argmax()], strict=True)
                where = " and ".join(f"{p.variable} is {(p.levels or [])[k]!r}" for p, k in pairs)
                return f"{outcome} {finding} where {where}"
    return vague


def _boundary(block: Block) -> str:
    names, group = listing(block.names), repr(block.group)
    if block.rank == 0:
        return (
            f"The variance of {names} between levels of {group} is estimated as zero: they differ "
            "no more than chance would make them. The fit is valid, and the same as without "
            f"{'this effect' if len(block.names) == 1 else 'these effects'}."
        )
    finding = (
        f"The correlation of {names} between levels of {group} is estimated as "
        f"{block.correlation[0, 1]:+.0f}: one effect fixes the other."
        if len(block.names) == 2
        else f"The effects {names} vary between levels of {group} in only "
        f"{counted(block.rank, 'independent direction')}: some are combinations of the others."
    )
    return (
        f"{finding} The fit is valid, but the data are too few to separate them. "
        "A term with || or with fewer slopes may fit as well."
    )
