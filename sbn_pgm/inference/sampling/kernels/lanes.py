"""A numba type for sixteen floats that are computed on at once, as one SIMD vector.

The compiler vectorises simple loops by itself, but not a product that is renormalised as it grows.
These are plain LLVM vectors, which become AVX-512, AVX, NEON or scalar code to suit the processor.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_jitable, register_model, type_callable

__all__ = [
    "LANES",
    "double",
    "exp",
    "fill",
    "frexp",
    "lane_product",
    "lane_sum",
    "load",
    "maximum",
    "single",
    "store",
]

intrinsic: Any = extending.intrinsic
"""Callers leave out an intrinsic's first argument, which numba's own annotations do not know."""

LANES = 16
_LOG2_E = math.log2(math.e)
_INTS = ir.VectorType(ir.IntType(32), LANES)
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127


class _Lanes(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


_SINGLES, _DOUBLES = _Lanes(types.float32), _Lanes(types.float64)


def _ints(value: int) -> ir.Constant:
    return ir.Constant(_INTS, [value] * LANES)


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any, lanes: _Lanes) -> Any:
    """`value` itself if it is a vector, and else that number in every lane."""
    if isinstance(kind, _Lanes):
        return value
    blank = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    number = context.cast(builder, value, kind, lanes.dtype)
    first = builder.insert_element(blank, number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, _ints(0))


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """A pointer to the vector at `array[row, column]`, from those three arguments."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    index = [context.cast(builder, values[i], kinds[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
    return builder.bitcast(pointer, context.get_value_type(_Lanes(kinds[0].dtype)).as_pointer())


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """`array[row, column : column + LANES]`, without a bounds check."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature.args, values), align=4)

    return _Lanes(array.dtype)(array, row, column), build


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    """`array[row, column : column + LANES] = lanes`, without a bounds check."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, signature.args, values), align=4)

    return types.void(array, row, column, _Lanes(array.dtype)), build


def _of_one(result: Any) -> Callable[[Any], Any]:
    """Makes a function of one value with this `result` type, from what builds its instructions."""
    return lambda build: intrinsic(lambda _, value: (result(value), build))


@_of_one(_SINGLES)
def fill(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The number in every lane, in float32."""
    return _as_lanes(context, builder, values[0], signature.args[0], _SINGLES)


def _conversion(target: _Lanes, instruction: str) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(values[0], context.get_value_type(target))

    return _of_one(target)(build)


single = _conversion(_SINGLES, "fptrunc")
double = _conversion(_DOUBLES, "fpext")


def maximum(left: Any, right: Any) -> Any:
    """The larger value in each lane. It exists only in compiled code."""


def _define(function: Callable[..., Any], instruction: Callable[[Any, Any, Any], Any]) -> None:
    """Let `function` take two vectors, or a vector and a number in either order."""

    @type_callable(function)
    def result_type(_: Any) -> Any:
        return lambda left, right: next((k for k in (left, right) if isinstance(k, _Lanes)), None)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs, lanes = zip(values, signature.args, strict=True), signature.return_type
        return instruction(builder, *(_as_lanes(context, builder, *pair, lanes) for pair in pairs))

    for kinds in (_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes):
        lower_builtin(function, *kinds)(build)


# "contract" lets a product and a sum become one fused multiply-add.
_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(maximum, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _reduction(instruction: str) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        for distance in 8, 4, 2, 1:
            partners = ir.Constant(_INTS, [lane ^ distance for lane in range(LANES)])
            swapped = builder.shuffle_vector(vector, vector, partners)
            vector = getattr(builder, instruction)(vector, swapped)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return intrinsic(lambda _, lanes: (lanes.dtype(lanes), build))


lane_sum = _reduction("fadd")
lane_product = _reduction("fmul")


@_of_one(types.UniTuple(_SINGLES, 2))
def frexp(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Mantissas from 1 to 2 and exponents of 2, for positive normal float32 values."""
    bits, floats = builder.bitcast(values[0], _INTS), values[0].type
    fraction = builder.and_(bits, _ints(2**_MANTISSA_BITS - 1))
    mantissa = builder.or_(fraction, _ints(_EXPONENT_BIAS << _MANTISSA_BITS))
    exponent = builder.sub(builder.lshr(bits, _ints(_MANTISSA_BITS)), _ints(_EXPONENT_BIAS))
    parts = builder.bitcast(mantissa, floats), builder.sitofp(exponent, floats)
    return context.make_tuple(builder, signature.return_type, parts)


@_of_one(_SINGLES)
def _shift_into_exponent(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The floats whose exponent bits are the lowest bits of these."""
    bits = builder.shl(builder.bitcast(values[0], _INTS), _ints(_MANTISSA_BITS))
    return builder.bitcast(bits, values[0].type)


_ROUNDER = 1.5 * 2**_MANTISSA_BITS + _EXPONENT_BIAS
"""Adding this to a small float32 rounds it, and leaves a biased exponent in its lowest bits."""


@register_jitable
def exp(lanes: Any) -> Any:
    """e to each float32 from −87 to 88, as 2^whole × a polynomial in the fraction that is left."""
    rounded = lanes * _LOG2_E + _ROUNDER
    f = lanes * _LOG2_E - (rounded - _ROUNDER)
    # A minimax fit of 2^f from −1/2 to 1/2, with a relative error of 2e-7.
    high = 0.0555073372 + f * (0.00967151264 + f * 0.00132647333)
    return (1 + f * (0.693146978 + f * (0.240222421 + f * high))) * _shift_into_exponent(rounded)
