"""The penalised system without a factor: conjugate gradients, and random probes (Hutchinson 1990).

A probe b has the covariance P of reduced.py. Its solve gives the part of the log-determinant that
P lacks, and two vectors l and r for which E[l r'] is M = inv(A + I). With D for the system's block
of each level, and F = I - inv(D) (A + I),

    M = inv(D) + F inv(D) + F M F'.

Only the last and smallest term is left to chance, as (F l) (F r)'. Its error vanishes with a
variance as fast as the entry itself does, so a gradient at zero stays sound. Probes tell little
about a factor of few levels, so such factors form a border that is solved for column by column.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ranef.algebra import sparse
from ranef.algebra.blas import N, T, product
from ranef.algebra.dense import cholesky, invert_lower
from ranef.algebra.layout import Layout, Pair
from ranef.algebra.levelwise import Tables
from ranef.algebra.reduced import Links, Reduced, flatten, in_lanes, roots_of
from ranef.runtime.arrays import Codes, Floats, Indices
from ranef.runtime.lanes import LANES
from ranef.runtime.threads import run_all, run_in_waves

FIRST_PROBES = 2 * LANES
SOLVED, PROBED = 1e-9, 1e-5
"""How far a residual must shrink."""
WIDEST_BORDER = 128


@dataclass(frozen=True, eq=False)
class Iterative:
    links: Links
    """Of all but the border's factors."""
    probes: int = FIRST_PROBES
    """A multiple of LANES."""
    seed: int = 0
    precision: ClassVar[float] = 1e-6
    """Gradients are smooth to about this share."""

    @classmethod
    def of(cls, layout: Layout) -> Self:
        """For two factors or more, in falling order of their numbers of levels."""
        wide = sum(layout.size - group.effects.start > WIDEST_BORDER for group in layout.groups)
        return cls(Links(layout, max(wide, 2)))


class _Sample(NamedTuple):
    """left right' + right left' is a share of M."""

    left: Floats
    right: Floats
    logs: Floats = np.empty(0)
    between: bool = False
    """Whether it counts only between factors."""


class _Border(NamedTuple):
    root: Floats
    """Shape (q, s). Its product with its transpose is what the border adds to M."""
    logdet: float
    traces: Floats
    """I - M, within the border."""


class _Estimates(NamedTuple):
    logs: Floats
    """Each probe's guess at what the log-determinant lacks."""
    inverse: Floats
    traces: Floats


