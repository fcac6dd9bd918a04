"""Eight numbers in one vector register, for kernels that treat eight columns of an array alike.

numba vectorises long loops only, and would keep a row of eight running sums in memory.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_ROWS = numba.float64[:, ::1]
_FUSED = ["contract"]


class _Lanes(numba.types.Type):  # type: ignore[misc]
    pass


_LANES = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The address of a row of an array in C order, of shape (n, LANES)."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [values[1]])


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_row(context, builder, signature, values), align=8)

    return _LANES(_ROWS, numba.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, row: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _row(context, builder, signature, values), align=8)

    return numba.void(_ROWS, numba.int64, _LANES), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_multiple(_: Any, total: Any, number: Any, lanes: Any) -> Any:
    """total + number * lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        spread = _VECTOR(ir.Undefined)
        for lane in range(LANES):
            spread = builder.insert_element(spread, values[1], ir.IntType(32)(lane))
        return builder.fadd(values[0], builder.fmul(spread, values[2], flags=_FUSED), flags=_FUSED)

    return _LANES(_LANES, numba.float64, _LANES), generate


@intrinsic  # type: ignore[untyped-decorator]
def dot(_: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shape = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), _VECTOR])
        name = f"llvm.vector.reduce.fadd.v{LANES}f64"
        total = cgutils.get_or_insert_function(builder.module, shape, name)
        return builder.call(
            total, [ir.DoubleType()(-0.0), builder.fmul(*values)], fastmath=["reassoc"]
        )

    return numba.float64(_LANES, _LANES), generate
