"""The log posterior in coordinates that make it nearly standard normal, with its gradient.

Let x hold the group effects and the mean's coefficients, and theta all else. A `Guide` is a
Gaussian stand-in for the likelihood, exp(kappa (s'x - x'A x / 2)). With the prior it gives x the
precision Q(theta) = L L' and the mean inv(Q) t. A position is (z, theta), where

    x = inv(L') (inv(L) t + z).

So a group with few rows is non-centred, one with many is centred, and each changes over as the sds
do. The guide only chooses coordinates: the density is the exact one, times the Jacobian 1 / |L|.
docs/methods.md derives the gradient.

Many coefficients would make L dear. They are then held out of it: a fixed matrix whitens them, and
the formula above gives the effects, with what the coefficients explain taken from t.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ranef.algebra import system
from ranef.algebra.blas import dot
from ranef.algebra.pattern import Pattern
from ranef.posterior.covariance import Covariances, add_root_gradient, fill_roots
from ranef.posterior.density import Density, Scratch, fill_others, log_density
from ranef.runtime.arrays import Floats, Integers
from ranef.runtime.jit import lean, lean_kernel


class Guide(NamedTuple):
    """In a layout whose last factor has one level, whose effects are the mean's coefficients."""

    groups: Integers
    """As `Tables.groups`."""
    pattern: Pattern
    entries: Floats
    """Of A."""
    score: Floats
    """s."""
    prior_precision: Floats
    prior_score: Floats
    """Those of a normal stand-in for the coefficients' prior."""
    tilt: Floats
    """log(kappa) is tilt @ (1, the other predictors' numbers): it follows the dispersion."""
    within: int
    """How many of the entries lie within a factor. Each of the others stands for two."""
    held: Floats = np.empty((0, 0))
    """For coefficients that are held out, shape (p, q + p): their rows of A beside the effects,
    and then R, where they are R z plus their part of `score`. The layout then lacks them."""


class Target(NamedTuple):
    density: Density
    covariances: Covariances
    guide: Guide


class Room(NamedTuple):
    """What one thread's evaluations write to."""

    scratch: Scratch
    roots: Floats
    """Lambda, its inverse, and room."""
    precision: Floats
    """inv(G)."""
    squares: Floats
    slopes: Floats
    """For `fill_roots`, and room for a gradient that is not wanted."""
    entries: Floats
    """Of Q, and later of the derivative in Q."""
    factor: Floats
    adjoint: Floats
    whitened: Floats
    """inv(L) t. This and x have shape (q + p, 1)."""
    x: Floats
    pulls: Floats
    """The derivatives in z and in t."""
    pairs: Floats
    """The two sides of the derivative in L."""
    explained: Floats
    """What held coefficients take from s."""

    @classmethod
    def of(cls, target: Target) -> Self:
        density, covariances, guide = target
        order, size = covariances.firsts.size, guide.score.size
        return cls(
            Scratch.of(density),
            roots=np.zeros((3, order, order)),
            precision=np.zeros((order, order)),
            squares=np.zeros((order, order)),
            slopes=np.zeros((2, covariances.size)),
            entries=np.empty(guide.entries.size),
            factor=np.empty(guide.pattern.length),
            adjoint=np.zeros(guide.pattern.length),
            whitened=np.zeros((size, 1)),
            x=np.zeros((size, 1)),
            pulls=np.zeros((2, size, 1)),
            pairs=np.zeros((2, size, 2)),
            explained=np.zeros(size),
        )


@lean
def _hold(guide: Guide, z: Floats, room: Room) -> None:
    """Before `condition`, write any coefficients that are held out, and what they explain."""
    first = guide.score.size - len(guide.held)
    for j in range(len(guide.held)):
        value = guide.score[first + j] + dot(guide.held[j, first:], z[first:])
        room.x[first + j, 0] = value
        for effect in range(first):
            room.explained[effect] = (j > 0) * room.explained[effect] + value * guide.held[
                j, effect
            ]


@lean
def _chain_held(guide: Guide, kappa: float, by_x: Floats, by_t: Floats, gradient: Floats) -> None:
    """The chain rule for `_hold`."""
    first, size = guide.score.size - len(guide.held), guide.score.size
    for j in range(first, size):
        gradient[j] = 0.0
    for j in range(len(guide.held)):
        pull = by_x[first + j, 0]
        for effect in range(first):
            pull -= kappa * guide.held[j, effect] * by_t[effect, 0]
        for k in range(first, size):
            gradient[k] += pull * guide.held[j, k]


