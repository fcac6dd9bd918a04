"""Compile kernels on first use, cache them on disk, and say so when it takes time."""

import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


COMPILED_FOLDERS = ("algebra", "families", "likelihood", "runtime")
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    # numba checks only the kernel's own file, but names the cache after the function.
    function.__qualname__ += f"_{_fingerprint():08x}"
    return cast("Function", numba.njit(function, cache=True, nogil=True, **_OPTIONS))


def helper(function: Function) -> Function:
    """Compile a function that only kernels call, as part of them."""
    return cast("Function", register_jitable(**_OPTIONS)(function))


@cache
def _fingerprint() -> int:
    """Changes with any source that a kernel could include, so that stale code never runs."""
    package = Path(__file__).parents[1]
    paths = sorted(path for name in COMPILED_FOLDERS for path in (package / name).glob("*.py"))
    return zlib.crc32(b"".join(path.read_bytes() for path in paths))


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
