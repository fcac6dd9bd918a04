"""Compile kernels on first use, cache them on disk, and say so when it takes time."""

import gc
import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import event
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


COMPILED_FOLDERS = ("algebra", "families", "likelihood", "posterior", "runtime")
_OPTIONS: dict[str, object] = {"error_model": "numpy", "fastmath": {"contract"}}
_ROUTINES: list[Any] = []  # an address is good while its routine lives


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    # numba checks only the kernel's own file, but names the cache after the function.
    function.__qualname__ += f"_{_fingerprint():08x}"
    return _dispatcher(function, cache=True, nogil=True)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call, as part of them."""
    return _dispatcher(function, no_cpython_wrapper=True)


def scalar(function: Function) -> Function:
    """Compile a function of numbers into its callers, so that their loops can use vectors."""
    return _dispatcher(function, no_cpython_wrapper=True, forceinline=True)


def folding(function: Function) -> Function:
    """A `scalar` in which products with a constant zero vanish. Its NaNs mean nothing."""
    flags = {"contract", "nnan", "nsz"}
    return _dispatcher(function, no_cpython_wrapper=True, forceinline=True, fastmath=flags)


def summing(function: Function) -> Function:
    """A `helper` whose sums may run in any order, and so in vectors."""
    return _dispatcher(function, no_cpython_wrapper=True, fastmath={"contract", "reassoc"})


def specialise(template: Function, name: str, **constants: object) -> Function:
    """A copy of a function in which these globals have other values. Closures defeat the cache."""
    copy = FunctionType(template.__code__, template.__globals__ | constants)
    copy.__qualname__ = f"{template.__name__}_{name}"
    return cast("Function", copy)


def routine_address(function: Callable[..., None], *arguments: str) -> int:
    """Compile a function with these argument types, such as those that `call_address` passes.

    A kernel that takes such an address compiles once, whichever function it is given.
    """
    function.__qualname__ += f"_{_fingerprint():08x}"
    signature = f"void({', '.join(arguments)})"
    _ROUTINES.append(numba.cfunc(signature, cache=True, **_OPTIONS)(function))
    return int(_ROUTINES[-1].address)


@intrinsic  # type: ignore[untyped-decorator]
def call_address(_: Any, address: Any, array: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arguments = [context.make_array(array)(context, builder, values[1]).data, values[2]]
        shape = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(values[0], shape.as_pointer()), arguments)

    return numba.void(address, array, count), generate


def _dispatcher(function: Function, **options: object) -> Function:
    compiled = numba.njit(function, no_cfunc_wrapper=True, **_OPTIONS | options)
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
    paths = sorted(path for name in COMPILED_FOLDERS for path in (package / name).rglob("*.py"))
    return zlib.crc32(b"".join(path.read_bytes() for path in paths))


class _Compiling(event.Listener):  # type: ignore[misc]
    """numba sends these events only on a cache miss, one thread at a time.

    Explains the pause, once per process, and rests the garbage collector, which would add a tenth.
    """

    announced = paused = False
    depth = 0

    def on_start(self, happening: Any) -> None:
        module = happening.data["dispatcher"].py_func.__module__ or ""
        if not self.depth and module.startswith("ranef."):
            self.paused = gc.isenabled()
            gc.disable()
            if not self.announced:
                self.announced = True
                print("ranef: compiling for this machine (a few seconds, once)...", file=sys.stderr)
        self.depth += 1

    def on_end(self, happening: Any) -> None:
        self.depth -= 1
        if not self.depth and self.paused:
            self.paused = False
            gc.enable()


event.register("numba:compile", _Compiling())
