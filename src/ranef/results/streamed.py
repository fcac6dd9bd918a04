"""A linear model that was fitted without holding its rows."""

from collections.abc import Callable
from functools import cached_property, wraps
from inspect import getmembers, isfunction
from typing import Any

import numpy as np
import pandas as pd

from ranef.design.frame import Frame
from ranef.design.streamed import RowsNotHeld, Streamed, restore_design
from ranef.design.survey import Totals
from ranef.formula.terms import Formula
from ranef.inference.propagation import COLUMNS
from ranef.inference.rows import Groups
from ranef.inference.shares import Shares
from ranef.inference.streamed import for_each_row, streamed_shares
from ranef.likelihood.estimate import Fitted
from ranef.likelihood.fitting import restore_model
from ranef.likelihood.products import Products, group_cone, group_layout, linear_products
from ranef.results.archive import Digest
from ranef.results.fit import Fit
from ranef.runtime.arrays import Floats
from ranef.runtime.files import Location


class StreamedFit(Fit):
    """Answers for each row come from a further pass. Any call that needs all the rows at once, such
    as a bootstrap or a report, reads them into memory first.
    """

    _design: Streamed

    def predict(
        self, new: Any = None, kind: str = "mean", groups: Groups = True, level: float = 0.95
    ) -> pd.DataFrame:
        if new is not None:
            return super().predict(new, kind, groups, level)

        def work(part: Fitted) -> Floats:
            return Fit(part).predict(None, kind, groups, level).to_numpy()

        return pd.DataFrame(
            for_each_row(self._fitted, "Predicting", len(COLUMNS), work),
            columns=COLUMNS,
            copy=False,
        )

    def residuals(
        self, kind: str | None = None, seed: Any = None, conditional: bool = False
    ) -> Floats:
        if kind == "quantile":
            return self._with_rows.residuals(kind, seed, conditional)
        return for_each_row(self._fitted, "Residuals", 1, lambda part: Fit(part).residuals(kind))

    def save(self, path: Location) -> None:
        """Write a file that `ranef.load` opens. It holds sums, and a sample of the rows."""
        design = self._design
        products = linear_products(design, self._fitted.response.values)
        sums = products.sums, products.fixed_basis, products.group_basis
        digest = Digest(design.totals, design.constants, tuple(self._shares()), *sums)
        self._write(path, self.method, self._estimate.optimum, digest)

    def _shares(self) -> Shares:
        return streamed_shares(self._fitted)

    @cached_property
    def _with_rows(self) -> Fit:
        fitted = restore_model(
            self._design.held(), self._family, self.method, self._estimate.optimum
        )
        assert fitted is not None
        fit = Fit(fitted)
        fit._file, fit._warned = self._file, self._warned
        return fit


def _reading_rows_if_needed(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def ask(self: StreamedFit, *arguments: Any, **options: Any) -> Any:
        try:
            return method(self, *arguments, **options)
        except RowsNotHeld:
            pass
        return method(self._with_rows, *arguments, **options)

    return ask


for _name, _method in getmembers(Fit, isfunction):
    if not _name.startswith("_") and _name not in vars(StreamedFit):
        setattr(StreamedFit, _name, _reading_rows_if_needed(_method))


def as_fit(fitted: Fitted) -> Fit:
    return StreamedFit(fitted) if isinstance(fitted.design, Streamed) else Fit(fitted)


def saved_design(
    formula: Formula, frame: Frame, weights: str | None, digest: Digest
) -> Streamed | None:
    """None if the digest cannot be this model's."""
    totals, constants, shares, sums, fixed, group_basis = digest
    if totals.sums.keys() != Totals.of(frame, None).sums.keys():
        return None
    design = restore_design(formula, frame, weights, totals, constants)
    layout, width, rank = group_layout(design), design.fixed.width + 1, int(fixed.kept.sum())
    shapes = [np.shape(own) for own in (*sums, *fixed, group_basis)]
    expected = [
        (layout.entry_count,),
        (layout.size, rank),
        (rank, rank),
        (width, rank),
        (width,),
        (width, width - rank),
        (layout.width,) * 2,
    ]
    if shapes != expected or not fixed.kept[-1] or formula.options:
        return None
    products = Products(layout, group_cone(design), sums, fixed, group_basis)
    design.kept.update(products=products, shares=Shares(*shares))
    return design