@lean
def condition(target: Target, theta: Floats, room: Room, by_theta: Floats) -> tuple[float, float]:
    """Find L and inv(L) t. Returns the terms of the log density in theta alone, and kappa."""
    guide, covariances, roots, entries = target.guide, target.covariances, room.roots, room.entries
    total = fill_roots(covariances, theta, roots, room.slopes[0], by_theta)
    log_kappa = guide.tilt[0]
    for j in range(1, guide.tilt.size):
        log_kappa += guide.tilt[j] * theta[room.slopes.shape[1] + j - 1]
    kappa, start = math.exp(log_kappa), 0
    for entry in range(entries.size):
        entries[entry] = kappa * guide.entries[entry]
    for factor in range(len(guide.groups)):
        levels = guide.groups[factor, 1]
        column = guide.groups[factor, 2]
        width = guide.groups[factor, 3]
        for a in range(width):
            for b in range(width):
                if column < roots.shape[1]:
                    precision = 0.0
                    for c in range(column + max(a, b), column + width):
                        precision += roots[1, c, column + a] * roots[1, c, column + b]
                    room.precision[column + a, column + b] = precision
                else:
                    precision = guide.prior_precision[a, b]
                for level in range(levels):
                    entries[np.uint64(start + (a * levels + level) * width + b)] += precision
        start += levels * width * width
    for place in range(room.factor.size):
        room.factor[place] = 0.0
    total -= system.factorise(guide.pattern, entries, 0.0, room.factor) / 2
    for effect in range(guide.pattern.order.size):
        score = guide.score[effect] - room.explained[effect]
        room.whitened[effect, 0] = kappa * score + guide.prior_score[effect]
    system.solve_forward(guide.pattern, room.factor, room.whitened)
    return total, kappa


@lean
def place(guide: Guide, z: Floats, room: Room) -> None:
    """After `condition`, write the x that z stands for."""
    for effect in range(guide.pattern.order.size):
        room.x[effect, 0] = room.whitened[effect, 0] + z[effect]
    system.solve_backward(guide.pattern, room.factor, room.x)


@lean_kernel
def log_posterior(target: Target, position: Floats, room: Room, gradient: Floats) -> float:
    """Less a constant. Also writes the gradient."""
    guide, size, count = target.guide, target.guide.score.size, room.slopes.shape[1]
    theta, by_theta = position[size:], gradient[size:]
    _hold(guide, position, room)
    total, kappa = condition(target, theta, room, by_theta)
    x, by_z, by_t = room.x, room.pulls[0], room.pulls[1]
    place(guide, position, room)
    total += log_density(
        target.density, room.precision, x, theta[count:], room.scratch, by_z, by_theta[count:]
    )
    system.solve_forward(guide.pattern, room.factor, by_z)
    for effect in range(size):
        gradient[effect] = by_t[effect, 0] = by_z[effect, 0]
    system.solve_backward(guide.pattern, room.factor, by_t)
    _chain_held(guide, kappa, by_z, by_t, gradient)
    left, right, by_kappa = room.pairs[0], room.pairs[1], 0.0
    for effect in range(guide.pattern.order.size):
        left[effect, 0], left[effect, 1] = x[effect, 0], by_t[effect, 0]
        right[effect, 0], right[effect, 1] = by_z[effect, 0], room.whitened[effect, 0]
        by_kappa += by_t[effect, 0] * (guide.score[effect] - room.explained[effect])
    by_system = room.entries
    system.pull_back(guide.pattern, room.factor, left, right, room.adjoint, by_system)
    if guide.tilt.size > 1:
        for entry in range(by_system.size):
            by_kappa -= (
                by_system[entry] * guide.entries[entry] * (0.5 if entry < guide.within else 1)
            )
        for j in range(1, guide.tilt.size):
            by_theta[count + j - 1] += kappa * by_kappa * guide.tilt[j]
    _level_squares(guide.groups, x, by_system, room.squares)
    add_root_gradient(target.covariances.firsts, room.roots, room.slopes[0], room.squares, by_theta)
    return total


@lean
def _level_squares(groups: Integers, x: Floats, entries: Floats, out: Floats) -> None:
    """The sum over levels of their effects' outer product and their diagonal block of entries."""
    start = 0
    for factor in range(len(groups)):
        first, levels = groups[factor, 0], groups[factor, 1]
        column, width = groups[factor, 2], groups[factor, 3]
        for a in range(width if column < len(out) else 0):
            for b in range(a + 1):
                total = 0.0
                for level in range(levels):
                    total += entries[np.uint64(start + (a * levels + level) * width + b)]
                    left, right = first + a * levels + level, first + b * levels + level
                    total += x[np.uint64(left), 0] * x[np.uint64(right), 0]
                out[column + a, column + b] = out[column + b, column + a] = total
        start += levels * width * width


@lean_kernel
def locate(target: Target, positions: Floats, room: Room, free: Floats, roots: Floats) -> None:
    """For each row of `positions`, write x followed by the other free coefficients, and Lambda."""
    size, unused = target.guide.score.size, room.slopes[1]
    for draw in range(len(positions)):
        _hold(target.guide, positions[draw], room)
        condition(target, positions[draw, size:], room, unused)
        place(target.guide, positions[draw], room)
        for effect in range(size):
            free[draw, effect] = room.x[effect, 0]
        fill_others(target.density.anchor, positions[draw, size + unused.size :], free[draw, size:])
        for a in range(roots.shape[1]):
            for b in range(roots.shape[1]):
                roots[draw, a, b] = room.roots[0, a, b]


def placed(target: Target, positions: Floats, room: Room) -> tuple[Floats, Floats]:
    """What `locate` writes."""
    count, order = len(positions), target.covariances.firsts.size
    free = np.empty((count, target.density.incidence.size + target.density.to_priors.shape[1] - 1))
    roots = np.empty((count, order, order))
    locate(target, positions, room, free, roots)
    return free, roots
