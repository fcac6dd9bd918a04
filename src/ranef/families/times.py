"""Read Surv() and Interval()."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ranef.design.design import Design
from ranef.errors import DataError, listing
from ranef.families import responses
from ranef.families.family import Response, Times
from ranef.formula.syntax import Call, Node
from ranef.formula.terms import SURVIVAL
from ranef.runtime.arrays import Floats, Mask
from ranef.table.factor import Factor, spell

MANY_CODES = 8
FORMS = "Surv(time, event), Surv(entry, time, event) or Interval(lower, upper)"


def read_times(design: Design, intervals: bool) -> Response:
    """`intervals` says whether the caller can take left and interval censoring."""
    node = design.formula.response
    if not (isinstance(node, Call) and node.function in SURVIVAL):
        raise node.place.error(f"A survival model's response is {FORMS}.")
    named = [name for name, _ in node.keywords]
    count = len(node.children)
    if node.function == "Interval" and not intervals:
        raise node.place.error(
            "Interval() needs the weibull, exponential, lognormal or loglogistic family."
        )
    if node.function == "Interval" and count == 2 and not named:
        times = _interval(design, *node.children)
    elif (
        node.function == "Surv" and 1 <= count <= 3 and named in ([], ["event"], ["time", "event"])
    ):
        times = _follow_up(design, list(node.children))
    else:
        raise node.place.error(f"Write this as {FORMS}.")
    if intervals or times.entry is None:  # with entries, only their order matters to the others
        _refuse_dates(
            design,
            node.children[:2]
            if node.function == "Interval"
            else node.children[: max(count - 1, 1)],
        )
    if times.censored.all():
        cause = f": no row has {times.meaning}" if times.meaning else ""
        raise DataError(
            f"There are no events{cause}, so there is nothing to estimate. Check which value "
            "marks an event."
        )
    if not times.lower.any() and not times.exact.any():
        raise DataError(
            "No row is known to have survived for any time, since every lower end is missing or "
            "0, so there is nothing to estimate. Check the order: Interval(lower, upper)."
        )
    return Response(times.lower, design.rows.weights, times=times)


def time_name(design: Design) -> str:
    node = design.formula.response
    return str(node.children[len(node.children) == 3]) if str(node).startswith("Surv") else "time"


def _refuse_dates(design: Design, nodes: Sequence[Node]) -> None:
    """A time must not move with the day that dates are counted from."""
    evaluator = responses.evaluator(design)
    moved = replace(
        evaluator,
        origins={name: day + design.holds_dates(name) for name, day in evaluator.origins.items()},
    )
    for node in (own for own in nodes if any(map(design.holds_dates, own.columns()))):
        if not np.allclose(evaluator.open_column(node), moved.open_column(node), equal_nan=True):
            raise DataError(
                f"{str(node)!r} holds dates, but a survival time is a duration. Subtract the "
                f"start of follow-up, as in I({node} - start)."
            )


def _follow_up(design: Design, nodes: list[Node]) -> Times:
    events, meaning = _events(design, nodes.pop()) if len(nodes) > 1 else (np.True_, "")
    *entries, exit_time = (
        _time(design, own, responses.evaluator(design).column(own)) for own in nodes
    )
    if entries and (bad := exit_time <= entries[0]).any():
        raise DataError(
            f"{str(nodes[1])!r} must come after {str(nodes[0])!r}, but they are "
            f"{exit_time[bad][0]:g} and {entries[0][bad][0]:g} in {design.rows.frame.place(bad)}. "
            "Correct those rows, or remove them if they have no follow-up."
        )
    upper = np.array([np.inf, 0.0]).take(events) + exit_time  # np.where would guess each branch
    return Times(entries[0] if entries else None, exit_time, upper, meaning)


def _time(design: Design, node: Node, values: Floats) -> Floats:
    remedy = "Count time from the start of follow-up, and leave a missing time's cell empty."
    responses.refuse(design, node, values, values < 0, "Times cannot be negative", remedy)
    return values


def _events(design: Design, node: Node) -> tuple[Mask, str]:
    """0/1, true/false, or R's 1/2."""
    evaluator = responses.evaluator(design)
    found = evaluator.variable(node)
    if isinstance(found, Factor) and found.kind == "logical":
        return evaluator.column(node) == 1, f"{node} = True"
    values = found.values[found.codes] if isinstance(found, Factor) else found[0]
    code = 2 if values.max() == 2 else 1
    events = values == code
    if (events | (values == code - 1)).all():
        return events, f"{node} = {code}"
    if not isinstance(found, Factor) and (count := np.unique(values).size) > MANY_CODES:
        raise DataError(
            f"{str(node)!r} stands where the event belongs, but it has {count:,} different values. "
            f"The event comes last, as in {FORMS.split(' or ')[0]}."
        )
    if isinstance(found, Factor):
        labels = sorted(found.without_unused().labels)
        seen, example = listing(labels), f'"{labels[-1]}"'
    else:
        numbers = np.unique(values).tolist()
        seen, example = listing(list(map(spell, numbers))).replace("'", ""), spell(numbers[-1])
    raise DataError(
        f"An event column holds 0/1, true/false or 1/2, but {str(node)!r} has {seen}. Say which "
        f"value is the event, as in Surv(time, {node} == {example}); the others are then censored."
    )


def _interval(design: Design, first: Node, second: Node) -> Times:
    lower, upper = map(responses.evaluator(design).open_column, (first, second))
    lower = _time(design, first, np.where(lower > -np.inf, lower, 0.0))
    upper = _time(design, second, np.where(np.isnan(upper), np.inf, upper))
    if (bad := (upper < lower) | np.isinf(lower)).any():
        raise DataError(
            f"{str(second)!r} cannot come before {str(first)!r}, but they are {upper[bad][0]:g} "
            f"and {lower[bad][0]:g} in {design.rows.frame.place(bad)}. Correct those rows."
        )
    return Times(None, lower, upper)
