"""Find where the posterior lies, and its curvature there, so that warm-up has little to learn.

Newton steps in x, given theta, alternate with Newton steps in theta on the target at z = 0, which
is the Laplace approximation to theta's posterior. The priors keep that mode finite.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ranef.algebra.basis import triangular_factor
from ranef.algebra.dense import eigen, solve
from ranef.errors import DataError
from ranef.posterior.covariance import Covariances
from ranef.posterior.density import fill_others, log_density
from ranef.posterior.guides import exact_guide, find_knees, used_target
from ranef.posterior.model import Model
from ranef.posterior.structure import Structures
from ranef.posterior.target import Guide, Room, Target, log_posterior, placed
from ranef.runtime.arrays import Floats
from ranef.runtime.progress import Progress
from ranef.runtime.threads import interruptibly

MAX_STEPS = 60
SETTLED = 0.05
"""A rise in log density that is not worth another step."""
LONGEST_MOVE = 1.5
DIFFERENCE = 1e-4
MOST_STARTS = 6
NEGLIGIBLE, APART = 8.0, 3.0
"""A peak counts if its log mass is this near the greatest, and it is this many sds from others."""


class Peak(NamedTuple):
    position: Floats
    root: Floats
    """Its product with its transpose is about the covariance of the coefficients' z and theta."""
    log_mass: float


class Mode(NamedTuple):
    exact: Target
    used: Target
    peaks: list[Peak]
    """The greatest first."""

    @property
    def position(self) -> Floats:
        return self.peaks[0].position

    @property
    def root(self) -> Floats:
        return self.peaks[0].root


def find_mode(model: Model, structures: Structures, progress: Progress) -> Mode:
    """A stated prior can disagree with the data, and so make more peaks. Those are sought too."""
    unit, basis = model.specification.scales["mean"].unit, model.specification.products.group_basis
    even = solve(model.uncentre, basis)  # no origin matters to this covariance
    even = triangular_factor([even]).T if even.size else even
    even *= 0.3 * unit * np.sign(even.diagonal())
    modes = [_climb(model, structures, even, model.start, progress)]
    if model.specification.priors.stated:
        starts = other_starts(model, modes[0].exact.guide)
        modes += [_climb(model, structures, *start, progress) for start in starts]
    best, *others = sorted(
        modes, key=lambda mode: -np.nan_to_num(mode.peaks[0].log_mass, nan=-np.inf)
    )
    for other in others:
        if other.peaks[0].log_mass > best.peaks[0].log_mass - NEGLIGIBLE:
            peak = _in_coordinates_of(best.used, other, model.width, progress)
            if all(_distance(peak, own) > APART for own in best.peaks):
                best.peaks.append(peak)
    return best


def other_starts(model: Model, guide: Guide) -> Iterator[tuple[Floats, Floats]]:
    """Lambda and the other numbers, for each way to bridge the gap between priors and data.

    A group effect or the dispersion can be large enough to let the coefficients follow their
    priors.
    """
    unit = model.specification.scales["mean"].unit
    gap = float(
        np.linalg.norm(
            np.linalg.lstsq(guide.prior_precision, guide.prior_score[model.layout.size :])[0]
        )
    )
    small, wide = np.diag(model.typical_sds), max(gap / unit, 3.0)
    if model.covariances.shapes.size:
        yield small / 10, model.start
    for column in np.eye(len(small))[:MOST_STARTS]:
        yield small * (1 + column * wide / 0.3), model.start
    if name := model.specification.family.scale_name:
        first, _, count = model.density.spans[1]
        move = model.density.columns[first : first + count].mean(1) * math.log(wide)
        yield (
            small,
            model.start
            + np.pad(move if name == "sigma" else -2 * move, (0, model.start.size - count)),
        )


def _climb(
    model: Model, structures: Structures, root: Floats, numbers: Floats, progress: Progress
) -> Mode:
    size = structures.exact.layout.size
    typical = model.typical_sds
    covariances = model.covariances._replace(knees=typical)
    theta, x = np.r_[covariances.numbers_for(root), numbers], np.zeros(size)
    for _ in range(MAX_STEPS):
        exact, room = _settle(model, structures, covariances, theta, x, progress)
        covariances = covariances._replace(
            knees=find_knees(structures.exact.layout, exact.guide, typical)
        )
        theta[: covariances.size] = covariances.numbers_for(room.roots[0])
        exact = exact._replace(covariances=covariances)
        used = used_target(exact, structures, theta)
        room = Room.of(used)
        rise, peak = _newton_step(used, np.r_[np.zeros(size), theta], room, model.width, progress)
        theta, x = peak.position[size:].copy(), placed(used, peak.position[None], room)[0][0, :size]
        if rise < SETTLED:
            break
    return Mode(exact, used, [peak])


def _in_coordinates_of(target: Target, other: Mode, width: int, progress: Progress) -> Peak:
    position, room, size = other.position.copy(), Room.of(target), target.guide.score.size
    root = placed(other.used, position[None], room)[1][0]
    position[size:][: target.covariances.size] = target.covariances.numbers_for(root)
    for _ in range(MAX_STEPS):
        rise, peak = _newton_step(target, position, room, width, progress)
        if rise < SETTLED / 10:
            break
        position = peak.position
    return peak


def _distance(a: Peak, b: Peak) -> float:
    """In the sds of the narrower."""
    gap = (a.position - b.position)[a.position.size - len(a.root) :]
    return max(float(np.linalg.norm(np.linalg.solve(own.root, gap))) for own in (a, b))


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
                room.precision,
                x[:, None].copy(),
                numbers,
                room.scratch,
                room.pulls[0],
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


def _newton_step(
    target: Target, position: Floats, room: Room, width: int, progress: Progress
) -> tuple[float, Peak]:
    """In the coefficients' z and theta. Also returns the rise."""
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
        return 0.0, Peak(position, 0.1 * np.eye(slope.size), value)
    values, vectors = eigen(curvature)
    root = vectors / np.sqrt(np.maximum(np.abs(values), 0.05))
    step, log_mass = root @ (slope @ root), value + np.linalg.slogdet(root)[1]
    step /= max(np.abs(step[width:]).max(initial=0) / LONGEST_MOVE, 1)
    for _ in range(20):
        moved = np.r_[position[:first], position[first:] + step]
        if (rise := log_posterior(target, moved, room, gradient) - value) >= 0:
            return rise, Peak(moved, root, log_mass + rise)
        step /= 2
    return 0.0, Peak(position, root, log_mass)


def _no_start(model: Model) -> DataError:
    family = model.specification.family
    usual = "" if family.link.name == family.links[0] else f" Try the {family.links[0]} link."
    return DataError(
        f"No start was found at which every row is possible for the {family.name} family with the "
        f"{family.link.name} link. Check the priors' scales, the offset and the intercept.{usual}"
    )
