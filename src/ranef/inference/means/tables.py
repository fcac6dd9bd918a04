"""Marginal means, slopes, and contrasts between them."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from ranef.errors import RanefError, listing, require_choice
from ranef.families.family import Given
from ranef.families.links import LINKS, Link
from ranef.inference.coefficients import scale_name
from ranef.inference.means.adjust import METHODS
from ranef.inference.means.grid import Cells, Grid
from ranef.inference.means.sources import Source, Table, Together, gaps_in
from ranef.runtime.arrays import Floats
from ranef.runtime.memory import require_memory
from ranef.table.factor import spell

Names = str | Sequence[str] | None
MAX_CONTRASTS = 50_000
PLAIN = LINKS["identity"]


def mean_table(source: Source, factor: Names, by: Names, at: Any, scale: str) -> pd.DataFrame:
    """Averages are taken on the link's scale, for the typical group."""
    design, family, response = source.model.design, source.model.family, source.model.response
    require_choice("scale", scale, ["response", "link"])
    if family.free_baseline:
        raise RanefError(
            "A Cox model has no means, since its baseline is unspecified. Use contrasts."
        )
    sides = [name for name in design.sides if name == "zero_inflation" and scale == "response"]
    labels, matrices, offset = Grid(source.model, _names(factor) + _names(by), at, sides).cells()
    if not (sides or family.ordered):
        link = PLAIN if scale == "link" else family.link
        return _frame(
            labels, source.linear(matrices["mean"], offset).summary(link, Together(), False)
        )

    link = _between(*response.categories[[0, -1]]) if family.ordered else LINKS["log"]
    link = PLAIN if scale == "link" else link

    def mean(coefficients: Mapping[str, Floats]) -> Floats:
        found: dict[str, Any] = {name: rows @ coefficients[name] for name, rows in matrices.items()}
        found |= {"thresholds": coefficients["thresholds"]} if family.ordered else {}
        given = Given(found.pop("mean") + offset[:, None], categories=response.categories, **found)
        if scale == "link":  # the latent scale has no origin but the thresholds
            return np.asarray(given.eta - given.thresholds.mean(0))
        return link.forward(family.mean(given))

    return _frame(
        labels,
        source.smooth(mean, gaps_in(source.bases, matrices)).summary(link, Together(), False),
    )


def slope_table(source: Source, covariate: str, by: Names, at: Any) -> pd.DataFrame:
    labels, matrices, offset = Grid(source.model, _names(by), at, ()).slopes(covariate)
    return _frame(labels, source.linear(matrices["mean"], offset).summary(PLAIN, Together(), True))


