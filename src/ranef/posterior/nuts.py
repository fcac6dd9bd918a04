"""The no-U-turn sampler (Hoffman and Gelman 2014), with multinomial draws (Betancourt 2017).

It moves in whitened coordinates, so its mass matrix is the identity. A trajectory doubles by
merging equal stretches, as a binary counter carries. Each stretch keeps three vectors: the sum of
its momenta, and those at its inner and outer ends.
"""

import math
from typing import Any, NamedTuple

from ranef.algebra.blas import dot
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import call_entry, lean, lean_kernel

MAX_DEPTH = 9
WORK = MAX_DEPTH + 6
DIVERGENCE = 1000.0
"""The error in energy at which a trajectory has diverged."""
STATISTICS = ("log_density", "energy", "acceptance", "steps", "diverged", "step_size")
LOG_DENSITY, ENERGY, ACCEPTANCE, STEPS, DIVERGED, STEP_SIZE = range(len(STATISTICS))
OUTER_KICK = 0.1932
LONGEST_STEP = 1.2
"""Half of what is stable for a standard normal, which leaves room for a steeper tail."""

_POSITION, _MOMENTUM, _GRADIENT = range(3)
_SUM, _INNER, _OUTER = range(3)


class LogDensity(NamedTuple):
    """A kernel (target, position, room, gradient) that returns it, and writes its gradient."""

    address: int
    target: Any
    room: Any


class Uniform(NamedTuple):
    """A numpy bit generator's C interface: draw(state) is uniform on [0, 1)."""

    draw: Any
    state: int


class Metric(NamedTuple):
    """Positions move by M times the momentum. M is diagonal, but for a last square block."""

    scales: Floats
    block: Floats


@lean_kernel
def transitions(
    density: LogDensity,
    metric: Metric,
    random: Uniform,
    work: Floats,
    step_size: float,
    gains: Floats,
    goal: float,
    trace: Floats,
    statistics: Floats,
) -> float:
    """Move work[0, 0] once for each gain, and return the step size for the next move.

    Each move changes log(step size) by its gain times (acceptance - goal). `work` has shape
    (WORK, 3, d). trace[0] comes with a standard normal momentum for each move, and gets the
    positions. trace[1] gets the gradients there, and `statistics` a row of STATISTICS.
    """
    state, ends, stack = work[0], work[1:4], work[4:]
    value = _evaluate(density, state)
    for move in range(gains.size):
        _copy(trace[0, move], state[_MOMENTUM])
        row = statistics[move]
        value = _transition(density, metric, random, state, value, step_size, ends, stack, row)
        step_size = min(step_size * math.exp(gains[move] * (row[ACCEPTANCE] - goal)), LONGEST_STEP)
        _copy(state[_POSITION], trace[0, move])
        _copy(state[_GRADIENT], trace[1, move])
    return step_size


