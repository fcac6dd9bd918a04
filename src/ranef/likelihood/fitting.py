"""Choose the way to fit a model, by its family."""

from ranef.algebra.solver import EXACT, ITERATIVE
from ranef.design.design import Design
from ranef.errors import RanefError, require_choice
from ranef.families.cox import Cox
from ranef.families.family import Family, Response
from ranef.families.student import Student
from ranef.likelihood.cox.fit import fit_cox, restore_cox
from ranef.likelihood.estimate import Fitted, Optimum
from ranef.likelihood.generalized.fit import fit_generalized, restore_generalized
from ranef.likelihood.linear.fit import fit_linear, restore_linear

METHODS = ("REML", "ML", "ANOVA")


def choose_method(family: Family, method: str | None) -> str:
    if isinstance(family, Student):
        raise RanefError("The student family is for full Bayes only. Use sample instead of fit.")
    if method is None:
        return "REML" if family.linear else "ML"
    require_choice("method", method := str(method).upper(), METHODS)
    if method != "ML" and not family.linear:
        raise RanefError(
            f"{method} is for Gaussian models with the identity link. Leave method out."
        )
    return method


def fit_model(
    design: Design,
    family: Family,
    response: Response,
    method: str,
    points: int | None,
    solver: str = EXACT,
) -> Fitted:
    """`points` is the quadrature's, or None to choose. A linear model is exact without."""
    if solver == ITERATIVE and (method == "ANOVA" or isinstance(family, Cox)):
        raise RanefError(
            "The ANOVA method and Cox models have no iterative solver. Leave solver out."
        )
    if family.linear:
        return Fitted(design, family, response, fit_linear(design, response.values, method, solver))
    if isinstance(family, Cox):
        return Fitted(design, family, response, fit_cox(design, response, points))
    return Fitted(
        design, family, response, fit_generalized(design, family, response, points, solver)
    )


def restore_model(design: Design, family: Family, method: str, optimum: Optimum) -> Fitted | None:
    response = family.response(design)
    if family.linear:
        estimate = restore_linear(design, response.values, method, optimum)
    elif isinstance(family, Cox):
        estimate = restore_cox(design, response, optimum)
    else:
        estimate = restore_generalized(design, family, response, optimum)
    return None if estimate is None else Fitted(design, family, response, estimate)
