"""The data beside data that the model, or its priors, would give."""

from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from ranef.errors import RanefError
from ranef.families.family import Times
from ranef.plots import smoothing
from ranef.plots.look import INK, SKY, Picture, categories, swatch
from ranef.plots.survival import Steps
from ranef.plots.view import View
from ranef.posterior.draws import Sampled
from ranef.posterior.model import build_model
from ranef.posterior.prior_draws import sample_prior
from ranef.runtime.arrays import Floats

MOST_SETS, FEWEST_SETS, MOST_NUMBERS = 60, 8, 4_000_000
MOST_BARS, FEWEST_GROUPS = 30, 5


def predictive_check(view: View, group: str | None = None) -> Picture:
    view.require_distribution("survival")
    if view.subject.prior_only:
        return prior_check(view, group)
    return _check(view.counted, group, "posterior" if view.subject.bayesian else "fitted model")


def prior_check(view: View, group: str | None = None) -> Picture:
    if not isinstance(prior := view.subject.result, Sampled):
        raise RanefError(
            "A fit has no priors. Use sample in place of fit, or plot 'predictive_check'."
        )
    if not view.subject.prior_only:
        settings = prior.draws.settings._replace(chains=1, draws=MOST_SETS)
        prior = replace(prior, draws=sample_prior(build_model(prior.specification), settings))
    return _check(
        replace(view, subject=replace(view.subject, result=prior)).counted, group, "priors"
    )


def _check(view: View, group: str | None, source: str) -> Picture:
    design, response = view.design, view.subject.response
    count = int(np.clip(MOST_NUMBERS // design.rows.length, FEWEST_SETS, MOST_SETS))
    drawn = partial(view.subject.simulate, count)
    number = view.grouping(group) if design.groupings or group is not None else None
    grouped = (
        number is not None
        and response.times is None
        and len(design.groupings[number].levels) >= FEWEST_GROUPS
    )
    verdict = (
        "The priors should allow for them, and for little that is impossible."
        if source == "priors"
        else "Under a right model the data look like one of them."
    )
    picture = Picture.of(2.9, f"The data, and {count} sets simulated from the {source}", verdict)
    axes, *second = picture.panels(1 + grouped, 2)
    if response.times is not None:
        picture.note += _survival(axes, response.times, drawn(True))
    else:
        _distribution(axes, view, drawn(True), source == "priors")
    axes.set_xlabel(view.name(design.formula.response) if response.labels else view.outcome)
    if second and number is not None:
        codes = design.rows.codes[number]
        means = np.array(
            [np.bincount(codes, own) for own in (response.values, *drawn(False))]
        ) / np.bincount(codes)
        _densities(second[0], means[0], means[1:], source == "priors", view.ceiling)
        second[0].set_xlabel(f"mean of each {view.name(design.groupings[number].name)}")
        picture.note += " On the right, each set has new groups."
    picture.key([(swatch(color=INK), "data"), (swatch(color=SKY), "simulated")])
    return picture


def _distribution(axes: Axes, view: View, sets: Floats, wide: bool) -> None:
    family, response = view.subject.family, view.subject.response
    data, labels = response.values, list(response.labels)
    if family.counts and (last := max(int(np.quantile(data, 0.98)) + 1, 3)) < MOST_BARS:
        values, labels = np.arange(last + 1.0), [*map(str, range(last)), f"{last}+"]
    elif labels:
        values = response.categories if family.ordered else np.arange(2.0)
    else:
        return _densities(axes, data, sets, wide, view.ceiling)
    shares = (
        np.array(
            [
                np.bincount(values[:-1].searchsorted(own), minlength=values.size)
                for own in (data, *sets)
            ]
        )
        / data.size
    )
    places = np.arange(values.size)
    spots = places + np.linspace(-0.25, 0.25, len(sets))[:, None]
    axes.scatter(spots, shares[1:], 6, SKY, lw=0, alpha=0.8)
    axes.hlines(shares[0], places - 0.38, places + 0.38, color=INK, lw=1.6)
    categories(axes, [view.name(own) for own in labels], 3.0)
    axes.set(ylabel="share of rows", ylim=(0, None))
    return None


def _densities(axes: Axes, data: Floats, sets: Floats, wide: bool, most: float) -> None:
    """A prior's sets may lie far apart, so each has a bandwidth of its own."""
    both = np.array(
        [
            smoothing.span(data, 0.001),
            smoothing.span(sets.ravel()[:: len(sets) // 4 + 1], 0.1 if wide else 0.005),
        ]
    )
    reach = 30 * np.ptp(both[0])
    ends = smoothing.padded(
        (max(both.min(), both[0, 0] - reach), min(both.max(), both[0, 1] + reach)),
        np.r_[data, both[1]],
        most,
    )
    width = None if wide else smoothing.bandwidth(data)
    for own in sets:
        axes.plot(*smoothing.density(own, ends, width), color=SKY, lw=0.7, alpha=0.5)
    places, heights = smoothing.density(data, ends, width)
    axes.plot(places, heights, color=INK)
    axes.set(
        ylabel="density",
        yticks=[],
        xlim=ends,
        ylim=(0, min(axes.get_ylim()[1], 2.5 * heights.max())),
    )
    axes.locator_params(axis="x", nbins=6)


def _survival(axes: Axes, times: Times, sets: Floats) -> str:
    """Censored times cannot be compared one by one, but their curves can. Returns a note."""
    moments = np.linspace(0, times.last, 200)

    def beyond(values: Floats) -> Floats:
        ended = np.bincount(moments.searchsorted(values), minlength=moments.size + 1)[:-1]
        return np.asarray(1 - ended.cumsum() / values.size)

    for own in sets:
        axes.plot(moments, beyond(own), color=SKY, lw=0.7, alpha=0.6)
    axes.set(ylabel="share without an event", xlim=(0, None))
    if (times.exact | times.censored).all():
        (curve,) = Steps.by_group(times, None, np.zeros(times.lower.size, np.int32), 0.95)
        axes.step(curve.times, curve.band[0], where="post", color=INK)
        return " The data's curve is Kaplan and Meier's."
    for own in (times.lower, times.upper):
        axes.plot(moments, beyond(own), color=INK)
    return " Times known only to an interval put the data's curve between the two dark ones."
