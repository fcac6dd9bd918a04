"""What a fit and a posterior answer alike."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ranef import datasets
from ranef.errors import RanefError, require_choice
from ranef.families.family import Observed
from ranef.inference.coefficients import Scale
from ranef.inference.subject import Subject
from ranef.likelihood.estimate import Optimum
from ranef.report.document import Document
from ranef.report.script import model_code
from ranef.results.archive import Digest, Saved, Stored, write_archive
from ranef.runtime.files import Location
from ranef.runtime.memory import reporting_memory
from ranef.table.files.file import File

if TYPE_CHECKING:
    from ranef.plots.look import Picture

Origin = Location | File | None


class Model(ABC):
    _observed: Observed
    _file: File | None = None
    """That the data came from, if it is known."""
    _warned: tuple[str, ...] = ()
    """While the data were read."""

    @property
    def formula(self) -> str:
        return self._observed.design.formula.text

    @property
    def family(self) -> str:
        return self._observed.family.name

    @property
    def link(self) -> str:
        return self._observed.family.link.name

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._observed.design.length

    @abstractmethod
    def summary(self) -> Document: ...

    @property
    @abstractmethod
    def _subject(self) -> Subject: ...

    def plot(
        self,
        kind: str = "coefficients",
        *,
        level: float = 0.95,
        labels: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Picture:
        """A matplotlib figure. Use its savefig() or show(); a notebook shows it by itself.

        kind, with its options:
            "coefficients" (terms, scale) and "effects" (group, total, levels): forest plots.
            "groups" and "curves" (group, x, by, at, levels): a panel each, or all in one.
                For "groups", `group` may be a column that the model lacks, as in data["Site"].
            "pooling" (group, x, levels): complete, no and partial pooling.
            "densities" (group, at, levels, show, new): predictions by group, and for a new one.
            "means" (x, by, at): marginal means and interactions.
            "survival" (by, at, cox): curves over Kaplan and Meier's.
            "residuals" (x), "qq", "predictive_check" (group) and "diagram".
            "comparison" (against): with a list of other models.
            "trace" and "ranks" (parameters), and "prior_check" (group): for a posterior.
        labels: words to show in place of the names of columns, terms and levels.
        """
        from ranef.plots.kinds import draw

        if (others := options.get("against")) is not None:
            others = others if isinstance(others, list | tuple) else [others]
            if not all(isinstance(own, Model) for own in others):
                raise RanefError("against must be a list of fits or of posteriors.")
            options["against"] = [own._subject for own in others]
        with reporting_memory():
            return draw(self._subject, kind, level, labels, **options).captioned()

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def code(self, name: str = "model", source: Origin = None) -> str:
        """Python that makes this model again under that name. `source` is that of `report`."""
        if not (isinstance(name, str) and name.isidentifier()):
            raise RanefError(f"name cannot be {name!r}. Give a variable's name, such as 'model'.")
        return model_code(self._subject, self._origin(source), name)

    def _origin(self, source: Origin) -> File | str | None:
        if isinstance(source, File | None):
            return source or self._file
        if not isinstance(source, str | os.PathLike):
            raise RanefError("source must be the data file's path, or a bundled example's name.")
        return str(source) if source in datasets.names() else File(source)

    def _report(
        self,
        path: Location,
        title: str | None,
        source: Origin,
        notes: Sequence[str],
        coefficients: Callable[[Scale], pd.DataFrame],
        variances: pd.DataFrame,
        **choices: Any,
    ) -> None:
        from ranef.report.parts.context import Context
        from ranef.report.whole import write_report

        warned = [*self._warned, *map(str, [notes] if isinstance(notes, str) else notes)]
        write_report(
            Context(self._subject, cache(coefficients), variances, choices, warned),
            path,
            title,
            self._origin(source),
        )

    def _write(
        self, path: Location, method: str, result: Optimum | Stored, digest: Digest | None = None
    ) -> None:
        design = self._observed.design
        model = (
            self.formula,
            design.formula.options,
            self.family,
            self.link,
            method,
            design.weights_name,
        )
        write_archive(path, Saved(*model, design.sample.frame, result, digest))

    def _require_kind(self, kind: str, choices: Any) -> None:
        require_choice(f"With the {self.family} family, kind", kind, choices)

    def _require_times(self) -> None:
        if self._observed.response.times is None:
            raise RanefError(
                f"The {self.family} family has no survival curve. That needs a response such as "
                "Surv(time, event), and a family such as cox or weibull."
            )


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except TypeError, ValueError:
        raise RanefError(f"seed cannot be {seed!r}. Use a whole number, 0 or more.") from None
