"""Draw responses from a fitted model."""

from collections.abc import Iterator
from numbers import Integral

import numpy as np

from ranef.errors import RanefError
from ranef.families.family import Given, Observed
from ranef.families.responses import is_pair
from ranef.inference.predictor import fitted_given
from ranef.likelihood.estimate import Fitted
from ranef.runtime.arrays import Floats
from ranef.runtime.memory import require_memory
from ranef.runtime.progress import Progress

BATCH_NUMBERS = 2**17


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


class Simulator:
    """Responses for the fitted rows, on the mean's scale: shape (count, n)."""

    def __init__(self, fitted: Fitted, conditional: bool = False) -> None:
        design, self._family, _, self._estimate = fitted
        rows = design.rows
        self._given = fitted_given(fitted, conditional)
        self._conditional = conditional
        self._spherical = self._estimate.root.T @ design.group_matrix(rows, slice(0, rows.length))
        pairs = zip(self._estimate.layout.groups, rows.codes, strict=True)
        self._effects = [own for group, codes in pairs for own in group.effects_of(codes)]
        self.batch = min(max(BATCH_NUMBERS // rows.length, 1), 250)

    def given(self, random: np.random.Generator, count: int) -> Given:
        eta = np.tile(self._given.eta, (count, 1))
        if not self._conditional:
            units = random.standard_normal((count, self._estimate.layout.size))
            for z, effects in zip(self._spherical, self._effects, strict=True):
                eta += z * units.take(effects, 1)
        return self._given._replace(eta=eta)

    def draw(self, random: np.random.Generator, count: int) -> Floats:
        family = self._family
        given = self.given(random, count)
        correlation = self._estimate.correlation
        if correlation is None:
            return family.to_mean_scale(family.draw(random, given), given)
        noise = correlation.colour(random.standard_normal(given.eta.shape)) / correlation.sds()
        return given.eta + noise * np.sqrt(family.variance(given))


def draws(
    fitted: Fitted, count: int, random: np.random.Generator, conditional: bool
) -> Iterator[Floats]:
    simulator = Simulator(fitted, conditional)
    with Progress("Simulating", count) as progress:
        for start in range(0, count, simulator.batch):
            progress.step(simulator.batch)
            yield from simulator.draw(random, min(simulator.batch, count - start))