class Probed:
    """The probes are fixed in the user's effects, so they do not turn or flip with Lambda."""

    def __init__(self, solver: Iterative, entries: Floats, root: Floats) -> None:
        self._solver, self._links, self._entries = solver, solver.links, entries
        self._turn = root / np.linalg.norm(root, axis=0)
        self._reduced = Reduced(solver.links, entries)
        self._border = self._find_border()
        self.positive = math.isfinite(self._reduced.logdet + self._border.logdet)

    @property
    def logdet(self) -> float:
        return self._reduced.logdet + self._border.logdet + float(self._estimates.logs.mean())

    @property
    def logdet_error(self) -> float:
        return float(self._estimates.logs.std(ddof=1)) / math.sqrt(self._solver.probes)

    def error_against(self, other: Probed) -> float:
        """That of the difference in `logdet`. Like systems share much of their error."""
        if (probes := self._solver.probes) != other._solver.probes:
            return math.hypot(self.logdet_error, other.logdet_error)
        return float((self._estimates.logs - other._estimates.logs).std(ddof=1)) / math.sqrt(probes)

    def solve(self, x: Floats) -> None:
        root = self._border.root
        bordering = product(root, N, product(root, T, x, N), N) if root.size else 0.0
        self._solve_within(x)
        x += bordering

    def solve_with_gram(self, x: Floats) -> Floats:
        right = x.copy()
        self.solve(x)
        gram = product(right, T, x, N)
        return (gram + gram.T) / 2

    def invert(self, tables: Tables, entries: Floats) -> tuple[Floats, Floats]:
        return self._estimates.inverse, self._estimates.traces

    def inverse_between(self, pair: Pair, first: Codes, second: Codes) -> Floats:
        places = pair.first.effects_of(first)[:, :, None], pair.second.effects_of(second).T
        rows, columns = (own.astype(np.uint32, "C") for own in np.broadcast_arrays(*places))
        return self._sampled(rows.ravel(), columns.ravel())[0].reshape(rows.shape)

    def _solve_within(self, x: Floats) -> None:
        """As if the border's effects were held at zero."""

        def solve_lanes(first: int) -> None:
            own = x[: self._links.size, first : first + LANES]
            own[:] = self._reduced.solve(in_lanes(own)[0], SOLVED)[:, : own.shape[1]]

        run_all(solve_lanes, range(0, x.shape[1], LANES))
        x[self._links.size :] = 0.0

    def _find_border(self) -> _Border:
        layout, size = self._links.layout, self._links.size
        count = layout.size - size
        columns = np.zeros((layout.size, count))
        if not count:
            return _Border(columns, 0.0, np.empty((0, 0)))
        for key in layout.pairs.keys() - self._links.pairs.keys():
            own, tables = layout.pairs[key].entries, layout.tables
            columns[tables.rows[own], tables.columns[own] - size] = self._entries[own]
        corner = np.triu(columns[size:])
        columns[size:] = corner + np.triu(corner, 1).T
        self._solve_within(solved := -columns)
        solved[size:] = identity = np.eye(count)
        left = product(columns, T, solved, N)
        unroot = invert_lower(cholesky(identity + (left + left.T) / 2)).copy("C")
        logdet = -2 * float(np.log(unroot.diagonal()).sum())
        return _Border(product(solved, N, unroot, T), logdet, unroot.T @ unroot @ left)

    @cached_property
    def _estimates(self) -> _Estimates:
        """The traces are those of I - M, whose error is far less than that of A M."""
        links, own, entries = self._links, self._reduced.own_inverse, self._entries
        layout, (_, pairs, rows, columns) = links.layout, links.layout.tables
        within = pairs[len(layout.groups) - 1, 3]
        inverse, logs = self._sampled(rows, columns, within)
        shrunk, border = -inverse[:within], slice(own.size, within)
        shrunk[border] = self._border.traces[
            rows[border] - links.size, columns[border] - links.size
        ]
        for (a, b), pair in links.pairs.items():
            left, right = (links.pairs[c, c].blocks(own) for c in (a, b))
            if a == b:
                through_head = _times(_times(left, self._reduced.absorbed[a]), left)
                pair.blocks(inverse)[:] += left + through_head
                pair.blocks(shrunk)[:] += _times(left, pair.blocks(entries)) - through_head
            else:
                sides = left, pair.first_levels, pair.blocks(entries), right, pair.second_levels
                sparse.subtract_sandwiches(*sides, pair.blocks(inverse))
        return _Estimates(logs, inverse, layout.level_sums(shrunk))

    def _sampled(self, rows: Indices, columns: Indices, within: int = 0) -> tuple[Floats, Floats]:
        """F M F' and the border's part at these places, and the probes' logarithms.

        The first places are `within` a level, where the head's own share is known, and left out.
        """
        out, logs = np.zeros(rows.size), []
        for left, right, own, between in self._samples():
            span = slice(within if between else 0, None)
            sides = self._with_border(left), self._with_border(right)
            sparse.add_outer(rows[span], columns[span], *sides, out[span])
            logs.append(own)
        return out, np.concatenate(logs)

    def _with_border(self, x: Floats) -> Floats:
        lacking = self._links.layout.size - len(x)
        return np.pad(x, [(0, lacking), (0, 0)]) if lacking else x

    def _samples(self) -> Iterator[_Sample]:
        coarse = list(map(self._conditional, in_lanes(self._reduced.coarse)))
        yield from (_Sample(own, own / 2) for own in coarse + in_lanes(self._border.root))
        turns = (self._turn[group.columns, group.columns] for group in self._links.groups)
        colour = flatten(
            [_turned_roots(*pair) for pair in zip(turns, self._reduced.blocks, strict=True)]
        )
        for own in run_in_waves(partial(self._probe, colour), range(self._solver.probes // LANES)):
            yield from own

    def _probe(self, colour: Floats, number: int) -> list[_Sample]:
        """M is inv(D) in the head, plus the lifted inverse of S."""
        reduced, random = self._reduced, np.random.default_rng([self._solver.seed, number])
        bits = np.unpackbits(np.frombuffer(random.bytes(self._links.size * LANES // 8), np.uint8))
        probe = reduced.times(colour, 2.0 * bits.reshape(-1, LANES) - 1)
        rest, share = probe[self._links.head :], 0.5 / self._solver.probes
        found = reduced.iterate(reduced.apart(rest), PROBED)
        left, right = (
            self._conditional(reduced.deflated(own)) for own in (found.x, reduced.downhill(rest))
        )
        samples = [_Sample(left, share * right, found.log_forms())]
        if self._links.in_rest:
            head = reduced.conditional(reduced.precondition(probe, slice(1)))
            samples.append(_Sample(head, share * head, between=True))
        return samples

    def _conditional(self, rest: Floats) -> Floats:
        """F times the lifted vector, whose head is its own conditional mean already."""
        x = self._reduced.lift(rest)
        x[self._links.head :] = self._reduced.conditional(x)[self._links.head :]
        return x


def _times(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.einsum("ajb,bjc->ajc", left, right))


def _turned_roots(turn: Floats, blocks: Floats) -> Floats:
    if len(turn) == 1:
        return roots_of(blocks)
    return turn.T @ roots_of(turn @ blocks @ turn.T)
