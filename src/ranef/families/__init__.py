"""Distributions of the response: one file each, and one entry in the table."""

from collections.abc import Collection

from ranef.errors import RanefError, require_choice
from ranef.families.beta import Beta
from ranef.families.binomial import Binomial
from ranef.families.cox import Cox
from ranef.families.family import Family
from ranef.families.gamma import Gamma
from ranef.families.gaussian import Gaussian
from ranef.families.inflation import with_extra_zeros
from ranef.families.links import LINKS
from ranef.families.loglogistic import Loglogistic
from ranef.families.lognormal import Lognormal
from ranef.families.negbinomial import NegativeBinomial
from ranef.families.ordinal import Ordinal
from ranef.families.poisson import Poisson
from ranef.families.student import Student
from ranef.families.weibull import Exponential, Weibull

_KINDS: tuple[type[Family], ...] = (
    Gaussian,
    Binomial,
    Poisson,
    NegativeBinomial,
    Gamma,
    Beta,
    Ordinal,
    Student,
)
_KINDS += (Cox, Weibull, Exponential, Lognormal, Loglogistic)
FAMILIES: dict[str, type[Family]] = {kind.name: kind for kind in _KINDS}


def find_family(name: str, link: str | None, sides: Collection[str]) -> Family:
    """`sides` names the further formulas that the user gave."""
    require_choice("family", name, FAMILIES)
    kind = FAMILIES[name]
    link = kind.links[0] if link is None else link
    require_choice(f"The link of the {name} family", link, kind.links)
    if "dispersion" in sides and kind.scale_name is None:
        hint = " Use negbinomial, which has one." * kind.counts
        raise RanefError(f"The {name} family has no dispersion to model.{hint}")
    if "zero_inflation" in sides:
        if not kind.counts:
            raise RanefError(f"Extra zeros need the poisson or negbinomial family, not {name}.")
        kind = with_extra_zeros(kind)
    family = kind(LINKS[link])
    if "residual" in sides and not family.linear:
        raise RanefError(
            "A residual structure needs the gaussian family with the identity link. For repeated "
            "measures of other outcomes, use a group term such as (time | subject)."
        )
    return family
