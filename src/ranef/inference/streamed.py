"""Answers about the fitted rows of a streamed fit, from a further pass over them."""

from collections.abc import Callable
from operator import add

import numpy as np

from ranef.design.design import Design
from ranef.design.streamed import Streamed
from ranef.families.gaussian import Gaussian
from ranef.inference.predictor import group_variance, linear_predictor
from ranef.inference.shares import Shares
from ranef.likelihood.estimate import Fitted
from ranef.runtime.arrays import Floats
from ranef.runtime.memory import require_memory


def for_each_row(fitted: Fitted, task: str, width: int, work: Callable[[Fitted], Floats]) -> Floats:
    """`work` gives that many numbers for each of a part's rows, which are its first axis."""
    rows = fitted.design.tally.rows
    remedy = "Call predict on a part of the data at a time."
    require_memory(2.0 * width * rows, f"an answer for each of {rows:,} rows", remedy)
    return np.concatenate(_each_part(fitted, task, work))


def streamed_shares(fitted: Fitted) -> Shares:
    """As `variance_shares`. The design keeps them."""
    design = fitted.design
    assert isinstance(design, Streamed)
    if "shares" not in design.kept:
        counts, sums, squares, between, residual = np.transpose(
            _each_part(fitted, "Summing", _totals)
        )
        means = sums / np.maximum(counts, 1)
        spread = squares.sum() + counts @ (means - sums.sum() / design.length) ** 2
        parts = (
            spread / (design.length - 1),
            between.sum() / design.length,
            residual.sum() / design.length,
        )
        design.kept["shares"] = Shares(*map(float, parts))
    shares: Shares = design.kept["shares"]
    return shares


def _totals(part: Fitted) -> list[float]:
    design, _, _, estimate = part
    rows = design.rows
    fixed = linear_predictor(design, estimate, rows, None) - rows.offset_or_zeros()
    squares = np.square(fixed - fixed.sum() / max(rows.length, 1)).sum()
    noise = (estimate.scale or 1.0) ** 2 * (
        rows.length if rows.weights is None else np.sum(1 / rows.weights)
    )
    return [rows.length, fixed.sum(), squares, group_variance(design, estimate, rows).sum(), noise]


def _each_part[Result](fitted: Fitted, task: str, work: Callable[[Fitted], Result]) -> list[Result]:
    design, family, _, estimate = fitted
    assert isinstance(design, Streamed)
    assert isinstance(family, Gaussian)

    def of_part(part: Design) -> list[Result]:
        return [work(Fitted(part, family, family.unchecked(part), estimate))]

    found: list[Result] = design.fold(task, of_part, add)
    return found
