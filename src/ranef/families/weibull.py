"""Survival exp(-(t / scale)^shape), with scale = exp(eta). The exponential has shape 1."""

from collections.abc import Callable

import numpy as np
from scipy import special

from ranef.algebra.jets import Jet, exp
from ranef.families.lifetime import Lifetime
from ranef.families.links import LINKS
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import scalar


@scalar
def _extreme_value(w: Jet) -> Jet:
    return w - exp(w)


class Weibull(Lifetime):
    name, title = "weibull", "Weibull"
    latent, proportional = LINKS["cloglog"], True

    def latent_density(self) -> Callable[[Jet], Jet]:
        return _extreme_value

    def latent_hazards(self, w: Floats) -> tuple[Floats, Floats]:
        return (LINKS["log"].inverse(w),) * 2

    def upper_quantile(self, share: Floats) -> Floats:
        return np.log(-np.log(share))

    def moment(self, power: Floats) -> Floats:
        return np.asarray(special.gamma(1 + power))


class Exponential(Weibull):
    name, title = "exponential", "Exponential"
    scale_name = None
