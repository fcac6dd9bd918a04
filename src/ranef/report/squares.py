"""A linear model's mean squares, and the arithmetic from them to its variances and F tests."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ranef.algebra.pattern import find_pattern
from ranef.inference.anova import anova_table
from ranef.inference.variances import sds
from ranef.likelihood.estimate import Fitted
from ranef.likelihood.linear.fit import linear_problem
from ranef.likelihood.linear.squares import sums_of_squares
from ranef.likelihood.products import cross_products
from ranef.report.document import Grid, Section
from ranef.report.numbers import p_value
from ranef.runtime.arrays import Floats

SIGMA = "\N{GREEK SMALL LETTER SIGMA}\N{SUPERSCRIPT TWO}"
TIMES = "\N{MULTIPLICATION SIGN}"
CLOSE = 1e-4
"""Relative. The fit's search and the sums of squares both end well within it."""


class Source(NamedTuple):
    name: str
    df: float
    total: float
    multiples: Floats | None = None
    """Of each variance in its expected mean square, with the residual's last."""

    @property
    def mean(self) -> float:
        return self.total / self.df


class MeanSquares(NamedTuple):
    fixed: list[Source]
    random: list[Source]
    """Those of the group columns that have degrees of freedom, and the residual's."""
    variances: dict[str, float]
    """The fit's."""

    @classmethod
    def of(cls, fitted: Fitted) -> MeanSquares:
        design = fitted.design
        products = cross_products(design, fitted.response.values, design.rows.weights)
        transform, kept, _ = products.fixed_basis
        problem = linear_problem(design, products, "REML", find_pattern(products.layout))
        df, sums, expected = sums_of_squares(design, problem, products.layout)
        # In the orthonormal basis, y's coordinates are the roots of the sequential sums of squares.
        along = np.zeros(kept.size)
        along[kept] = np.linalg.inv(transform[kept])[:, -1] ** 2
        fixed = [
            Source(term.name, int(kept[term.span].sum()), along[term.span].sum())
            for term in design.fixed.terms
            if term.parts and kept[term.span].any()
        ]
        labels = [
            f"{own.name}: {name}" if own.width > 1 else own.name
            for own in design.groupings
            for name in own.names
        ]
        labels.append("Residual")
        plain = products.cone.size == products.cone.order
        multiples = (
            expected / np.square([*products.group_basis.diagonal(), 1]) / df.clip(1)[:, None]
        )
        multiples[:, :-1] *= multiples[:, :-1] > 1e-6 * multiples[:, :-1].max(1, initial=0)[:, None]
        random = [
            Source(label, count, total * transform[-1, -1] ** -2, own if plain else None)
            for label, count, total, own in zip(labels, df, sums, multiples, strict=True)
            if count > 0
        ]
        variances = (sd**2 for sd in sds(fitted).values())
        return cls(fixed, random, dict(zip(labels, variances, strict=True)))

    def section(self) -> Section:
        rows = [
            [own.name, f"{own.df:.0f}", number(own.total), number(own.mean), self._expected(own)]
            for own in (*self.fixed, *self.random)
        ]
        last = "expected mean square" * any(row[-1] for row in rows)
        lines = [
            "Fixed terms are taken in order, without the groups. A group effect is taken as fixed, "
            "after the fixed terms and the other effects that do not contain it."
        ]
        header = ["source", "df", "sum of squares", "mean square", last]
        return Section("Sums of squares", Grid(header, rows, 1), lines)

    def arithmetic(self) -> Iterator[str]:
        """Each variance from the mean squares, where they determine it."""
        known = [own.multiples for own in self.random if own.multiples is not None]
        if len(known) != len(self.variances):
            return
        means = np.array([own.mean for own in self.random])
        for place, weights in enumerate(np.linalg.pinv(np.array(known))):
            name, value = self.random[place].name, float(weights @ means)
            fitted = self.variances[name]
            same = math.isclose(value, fitted, rel_tol=CLOSE, abs_tol=1e-6 * means[-1])
            cause = "A variance cannot be negative, and the" if value < 0 else "The"
            yield (
                f"{SIGMA}({name}) = {_combination(weights, means, place)}."
                + f" {cause} fit has {number(fitted)}." * (not same)
            )
        yield from (_pooling(*own) for own in self._pools())

    def tests(self, fitted: Fitted, kind: int, df: str) -> Iterator[Section]:
        """Those of `anova`, each as a ratio of mean squares if it is one."""
        table = anova_table(fitted, kind, df).dropna()
        above, pools = {own.name: own.mean for own in self.fixed}, self._pools()
        errors, rows, used = [*self.random[::-1], *(pool for pool, _ in pools)], [], set()
        for term, count, left, statistic, p in table.itertuples(index=False):
            mean = above.get(term, math.nan)
            fitting = (e for e in errors if math.isclose(statistic * e.mean, mean, rel_tol=CLOSE))
            error = min(fitting, key=lambda own: abs(own.df - left), default=None)
            ratio = "-" if error is None else f"{number(mean)} / {number(error.mean)}"
            used.add(name := "-" if error is None else error.name)
            rows.append([term, name, ratio, f"{statistic:.2f}", f"{count}, {left:.4g}", p_value(p)])
        lines = [
            "F is a term's mean square over the one that has the same expected value if the term's "
            "coefficients are zero."
        ] * bool(used - {"-"})
        lines += [
            f"{_pooling(pool, parts)} So F has that below it, on {pool.df:.0f} df, and differs "
            "from the ratio of two rows in the table of sums of squares."
            for pool, parts in pools
            if pool.name in used
        ]
        lines += [
            f"-: this type {kind} test is no ratio of two of the mean squares above, as happens "
            "with unbalanced data, interactions or ML. It comes from the coefficients and "
            "their covariance."
        ] * ("-" in used)
        if rows:
            header = ["term", "against", "mean squares", "F", "df", "p"]
            yield Section("The F tests", Grid(header, rows, 2), lines)

    def _expected(self, source: Source) -> str:
        if source.multiples is None:
            return ""
        pairs = zip(source.multiples[:-1], self.variances, strict=False)
        return SIGMA + "".join(f" + {number(k)} {SIGMA}({name})" for k, name in pairs if k)

    def _pools(self) -> list[tuple[Source, list[Source]]]:
        """Mean squares that a zero variance gives one expected value, where the fit joins them."""
        variances = np.array(list(self.variances.values()))
        alike: dict[float, list[Source]] = {}
        for own in self.random:
            if own.multiples is not None:
                alike.setdefault(float(f"{own.multiples @ variances:.6g}"), []).append(own)
        found = []
        for expected, parts in alike.items():
            names, df, totals, _ = zip(*parts, strict=True)
            pool = Source(" + ".join(names), sum(df), sum(totals))
            if len(parts) > 1 and math.isclose(pool.mean, expected, rel_tol=CLOSE):
                found.append((pool, parts))
        return found


def number(value: float) -> str:
    return "\N{INFINITY}" if math.isinf(value) else f"{value:z.6g}"


def _combination(weights: Floats, means: Floats, first: int) -> str:
    """As in (6.87167 - 0.125) / 2 = 3.37333."""
    text = number(means[first])
    for place, weight in enumerate((weights / weights[first]).tolist()):
        if place != first and abs(weight) > 1e-5:
            factor = f"{abs(weight):.5g} {TIMES} " * (abs(abs(weight) - 1) > 1e-5)
            text += f" {'+' if weight > 0 else '-'} {factor}{number(means[place])}"
    if text == number(means[first]) and math.isclose(weights[first], 1):
        return text
    return f"({text}) / {1 / weights[first]:.5g} = {number(float(weights @ means))}"


def _pooling(pool: Source, parts: Sequence[Source]) -> str:
    totals = " + ".join(number(own.total) for own in parts)
    df = " + ".join(f"{own.df:.0f}" for own in parts)
    return (
        f"A variance of zero pools the mean squares of {' and '.join(own.name for own in parts)}: "
        f"({totals}) / ({df}) = {number(pool.mean)}."
    )
