"""What the parameters are called."""

from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import NamedTuple

from ranef.design.columns import Columns
from ranef.design.design import Design
from ranef.families.family import Family, Response


class Block(NamedTuple):
    """Effects of one grouping that may correlate."""

    group: str
    terms: list[str]
    start: int
    """Its first column among those of all groupings."""

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + len(self.terms))

    @property
    def sds(self) -> list[str]:
        return [sd_name(self.group, term) for term in self.terms]

    @property
    def cors(self) -> dict[str, tuple[int, int]]:
        """With the two columns of each."""
        pairs = combinations(enumerate(self.terms, self.start), 2)
        return {cor_name(self.group, term, other): (a, b) for (a, term), (b, other) in pairs}


def sd_name(group: str, term: str) -> str:
    return f"sd({group}: {term})"


def cor_name(group: str, term: str, other: str) -> str:
    return f"cor({group}: {term}, {other})"


def blocks(design: Design) -> Iterator[Block]:
    for grouping, span in zip(design.groupings, design.group_spans, strict=True):
        start = 0
        for size in grouping.block_sizes:
            yield Block(grouping.name, grouping.names[start : start + size], span.start + start)
            start += size


def level_columns(columns: Columns | None) -> range:
    """Those that add up to the constant: the intercept, or all the levels of a factor."""
    if columns is None:
        return range(1)
    whole = (t for t in columns.terms if all(len(p.levels or ()) == p.width for p in t.parts))
    return next((range(term.start, term.stop) for term in whole), range(0))


def coefficient_names(design: Design, family: Family, response: Response) -> dict[str, list[str]]:
    """Each predictor's columns. One that has no formula has none."""
    names = (
        {"thresholds": [f"{a}|{b}" for a, b in pairwise(response.labels)]} if family.ordered else {}
    )
    names["mean"] = design.fixed.names
    return names | {side: [f"{side}: {n}" for n in own.names] for side, own in design.sides.items()}


def scale_names(design: Design, family: Family, predictor: str) -> dict[int, str]:
    """The columns whose coefficient is the logarithm of a sigma, shape or nu, and what that is."""
    name = {"dispersion": family.scale_name, "nu": "nu"}.get(predictor)
    if name is None:
        return {}
    levels = level_columns(columns := design.sides.get(predictor))
    if columns is None or len(levels) == 1:
        return dict.fromkeys(levels, name)
    return {j: f"{name}({columns.names[j]})" for j in levels}


def parameter_name(family: Family, term: str) -> str:
    """A predictor that shares its name with a parameter or a class of priors is back-quoted."""
    taken = [
        family.scale_name,
        *family.predictors[2:],
        "coef",
        "sd",
        "cor",
        "threshold",
        "dispersion",
    ]
    return f"`{term}`" if term in taken else term


def coefficients_by_term(design: Design) -> dict[str, list[str]]:
    """For each term whose name is not itself a coefficient's."""
    parts = {"": design.fixed} | {f"{side}: ": own for side, own in design.sides.items()}
    return {
        prefix + term.name: [prefix + name for name in term.names]
        for prefix, own in parts.items()
        for term in own.terms
        if term.parts and term.name not in own.names
    }
