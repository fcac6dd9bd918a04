"""Count concordant pairs in n log n steps, with a tree of partial sums (Fenwick 1994)."""

import numpy as np

from ranef.algebra.risksets import Timeline
from ranef.runtime.arrays import Floats, Integers, Mask
from ranef.runtime.jit import helper, kernel


@kernel
def count_pairs(
    timeline: Timeline, events: Mask, ranks: Integers, weights: Floats
) -> tuple[float, float]:
    """The weight of the pairs whose earlier event has the higher rank, and of all pairs.

    Equal ranks count half. Two events in one slot make no pair. Going back in time, the tree holds
    the rows at risk.
    """
    rows, (items, bounds) = ranks.size, timeline
    tree, agreeing, pairs = np.zeros(rows + 1), 0.0, 0.0
    for slot in range(bounds.size - 2, -1, -1):
        own = items[bounds[slot] : bounds[slot + 1]]
        for item in own:
            if item >= rows:
                _add(tree, ranks[item - rows], -weights[item - rows])
            elif not events[item]:
                _add(tree, ranks[item], weights[item])
        for item in own:
            if item < rows and events[item]:
                twice = _below(tree, ranks[item]) + _below(tree, ranks[item] + 1)
                agreeing += weights[item] * twice / 2
                pairs += weights[item] * _below(tree, rows)
        for item in own:
            if item < rows and events[item]:
                _add(tree, ranks[item], weights[item])
    return agreeing, pairs


@helper
def _add(tree: Floats, rank: int, weight: float) -> None:
    node = rank + 1
    while node < tree.size:
        tree[node] += weight
        node += node & -node


@helper
def _below(tree: Floats, rank: int) -> float:
    total = 0.0
    while rank:
        total += tree[rank]
        rank &= rank - 1
    return total
