"""The model as a graph: what each quantity depends on. A plate repeats what it holds."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from rich.cells import cell_len

from ranef.design.groups import Grouping
from ranef.errors import counted
from ranef.families import names
from ranef.families.family import Family
from ranef.plots.look import BLUE, GREY, LINE, WIDTH, Picture, short
from ranef.plots.view import View
from ranef.posterior.draws import Sampled

LETTER, GAP, MARGIN, MOST_LINES, MOST_GROUPINGS = 0.068, 0.45, 0.1, 6, 5
"""Lengths are in inches."""
ROUNDED = "round,pad=0,rounding_size=0.07"
PARAMETER, EFFECT, DATA = "#FFFFFF", "#DCEDF8", "#DDDDDD"


class Box(NamedTuple):
    lines: Sequence[str]
    fill: str
    x: float = 0.0
    top: float = 0.0
    """Measured down from the top."""

    @property
    def width(self) -> float:
        return LETTER * max(map(cell_len, self.lines), default=0) + 2 * MARGIN

    @property
    def height(self) -> float:
        return LINE * len(self.lines) + MARGIN

    @property
    def bottom(self) -> float:
        return self.top + self.height

    def __bool__(self) -> bool:
        return bool(self.lines)

    def draw(self, axes: Axes) -> None:
        corner, edge = (self.x - self.width / 2, self.top), GREY if self.fill == DATA else BLUE
        axes.add_patch(
            FancyBboxPatch(
                corner, self.width, self.height, ROUNDED, fc=self.fill, ec=edge, zorder=2
            )
        )
        for number, line in enumerate(self.lines):
            axes.text(
                self.x,
                self.top + MARGIN / 2 + (number + 0.5) * LINE,
                line,
                ha="center",
                va="center",
                size=8,
            )


class Plate(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float
    label: str

    def draw(self, axes: Axes) -> None:
        size = self.right - self.left, self.bottom - self.top
        axes.add_patch(
            FancyBboxPatch((self.left, self.top), *size, ROUNDED, fill=False, ec="#AAAAAA", lw=0.8)
        )
        axes.text(
            self.right - 0.05,
            self.bottom - 0.04,
            self.label,
            ha="right",
            va="bottom",
            size=7.5,
            color=GREY,
        )


def diagram(view: View) -> Picture:
    design = view.design
    fixed, spreads, rest, further = _parameters(view)
    tops, effects, plates = _upper_rows(view, fixed, spreads)
    bend = max([box.bottom for box in tops] + [plate.bottom for plate in plates])
    middle = (tops[0].x - tops[0].width / 2 + tops[-1].x + tops[-1].width / 2) / 2
    inputs, predictor, outcome, rest = _lower_rows(view, rest, middle, bend + GAP)
    causes, sides, further = _side_row(view, further, outcome, (inputs.bottom, rest.bottom))
    rows = [own for own in (predictor, outcome, inputs, causes, sides) if own]
    plates.append(_plate(rows, 0.0, counted(design.length, "row")))
    boxes = [own for own in (*tops, *effects, *rows, rest, further) if own]

    low = min(own.x - own.width / 2 for own in boxes) - 3 * MARGIN
    high = max(own.x + own.width / 2 for own in boxes) + 3 * MARGIN
    bottom = max(plates[-1].bottom, rest.bottom, further.bottom)
    picture = Picture.of(
        bottom + 0.3,
        "The model",
        "Arrows show what each quantity depends on. Grey boxes are data, and a frame repeats "
        "what it holds.",
        f"These are {MOST_GROUPINGS} of the {len(design.groupings)} groupings."
        * (len(design.groupings) > MOST_GROUPINGS),
    )
    picture.set_figwidth(width := max(high - low, WIDTH))
    axes = picture.subplots()
    axes.set(xlim=((low + high - width) / 2, (low + high + width) / 2), ylim=(bottom + 0.1, -0.1))
    axes.set_axis_off()
    for plate in plates:
        plate.draw(axes)
    for box in boxes:
        box.draw(axes)
    for start, end in [*zip(tops[1:], effects, strict=True), (predictor, outcome)]:
        _arrow(axes, (start.x, start.bottom), (end.x, end.top))
    _fan(axes, [own for own in (tops[0], *effects) if own], predictor, bend)
    _sideways(axes, inputs, predictor)
    _sideways(axes, rest, outcome)
    if sides:
        _sideways(axes, causes, sides)
        _sideways(axes, further, sides)
        _arrow(axes, (sides.x, sides.top), (outcome.x, outcome.bottom))
    return picture


def _upper_rows(
    view: View, fixed: Box, spreads: list[Box]
) -> tuple[list[Box], list[Box], list[Plate]]:
    """The parameters side by side, and below each grouping's its effects on their plate."""
    floor = max(own.height for own in (fixed, *spreads))
    tops, effects, plates, left = (
        [fixed._replace(x=fixed.width / 2, top=floor - fixed.height)],
        [],
        [],
        fixed.width,
    )
    for spread, grouping in zip(spreads, view.design.groupings, strict=False):
        box, label = _effects(view, grouping), f"\N{MULTIPLICATION SIGN} {len(grouping.levels):,}"
        width = max(spread.width, box.width + 2 * MARGIN, 2 * LETTER * len(label) + MARGIN)
        x, left = left + 2 * MARGIN + width / 2, left + 2 * MARGIN + width
        tops.append(spread._replace(x=x, top=floor - spread.height))
        effects.append(box._replace(x=x, top=floor + GAP))
        plates.append(_plate(effects[-1:], width, label))
    return tops, effects, plates


