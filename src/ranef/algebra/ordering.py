"""Choose the order of elimination: a sparse head, then a tail that LAPACK treats as dense."""

from typing import NamedTuple

import numpy as np

from ranef.algebra.layout import Layout
from ranef.runtime.arrays import Codes, Indices, Integers
from ranef.runtime.jit import helper, kernel

SMALL_TAIL = 300
"""A tail with fewer effects is not worth ordering."""
DENSE_SHARE = 0.25
"""A level that meets more than this share of the others is cheaper in the dense tail."""
WIDE_LEVEL = 16
"""A factor of one level with this many effects belongs in the tail."""
MAX_LINKS = 200_000_000


def elimination_order(layout: Layout) -> tuple[Indices, int]:
    """The effects in order of elimination, and how many of them form the head."""
    sizes = [group.levels * group.width for group in layout.groups]
    chain = _nested_chain(layout, sizes)
    factors = chain + [number for number in range(len(sizes)) if number not in chain]
    head_size = sum(sizes[number] for number in chain)
    if chain and layout.size - head_size > SMALL_TAIL:
        return _order_levels(layout, chain)
    order, start = np.empty(layout.size, np.uint32), 0
    for number in factors:
        effects = layout.groups[number].effects_of(layout.pairs[number, number].first_levels)
        order[start : start + effects.size], start = effects.T.ravel(), start + effects.size
    return order, head_size


def tail_size(layout: Layout) -> int:
    return layout.size - elimination_order(layout)[1]


def _nested_chain(layout: Layout, sizes: list[int]) -> list[int]:
    """The largest factor, and each factor that all before it are nested in or apart from.

    Eliminating these in turn never links two levels of one of them.
    """
    chain: list[int] = []
    for outer in sorted(range(len(sizes)), key=lambda number: -sizes[number]):
        if layout.groups[outer].levels == 1 and sizes[outer] >= WIDE_LEVEL:
            continue
        cells = (layout.pairs.get((min(inner, outer), max(inner, outer))) for inner in chain)
        if all(
            pair is None or pair.first_levels.size == layout.groups[inner].levels
            for inner, pair in zip(chain, cells, strict=True)
        ):
            chain.append(outer)
    return chain


class _Graph(NamedTuple):
    """Levels that share a row, as a quotient graph (George and Liu 1981).

    An eliminated level becomes an element: the list of the levels that it has linked.
    """

    starts: Integers
    adjacent: Codes
    element: Integers
    """-1 for a level still there. Else itself, or a later element that absorbed it."""
    member_starts: Integers
    member_stops: Integers
    members: Codes
    seen: Integers


def _order_levels(layout: Layout, chain: list[int]) -> tuple[Indices, int]:
    from scipy import sparse

    first = np.cumsum([0] + [group.levels for group in layout.groups], dtype=np.int32)
    size, between = int(first[-1]), [item for item in layout.pairs.items() if len(set(item[0])) > 1]
    rows = np.concatenate([first[a] + pair.first_levels for (a, _), pair in between])
    columns = np.concatenate([first[b] + pair.second_levels for (_, b), pair in between])
    half = sparse.csr_array((np.ones(rows.size, bool), (rows, columns)), shape=(size, size))
    both = half + half.T
    element, member_starts, member_stops, seen, rank = np.full((5, size), -1)
    members = np.empty(min(size**2, 8 * both.nnz + MAX_LINKS // 8), np.int32)
    starts, adjacent = both.indptr.astype(np.int64), both.indices.astype(np.int32)
    graph = _Graph(starts, adjacent, element, member_starts, member_stops, members, seen)

    forced = np.concatenate([np.arange(first[n], first[n + 1], dtype=np.int64) for n in chain])
    eliminated = _minimum_degree(graph, forced, np.zeros(size, np.int64), rank)
    rank[rank < 0] = np.arange(eliminated, size)
    by_factor = zip(np.split(rank, first[1:-1]), layout.groups, strict=True)
    place = np.concatenate([np.tile(own, group.width) for own, group in by_factor])
    return np.argsort(place, kind="stable").astype(np.uint32), int(np.sum(place < eliminated))


@kernel
def _minimum_degree(graph: _Graph, forced: Integers, at_least: Integers, rank: Integers) -> int:
    """Rank the `forced` levels, then sweep for levels of degree up to a growing limit.

    `at_least` bounds each degree from below, so that few need counting. Stops once the rest is
    dense, or the lists are full, and returns the number ranked.
    """
    size, done, used, stamp, limit = rank.size, 0, 0, 0, 0
    while limit <= DENSE_SHARE * (size - done) and used + size <= graph.members.size:
        sweeping, before = done > 0, done
        for turn in range(size if sweeping else forced.size):
            level, most = (turn, limit) if sweeping else (forced[turn], size)
            if rank[level] >= 0 or at_least[level] > most or used + size > graph.members.size:
                continue
            stamp += 1
            at_least[level] = degree = _list_neighbours(graph, level, stamp, used, 2 * most)
            if degree <= most:
                _eliminate(graph, level, used, degree, at_least)
                rank[level], done, used = done, done + 1, used + degree
        if 50 * (done - before) <= size - done or done == size:
            limit += limit // 8 + 1
    return done


@helper
def _list_neighbours(graph: _Graph, level: int, stamp: int, start: int, most: int) -> int:
    """Write a level's neighbours to members[start:] and count them, stopping beyond `most`."""
    count, graph.seen[level] = 0, stamp
    for link in range(graph.starts[level], graph.starts[level + 1]):
        other = _current(graph.element, int(graph.adjacent[link]))
        if graph.seen[other] == stamp:
            continue
        graph.seen[other] = stamp
        if graph.element[other] < 0:
            graph.members[start + count], count = other, count + 1
        for item in range(graph.member_starts[other], graph.member_stops[other]):
            member = graph.members[item]
            if graph.seen[member] != stamp:
                graph.seen[member], graph.members[start + count], count = stamp, member, count + 1
        if count > most:
            break
    return count


@helper
def _eliminate(graph: _Graph, level: int, start: int, degree: int, at_least: Integers) -> None:
    """Turn the level just listed into an element, which absorbs the elements that it met."""
    graph.element[level] = level
    graph.member_starts[level], graph.member_stops[level] = start, start + degree
    for link in range(graph.starts[level], graph.starts[level + 1]):
        other = _current(graph.element, int(graph.adjacent[link]))
        if graph.element[other] >= 0:
            graph.element[other] = level
    for item in range(start, start + degree):
        at_least[graph.members[item]] = max(at_least[graph.members[item]], degree) - 1


@helper
def _current(element: Integers, level: int) -> int:
    """The level itself, or the element that now stands for it. Halves the path on the way."""
    while element[level] >= 0 and element[level] != level:
        element[level] = element[element[level]]
        level = element[level]
    return level
