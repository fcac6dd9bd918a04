"""The variances and correlations of group effects."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from ranef.design.design import Design
from ranef.families import names
from ranef.likelihood.estimate import Estimate, Fitted
from ranef.runtime.arrays import Floats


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


def variance_table(fitted: Fitted) -> pd.DataFrame:
    design, family, _, estimate = fitted
    rows = [
        (block.group, name, sd**2, sd)
        for block in blocks(design, estimate)
        for name, sd in zip(block.names, block.sd, strict=True)
    ]
    if family.scale_name == "sigma" and estimate.scale is not None:
        rows.append(("Residual", "", estimate.scale * estimate.scale, estimate.scale))
    table = pd.DataFrame(rows, columns=["group", "term", "variance", "sd"])
    return table if rows else table.astype({"variance": float, "sd": float})


def correlation_table(design: Design, estimate: Estimate) -> pd.DataFrame:
    rows = [
        (block.group, block.names[a], block.names[b], block.correlation[a, b])
        for block in blocks(design, estimate)
        for a, b in combinations(range(len(block.names)), 2)
    ]
    table = pd.DataFrame(rows, columns=["group", "term", "other", "correlation"])
    return table.astype({"correlation": float})
