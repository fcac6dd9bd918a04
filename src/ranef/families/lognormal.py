"""log(T) ~ Normal(eta, 1 / shape^2)."""

from collections.abc import Callable

import numpy as np
from scipy import special

from ranef.algebra.jets import LOG_ROOT_2_PI, Jet
from ranef.families.lifetime import Lifetime
from ranef.families.links import LINKS
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import scalar


@scalar
def _normal(w: Jet) -> Jet:
    return -0.5 * (w * w) - LOG_ROOT_2_PI


class Lognormal(Lifetime):
    name, title = "lognormal", "Lognormal"
    latent, has_residual = LINKS["probit"], True

    def latent_density(self) -> Callable[[Jet], Jet]:
        return _normal

    def latent_hazards(self, w: Floats) -> tuple[Floats, Floats]:
        integral = -special.log_ndtr(-w)
        return np.exp(integral - w**2 / 2 - LOG_ROOT_2_PI), integral

    def moment(self, power: Floats) -> Floats:
        return np.exp(power**2 / 2)
