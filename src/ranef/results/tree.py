"""A posterior as ArviZ's data tree. Its arrays of draws by rows are computed when they are read."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing

from ranef.families.evaluation import Pointwise
from ranef.inference.bayes.predict import observations
from ranef.inference.bayes.predictors import Predictors, each_of
from ranef.inference.bayes.tables import effect_rows
from ranef.posterior.draws import NUTS, PRIOR, Sampled
from ranef.runtime.arrays import Floats
from ranef.runtime.memory import require_memory
from ranef.version import __version__

DIMS = ("chain", "draw")
_STATISTICS = {
    "diverging": ("diverged", bool),
    "lp": ("log_density", float),
    "energy": ("energy", float),
    "acceptance_rate": ("acceptance", float),
    "n_steps": ("steps", int),
    "step_size": ("step_size", float),
}


def data_tree(sampled: Sampled) -> xarray.DataTree:
    design, family, response, *_ = sampled.specification
    draws, name = sampled.draws, _variable(str(design.formula.response))
    coords = dict(zip(DIMS, map(np.arange, draws.settings[:2]), strict=True))
    rows = {"row": np.flatnonzero(design.rows.frame.used)}
    predictors = cache(lambda: Predictors.of_fitted(sampled))
    pointwise = cache(lambda: Pointwise(family, response))

    def by_row(compute: Callable[[slice], Floats]) -> xarray.Dataset:
        lazy = indexing.LazilyIndexedArray(_ByRow(sampled, predictors, compute))
        return xarray.Dataset({name: xarray.Variable((*DIMS, "row"), lazy)}, coords | rows)

    source = "prior" if draws.method == PRIOR else "posterior"
    groups = {
        source: _parameters(sampled).assign_coords(coords),
        f"{source}_predictive": by_row(lambda block: observations(predictors(), block)),
        "observed_data": xarray.Dataset({name: ("row", response.values.copy())}, rows),
    }
    if draws.method != PRIOR:
        groups["log_likelihood"] = by_row(
            lambda block: pointwise().at(block, predictors().at(block))[0]
        )
        statistics: dict[str, Any] = {
            key: (DIMS, np.resize(draws.statistic(own), draws.settings[:2]).astype(kind))
            for key, (own, kind) in _STATISTICS.items()
            if draws.method == NUTS or kind is bool
        }
        groups["sample_stats"] = xarray.Dataset(statistics, coords)
    attributes = {"inference_library": "ranef", "inference_library_version": __version__}
    return xarray.DataTree.from_dict(
        {key: own.assign_attrs(attributes) for key, own in groups.items()}
    )


def _parameters(sampled: Sampled) -> xarray.Dataset:
    """A group column is one variable, with a dimension for its grouping's levels."""
    draws, coords = sampled.draws, {}
    variables: dict[str, Any] = {
        _variable(name): (DIMS, draws.by_chain(own).copy())
        for name, own in sampled.population.items()
    }
    for group, term, labels, rows in effect_rows(sampled):
        dim = _variable(group)
        dim += " level" * (dim in variables)
        coords[dim] = labels
        values = np.moveaxis(draws.by_chain(draws.effects[rows]), 0, -1)
        variables[_variable(f"{group}: {term}")] = (*DIMS, dim), values
    return xarray.Dataset(variables, coords)


def _variable(name: str) -> str:
    """A tree keeps slashes for its paths, and ArviZ keeps some names for dimensions."""
    return (
        f"`{name}`" if name in (*DIMS, "row", "sample") else name.replace("/", "\N{DIVISION SIGN}")
    )


class _ByRow(BackendArray):
    def __init__(
        self,
        sampled: Sampled,
        predictors: Callable[[], Predictors],
        compute: Callable[[slice], Floats],
    ) -> None:
        self.shape = (*sampled.draws.settings[:2], sampled.specification.design.rows.length)
        self.dtype, self._predictors, self._compute = np.dtype(float), predictors, compute

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self._read
        )

    def __deepcopy__(self, _: object) -> _ByRow:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return indexing.NumpyIndexingAdapter, (self._read((slice(None),) * 3),)

    def _read(self, key: tuple[Any, ...]) -> Floats:
        """Whole blocks are computed, so that a row's simulations do not depend on what is asked."""
        rows = np.arange(self.shape[2])[key[2]]
        draws = np.arange(self.shape[0] * self.shape[1]).reshape(self.shape[:2])[key[:2]]
        require_memory(
            draws.size * rows.size,
            f"{draws.size:,} draws for {rows.size:,} rows",
            "Use loo(), or select fewer.",
        )
        blocks, out = self._predictors().blocks(), np.empty((rows.size, draws.size))
        owners = np.ravel(rows) // blocks[0].stop
        numbers, firsts, counts = np.unique(owners, return_index=True, return_counts=True)

        def work(item: int) -> None:
            block, own = blocks[numbers[item]], slice(firsts[item], firsts[item] + counts[item])
            out[own] = self._compute(block)[
                np.ix_(np.ravel(rows)[own] - block.start, np.ravel(draws))
            ]

        each_of("Predicting", work, numbers.size)
        return out.T.reshape(draws.shape + rows.shape)
