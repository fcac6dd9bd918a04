"""Whether a sampler's chains agree."""

from typing import Any

import numpy as np
from scipy import special

from ranef.errors import RanefError
from ranef.inference.bayes.tables import effect_names
from ranef.plots import smoothing
from ranef.plots.look import FAINT, INK, Picture, series, short, swatch
from ranef.plots.view import View, chosen
from ranef.posterior.draws import Sampled
from ranef.runtime.arrays import Floats

SHOWN, MOST_SHOWN, MOST_CHAINS, MOST_STEPS, BINS = 8, 30, 12, 1_000, 20


def trace(view: View, parameters: Any = None) -> Picture:
    sampled, found, note = _draws(view, parameters)
    diverged = np.flatnonzero(sampled.draws.statistic("diverged")) % sampled.draws.settings.draws
    picture = Picture.of(
        0.5 + 0.85 * len(found),
        "Each chain's density and trace",
        "Chains that have converged overlap, and show no trend.",
        "Black ticks are divergences." * bool(diverged.size),
        note,
    )
    grid = picture.subplots(len(found), 2, squeeze=False, width_ratios=[1, 2])
    for (left, right), (name, chains) in zip(grid, found.items(), strict=True):
        ends = smoothing.padded(smoothing.span(chains, 0.002), chains)
        steps = np.arange(0, chains.shape[1], -(-chains.shape[1] // MOST_STEPS))
        for number, own in enumerate(chains):
            colour = series(number, len(chains))["color"]
            left.plot(
                *smoothing.density(own, ends, 1.4 * smoothing.bandwidth(own)), color=colour, lw=1.0
            )
            right.plot(steps + 1, own[steps], color=colour, lw=0.4, alpha=0.6)
        right.plot(diverged + 1, np.full(diverged.size, chains.min()), "|", color=INK)
        left.set(yticks=[], ylim=(0, None))
        left.set_title(short(view.name(name), 60), loc="left")
        left.locator_params(axis="x", nbins=4)
        right.locator_params(axis="y", nbins=3)
        right.set_xmargin(0)
        if right is not grid[-1, 1]:
            right.set_xticks([])
    grid[-1, 1].set_xlabel("draw")
    _key(picture, len(chains))
    return picture


def ranks(view: View, parameters: Any = None) -> Picture:
    """Vehtari and others (2021)."""
    _, found, note = _draws(view, parameters)
    across = 2 if len(found) == 4 else 3
    picture = Picture.of(
        0.5 + 1.5 * -(-len(found) // across),
        "Each chain's ranks among all draws",
        "Chains that have converged are flat. Independent draws would lie in the band 95% of the "
        "time.",
        note,
    )
    for axes, (name, chains) in zip(
        picture.panels(len(found), across, sharex=True, sharey=True), found.items(), strict=True
    ):
        bins = chains.ravel().argsort().argsort().reshape(chains.shape) * BINS // chains.size
        expected = chains.shape[1] / BINS
        margin = special.ndtri(0.975) * np.sqrt(expected * (1 - 1 / BINS) * (1 - 1 / len(chains)))
        axes.axhspan(expected - margin, expected + margin, color=FAINT, lw=0)
        for number, own in enumerate(bins):
            edges = np.linspace(0, chains.size, BINS + 1)
            axes.stairs(
                np.bincount(own, minlength=BINS),
                edges,
                baseline=None,
                color=series(number, len(chains))["color"],
            )
        axes.set_title(short(view.name(name), 28))
        axes.locator_params(nbins=3)
    axes.set_ylim(0, max(axes.get_ylim()[1], 1.8 * expected))
    picture.label_axes("rank", "draws")
    _key(picture, len(chains))
    return picture


def _draws(view: View, wanted: Any) -> tuple[Sampled, dict[str, Floats], str]:
    """By chain. Of many parameters, those with the fewest effective draws."""
    if not isinstance(sampled := view.subject.result, Sampled):
        raise RanefError("A fit has no chains. Use sample in place of fit.")
    found, note = sampled.population, ""
    names = list(found)
    if wanted is not None:
        found = found | {
            name: sampled.draws.effects[row] for name, row in effect_names(sampled).items()
        }
        names = np.array(list(found), object)[
            chosen("The posterior has no parameter", wanted, list(found), MOST_SHOWN)
        ].tolist()
    elif len(names) > SHOWN:
        note = (
            f"These are the {SHOWN} of {len(names):,} parameters with the fewest effective draws."
        )
        names = [names[j] for j in np.sort(np.argsort(sampled.diagnostics[1])[:SHOWN])]
    if sampled.draws.settings.chains > MOST_CHAINS:
        note += f" The first {MOST_CHAINS} chains are shown."
    return (
        sampled,
        {name: sampled.draws.by_chain(found[name])[:MOST_CHAINS] for name in names},
        note,
    )


def _key(picture: Picture, count: int) -> None:
    picture.key(
        [
            (swatch(color=series(number, count)["color"]), str(number + 1))
            for number in range(count)
        ],
        "chain",
    )
