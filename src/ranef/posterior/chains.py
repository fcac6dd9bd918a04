"""Run NUTS chains on threads, and adapt them together.

Each chain has its own random stream, and they meet only between stages, so the draws do not depend
on the number of threads.
"""

import math
from collections.abc import Iterator
from itertools import cycle

import numpy as np

from ranef.algebra.dense import positive_power
from ranef.posterior.draws import NUTS, Draws, Settings
from ranef.posterior.guides import exact_guide, used_target
from ranef.posterior.mode import Mode, Peak
from ranef.posterior.model import Model
from ranef.posterior.nuts import (
    DIVERGED,
    STATISTICS,
    STEP_SIZE,
    STEPS,
    WORK,
    LogDensity,
    Metric,
    Uniform,
    transitions,
)
from ranef.posterior.structure import Structures, batch_size
from ranef.posterior.target import Room, log_posterior, placed
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import entry_address
from ranef.runtime.progress import Progress
from ranef.runtime.threads import run_in_steps

WARMUP = 200
STAGES = (0.2, 0.55, 0.25)
"""Shares of the warm-up. After the first the guide is renewed, and after two the metric."""
ACCEPTANCE = 0.88
GUIDE_DRAWS = 10
"""From each chain."""
PRIOR_DRAWS = 10
"""What the last metric counts for, in estimating the next."""


class _Chain:
    def __init__(self, random: np.random.Generator, mode: Mode, peak: Peak) -> None:
        """Start at a draw from the approximation about a peak, with theta spread more widely."""
        self.random, self.room = random, Room.of(mode.used)
        self.work, self.gradients = np.empty((WORK, 3, mode.position.size)), 15.0
        self.state, interface = self.work[0], random.bit_generator.ctypes
        self.uniform = Uniform(interface.next_double, interface.state_address)
        noise = random.standard_normal(peak.position.size)
        dense = peak.position.size - len(peak.root)
        noise[dense:] = 1.5 * peak.root @ noise[dense:]
        for halvings in range(60):
            self.state[0] = peak.position + noise / 2**halvings
            if math.isfinite(log_posterior(mode.used, self.state[0], self.room, self.state[2])):
                break


class _Record:
    """What a chain shows in a stage of the warm-up: its positions, and then its gradients."""

    def __init__(self, dense: int) -> None:
        self.dense = dense
        self.moments = np.zeros((2, 2, dense))
        self.blocks: list[Floats] = []
        self.step_sizes: list[Floats] = []
        self.latest: list[Floats] = []

    def add(self, trace: Floats, statistics: Floats) -> None:
        apart = trace[..., : self.dense]
        self.moments += apart.sum(1), np.square(apart).sum(1)
        self.blocks.append(trace[..., self.dense :].copy())
        self.step_sizes.append(statistics[:, STEP_SIZE])
        self.latest = [*self.latest, *trace[0, -GUIDE_DRAWS:].copy()][-GUIDE_DRAWS:]


