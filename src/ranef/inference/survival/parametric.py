"""Curves of a parametric survival fit. Bands follow from all its parameters jointly."""

from functools import partial

import numpy as np

from ranef.families.family import Given
from ranef.families.lifetime import Lifetime
from ranef.families.links import LINKS
from ranef.inference.propagation import Chunk
from ranef.inference.survival import quantities
from ranef.runtime.arrays import Floats


class Curves:
    """Each method gives estimates and limits for a chunk of rows, shape (3, times, n)."""

    def __init__(self, family: Lifetime, level: float) -> None:
        self._family, self._level = family, level

    def survival(self, chunk: Chunk, times: Floats) -> Floats:
        family = self._family

        def latent(given: Given, between: Floats | None) -> Floats:
            """The W with this chance of survival, from whichever tail keeps its digits."""
            if between is None:
                return family.standardised(times[:, None], given)
            failed = quantities.failure(family, times, given, between)
            surviving = quantities.survival(family, times, given, between)
            return np.where(
                failed < 0.5, family.latent.forward(failed), family.upper_quantile(surviving)
            )

        limits = chunk.delta(latent, LINKS["identity"], self._level)[[0, 2, 1]]
        return np.where(times[:, None] == 0, 1.0, np.exp(-family.latent_hazards(limits)[1]))

    def cumulative_hazard(self, chunk: Chunk, times: Floats) -> Floats:
        integral = partial(quantities.cumulative_hazard, self._family, times)
        return np.where(times[:, None] == 0, 0.0, chunk.delta(integral, LINKS["log"], self._level))

    def hazard(self, chunk: Chunk, times: Floats) -> Floats:
        return chunk.delta(
            partial(quantities.hazard, self._family, times), LINKS["log"], self._level
        )

    def restricted_mean(self, chunk: Chunk, horizons: Floats) -> Floats:
        def share(given: Given, between: Floats | None) -> Floats:
            return (
                quantities.restricted_mean(self._family, horizons, given, between)
                / horizons[:, None]
            )

        return chunk.delta(share, LINKS["logit"], self._level) * horizons[:, None]

    def median(self, chunk: Chunk) -> Floats:
        return chunk.delta(partial(quantities.median, self._family), LINKS["log"], self._level)
