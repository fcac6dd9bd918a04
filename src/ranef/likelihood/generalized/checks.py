"""Refuse generalized models whose variances or dispersion have no finite estimate."""

import numpy as np

from ranef.design.design import Design
from ranef.errors import DataError
from ranef.families.family import Family, Response
from ranef.likelihood.generalized.marginal import Marginal
from ranef.runtime.arrays import Floats

SMALLEST_SPREAD = 1e-6
"""Of a continuous response about its mean, relative to that mean."""


def check_estimable(design: Design, family: Family, response: Response) -> None:
    """Categories that never vary within a group say nothing of how far groups differ."""
    for grouping, codes in zip(design.groupings, design.rows.codes, strict=True):
        if not response.labels or "Intercept" not in grouping.names:
            continue
        some = np.empty(len(grouping.levels))
        some[codes] = response.values
        if (some[codes] != response.values).any():
            continue
        name, outcome = repr(grouping.name), repr(str(design.formula.response))
        if len(grouping.levels) == design.rows.length:
            raise DataError(
                f"{name} has a different value in every row, and a single {family.name} outcome "
                "says nothing of its variance. Group by a column that repeats, such as the subject."
            )
        raise DataError(
            f"{outcome} never varies within a level of {name}, so the variance between levels has "
            f"no finite estimate. Keep one row for each level of {name}, and drop that term."
        )


def check_not_exact(design: Design, state: Marginal) -> None:
    """A continuous response that is fitted exactly has a likelihood without bound."""
    family, expansion = state.model.family, state.mode.expansion
    if family.discrete:
        return
    eta, told = expansion.predictors[0], np.abs(expansion.derivatives[1, 0])
    relative: Floats = family.link.slope(eta) / family.link.inverse(eta)
    if (exact := told * SMALLEST_SPREAD**2 > state.model.rowwise.weights * relative**2).any():
        raise DataError(
            f"The model gives {str(design.formula.response)!r} almost exactly in "
            f"{design.rows.frame.place(exact)}, so no variation is left to model there. Check "
            "whether a predictor was computed from it, or use fewer terms."
        )
