"""The distributions that a prior can have: their spelling, their draws and their log densities."""

import math
import re
from typing import NamedTuple

import numpy as np

from ranef.errors import RanefError, listing
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import lean

ARGUMENTS = {
    "normal": ("mean", "sd"),
    "student_t": ("df", "mean", "scale"),
    "cauchy": ("mean", "scale"),
    "half_normal": ("sd",),
    "half_student_t": ("df", "scale"),
    "half_cauchy": ("scale",),
    "exponential": ("rate",),
    "gamma": ("shape", "rate"),
    "lognormal": ("meanlog", "sdlog"),
    "lkj": ("eta",),
}
REAL, POSITIVE, CORRELATION = "real", "positive", "correlation"
CENTRED = "centred"
EXTREME = 1e100

STUDENT, HALF_STUDENT, GAMMA = 0.0, 1.0, 2.0
"""The forms that kernels know. A normal is a Student with infinite df."""

_PRIOR = re.compile(r"\s*([A-Za-z][\w -]*)\(([^()]*)\)\s*(centred|centered)?\s*")


class Prior(NamedTuple):
    name: str
    values: tuple[float, ...]
    centred: bool = False
    """Whether it is for the parameter as it would be if the predictors had mean zero."""

    def __str__(self) -> str:
        numbers = ", ".join(repr(value + 0.0).removesuffix(".0") for value in self.values)
        return f"{self.name}({numbers})" + f" {CENTRED}" * self.centred

    @property
    def support(self) -> str:
        return support_of(self.name)

    @property
    def form(self) -> tuple[float, float, float, float]:
        """(STUDENT or HALF_STUDENT, df, centre, scale), or (GAMMA, shape, 0, 1 / rate).

        A lognormal is a normal, because kernels see the logarithm of whatever is positive.
        """
        given = dict(zip(ARGUMENTS[self.name], self.values, strict=True))
        if "rate" in given:
            return GAMMA, given.get("shape", 1.0), 0.0, 1 / given["rate"]
        df = 1.0 if self.name.endswith("cauchy") else given.get("df", math.inf)
        if self.name.startswith("half"):
            return HALF_STUDENT, df, 0.0, self.values[-1]
        return STUDENT, df, self.values[-2], self.values[-1]

    @property
    def is_boundless(self) -> bool:
        """Whether its logarithm spreads over more than any sampler could cover."""
        return (self.name == "gamma" and self.values[0] < 0.1) or (
            self.name == "lognormal" and self.values[1] > 10
        )

    def draw(self, random: np.random.Generator, count: int) -> Floats:
        """Logarithms, if the support is positive."""
        form, df, centre, scale = self.form
        if form == GAMMA:  # by way of shape + 1, since a small shape's draws would round to zero
            return np.log(random.gamma(df + 1, scale, count)) - random.exponential(1 / df, count)
        units = random.standard_t(df, count) if df < math.inf else random.normal(size=count)
        return centre + scale * units if form == STUDENT else np.log(scale * np.abs(units))


def support_of(name: str) -> str:
    if name == "lkj":
        return CORRELATION
    return REAL if name in ("normal", "student_t", "cauchy") else POSITIVE


def spelling(name: str) -> str:
    return f"{name}({', '.join(ARGUMENTS[name])})"


def read_prior(key: str, text: object) -> Prior:
    """Case, hyphens and underscores in the name do not matter."""
    opening = f"The prior for {key!r} cannot be {text!r}"
    if not (isinstance(text, str) and len(text) < 200 and (parts := _PRIOR.fullmatch(text))):
        raise RanefError(f"{opening}. Write it as text, such as 'normal(0, 5)'.")
    known = {name.replace("_", ""): name for name in ARGUMENTS}
    if (name := known.get(re.sub("[ _-]", "", parts[1]).lower())) is None:
        valid = listing(list(ARGUMENTS), len(ARGUMENTS), "or")
        raise RanefError(f"{opening}. Use {valid}.")
    try:
        values = [float(number) for number in parts[2].split(",")]
    except ValueError:
        values = []
    if name.startswith("half") and len(values) == len(ARGUMENTS[name]) + 1 and values[-2] == 0:
        del values[-2]  # a location of zero, as Stan writes it
    if len(values) != len(ARGUMENTS[name]):
        raise RanefError(f"{opening}. Write {spelling(name)}, with plain numbers.")
    for argument, value in zip(ARGUMENTS[name], values, strict=True):
        if (
            not (least := -EXTREME if argument.startswith("mean") else 1 / EXTREME)
            < value
            < EXTREME
        ):
            rule = f"between {least:g} and {EXTREME:g}"
            raise RanefError(f"{opening}: in {spelling(name)}, {argument} must be {rule}.")
    return Prior(name, tuple(values), parts[3] is not None)


@lean
def log_prior(forms: Floats, number: int, value: float) -> tuple[float, float]:
    """The log density, less a constant, of a value or of a positive one's log; and its slope."""
    form, df, centre, scale = forms[number, 0], forms[number, 1], forms[number, 2], forms[number, 3]
    ratio = (value - centre) / scale if form == STUDENT else math.exp(value) / scale
    if form == GAMMA:
        return df * value - ratio, df - ratio
    density, slope = -ratio * ratio / 2, -ratio
    if df < math.inf:
        density = -(df + 1) / 2 * math.log1p(ratio * ratio / df)
        slope = -(df + 1) * ratio / (df + ratio * ratio)
    return (density, slope / scale) if form == STUDENT else (density + value, slope * ratio + 1)
