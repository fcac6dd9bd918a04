"""Choose the order of elimination: a sparse head, then a tail that LAPACK treats as dense."""

from typing import Any

import numpy as np

from ranef.algebra.layout import Layout
from ranef.runtime.arrays import Integers, Mask

SMALL_TAIL = 300
"""A tail with fewer effects is not worth ordering."""
DENSE_SHARE = 0.15
"""A level that meets more than this share of the others is cheaper in the dense tail."""
MAX_LINKS = 4e7


def elimination_order(layout: Layout) -> tuple[Integers, int]:
    """The effects in order of elimination, and how many of them form the head."""
    head = _nested_chain(layout)
    tail = [number for number in range(len(layout.groups)) if number not in head]
    head_size = sum(layout.groups[number].levels * layout.groups[number].width for number in head)
    tables = [
        layout.effects_of(group, layout.pairs[number, number].first_levels).T
        for number, group in enumerate(layout.groups)
    ]
    if layout.size - head_size <= SMALL_TAIL:
        pieces = [tables[number].ravel() for number in head + tail]
        return np.concatenate([np.empty(0, np.int64), *pieces]), head_size

    levels, head_levels = _minimum_degree(layout, head)
    starts = np.cumsum([0] + [len(table) for table in tables])
    rank, place = np.argsort(levels), np.empty(layout.size, np.int64)
    for table, start in zip(tables, starts, strict=False):
        place[table] = rank[start : start + len(table), None]
    return np.argsort(place, kind="stable"), int(np.count_nonzero(place < head_levels))


def _nested_chain(layout: Layout) -> list[int]:
    """The largest factor, and each factor that all before it are nested in.

    Eliminating these in turn never links two levels of one of them.
    """
    chain: list[int] = []
    sizes = [group.levels * group.width for group in layout.groups]
    for outer in sorted(range(len(sizes)), key=lambda number: -sizes[number]):
        cells = (layout.pairs[min(inner, outer), max(inner, outer)] for inner in chain)
        if all(
            pair.first_levels.size == layout.groups[inner].levels
            for inner, pair in zip(chain, cells, strict=True)
        ):
            chain.append(outer)
    return chain


def _minimum_degree(layout: Layout, chain: list[int]) -> tuple[Integers, int]:
    """Order all levels: the chain's, then rounds of multiple minimum degree (Liu 1985).

    Stops once what remains is small or dense. Returns the order and the number eliminated.
    """
    counts = [group.levels for group in layout.groups]
    factor = np.repeat(np.arange(len(counts)), counts)
    widths = np.repeat([group.width for group in layout.groups], counts)
    graph, remaining = _level_graph(layout), np.arange(factor.size)
    ties = np.random.default_rng(0).random(factor.size)
    waiting, eliminated = list(chain), []
    while widths[remaining].sum() > SMALL_TAIL:
        chosen = factor[remaining] == waiting.pop(0) if waiting else _sparsest(graph, ties)
        eliminated.append(remaining[chosen])
        remaining = remaining[~chosen]
        if not waiting and chosen.mean() < 0.005:
            break
        links = graph[chosen][:, ~chosen]
        if _fills_in(links):
            break
        graph = graph[~chosen][:, ~chosen] + links.T.tocsr() @ links
    for number in waiting:
        eliminated.append(remaining[factor[remaining] == number])
        remaining = remaining[factor[remaining] != number]
    return np.concatenate([*eliminated, remaining]), factor.size - remaining.size


def _level_graph(layout: Layout) -> Any:
    """Which levels share a row; each level is its own neighbour."""
    from scipy import sparse

    starts = np.cumsum([0] + [group.levels for group in layout.groups]).astype(np.int32)
    first = np.concatenate([starts[a] + pair.first_levels for (a, _), pair in layout.pairs.items()])
    second = np.concatenate([starts[b] + p.second_levels for (_, b), p in layout.pairs.items()])
    half = sparse.csr_array((np.ones(first.size, bool), (first, second)), shape=(starts[-1],) * 2)
    return half + half.T


def _sparsest(graph: Any, ties: Any) -> Mask:
    """Levels of low degree with no neighbour of lower degree. Twins tie, and go together."""
    degree = np.diff(graph.indptr)
    graph.sort_indices()
    priority = degree + (graph @ ties[: degree.size]) % 1
    lowest = np.minimum.reduceat(priority[graph.indices], graph.indptr[:-1]) == priority
    limit = min(max(2 * degree.min(), np.median(degree)), DENSE_SHARE * degree.size)
    return np.asarray(lowest & (degree <= limit))


def _fills_in(links: Any) -> bool:
    """Whether links' links is too dense to be worth forming, judged from a sample of its rows."""
    size = links.shape[1]
    sample = links[:, :: max(size // 32, 1)].T.tocsr() @ links
    degree = np.diff(sample.indptr)
    return not size or np.median(degree) > DENSE_SHARE * size or degree.mean() * size > MAX_LINKS