class Chains:
    def __init__(
        self,
        model: Model,
        structures: Structures,
        mode: Mode,
        settings: Settings,
        progress: Progress,
    ) -> None:
        self._model, self._structures, self._settings = model, structures, settings
        self._target, self._progress = mode.used, progress
        streams = np.random.default_rng(settings.seed).spawn(settings.chains)
        self._chains = [
            _Chain(random, mode, peak) for random, peak in zip(streams, cycle(mode.peaks))
        ]
        self._metric = Metric(
            np.ones(mode.position.size - len(mode.root)), np.ascontiguousarray(mode.root)
        )
        position = mode.position
        self._address = entry_address(
            log_posterior, mode.used, position, self._chains[0].room, position
        )
        self.step_size = 0.8

    def warm_up(self, moves: int, acceptance: float = ACCEPTANCE) -> None:
        self._progress.begin("Warming up", moves * len(self._chains))
        for stage, share in enumerate(STAGES):
            if (count := round(share * moves)) < 2:
                continue
            # Robbins and Monro's gains fall with time, and the later steps are averaged.
            gains = (1 + np.arange(count) / 5) ** -0.6 * (0.1 / (1 - acceptance)) ** 0.5
            records = [_Record(self._metric.scales.size) for _ in self._chains]
            jobs = [
                self._learn(*pair, gains, acceptance)
                for pair in zip(self._chains, records, strict=True)
            ]
            run_in_steps(jobs, self._progress.step)
            sizes = np.array([np.concatenate(record.step_sizes) for record in records])
            self.step_size = float(np.exp(np.log(sizes[:, count // 3 :]).mean()))
            if stage < 2:
                self._metric = _fisher_metric(self._metric, records)
            if stage == 0:
                self._renew_guide(np.array([draw for own in records for draw in own.latest]))

    def sample(self, thinning: int) -> Draws:
        draws = Draws.empty(self._model, NUTS, self._settings, thinning)
        self._progress.begin("Sampling", self._settings.total)
        run_in_steps(
            [self._keep(number, draws) for number in range(len(self._chains))], self._progress.step
        )
        return draws

    def _learn(
        self, chain: _Chain, record: _Record, gains: Floats, acceptance: float
    ) -> Iterator[int]:
        for trace, statistics in self._batches(chain, gains, acceptance, 1):
            record.add(trace, statistics)
            yield len(statistics)

    def _keep(self, number: int, draws: Draws) -> Iterator[int]:
        chain, first, every = self._chains[number], number * self._settings.draws, draws.thinning
        for trace, statistics in self._batches(
            chain, np.zeros(every * self._settings.draws), 0.0, every
        ):
            kept = statistics[every - 1 :: every].copy()
            kept[:, DIVERGED] = statistics[:, DIVERGED].reshape(-1, every).max(1)
            draws.statistics[:, first : first + len(kept)] = kept.T
            positions = np.ascontiguousarray(trace[0, every - 1 :: every])
            draws.record(self._model, first, *placed(self._target, positions, chain.room))
            first += len(kept)
            yield len(kept)

    def _batches(
        self, chain: _Chain, gains: Floats, acceptance: float, multiple: int
    ) -> Iterator[tuple[Floats, Floats]]:
        """Short enough for the progress bar and Ctrl-C."""
        size, step_size = chain.state.shape[1], self.step_size
        density = LogDensity(self._address, self._target, chain.room)
        while gains.size:
            most = batch_size(self._structures.gradient_cost * chain.gradients, size)
            own, gains = np.split(gains, [multiple * max(most // multiple, 1)])
            trace, statistics = np.empty((2, own.size, size)), np.empty((own.size, len(STATISTICS)))
            chain.random.standard_normal(out=trace[0])
            moving = density, self._metric, chain.uniform, chain.work
            step_size = transitions(*moving, step_size, own, acceptance, trace, statistics)
            chain.gradients = 2 * float(statistics[:, STEPS].mean())
            yield trace, statistics

    def _renew_guide(self, positions: Floats) -> None:
        """A guide for the posterior's bulk suits skewed groups better than one for its mode."""
        free, _ = placed(self._target, positions, self._chains[0].room)
        exact = self._target._replace(guide=exact_guide(self._model, self._structures.exact, free))
        theta = positions[:, exact.guide.score.size :].mean(0)
        target = used_target(exact, self._structures, theta)
        # The chains keep their z, which a link with a limited range may not allow.
        values = (
            log_posterior(target, own.state[0], own.room, own.state[2]) for own in self._chains
        )
        if all(map(math.isfinite, values)):
            self._target = target


def _fisher_metric(metric: Metric, records: list[_Record]) -> Metric:
    """Make the covariances of the positions and of the gradients equal (Seyboldt and others 2025).

    For a normal posterior that gives its covariance from few draws. The last metric is a prior.
    """
    positions, gradients = np.concatenate(
        [own for record in records for own in record.blocks], axis=1
    )
    count = len(positions)
    sums, squares = np.sum([record.moments for record in records], 0) / count
    spread, steepness = (count * (squares - sums**2)).clip(0) * [
        metric.scales**-2,
        metric.scales**2,
    ]
    scales = metric.scales * ((spread + PRIOR_DRAWS) / (steepness + PRIOR_DRAWS)) ** 0.25
    whitened = np.linalg.solve(metric.block, (positions - positions.mean(0)).T)
    pulls = metric.block.T @ (gradients - gradients.mean(0)).T
    prior = PRIOR_DRAWS * np.eye(len(whitened))
    half = positive_power(pulls @ pulls.T + prior, 0.5)
    block = np.linalg.solve(
        half, positive_power(half @ (whitened @ whitened.T + prior) @ half, 0.25)
    )
    found = Metric(scales, np.ascontiguousarray(metric.block @ block))
    return found if all(np.isfinite(part).all() for part in found) else metric
