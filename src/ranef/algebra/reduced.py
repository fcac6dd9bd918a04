"""The penalised system with its largest factor eliminated, for conjugate gradients.

Call that factor's effects the head, and write A + I = [D, B; B', C]. What is left is the Schur
complement S = C - B' inv(D) B, which is never formed. The preconditioner P is S's block for each
level. S is nearly singular where all of a factor's levels move together, because the head can undo
that. Those directions W are solved exactly, and deflated (Nicolaides 1987).
"""

from functools import partial

import numpy as np

from ranef.algebra import sparse
from ranef.algebra.blas import N, T, product
from ranef.algebra.conjugate import Operator, Solution, conjugate_gradients
from ranef.algebra.dense import cholesky, invert_lower
from ranef.algebra.layout import Layout
from ranef.algebra.sparse import Sparse, add_product, add_transposed_product
from ranef.runtime.arrays import Floats
from ranef.runtime.lanes import LANES

Stacks = list[Floats]
"""A block-diagonal matrix: for each factor, an array of shape (levels, k, k)."""


class Links:
    """The pairs among a layout's first `count` factors, as sparse matrices."""

    def __init__(self, layout: Layout, count: int) -> None:
        self.layout, self.groups = layout, layout.groups[:count]
        self.head, self.size = self.groups[0].effects.stop, self.groups[-1].effects.stop
        self.pairs = {key: pair for key, pair in layout.pairs.items() if max(key) < count}
        matrices = {key: Sparse.of(layout, pair) for key, pair in self.pairs.items()}
        self.own = [own for (a, b), own in matrices.items() if a == b]
        self.with_head = [own for (a, b), own in matrices.items() if 0 == a < b]
        self.in_rest = [own for (a, b), own in matrices.items() if 0 < a < b]
        levels = [group.levels for group in self.groups[1:] for _ in range(group.width)]
        self.together = np.eye(len(levels)).repeat(levels, 0)
        """W: for each column beyond the head, ones for all its levels."""


