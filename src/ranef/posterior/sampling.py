"""Choose a sampler, and run it until its draws are good enough or a limit is reached."""

import numpy as np

from ranef.algebra.ordering import tail_size
from ranef.algebra.solver import is_costly
from ranef.posterior.chains import ACCEPTANCE, WARMUP, Chains
from ranef.posterior.draws import Sampled, Settings
from ranef.posterior.gibbs import Gibbs
from ranef.posterior.integrated import Integrated, is_integrable
from ranef.posterior.mode import find_mode
from ranef.posterior.model import Model
from ranef.posterior.structure import Structures
from ranef.runtime.progress import Progress
from ranef.runtime.threads import one_blas_thread

GIBBS_TAIL = 300
"""With more crossed effects than this, a factor for each draw would be slow."""
FURTHER_RUNS = 3
"""Each has twice the moves between kept draws, or shorter steps, or both."""
FEWEST_TO_EXTEND = 1_000
"""With fewer draws in all, even a sound run can fall short of the checks."""
ACCEPTANCES = (0.96, 0.99, 0.998)
MOST_SATURATION = 0.2
"""If more trajectories than this share are cut short, further runs would only take long."""


def sample_posterior(
    model: Model, settings: Settings, progress: Progress, extend: bool = True
) -> Sampled:
    further = FURTHER_RUNS if extend and settings.total >= FEWEST_TO_EXTEND else 0
    with one_blas_thread(), np.errstate(all="ignore"):
        if is_integrable(model) and tail_size(model.layout) > GIBBS_TAIL:
            sampled = _by_gibbs(model, Gibbs(model, settings, progress), further)
            if not further or sampled.converged or is_costly(model.layout):
                return sampled
        structures = Structures.of(model)
        start = model, structures, find_mode(model, structures, progress), settings, progress
        if is_integrable(model) and (thinning := (integrated := Integrated(*start)).warm_up()):
            for run in range(1 + min(further, 2)):
                sampled = Sampled(model.specification, integrated.sample(thinning * 2**run))
                if sampled.converged or not further:
                    return sampled
        return _by_nuts(model, Chains(*start), settings, further)


def _by_gibbs(model: Model, gibbs: Gibbs, further: int) -> Sampled:
    gibbs.warm_up()
    for run in range(further):
        if (sampled := Sampled(model.specification, gibbs.sample(2**run))).converged:
            return sampled
        del sampled  # before the next draws take their room
    return Sampled(model.specification, gibbs.sample(2**further))


def _by_nuts(model: Model, chains: Chains, settings: Settings, further: int) -> Sampled:
    chains.warm_up(WARMUP if settings.warmup is None else settings.warmup)
    sampled, acceptances = Sampled(model.specification, chains.sample(1)), iter(ACCEPTANCES)
    acceptance = ACCEPTANCE
    for run in range(1, further + 1):
        if sampled.converged or sampled.draws.saturation > MOST_SATURATION:
            break
        thinning = sampled.draws.thinning * (1 if sampled.mixed else 2)
        if sampled.draws.divergences:
            acceptance = next(acceptances)
            chains.step_size /= 1.5
        del sampled  # before the next draws take their room
        chains.warm_up(max(WARMUP, settings.warmup or 0) * (1 + run), acceptance)
        sampled = Sampled(model.specification, chains.sample(thinning))
    return sampled
