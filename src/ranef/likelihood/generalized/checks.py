"""Refuse generalized models whose likelihood has no regular maximum."""

import numpy as np

from ranef.design.design import Design
from ranef.errors import DataError
from ranef.families.family import Family, Response
from ranef.families.lifetime import Lifetime
from ranef.likelihood.generalized.marginal import Marginal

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
    if family.discrete or family.scale_name is None:
        return
    eta, dispersion = expansion.predictors
    if family.scale_name == "sigma":  # relative to the means, and to weights in any unit
        means = family.link.inverse(eta) ** 2 * state.model.rowwise.data[1]
        dispersion = np.log(means.mean()) - 2 * dispersion
    if isinstance(family, Lifetime):  # its shape is one over an sd, not a variance
        dispersion = 2 * dispersion
    if (exact := dispersion > -2 * np.log(SMALLEST_SPREAD)).any():
        raise DataError(
            f"The model gives {str(design.formula.response)!r} almost exactly in "
            f"{design.rows.frame.place(exact)}, so no variation is left to model there. Check "
            "whether a predictor was computed from it, or use fewer terms."
        )


def check_inside_range(family: Family, converged: bool) -> None:
    """With a link that can leave the means' range, a search that fails has met the edge."""
    if family.limited and not converged:
        raise DataError(
            f"With the {family.link.name} link, the {family.name} likelihood has no regular "
            "maximum here, as when a mean nears the edge of its range. Use fewer terms, or the "
            f"{family.links[0]} link, which has no edge."
        )
