"""Count concordant pairs in n log n steps, with a tree of partial sums (Fenwick 1994)."""

import numpy as np

from ranef.algebra.risksets import Timeline
from ranef.runtime.arrays import Floats, Integers, Mask
from ranef.runtime.jit import kernel, lean


@kernel
def count_pairs(
    timeline: Timeline, events: Mask, ranks: Integers, weights: Floats
) -> tuple[float, float]:
    """The weight of the pairs whose earlier event has the higher rank, and of all pairs.

    Equal ranks count half. Two events in one slot make no pair. Going back in time, the tree holds
    the rows at risk. `leaves` has their weight at each single rank.
    """
    rows, (items, bounds) = ranks.size, timeline
    tree, leaves = np.zeros(rows + 1), np.zeros(rows)
    agreeing = pairs = at_risk = 0.0
    for slot in range(bounds.size - 2, 0, -1):  # the first has no events
        own = items[bounds[slot] : bounds[slot + 1]]
        for item in own:
            if item >= rows:
                at_risk += _add(tree, leaves, ranks[item - rows], -weights[item - rows])
            elif not events[item]:
                at_risk += _add(tree, leaves, ranks[item], weights[item])
        for item in own:
            if item < rows and events[item]:
                agreeing += weights[item] * (_below(tree, ranks[item]) + leaves[ranks[item]] / 2)
                pairs += weights[item] * at_risk
        for item in own:
            if item < rows and events[item]:
                at_risk += _add(tree, leaves, ranks[item], weights[item])
    return agreeing, pairs


@lean
def _add(tree: Floats, leaves: Floats, rank: int, weight: float) -> float:
    leaves[rank] += weight
    node = rank + 1
    while node < tree.size:
        tree[node] += weight
        node += node & -node
    return weight


@lean
def _below(tree: Floats, rank: int) -> float:
    total = 0.0
    while rank:
        total += tree[rank]
        rank &= rank - 1
    return total
