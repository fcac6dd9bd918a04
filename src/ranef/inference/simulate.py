"""Draw responses from a fitted model."""

from collections.abc import Iterator
from numbers import Integral

import numpy as np

from ranef.errors import RanefError
from ranef.families.family import Observed
from ranef.families.responses import is_pair
from ranef.inference.predictor import fitted_given
from ranef.likelihood.estimate import Fitted
from ranef.runtime.arrays import Floats
from ranef.runtime.memory import require_memory
from ranef.runtime.progress import Progress


def simulate(fitted: Fitted, count: int, random: np.random.Generator, conditional: bool) -> Floats:
    out = room_for(fitted, count)
    for own, draw in zip(out, draws(fitted, count, random, conditional), strict=True):
        own[:] = draw
    return as_responses(fitted, out)


def room_for(model: Observed, count: int) -> Floats:
    if not isinstance(count, Integral) or isinstance(count, bool) or count < 1:
        raise RanefError(f"n cannot be {count!r}. Use a whole number, 1 or more.")
    frame = model.design.rows.frame
    purpose = f"{count:,} simulations of {frame.length:,} rows"
    require_memory(2.0 * count * frame.used.size, purpose, "Draw fewer at a time.")
    return np.empty((count, frame.length))


def as_responses(model: Observed, values: Floats) -> Floats:
    """From the mean's scale to the units of the response's column: successes for cbind()."""
    if model.response.sizes is not None and is_pair(model.design.formula.response):
        values = np.rint(values * model.response.sizes)
    return model.design.rows.frame.spread(values)


def draws(
    fitted: Fitted, count: int, random: np.random.Generator, conditional: bool
) -> Iterator[Floats]:
    """Responses for the fitted rows, on the mean's scale."""
    design, family, _, estimate = fitted
    rows, layout, given = design.rows, estimate.layout, fitted_given(fitted, conditional)
    spherical = estimate.root.T @ design.group_matrix(rows, slice(0, rows.length))
    pairs = zip(layout.groups, rows.codes, strict=True)
    effects = np.vstack([np.empty((0, rows.length), np.intp), *(g.effects_of(c) for g, c in pairs)])
    with Progress("Simulating") as progress:
        for _ in range(count):
            progress.step()
            fresh = (
                0.0
                if conditional
                else (spherical * random.normal(size=layout.size)[effects]).sum(0)
            )
            yield family.to_mean_scale(
                family.draw(random, given._replace(eta=given.eta + fresh)), given
            )
