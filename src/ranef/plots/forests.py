"""Estimates with their intervals, one to a line."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ranef.errors import RanefError, require_choice
from ranef.families.names import coefficient_names, coefficients_by_term, level_columns
from ranef.inference.bayes.compare import predictive_table
from ranef.inference.coefficients import Scale, scale_name
from ranef.inference.compare import check_same_data, comparison_table
from ranef.inference.propagation import COLUMNS
from ranef.likelihood.estimate import Fitted
from ranef.plots.diagram import predictor_title
from ranef.plots.look import BLUE, GREY, RED, SKY, Picture, logarithmic, short, swatch, wrapped
from ranef.plots.view import View, chosen, quietly
from ranef.runtime.arrays import Floats

MOST_LABELS, MOST_DRAWN, MOST_TERMS = 70, 2_000, 9
ROW = 0.19
"""Inches."""


def coefficients(view: View, terms: Any = None, scale: Scale = "link") -> Picture:
    with quietly():
        table = view.subject.answers.coefficients(view.level, scale=scale)
    names, notes = table["term"].tolist(), [f"Bars are {view.interval} intervals."]
    if terms is not None:
        members = coefficients_by_term(view.design)
        wanted = [
            name
            for own in np.array(terms, object, ndmin=1).ravel()
            for name in [n for n in members.get(str(own), ()) if n in names] or [own]
        ]
        table = table.iloc[
            chosen("The model has no coefficient", wanted, names, max(len(wanted), 1))
        ]
    else:  # intercepts and thresholds are on a scale of their own
        thresholds = (len(view.subject.response.labels) - 1) * view.subject.family.ordered
        slopes = table[thresholds:].loc[
            lambda own: ~own["term"].str.fullmatch(r"(\w+: )?Intercept")
        ]
        if scale != "link":  # the other predictors' ratios are of other things
            slopes = slopes[slopes["term"].isin(view.design.fixed.names)]
        table = slopes if len(slopes) else table
    if table.empty:
        raise RanefError("The model has no coefficients to plot.")
    values, ratios = table[list(COLUMNS)].to_numpy(copy=True).T, scale.endswith("ratio")
    if (infinite := np.isnan(values[1])).any():
        values[:, infinite] = np.nan
        notes.append("A term without a bar has no finite estimate.")
    notes += ["Only some terms are named."] * (len(table) > MOST_LABELS)
    kinds, parts = _kinds(view), defaultdict(list)
    for row, term in enumerate(table["term"]):
        parts[kinds[term]].append(row)
    picture = Picture.of(
        _height(len(table), 1.4) + 0.6 * (len(parts) - 1),
        f"Fixed effects on {view.name(view.design.formula.response)}",
        *notes,
    )
    heights = [min(len(own), MOST_LABELS) + 1 for own in parts.values()]
    link = view.subject.family.link.name
    unit = scale_name(view.subject.model, scale)
    for axes, ((predictor, level), rows) in zip(
        picture.panels(len(parts), 1, height_ratios=heights), parts.items(), strict=True
    ):
        labels = [view.name(own) for own in table["term"].iloc[rows]]
        _forest(
            axes, values[:, rows], labels, None if level else float(ratios), wrap=len(table) <= 30
        )
        what = "intercept" if level else "coefficient"
        axes.set_xlabel(
            unit or what + f", on the {link} scale" * (link != "identity")
            if predictor == "mean"
            else predictor_title(view.subject.family, predictor) + ", exponentiated" * ratios
        )
        if ratios:
            logarithmic(axes, "x")
    return picture


def _kinds(view: View) -> dict[str, tuple[str, bool]]:
    """Each coefficient's predictor, and whether it is a level. Only those alike share an axis."""
    design, subject = view.design, view.subject
    columns = {"mean": design.fixed, **design.sides}
    return {
        name: (predictor, predictor not in columns or j in level_columns(columns[predictor]))
        for predictor, own in coefficient_names(design, subject.family, subject.response).items()
        for j, name in enumerate(own)
    }


