"""Sample a linear model with large crossed factors, at a cost that is linear in the data.

This is the collapsed Gibbs sampler of Papaspiliopoulos, Roberts and Zanella (2020), collapsed
further. A block is a chain of nested factors with the coefficients. Given the other factors it is a
model like those of integrated.py, so its theta moves with its effects and the coefficients
integrated out, by slice sampling (Neal 2003). They are then drawn exactly.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ranef.algebra.layout import Layout
from ranef.algebra.pattern import Pattern, find_pattern
from ranef.posterior.draws import GIBBS, Draws, Settings
from ranef.posterior.guides import exact_guide, find_knees
from ranef.posterior.integrated import log_marginal, row_totals
from ranef.posterior.model import Model
from ranef.posterior.nuts import Uniform
from ranef.posterior.structure import Structure, batch_size, bordered, nested_chains
from ranef.posterior.target import Guide, Room, Target, place
from ranef.runtime.arrays import Floats, Integers
from ranef.runtime.jit import lean, lean_kernel
from ranef.runtime.progress import Progress
from ranef.runtime.threads import run_in_steps

WARMUP = 100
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
    start: Floats


class _Stand:
    """Where one chain stands in one block."""

    def __init__(self, block: _Block, random: np.random.Generator, size: int) -> None:
        guide = block.target.guide
        self.target = block.target._replace(guide=guide._replace(score=guide.score.copy()))
        self.room = Room.of(self.target)
        self.theta = block.start + 0.5 * random.standard_normal(block.start.size)
        self.widths = np.ones(block.start.size)
        self.pull = np.zeros(size)
        """A times its effects."""


class _Chain:
    def __init__(self, blocks: list[_Block], random: np.random.Generator, size: int) -> None:
        self.random, interface = random, random.bit_generator.ctypes
        self.uniform = Uniform(interface.next_double, interface.state_address)
        self.stands, self.x = [_Stand(block, random, size) for block in blocks], np.zeros(size)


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
        streams = np.random.default_rng(settings.seed).spawn(settings.chains)
        self._chains = [_Chain(self._blocks, random, layout.size) for random in streams]
        self._batch = batch_size(2.0 * layout.entry_count + 400.0 * layout.size, layout.size // 8)

    def warm_up(self) -> None:
        sweeps = WARMUP if self._settings.warmup is None else self._settings.warmup
        self._progress.begin("Warming up", sweeps * len(self._chains))

        def learn(chain: _Chain) -> Iterator[int]:
            for number in range(sweeps):
                self._sweep(chain, max(1 / (number + 2), 0.1))
                yield 1

        run_in_steps(list(map(learn, self._chains)), self._progress.step)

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
                own[:-1], own[-1] = chain.x, chain.stands[0].theta[-1]
                for block, stand in zip(self._blocks, chain.stands, strict=True):
                    root[np.ix_(block.columns, block.columns)] = stand.room.roots[0]
            draws.record(self._model, number * length + start, free, roots)
            yield count

    def _sweep(self, chain: _Chain, gain: float) -> None:
        """sigma moves with the first block, whose factor has the most levels."""
        x, size = chain.x, self._model.layout.size
        for block, stand in zip(self._blocks, chain.stands, strict=True):
            own = block.places[: block.links.shape[1]]
            x[own] = 0.0
            score = self._score - sum(other.pull for other in chain.stands if other is not stand)
            explained = np.einsum("i,i", x[:size], (self._score + score)[:size])
            totals = self._rows, self._squares - self._variance * explained
            stand.target.guide.score[:], stand.theta[-1] = (
                score[block.places],
                chain.stands[0].theta[-1],
            )
            moving = stand.widths if stand is chain.stands[0] else stand.widths[:-1]
            noise = chain.random.standard_normal(block.places.size)
            _move(
                stand.target, *totals, stand.theta, moving, gain, chain.uniform, noise, stand.room
            )
            x[block.places] = stand.room.x[:, 0]
            stand.pull = block.links @ x[own]


def _blocks(model: Model, layout: Layout, guide: Guide) -> Iterator[_Block]:
    from scipy import sparse

    half = guide.entries.copy()
    half[: guide.within] /= 2
    places = layout.tables.rows.view(np.int32), layout.tables.columns.view(np.int32)
    matrix = sparse.csc_array((half, places), shape=(layout.size,) * 2)
    matrix = matrix + matrix.T
    root = np.diag(typical := model.typical_sds)
    covariances = model.covariances._replace(knees=find_knees(layout, guide, typical))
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
        start = np.r_[target.covariances.numbers_for(root[np.ix_(columns, columns)]), model.start]
        yield _Block(
            target, effects, columns, matrix[:, effects[: effects.size - model.width]], start
        )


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
