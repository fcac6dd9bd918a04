"""What a reader must know about a fit, in plain words."""

from collections.abc import Iterator
from itertools import compress

from ranef.design.design import Design
from ranef.errors import counted, listing
from ranef.inference.variances import Block, blocks
from ranef.likelihood.estimate import Estimate


def cautions(design: Design, estimate: Estimate) -> Iterator[str]:
    """Each of these is also raised as a warning. A sound fit has none."""
    if not estimate.optimum.converged:
        yield (
            "The fit did not converge, so these numbers may not be the best ones. "
            "Simplify the group terms, for example with fewer slopes."
        )
    if dropped := list(compress(design.fixed.names, ~estimate.fixed_basis.kept)):
        yield (
            f"Dropped {listing(dropped)}: "
            f"{'this column is' if len(dropped) == 1 else 'each of these columns is'} a "
            "combination of earlier ones, as with a duplicate predictor or an empty cell."
        )
    if estimate.tangled:
        yield (
            f"The data cannot tell apart the variances of {listing(estimate.tangled)}: other "
            "values fit exactly as well, so do not interpret them one by one. The fixed effects "
            "are sound. Remove a term that repeats another, or a slope that never varies within "
            "its group."
        )
    if estimate.degenerate.any():
        yield from (_boundary(b) for b in blocks(design, estimate) if b.rank < len(b.names))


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


def data_lines(design: Design) -> Iterator[str]:
    """The rows used, the groups and how they relate."""
    frame = design.rows.frame
    rows = counted(design.rows.length, "row")
    if frame.dropped:
        causes = ", ".join(f"{reason} in {count:,}" for reason, count in frame.dropped.items())
        rows += f" used, {frame.used.size - design.rows.length:,} left out ({causes})"
    yield rows + ("" if design.weights_name is None else f", weighted by {design.weights_name}")
    for number, grouping in enumerate(design.groupings):
        related: dict[str, list[str]] = {}
        for outer in range(number + 1, len(design.groupings)):
            related.setdefault(_relation(design, number, outer), []).append(
                design.groupings[outer].name
            )
        relations = "".join(f"; {how} {', '.join(names)}" for how, names in related.items())
        yield f"{grouping.name}: {counted(len(grouping.levels), 'level')}{relations}"


def _relation(design: Design, inner: int, outer: int) -> str:
    cells = design.crossings[inner, outer].first.size
    sizes = len(design.groupings[inner].levels), len(design.groupings[outer].levels)
    if cells == sizes[0]:
        return "the same groups as" if cells == sizes[1] else "nested in"
    return "crossed with" if cells == sizes[0] * sizes[1] else "partly crossed with"


def baselines(design: Design) -> list[str]:
    """The level that each fixed factor's coefficients are compared with."""
    parts = (part for term in design.fixed.terms for part in term.parts)
    found = (f"{p.variable} = {p.levels[0]}" for p in parts if p.levels and p.width < len(p.levels))
    return list(dict.fromkeys(found))
