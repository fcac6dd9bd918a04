"""Survival 1 / (1 + (t / scale)^shape), with scale = exp(eta)."""

from collections.abc import Callable

import numpy as np
from scipy import special

from ranef.algebra.jets import Jet, log1p_exp
from ranef.families.lifetime import Lifetime
from ranef.families.links import LINKS
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import scalar


@scalar
def _logistic(w: Jet) -> Jet:
    return w - 2.0 * log1p_exp(w)


class Loglogistic(Lifetime):
    name, title = "loglogistic", "Log-logistic"
    latent = LINKS["logit"]

    def latent_density(self) -> Callable[[Jet], Jet]:
        return _logistic

    def latent_hazards(self, w: Floats) -> tuple[Floats, Floats]:
        return special.expit(w), np.logaddexp(0, w)

    def moment(self, power: Floats) -> Floats:
        return np.where(power < 1, 1 / np.sinc(np.minimum(power, 1)), np.inf)
