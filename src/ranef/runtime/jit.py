"""Compile kernels on first use, cache them on disk, and say so when it takes time."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Mark a function for compilation.

    A kernel may call only kernels of its own file: numba's cache does not notice edits elsewhere.
    """
    options = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
    return cast("Function", numba.njit(function, **options))


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause, once per process. numba sends this event only on a cache miss."""

    announced = False

    def on_start(self, happening: Any) -> None:
        module = happening.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("ranef.") and not self.announced:
            self.announced = True
            print("ranef: compiling for this machine (a few seconds, once)...", file=sys.stderr)

    def on_end(self, happening: Any) -> None:
        """Nothing follows the notice."""


event.register("numba:compile", _CompileNotice())
