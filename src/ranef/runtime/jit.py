"""Compile kernels on first use, cache them on disk, and say so when it takes time."""

import gc
import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import numba
from llvmlite import binding, ir
from numba.core import cgutils, codegen, compiler, event
from numba.extending import intrinsic

COMPILED_FOLDERS = ("algebra", "families", "likelihood", "posterior", "runtime")
_OPTIONS: dict[str, object] = {"error_model": "numpy", "fastmath": {"contract"}}
_LEAN: dict[str, object] = {"fastmath": {"contract", "reassoc"}, "_nrt": False}
_ROUTINES: list[Any] = []  # an address is good while its routine lives


def kernel[Function: Callable[..., Any]](function: Function, **options: object) -> Function:
    """Compile a function that Python calls."""
    # numba checks only the kernel's own file, but names the cache after the function.
    function.__qualname__ += f"_{_fingerprint():08x}"
    return _dispatcher(function, cache=True, nogil=True, pipeline_class=_Sealing, **options)


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call, as part of them."""
    return _dispatcher(function, no_cpython_wrapper=True)


def scalar[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function of numbers into its callers, so that their loops can use vectors."""
    return _dispatcher(function, no_cpython_wrapper=True, forceinline=True)


def folding[Function: Callable[..., Any]](function: Function) -> Function:
    """A `scalar` in which products with a constant zero vanish. Its NaNs mean nothing."""
    flags = {"contract", "nnan", "nsz"}
    return _dispatcher(function, no_cpython_wrapper=True, forceinline=True, fastmath=flags)


def summing[Function: Callable[..., Any]](function: Function) -> Function:
    """A `helper` whose sums may run in any order, and so in vectors."""
    return _dispatcher(function, no_cpython_wrapper=True, fastmath={"contract", "reassoc"})


def lean[Function: Callable[..., Any]](function: Function) -> Function:
    """A `summing` helper that makes no array, and so need not count references to any."""
    return _dispatcher(function, no_cpython_wrapper=True, **_LEAN)


def lean_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A `kernel` that is `lean`. With many arrays as arguments, it compiles far sooner."""
    return kernel(function, **_LEAN)


def specialise[Function: Callable[..., Any]](
    template: Function, name: str, **constants: object
) -> Function:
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
    _ROUTINES.append(
        numba.cfunc(signature, cache=True, pipeline_class=_Sealing, **_OPTIONS)(function)
    )
    return int(_ROUTINES[-1].address)


@intrinsic  # type: ignore[untyped-decorator]
def call_address(_: Any, address: Any, array: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arguments = [context.make_array(array)(context, builder, values[1]).data, values[2]]
        shape = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(values[0], shape.as_pointer()), arguments)

    return numba.void(address, array, count), generate


def entry_address(function: Any, *arguments: object) -> int:
    """Where a kernel starts, for `call_entry` with arguments of these types.

    A kernel that called it by name would compile it again, as part of itself.
    """
    kinds = tuple(map(numba.typeof, arguments))
    function.compile(kinds)
    compiled = function.overloads[kinds]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@intrinsic  # type: ignore[untyped-decorator]
def call_entry(_: Any, address: Any, arguments: Any) -> Any:
    """Call a kernel that returns a float, with a tuple of its arguments."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, kinds = context.call_conv, tuple(arguments)
        shape = convention.get_function_type(numba.float64, kinds)
        entry, items = builder.inttoptr(values[0], shape.as_pointer()), values[1]
        items = cgutils.unpack_tuple(builder, items)
        status, result = convention.call_function(builder, entry, numba.float64, kinds, items)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return numba.float64(address, arguments), generate


@intrinsic  # type: ignore[untyped-decorator]
def borrowed(_: Any, arrays: Any) -> Any:
    """An argument, with no count kept of references to its arrays, however deep in tuples.

    Each count is an atomic operation, in every call. The result must not outlive the function.
    """

    def disowned(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, numba.types.Array):
            array = context.make_array(kind)(context, builder, value)
            array.meminfo = cgutils.get_null_value(array.meminfo.type)
            return array._getvalue()
        for place, own in enumerate(kind if isinstance(kind, numba.types.BaseTuple) else ()):
            item = disowned(context, builder, own, builder.extract_value(value, place))
            value = builder.insert_value(value, item, place)
        return value

    return arrays(arrays), lambda context, builder, _, values: disowned(
        context, builder, arrays, values[0]
    )


def _dispatcher[Function: Callable[..., Any]](function: Function, **options: object) -> Function:
    # Unless it is stated, `_nrt` passes from a function's first caller to the function.
    compiled = numba.njit(function, no_cfunc_wrapper=True, **_OPTIONS | {"_nrt": True} | options)
    if template := getattr(compiled, "get_call_template", None):  # absent if JIT is switched off
        # Left alone, numba compiles a callee again for each constant that a kernel passes it.
        compiled.get_call_template = lambda kinds, named: template(
            tuple(map(numba.types.unliteral, kinds)), named
        )
    return cast("Function", compiled)


class _Sealed(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Machine code that calls its own copies of its helpers.

    Each caller optimises its copy anew, so copies round differently. Left weak, a call would go to
    whichever was loaded first, and a seed's draws would depend on what had run before.
    """

    def _finalize_final_module(self) -> None:
        weak = binding.Linkage.linkonce_odr
        copies = [own for own in self._final_module.functions if own.linkage == weak]
        for own in copies:
            own.linkage = binding.Linkage.internal
        super()._finalize_final_module()
        for own in copies:  # as a kernel that calls this one expects
            own.linkage = weak


class _Sealing(compiler.Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, _: None, *others: Any) -> None:
        library = _Sealed(target.codegen(), "ranef")
        library.enable_object_caching()
        super().__init__(typing, target, library, *others)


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
