"""Run a family's log density, with its derivatives, over many rows.

Each family, link and order compiles to one routine that works on a tile: a small array of inputs
and outputs at fixed distances, which lets the compiler use vectors. Kernels take the routine's
address, so they compile once for all families.
"""

import math
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from ranef.algebra.jets import ONE, ZERO, Jet
from ranef.families.family import Density, Family, Given, Response
from ranef.runtime.arrays import Floats, Integers
from ranef.runtime.jit import call_address, kernel, routine_address, specialise

TILE = 128
_PREDICTORS, _DATA, _VALUE, _DERIVATIVES, _END = (TILE * row for row in (0, 3, 6, 7, 16))

# Each routine has its own values of these.
_DENSITY: Any = None
_COUNT = _ORDER = 3


class Rowwise(NamedTuple):
    """A family applied to a response, as kernels read it."""

    routine: int
    data: Floats
    weights: Floats

    @classmethod
    def of(cls, family: Family, response: Response, order: int = 3) -> Self:
        weights = np.ones(response.values.size) if response.weights is None else response.weights
        return cls(routine(family, order), np.array(family.data(response)), weights.copy())


class Pointwise:
    """Each row's weighted log density, with every constant."""

    def __init__(self, family: Family, response: Response, order: int = 1) -> None:
        self._family, self._rowwise = family, Rowwise.of(family.suited(response), response, order)
        self._constants = self._rowwise.weights * family.constant(response)
        self.predictor_count = len(family.predictors)
        self._places = response.categories.searchsorted(response.values)

    def at(self, rows: slice | Integers, given: Given, derivatives: int = 0) -> Floats:
        """The first rows that `evaluate` writes, each in the shape of eta."""
        family, shape = self._family, given.eta.shape
        others = given._asdict()
        if family.ordered:
            ends = given.thresholds[[0, *range(len(given.thresholds)), -1]]
            others = {"lower": ends[self._places[rows]], "upper": ends[self._places[rows] + 1]}
        predictors = np.broadcast_arrays(given.eta, *(others[n] for n in family.predictors[1:]))
        address, data, weights = self._rowwise
        draws, out = math.prod(shape[1:]), np.empty((1 + derivatives, given.eta.size))
        repeated = Rowwise(address, data[:, rows].repeat(draws, 1), weights[rows].repeat(draws))
        evaluate(repeated, np.array(predictors).reshape(len(predictors), -1), out)
        out[0].reshape(-1, draws)[:] += self._constants[rows, None]
        return out.reshape(len(out), *shape)


@cache
def routine(family: Family, order: int) -> int:
    """`order` is 1 for scores alone, or 3."""
    name = "_".join([type(family).__name__, family.link.name, *family.absent, str(order)])
    constants = {"_DENSITY": _density(family), "_COUNT": len(family.predictors), "_ORDER": order}
    return routine_address(specialise(_run_tile, name, **constants), "CPointer(float64)", "int64")


@cache
def _density(family: Family) -> Density:
    """One for both orders, so that it compiles once."""
    return family.density()


def _run_tile(tile: Floats, count: int) -> None:
    for i in range(min(count, TILE)):
        row = tile[_DATA + i], tile[_DATA + TILE + i], tile[_DATA + 2 * TILE + i]
        eta = Jet(tile[_PREDICTORS + i], ONE, ZERO, ZERO)
        second = Jet(tile[_PREDICTORS + TILE + i], ZERO, ONE, ZERO)
        third = Jet(tile[_PREDICTORS + 2 * TILE + i], ZERO, ZERO, ONE)
        found = _DENSITY(row, eta, second, third)
        tile[_VALUE + i] = found.value
        scores = found.by_eta, found.by_second, found.by_third
        for k in range(_ORDER):
            for j in range(_COUNT):
                tile[_DERIVATIVES + (k * _COUNT + j) * TILE + i] = scores[j][k]


@kernel
def evaluate(rowwise: Rowwise, predictors: Floats, out: Floats) -> None:
    """Write the weighted log densities to out[0], and their derivatives to the rest.

    `predictors` has shape (J, n). out[1 + k J + j] is the derivative in predictor j, taken k more
    times in eta.
    """
    address, data, weights = rowwise
    tile = np.zeros(_END)
    for start in range(0, weights.size, TILE):
        count = min(TILE, weights.size - start)
        first = np.uint64(start)
        for j in range(len(predictors)):
            for i in range(np.uint64(count)):
                tile[np.uint64(_PREDICTORS + j * TILE) + i] = predictors[j, first + i]
        for j in range(len(data)):
            for i in range(np.uint64(count)):
                tile[np.uint64(_DATA + j * TILE) + i] = data[j, first + i]
        call_address(address, tile, count)
        for j in range(len(out)):
            for i in range(np.uint64(count)):
                out[j, first + i] = weights[first + i] * tile[np.uint64(_VALUE + j * TILE) + i]
