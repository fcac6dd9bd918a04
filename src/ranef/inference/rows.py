"""The rows that a prediction is asked for, whether of a fit or of a posterior."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ranef.design.design import Design, Rows
from ranef.errors import RanefError, listing, require_choice, warn
from ranef.families.family import Observed
from ranef.runtime.arrays import Floats, Mask
from ranef.table.factor import loosely

Groups = bool | Literal["average"]


class Request(NamedTuple):
    """What a prediction needs of its rows."""

    groups: Groups
    sides: Collection[str] = ()
    """The predictors that it reads beside the mean."""
    more: Collection[str] = ()
    """Any further columns."""
    observation: bool = False


def read_groups(groups: Groups) -> Groups:
    require_choice("groups", groups, [True, False, "average"])
    return groups if groups == "average" else bool(groups)


def request_for(model: Observed, kind: str, groups: Groups) -> Request:
    family, response, observation = model.family, model.response, kind == "observation"
    if groups == "average" and kind != "link" and family.link.name == "inverse":
        raise RanefError("With the inverse link, the average over groups does not exist.")
    if (
        groups == "average"
        and not observation
        and (kind == "link" or family.link.name == "identity")
    ):
        groups = False
    sides = ["zero_inflation"] * (kind != "link")
    sides += ["dispersion"] * (
        observation or (kind in ("mean", "median") and response.times is not None)
    )
    more, residual = list(response.size_columns), model.design.formula.residual
    more += residual.time.columns() if residual and residual.time and residual.kind == "us" else ()
    return Request(groups, sides, more * observation, observation)


def requested_rows(model: Observed, new: Any, request: Request) -> tuple[Rows, Floats | None]:
    """The rows of `new`, or the fitted ones, with their `Response.sizes` if those are needed.

    `new` may be encoded already.
    """
    design, own = model.design, request.groups is True
    if new is None:
        return design.rows if own else replace(design.rows, codes=[]), model.response.sizes
    if isinstance(new, Rows):
        return new if own else replace(new, codes=[]), None
    sides = [name for name in request.sides if name in design.sides]
    rows = design.new_rows(new, request.groups is not False, own, sides, request.more)
    sized = request.observation and model.response.size_columns
    _warn_of_strangers(design, rows)
    return rows, model.family.sizes(design, rows) if sized else None


def warn_of_inestimable(rows: Rows, inestimable: Mask) -> None:
    warn(
        f"The prediction is missing in {rows.frame.place(inestimable)}: the fitted data say "
        "nothing about that combination of predictors, as with an empty cell.",
    )


def moves(directions: Floats, x: Floats) -> Mask:
    return np.asarray(np.abs(directions.T @ x) > 1e-6 * (np.abs(directions.T) @ np.abs(x)))


def untouched(directions: Floats, x: Floats) -> Mask:
    """The rows whose predictor stays the same along these directions of the coefficients."""
    return np.asarray(~moves(directions, x).any(0))


def _warn_of_strangers(design: Design, rows: Rows) -> None:
    """A level that differs from a fitted one only in case or padding is probably that level."""
    evaluator = design.encoder.evaluator(rows.frame)
    for grouping, codes in zip(design.groupings, rows.codes, strict=False):
        if not (codes < 0).any():
            continue
        for node, fitted in zip(grouping.levels.variables, grouping.levels.parts, strict=True):
            new = evaluator.factor(node).without_unused()
            known = {loosely(label).lstrip("0") for label in fitted.labels}
            unseen = (new.labels[i] for i in np.flatnonzero(new.positions_in(fitted) < 0))
            if close := [label for label in unseen if loosely(label).lstrip("0") in known]:
                warn(
                    f"{listing(close)} in {str(node)!r} counts as a new group, though it differs "
                    "from a fitted one only in case, spaces or leading zeros. Spell them alike "
                    "if they are one.",
                )
