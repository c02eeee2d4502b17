"""Functions of numbers whose numba forms return a wrong value, mostly where Python raises."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic, overload, register_jitable

from mindspore_envs.compiled.compiler.numpy_rules import CONVERSIONS

_INLINE = {"forceinline": True}
_NOT_AN_INTEGER = "A number is not finite, or does not fit in an integer of 64 bits."


def _rounding(original: Any, rounded: Any) -> Any:
    def function(value: Any) -> Any:
        return original(value)

    def from_float(value: Any) -> Any:
        if value != value:
            raise ValueError(_NOT_AN_INTEGER)
        if not -(2.0**63) <= value < 2.0**63:
            raise OverflowError(_NOT_AN_INTEGER)
        return np.int64(rounded(value))

    def from_unsigned(value: Any) -> Any:
        if np.int64(value) < 0:
            raise OverflowError(_NOT_AN_INTEGER)
        return np.int64(value)

    @overload(function, strict=False, jit_options=_INLINE)
    def choose(value: Any) -> Any:
        if isinstance(value, types.Array):
            return lambda value: function(value.item())
        if isinstance(value, types.Float):
            return from_float
        if isinstance(value, (types.Boolean, types.Integer)):
            return from_unsigned if value == types.uint64 else lambda value: np.int64(value)
        return function

    return function


_to_integer = _rounding(int, np.trunc)


@intrinsic(prefer_literal=True)
def storable(typing_context: Any, target: Any, value: Any) -> Any:
    """Return `value`, passed through `int` if it is a float bound for an array of integers."""
    is_whole = isinstance(target, types.Array) and isinstance(target.dtype, types.Integer)
    is_truncated = is_whole and isinstance(value, types.Float)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if is_truncated:
            return context.compile_internal(
                builder, lambda number: _to_integer(number), types.int64(value), values[1:]
            )
        return impl_ret_borrowed(context, builder, value, values[1])

    return (types.int64 if is_truncated else value)(target, value), generate


def _in_domain(original: Any, can_overflow: bool = True) -> Any:
    @register_jitable(**_INLINE)
    def function(value: Any) -> Any:
        number = np.float64(value)
        result = original(number)
        if math.isnan(result) and not math.isnan(number):
            raise ValueError("math domain error")
        if math.isinf(result) and math.isfinite(number):
            if can_overflow:
                raise OverflowError("math range error")
            raise ValueError("math domain error")
        return result

    return function


@register_jitable(**_INLINE)
def _sqrt(value: Any) -> Any:
    # In this form, LLVM drops the check for a sum of squares.
    if value < 0:
        raise ValueError("math domain error")
    return math.sqrt(np.float64(value))


@register_jitable(**_INLINE)
def _pow(base: Any, exponent: Any) -> Any:
    result = math.pow(np.float64(base), np.float64(exponent))
    if math.isfinite(np.float64(base)) and math.isfinite(np.float64(exponent)):
        if math.isnan(result) or (math.isinf(result) and base == 0):
            raise ValueError("math domain error")
        if math.isinf(result):
            raise OverflowError("math range error")
    return result


def _sign(value: Any) -> Any:
    return np.sign(value)


@overload(_sign, strict=False, jit_options=_INLINE)
def _compiled_sign(value: Any) -> Any:
    """Compile the sign function. numba's takes a large unsigned integer to be negative."""
    kind = getattr(value, "dtype", value)
    if isinstance(kind, types.Integer) and not kind.signed:
        one = kind.cast_python_value(1)
        return lambda value: np.minimum(value, one)
    return _sign


# By function and number of arguments.
CHECKED: dict[tuple[Any, int], Any] = {
    (CONVERSIONS[int], 1): _to_integer,
    (round, 1): _rounding(round, np.rint),
    (math.floor, 1): _rounding(math.floor, np.floor),
    (math.ceil, 1): _rounding(math.ceil, np.ceil),
    (math.trunc, 1): _rounding(math.trunc, np.trunc),
    (np.sign, 1): _sign,
    (math.sqrt, 1): _sqrt,
    (math.pow, 2): _pow,
    **{(x, 1): _in_domain(x) for x in (math.exp, math.expm1, math.sinh, math.cosh, math.tan)},
    **{
        (x, 1): _in_domain(x, can_overflow=False)
        for x in (math.log, math.log2, math.log10, math.log1p)
        + (math.asin, math.acos, math.acosh, math.atanh)
    },
}
