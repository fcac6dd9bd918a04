"""What a likelihood fit hands on to tables, tests and predictions, in the user's units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ranef.algebra.basis import Basis
from ranef.algebra.layout import Group, Layout
from ranef.algebra.series import Correlation
from ranef.algebra.solver import AUTO, EXACT, Factored
from ranef.design.design import Design
from ranef.families.family import Family, Response
from ranef.families.names import level_columns
from ranef.likelihood.linear.satterthwaite import Satterthwaite
from ranef.likelihood.probing import Probing
from ranef.runtime.arrays import Floats, Integers, Mask

FEW_GROUPS = 20


class Optimum(NamedTuple):
    """Enough to rebuild an estimate from its design, without a search.

    The group effects have covariance basis @ covariance @ basis', times sigma^2 in a linear model.
    """

    basis: Floats
    covariance: Floats
    converged: bool
    coefficients: Floats = np.empty(0)
    """Those that the search moved, one predictor after another, and then R's point."""
    errors: Floats = np.empty((0, 0))
    """Outside linear models: E, such that E E' is the covariance of the estimates of
    `covariance`, row by row, and of `coefficients`."""
    group_part: Floats = np.empty(0)
    """Outside linear models: what the group effects add to each row's eta."""
    quadrature: int = 1
    shift: float = 0.0
    """By how many standard errors Laplace was found to be off, if that was checked."""
    probing: Probing | None = None
    """None if the system was solved exactly."""
    intervals: tuple[int, ...] = ()
    """In a large Cox model, the first slot of each interval of time."""


class Coefficients(NamedTuple):
    """Those of one predictor: values + root @ xi, with the xi of `Estimate`."""

    values: Floats
    """One per column; zero for an aliased one."""
    root: Floats
    basis: Basis
    runaway: Floats
    """As columns, the directions in which the likelihood rises for ever."""

    @property
    def infinite(self) -> Mask:
        return np.asarray(np.any(self.runaway != 0, axis=1))


@dataclass(frozen=True, eq=False)
class Estimate:
    """The joint distribution of the coefficients and the group effects.

    With xi ~ Normal(0, I) and eta ~ Normal(0, M), where `factor` factorises inv(M):

        coefficients = beta + beta_root @ xi
        effects      = root @ (modes - coupling @ xi + eta), level by level
    """

    method: str
    loglik: float
    parameter_count: int
    scale: float | None
    """sigma or shape, at the dispersion's baseline."""
    optimum: Optimum

    coefficients: dict[str, Coefficients]
    """Under "mean", and any of "dispersion", "zero_inflation" and "thresholds". In a linear model
    the dispersion's root has further columns, for errors that are independent of xi."""
    df: Satterthwaite | None
    """None where tests are z tests."""

    layout: Layout
    root: Floats
    covariance_slopes: Floats | None
    """Outside linear models, how root @ root' changes with each xi."""
    degenerate: Mask
    """Which columns of `root` are zero."""
    modes: Floats
    coupling: Floats
    factor: Factored
    inverse: Floats
    """M's entries in `layout`."""
    tangled: list[str]
    """The groupings whose variances the design cannot tell apart."""
    correlation: Correlation | None = None
    """The residuals' R."""
    by_moments: Floats | None = None
    """The ANOVA method's variances, before any negative one was set to zero."""
    few_information: Floats | None = None
    """Outside linear models, I - M among `few_effects`. It keeps its digits at a zero variance."""

    @property
    def refit_solver(self) -> str:
        """Refits are no less exact than this fit."""
        return AUTO if self.optimum.probing or self.optimum.intervals else EXACT

    @property
    def beta(self) -> Floats:
        return self.coefficients["mean"].values

    @property
    def beta_root(self) -> Floats:
        return self.coefficients["mean"].root

    @property
    def fixed_basis(self) -> Basis:
        return self.coefficients["mean"].basis


class Fitted(NamedTuple):
    design: Design
    family: Family
    response: Response
    estimate: Estimate


def few_factors(layout: Layout) -> dict[int, Group]:
    """By their numbers, those whose variances are too uncertain for z tests."""
    return {number: own for number, own in enumerate(layout.groups) if own.levels < FEW_GROUPS}


def few_effects(layout: Layout) -> Integers:
    places = np.arange(layout.size)
    return np.concatenate([places[:0], *(places[g.effects] for g in few_factors(layout).values())])


def covariance_in(basis: Floats, optimum: Optimum) -> Floats:
    """A saved covariance matrix in this basis."""
    # Exactly the identity when the basis comes out as it did before.
    change = np.eye(len(basis)) + np.linalg.solve(basis, optimum.basis - basis)
    return np.asarray(change @ optimum.covariance @ change.T)


def baseline_columns(design: Design) -> slice:
    """The dispersion's coefficient, if any, where covariates are zero and factors at baseline."""
    levels = level_columns(design.sides.get("dispersion"))[:1]
    return slice(levels.start, levels.stop)


def baseline_scale(design: Design, dispersion: Floats) -> float:
    """sigma or shape there."""
    with np.errstate(over="ignore"):
        return float(np.exp(dispersion[baseline_columns(design)].sum()))


def user_directions(to_user: Floats, directions: Floats) -> Floats:
    """Directions of length 1 in the user's coefficients, with zeros for those they leave alone."""
    out = np.asarray(to_user.dot(directions))
    if out.size:
        out[np.abs(out) < 1e-6 * np.linalg.norm(to_user, axis=1)[:, None]] = 0.0
    return out
