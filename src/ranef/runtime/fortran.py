"""Call SciPy's BLAS and LAPACK from kernels, without the GIL and in a way that numba can cache."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic


def routine(library: str, name: str) -> Any:
    """The routine `name` of "blas" or "lapack", as a function of one tuple of its arguments.

    Fortran takes everything by address. An array passes its data, and (array, n) its data from
    item n on. Floats, whole numbers and letters (see `letter`) pass a copy. A LAPACK routine's last
    argument, info, is the return value instead.
    """
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return linked(name, address, has_info=library == "lapack")


def linked(name: str, address: int, has_info: bool = False) -> Any:
    """Any compiled function that takes its arguments as Fortran does."""
    symbol = f"ranef_{name}"
    binding.add_symbol(symbol, address)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kinds, items = signature.args[0], cgutils.unpack_tuple(builder, values[0])
        addresses = [_address(context, builder, *pair) for pair in zip(kinds, items, strict=True)]
        info = cgutils.alloca_once_value(builder, cgutils.int32_t(0))
        addresses += [info] * has_info
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(addresses))
        function = cgutils.get_or_insert_function(builder.module, shape, symbol)
        builder.call(function, [builder.bitcast(item, cgutils.voidptr_t) for item in addresses])
        return builder.load(info)

    def call(_: Any, arguments: Any) -> Any:
        return types.int32(arguments), generate

    return intrinsic(call)


def letter(option: str) -> int:
    """A one-letter option. Every byte holds the letter, so byte order does not matter."""
    return ord(option) * 0x01010101


def _address(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        array, offset = cgutils.unpack_tuple(builder, value)
        return builder.gep(_address(context, builder, kind[0], array), [offset])
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, value).data
    stored = types.float64 if isinstance(kind, types.Float) else types.int32
    return cgutils.alloca_once_value(builder, context.cast(builder, value, kind, stored))
