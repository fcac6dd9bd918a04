"""What a likelihood fit hands on to tables, tests and predictions, in the user's units."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ranef.algebra.basis import Basis
from ranef.algebra.layout import Layout
from ranef.algebra.pattern import Pattern
from ranef.runtime.arrays import Floats, Mask


class DegreesOfFreedom(Protocol):
    def __call__(
        self, variance: Floats, whitened: Floats, unseen: Floats | None = None
    ) -> Floats: ...


class Optimum(NamedTuple):
    """Enough to rebuild an estimate from its design, without a search.

    The group effects have covariance sigma^2 basis @ covariance @ basis'.
    """

    basis: Floats
    covariance: Floats
    converged: bool


@dataclass(frozen=True, eq=False)
class Estimate:
    """The joint distribution of the coefficients and the group effects, given the variances.

    With xi ~ Normal(0, I) and eta ~ Normal(0, M), where `factor` factorises inv(M):

        coefficients = beta + beta_root @ xi
        effects      = root @ (modes - coupling @ xi + eta), level by level
    """

    method: str
    loglik: float
    parameter_count: int
    sigma: float
    optimum: Optimum

    beta: Floats
    """One per fixed column; zero for an aliased one."""
    beta_root: Floats
    fixed_basis: Basis
    """Of the fixed columns alone."""
    df: DegreesOfFreedom

    layout: Layout
    root: Floats
    degenerate: Mask
    """Which columns of `root` are zero."""
    modes: Floats
    coupling: Floats
    pattern: Pattern
    factor: Floats
    inverse: Floats
    """M's entries in `layout`."""
    tangled: list[str]
    """The groupings whose variances the design cannot tell apart."""