def contrast_table(
    source: Source,
    factor: Names,
    by: Names,
    at: Any,
    adjust: str | None,
    control: Any,
    custom: Mapping[str, Any] | None,
    slope: str | None,
    scale: str,
    standardise: bool,
) -> pd.DataFrame:
    require_choice("scale", scale, ["link", "ratio"])
    scale_name(source.model, "ratio" if scale == "ratio" else "link")
    if not (own := _names(factor)):
        raise RanefError("Name the factor whose levels are to be compared.")
    grid = Grid(source.model, own + _names(by), at, ())
    cells, compared = grid.cells() if slope is None else grid.slopes(slope), grid.shown[: len(own)]
    count = math.prod(len(grid.axes[name].labels) for name in compared)
    levels = [
        " ".join(map(spell, cell))
        for cell in zip(*(cells.labels[n][:count] for n in compared), strict=True)
    ]
    weights = _weights(
        levels, control, custom, " / " if scale == "ratio" else " - ", len(cells.offset) // count
    )
    together = Together(
        _method(adjust, control is None and custom is None, custom is None), len(weights), count
    )
    matrix, family = np.array(list(weights.values())), source.model.family
    unbalanced = np.abs(matrix.sum(1)) > 1e-6 * np.abs(matrix).sum(1)
    if slope is None and (family.ordered or family.free_baseline) and unbalanced.any():
        raise RanefError(
            f"The weights of {list(weights)[unbalanced.argmax()]!r} must sum to zero, since an "
            "ordinal or Cox model has no intercept."
        )
    found = source.linear(*_combined(cells, matrix))
    labels = {
        name: [x for x in cells.labels[name][::count] for _ in weights]
        for name in grid.shown[len(own) :]
    }
    table = _frame(
        labels, found.summary(LINKS["log"] if scale == "ratio" else PLAIN, together, True)
    )
    table.insert(0, "contrast", list(weights) * (len(cells.offset) // count))
    return table.assign(effect_size=found.over(source.total_sd)) if standardise else table


def _combined(cells: Cells, weights: Floats) -> tuple[Floats, Floats]:
    """Within each run of cells. What cancels to rounding error is made zero."""
    rows = cells.matrices["mean"].reshape(-1, weights.shape[1], cells.matrices["mean"].shape[1])
    purpose = f"{len(rows) * len(weights):,} contrasts"
    require_memory(4.0 * rows[:, 0].size * len(weights), purpose, "Choose some levels with at.")
    out = weights @ rows
    out[np.abs(out) < 1e-12 * (np.abs(weights) @ np.abs(rows))] = 0.0
    return out.reshape(-1, rows.shape[2]), (cells.offset.reshape(len(rows), -1) @ weights.T).ravel()


def _weights(
    levels: list[str], control: Any, custom: Any, sign: str, runs: int
) -> dict[str, Floats]:
    if custom is not None:
        if control is not None or not (isinstance(custom, Mapping) and custom):
            raise RanefError(
                "custom must map names to weights, as in {'a vs b': [1, -1, 0]}, without a control."
            )
        return {str(name): _custom(levels, name, own) for name, own in custom.items()}
    if len(levels) < 2 or (control is None and runs * math.comb(len(levels), 2) > MAX_CONTRASTS):
        raise RanefError(
            f"{len(levels):,} levels make too {'few' if len(levels) < 2 else 'many'} pairs. Choose "
            "others with at."
        )
    units = np.eye(len(levels))
    if control is None:
        pairs = list(combinations(range(len(levels)), 2))
    else:
        base = _place(levels, control)
        pairs = [(j, base) for j in range(len(levels)) if j != base]
    return {f"{levels[a]}{sign}{levels[b]}": units[a] - units[b] for a, b in pairs}


def _custom(levels: list[str], name: object, given: Any) -> Floats:
    """A weight for each level in order, or for some by name."""
    if isinstance(given, Mapping):
        named = {_place(levels, level): weight for level, weight in given.items()}
        given = [named.get(j, 0) for j in range(len(levels))]
    try:
        weights = np.array(given, float)
    except TypeError, ValueError:
        weights = np.empty(0)
    if weights.shape != (len(levels),) or not (np.isfinite(weights).all() and weights.any()):
        raise RanefError(
            f"The contrast {name!r} needs a number for each of {listing(levels, 12)}, not all zero."
        )
    return weights


def _place(levels: list[str], level: Any) -> int:
    if spell(level) not in levels:
        raise RanefError(f"There is no level {level!r}. There are {listing(levels, 12)}.")
    return levels.index(spell(level))


def _method(adjust: str | None, all_pairs: bool, differences: bool) -> str:
    adjust = ("tukey" if all_pairs else "holm") if adjust is None else adjust
    require_choice("adjust", adjust, METHODS)
    if adjust == "tukey" and not differences:
        raise RanefError("Tukey's adjustment is for differences of two levels. Use 'holm'.")
    return adjust


def _between(low: float, high: float) -> Link:
    """The logit, for a mean that lies between these."""
    logit, span = LINKS["logit"], high - low
    return logit._replace(
        forward=lambda mean: logit.forward((mean - low) / span),
        inverse=lambda eta: low + span * logit.inverse(eta),
        slope=lambda eta: span * logit.slope(eta),
    )


def _names(names: Names) -> list[str]:
    return [] if names is None else list(names) if isinstance(names, list | tuple) else [names]  # type: ignore[list-item]


def _frame(labels: Mapping[str, list[Any]], table: Table) -> pd.DataFrame:
    """A predictor that is named like one of the table's columns is back-quoted."""
    taken = {*table, "contrast", "effect_size"}
    return pd.DataFrame(
        {**{f"`{name}`" if name in taken else name: own for name, own in labels.items()}, **table}
    )
