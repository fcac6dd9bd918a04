"""The kinds of compiled function, and calls to them by address."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.core.sigutils import normalize_signature
from numba.extending import intrinsic

from ranef.runtime.compiler import Sealing, disk_cache

_OPTIONS: dict[str, object] = {"error_model": "numpy", "fastmath": {"contract"}}
_LEAN: dict[str, object] = {"fastmath": {"contract", "reassoc"}, "_nrt": False}
_ROUTINES: list[Any] = []  # an address is good while its routine lives


def kernel[Function: Callable[..., Any]](function: Function, **options: object) -> Function:
    """Compile a function that Python calls."""
    cache = disk_cache(function)
    compiled: Any = _dispatcher(function, nogil=True, pipeline_class=Sealing, **options)
    compiled._cache = cache
    return cast("Function", compiled)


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
    cache, signature = disk_cache(function), normalize_signature(f"void({', '.join(arguments)})")
    routine: Any = CFunc(function, signature, {}, _OPTIONS, Sealing)
    routine._cache = cache
    routine.compile()
    _ROUTINES.append(routine)
    return int(routine.address)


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