def _lower_rows(view: View, rest: Box, x: float, top: float) -> tuple[Box, Box, Box, Box]:
    """The predictors' columns, the linear predictor, the outcome, and the other parameters."""
    design = view.design
    predictor = _box([_predictor_name(view)], PARAMETER)._replace(x=x, top=top + MARGIN)
    outcome = _box([view.name(design.formula.response), f"~ {view.subject.family.title}"], DATA)
    outcome = outcome._replace(x=x, top=predictor.bottom + GAP)
    columns = [*design.formula.predictor_columns(True, False, ()), *design.formula.strata_columns()]
    inputs, reach = (
        _box([view.name(own) for own in dict.fromkeys(columns)], DATA),
        max(predictor.width, outcome.width) / 2,
    )
    inputs = inputs._replace(x=x - reach - GAP - inputs.width / 2, top=predictor.top)
    rest = rest._replace(
        x=x + reach + 1.3 * GAP + rest.width / 2,
        top=outcome.top + (outcome.height - rest.height) / 2,
    )
    return inputs, predictor, outcome, rest


def _side_row(
    view: View, further: Box, outcome: Box, floors: Sequence[float]
) -> tuple[Box, Box, Box]:
    """Below the outcome: the one-sided formulas' columns, their predictors and their parameters."""
    formula, family = view.design.formula, view.subject.family
    nodes = (node for own in formula.sides.values() for term in own.terms for node in term)
    columns = dict.fromkeys(name for node in nodes for name in node.columns())
    causes = _box([view.name(own) for own in columns], DATA)
    sides = _box([predictor_title(family, own) for own in view.design.sides], PARAMETER)
    if not sides:
        return causes, sides, further
    half = max(own.height for own in (causes, sides, further)) / 2
    level = max(outcome.bottom + GAP + sides.height / 2, max(floors) + MARGIN + half)
    reach = max(sides.width, outcome.width) / 2

    def placed(box: Box, shift: float) -> Box:
        return box._replace(x=outcome.x + shift, top=level - box.height / 2)

    return (
        placed(causes, -reach - GAP - causes.width / 2),
        placed(sides, 0.0),
        placed(further, reach + 1.3 * GAP + further.width / 2),
    )


def predictor_title(family: Family, predictor: str) -> str:
    """What a predictor other than the mean's is."""
    titles = {"dispersion": f"log {family.scale_name}", "zero_inflation": "logit of an extra zero"}
    return titles.get(predictor, predictor)


def _predictor_name(view: View) -> str:
    family = view.subject.family
    if view.subject.response.times is not None:
        return "log hazard ratio" if family.free_baseline else "log time scale"
    if family.ordered:
        return "linear predictor"
    return "mean" if family.link.name == "identity" else f"{family.link.name} of the mean"


