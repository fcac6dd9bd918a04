"""What a search asks of a deviance, and the coordinates in which it works.

A point lists a point of the cone of covariance matrices, then any free parameters.
"""

from typing import NamedTuple, Protocol, Self

import numpy as np

from ranef.algebra.cone import Cone, kronecker
from ranef.algebra.dense import cholesky, invert_lower
from ranef.runtime.arrays import Floats


class Evaluation(Protocol):
    """A deviance at one point."""

    @property
    def point(self) -> Floats: ...

    @property
    def value(self) -> float: ...

    @property
    def gradient(self) -> Floats: ...

    @property
    def variances(self) -> Floats:
        """The covariance matrix's eigenvalues."""

    @property
    def noise(self) -> float:
        """The error in `value`."""

    @property
    def precision(self) -> float:
        """The relative rounding error in `gradient`."""

    @property
    def metric(self) -> Floats:
        """A matrix whose Kronecker square has about the Hessian's scale on the cone."""

    def curvature(self) -> Floats:
        """A cheap estimate of the Hessian, positive definite in the free parameters."""

    def moved(self, point: Floats, distance: float) -> Self | None:
        """The deviance about `distance` squared standard errors away, if it exists there.

        The shorter the move, the more exact the answer must be.
        """


class Chart(NamedTuple):
    """Coordinates in which a unit is about one standard error.

    The Hessian changes slowly in them, so it is carried from each point's chart to the next.
    """

    to_point: Floats
    from_point: Floats

    @classmethod
    def at(cls, cone: Cone, state: Evaluation, curvature: Floats | None = None) -> Chart:
        """`curvature` sets the axes of the free parameters. The state's own is the default."""
        root = cholesky(state.metric)  # in Fortran order, so its transpose suits a kernel
        up, axes = root.T, invert_lower(root).T
        to_point, from_point = kronecker(cone, axes, axes), kronecker(cone, up, up)
        if state.point.size == cone.size:
            return cls(to_point, from_point)
        own, free = slice(cone.size), slice(cone.size, None)
        root = cholesky((state.curvature() if curvature is None else curvature)[free, free])
        both = np.zeros((2, state.point.size, state.point.size))
        both[0, own, own], both[0, free, free] = to_point, invert_lower(root).T
        both[1, own, own], both[1, free, free] = from_point, root.T
        return cls(both[0], both[1])

    def pull(self, hessian: Floats) -> Floats:
        return np.asarray(self.to_point.T.dot(hessian).dot(self.to_point))
