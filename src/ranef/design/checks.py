"""Refuse designs that are slips of the pen or too large, before any work is done."""

import numpy as np

from ranef.design.columns import Columns, Part
from ranef.design.design import Design
from ranef.design.frame import Frame
from ranef.design.groups import Grouping
from ranef.errors import DataError, FormulaError, warn
from ranef.formula.syntax import Name, Node
from ranef.formula.terms import GroupTerm
from ranef.table.factor import Factor, loosely

MANY_NUMBERS = 10
MAX_FIXED_COLUMNS = 10_000
MAX_EFFECTS_PER_LEVEL = 64
MAX_VARIANCE_PARAMETERS = 1_000


def check_design(design: Design) -> None:
    for node, factor in design.encoder.factors.items():
        if factor.kind == "text":
            _check_not_numbers(node, factor, design.rows.frame)
    for grouping in design.groupings:
        for source, columns in zip(grouping.sources, grouping.columns, strict=True):
            _check_not_swapped(design, grouping, source, columns)
        _check_grouping(grouping)
    sizes = [size for grouping in design.groupings for size in grouping.block_sizes]
    if (count := sum(size * (size + 1) // 2 for size in sizes)) > MAX_VARIANCE_PARAMETERS:
        raise FormulaError(
            f"The group terms have {count:,} variances and correlations, and the limit is "
            f"{MAX_VARIANCE_PARAMETERS:,}. Use fewer slopes, or || to drop the correlations."
        )
    _check_fixed_width(design)
    for name, column in design.rows.frame.columns.items():
        if isinstance(column, Factor) and column.kind == "text":
            _check_spelling(name, column.without_unused())


def _check_spelling(name: str, factor: Factor) -> None:
    """Many long ids may differ only in case by design, so those are not searched."""
    if len(factor.levels) > MAX_FIXED_COLUMNS:
        return
    bare = loosely("\0".join(factor.labels)).replace(" ", "").replace(".", "").split("\0")
    if len(set(bare)) == len(bare):  # a rougher test, of all labels at once
        return
    first: dict[str, str] = {}
    for label in factor.labels:
        if (other := first.setdefault(loosely(label).rstrip("."), label)) != label:
            warn(
                f"{other!r} and {label!r} in {name!r} count as two levels, though they differ only "
                "in case, spaces or a full stop. Spell them alike, or list them in the levels "
                "option if they are two."
            )
            return


def _check_not_numbers(node: Node, factor: Factor, frame: Frame) -> None:
    """A mistyped cell must not turn a measurement into a factor."""
    words = np.isnan(factor.values)
    rows, remedy = (
        words[factor.codes],
        f"write factor({node}) if its {words.size:,} values are categories",
    )
    many = words.mean() <= 0.2 and np.count_nonzero(~words) > MANY_NUMBERS
    lone = np.count_nonzero(rows) == 1 and 2 < words.size < rows.size / 2
    if lone or (many and rows.any()):
        cause = f"{factor.labels[factor.codes[rows.argmax()]]!r} in {frame.place(rows)}"
        raise DataError(
            f"{str(node)!r} looks numeric, but it has text: {cause}. Correct that, or {remedy}."
        )
    if many and np.any(factor.values % 1):
        raise DataError(
            f"{str(node)!r} holds numbers stored as text. Convert it to numbers, or {remedy}."
        )


def _check_grouping(grouping: Grouping) -> None:
    if len(grouping.levels) < 2:
        raise DataError(
            f"{grouping.name!r} is {grouping.levels.listed[1][0]!r} in every row used. "
            "A variance between groups needs at least two groups: remove its term."
        )
    if grouping.width > MAX_EFFECTS_PER_LEVEL:
        raise grouping.sources[-1].source.place.error(
            f"Each level of {grouping.name!r} would have {grouping.width:,} effects, and the limit "
            f"is {MAX_EFFECTS_PER_LEVEL}. For a factor f with many levels, write "
            f"(1 | {grouping.name}) + (1 | {grouping.name}:f)."
        )
    names = grouping.names if len(grouping.columns) > 1 else []
    if repeated := [name for name in names if names.count(name) > 1]:
        raise grouping.sources[-1].source.place.error(
            f"{repeated[0]!r} varies by {grouping.name!r} in more than one term. Keep it in one; "
            f"(0 + x | {grouping.name}) is a slope without an intercept."
        )


def _check_not_swapped(
    design: Design, grouping: Grouping, source: GroupTerm, columns: Columns
) -> None:
    """Catch (g | x) typed for (x | g): the one variable on the left looks more like the group."""
    parts = [part for term in columns.terms for part in term.parts]
    if len(parts) != 1 or len(source.group) != 1:
        return
    left, right = parts[0], source.group[0]
    fixed = {node for term in design.formula.fixed for node in term}
    if left.variable in fixed or not (isinstance(left.variable, Name) and isinstance(right, Name)):
        return
    group = grouping.levels.parts[0]
    rarely_repeats = 3 * len(group.levels) > design.rows.length
    measured = group.kind == "number" and (
        right in fixed or (rarely_repeats and np.any(group.values % 1))
    )
    if left.levels is not None:
        swapped = measured or len(left.levels) > max(len(grouping.levels), 4)
    else:
        swapped = (measured or right in fixed) and _looks_like_ids(design, left)
    if swapped:
        raise source.source.place.error(
            f"This groups the rows by {right.name!r} and lets the effect of {str(left.variable)!r} "
            f"vary. The group goes after the bar: did you mean ({right} | {left.variable})? "
            f"If not, write factor({right}) after the bar."
        )


def _looks_like_ids(design: Design, part: Part) -> bool:
    values = design.rows.variables[part.variable]
    return not np.any(values % 1) and np.unique(values).size > 2


def _check_fixed_width(design: Design) -> None:
    parts = [design.fixed, *design.sides.values()]
    width, rows = sum(columns.width for columns in parts), design.rows.length
    if width <= MAX_FIXED_COLUMNS:
        return
    widest = max((t for columns in parts for t in columns.terms), key=lambda t: t.stop - t.start)
    raise DataError(
        f"The fixed part has {width:,} columns for {rows:,} rows, and the limit is "
        f"{MAX_FIXED_COLUMNS:,}. {widest.name!r} alone has {widest.stop - widest.start:,}: "
        f"if its levels are groups, write (1 | {widest.name})."
    )
