"""What a sampler hands on, in the user's units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ranef.families import names
from ranef.posterior.diagnostics import Diagnostics, diagnose, plain_rhat
from ranef.posterior.model import Model, Specification
from ranef.posterior.nuts import MAX_DEPTH, STATISTICS
from ranef.runtime.arrays import Floats
from ranef.runtime.memory import require_memory

NUTS, INTEGRATED, GIBBS, PRIOR = METHODS = ("nuts", "integrated", "gibbs", "prior")
MIN_ESS, MAX_RHAT, MAX_EFFECT_RHAT = 400, 1.01, 1.05


class Settings(NamedTuple):
    chains: int
    draws: int
    """For each chain."""
    warmup: int | None
    seed: int

    @property
    def total(self) -> int:
        return self.chains * self.draws


@dataclass(frozen=True, eq=False)
class Draws:
    """The last axis of each array has the draws, chain after chain."""

    method: str
    settings: Settings
    thinning: int
    """The moves from one kept draw to the next."""
    coefficients: Floats
    """Of every column of every predictor, with zeros for those that are aliased."""
    roots: Floats
    """Lambda, shape (K, K, draws). The group effects have covariance Lambda Lambda'."""
    effects: Floats
    """In the order of the model's layout."""
    statistics: Floats
    """NUTS's `STATISTICS`. The other methods have no rows."""

    @classmethod
    def empty(cls, model: Model, method: str, settings: Settings, thinning: int = 1) -> Draws:
        shapes = _shapes(model.specification, method)
        require_memory(
            settings.total * (sum(map(np.prod, shapes)) + 30.0 * model.covariances.size + 30),
            f"{settings.total:,} draws of {model.layout.size + len(model.to_user):,} parameters",
            "Ask for fewer draws.",
        )
        arrays = (np.empty((*shape, settings.total)) for shape in shapes)
        return cls(method, settings, thinning, *arrays)

    def suits(self, specification: Specification) -> bool:
        arrays = self.coefficients, self.roots, self.effects, self.statistics
        return [own.shape[:-1] for own in arrays] == _shapes(specification, self.method)

    def record(self, model: Model, first: int, free: Floats, roots: Floats) -> None:
        """Store rows of x and the other free coefficients, with their Lambda, from this draw on."""
        own, size = slice(first, first + len(free)), model.layout.size
        self.coefficients[:, own] = model.to_user[:, :-1] @ free[:, size:].T + model.to_user[:, -1:]
        self.roots[..., own] = (model.uncentre @ roots).transpose(1, 2, 0)
        for group in model.layout.groups:
            effects = free[:, group.effects].reshape(len(free), group.width, -1)
            effects = model.uncentre[group.columns, group.columns] @ effects
            self.effects[group.effects, own] = effects.reshape(len(free), -1).T

    def mapped(self, change: Callable[[Floats], Floats]) -> Draws:
        """One chain, from a choice or a summary along the last axis."""
        arrays = [
            change(own) for own in (self.coefficients, self.roots, self.effects, self.statistics)
        ]
        return Draws(
            self.method, self.settings._replace(chains=1, draws=arrays[0].shape[-1]), 1, *arrays
        )

    def statistic(self, name: str) -> Floats:
        return self.statistics[STATISTICS.index(name)] if len(self.statistics) else np.zeros(1)

    @property
    def divergences(self) -> int:
        return int(np.sum(self.statistic("diverged") > 0))

    @property
    def saturation(self) -> float:
        """The share of draws whose trajectory was cut short."""
        return float(np.mean(self.statistic("steps") >= 2**MAX_DEPTH - 1))

    def by_chain(self, values: Floats) -> Floats:
        return values.reshape(*values.shape[:-1], self.settings.chains, self.settings.draws)


def _shapes(specification: Specification, method: str) -> list[tuple[int, ...]]:
    layout = specification.products.layout
    count = sum(own.kept.size for own in specification.bases.values())
    return [(count,), (layout.width,) * 2, (layout.size,), (len(STATISTICS) * (method == NUTS),)]


@dataclass(frozen=True, eq=False)
class Sampled:
    specification: Specification
    draws: Draws

    @cached_property
    def coefficients(self) -> dict[str, Floats]:
        """By predictor."""
        bases = self.specification.bases
        ends = np.cumsum([basis.kept.size for basis in bases.values()])
        return dict(zip(bases, np.split(self.draws.coefficients, ends[:-1]), strict=True))

    @cached_property
    def terms(self) -> dict[str, dict[str, Floats]]:
        """The coefficients that tables list, by predictor and name."""
        design, family, response, priors, *_ = self.specification
        return {
            predictor: {
                name: self.coefficients[predictor][column]
                for column, name in enumerate(own)
                if (predictor, column) in priors.coefficients
            }
            for predictor, own in names.coefficient_names(design, family, response).items()
        }

    @cached_property
    def sds(self) -> Floats:
        return np.asarray(np.linalg.norm(self.draws.roots, axis=1))

    @cached_property
    def population(self) -> dict[str, Floats]:
        """Every parameter but the groups' own effects."""
        design, family, *_ = self.specification
        roots = self.draws.roots
        found: dict[str, Floats] = {}
        for own in self.terms.values():
            found |= {names.parameter_name(family, name): values for name, values in own.items()}
        for block in names.blocks(design):
            found |= dict(zip(block.sds, self.sds[block.span], strict=True))
            for name, (a, b) in block.cors.items():
                found[name] = (roots[a] / self.sds[a] * roots[b] / self.sds[b]).sum(0).clip(-1, 1)
        for predictor, values in self.coefficients.items():
            for column, name in names.scale_names(design, family, predictor).items():
                if self.specification.bases[predictor].kept[column]:
                    found[name] = np.exp(values[column].clip(max=300))  # a vague prior's
        return found

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """For `population`."""
        values = np.array(list(self.population.values())).reshape(-1, self.draws.settings.total)
        return diagnose(self.draws.by_chain(values))

    @cached_property
    def effect_rhats(self) -> Floats:
        """Effects that are drawn exactly need none."""
        checked = (
            self.draws.effects if self.draws.method in (NUTS, GIBBS) else self.draws.effects[:0]
        )
        return plain_rhat(self.draws.by_chain(checked))

    @property
    def mixed(self) -> bool:
        rhat, bulk, tail, _ = self.diagnostics
        enough = (rhat <= MAX_RHAT) & (bulk >= MIN_ESS) & (tail >= MIN_ESS)
        return bool(enough.all() and (self.effect_rhats <= MAX_EFFECT_RHAT).all())

    @property
    def converged(self) -> bool:
        return self.draws.method == PRIOR or (self.mixed and not self.draws.divergences)
