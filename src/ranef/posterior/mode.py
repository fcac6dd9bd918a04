"""Find where the posterior lies, and its curvature there, so that warm-up has little to learn.

Newton steps in x, given theta, alternate with Newton steps in theta on the target at z = 0, which
is the Laplace approximation to theta's posterior. The priors keep that mode finite.
"""

import math
from typing import NamedTuple

import numpy as np

from ranef.algebra.dense import eigen
from ranef.errors import DataError
from ranef.posterior.covariance import Covariances
from ranef.posterior.density import fill_others, log_density
from ranef.posterior.guides import exact_guide, used_target
from ranef.posterior.model import Model
from ranef.posterior.structure import Structures
from ranef.posterior.target import Room, Target, log_posterior, placed
from ranef.runtime.arrays import Floats
from ranef.runtime.progress import Progress
from ranef.runtime.threads import interruptibly

MAX_STEPS = 60
SETTLED = 0.05
"""A rise in log density that is not worth another step."""
LONGEST_MOVE = 1.5
DIFFERENCE = 1e-4


class Mode(NamedTuple):
    exact: Target
    used: Target
    position: Floats
    root: Floats
    """Its product with its transpose is about the covariance of the coefficients' z and theta."""


def find_mode(model: Model, structures: Structures, progress: Progress) -> Mode:
    size, z = structures.exact.layout.size, model.density.incidence.z
    typical = 0.3 * model.specification.scales["mean"].unit / np.sqrt(np.square(z).mean(1))
    covariances = model.covariances._replace(knees=typical)
    theta, x = np.r_[covariances.numbers_for(typical), model.start], np.zeros(size)
    for _ in range(MAX_STEPS):
        exact, room = _settle(model, structures, covariances, theta, x, progress)
        covariances = covariances._replace(knees=_knees(exact, structures, typical))
        theta[: typical.size] = covariances.numbers_for(np.linalg.norm(room.roots[0], axis=1))[
            : typical.size
        ]
        exact = exact._replace(covariances=covariances)
        used = used_target(exact, structures, theta)
        position, room = np.r_[np.zeros(size), theta], Room.of(used)
        rise, root = _newton_step(used, position, room, model.width, progress)
        theta, x = position[size:].copy(), placed(used, position[None], room)[0][0, :size]
        if rise < SETTLED:
            break
    return Mode(exact, used, position, root)


def _settle(
    model: Model,
    structures: Structures,
    covariances: Covariances,
    theta: Floats,
    x: Floats,
    progress: Progress,
) -> tuple[Target, Room]:
    """The exact guide about the likeliest x."""
    size, numbers = x.size, theta[covariances.size :]
    others = np.empty(model.to_user.shape[1] - 1 - model.width)
    fill_others(model.density.anchor, numbers, others)
    position, room, best = np.r_[np.zeros(size), theta][None], None, -math.inf
    for _ in range(MAX_STEPS):
        progress.step()
        target = Target(
            model.density, covariances, exact_guide(model, structures.exact, np.r_[x, others][None])
        )
        room = room or Room.of(target)
        step = interruptibly(room.factor.size, placed, target, position, room)[0][0, :size] - x

        def value(x: Floats, room: Room = room) -> float:
            return log_density(
                model.density,
                room.roots[3],
                x[:, None].copy(),
                numbers,
                room.scratch,
                room.vectors[2],
                numbers.copy(),
            )

        if not math.isfinite(best := value(x) if best == -math.inf else best):
            raise _no_start(model)
        for _ in range(40):
            if (reached := value(x + step)) >= best:
                break
            step /= 2
        else:
            break
        x, rise, best = x + step, reached - best, reached
        if rise < 10 * SETTLED or model.specification.family.linear:
            break
    assert room is not None
    return target, room


def _knees(target: Target, structures: Structures, typical: Floats) -> Floats:
    layout, order = structures.exact.layout, typical.size
    information = layout.level_sums(target.guide.entries).diagonal() / layout.column_levels
    return np.asarray((information[:order] + (10 * typical) ** -2.0) ** -0.5)


def _newton_step(
    target: Target, position: Floats, room: Room, width: int, progress: Progress
) -> tuple[float, Floats]:
    """Move the coefficients' z and theta in place. Returns the rise, and the root for `Mode`."""
    first, gradient = target.guide.score.size - width, np.empty(position.size)
    value = log_posterior(target, position, room, gradient)
    slope, curvature = gradient[first:].copy(), np.eye(position.size - first)
    for j in range(width, slope.size):
        progress.step()
        moved = position.copy()
        moved[first + j] += DIFFERENCE
        log_posterior(target, moved, room, gradient)
        curvature[j] = curvature[:, j] = (slope - gradient[first:]) / DIFFERENCE
    if not (slope.size and np.isfinite(curvature).all()):
        return 0.0, 0.1 * np.eye(slope.size)
    values, vectors = eigen(curvature)
    root = vectors / np.sqrt(np.maximum(np.abs(values), 0.05))
    step = root @ (slope @ root)
    step /= max(np.abs(step[width:]).max(initial=0) / LONGEST_MOVE, 1)
    for _ in range(20):
        moved = np.r_[position[:first], position[first:] + step]
        if (rise := log_posterior(target, moved, room, gradient) - value) >= 0:
            position[:] = moved
            return rise, root
        step /= 2
    return 0.0, root


def _no_start(model: Model) -> DataError:
    family = model.specification.family
    usual = "" if family.link.name == family.links[0] else f" Try the {family.links[0]} link."
    return DataError(
        f"No start was found at which every row is possible for the {family.name} family with the "
        f"{family.link.name} link. Check the priors' scales, the offset and the intercept.{usual}"
    )
