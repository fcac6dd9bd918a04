"""Read a response, and show the row that a family cannot take."""

import numpy as np

from ranef.design.design import Design
from ranef.design.expressions import Evaluator
from ranef.errors import DataError
from ranef.formula.syntax import Call, Node
from ranef.formula.terms import SURVIVAL
from ranef.runtime.arrays import Floats, Mask

LARGEST_COUNT = 1e12


def evaluator(design: Design) -> Evaluator:
    return design.encoder.evaluator(design.rows.frame)


def is_pair(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "cbind"


def plain(design: Design) -> Node:
    """The response, unless it has the form of another family's."""
    node = design.formula.response
    if is_pair(node):
        raise node.place.error("cbind(successes, failures) needs the binomial family.")
    if isinstance(node, Call) and node.function in SURVIVAL:
        raise node.place.error(
            f"{node.function}() needs a survival family: cox, weibull, exponential, lognormal or "
            "loglogistic."
        )
    if design.formula.strata:
        raise design.formula.strata[0].place.error("strata() is for the cox family.")
    return node


def numbers(design: Design) -> Floats:
    return evaluator(design).column(plain(design))


def require_intercept(design: Design, what_takes: str) -> None:
    if () not in design.formula.fixed:
        raise DataError(
            f"{what_takes} the place of the intercept, so it cannot be removed. "
            "Take the 0 or -1 out of the formula."
        )


def varying(design: Design, values: Floats, spelling: str | None = None) -> Floats:
    if values[0] == values[-1] and values.size > 1 and np.ptp(values) == 0:
        raise DataError(
            f"The response {str(design.formula.response)!r} is {spelling or f'{values[0]:g}'} in "
            "every row used, so there is nothing to explain. Check that this is the right column."
        )
    return values


def offence(
    design: Design, name: Node | str, values: Floats, bad: Mask, rule: str, remedy: str
) -> DataError:
    place = design.rows.frame.place(bad)
    return DataError(f"{rule}, but {str(name)!r} is {values[bad][0]:.10g} in {place}. {remedy}")


def refuse(
    design: Design, name: Node | str, values: Floats, bad: Mask, rule: str, remedy: str
) -> None:
    """Raise if any row is bad."""
    if bad.any():
        raise offence(design, name, values, bad, rule, remedy)


def whole(design: Design, node: Node, values: Floats, remedy: str) -> Floats:
    """Counts. `remedy` is for fractions."""
    rounded = np.rint(values)
    fix = "If that is a code for a missing value, leave the cell empty."
    refuse(design, node, values, rounded < 0, "Counts cannot be negative", fix)
    refuse(design, node, values, values > LARGEST_COUNT, "Counts can be at most 1e12", fix)
    fractions = np.abs(values - rounded) > 1e-9 + 1e-14 * values
    refuse(design, node, values, fractions, "Counts must be whole numbers", remedy)
    return rounded


def counts(design: Design) -> Floats:
    remedy = (
        "For a rate, give the count and add + offset(log(exposure)). "
        "For a positive measurement, use the gamma family."
    )
    values = whole(design, design.formula.response, numbers(design), remedy)
    return values if values.any() else varying(design, values)
