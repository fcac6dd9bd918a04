"""Residuals, and how normal they and the group effects are."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from scipy import special

from ranef.inference.evidence import standard_effects, stream
from ranef.inference.intervals import half_width
from ranef.plots.look import BLUE, FAINT, GREY, RED, Picture, percent, short
from ranef.plots.view import Scale, View
from ranef.runtime.arrays import Floats

MOST_POINTS, MOST_BINS, MOST_QUANTILES, MOST_PANELS = 5_000, 20, 600, 6
SHADES = LinearSegmentedColormap.from_list("ranef", ["#BFDDF0", BLUE, "#00283F"])


def residuals(view: View, x: str | None = None) -> Picture:
    view = view.counted
    subject = view.subject
    eta, values = subject.residuals
    identity = subject.family.link.name == "identity"
    scales = [Scale("fitted value" if identity else "linear predictor", eta, eta, None, eta)]
    scales += [
        view.axis(name) for name in (view.predictors()[:1] if x is None else [view.column("x", x)])
    ]
    picture = Picture.of(
        2.8,
        "Residuals",
        "Under a right model they scatter evenly about 0, with sd 1. Orange marks are their "
        f"local means, with {percent(view.level)} intervals.",
        "They are those of one posterior draw." * subject.bayesian,
        "Where groups are small, shrinkage tilts the left panel upwards."
        * bool(subject.family.linear and subject.design.groupings and not subject.bayesian),
        "Darker cells hold more rows." * (values.size > MOST_POINTS),
    )
    panels = picture.panels(len(scales), 2, sharey=True)
    if subject.family.free_baseline:
        scales[1:] = [own._replace(observed=own.observed[subject.copies]) for own in scales[1:]]
    for axes, scale in zip(panels, scales, strict=True):
        _cloud(axes, scale, values)
        _local_means(axes, scale, values, view.level)
        axes.set_xlabel(view.name(scale.name))
        axes.locator_params(axis="x", nbins=5)
        scale.mark(axes, 3.0)
    panels[0].set_ylabel(_name(view))
    return picture


def qq(view: View) -> Picture:
    found = {_name(view) + "s": view.subject.counted.residuals[1]}
    for (group, term), values in standard_effects(view.subject.result).items():
        if values.size > 2 and len(found) < MOST_PANELS:
            found[f"{view.name(group)}: {view.name(term)}"] = values
    across = 2 if len(found) == 4 else min(len(found), 3)
    picture = Picture.of(
        0.4 + (2.2 if across == 3 else 2.6) * -(-len(found) // across),
        "Normal quantile plots",
        f"Under a right model each point lies in the band {percent(view.level)} of the time.",
    )
    for axes, (name, values) in zip(picture.panels(len(found), across), found.items(), strict=True):
        _quantiles(axes, values, view.level)
        axes.set_title(short(name, 30))
        axes.locator_params(nbins=5)
    picture.label_axes("expected", "observed")
    return picture


def _name(view: View) -> str:
    return (
        "standardised residual" if view.subject.family.name == "gaussian" else "quantile residual"
    )


def _cloud(axes: Axes, scale: Scale, values: Floats) -> None:
    places = scale.observed
    if scale.labels is not None:
        places = places + stream("jitter").uniform(-0.25, 0.25, places.size)
    if values.size > MOST_POINTS:
        counts, *edges = np.histogram2d(places, values, (70, 56))
        axes.pcolormesh(*edges, np.log(np.where(counts, counts, np.nan)).T, cmap=SHADES)
    else:
        size, alpha = (12, 0.6) if values.size < 500 else (5, 0.3)
        axes.scatter(places, values, size, BLUE, lw=0, alpha=alpha)
    axes.axhline(0, color=GREY, lw=0.8)


def _local_means(axes: Axes, scale: Scale, values: Floats, level: float) -> None:
    """In bins of about equal size."""
    count, bins = min(int(np.sqrt(values.size) / 2), MOST_BINS), scale.codes
    if scale.labels is None:
        bins = (
            np.quantile(scale.observed, np.linspace(0, 1, count + 1)[1:-1])
            .searchsorted(scale.observed)
            .astype(np.int32)
        )
    used = ((sizes := np.bincount(bins)) >= 4) & (count > 1)
    places, means = (np.bincount(bins, own)[used] / sizes[used] for own in (scale.observed, values))
    margins = half_width(values.std() / np.sqrt(sizes[used]), level)
    axes.vlines(places, means - margins, means + margins, color=RED, lw=1.0, zorder=3)
    axes.plot(places, means, color=RED, marker="o", ms=3, lw=1.0 * (scale.labels is None), zorder=3)


def _quantiles(axes: Axes, values: Floats, level: float) -> None:
    """Of many, some are shown, evenly spaced along the axis so that the tails stay whole."""
    count = values.size
    ranks = np.arange(count)
    if count > MOST_QUANTILES:
        end = special.ndtri(0.5 / count)
        ranks = np.unique(
            (special.ndtr(np.linspace(end, -end, MOST_QUANTILES)) * count).astype(int)
        )
    expected = special.ndtri((ranks + 0.625) / (count + 0.25))
    tails = np.array([[1 - level], [1 + level]]) / 2
    axes.fill_between(
        expected,
        *special.ndtri(special.betaincinv(ranks + 1, count - ranks, tails)),
        color=FAINT,
        lw=0,
    )
    axes.plot(expected[[0, -1]], expected[[0, -1]], color=GREY, lw=0.8)
    axes.scatter(expected, np.sort(values)[ranks], 12 if count < 200 else 5, BLUE, lw=0, zorder=3)
