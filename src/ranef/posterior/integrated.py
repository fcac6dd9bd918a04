"""Sample a linear model with normal priors, whose coefficients and effects integrate out.

Its guide is exact, so theta has a closed-form posterior in a few dimensions, and x given theta is
normal. theta comes from Metropolis-Hastings with independent proposals (Tierney 1994): a
multivariate t about each peak, fitted by importance sampling.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from ranef.algebra.dense import cholesky
from ranef.posterior.distributions import log_prior
from ranef.posterior.draws import INTEGRATED, Draws, Settings
from ranef.posterior.mode import Mode
from ranef.posterior.model import Model
from ranef.posterior.structure import Structures, batch_size
from ranef.posterior.target import Room, Target, condition, placed
from ranef.runtime.arrays import Floats, Integers
from ranef.runtime.jit import kernel, lean, lean_kernel
from ranef.runtime.progress import Progress
from ranef.runtime.threads import run_in_steps

DF = 6.0
PILOT, ROUNDS = 400, 3
"""The proposals in each round of fitting."""
REPEATS = 0.15
"""The share of kept draws that may repeat the one before."""
MOST_THINNING = 12
NUTS_GRADIENTS = 15
"""About the gradients that NUTS needs for as good a draw."""
LEAST_SHARE = 0.1


class _Proposal(NamedTuple):
    """A mixture, with a component for each of the posterior's peaks."""

    centres: Floats
    roots: Floats
    shares: Floats

    def draw(self, random: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        """Values of theta, and their log densities less a constant."""
        units = random.standard_normal((count, self.centres.shape[1]))
        units /= np.sqrt(random.chisquare(DF, (count, 1)) / DF)
        parts = self.shares.cumsum()[:-1].searchsorted(random.random(count))
        thetas = (self.centres[:, None] + units @ self.roots.mT)[parts, np.arange(count)]
        return thetas, np.logaddexp.reduce(self._logs(thetas))

    def refitted(self, thetas: Floats, weights: Floats) -> _Proposal:
        """To the weighted draws' moments, as far as they are enough to go by."""
        owned, centres, roots = special.softmax(self._logs(thetas), 0) * weights + 1e-100, [], []
        for own, centre, root in zip(
            owned / owned.sum(1)[:, None], self.centres, self.roots, strict=True
        ):
            trust, mean = 1 / (1 + 3 * centre.size * own @ own), own @ thetas
            covariance = 0.9 * (thetas - mean).T * own @ (thetas - mean)
            centres.append(trust * mean + (1 - trust) * centre)
            roots.append(cholesky(trust * covariance + (1 - trust) * root @ root.T))
        shares = owned.sum(1) + LEAST_SHARE
        return _Proposal(np.array(centres), np.array(roots), shares / shares.sum())

    def _logs(self, thetas: Floats) -> Floats:
        """Each component's log density, with its share."""
        units = (thetas - self.centres[:, None]) @ np.linalg.inv(self.roots).mT
        heights = np.log(self.shares) - np.log(self.roots.diagonal(0, 1, 2)).sum(1)
        return np.asarray(
            heights[:, None] - (DF + thetas.shape[1]) / 2 * np.log1p(np.square(units).sum(2) / DF)
        )


def is_integrable(model: Model) -> bool:
    design, family, _, priors, *_ = model.specification
    normal = all(
        own.name == "normal" for (name, _), own in priors.coefficients.items() if name == "mean"
    )
    return family.linear and normal and not design.sides


def row_totals(model: Model) -> tuple[float, float]:
    """The number of rows, and the weighted sum of squares of the response less the offset."""
    (response, precisions), kept = model.density.rowwise.data, model.density.rowwise.weights
    return float(kept.sum()), float(kept * precisions @ (response - model.density.offset) ** 2)


class Integrated:
    def __init__(
        self,
        model: Model,
        structures: Structures,
        mode: Mode,
        settings: Settings,
        progress: Progress,
    ) -> None:
        self._model, self._structures, self._settings = model, structures, settings
        self._target, self._progress = mode.exact, progress
        *self._streams, self._random = np.random.default_rng(settings.seed).spawn(
            settings.chains + 1
        )
        spreads = [peak.root[model.width :] for peak in mode.peaks]
        self._proposal = _Proposal(
            np.array([peak.position[mode.exact.guide.score.size :] for peak in mode.peaks]),
            np.array([cholesky(own @ own.T) for own in spreads]),
            np.full(len(spreads), 1 / len(spreads)),
        )
        self._rows = row_totals(model)
        self._batch = batch_size(structures.exact.cost, mode.position.size)

    def warm_up(self) -> int | None:
        """Fit the proposal. Returns the thinning that it needs, or None if NUTS would be faster."""
        affordable = (
            NUTS_GRADIENTS * self._structures.gradient_cost / (self._structures.exact.cost + 1) - 1
        )
        if affordable < 2:
            return None
        self._progress.begin("Warming up", PILOT * ROUNDS)
        room = Room.of(self._target)
        for _ in range(ROUNDS):
            thetas, logs = self._proposal.draw(self._random, PILOT)
            for start in range(0, PILOT, self._batch):
                own = slice(start, start + self._batch)
                _weigh(self._target, *self._rows, thetas[own], room, logs[own])
                self._progress.step(len(logs[own]))
            if logs.max() == -np.inf:
                return None
            weights = np.exp(logs - logs.max())
            weights /= weights.sum()
            self._proposal = self._proposal.refitted(thetas, weights)
        # From each pilot draw, the chance of leaving in one move.
        ordered = np.sort(weights[weights > 0])
        leaving = (ordered.cumsum() / ordered + np.arange(ordered.size)[::-1]) / PILOT
        fitting = range(1, int(min(affordable, MOST_THINNING)) + 1)
        return next(
            (moves for moves in fitting if ordered @ (1 - leaving) ** moves < REPEATS), None
        )

    def sample(self, thinning: int) -> Draws:
        draws = Draws.empty(self._model, INTEGRATED, self._settings, thinning)
        self._progress.begin("Sampling", self._settings.total)
        run_in_steps(
            [self._keep(number, draws) for number in range(len(self._streams))], self._progress.step
        )
        return draws

    def _keep(self, number: int, draws: Draws) -> Iterator[int]:
        random, room, length = self._streams[number], Room.of(self._target), self._settings.draws
        thetas, weights = self._proposal.centres[:1], np.full(1, -np.inf)
        for start in [-1, *range(0, length, self._batch)]:  # the first batch forgets the start
            count = 10 if start < 0 else min(self._batch, length - start)
            proposed, logs = self._proposal.draw(random, count * draws.thinning)
            _weigh(self._target, *self._rows, proposed, room, logs)
            thetas, weights = np.r_[thetas[-1:], proposed], np.r_[weights[-1:], logs]
            states = _walk(weights, random.standard_exponential(weights.size))
            thetas, weights = (
                own[states[draws.thinning :: draws.thinning]] for own in (thetas, weights)
            )
            if start >= 0:
                positions = np.c_[
                    random.standard_normal((count, self._target.guide.score.size)), thetas
                ]
                draws.record(
                    self._model, number * length + start, *placed(self._target, positions, room)
                )
                yield count


@lean_kernel
def _weigh(
    target: Target, rows: float, squares: float, thetas: Floats, room: Room, logs: Floats
) -> None:
    """Turn the proposals' log densities into log importance weights."""
    for draw in range(len(thetas)):
        logs[draw] = log_marginal(target, rows, squares, thetas[draw], room) - logs[draw]


@lean
def log_marginal(target: Target, rows: float, squares: float, theta: Floats, room: Room) -> float:
    """The log posterior of theta, which ends with log(sigma), from the `row_totals`."""
    priors, log_sigma, explained = target.density.priors, theta[-1], 0.0
    total, _ = condition(target, theta, room, room.slopes[1])
    for effect in range(len(room.whitened)):
        explained += room.whitened[effect, 0] ** 2
    total += (explained - squares * math.exp(-2 * log_sigma)) / 2 - rows * log_sigma
    total += log_prior(priors, len(priors) - 1, log_sigma)[0]
    return total if abs(total) < math.inf else -math.inf


@kernel
def _walk(log_weights: Floats, exponentials: Floats) -> Integers:
    """Which proposal the chain is at after each move. It starts at the first."""
    states = np.zeros(log_weights.size, np.int64)
    for move in range(1, states.size):
        accepted = log_weights[move] + exponentials[move] > log_weights[states[move - 1]]
        states[move] = move if accepted else states[move - 1]
    return states