def _parameters(view: View) -> tuple[Box, list[Box], Box, Box]:
    """With any priors: the coefficients, each grouping's sds and correlations, the outcome's other
    parameters, and those of the one-sided formulas.
    """
    subject, design, family = view.subject, view.design, view.subject.family
    priors = (
        subject.result.specification.priors.named if isinstance(subject.result, Sampled) else {}
    )

    def stated(name: str, shown: str) -> str:
        return short(shown, 26) + (f" ~ {priors[name]}" if name in priors else "")

    def listed(shown: dict[str, str]) -> list[str]:
        """In a box that would overflow, a term's levels share a line if they share a prior."""
        terms: dict[str, list[str]] = {}
        for name, text in shown.items():
            terms.setdefault(re.sub(r"\[.*?]", "[\N{HORIZONTAL ELLIPSIS}]", text), []).append(name)
        lines = []
        for term, own in terms.items():
            alike = len(shown) > MOST_LINES and own[1:] and len(set(map(priors.get, own))) == 1
            lines += [stated(own[0], term)] if alike else [stated(n, shown[n]) for n in own]
        return lines

    def spreads(group: str) -> Iterator[str]:
        for block in (own for own in names.blocks(design) if own.group == group):
            yield from (
                stated(name, f"sd of {view.name(term)}")
                for name, term in zip(block.sds, block.terms, strict=True)
            )
            if block.cors:
                yield stated(
                    next((name for name in priors if name.startswith(f"cor({group}")), ""),
                    "correlation" + "s" * (len(block.cors) > 1),
                )

    found = names.coefficient_names(design, family, subject.response)
    terms = found["mean"][family.ordered or family.free_baseline :]
    fixed = listed({names.parameter_name(family, term): view.name(term) for term in terms})
    rest = [
        own
        for side in family.predictors[1:]
        if side not in design.sides
        for own in names.scale_names(design, family, side).values()
    ]
    further = []
    for side in design.sides:  # a prior may be for a coefficient's exponential
        positives = names.scale_names(design, family, side)
        further += [
            positives[j] if positives.get(j) in priors else own for j, own in enumerate(found[side])
        ]
    rest += found.get("thresholds", []) + ["baseline hazard"] * family.free_baseline
    rest += [f"{design.series.residual.kind} correlation"] if design.series else []
    return (
        _box(fixed, PARAMETER),
        [_box(list(spreads(own.name)), PARAMETER) for own in design.groupings[:MOST_GROUPINGS]],
        _box([stated(own, view.name(own)) for own in rest], PARAMETER),
        _box(listed({own: view.name(own) for own in further}), PARAMETER),
    )


def _effects(view: View, grouping: Grouping) -> Box:
    box = _box([view.name(term) for term in grouping.names], EFFECT)
    return box._replace(
        lines=[f"each {short(view.name(grouping.name), 24)}'s own", *box.lines, "~ normal about 0"]
    )


def _box(lines: list[str], fill: str) -> Box:
    if len(lines) > MOST_LINES:
        lines = [*lines[: MOST_LINES - 2], f"{len(lines) - MOST_LINES + 1:,} more", lines[-1]]
    return Box([short(own, 60) for own in lines], fill)


def _plate(boxes: list[Box], least: float, label: str) -> Plate:
    """With room for its label."""
    reach = [(own.x, max(own.width / 2 + MARGIN, least / 2)) for own in boxes]
    top, bottom = (
        min(own.top for own in boxes) - MARGIN,
        max(own.bottom for own in boxes) + LINE + MARGIN,
    )
    return Plate(min(x - r for x, r in reach), top, max(x + r for x, r in reach), bottom, label)


def _fan(axes: Axes, sources: list[Box], target: Box, bend: float) -> None:
    """Straight down to `bend`, clear of the plates, and from there together."""
    for number, start in enumerate(sources):
        axes.plot([start.x] * 2, [start.bottom, bend], color=GREY, lw=1.0)
        share = (number + 0.5) / len(sources) - 0.5
        _arrow(axes, (start.x, bend), (target.x + 0.7 * share * target.width, target.top))


def _sideways(axes: Axes, start: Box, end: Box) -> None:
    if start:
        side, level = math.copysign(0.5, end.x - start.x), end.top + end.height / 2
        _arrow(axes, (start.x + side * start.width, level), (end.x - side * end.width, level))


def _arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    axes.add_patch(
        FancyArrowPatch(
            start, end, arrowstyle="-|>", mutation_scale=9, color=GREY, lw=1.0, shrinkA=0, shrinkB=0
        )
    )
