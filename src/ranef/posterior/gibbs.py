"""Sample a linear model with large crossed factors, at a cost that is linear in the data.

This is the collapsed Gibbs sampler of Papaspiliopoulos, Roberts and Zanella (2020), collapsed
further. A block is a chain of nested factors with the coefficients. Given the other factors it is a
model like those of integrated.py, so its theta moves with its effects and the coefficients
integrated out, by slice sampling (Neal 2003). They are then drawn exactly.
"""

import math
from collections.abc import Iterator
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from ranef.algebra.layout import Layout, bordered
from ranef.algebra.pattern import Pattern, find_pattern
from ranef.posterior.covariance import fill_roots
from ranef.posterior.distributions import log_prior
from ranef.posterior.draws import GIBBS, Draws, Settings
from ranef.posterior.guides import exact_guide, find_knees
from ranef.posterior.heights import Heights
from ranef.posterior.integrated import log_marginal, row_totals
from ranef.posterior.mode import NEGLIGIBLE, other_starts
from ranef.posterior.model import Model
from ranef.posterior.nuts import Uniform
from ranef.posterior.structure import Structure, batch_size, nested_chains
from ranef.posterior.target import Guide, Room, Target, place
from ranef.runtime.arrays import Floats, Integers
from ranef.runtime.jit import lean, lean_kernel
from ranef.runtime.progress import Progress
from ranef.runtime.threads import run_in_steps

SCOUTING, WARMUP = 20, 100
"""Numbers of sweeps."""
WIDE = 10.0
MOST_WIDENINGS, MOST_SHRINKS = 10, 200


class _Block(NamedTuple):
    target: Target
    """Its guide's score is that of the response itself."""
    places: Integers
    """Where its effects, and then the coefficients, stand in the model's x."""
    columns: Integers
    """Where its Lambda stands in the model's."""
    links: Any
    """The columns of the guide's A for its effects, as a sparse matrix."""


class _Stand:
    """Where one chain stands in one block."""

    def __init__(self, block: _Block, root: Floats, numbers: Floats) -> None:
        guide, own = block.target.guide, root[np.ix_(block.columns, block.columns)]
        self.target = block.target._replace(guide=guide._replace(score=guide.score.copy()))
        self.room = Room.of(self.target)
        self.theta = np.r_[self.target.covariances.numbers_for(own), numbers]
        self.widths = np.ones(self.theta.size)
        self.pull = np.zeros(block.links.shape[0])
        """A times its effects."""


class _Chain:
    def __init__(
        self, blocks: list[_Block], random: np.random.Generator, root: Floats, numbers: Floats
    ) -> None:
        self.random, interface = random, random.bit_generator.ctypes
        self.uniform = Uniform(interface.next_double, interface.state_address)
        self.stands = [_Stand(block, root, numbers) for block in blocks]
        self.x, self._blocks = np.zeros(blocks[0].links.shape[0]), blocks

    @property
    def log_sigma(self) -> float:
        """It moves with the first block, whose factor has the most levels."""
        return float(self.stands[0].theta[-1])

    @property
    def root(self) -> Floats:
        out = np.zeros((sum(block.columns.size for block in self._blocks),) * 2)
        for block, stand in zip(self._blocks, self.stands, strict=True):
            out[np.ix_(block.columns, block.columns)] = stand.room.roots[0]
        return out

    def follower(self, random: np.random.Generator) -> _Chain:
        """A chain that goes on from here, with a stream of its own."""
        chain = _Chain(self._blocks, random, self.root, np.array([self.log_sigma]))
        chain.x[:] = self.x
        for new, old in zip(chain.stands, self.stands, strict=True):
            new.widths[:], new.pull = old.widths, old.pull
        return chain


