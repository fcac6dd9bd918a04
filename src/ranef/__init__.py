"""Multilevel (mixed-effects) models from an lme4-style formula."""

import gc
from importlib import import_module
from threading import RLock
from typing import TYPE_CHECKING, Any

from ranef.errors import DataError, FormulaError, RanefError, RanefWarning
from ranef.version import __version__ as __version__

if TYPE_CHECKING:
    from ranef import datasets
    from ranef.api import (
        compare,
        export,
        fit,
        fit_each,
        kaplan_meier,
        load,
        power,
        read,
        sample,
        side_by_side,
    )
    from ranef.inference.bayes.validation import CrossValidation
    from ranef.results.fit import Fit
    from ranef.results.kaplan_meier import KaplanMeier
    from ranef.results.posterior import Posterior
    from ranef.runtime.cluster import using
    from ranef.table.files.file import File

__all__ = [
    "CrossValidation",
    "DataError",
    "File",
    "Fit",
    "FormulaError",
    "KaplanMeier",
    "Posterior",
    "RanefError",
    "RanefWarning",
    "compare",
    "datasets",
    "export",
    "fit",
    "fit_each",
    "kaplan_meier",
    "load",
    "power",
    "read",
    "sample",
    "side_by_side",
    "using",
]

# pandas, SciPy and numba take a second to import, so they wait for the first use.
_HOMES = {
    "CrossValidation": "ranef.inference.bayes.validation",
    "File": "ranef.table.files.file",
    "Fit": "ranef.results.fit",
    "KaplanMeier": "ranef.results.kaplan_meier",
    "Posterior": "ranef.results.posterior",
    "using": "ranef.runtime.cluster",
}
"""The other names are verbs."""
_IMPORTING = RLock()
"""Threads that began with different modules could each wait for the other's."""


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module("ranef.datasets")
    if name not in __all__:
        raise AttributeError(f"module 'ranef' has no attribute {name!r}")
    with _IMPORTING:
        collecting = gc.isenabled()
        gc.disable()  # imports make many objects and no garbage
        try:
            globals()[name] = getattr(import_module(_HOMES.get(name, "ranef.api")), name)
        finally:
            if collecting:
                gc.enable()
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
