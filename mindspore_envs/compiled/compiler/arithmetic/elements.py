"""Machine code for one operation on numbers of one dtype, with a defined result for all of them."""

import functools
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import overload
from numba.np import numpy_support

from mindspore_envs.compiled.compiler.arithmetic.rules import NEGATIVE_POWER, OUT_OF_RANGE

# numba's own forms of these tell LLVM that they never overflow.
_WRAPPING = {np.add: "add", np.subtract: "sub", np.multiply: "mul"}


def _quotient(dividend: Any, divisor: Any) -> Any:
    if divisor == 0:
        return divisor
    return -dividend if divisor == -1 else dividend // divisor


def _float_quotient(dividend: Any, divisor: Any) -> Any:
    return dividend // divisor if divisor else np.divide(dividend, divisor)


def _remainder(dividend: Any, divisor: Any) -> Any:
    return dividend % divisor if divisor else divisor


def _truncated_remainder(dividend: Any, divisor: Any) -> Any:
    rest = dividend % divisor if divisor else divisor
    return rest - divisor if rest and (rest < 0) != (dividend < 0) else rest


def _power(base: Any, exponent: Any) -> Any:
    if exponent < 0:
        raise ValueError(NEGATIVE_POWER)
    result, factor, bits = np.uint64(1), np.uint64(base), np.uint64(exponent)
    while bits:
        result *= factor if bits & np.uint64(1) else np.uint64(1)
        factor, bits = factor * factor, bits >> np.uint64(1)
    return result


def _left_shift(value: Any, count: Any) -> Any:
    return np.uint64(value) << np.uint64(count) if 0 <= count < 64 else np.uint64(0)


def _right_shift(value: Any, count: Any) -> Any:
    return value >> count if 0 <= count < 64 else value >> 63 >> 1


# numba's own forms of these stop the process, or give any value, for some integers. Each takes and
# gives 64 bits.
_FOR_INTEGERS = {
    np.floor_divide: _quotient,
    np.remainder: _remainder,
    np.fmod: _truncated_remainder,
    np.power: _power,
    np.left_shift: _left_shift,
    np.right_shift: _right_shift,
}


def is_unsafe(ufunc: np.ufunc, dtype: np.dtype[Any]) -> bool:
    """Whether numba's own loop over arrays of this dtype can be wrong."""
    return ufunc in _FOR_INTEGERS if dtype.kind in "iu" else ufunc is np.floor_divide


def compute(context: Any, builder: Any, ufunc: np.ufunc, kind: Any, values: Any) -> Any:
    """Emit `ufunc` for values that all have the type `kind`, and return its result."""
    if isinstance(kind, types.Integer) and ufunc in _WRAPPING:
        return getattr(builder, _WRAPPING[ufunc])(*values)
    if isinstance(kind, types.Integer) and ufunc in _FOR_INTEGERS:
        wide = types.int64 if kind.signed else types.uint64
        values = [context.cast(builder, value, kind, wide) for value in values]
        result = context.compile_internal(builder, _FOR_INTEGERS[ufunc], wide(wide, wide), values)
        return context.cast(builder, result, wide, kind)
    if ufunc is np.floor_divide:
        return context.compile_internal(builder, _float_quotient, kind(kind, kind), values)
    code = numpy_support.as_dtype(kind).char
    loop = context.get_ufunc_info(ufunc)[f"{code * len(values)}->{code}"]
    return loop(context, builder, kind(*[kind] * len(values)), values)


def exact_comparison(compare: Any) -> Any:
    """Return a comparison of a signed and an unsigned integer, which numba would round."""

    def function(left: Any, right: Any) -> Any:
        if left < 0 or right < 0:
            return compare(left, right)
        return compare(np.uint64(left), np.uint64(right))

    return function


@functools.cache
def conversion(dtype: np.dtype[Any]) -> Any:
    """Return a compiled function that casts an array, or a number that meets one, to `dtype`."""
    scalar_type, kind = dtype.type, numba.from_dtype(dtype)

    def convert(value: Any) -> Any:
        converted = scalar_type(value)
        if converted != value or (converted < 0) != (value < 0):
            raise OverflowError(OUT_OF_RANGE)
        return converted

    @overload(convert, strict=False, jit_options={"forceinline": True})
    def choose(value: Any) -> Any:
        if getattr(value, "dtype", value) == kind:
            return lambda value: value
        if isinstance(value, types.Array):
            return lambda value: value.astype(scalar_type)
        return convert if dtype.kind in "iu" else lambda value: scalar_type(value)

    return convert
