"""Match the user's priors to the parameters, and give the others their defaults."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ranef.algebra.basis import Basis
from ranef.design.design import Design
from ranef.errors import RanefError, listing, nearest
from ranef.families import names
from ranef.families.family import Family, Response
from ranef.posterior import defaults
from ranef.posterior.defaults import Scale
from ranef.posterior.distributions import (
    ARGUMENTS,
    CORRELATION,
    POSITIVE,
    REAL,
    Prior,
    read_prior,
    spelling,
    support_of,
)
from ranef.runtime.arrays import Floats

_RANGES = {REAL: "can have any sign", POSITIVE: "is positive", CORRELATION: "is a correlation"}


class Priors(NamedTuple):
    coefficients: dict[tuple[str, int], Prior]
    """By predictor and column."""
    sds: list[Prior]
    """For each group column."""
    cors: list[Prior]
    """For each block."""
    named: dict[str, Prior]
    """All of them, in a form that gives the same priors if it is stated."""
    stated: bool
    """Whether any is not its default."""
    accepted: list[str]
    """The keys that may be stated: names, terms and classes."""


def read_priors(priors: object) -> dict[str, Prior]:
    if priors is None:
        return {}
    if not isinstance(priors, Mapping) or not all(isinstance(key, str) for key in priors):
        raise RanefError("priors must map names to text, as in {'sd': 'exponential(1)'}.")
    return {key: read_prior(key, text) for key, text in priors.items()}


def match_priors(
    design: Design,
    family: Family,
    response: Response,
    bases: Mapping[str, Basis],
    group_basis: Floats,
    scales: Mapping[str, Scale],
    stated: Mapping[str, Prior],
) -> Priors:
    """The bases make columns of mean square 1."""
    owners = {
        name: names.parameter_name(family, term)
        for term, own in names.coefficients_by_term(design).items()
        for name in own
    }
    matcher = _Matcher(stated, owners)
    found: dict[tuple[str, int], Prior] = {}
    terms = names.coefficient_names(design, family, response)
    ordered = sorted(bases, key=lambda name: (name not in terms, name != "thresholds"))
    for predictor in ordered:
        slots = _slots(design, family, predictor, terms.get(predictor), bases[predictor], scales)
        found |= {(predictor, slot[0]): matcher.take(*slot[1:]) for slot in slots}
    scale = scales["mean"] if names.level_columns(design.fixed) else scales["mean"].from_zero()
    blocks = [_block_priors(own, group_basis, scale, matcher) for own in names.blocks(design)]
    sds, cors = [sd for own, _ in blocks for sd in own], [cor for _, cor in blocks]
    matcher.finish()
    if len(matcher.named) < len(found) + len(sds):
        raise RanefError("Two of the model's coefficients have the same name. Rename a column.")
    if not matcher.named:
        raise RanefError("The model has no parameters to sample. Add an intercept.")
    return Priors(found, sds, cors, matcher.named, matcher.changed, matcher.accepted)


class _Matcher:
    def __init__(self, stated: Mapping[str, Prior], owners: Mapping[str, str]) -> None:
        """`owners` has the term of each coefficient."""
        self.stated, self._owners = stated, owners
        self.named: dict[str, Prior] = {}
        self.changed = False
        self._names: dict[str, None] = {}
        self._terms: dict[str, None] = {}
        self._classes: dict[str, None] = {}

    @property
    def accepted(self) -> list[str]:
        return list(self._names | self._terms | self._classes)

    def find(self, names: list[str], kind: str) -> Prior | None:
        return next((self.stated[key] for key in [*names, kind] if key in self.stated), None)

    def take(self, supports: dict[str, str], kind: str, default: Prior, centrable: bool) -> Prior:
        """`supports` has a parameter's names, with what each can be. The last has the class."""
        *_, usual = supports
        self._names |= dict.fromkeys(supports)
        self._classes |= dict.fromkeys([kind] if kind else [])
        named = [key for key in supports if key in self.stated]
        if len(named) > 1:
            raise RanefError(f"{listing(named)} are one parameter, so give one of them a prior.")
        terms = {self._owners[name]: name for name in supports if name in self._owners}
        self._terms |= dict.fromkeys(terms)
        keys = {name: name for name in named} | terms | {kind: usual}
        key, name = next((own for own in keys.items() if own[0] in self.stated), (None, usual))
        self.named[name] = prior = default if key is None else self.stated[key]
        self.changed |= prior != default
        if prior.support != supports[name]:
            valid = [spelling(n) for n in ARGUMENTS if support_of(n) == supports[name]]
            raise RanefError(
                f"The prior for {key!r} cannot be {prior}, because {name!r} "
                f"{_RANGES[supports[name]]}. Use {listing(valid, len(valid), 'or')}."
            )
        if kind == "sd" and prior.is_boundless:
            raise RanefError(
                f"The prior for {key!r} cannot be {prior}: much of it lies so near zero that it "
                "would rule the groups out. For a vague prior, use half_cauchy with a large scale."
            )
        if prior.centred and not centrable:
            raise RanefError(f"Centring the predictors does not change {name!r}. Drop 'centred'.")
        return prior

    def finish(self) -> None:
        valid = self.accepted
        for key in (key for key in self.stated if key not in valid):
            classes = [kind for kind in self._classes if kind not in self._names]
            raise RanefError(
                f"The prior for {key!r} matches no parameter.{nearest(key, valid)} The names are "
                f"{listing(list(self._names), 40)}"
                + (f", the terms {listing(list(self._terms), 20)}" if self._terms else "")
                + (f", and the classes {listing(classes, len(classes))}." if classes else ".")
            )