def effects(
    view: View, group: str | None = None, total: bool = False, levels: Any = None
) -> Picture:
    require_choice("total", total, [True, False])
    number = view.grouping(group)
    grouping, table = (
        view.design.groupings[number],
        view.subject.answers.group_effects(total, view.level),
    )
    labels, terms = grouping.levels.listed[1], grouping.names[:MOST_TERMS]
    values = (
        table.loc[table["group"] == grouping.name, list(COLUMNS)]
        .to_numpy()
        .T.reshape(3, grouping.width, -1)
    )
    order = np.argsort(-values[0, 0], kind="stable")
    if levels is not None:
        order = chosen(f"{grouping.name!r} has no level", levels, labels, MOST_LABELS)
    named, what = (
        order.size <= MOST_LABELS,
        "own coefficients" if total else "deviations from the population",
    )
    picture = Picture.of(
        _height(order.size) * -(-len(terms) // 3),
        f"Each {view.name(grouping.name)}'s {what}",
        f"Bars are {view.interval} intervals."
        if named
        else (
            f"The {order.size:,} levels are ranked within each panel, with {view.interval} "
            "intervals."
        ),
        f"These are the first {MOST_TERMS} of its {grouping.width} terms."
        * (grouping.width > MOST_TERMS),
    )
    panels = picture.panels(len(terms), 3, sharey=True)
    for axes, term, own in zip(panels, terms, values.swapaxes(0, 1), strict=False):
        shown = own[:, order if named else np.argsort(-own[0], kind="stable")]
        _forest(
            axes,
            shown,
            [view.name(labels[j]) for j in order] if named else [],
            float(np.mean(own[0])) if total else 0.0,
        )
        axes.set_xlabel(short(view.name(term), 28))
        axes.locator_params(axis="x", nbins=5)
    panels[0].set_ylabel(view.name(grouping.name) + ", by rank" * (not named))
    return picture


def comparison(view: View, against: Sequence[Any] = ()) -> Picture:
    """`against` has the other models' subjects."""
    subjects = [view.subject, *against]
    if len(subjects) < 2 or len({own.bayesian for own in subjects}) > 1:
        raise RanefError(
            "A comparison needs against=[...], with other fits for a fit, or other posteriors for "
            "a posterior."
        )
    height = 0.9 + 0.45 * len(subjects)
    if view.subject.bayesian:
        check_same_data([own.model for own in subjects])
        table = predictive_table([cast("Any", own.answers).loo() for own in subjects])
        picture = Picture.of(
            height,
            "How well each model predicts left-out rows",
            "Higher is better. Bars reach two standard errors of the difference from the best.",
            "The data cannot decide between the blue ones."
            * (int((table["verdict"] != "worse").sum()) > 1),
        )
        axes, values = (
            picture.subplots(),
            table["elpd_diff"].to_numpy() + np.outer([0, -2, 2], table["se_diff"]),
        )
        colours = [RED if own == "worse" else BLUE for own in table["verdict"]]
        _forest(axes, values, [], 0.0, colours)
        axes.set_xlabel("elpd, less the best")
    else:
        table = comparison_table([cast("Fitted", own.result) for own in subjects])
        picture = Picture.of(
            height, "Information criteria", "Lower is better. A difference under 2 says little."
        )
        axes = picture.subplots()
        _forest(axes, np.full((3, len(table)), np.nan), [], 0.0)
        styles: dict[str, dict[str, Any]] = {
            "aic": {"color": BLUE, "marker": "o"},
            "bic": {"color": RED, "marker": "s"},
        }
        for shift, (name, style) in zip((-0.1, 0.1), styles.items(), strict=True):
            axes.plot(
                table[name] - table[name].min(), np.arange(len(table)) + shift, ls="", **style
            )
        picture.key([(swatch(ls="", **style), name.upper()) for name, style in styles.items()])
        axes.set_xlabel("difference from the lowest")
    axes.set_yticks(range(len(table)), _model_labels(view, table))
    return picture


def _model_labels(view: View, table: pd.DataFrame) -> list[str]:
    several = table["family"].nunique() > 1
    texts = [
        view.labels.get(model, model) + f" ({family})" * several
        for model, family in table[["model", "family"]].to_numpy()
    ]
    return [
        "\n".join(wrapped(short(text if texts.count(text) == 1 else f"{number}. {text}", 120), 44))
        for number, text in enumerate(texts, 1)
    ]


def _height(count: int, spacing: float = 1.0) -> float:
    return (
        0.9 + max(ROW * spacing * count, 0.5) * min(1, 40 / count) ** 0.4
        if count <= MOST_LABELS
        else 4.0
    )


def _forest(
    axes: Axes,
    values: Floats,
    labels: Sequence[str],
    reference: float | None,
    colours: Any = BLUE,
    wrap: bool = False,
) -> None:
    """`values` has the estimates and limits, from the top down."""
    count = values.shape[1]
    drawn = np.unique(np.linspace(0, count - 1, min(count, MOST_DRAWN)).round().astype(int))
    (middle, low, high), many = values[:, drawn], count > MOST_LABELS
    if reference is not None:
        axes.axvline(reference, color=GREY, lw=0.8, ls=(0, (4, 3)))
    axes.hlines(drawn + many, low, high, color=SKY if many else colours, lw=0.5 if many else 1.4)
    axes.scatter(middle, drawn + many, 3 if many else 20, colours, lw=0, zorder=3)
    axes.set_ylim(*((1.02 * count, -0.02 * count) if many else (count - 0.4, -0.6)))
    if labels:
        step = -(-count // 20) if many else 1
        axes.set_yticks(
            np.arange(0, count, step) + many,
            ["\n".join(wrapped(own, 42)[:2]) if wrap else short(own) for own in labels[::step]],
        )
    if not many:
        axes.grid(axis="y", lw=0.5)
        axes.tick_params(axis="y", length=0)
