"""Carry the estimates' uncertainty to any quantity of fitted or new rows."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ranef.design.design import Rows
from ranef.families.family import Given
from ranef.families.links import Link
from ranef.inference.intervals import half_width
from ranef.inference.predictor import Spread, given_at, spreads
from ranef.inference.rows import Request, moves, requested_rows, untouched, warn_of_inestimable
from ranef.likelihood.estimate import Fitted
from ranef.runtime.arrays import Floats, Mask
from ranef.runtime.memory import require_memory
from ranef.runtime.progress import Progress

Quantity = Callable[[Given, Floats | None], Floats]
"""Values of shape (quantities, n), from the rows' distributions and the variance of the group
effects that are to be averaged over, if any."""

COLUMNS = ("estimate", "conf_low", "conf_high")
_STEP = 1e-4


class Chunk(NamedTuple):
    """Some rows. Estimates with their limits have shape (3, quantities, n)."""

    fitted: Fitted
    rows: Rows
    given: Given
    spread: Spread
    columns: dict[str, Floats]
    """Of each predictor that is in use."""
    z: Floats | None
    """The groups' columns, if the effects are to be averaged over."""

    @property
    def between(self) -> Floats | None:
        """The variance of those effects."""
        return None if self.z is None else np.square(self.fitted.estimate.root.T @ self.z).sum(0)

    def delta(self, quantity: Quantity, link: Link, level: float) -> Floats:
        """The delta method, on this link's scale."""
        given, between, estimate = self.given, self.between, self.fitted.estimate

        def slope(name: str, direction: Floats | float = 1.0) -> Floats:
            moved = (getattr(given, name) + side * _STEP * direction for side in (1, -1))
            up, down = (quantity(given._replace(**{name: value}), between) for value in moved)
            return (up - down) / (2 * _STEP)

        values, by_eta = quantity(given, between), slope("eta")
        whitened = by_eta[:, None] * self.spread.whitened
        for name, direction, errors in self._other_inputs():
            whitened += slope(name, direction)[:, None] * errors
        if self.z is not None and between is not None and estimate.covariance_slopes is not None:
            up, down = (quantity(given, between * (1 + side * _STEP)) for side in (1, -1))
            errors = np.sum(estimate.covariance_slopes @ self.z * self.z, axis=1)
            whitened += ((up - down) / (2 * _STEP * between + 1e-300))[:, None] * errors
        error = np.sqrt(np.square(whitened).sum(1) + by_eta**2 * self.spread.own_variance)
        lowest = -np.inf if link.name == "identity" else 1e-300
        eta = link.forward(values.clip(lowest, 1 - 1e-16 if link.latent_variance else np.inf))
        margin = half_width(error / link.slope(eta), level)
        low, high = link.inverse(eta - margin), link.inverse(eta + margin)
        return np.array([values, np.minimum(low, values), np.maximum(high, values)])

    def _other_inputs(self) -> Iterator[tuple[str, Floats | float, Floats]]:
        """Each part of `given` but eta, with the way that it follows xi."""
        for name, own in self.fitted.estimate.coefficients.items():
            if name == "thresholds":
                for direction, errors in zip(np.eye(len(own.root)), own.root, strict=True):
                    yield name, direction, errors[:, None]
            elif name != "mean" and name in self.columns:
                yield name, 1.0, own.root.T @ self.columns[name]


def over_rows(
    fitted: Fitted,
    new: Any,
    request: Request,
    compute: Callable[[Chunk], Floats],
    width: int,
    origin: Floats | float = 0.0,
) -> Floats:
    """`compute` for each row of the table: shape (3, width, rows), NaN where there is no answer.

    `origin` is the row of fixed columns against which its values are measured.
    """
    design, _, _, estimate = fitted
    own, average = request.groups is True, request.groups == "average"
    varies = own or (average and request.observation)  # that comes from some group, drawn afresh
    sides = [name for name in request.sides if name in estimate.coefficients]
    rows, sizes = requested_rows(fitted, new, request)
    given = given_at(fitted, rows, own, request.sides)._replace(
        sizes=1.0 if sizes is None else sizes
    )

    numbers = 8.0 * width * rows.frame.used.size
    require_memory(numbers, f"{width:,} values for each row", "Ask for fewer rows or times.")
    out, estimable = np.empty((3, width, rows.length)), np.ones(rows.length, bool)
    undefined = {} if new is None else {name: _undefined(fitted, name) for name in ["mean", *sides]}
    with Progress("Predicting") as progress, np.errstate(all="ignore"):
        for spread in spreads(design, estimate, rows, varies):
            progress.step()
            span, columns = spread.chunk, {"mean": spread.x}
            columns |= {name: design.side_matrix(name, rows, span) for name in sides}
            for name, directions in undefined.items():
                estimable[span] &= untouched(directions, columns[name])
            z = design.group_matrix(rows, span) if average else None
            chunk = Chunk(fitted, rows, given.take(span), spread, columns, z)
            out[..., span] = compute(chunk)
            out[1:, :, span][..., _unbounded(chunk, origin)] = np.nan
    if not estimable.all():
        out[..., ~estimable] = np.nan
        warn_of_inestimable(rows, ~estimable)
    return rows.frame.spread(out)


def _undefined(fitted: Fitted, name: str) -> Floats:
    """The directions of a predictor's coefficients that move no fitted row."""
    design, null = fitted.design, fitted.estimate.coefficients[name].basis.null
    if not (null.size and fitted.family.free_baseline):
        return null
    # A Cox model also drops the columns that its baselines absorb, and they predict as zero.
    chunks = (design.fixed_matrix(design.rows, c) for c in design.chunks(0, design.rows.length))
    return null[:, np.all([moves(null, x).max(1) == 0 for x in chunks], axis=0)]


def _unbounded(chunk: Chunk, origin: Floats | float) -> Mask:
    """The rows that an infinite coefficient decides."""
    coefficients, x = chunk.fitted.estimate.coefficients, chunk.spread.x - origin
    directions = coefficients["mean"].runaway
    if (thresholds := coefficients.get("thresholds")) and directions.size:
        directions = np.hstack([np.vstack([directions, -own]) for own in thresholds.runaway])
        x = np.vstack([x, np.ones(x.shape[1])])
    flags = ~untouched(directions, x)
    if "zero_inflation" in chunk.columns:  # a chance that falls to 0 does no harm
        touched = ~untouched(
            coefficients["zero_inflation"].runaway, chunk.columns["zero_inflation"]
        )
        flags |= touched & (np.asarray(chunk.given.zero_inflation) > 0)
    return flags
