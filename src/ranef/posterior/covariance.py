"""The group effects' covariance G = Lambda Lambda', as a function of free numbers.

The first K numbers give the sds, and the others are the inverse tanh of partial correlations, row
by row (Lewandowski, Kurowicka and Joe 2009).

A number x gives sd = knee ((1 + exp(x))^power - 1), where the knee is the sd that one level's rows
can just detect. So x is like log(sd) near zero and above the knee, and like the sd itself in
between, where a logarithm would make a long shelf and a steep wall.
"""

import math
from typing import NamedTuple

import numpy as np

from ranef.posterior.distributions import log_prior
from ranef.runtime.arrays import Floats, Integers
from ranef.runtime.jit import lean


class Covariances(NamedTuple):
    firsts: Integers
    """For each of the K columns, the first column of its block."""
    levels: Floats
    knees: Floats
    powers: Floats
    sd_priors: Floats
    """A `Prior.form` for each column."""
    shapes: Floats
    """For each partial correlation, the shape of its beta prior."""

    @property
    def size(self) -> int:
        return self.firsts.size + self.shapes.size

    def of_columns(self, columns: Integers) -> Covariances:
        """For whole blocks, in order."""
        owners = np.arange(self.firsts.size).repeat(np.arange(self.firsts.size) - self.firsts)
        by_column = (own[columns] for own in (self.levels, self.knees, self.powers, self.sd_priors))
        levels, knees, powers, priors = by_column
        shapes = self.shapes[np.isin(owners, columns)]
        return Covariances(
            columns.searchsorted(self.firsts[columns]), levels, knees, powers, priors, shapes
        )

    def numbers_for(self, root: Floats) -> Floats:
        """Those that give this lower triangular Lambda."""
        soft = np.log1p(np.linalg.norm(root, axis=1) / self.knees) / self.powers
        places = [(a, b) for a, first in enumerate(self.firsts) for b in range(first, a)]
        ratios = [root[a, b] / np.linalg.norm(root[a, b + 1 :]) for a, b in places]
        return np.append(soft + np.log(-np.expm1(-soft)), np.arcsinh(ratios))


@lean
def fill_roots(
    covariances: Covariances, numbers: Floats, roots: Floats, slopes: Floats, gradient: Floats
) -> float:
    """Write Lambda and its inverse to roots[0] and roots[1].

    Returns the numbers' log prior less log|Lambda| for each level, and writes its `gradient`.
    `slopes` gets what `add_root_gradient` needs: d log(sd) / dx, and each partial correlation.
    """
    firsts, levels, knees, powers, sd_priors, shapes = covariances
    total, at = 0.0, firsts.size
    for a in range(firsts.size):
        x, power = numbers[a], powers[a]
        small = math.exp(-abs(x))
        share = (1.0 if x > 0 else small) / (1 + small)
        rise = math.expm1(power * (max(x, 0.0) + math.log1p(small)))
        rest, slopes[a] = knees[a] * rise, power * share * (1 + 1 / rise)
        log_sd = math.log(rest)
        density, slope = log_prior(sd_priors, a, log_sd)
        total += density - levels[a] * log_sd + math.log(slopes[a])
        gradient[a] = (slope - levels[a] - 1) * slopes[a] + power * share + 1 - share
        for b in range(firsts[a], a):
            small = math.exp(-abs(numbers[at]))
            sech, weight = 2 * small / (1 + small * small), 2 * shapes[at - firsts.size] - levels[a]
            slopes[at] = math.copysign(1 - sech * small, numbers[at])
            roots[0, a, b], rest = rest * slopes[at], rest * sech
            total, gradient[at] = total + weight * math.log(sech), -weight * slopes[at]
            at += 1
        roots[0, a, a], roots[1, a, a] = rest, 1 / rest
        for b in range(firsts[a], a):
            inner = 0.0
            for c in range(b, a):
                inner += roots[0, a, c] * roots[1, c, b]
            roots[1, a, b] = -inner / rest
    return total


@lean
def add_root_gradient(
    firsts: Integers, roots: Floats, slopes: Floats, squares: Floats, gradient: Floats
) -> None:
    """Add the gradient of -tr(inv(G) squares) / 2. Its derivative in Lambda is U' U squares U'.

    U is inv(Lambda). `squares` is overwritten, and roots[2] is room.
    """
    root, unroot, room, count = roots[0], roots[1], roots[2], firsts.size
    for a in range(count):
        for b in range(firsts[a], count):
            room[a, b] = 0.0
            for c in range(firsts[a], a + 1):
                room[a, b] += unroot[a, c] * squares[c, b]
    for a in range(count):
        for b in range(firsts[a], a + 1):
            squares[a, b] = 0.0
            for c in range(firsts[a], b + 1):
                squares[a, b] += room[a, c] * unroot[b, c]
    at = slopes.size
    for a in range(count - 1, -1, -1):
        later = length = 0.0
        for b in range(a, firsts[a] - 1, -1):
            by_entry, c = 0.0, a
            while c < count and firsts[c] == firsts[a]:
                by_entry, c = by_entry + unroot[c, a] * squares[c, b], c + 1
            whole = length + root[a, b] * root[a, b]
            if b < a:
                at -= 1
                gradient[at] += by_entry * length / math.sqrt(whole) - slopes[at] * later
            later, length = later + by_entry * root[a, b], whole
        gradient[a] += slopes[a] * later
