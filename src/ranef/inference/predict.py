"""Predictions with intervals."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ranef.design.design import Design, Rows
from ranef.errors import RanefError, listing, warn
from ranef.families.family import Given
from ranef.families.links import LINKS, Link
from ranef.families.ordinal import Ordinal
from ranef.inference.intervals import half_width
from ranef.inference.mixtures import averaged, quantiles
from ranef.inference.predictor import Spread, given_at, spreads
from ranef.likelihood.estimate import Fitted
from ranef.runtime.arrays import Floats, Mask
from ranef.runtime.progress import Progress

Groups = bool | Literal["average"]
COLUMNS = ("estimate", "conf_low", "conf_high")
FEWEST_DF = 3
"""For a new group. Satterthwaite's df falls to nothing as the group variance nears zero."""
_STEP = 1e-4


def prediction_table(
    fitted: Fitted, new: Any, kind: str, groups: Groups, level: float
) -> pd.DataFrame:
    design, family, response, estimate = fitted
    if kind == "probability" and not isinstance(family, Ordinal):
        raise RanefError(
            "kind='probability' is for the categories of an ordinal model. Use 'mean'."
        )
    # An observation from the population comes from some group, drawn afresh.
    own, observation = groups is True, kind == "observation"
    average = groups == "average" and kind != "link" and family.link.name != "identity"
    if average and family.link.name == "inverse":
        raise RanefError("With the inverse link, the average over groups does not exist.")
    varies = own or (groups == "average" and observation)
    needed = ["zero_inflation"] * (kind != "link") + ["dispersion"] * observation
    sides = [name for name in needed if name in design.sides]
    sizes = response.sizes
    if new is None:
        rows = design.rows if own else replace(design.rows, codes=[])
    else:
        more = response.size_columns if observation else ()
        rows = design.new_rows(new, varies or average, own, sides, more)
        sizes = family.sizes(design, rows) if more else None
        _warn_of_strangers(design, rows)
    given = given_at(fitted, rows, own, sides)._replace(sizes=1.0 if sizes is None else sizes)

    ordinal = isinstance(family, Ordinal) and kind in ("mean", "probability")
    out = np.empty((3, 1 + len(response.labels) * ordinal, rows.length))
    estimable, bounded = np.ones((2, rows.length), bool)
    with Progress("Predicting") as progress, np.errstate(all="ignore"):
        for spread in spreads(design, estimate, rows, varies):
            progress.step()
            chunk, columns = spread.chunk, {"mean": spread.x}
            columns |= {name: design.side_matrix(name, rows, chunk) for name in sides}
            bounded[chunk] = _untouched(estimate.coefficients["mean"].runaway, spread.x)
            for name, x in columns.items():
                estimable[chunk] &= new is None or _untouched(
                    estimate.coefficients[name].basis.null, x
                )
            z = design.group_matrix(rows, chunk) if average else None
            predictor = _Chunk(fitted, given.take(chunk), spread, columns, z, level)
            out[..., chunk] = predictor.predict(kind)[:, : out.shape[1]]
    if not observation:
        out[1:, :, ~bounded] = np.nan
    if not estimable.all():
        out[..., ~estimable] = np.nan
        warn(
            f"The prediction is missing in {rows.frame.place(~estimable)}: the fitted data say "
            "nothing about that combination of predictors, as with an empty cell.",
            depth=2,
        )
    return _table(rows.frame.spread(out), response.labels, kind)


def _table(out: Floats, labels: tuple[str, ...], kind: str) -> pd.DataFrame:
    if kind == "probability":
        count = out.shape[2]
        keys = {"row": np.arange(count).repeat(len(labels)), "category": list(labels) * count}
        return pd.DataFrame(keys | dict(zip(COLUMNS, out[:, 1:].mT.reshape(3, -1), strict=True)))
    chances = {f"P({label})": own for label, own in zip(labels, out[0, 1:], strict=False)}
    return pd.DataFrame(dict(zip(COLUMNS, out[:, 0], strict=True)) | chances)


def _untouched(directions: Floats, x: Floats) -> Mask:
    """The rows whose predictor stays the same along these directions of the coefficients."""
    moves, sizes = np.abs(directions.T @ x), np.abs(directions.T) @ np.abs(x)
    return np.asarray((moves <= 1e-6 * sizes).all(0))


