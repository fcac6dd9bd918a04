"""R-hat, effective sample sizes and Monte Carlo errors (Vehtari and others 2021).

Each takes draws of shape (parameters, chains, draws), and treats all the parameters at once.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from ranef.runtime.arrays import Floats

BLOCK_NUMBERS = 2**18
FEWEST_DRAWS = 8


class Diagnostics(NamedTuple):
    rhat: Floats
    ess_bulk: Floats
    ess_tail: Floats
    mcse: Floats
    """Of the mean."""


def diagnose(draws: Floats) -> Diagnostics:
    out = np.full((4, len(draws)), np.nan)
    if draws.shape[2] >= FEWEST_DRAWS:
        size = 2 * draws.shape[1] * (draws.shape[2] // 2)
        scores = special.ndtri((np.arange(2 * size) / 2 + 5 / 8) / (size + 1 / 4))
        with np.errstate(all="ignore"):
            for block in _blocks(draws):
                out[:, block] = _diagnose(_halves(draws[block]), scores)
    return Diagnostics(*out)


def plain_rhat(draws: Floats) -> Floats:
    """Split R-hat without ranks, which is cheap enough for any number of group effects."""
    if draws.shape[2] < FEWEST_DRAWS:
        return np.full(len(draws), np.nan)
    with np.errstate(all="ignore"):
        return np.concatenate(
            [np.empty(0), *(_rhat(_halves(draws[own])) for own in _blocks(draws))]
        )


def _blocks(draws: Floats) -> list[slice]:
    size = max(BLOCK_NUMBERS // (draws.shape[1] * draws.shape[2]), 1)
    return [slice(start, start + size) for start in range(0, len(draws), size)]


def _halves(draws: Floats) -> Floats:
    half = draws.shape[2] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _diagnose(draws: Floats, scores: Floats) -> tuple[Floats, ...]:
    normal, ordered = _normalised(draws, scores)
    size = ordered.shape[1]
    middle = (ordered[:, size // 2 - 1] + ordered[:, size // 2]) / 2
    folded, _ = _normalised(np.abs(draws - middle[:, None, None]), scores)
    tails = (draws <= ordered[:, int(p * (size - 1)), None, None] for p in (0.05, 0.95))
    bulk, low, high, plain = _ess(np.concatenate([normal, *tails, draws])).reshape(4, -1)
    rhat = np.maximum(_rhat(normal), _rhat(folded))
    return rhat, bulk, np.minimum(low, high), ordered.std(1, ddof=1) / np.sqrt(plain)


def _normalised(draws: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """The normal scores of the draws' ranks, with ties averaged, and the draws in order."""
    flat = draws.reshape(len(draws), -1)
    order = flat.argsort(1) + flat.shape[1] * np.arange(len(flat))[:, None]
    ordered, changes = flat.ravel()[order], np.ones(flat.shape, bool)
    changes[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(changes)
    lengths, out = np.diff(starts, append=flat.size), np.empty(flat.size)
    out[order.ravel()] = scores[2 * (starts % flat.shape[1]) + lengths - 1].repeat(lengths)
    return out.reshape(draws.shape), ordered


def _rhat(draws: Floats) -> Floats:
    length, within = draws.shape[2], draws.var(2, ddof=1).mean(1)
    return np.asarray(np.sqrt((length - 1) / length + draws.mean(2).var(1, ddof=1) / within))


def _ess(draws: Floats) -> Floats:
    """Autocorrelations are summed in pairs, while those are positive and falling (Geyer 1992)."""
    count, chains, length = draws.shape
    means, size = draws.mean(2), 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(draws - means[..., None], size)
    power = (np.square(spectrum.real) + np.square(spectrum.imag)).mean(1)
    covariances = np.fft.irfft(power, size)[:, : length // 2 * 2] / length
    within = covariances[:, :1] * length / (length - 1)
    correlations = 1 - (within - covariances) / (covariances[:, :1] + means.var(1, ddof=1)[:, None])
    correlations[:, 0] = 1.0
    pairs = correlations[:, ::2] + correlations[:, 1::2]
    pairs[:, -1] = 0.0
    stop = (pairs <= 0).argmax(1)
    total = np.minimum.accumulate(pairs.clip(0), axis=1).sum(1)
    time = 2 * total - 1 + correlations[np.arange(count), 2 * stop].clip(0)
    return np.asarray(chains * length / np.maximum(time, 1 / np.log10(chains * length)))
