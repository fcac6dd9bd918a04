"""The kinds of plot, and the options that each takes."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ranef.errors import RanefError, listing, nearest
from ranef.inference.intervals import check_level
from ranef.inference.subject import Subject
from ranef.plots import (
    chains,
    curves,
    densities,
    diagram,
    forests,
    means,
    panels,
    pooling,
    replicates,
    residuals,
    survival,
)
from ranef.plots.look import Picture, read_labels, styled
from ranef.plots.view import View

KINDS: dict[str, Callable[..., Picture]] = {
    "coefficients": forests.coefficients,
    "effects": forests.effects,
    "groups": panels.panels,
    "curves": curves.curves,
    "pooling": pooling.pooling,
    "densities": densities.densities,
    "means": means.means,
    "survival": survival.survival,
    "residuals": residuals.residuals,
    "qq": residuals.qq,
    "predictive_check": replicates.predictive_check,
    "prior_check": replicates.prior_check,
    "trace": chains.trace,
    "ranks": chains.ranks,
    "comparison": forests.comparison,
    "diagram": diagram.diagram,
}


def draw(
    subject: Subject,
    kind: str,
    level: float = 0.95,
    labels: Mapping[str, str] | None = None,
    **options: Any,
) -> Picture:
    """Without its heading and note."""
    if not isinstance(kind, str) or kind not in KINDS:
        raise RanefError(
            f"There is no plot {kind!r}.{nearest(str(kind), KINDS)} There are "
            f"{listing(list(KINDS), len(KINDS))}."
        )
    known = [*list(inspect.signature(KINDS[kind]).parameters)[1:], "level", "labels"]
    options = {name: own for name, own in options.items() if own is not None}
    if unknown := [name for name in options if name not in known]:
        raise RanefError(
            f"The plot {kind!r} has no option {unknown[0]!r}. It has {listing(known, len(known))}."
        )
    if not isinstance(options.get("at", {}), Mapping):
        raise RanefError("at must map names to values, as in {'age': 14}.")
    check_level(level)
    with styled(), np.errstate(all="ignore"):
        return KINDS[kind](View(subject, level, read_labels(labels)), **options)