class _Chunk(NamedTuple):
    """Its methods give estimates and limits, shape (3, quantities, n)."""

    fitted: Fitted
    given: Given
    spread: Spread
    columns: dict[str, Floats]
    z: Floats | None
    """The groups' columns, if the effects are to be averaged over."""
    level: float

    def predict(self, kind: str) -> Floats:
        family = self.fitted.family
        if kind == "link" or family.linear:
            return self._link(kind == "observation")
        if self.z is not None or "zero_inflation" in self.columns or isinstance(family, Ordinal):
            out = self._curved()
        else:
            out = _from_link(family.link, self._link(observation=False))
        if kind == "observation":
            whitened, tail = self.spread.whitened, (1 - self.level) / 2
            if thresholds := self.fitted.estimate.coefficients.get("thresholds"):
                whitened = whitened - thresholds.root.mean(0)[:, None]
            variance = self.spread._replace(whitened=whitened).variance
            out[1:, 0] = quantiles(family, self.given, variance, [tail, 1 - tail])
        return out

    def _link(self, observation: bool) -> Floats:
        (design, family, _, estimate), spread = self.fitted, self.spread
        noise = family.variance(self.given) if observation else 0.0
        variance, df = spread.variance + noise, None
        if estimate.df is not None:
            by_column = noise * self.columns["dispersion"] if "dispersion" in self.columns else None
            df = estimate.df(variance, spread.whitened, spread.unseen, by_column)
        if df is not None and spread.unseen is not None and design.groupings:
            fewest = min(len(design.groupings[-1].levels) - 1, FEWEST_DF)
            df = np.where(spread.unseen.any(0), np.maximum(df, fewest), df)
        return _around(self.given.eta, half_width(np.sqrt(variance), self.level, df))[:, None]

    def _curved(self) -> Floats:
        """The delta method, on the link's scale. An ordinal model's chances follow its mean."""
        family, given, root = self.fitted.family, self.given, self.fitted.estimate.root
        link, start, length = family.link, 0.0, 1.0
        quantity: Callable[[Given], Floats] = lambda at: family.mean(at)[None]  # noqa: E731
        if isinstance(family, Ordinal):
            link, start, length = LINKS["logit"], given.categories[0], np.ptp(given.categories)
            scaled = np.vstack([(given.categories - start) / length, np.eye(given.categories.size)])
            quantity = lambda at: scaled @ family.probabilities(at)  # noqa: E731

        between = None if self.z is None else np.square(root.T @ self.z).sum(0)

        def value(at: Given, added: float = 0.0) -> Floats:
            if between is None:
                return quantity(at)
            return averaged(quantity, at, np.maximum(between + added, 0))

        def slope(name: str, direction: Floats | float = 1.0) -> Floats:
            steps = (side * _STEP * direction for side in (1, -1))
            up, down = (
                value(given._replace(**{name: getattr(given, name) + step}))
                if name
                else value(given, float(step))
                for step in steps
            )
            return (up - down) / (2 * _STEP)

        estimate, by_eta = value(given), slope("eta")
        whitened = by_eta[:, None] * self.spread.whitened
        for name, direction, errors in self._other_inputs():
            whitened += slope(name, direction)[:, None] * errors
        error = np.sqrt(np.square(whitened).sum(1) + by_eta**2 * self.spread.own_variance)
        eta = link.forward(estimate.clip(1e-300, 1 - 1e-16 if link.latent_variance else np.inf))
        out = _from_link(link, _around(eta, half_width(error / link.slope(eta), self.level)))
        out[0] = estimate
        out[:, 0] = start + length * out[:, 0]
        return out

    def _other_inputs(self) -> Iterator[tuple[str, Floats | float, Floats]]:
        """Each input but eta, with the way that it follows xi. The groups' variance has no name."""
        estimate = self.fitted.estimate
        if (x := self.columns.get("zero_inflation")) is not None:
            yield "zero_inflation", 1.0, estimate.coefficients["zero_inflation"].root.T @ x
        for k, direction in enumerate(np.eye(self.given.thresholds.size)):
            yield "thresholds", direction, estimate.coefficients["thresholds"].root[k, :, None]
        if self.z is not None and estimate.covariance_slopes is not None:
            yield "", 1.0, np.sum(estimate.covariance_slopes @ self.z * self.z, axis=1)


def _around(values: Floats, margin: Floats) -> Floats:
    return np.array([values, values - margin, values + margin])


def _from_link(link: Link, limits: Floats) -> Floats:
    if link.name == "inverse":  # the mean falls as eta rises, and is infinite at zero
        return np.asarray(1 / limits[[0, 2, 1]].clip(0))
    return link.inverse(limits)


def _warn_of_strangers(design: Design, rows: Rows) -> None:
    """A level that differs from a fitted one only in case or padding is probably that level."""
    evaluator = design.encoder.evaluator(rows.frame)
    for grouping, codes in zip(design.groupings, rows.codes, strict=False):
        if not (codes < 0).any():
            continue
        for node, fitted in zip(grouping.levels.variables, grouping.levels.parts, strict=True):
            new = evaluator.factor(node).without_unused()
            known = {label.strip().casefold() for label in fitted.labels}
            unseen = (new.labels[i] for i in np.flatnonzero(new.positions_in(fitted) < 0))
            if close := [label for label in unseen if label.strip().casefold() in known]:
                warn(
                    f"{listing(close)} in {str(node)!r} counts as a new group, though it differs "
                    "from a fitted one only in case or spaces. Spell them alike if they are one.",
                    depth=3,
                )
