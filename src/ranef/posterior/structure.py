"""Where the sampler's Gaussian system has entries, and what it costs."""

from collections.abc import Collection, Iterator
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from ranef.algebra.layout import Layout, bordered
from ranef.algebra.pattern import Pattern, find_pattern
from ranef.likelihood.products import Products
from ranef.posterior.model import Model

WORTH_EXACT = 2.5
"""How many times slower a gradient may be for keeping the links between crossed factors."""
WORTH_WHOLE = 1.3
"""And for keeping the coefficients in the factor."""
MANY_COLUMNS = MANY_LEVELS = 20


class Structure(NamedTuple):
    """The model's layout, with the mean's coefficients as the one level of a last factor."""

    layout: Layout
    pattern: Pattern

    @classmethod
    def of(cls, own: Layout, links: Collection[tuple[int, int]], width: int) -> Self:
        layout = bordered(own, links, width)
        return cls(layout, find_pattern(layout))

    @property
    def cost(self) -> float:
        """About the nanoseconds of a factorisation. A count, so that choices do not vary by run."""
        pattern = self.pattern
        products = int(
            pattern.row_stops.sum(dtype=np.int64) - pattern.row_places.sum(dtype=np.int64)
        )
        dense = pattern.tail**2 * (pattern.tail / 3 + pattern.heavy.size)
        return 20.0 * pattern.order.size + 1.5 * pattern.length + 0.6 * products + dense / 40


class Structures(NamedTuple):
    exact: Structure
    used: Structure
    """By NUTS."""
    effects: Structure | None
    """If that lacks some links, or the coefficients: the same without the coefficients."""
    gradient_cost: float

    @classmethod
    def of(cls, model: Model) -> Self:
        density, layout = model.density, model.layout
        links = [(a, b) for a, b in layout.pairs if a != b]
        nested = [link for chain in nested_chains(layout) for link in combinations(chain, 2)]
        exact = Structure.of(layout, links, model.width)
        per_row = 3 * len(density.spans) + len(density.incidence.z) + 0.3 * len(density.columns)
        rows = 2000 + density.offset.size * per_row
        best = cls(exact, exact, None, rows + 4 * exact.cost)
        if len(nested) < len(links):
            apart = Structure.of(layout, nested, model.width)
            if best.gradient_cost > WORTH_EXACT * (cost := rows + 4 * apart.cost):
                best, links = cls(exact, apart, Structure.of(layout, nested, 0), cost), nested
        if _may_hold_out(model):
            alone = Structure.of(layout, links, 0)
            cost = rows + 4 * alone.cost + model.width * (layout.size + 2 * model.width)
            if best.gradient_cost > WORTH_WHOLE * cost:
                best = cls(exact, alone, alone, cost)
        return best


def _may_hold_out(model: Model) -> bool:
    """With few spare levels, the coefficients' spread follows the sds too closely for that."""
    if model.width < MANY_COLUMNS or model.specification.family.linear:
        return False
    return min(_spare_levels(model.specification.products), default=0) >= MANY_LEVELS


def _spare_levels(products: Products) -> Iterator[float]:
    """For each column of Z: its levels, less the number of X's columns that they could imitate."""
    layout, (zz, zt, _) = products.layout, products.sums
    for number, group in enumerate(layout.groups):
        sizes = np.einsum("aja->aj", layout.pairs[number, number].blocks(zz))
        shared = np.square(zt[group.effects]).sum(1).reshape(sizes.shape) / (sizes + 1e-300)
        yield from group.levels - shared.sum(1)


def nested_chains(layout: Layout) -> list[list[int]]:
    """The factors, in sets that are each nested. The pairs within a set make no fill."""
    chains: list[list[int]] = []
    for b in range(len(layout.groups)):
        for chain in chains:
            if all(layout.pairs[a, b].first_levels.size == layout.groups[a].levels for a in chain):
                chain.append(b)
                break
        else:
            chains.append([b])
    return chains


def batch_size(cost: float, numbers: int) -> int:
    """How many draws to make between looks at the progress bar and Ctrl-C, from what one takes."""
    return max(int(min(1e8 / (cost + 1), 2**17 / (numbers + 1))), 1)
