"""Several models in one table, a column for each."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ranef.families.names import cor_name, scale_names, sd_name
from ranef.inference.coefficients import Scale, scale_name
from ranef.inference.compare import criteria
from ranef.inference.subject import Subject
from ranef.likelihood.estimate import Fitted
from ranef.report.description import scale_place
from ranef.report.numbers import significant, to_precision

Cells = Iterator[tuple[str, str]]


def model_table(
    subjects: Sequence[Subject], names: Sequence[str], scale: Scale, show: str
) -> pd.DataFrame:
    """Each part has the rows of any model, in the order of their first appearance."""
    parts = [
        [dict(_coefficients(own, scale, show)) for own in subjects],
        *(
            [dict(part(own)) for own in subjects]
            for part in (_spreads, _dispersions, _sizes, _scores)
        ),
    ]
    rows = [
        [label, *(own.get(label, "") for own in part)]
        for part in parts
        for label in dict.fromkeys(label for own in part for label in own)
    ]
    scales = [_scale(own, scale) for own in subjects]
    stated = [["scale", *scales]] * (scale != "link" or len(set(scales)) > 1)
    return pd.DataFrame(stated + rows, columns=["", *names], dtype="str")


def _scale(subject: Subject, scale: Scale) -> str:
    """What the model's coefficients are."""
    ratio, link = subject.family.ratio_name, subject.family.link.name
    plain = "the outcome's own" if link == "identity" else link
    return scale_name(subject.model, scale) or (f"log {ratio} ratios" if ratio else plain)


def _coefficients(subject: Subject, scale: Scale, show: str) -> Cells:
    table = subject.answers.coefficients(scale=scale)[
        ["term", "estimate", "std_error", "conf_low", "conf_high"]
    ]
    for term, estimate, error, low, high in table.itertuples(index=False):
        if math.isnan(error):
            yield term, "not finite"
        else:
            form = "{0} ({1})" if show == "error" else "{0} [{2}, {3}]"
            yield (
                term,
                form.format(*to_precision([estimate, error, low, high], min(error, high - low))),
            )


def _spreads(subject: Subject) -> Cells:
    for group, term, sd in subject.answers.variances()[["group", "term", "sd"]].itertuples(
        index=False
    ):
        if term:
            yield sd_name(group, term), significant(sd)
    for group, term, other, value, *_ in subject.answers.correlations().itertuples(index=False):
        yield cor_name(group, term, other), "-" if math.isnan(value) else f"{value:z.2f}"


def _dispersions(subject: Subject) -> Cells:
    """The sigma or shape, or that of each level which has its own."""
    design, family, result = subject.design, subject.family, subject.result
    if len(named := scale_names(design, family, "dispersion")) > 1:
        values = (
            np.exp(result.estimate.coefficients["dispersion"].values)
            if isinstance(result, Fitted)
            else np.exp(result.coefficients["dispersion"]).mean(1)
        )
        yield from ((name, significant(values[j])) for j, name in named.items())
        return
    for name, value in (("sigma", subject.answers.sigma), ("shape", subject.answers.shape)):
        if value is not None:
            yield name + scale_place(design), significant(value)


def _sizes(subject: Subject) -> Cells:
    for name, origin in subject.design.encoder.origins.items():
        if subject.design.holds_dates(name) and not subject.design.is_factor(name):
            yield f"day 0 of {name}", subject.design.spelled(name, origin)
    yield "rows", f"{subject.design.length:,}"
    for grouping in subject.design.groupings:
        yield f"levels of {grouping.name}", f"{len(grouping.levels):,}"


def _scores(subject: Subject) -> Cells:
    yield "outcome", str(subject.design.formula.response)
    yield (
        "family",
        subject.family.name
        + f", {subject.family.link.name}" * (subject.family.link.name != subject.family.links[0]),
    )
    if isinstance(result := subject.result, Fitted):
        yield "method", result.estimate.method
        yield from zip(
            ("log-likelihood", "AIC", "BIC"),
            (f"{own:.1f}" for own in criteria(result)),
            strict=True,
        )
    else:
        yield "method", "prior" if subject.prior_only else "Bayes"
