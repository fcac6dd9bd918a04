"""What a coefficient means, from the coding of its term.

A column is a product. Its covariates, and its factors that have lost their baseline, make it a
difference. A factor that keeps all its levels only says where the difference is taken.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ranef.design.columns import CodedTerm, Part
from ranef.families.responses import is_pair
from ranef.report.parts.context import Context, joined


class Piece(NamedTuple):
    """One variable's share of a column."""

    part: Part
    level: str | None

    @property
    def baseline(self) -> str | None:
        levels = self.part.levels
        return levels[0] if levels and self.part.width < len(levels) else None

    @property
    def differs(self) -> bool:
        return self.level is None or self.baseline is not None


def mean_name(context: Context) -> str:
    """What the link is applied to."""
    subject, node = context.subject, context.subject.design.formula.response
    if subject.response.times is not None:
        return "the time scale"
    if subject.family.name == "binomial":
        return (
            f"the chance {_success(context)}"
            if subject.response.labels or is_pair(node)
            else f"the mean of {node}"
        )
    return f"the mean of {node}" + " apart from its extra zeros" * (
        "zero_inflation" in subject.design.sides
    )


def quantity(context: Context) -> str:
    """What a coefficient adds to, or its exponential multiplies."""
    family, outcome = context.subject.family, context.outcome
    if context.subject.response.times is not None:
        return "the hazard of the event" if family.free_baseline else "the time to the event"
    if family.ordered:
        return (
            f"the odds of a higher {outcome}"
            if family.ratio_name
            else f"the latent {outcome}, on the {family.link.name} scale"
        )
    if family.link.name == "cloglog" and family.ratio_name:
        return f"the hazard, -log(1 - chance), {_success(context)}"
    if family.link.name == "logit":
        return (
            f"the odds {_success(context)}"
            if family.name == "binomial"
            else f"the odds of the mean of {outcome}"
        )
    return (
        mean_name(context)
        if family.link.name in ("identity", "log")
        else f"the {family.link.name} of {mean_name(context)}"
    )


def _success(context: Context) -> str:
    node, labels = context.subject.design.formula.response, context.subject.response.labels
    return (
        f"that {node} is {labels[1]}"
        if labels
        else f"of {node.children[0] if is_pair(node) else node}"
    )


def readings(context: Context, plain: Mapping[str, Any], shown: Mapping[str, Any]) -> Iterator[str]:
    """A sentence for each column that has a meaning alone. `shown` has ratios, if there are any."""
    terms = context.subject.design.fixed.terms
    for term in terms:
        if is_curved(context, term):
            continue
        choices = [
            [
                Piece(part, level)
                for level in (part.levels[-part.width :] if part.levels else [None])
            ]
            for part in term.parts
        ]
        for name, pieces in zip(term.names, product(*reversed(choices)), strict=True):
            if name in plain and not math.isnan(plain[name].conf_low):
                differences = sorted(
                    (own for own in pieces[::-1] if own.differs),
                    key=lambda own: own.level is not None,
                )
                places = [
                    f"{own.part.variable} is {own.level}" for own in pieces[::-1] if not own.differs
                ]
                wider = [
                    other
                    for other in terms
                    if set(other.variables) > set(term.variables) or not differences
                ]
                places += origins(
                    context,
                    [
                        part
                        for other in wider
                        for part in other.parts
                        if part.variable not in term.variables
                    ],
                )
                if not differences:
                    yield _level(context, plain[name], places)
                elif len(differences) <= 2:
                    yield _difference(context, shown[name], differences, places)


def is_curved(context: Context, term: CodedTerm) -> bool:
    """Whether one of its covariates cannot move while all the other variables stay."""
    variables = {part.variable for own in context.subject.design.fixed.terms for part in own.parts}
    return any(
        (part.levels is None and part.width > 1)
        or any(
            set(part.variable.columns()) & set(other.columns())
            for other in variables - {part.variable}
        )
        for part in term.parts
    )


def origins(context: Context, parts: list[Part]) -> list[str]:
    found = {
        f"{p.variable} is {p.levels[0] if p.levels else _zero(context, p)}"
        for p in parts
        if not p.levels or p.width < len(p.levels)
    }
    return sorted(found)


def _zero(context: Context, part: Part) -> str:
    design, name = context.subject.design, str(part.variable).strip("`")
    return design.spelled(name, design.encoder.origins.get(name, 0))


def _level(context: Context, row: Any, places: list[str]) -> str:
    design, link = context.subject.design, context.subject.family.link
    if any(is_curved(context, term) for term in design.fixed.terms) or link.name == "inverse":
        return ""
    estimate, low, high = link.inverse(np.array([row.estimate, row.conf_low, row.conf_high]))
    value, limits = context.interval(
        row._replace(estimate=estimate, conf_low=low, conf_high=high), tested=False
    )
    places = places + ["the offset is 0"] * bool(design.formula.offsets)
    where = f"Where {joined(places)}" if places else "Overall"
    return (
        f"{where}, {mean_name(context)} is "
        f"{value}{' in the typical group' * bool(design.groupings)} {limits}."
    )


def _difference(context: Context, row: Any, pieces: list[Piece], places: list[str]) -> str:
    ratio = context.subject.family.ratio_name is not None
    (value, limits), (first, *second) = context.interval(row, signed=not ratio), pieces
    opening = f"Where {joined(places)}, " if places else ""
    if second:
        own = (
            f"the {'ratio per unit' if ratio else 'slope'} of {first.part.variable}"
            if first.level is None
            else (
                f"the {'ratio' if ratio else 'difference'} of {first.level} "
                f"{'to' if ratio else 'from'} {first.baseline}"
            )
        )
        change = f"is multiplied by {value}" if ratio else f"changes by {value}"
        text = f"{own} {change} with {_step(context, second[0])}"
    else:
        change = (
            f"{value} times {quantity(context)}"
            if ratio
            else f"a change of {value} in {quantity(context)}"
        )
        text = f"{_step(context, first)} goes with {change}"
    return f"{opening}{text if opening else text[0].upper() + text[1:]} {limits}."


def _step(context: Context, piece: Piece) -> str:
    if piece.level is None:
        design = context.subject.design
        days = str(piece.part.variable).strip("`") in design.encoder.origins
        if not days and np.array_equal(
            np.unique(design.rows.variables[piece.part.variable]), [0, 1]
        ):
            return f"a move in {piece.part.variable} from 0 to 1"
        return f"each further {'day' if days else 'unit'} of {piece.part.variable}"
    return f"a move in {piece.part.variable} from the baseline {piece.baseline} to {piece.level}"