def _slots(
    design: Design,
    family: Family,
    predictor: str,
    terms: list[str] | None,
    basis: Basis,
    scales: Mapping[str, Scale],
) -> Iterator[tuple[int, dict[str, str], str, Prior, bool]]:
    """Each coefficient's column, and the arguments of `_Matcher.take`."""
    scale, kept = scales[predictor], np.flatnonzero(basis.kept).tolist()
    if predictor == "thresholds" and terms:
        centred = design.fixed.width > 1
        default = scale.threshold(len(kept))._replace(centred=centred)
        yield from ((j, {terms[j]: REAL}, "threshold", default, centred) for j in kept)
        return
    levels = names.level_columns(
        design.fixed if predictor == "mean" else design.sides.get(predictor)
    )
    centred, positives = len(kept) > len(levels), names.scale_names(design, family, predictor)
    scale = scale if levels else scale.from_zero()
    spreads = _spreads(basis, levels, scale.measured)
    kind = "coef" if predictor == "mean" else predictor
    for j in kept[predictor == "mean" and family.ordered :]:
        supports = {names.parameter_name(family, terms[j]): REAL} if terms else {}
        if j in positives:
            kind_of_scale = positives[j].partition("(")[0]
            default = defaults.NU if predictor == "nu" else scale.positive(kind_of_scale)
            supports[positives[j]] = POSITIVE
            yield j, supports, kind_of_scale, default._replace(centred=centred), centred
        elif j in levels:
            default = scale.level()._replace(centred=centred)
            yield j, supports, kind * (len(levels) > 1), default, centred
        else:
            yield j, supports, kind, scale.slope(float(spreads[j])), False


def _spreads(basis: Basis, levels: range, measured: bool) -> Floats:
    """One over the sd that the other columns leave in each.

    On a scale without units, a rare level's effect is no larger than a common one's. So a column of
    zeros and ones counts as if half were ones.
    """
    spreads = np.asarray(np.linalg.norm(basis.transform, axis=1))
    if not measured and levels == range(1):
        root = np.linalg.inv(basis.transform[basis.kept])
        means, squares = root[0] * root[0, 0], np.square(root).sum(0)
        halves = 2 * np.sqrt((squares - means**2).clip(0))
        spreads[basis.kept] *= np.where(np.isclose(means, squares, 1e-9, 0), halves, 1.0)
    return spreads


def _block_priors(
    block: names.Block, group_basis: Floats, scale: Scale, matcher: _Matcher
) -> tuple[list[Prior], Prior]:
    """Centring changes the intercept's sd and the correlations, so they must agree on it."""
    centrable = block.terms[0] == "Intercept" and len(block.terms) > 1
    first, cor = matcher.find(block.sds[:1], "sd"), matcher.find(list(block.cors), "cor")
    wishes = {prior.centred for prior in (first, cor) if prior is not None and centrable}
    if len(wishes) > 1:
        raise RanefError(
            f"The priors for {block.sds[0]!r} and its correlations must both be centred, "
            "or neither. Add or drop the word 'centred' after them, or state only one."
        )
    centred = centrable and False not in wishes
    spreads = np.linalg.norm(group_basis[block.span], axis=1)
    spreads[0] = 1.0 if centred else spreads[0]
    sds = []
    for name, spread in zip(block.sds, spreads.tolist(), strict=True):
        own = centred and name == block.sds[0]
        sds.append(
            matcher.take({name: POSITIVE}, "sd", scale.sd(spread)._replace(centred=own), own)
        )
    default = defaults.CORRELATION._replace(centred=centrable)
    cor = cor or default._replace(centred=centred)
    matcher.changed |= bool(block.cors) and cor != default
    for name in block.cors:
        if matcher.take({name: CORRELATION}, "cor", cor, centrable) != cor:
            raise RanefError(
                f"{listing(list(block.cors))} have one joint prior, "
                "so they cannot have different ones."
            )
    return sds, cor
