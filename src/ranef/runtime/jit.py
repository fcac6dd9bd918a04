"""Compile kernels on first use, cache them on disk, and say so when it takes time."""

import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


COMPILED_FOLDERS = ("algebra", "families", "likelihood", "runtime")
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    # numba checks only the kernel's own file, but names the cache after the function.
    function.__qualname__ += f"_{_fingerprint():08x}"
    return _dispatcher(function, cache=True, nogil=True)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call, as part of them."""
    return _dispatcher(function, no_cpython_wrapper=True)


def _dispatcher(function: Function, **options: bool) -> Function:
    compiled = numba.njit(function, **_OPTIONS, **options)
    if template := getattr(compiled, "get_call_template", None):  # absent if JIT is switched off
        # Left alone, numba compiles a callee again for each constant that a kernel passes it.
        compiled.get_call_template = lambda kinds, named: template(
            tuple(map(numba.types.unliteral, kinds)), named
        )
    return cast("Function", compiled)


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
