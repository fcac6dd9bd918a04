"""What a model asks of the penalised system, and the choice between a factor and iteration."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from ranef.algebra import system
from ranef.algebra.iterative import Iterative, Probed
from ranef.algebra.layout import Layout, Pair
from ranef.algebra.levelwise import Tables, add_product_sums
from ranef.algebra.ordering import elimination_order
from ranef.algebra.pattern import Pattern, find_pattern
from ranef.runtime.arrays import EPSILON, Codes, Floats, Indices
from ranef.runtime.jit import kernel
from ranef.runtime.progress import Progress
from ranef.runtime.threads import interruptibly

AUTO, EXACT, ITERATIVE = SOLVERS = ("auto", "exact", "iterative")
CHEAP_TAIL = 2_500
"""A factor whose dense tail has fewer effects is always affordable."""
WORK_PER_ENTRY = 5_000
"""Iteration costs about as much, for each entry, as this many of the tail's products."""
SOLVE_NUMBERS = 2**22

Solver = Pattern | Iterative


class Factored(Protocol):
    """The system A + I for one A, whose inverse is M."""

    @property
    def positive(self) -> bool:
        """If it is not, nothing else here has a meaning. Iteration may find out later, by NaN."""

    @property
    def logdet(self) -> float: ...

    @property
    def logdet_error(self) -> float:
        """Its standard error, if it is an estimate."""

    def solve(self, x: Floats) -> None:
        """x <- M x, for x of shape (q, r)."""

    def solve_with_gram(self, x: Floats) -> Floats:
        """Likewise, and return x'M x."""

    def invert(self, tables: Tables, entries: Floats) -> tuple[Floats, Floats]:
        """From A's entries: M's in the same places, and the level sums of A M, which is I - M."""

    def inverse_between(self, pair: Pair, first: Codes, second: Codes) -> Floats:
        """M's blocks for levels that never met in the data."""


def choose_solver(layout: Layout, choice: str) -> Solver:
    if choice == ITERATIVE and len(layout.groups) > 1:
        return Iterative.of(layout)
    ordering = elimination_order(layout)
    if choice == AUTO and is_costly(layout, ordering):
        return Iterative.of(layout)
    return find_pattern(layout, ordering)


def is_costly(layout: Layout, ordering: tuple[Indices, int] | None = None) -> bool:
    """Whether iteration beats a factor. By the layout alone, so that every machine agrees."""
    tail = layout.size - (ordering or elimination_order(layout))[1]
    return tail > CHEAP_TAIL and tail**3 > WORK_PER_ENTRY * layout.entry_count


def factorise(solver: Solver, entries: Floats, root: Floats) -> Factored:
    """`entries` are those of A = root' Z'WZ root."""
    if isinstance(solver, Iterative):
        return Probed(solver, entries, root)
    values = np.zeros(solver.length)  # by numpy, because it asks the system for large pages
    logdet = interruptibly(values.size, system.factorise, solver, entries, 1.0, values)
    return Cholesky(solver, values, logdet)


def least_error(solver: Solver) -> float:
    """The relative error of a gradient, at best."""
    return solver.precision if isinstance(solver, Iterative) else EPSILON


def difference_error(a: Factored, b: Factored) -> float:
    """The standard error of the difference in their log-determinants."""
    if isinstance(a, Probed) and isinstance(b, Probed):
        return a.error_against(b)
    return a.logdet_error + b.logdet_error


class Cholesky(NamedTuple):
    pattern: Pattern
    values: Floats
    logdet: float
    logdet_error: float = 0.0

    @property
    def positive(self) -> bool:
        return not math.isnan(self.logdet)

    def solve(self, x: Floats) -> None:
        system.solve(self.pattern, self.values, x)

    def solve_with_gram(self, x: Floats) -> Floats:
        return interruptibly(x.size, system.solve_with_gram, self.pattern, self.values, x)

    def times_inverse(self, x: Floats) -> Floats:
        """M x. In this and `whitened`, x may leave out the rows of a border."""
        self.solve(out := self._padded(x))
        return out[: len(x)]

    def whitened(self, x: Floats) -> Floats:
        """Columns whose inner products are x'M x."""
        interruptibly(x.size, system.whiten, self.pattern, self.values, out := self._padded(x))
        return out

    def _padded(self, x: Floats) -> Floats:
        out = np.zeros((self.pattern.order.size, x.shape[1]))
        out[: len(x)] = x
        return out

    def invert(self, tables: Tables, entries: Floats) -> tuple[Floats, Floats]:
        room = np.zeros(self.values.size)
        arguments = tables, entries, self.pattern, self.values, room
        return interruptibly(room.size, invert_with_traces, *arguments)

    def inverse_between(self, pair: Pair, first: Codes, second: Codes) -> Floats:
        """From solves for M's columns."""
        size, (levels, place) = self.pattern.order.size, np.unique(second, return_inverse=True)
        if np.unique(first).size < levels.size:
            mirrored = pair._replace(first=pair.second, second=pair.first)
            return self.inverse_between(mirrored, second, first).T
        blocks = np.empty((pair.first.width, first.size, pair.second.width))
        batch = max(SOLVE_NUMBERS // (size * pair.second.width), 1)
        with Progress("Predicting") as progress:
            for start in range(0, levels.size, batch):
                progress.step()
                effects = pair.second.effects_of(levels[start : start + batch]).T.ravel()
                units = np.zeros((size, effects.size))
                units[effects, np.arange(effects.size)] = 1.0
                self.solve(units)
                columns = units.reshape(size, -1, pair.second.width)
                now = np.flatnonzero((place >= start) & (place < start + batch))
                blocks[:, now] = columns[pair.first.effects_of(first[now]), place[now] - start]
        return blocks


@kernel
def invert_with_traces(
    tables: Tables, entries: Floats, pattern: Pattern, factor: Floats, room: Floats
) -> tuple[Floats, Floats]:
    order = tables.groups[-1, 2] + tables.groups[-1, 3] if len(tables.groups) else 0
    inverse, traces = system.invert(pattern, factor, room), np.zeros((order, order))
    add_product_sums(tables, entries, inverse, traces)
    return inverse, traces
