"""Operations that numba has in another meaning than Python and NumPy, or not at all."""

from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic, overload, register_jitable

_INLINE = {"forceinline": True}
_NUMBERS = (types.Boolean, types.Integer, types.Float)


def _conversion(convert: Any, widest: Any) -> Any:
    """Return a `float` or an `int` for compiled code that acts as Python's does.

    numba's `float` refuses a flag, and like its `int` leaves a narrow number narrow.
    """

    def function(value: Any) -> Any:
        return convert(value)

    @overload(function, strict=False, jit_options=_INLINE)
    def choose(value: Any) -> Any:
        if isinstance(value, types.Array):
            return lambda value: function(value.item())
        # No signed type holds every uint64.
        if isinstance(value, _NUMBERS) and (convert, value) != (int, types.uint64):
            return lambda value: widest(value)
        return function

    return function


CONVERSIONS = {float: _conversion(float, np.float64), int: _conversion(int, np.int64)}


# numba's versions of these take only a tuple of arrays.
JOINS = (np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack)


@intrinsic
def joinable(typing_context: Any, parts: Any) -> Any:
    if isinstance(parts, (types.List, types.ListType)):
        raise TypingError(
            "Arrays can be joined only from a tuple, or a list that is written out in the call, "
            "such as np.concatenate((a, b)). For more, assign each to a slice of np.empty(size)."
        )
    return parts(parts), _first_argument


@overload(np.clip, strict=False, jit_options=_INLINE)
def _clip_of_a_number(a: Any, a_min: Any, a_max: Any) -> Any:
    if not all(isinstance(kind, (*_NUMBERS, types.NoneType)) for kind in (a, a_min, a_max)):
        return None
    if isinstance(a_min, types.NoneType):
        return lambda a, a_min, a_max: np.minimum(a, a_max)
    if isinstance(a_max, types.NoneType):
        return lambda a, a_min, a_max: np.maximum(a, a_min)
    return lambda a, a_min, a_max: np.minimum(np.maximum(a, a_min), a_max)


def contiguous(value: Any) -> Any:
    """Return an array that numba knows to be contiguous, and can therefore reshape.

    `ravel` copies any other.
    """
    return np.ascontiguousarray(value)


@overload(contiguous, strict=False, jit_options=_INLINE)
def _compiled_contiguous(value: Any) -> Any:
    if isinstance(value, types.Array) and value.layout != "C":
        return contiguous
    return lambda value: value


@register_jitable(**_INLINE)
def _extent(array: Any) -> tuple[Any, Any]:
    low = high = np.int64(array.ctypes.data)
    for axis in range(array.ndim):
        reach = (array.shape[axis] - 1) * array.strides[axis]
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high + array.itemsize


def _copy_if_shared(target: Any, source: Any) -> Any:
    (low, high), (source_low, source_high) = _extent(target), _extent(source)
    return source.copy() if low < source_high and source_low < high else source


@intrinsic(prefer_literal=True)
def unaliased(typing_context: Any, target: Any, source: Any) -> Any:
    """Return `source`, or a copy if writing to `target` could change it.

    NumPy reads all of the source before it writes.
    """
    may_share = all(isinstance(kind, types.Array) and kind.ndim for kind in (target, source))
    result = source.copy(layout="A") if may_share and source.layout == "F" else source

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if may_share:
            return context.compile_internal(builder, _copy_if_shared, signature, values)
        return impl_ret_borrowed(context, builder, source, values[1])

    return result(target, source), generate


def _first_argument(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return impl_ret_borrowed(context, builder, signature.return_type, values[0])


@intrinsic
def writable_with(typing_context: Any, target: Any, operand: Any) -> Any:
    """Check the target of an in-place operator, and return it.

    numba fails obscurely on the targets that NumPy refuses.
    """
    if isinstance(target, types.Array):
        if not target.mutable:
            raise TypingError(f"Cannot modify {target}.")
        is_whole = isinstance(target.dtype, (types.Integer, types.Boolean))
        if is_whole and isinstance(getattr(operand, "dtype", operand), types.Float):
            raise TypingError(
                f"An array of {target.dtype} cannot take floats in place. Use int(), astype or //=."
            )
    return target(target, operand), _first_argument


@intrinsic(prefer_literal=True)
def evaluated(typing_context: Any, value: Any) -> Any:
    """Force an array expression to be computed now. numba would join it with the next."""
    return value(value), _first_argument