@lean
def _transition(
    density: LogDensity,
    metric: Metric,
    random: Uniform,
    state: Floats,
    value: float,
    step_size: float,
    ends: Floats,
    stack: Floats,
    statistics: Floats,
) -> float:
    """ends holds the trajectory's two ends, and then the newest stretch's choice of a state."""
    first_energy = energy = dot(state[_MOMENTUM], state[_MOMENTUM]) / 2 - value
    for part in range(3):
        _copy(state[part], ends[0, part])
        _copy(state[part], ends[1, part])
    _copy(state[_MOMENTUM], stack[0, _SUM])
    weight, accepted, steps, diverged, turned = 1.0, 0.0, 0, False, False
    for depth in range(MAX_DEPTH):
        side = int(random.draw(random.state) < 0.5)
        end, new_weight, new_value, new_energy, top = ends[side], 0.0, value, energy, 0
        _copy(ends[1 - side, _MOMENTUM], stack[0, _INNER])
        _copy(end[_MOMENTUM], stack[0, _OUTER])
        for leaf in range(2**depth):
            reached = _advance(density, metric, end, step_size * (2 * side - 1))
            own_energy, steps = dot(end[_MOMENTUM], end[_MOMENTUM]) / 2 - reached, steps + 1
            if (
                not abs(own_energy - first_energy) < math.inf
                or own_energy - first_energy > DIVERGENCE
            ):
                diverged = True
                break
            own_weight = math.exp(min(first_energy - own_energy, 600.0))
            accepted, new_weight = accepted + min(own_weight, 1.0), new_weight + own_weight
            if random.draw(random.state) * new_weight < own_weight:
                new_value, new_energy = reached, own_energy
                _copy(end[_POSITION], ends[2, _POSITION])
                _copy(end[_GRADIENT], ends[2, _GRADIENT])
            top += 1
            for part in range(3):
                _copy(end[_MOMENTUM], stack[top, part])
            carries = leaf
            while carries & 1 and not turned:
                turned, top, carries = _merge(stack[top - 1], stack[top]), top - 1, carries >> 1
            if turned:
                break
        if diverged or turned:
            break
        if (
            random.draw(random.state) * weight < new_weight
        ):  # favours the newer half, which is farther
            value, energy = new_value, new_energy
            _copy(ends[2, _POSITION], state[_POSITION])
            _copy(ends[2, _GRADIENT], state[_GRADIENT])
        weight += new_weight
        if _merge(stack[0], stack[1]):
            break
    statistics[LOG_DENSITY] = value
    statistics[ENERGY] = energy
    statistics[ACCEPTANCE] = accepted / steps
    statistics[STEPS], statistics[DIVERGED], statistics[STEP_SIZE] = steps, diverged, step_size
    return value


@lean
def _advance(density: LogDensity, metric: Metric, state: Floats, step: float) -> float:
    """The two-stage splitting with the least error (McLachlan 1995).

    Near a normal density it goes about twice as far as the leapfrog for each gradient.
    """
    scales, block = metric
    _kick(metric, state, step * OUTER_KICK)
    for share in (1 - 2 * OUTER_KICK, OUTER_KICK):
        for i in range(scales.size):
            state[_POSITION, i] += step / 2 * scales[i] * state[_MOMENTUM, i]
        for a in range(len(block)):
            state[_POSITION, scales.size + a] += (
                step / 2 * dot(block[a], state[_MOMENTUM, scales.size :])
            )
        value = _evaluate(density, state)
        _kick(metric, state, step * share)
    return value


@lean
def _evaluate(density: LogDensity, state: Floats) -> float:
    arguments = density.target, state[_POSITION], density.room, state[_GRADIENT]
    value: float = call_entry(density.address, arguments)
    return value


@lean
def _kick(metric: Metric, state: Floats, step: float) -> None:
    scales, block = metric
    for i in range(scales.size):
        state[_MOMENTUM, i] += step * scales[i] * state[_GRADIENT, i]
    for a in range(len(block)):
        push = step * state[_GRADIENT, scales.size + a]
        for b in range(len(block)):
            state[_MOMENTUM, scales.size + b] += push * block[a, b]


@lean
def _merge(older: Floats, newer: Floats) -> bool:
    """Extend the older stretch by the newer. True if their union turns back on itself.

    Either stretch with one more point must not turn either, or a whole orbit could go unseen.
    """
    whole_in = whole_out = old_in = old_out = new_in = new_out = 0.0
    for i in range(older.shape[1]):
        whole = older[_SUM, i] + newer[_SUM, i]
        old, new = older[_SUM, i] + newer[_INNER, i], newer[_SUM, i] + older[_OUTER, i]
        whole_in = whole_in + whole * older[_INNER, i]
        whole_out = whole_out + whole * newer[_OUTER, i]
        old_in, old_out = old_in + old * older[_INNER, i], old_out + old * newer[_INNER, i]
        new_in, new_out = new_in + new * older[_OUTER, i], new_out + new * newer[_OUTER, i]
        older[_SUM, i], older[_OUTER, i] = whole, newer[_OUTER, i]
    return min(whole_in, whole_out, old_in, old_out, new_in, new_out) <= 0


@lean
def _copy(source: Floats, out: Floats) -> None:
    for i in range(source.size):
        out[i] = source[i]
