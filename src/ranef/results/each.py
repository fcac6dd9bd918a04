"""Many fits in one table: an outcome each, or a subset each. One that fails spoils no other."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ranef.design.checks import check_design
from ranef.design.design import Design, build_design, complete_frame
from ranef.errors import DataError, RanefError, heard, listing, warn
from ranef.families.family import Family
from ranef.families.lifetime import Lifetime
from ranef.formula.syntax import Name, Place
from ranef.formula.terms import Formula
from ranef.inference.coefficients import COLUMNS, coefficient_table, wald_columns
from ranef.likelihood.fitting import fit_model
from ranef.likelihood.linear.outcomes import SharedDesign
from ranef.report.description import baselines
from ranef.report.notes import cautions
from ranef.runtime.arrays import Floats, Integers
from ranef.runtime.cluster import in_pieces
from ranef.runtime.memory import require_memory
from ranef.runtime.threads import WORTH_THREADS
from ranef.table.columns import Column, gaps, sorted_levels, take, with_dates, with_levels
from ranef.table.table import Table

BATCH_NUMBERS, QUICK_BATCH, SLOW_BATCH = 2**20, 500, 10


@dataclass(frozen=True)
class Some:
    """Fits that have the same terms."""

    places: Integers
    terms: Sequence[str | None]
    numbers: Floats
    """Shape (columns, fits, terms)."""
    rows: Integers
    singular: Any
    note: str = ""
    baselines: str = ""

    def __len__(self) -> int:
        return self.places.size


class Recipe(NamedTuple):
    formula: Formula
    family: Family
    weights: str | None
    method: str
    points: int | None
    solver: str
    level: float

    def one(
        self, place: int, columns: Mapping[str, Column], length: int, design: Design | None = None
    ) -> Some:
        """`design` is that of these columns, if it is known already."""
        try:
            with heard(silently=True) as said:
                if design is None:
                    frame = complete_frame(self.formula, columns, length, self.weights)
                    check_design(design := build_design(self.formula, frame, self.weights))
                fitted = fit_model(
                    design,
                    self.family,
                    self.family.response(design),
                    self.method,
                    self.points,
                    self.solver,
                )
                table = coefficient_table(fitted, self.level, "link", "satterthwaite")
        except (RanefError, np.linalg.LinAlgError) as error:
            return _failure(place, str(error).split("\n")[0])
        if table.empty:
            return _failure(place, "The model has no coefficients.")
        numbers, note = (
            table.iloc[:, 1:].to_numpy().T[:, None],
            " ".join([*said, *cautions(fitted, boundaries=False)]),
        )
        rows, singular = np.array([design.rows.length]), fitted.estimate.degenerate.any()
        return Some(
            np.array([place]),
            table["term"].tolist(),
            numbers,
            rows,
            singular,
            note,
            ", ".join(baselines(design)),
        )


def _failure(place: int, reason: str) -> Some:
    return Some(
        np.array([place]),
        [None],
        np.full((len(COLUMNS) - 1, 1, 1), np.nan),
        np.zeros(1, np.int64),
        False,
        reason,
    )


def by_subset(recipe: Recipe, table: Table, columns: Mapping[str, Column], by: str) -> pd.DataFrame:
    table.require([by], "The data")
    used = np.flatnonzero(~gaps(column := table.column(by)))
    if not used.size:
        raise DataError(f"{by!r} is missing in every row, so it makes no subsets.")
    if used.size < table.length:
        warn(f"{by!r} is missing in {table.length - used.size:,} rows, which are in no subset.")
    factor = sorted_levels(take(column, used))
    members = np.split(
        used[np.argsort(factor.codes, kind="stable")], np.bincount(factor.codes).cumsum()[:-1]
    )
    subsets = [
        (place, {name: take(own, rows) for name, own in columns.items()}, rows.size)
        for place, rows in enumerate(members)
    ]
    pieces = [subsets[first : first + SLOW_BATCH] for first in range(0, len(subsets), SLOW_BATCH)]
    threaded = used.size / len(subsets) * len(columns) >= WORTH_THREADS
    found = in_pieces(
        "Fitting", lambda piece: (recipe.one(*own) for own in piece), pieces, len(subsets), threaded
    )
    return _table(by, factor.levels, found)


def by_outcome(
    recipe: Recipe,
    table: Table,
    columns: Mapping[str, Column],
    outcomes: Any,
    levels: Mapping[str, Sequence[object]],
) -> pd.DataFrame:
    """The recipe's response is a stand-in."""
    names = _names(table, outcomes, columns)
    require_memory(
        3.0 * len(names) * table.length, f"{len(names):,} outcomes", "Fit fewer at a time."
    )
    if recipe.family.free_baseline or isinstance(recipe.family, Lifetime):
        raise RanefError(
            "A survival model's response has several columns, so it goes with by, not outcomes."
        )
    frame, refusal = complete_frame(recipe.formula, columns, table.length, recipe.weights), None
    try:
        check_design(design := build_design(recipe.formula, frame, recipe.weights))
        fitter = _Outcomes(recipe, columns, table.length, design)
    except DataError as error:  # the rows at fault may be ones where outcomes are missing
        fitter, refusal = _Outcomes(recipe, columns, table.length, None), error
    values = table.numbers(names) if levels.keys().isdisjoint(names) else None
    size = (
        SLOW_BATCH
        if fitter.shared is None
        else min(QUICK_BATCH, max(BATCH_NUMBERS // table.length, 1))
    )
    every = [_read(table, name, levels) for name in names] if values is None else values
    pieces = [
        (first, names[first : first + size], every[first : first + size])
        for first in range(0, len(names), size)
    ]
    threaded = fitter.shared is not None or table.length * len(columns) >= WORTH_THREADS
    found = in_pieces("Fitting", fitter, pieces, len(names), threaded)
    if refusal and all(own.terms[0] is None for own in found):
        raise refusal
    return _table("outcome", pd.Index(names), found)


def _read(table: Table, name: str, levels: Mapping[str, Sequence[object]]) -> Column | str:
    try:
        column = table.column(name)
        return (
            with_levels(name, column, levels[name]) if name in levels else with_dates(name, column)
        )
    except RanefError as error:
        return str(error)


def _names(table: Table, outcomes: Any, inputs: Mapping[str, Column]) -> list[str]:
    if isinstance(outcomes, str):
        names = [
            name
            for name in table.names
            if name not in inputs and (name == outcomes or fnmatchcase(name, outcomes))
        ]
    else:
        names = (
            list(dict.fromkeys(map(str, outcomes))) if pd.api.types.is_list_like(outcomes) else []
        )
    if not names:
        raise RanefError(
            "outcomes names no column. Give a list of names, or a pattern such as 'gene*'. The "
            f"columns are {listing(table.names, 12)}."
        )
    table.require(names, "The data")
    if both := [name for name in names if name in inputs]:
        raise RanefError(f"{both[0]!r} is in the formula, so it cannot also be an outcome.")
    return names


@dataclass(frozen=True)
class _Outcomes:
    recipe: Recipe
    columns: Mapping[str, Column]
    length: int
    design: Design | None

    @cached_property
    def shared(self) -> SharedDesign | None:
        recipe, design = self.recipe, self.design
        if (
            design is None
            or not recipe.family.linear
            or design.formula.options
            or recipe.method == "ANOVA"
            or design.formula.strata
        ):
            return None
        shared = SharedDesign(design, recipe.method, recipe.solver)
        plain = shared.kept.size and shared.kept.all() and not (shared.tangled or shared.iterative)
        return shared if plain else None

    def __call__(self, piece: tuple[int, Sequence[str], Any]) -> Iterator[Some]:
        first, names, outcomes = piece
        done = np.zeros(len(names), bool)
        if self.design is not None and self.shared is not None:
            yield (quick := self._quickly(self.design, self.shared, first, outcomes))
            done[quick.places - first] = True
        for place, name in compress(enumerate(names), ~done):
            yield self._slowly(first + place, name, outcomes[place])

    def _quickly(self, design: Design, shared: SharedDesign, first: int, outcomes: Any) -> Some:
        used, encoder = design.rows.frame.used, design.encoder
        if not isinstance(outcomes, np.ndarray):
            nothing = np.full(used.size, np.nan)
            outcomes = np.array(
                [own if isinstance(own, np.ndarray) else nothing for own in outcomes], float
            )
        values = outcomes.compress(used, 1)
        unfit = np.isinf(values).any(1)
        if encoder.transforms or encoder.origins:  # these would be learned from other rows
            unfit |= np.isnan(values).any(1)
        values[unfit] = np.nan
        beta, errors, df, rows, singular = shared.fit(values)
        good = np.flatnonzero(np.isfinite(beta).all(1))
        numbers = wald_columns(
            beta[good].ravel(), errors[good].ravel(), df[good].ravel(), self.recipe.level
        )
        shape = len(numbers), good.size, beta.shape[1]
        return Some(
            first + good,
            design.fixed.names,
            numbers.reshape(shape),
            rows[good],
            singular[good],
            "",
            ", ".join(baselines(design)),
        )

    def _slowly(self, place: int, name: str, outcome: Column | str) -> Some:
        if isinstance(outcome, str):
            return _failure(place, outcome)
        formula = replace(self.recipe.formula, response=Name(Place(name, 0, len(name)), name))
        columns, design = {name: outcome, **self.columns}, None
        if self.design is not None and getattr(outcome, "kind", "") != "date":
            rows = self.design.rows
            if not gaps(own := take(outcome, rows.frame.used)).any():
                frame = replace(rows.frame, columns={name: own, **rows.frame.columns})
                design = replace(self.design, formula=formula, rows=replace(rows, frame=frame))
        return self.recipe._replace(formula=formula).one(place, columns, self.length, design)


def _noting_baselines(found: list[Some]) -> list[Some]:
    """Without its baseline's rows, a factor's terms keep their names but are other contrasts."""
    tally = Counter[str]()
    for own in found:
        tally[own.baselines] += len(own) * (own.terms[0] is not None)
    ((usual, _),) = tally.most_common(1)

    def noted(own: Some) -> Some:
        remark = f"Its baselines are {own.baselines}, where most fits have {usual}."
        return replace(own, note=f"{remark} {own.note}".strip())

    return [own if own.baselines == usual or own.terms[0] is None else noted(own) for own in found]


def _table(key: str, labels: pd.Index[Any], found: list[Some]) -> pd.DataFrame:
    def each(values: Any) -> Any:
        """From a value for each fit, or one for all, to one for each row."""
        parts = [
            np.broadcast_to(value, len(own)).repeat(len(own.terms))
            for own, value in zip(found, values, strict=True)
        ]
        return np.concatenate(parts)[order]

    found = _noting_baselines([own for own in found if len(own)])
    order: Any = slice(None)
    order = np.argsort(each(own.places for own in found), kind="stable")
    terms = np.concatenate([np.tile(np.array(own.terms, object), len(own)) for own in found])[order]
    numbers = np.hstack([own.numbers.reshape(len(COLUMNS) - 1, -1) for own in found])[:, order]
    table = pd.DataFrame(
        {"term": pd.array(terms, "str"), **dict(zip(COLUMNS[1:], numbers, strict=True))}
    )
    table = table.assign(
        q_value=table.groupby(["term", each(np.array(own.baselines, object) for own in found)])[
            "p_value"
        ].transform(false_discovery_rates)
        if table["term"].count()
        else np.nan,
        nobs=each(own.rows for own in found),
        singular=each(own.singular for own in found),
        note=pd.array(each(np.array(own.note, object) for own in found), "str"),
    )
    table.insert(
        0, f"`{key}`" if key in table else key, labels.take(each(own.places for own in found))
    )
    if noted := [own for own in found if own.note]:
        failed = sum(own.terms[0] is None for own in noted)
        warn(
            f"Of {len(labels):,} fits, {failed:,} failed and {len(noted) - failed:,} need care: "
            f"see the column 'note'. For {labels[noted[0].places].tolist()[0]!r}: {noted[0].note}"
        )
    return table


def false_discovery_rates(p_values: pd.Series[float]) -> Floats:
    """Benjamini and Hochberg's (1995) q-values, among the tests that could be made."""
    p = p_values.to_numpy()
    order = np.argsort(p)[: np.isfinite(p).sum()]
    out, ranks = np.full(p.size, np.nan), np.arange(1, order.size + 1)
    out[order] = np.minimum.accumulate((p[order] * order.size / ranks)[::-1])[::-1]
    return out
