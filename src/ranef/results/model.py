"""What a fit and a posterior answer alike."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ranef.errors import RanefError, require_choice
from ranef.families.family import Observed
from ranef.likelihood.estimate import Optimum
from ranef.report.document import Document
from ranef.results.archive import Saved, Stored, write_archive
from ranef.runtime.files import Location


class Model(ABC):
    _observed: Observed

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
        return self._observed.design.rows.length

    @abstractmethod
    def summary(self) -> Document: ...

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _write(self, path: Location, method: str, result: Optimum | Stored) -> None:
        design = self._observed.design
        model = (
            self.formula,
            design.formula.options,
            self.family,
            self.link,
            method,
            design.weights_name,
        )
        write_archive(path, Saved(*model, design.rows.frame, result))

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
    except (TypeError, ValueError):
        raise RanefError(f"seed cannot be {seed!r}. Use a whole number, 0 or more.") from None
