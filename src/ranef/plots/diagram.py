"""The model as a graph: what each quantity depends on. A plate repeats what it holds."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from rich.cells import cell_len

from ranef.design.groups import Grouping
from ranef.errors import counted
from ranef.families import names
from ranef.plots.look import BLUE, GREY, LINE, WIDTH, Picture, short
from ranef.plots.view import View
from ranef.posterior.draws import Sampled

LETTER, GAP, MARGIN, MOST_LINES, MOST_GROUPINGS = 0.068, 0.45, 0.1, 6, 5
"""Lengths are in inches."""
PARAMETER, EFFECT, DATA = "#FFFFFF", "#DCEDF8", "#DDDDDD"


class Box(NamedTuple):
    lines: Sequence[str]
    fill: str
    x: float = 0.0
    top: float = 0.0
    """Measured down from the top."""

    @property
    def width(self) -> float:
        return LETTER * max(map(cell_len, self.lines)) + 2 * MARGIN

    @property
    def height(self) -> float:
        return LINE * len(self.lines) + MARGIN


def diagram(view: View) -> Picture:
    design, family = view.design, view.subject.family
    groupings = design.groupings[:MOST_GROUPINGS]
    fixed, spreads, rest = _parameters(view)
    effects = [_effects(view, own) for own in groupings]
    plates = [f"\N{MULTIPLICATION SIGN} {len(own.levels):,}" for own in groupings]
    widths = [
        fixed.width,
        *(
            max(a.width, b.width + 2 * MARGIN, 2 * LETTER * cell_len(c) + MARGIN)
            for a, b, c in zip(spreads, effects, plates, strict=True)
        ),
    ]
    tops, left = [], 0.0
    first = max(own.height for own in (fixed, *spreads))
    for box, width in zip((fixed, *spreads), widths, strict=True):
        tops.append(box._replace(x=left + width / 2, top=first - box.height))
        left += width + 2 * MARGIN
    middle = left / 2 - MARGIN
    effects = [
        own._replace(x=above.x, top=first + GAP)
        for own, above in zip(effects, tops[1:], strict=True)
    ]
    depth = max((own.top + own.height + 2 * LINE for own in effects), default=first) + GAP
    centre = (
        "log hazard ratio"
        if family.free_baseline
        else "linear predictor"
        if family.ordered
        else "log time scale"
        if view.subject.response.times
        else "mean"
        if family.link.name == "identity"
        else f"{family.link.name} of the mean"
    )
    predictor = _box([centre], PARAMETER)._replace(x=middle, top=depth + MARGIN)
    outcome = _box([view.name(design.formula.response), f"~ {family.title}"], DATA)._replace(
        x=middle, top=predictor.top + predictor.height + GAP
    )
    inputs = _box(
        [view.name(own) for own in design.formula.predictor_columns(True, False, design.sides)]
        or [""],
        DATA,
    )
    half = max(predictor.width, outcome.width) / 2
    inputs = inputs._replace(x=middle - half - GAP - inputs.width / 2, top=predictor.top)
    rest = rest._replace(
        x=middle + half + 1.3 * GAP + rest.width / 2,
        top=outcome.top + (outcome.height - rest.height) / 2,
    )

    boxes = [own for own in (*tops, *effects, predictor, outcome, inputs, rest) if own.lines[0]]
    rows = _around([own for own in (predictor, outcome, inputs) if own.lines[0]], 0.0)
    (low, high), bottom = (
        (min(b.x - b.width / 2 for b in boxes) - 0.3, max(b.x + b.width / 2 for b in boxes) + 0.3),
        max(rows[3], rest.top + rest.height),
    )
    low, high = min(low, 0), max(high, left)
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
    for box, label, room in zip(effects, plates, widths[1:], strict=True):
        _plate(axes, _around([box], room), label)
    _plate(axes, rows, counted(design.rows.length, "row"))
    for box in boxes:
        _draw(axes, box)
    for start, end in [*zip(tops[1:], effects, strict=True), (predictor, outcome)]:
        _arrow(axes, (start.x, start.top + start.height), (end.x, end.top))
    sources = [own for own in (tops[0], *effects) if own.lines[0]]
    for number, start in enumerate(sources):
        tip = middle + predictor.width * 0.7 * ((number + 0.5) / len(sources) - 0.5), predictor.top
        _arrow(axes, (start.x, start.top + start.height), tip, depth - GAP)
    for start, end_box, side in ((inputs, predictor, 1), (rest, outcome, -1)):
        if start.lines[0]:
            level = end_box.top + end_box.height / 2
            _arrow(
                axes,
                (start.x + side * start.width / 2, level),
                (end_box.x - side * end_box.width / 2, level),
            )
    return picture


def _parameters(view: View) -> tuple[Box, list[Box], Box]:
    """The coefficients, each grouping's sds and correlations, and the rest, with any priors."""
    subject, design, family = view.subject, view.design, view.subject.family
    priors = (
        subject.result.specification.priors.named if isinstance(subject.result, Sampled) else {}
    )

    def stated(name: str, shown: str) -> str:
        return short(shown, 26) + (f" ~ {priors[name]}" if name in priors else "")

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
    fixed = [stated(names.parameter_name(family, term), view.name(term)) for term in terms]
    rest = [
        own
        for side in family.predictors[1:]
        for own in found.get(side) or names.scale_names(design, family, side).values()
    ]
    rest += found.get("thresholds", []) + ["baseline hazard"] * family.free_baseline
    rest += [f"{design.series.residual.kind} correlation"] if design.series else []
    return (
        _box(fixed or [""], PARAMETER),
        [_box(list(spreads(own.name)), PARAMETER) for own in design.groupings[:MOST_GROUPINGS]],
        _box([stated(own, view.name(own)) for own in rest] or [""], PARAMETER),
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


def _around(boxes: list[Box], least: float) -> tuple[float, float, float, float]:
    """A plate's left, top, right and bottom, with room for its label."""
    reach = [(own.x, max(own.width / 2 + MARGIN, least / 2)) for own in boxes]
    bottom = max(own.top + own.height for own in boxes) + LINE + MARGIN
    return (
        min(x - r for x, r in reach),
        min(own.top for own in boxes) - MARGIN,
        max(x + r for x, r in reach),
        bottom,
    )


def _plate(axes: Axes, edges: tuple[float, float, float, float], label: str) -> None:
    left, top, right, bottom = edges
    axes.add_patch(
        FancyBboxPatch(
            (left, top),
            right - left,
            bottom - top,
            "round,pad=0,rounding_size=0.05",
            fill=False,
            ec="#AAAAAA",
            lw=0.8,
        )
    )
    axes.text(right - 0.05, bottom - 0.04, label, ha="right", va="bottom", size=7.5, color=GREY)


def _draw(axes: Axes, box: Box) -> None:
    corner = box.x - box.width / 2, box.top
    axes.add_patch(
        FancyBboxPatch(
            corner,
            box.width,
            box.height,
            "round,pad=0,rounding_size=0.08",
            fc=box.fill,
            ec=GREY if box.fill == DATA else BLUE,
            lw=1.0,
            zorder=2,
        )
    )
    for number, line in enumerate(box.lines):
        axes.text(
            box.x,
            box.top + MARGIN / 2 + (number + 0.5) * LINE,
            line,
            ha="center",
            va="center",
            size=8,
        )


def _arrow(
    axes: Axes, start: tuple[float, float], end: tuple[float, float], bend: float | None = None
) -> None:
    """Straight down to `bend`, clear of the plates, and from there to its end."""
    if bend is not None and bend > start[1]:
        axes.plot([start[0]] * 2, [start[1], bend], color=GREY, lw=1.0)
        start = start[0], bend
    axes.add_patch(
        FancyArrowPatch(
            start, end, arrowstyle="-|>", mutation_scale=9, color=GREY, lw=1.0, shrinkA=0, shrinkB=0
        )
    )
