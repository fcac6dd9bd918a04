"""The variances and correlations of group effects and residuals."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from ranef.algebra.series import Autoregressive, Exchangeable, Unstructured
from ranef.design.design import Design
from ranef.families import names
from ranef.likelihood.estimate import Estimate, Fitted
from ranef.runtime.arrays import Floats

RESIDUAL = "Residual"


class Block(NamedTuple):
    """Effects of one grouping that may correlate."""

    group: str
    names: list[str]
    sd: Floats
    correlation: Floats
    """NaN beside a zero sd."""
    rank: int


def blocks(design: Design, estimate: Estimate) -> Iterator[Block]:
    for block in names.blocks(design):
        root = estimate.root[block.span, block.span]
        sd, rank = np.linalg.norm(root, axis=1), int(sum(~estimate.degenerate[block.span]))
        unit = root / np.where(sd > 0, sd, np.nan)[:, None]
        yield Block(block.group, block.terms, sd, np.clip(unit @ unit.T, -1, 1), rank)


def sds(fitted: Fitted) -> dict[tuple[str, str], float]:
    """By group and term. A Gaussian model's end with the residual's, at each visit for us."""
    design, family, _, estimate = fitted
    found = {
        (b.group, name): float(sd)
        for b in blocks(design, estimate)
        for name, sd in zip(b.names, b.sd, strict=True)
    }
    if family.scale_name != "sigma" or estimate.scale is None:
        return found
    if not isinstance(estimate.correlation, Unstructured):
        return found | {(RESIDUAL, ""): estimate.scale}
    values = estimate.scale * np.sqrt(estimate.correlation.matrix.diagonal())
    return found | {
        (RESIDUAL, name): float(sd) for name, sd in zip(_visit_names(design), values, strict=True)
    }


def correlations(fitted: Fitted) -> dict[tuple[str, str, str], float]:
    """By group and two terms."""
    design, _, _, estimate = fitted
    own, parts = estimate.correlation, list(blocks(design, estimate))
    if isinstance(own, Unstructured):
        spreads = np.sqrt(own.matrix.diagonal())
        parts.append(
            Block(
                RESIDUAL,
                _visit_names(design),
                spreads,
                own.matrix / spreads / spreads[:, None],
                spreads.size,
            )
        )
    found = {
        (block.group, block.names[a], block.names[b]): float(block.correlation[a, b])
        for block in parts
        for a, b in combinations(range(len(block.names)), 2)
    }
    if design.series is not None and isinstance(own, Autoregressive):
        time = str(design.series.residual.time)
        found[RESIDUAL, time, f"{time} + {design.series.step:.6g}"] = own.rho
    elif isinstance(own, Exchangeable):
        found[RESIDUAL, "any time", "any other"] = float(own.point[0])
    return found


def variance_table(fitted: Fitted, limits: Floats | None = None) -> pd.DataFrame:
    """`limits` are for the sds."""
    rows = [(*key, sd * sd, sd) for key, sd in sds(fitted).items()]
    table = pd.DataFrame(rows, columns=["group", "term", "variance", "sd"])
    return _with_limits(table if rows else table.astype({"variance": float, "sd": float}), limits)


def correlation_table(fitted: Fitted, limits: Floats | None = None) -> pd.DataFrame:
    rows = [(*key, value) for key, value in correlations(fitted).items()]
    table = pd.DataFrame(rows, columns=["group", "term", "other", "correlation"])
    return _with_limits(table.astype({"correlation": float}), limits)


def _with_limits(table: pd.DataFrame, limits: Floats | None) -> pd.DataFrame:
    return table if limits is None else table.assign(conf_low=limits[0], conf_high=limits[1])


def _visit_names(design: Design) -> list[str]:
    assert design.series is not None
    assert design.series.visits is not None
    return [f"{design.series.residual.time}[{label}]" for label in design.series.visits.labels]