class Gibbs:
    def __init__(self, model: Model, settings: Settings, progress: Progress) -> None:
        self._model, self._settings, self._progress = model, settings, progress
        links = [(a, b) for a, b in model.layout.pairs if a != b]
        layout = bordered(model.layout, links, model.width)
        origin = np.r_[np.zeros(layout.size), model.start][None]
        guide = exact_guide(model, Structure(layout, Pattern.dense(0)), origin)
        self._blocks = list(_blocks(model, layout, guide))
        # The guide's weights are those of the first sigma.
        self._score, self._variance = guide.score, math.exp(2 * model.start[0])
        self._rows, self._squares = row_totals(model)
        self._batch = batch_size(2.0 * layout.entry_count + 400.0 * layout.size, layout.size // 8)
        *streams, spare = np.random.default_rng(settings.seed).spawn(settings.chains + 1)
        peaks = self._find_peaks(guide, Heights(model, layout, guide), spare)
        self._chains = [peak.follower(random) for random, peak in zip(streams, cycle(peaks))]

    def _find_peaks(
        self, guide: Guide, heights: Heights, random: np.random.Generator
    ) -> list[_Chain]:
        """Scouts that have reached the highest ground, the best first.

        What the coefficients do not explain, any factor can, and no sweep hands it to another. So
        each block gets the first turn in one scout, with wide sds.
        """
        model, typical = self._model, self._model.typical_sds
        wide = (np.isin(np.arange(typical.size), block.columns) for block in self._blocks)
        starts = [(np.diag(typical * np.where(own, WIDE, 1)), model.start) for own in wide]
        starts += other_starts(model, guide) if model.specification.priors.stated else []
        scouts = [
            _Chain(self._blocks, own, *start)
            for own, start in zip(random.spawn(len(starts)), starts, strict=True)
        ]
        for scout, (root, _) in zip(scouts, starts, strict=True):
            widest = np.argmax(root.diagonal() / typical)
            self._update(
                scout, next(n for n, own in enumerate(self._blocks) if widest in own.columns), 0.0
            )
        self._adapt("Seeking peaks", scouts, SCOUTING)
        found = np.array(
            [heights.log_likelihood(own.root, own.log_sigma) + _log_prior(own) for own in scouts]
        )
        order = np.argsort(-found)
        return [scouts[n] for n in order if not found[n] < found[order[0]] - NEGLIGIBLE]

    def warm_up(self) -> None:
        self._adapt(
            "Warming up",
            self._chains,
            WARMUP if self._settings.warmup is None else self._settings.warmup,
        )

    def _adapt(self, task: str, chains: list[_Chain], sweeps: int) -> None:
        def learn(chain: _Chain) -> Iterator[int]:
            for number in range(sweeps):
                self._sweep(chain, max(1 / (number + 2), 0.1))
                yield 1

        self._progress.begin(task, sweeps * len(chains))
        run_in_steps(list(map(learn, chains)), self._progress.step)

    def sample(self, thinning: int) -> Draws:
        draws = Draws.empty(self._model, GIBBS, self._settings, thinning)
        self._progress.begin("Sampling", self._settings.total)
        run_in_steps(
            [self._keep(number, draws) for number in range(len(self._chains))], self._progress.step
        )
        return draws

    def _keep(self, number: int, draws: Draws) -> Iterator[int]:
        chain, length, order = self._chains[number], self._settings.draws, self._model.layout.width
        for start in range(0, length, self._batch):
            count = min(self._batch, length - start)
            free, roots = np.empty((count, chain.x.size + 1)), np.zeros((count, order, order))
            for own, root in zip(free, roots, strict=True):
                for _ in range(draws.thinning):
                    self._sweep(chain, 0.0)
                own[:-1], own[-1], root[:] = chain.x, chain.log_sigma, chain.root
            draws.record(self._model, number * length + start, free, roots)
            yield count

    def _sweep(self, chain: _Chain, gain: float) -> None:
        for number in range(len(self._blocks)):
            self._update(chain, number, gain)

    def _update(self, chain: _Chain, number: int, gain: float) -> None:
        """The block sees the response less the other factors' effects."""
        block, stand, x = self._blocks[number], chain.stands[number], chain.x
        own, size = block.places[: block.links.shape[1]], self._model.layout.size
        x[own] = 0.0
        score = self._score - sum(other.pull for other in chain.stands if other is not stand)
        explained = np.einsum("i,i", x[:size], (self._score + score)[:size])
        totals = self._rows, self._squares - self._variance * explained
        stand.target.guide.score[:] = score[block.places]
        stand.theta[-1] = chain.log_sigma
        moving = stand.widths[:-1] if number else stand.widths
        noise = chain.random.standard_normal(block.places.size)
        _move(stand.target, *totals, stand.theta, moving, gain, chain.uniform, noise, stand.room)
        x[block.places] = stand.room.x[:, 0]
        stand.pull = block.links @ x[own]


def _log_prior(chain: _Chain) -> float:
    shares = (
        _prior_share(own.target, own.theta, own.room, own is chain.stands[0])
        for own in chain.stands
    )
    return sum(shares)


@lean_kernel
def _prior_share(target: Target, theta: Floats, room: Room, with_sigma: bool) -> float:
    covariances, priors = target.covariances, target.density.priors
    total = fill_roots(covariances, theta, room.roots, room.slopes[0], room.slopes[1])
    for a in range(covariances.levels.size):
        total += covariances.levels[a] * math.log(room.roots[0, a, a])
    return total + with_sigma * log_prior(priors, len(priors) - 1, theta[-1])[0]


def _blocks(model: Model, layout: Layout, guide: Guide) -> Iterator[_Block]:
    from scipy import sparse

    half = guide.entries.copy()
    half[: guide.within] /= 2
    places = layout.tables.rows.view(np.int32), layout.tables.columns.view(np.int32)
    matrix = sparse.csc_array((half, places), shape=(layout.size,) * 2)
    matrix = matrix + matrix.T
    covariances = model.covariances._replace(knees=find_knees(layout, guide, model.typical_sds))
    for chain in nested_chains(model.layout):
        members = chain + [len(model.layout.groups)] * bool(model.width)
        own, groups = layout.of_factors(members), [layout.groups[number] for number in members]
        entries = np.concatenate(
            [guide.entries[layout.pairs[members[a], members[b]].entries] for a, b in own.pairs]
        )
        effects = np.r_[tuple(group.effects for group in groups)]
        columns = np.r_[tuple(group.columns for group in groups[: len(chain)])]
        part = guide._replace(
            groups=own.tables.groups,
            pattern=find_pattern(own),
            entries=entries,
            score=guide.score[effects],
            prior_score=guide.prior_score[effects],
        )
        target = Target(model.density, covariances.of_columns(columns), part)
        yield _Block(target, effects, columns, matrix[:, effects[: effects.size - model.width]])


@lean_kernel
def _move(
    target: Target,
    rows: float,
    squares: float,
    theta: Floats,
    widths: Floats,
    gain: float,
    random: Uniform,
    noise: Floats,
    room: Room,
) -> None:
    """Move each number of theta that has a width, and then draw `room.x`."""
    value = log_marginal(target, rows, squares, theta, room)
    for j in range(widths.size):
        before = theta[j]
        value = _slice(target, rows, squares, theta, j, value, widths[j], random, room)
        widths[j] *= (4 * abs(theta[j] - before) / widths[j] + 0.01) ** gain
    place(target.guide, noise, room)


@lean
def _slice(
    target: Target,
    rows: float,
    squares: float,
    theta: Floats,
    j: int,
    value: float,
    width: float,
    random: Uniform,
    room: Room,
) -> float:
    """Step out and shrink. Returns the new log density, and leaves `room` at the new theta."""
    origin, floor = theta[j], value + math.log(1 - random.draw(random.state))
    low = origin - width * random.draw(random.state)
    high, leftward = low + width, int((MOST_WIDENINGS + 1) * random.draw(random.state))
    for _ in range(leftward):
        theta[j] = low
        if not log_marginal(target, rows, squares, theta, room) > floor:
            break
        low -= width
    for _ in range(MOST_WIDENINGS - leftward):
        theta[j] = high
        if not log_marginal(target, rows, squares, theta, room) > floor:
            break
        high += width
    for _ in range(MOST_SHRINKS):
        theta[j] = low + (high - low) * random.draw(random.state)
        value = log_marginal(target, rows, squares, theta, room)
        if value >= floor:
            break
        low, high = (theta[j], high) if theta[j] < origin else (low, theta[j])
    return value