class Reduced:
    """Vectors have LANES columns. Those named `rest` have no rows for the head."""

    def __init__(self, links: Links, entries: Floats) -> None:
        self._links, self._entries, self._head = links, entries, links.head
        layout = links.layout
        own = [
            layout.pairs[a, a].blocks(entries) + np.eye(group.width)[:, None]
            for a, group in enumerate(links.groups)
        ]
        self.own_inverse = flatten([_inverted(blocks.swapaxes(0, 1)) for blocks in own])
        """Of the system's block for each level."""
        middle = layout.pairs[0, 0].blocks(self.own_inverse)
        absorbed = [np.zeros(blocks.shape) for blocks in own]
        for b in range(1, len(own)):
            _, _, first, second, _ = pair = layout.pairs[0, b]
            sparse.add_absorbed(middle, first, pair.blocks(entries), second, absorbed[b])
        self.absorbed = absorbed
        """Each factor's blocks of B' inv(D) B."""
        self.blocks = [(a - b).swapaxes(0, 1) for a, b in zip(own, absorbed, strict=True)]
        """Those of D, and then those of P."""
        self._inverse = flatten([middle.swapaxes(0, 1), *map(_inverted, self.blocks[1:])])
        self.coarse, self._s_coarse, with_s = _scaled(links.together, self.multiply)
        """W, scaled so that W'S W = I; and S times that."""
        by_p = partial(self._by_level, flatten(self.blocks))
        self._plain, self._p_plain, with_p = _scaled(links.together, by_p)
        self.logdet = sum(map(_logdet, self.blocks)) + with_s - with_p
        """All of log|A + I| but that of the deflated and preconditioned S. NaN if not positive."""

    def solve(self, right: Floats, tolerance: float) -> Floats:
        head, pushed = self.precondition(right, slice(1)), np.zeros_like(right)
        for matrix in self._links.with_head:
            add_transposed_product(matrix, self._entries, head, pushed)
        rest = right[self._head :] - pushed[self._head :]
        along = product(self.coarse, T, rest, N)
        found = self.iterate(self.apart(rest - product(self._s_coarse, N, along, N)), tolerance)
        # The last term gives full precision to effects of no variance, which the norm cannot see.
        rest = self.deflated(found.x) + product(self.coarse, N, along, N)
        return head + self.lift(rest + self._by_level(self._inverse, found.residual))

    def iterate(self, rest: Floats, tolerance: float) -> Solution:
        """With the deflated S, for a right side that is `apart`."""

        def multiply(x: Floats) -> Floats:
            return self.multiply(x) - _through(self._s_coarse, self._s_coarse, x)

        return conjugate_gradients(multiply, self.downhill, rest, tolerance)

    def apart(self, rest: Floats) -> Floats:
        """A right side, less its part along P W."""
        return rest - _through(self._p_plain, self._plain, rest)

    def downhill(self, rest: Floats) -> Floats:
        """inv(P) times the part of a right side that is `apart`."""
        return self._by_level(self._inverse, self.apart(rest))

    def deflated(self, rest: Floats) -> Floats:
        """A solution, less its part along W."""
        return rest - _through(self.coarse, self._s_coarse, rest)

    def multiply(self, rest: Floats) -> Floats:
        """S rest."""
        x = self.lift(rest)
        out = self._across(x)
        for matrix in self._links.own[1:]:
            add_product(matrix, self._entries, x, out)
        return out[self._head :] + rest

    def lift(self, rest: Floats) -> Floats:
        """With the head that goes with it: -inv(D) B rest."""
        x, pulled = np.zeros((2, self._links.size, LANES))
        np.negative(rest, x[self._head :])
        for matrix in self._links.with_head:
            add_product(matrix, self._entries, x, pulled)
        add_product(self._links.own[0], self._inverse, pulled, x)
        x[self._head :] = rest
        return np.asarray(x)

    def conditional(self, x: Floats) -> Floats:
        """The rest's rows of F x: each level's mean given all others. The head's become zero."""
        return self.times(self.own_inverse, -self._across(x), slice(1, None))

    def precondition(self, x: Floats, factors: slice) -> Floats:
        return self.times(self._inverse, x, factors)

    def times(self, blocks: Floats, x: Floats, factors: slice = slice(None)) -> Floats:
        """By a flat block-diagonal matrix. The rows of other factors become zero."""
        out = np.zeros_like(x)
        for matrix in self._links.own[factors]:
            add_product(matrix, blocks, x, out)
        return out

    def _by_level(self, blocks: Floats, rest: Floats) -> Floats:
        x = np.empty((self._links.size, LANES))
        x[self._head :] = rest
        return self.times(blocks, x, slice(1, None))[self._head :]

    def _across(self, x: Floats) -> Floats:
        """The rest's rows of A x, but for each factor's own blocks."""
        out = np.zeros_like(x)
        for matrix in self._links.with_head + self._links.in_rest:
            add_transposed_product(matrix, self._entries, x, out)
        for matrix in self._links.in_rest:
            add_product(matrix, self._entries, x, out)
        return out


def _scaled(w: Floats, multiply: Operator) -> tuple[Floats, Floats, float]:
    """For a matrix K: W scaled so that W'K W = I, K times that, and log|W'K W| before scaling."""
    image = np.hstack([multiply(own) for own in in_lanes(w)])[:, : w.shape[1]].copy()
    unroot = invert_lower(cholesky(product(w, T, image, N))).copy("C")
    logdet = -2 * float(np.log(unroot.diagonal()).sum())
    return product(w, N, unroot, T), product(image, N, unroot, T), logdet


def in_lanes(columns: Floats) -> list[Floats]:
    """In sets of LANES columns, the last filled up with zeros."""
    sets = (columns[:, first : first + LANES] for first in range(0, columns.shape[1], LANES))
    return [np.ascontiguousarray(np.pad(own, [(0, 0), (0, LANES - own.shape[1])])) for own in sets]


def flatten(stacks: Stacks) -> Floats:
    """As a layout's first entries."""
    return np.concatenate([own.swapaxes(0, 1).ravel() for own in stacks])


def roots_of(stack: Floats) -> Floats:
    """Cholesky factors, all NaN unless every matrix is positive definite."""
    if stack.shape[1] == 1:
        return np.sqrt(np.where(stack > 0, stack, np.nan))
    try:
        return np.asarray(np.linalg.cholesky(stack), float)
    except np.linalg.LinAlgError:
        return np.full(stack.shape, np.nan)


def _inverted(stack: Floats) -> Floats:
    return 1 / stack if stack.shape[1] == 1 else np.asarray(np.linalg.inv(stack), float)


def _logdet(stack: Floats) -> float:
    return 2 * float(np.log(roots_of(stack).diagonal(0, 1, 2)).sum())


def _through(left: Floats, right: Floats, x: Floats) -> Floats:
    return product(left, N, product(right, T, x, N), N)
