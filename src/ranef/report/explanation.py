"""The worked steps of a linear model, from its equation through Henderson's to the F tests."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ranef.errors import RanefError
from ranef.families import names
from ranef.inference.variances import sds
from ranef.inference.wald import SATTERTHWAITE
from ranef.likelihood.estimate import Fitted
from ranef.report import mathml
from ranef.report.document import Document, Grid, Section
from ranef.report.squares import SIGMA, MeanSquares, number
from ranef.runtime.arrays import Floats

MOST_ROWS, MOST_COLUMNS = 10, 4
"""Of X, and of Z. A larger matrix shows its first few and its last."""
GAP = "\N{HORIZONTAL ELLIPSIS}"
LAMBDA = "\N{GREEK SMALL LETTER LAMDA}"


class Unknown(NamedTuple):
    name: str
    column: Floats
    """Of X or Z."""
    value: float
    effect: tuple[int, int] | None = None
    """Its group column and level."""


def explain(fitted: Fitted, anova: int = 3, df: str = SATTERTHWAITE) -> Document:
    if not fitted.family.linear or fitted.design.formula.options:
        raise RanefError(
            "The worked steps are for a linear model whose residuals are independent, with one "
            "variance. Fit it without another family, link, dispersion or residual structure."
        )
    fixed, random, ratios = _fixed(fitted), _random(fitted), _ratios(fitted)
    squares = MeanSquares.of(fitted)
    steps = [
        _model(fitted),
        _matrices(fitted, fixed, random),
        squares.section(),
        _variances(fitted, ratios, squares),
        _equations(fitted, [*fixed, *random], ratios),
        _solution([*fixed, *random], bool(random)),
        *squares.tests(fitted, anova, df),
    ]
    return Document(
        [Section(f"{n}. {s.title}", s.grid, s.lines, s.math) for n, s in enumerate(steps, 1)]
    )


def _abridged(count: int, most: int) -> list[int | None]:
    return [*range(count)] if count <= most else [*range(most - 2), None, count - 1]


def _fixed(fitted: Fitted) -> list[Unknown | None]:
    design, estimate = fitted.design, fitted.estimate
    x = design.fixed_matrix(design.rows, slice(0, design.rows.length))
    kept = np.flatnonzero(estimate.fixed_basis.kept)
    places = (None if j is None else kept[j] for j in _abridged(kept.size, MOST_COLUMNS))
    return [
        None if j is None else Unknown(design.fixed.names[j], x[j], estimate.beta[j])
        for j in places
    ]


def _random(fitted: Fitted) -> list[Unknown | None]:
    """Level by level. Each of the first few groupings shows its first effects."""
    design, estimate = fitted.design, fitted.estimate
    z = design.group_matrix(design.rows, slice(0, design.rows.length))
    found: list[Unknown | None] = []
    most = MOST_COLUMNS if len(design.groupings) == 1 else MOST_COLUMNS - 1
    for grouping, group, codes in zip(
        design.groupings[:3], estimate.layout.groups, design.rows.codes, strict=False
    ):
        effects = estimate.root[group.columns, group.columns] @ estimate.modes[
            group.effects
        ].reshape(group.width, -1)
        order, labels = grouping.levels.listed
        for place in _abridged(effects.size, most):
            level, a = divmod(place or 0, group.width)
            name = f"{grouping.name}[{labels[level]}]" + f": {grouping.names[a]}" * (
                grouping.names != ["Intercept"]
            )
            column, code = group.columns.start + a, order[level]
            found.append(
                None
                if place is None
                else Unknown(name, z[column] * (codes == code), effects[a, code], (column, code))
            )
    return found + [None] * (len(design.groupings) > 3)


def _ratios(fitted: Fitted) -> Floats:
    """sigma^2 inv(G), with infinities where G has no inverse."""
    estimate = fitted.estimate
    out = np.zeros(estimate.root.shape)
    for block in names.blocks(fitted.design):
        root = estimate.root[block.span, block.span] / (estimate.scale or 1.0)
        singular = estimate.degenerate[block.span].any()
        out[block.span, block.span] = np.inf if singular else np.linalg.inv(root @ root.T)
    return out


def _model(fitted: Fitted) -> Section:
    design = fitted.design
    equation = "y = X \N{GREEK SMALL LETTER BETA}" + " + Z u" * bool(design.groupings) + " + e"
    lines = [
        f"y is {design.formula.response}" + " less the offset" * bool(design.formula.offsets) + ".",
        "\N{GREEK SMALL LETTER BETA} has the fixed coefficients, one for each column of X.",
        *(
            f"u has, for each of the {len(own.levels):,} levels of {own.name}, its own "
            f"{' and '.join(own.names)}: normal, with mean 0."
            for own in design.groupings
        ),
        f"e has the residuals: independent and normal, with mean 0 and variance {SIGMA}"
        + f" / {design.weights_name}" * bool(design.weights_name)
        + ".",
    ]
    return Section(
        "The model", Grid([equation], [], 1), lines, mathml.row(mathml.symbols(equation))
    )


def _response(fitted: Fitted) -> Floats:
    return fitted.response.values - fitted.design.rows.offset_or_zeros()


def _matrices(fitted: Fitted, fixed: list[Unknown | None], random: list[Unknown | None]) -> Section:
    y = Unknown(str(fitted.design.formula.response), _response(fitted), 0.0)
    parts = {"X": fixed, "Z": random}
    rows = _abridged(y.column.size, MOST_ROWS)
    named: dict[str, Sequence[Unknown | None]] = {
        "y": [y],
        **{name: own for name, own in parts.items() if own},
    }
    cells = {
        name: [[GAP if c is None or r is None else number(c.column[r]) for c in own] for r in rows]
        for name, own in named.items()
    }
    header = [GAP if c is None else f"{name}: {c.name}" for name, own in named.items() for c in own]
    grid = Grid(
        header, [[cell for own in cells.values() for cell in own[r]] for r in range(len(rows))], 0
    )
    typeset = mathml.symbols(",").join(
        mathml.symbols(f"{name} =") + mathml.matrix(own) for name, own in cells.items()
    )
    lines = [
        f"The columns of {name} are {', '.join(GAP if c is None else c.name for c in own)}."
        for name, own in parts.items()
        if own
    ]
    lines += ["A column of Z is zero outside its own level."] * bool(random)
    return Section("The data as matrices", grid, lines, mathml.row(typeset))


def _variances(fitted: Fitted, ratios: Floats, squares: MeanSquares) -> Section:
    method, found = fitted.estimate.method, sds(fitted)
    rows = [
        [group, term, number(sd**2), number(ratio) if group != "Residual" else ""]
        for ((group, term), sd), ratio in zip(found.items(), [*ratios.diagonal(), 0], strict=True)
    ]
    return Section(
        "The variances",
        Grid(["group", "term", "variance", LAMBDA], rows, 2),
        list(_variance_lines(method, ratios, squares)),
    )


def _variance_lines(method: str, ratios: Floats, squares: MeanSquares) -> Iterator[str]:
    if method == "ANOVA":
        yield "Setting each mean square equal to its expected value gives these variances."
    else:
        yield f"These variances maximise the {'restricted ' * (method == 'REML')}likelihood."
        yield (
            "With balanced data and no zero variance, REML gives the values at which each mean "
            "square equals its expected value."
        )
    yield from squares.arithmetic()
    if ratios.size:
        yield (
            f"{LAMBDA} is the residual's variance over the effect's. The larger it is, the more "
            "each level is pulled towards zero."
        )
    if np.count_nonzero(ratios) > len(ratios):
        yield (
            f"Effects that correlate share a matrix of them: {SIGMA} times the inverse of their "
            "covariance matrix."
        )
    if np.isinf(ratios).any():
        yield (
            f"An infinite {LAMBDA} stands for a variance of zero or a perfect correlation. The "
            "solution is then the limit."
        )


def _equations(fitted: Fitted, unknowns: list[Unknown | None], ratios: Floats) -> Section:
    weights = fitted.design.rows.weights
    scale = 1.0 if weights is None else weights

    def entry(a: Unknown | None, b: Unknown | None) -> str:
        if a is None or b is None:
            return GAP
        linked = a.effect and b.effect and a.effect[1] == b.effect[1]
        return number(
            float(a.column * scale @ b.column)
            + (ratios[a.effect[0], b.effect[0]] if a.effect and b.effect and linked else 0)
        )

    left = [[entry(a, b) for b in unknowns] for a in unknowns]
    labels = [GAP if own is None else own.name for own in unknowns]
    y = Unknown("", _response(fitted), 0.0)
    right = [entry(own, y) for own in unknowns]
    grid = Grid(
        ["", *labels, "right side"],
        [[n, *own, r] for n, own, r in zip(labels, left, right, strict=True)],
        1,
    )
    typeset = mathml.row(
        mathml.matrix(left),
        mathml.matrix(zip(labels)),
        mathml.symbols("="),
        mathml.matrix(zip(right)),
    )
    w = "" if weights is None else "W"
    lines = [
        f"The matrix is [X'{w}X, X'{w}Z; Z'{w}X, Z'{w}Z + {LAMBDA}], and the right side is "
        f"[X'{w}y; Z'{w}y]."
    ]
    if not ratios.size:
        return Section(
            "The normal equations",
            grid,
            [f"The matrix is X'{w}X, and the right side is X'{w}y."],
            typeset,
        )
    lines += [
        f"Without {LAMBDA}, these would be the equations of least squares, with the groups as "
        "fixed effects."
    ]
    return Section(
        "Henderson's mixed-model equations",
        grid,
        lines + ["W has the weights on its diagonal."] * bool(w),
        typeset,
    )


def _solution(unknowns: list[Unknown | None], mixed: bool) -> Section:
    rows = [[GAP, GAP] if own is None else [own.name, number(own.value)] for own in unknowns]
    lines = [
        "The coefficients are those of generalised least squares, and the group effects their "
        "best linear predictions."
    ]
    return Section("The solution", Grid(["unknown", "value"], rows, 1), lines * mixed)
