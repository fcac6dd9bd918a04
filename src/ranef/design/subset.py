"""A design for some of the fitted rows, or for copies of them, with the same columns."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ranef.design.design import Design
from ranef.design.groups import Levels, cross
from ranef.runtime.arrays import Codes, Integers
from ranef.table.factor import Factor


def units(design: Design) -> dict[str, Levels]:
    """The groupings, and the subjects of a residual structure."""
    found = {grouping.name: grouping.levels for grouping in design.groupings}
    return found if design.series is None else {design.series.name: design.series.subjects} | found


def repeated(design: Design, rows: Integers) -> Design:
    """With each row once or more. The levels keep their codes, so estimates still apply."""
    groupings = tuple(replace(own, levels=own.levels.repeated(rows)) for own in design.groupings)
    return replace(design, groupings=groupings, rows=design.rows.take(rows))


def with_rows(
    design: Design, rows: Integers, copied: Levels | None = None, copies: Integers | int = 0
) -> Design:
    """Rows of different `copies` are in different levels of `copied`, and of all inside it."""

    def relabelled(levels: Levels) -> Factor:
        keys = levels.codes[rows].astype(np.int64)
        if copied is not None and cross(levels.codes, copied.codes).first.size == len(levels):
            keys += len(levels) * copies
        codes, uniques = pd.factorize(keys)
        return Factor(codes.astype(np.int32), pd.Index(uniques), "number")

    taken = design.rows.take(rows)
    columns = taken.frame.columns
    if design.series is not None:
        names = (name for node in design.series.subjects.variables for name in node.columns())
        columns |= dict.fromkeys(names, relabelled(design.series.subjects))
    groupings = tuple(
        replace(own, levels=Levels(own.levels.variables, (relabelled(own.levels),), ()))
        for own in design.groupings
    )
    codes: list[Codes] = [own.levels.codes for own in groupings]
    return replace(design, groupings=groupings, rows=replace(taken, codes=codes))
