"""The package's verbs."""

from collections.abc import Mapping, Sequence
from typing import Any

from ranef.design.checks import check_design
from ranef.design.design import build_design, read_frame
from ranef.errors import DataError, require_choice, warn
from ranef.families import find_family
from ranef.formula.terms import read_formula
from ranef.likelihood.linear import METHODS, fit_linear, restore_linear
from ranef.results.archive import damaged, read_archive
from ranef.results.fit import Fit
from ranef.runtime.files import Location


def fit(
    formula: str,
    data: Any,
    family: str = "gaussian",
    *,
    link: str | None = None,
    weights: str | None = None,
    method: str | None = None,
    levels: Mapping[str, Sequence[object]] | None = None,
) -> Fit:
    """Fit a mixed model by likelihood.

    formula: lme4's language, such as "Reaction ~ Days + (Days | Subject)".
    data: a pandas or polars frame, an Arrow table, a dict of columns, or the path of a CSV or
        Parquet file. A row with a gap in any of the model's columns is left out.
    weights: the name of a column of precisions: a row's residual variance is sigma^2 / weight.
    method: "REML" (the default) or "ML".
    levels: the order of a column's levels, baseline first: {"dose": ["low", "high"]}.
    """
    chosen = find_family(family, link)
    method = "REML" if method is None else str(method).upper()
    require_choice("method", method, METHODS)
    model = read_formula(formula)
    try:
        frame = read_frame(model, data, weights, {} if levels is None else levels)
        design = build_design(model, frame, weights)
        response = chosen.response(design)
        check_design(design)
        result = Fit(design, chosen, response, fit_linear(design, response, method))
    except MemoryError:
        raise DataError("The fit ran out of memory. Use fewer rows, columns or groups.") from None
    for note in result.notes:
        warn(note, depth=1)
    return result


def load(path: Location) -> Fit:
    """Open a model that `Fit.save` wrote."""
    saved = read_archive(path)
    family, model = find_family(saved.family, None), read_formula(saved.formula)
    if saved.method not in METHODS or set(model.columns(saved.weights)) != set(saved.frame.columns):
        raise damaged(path)
    design = build_design(model, saved.frame, saved.weights)
    response = family.response(design)
    estimate = restore_linear(design, response, saved.method, saved.optimum)
    if estimate is None:
        raise damaged(path)
    return Fit(design, family, response, estimate)
