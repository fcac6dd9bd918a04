"""Choose the way to fit a model, by its family."""

from ranef.algebra.conjugate import Unsettled
from ranef.algebra.ordering import tail_size
from ranef.algebra.solver import AUTO, EXACT, ITERATIVE
from ranef.design.design import Design
from ranef.errors import RanefError, require_choice
from ranef.families.cox import Cox
from ranef.families.family import Family, Response
from ranef.families.student import Student
from ranef.likelihood.cox.fit import fit_cox, restore_cox
from ranef.likelihood.estimate import Estimate, Fitted, Optimum
from ranef.likelihood.generalized.fit import fit_generalized, restore_generalized
from ranef.likelihood.linear.fit import fit_linear, restore_linear
from ranef.likelihood.probing import LARGEST_ERROR
from ranef.runtime.memory import reuse_freed_memory

METHODS = ("REML", "ML", "ANOVA")
ROUGH_DEVIANCE, BEARABLE_TAIL = 1.0, 6_000
"""By default, a deviance with a larger standard error is worth a factor with up to that tail."""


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
    reuse_freed_memory()
    if isinstance(family, Cox):
        return Fitted(design, family, response, fit_cox(design, response, points, solver == EXACT))

    def by(way: str) -> Estimate:
        if family.linear:
            return fit_linear(design, response.values, method, way)
        return fit_generalized(design, family, response, points, way)

    try:
        estimate = by(solver)
    except Unsettled:
        if solver != AUTO:
            raise
        estimate = by(EXACT)
    if solver == AUTO and _is_rough(estimate) and tail_size(estimate.layout) <= BEARABLE_TAIL:
        estimate = by(EXACT)
    return Fitted(design, family, response, estimate)


def _is_rough(estimate: Estimate) -> bool:
    if (probing := estimate.optimum.probing) is None:
        return False
    return probing.error > LARGEST_ERROR or estimate.factor.logdet_error > ROUGH_DEVIANCE


def restore_model(design: Design, family: Family, method: str, optimum: Optimum) -> Fitted | None:
    response = family.response(design)
    if family.linear:
        estimate = restore_linear(design, response.values, method, optimum)
    elif isinstance(family, Cox):
        estimate = restore_cox(design, response, optimum)
    else:
        estimate = restore_generalized(design, family, response, optimum)
    return None if estimate is None else Fitted(design, family, response, estimate)
