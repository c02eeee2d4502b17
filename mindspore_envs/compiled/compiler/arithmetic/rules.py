"""What an operator computes in, and what it refuses.

numba cannot tell Python's numbers from NumPy's, so both follow one set of rules. They are NumPy's,
but single flags count as integers, and a result that NumPy would make up is an error.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

COMPARISONS: dict[Any, np.ufunc] = {
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
}
BINARY: dict[Any, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
}
UNARY: dict[Any, np.ufunc] = {
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    abs: np.absolute,
}
LOGICAL = {np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, *COMPARISONS.values()}
UFUNCS = {*BINARY.values(), *UNARY.values(), *LOGICAL, np.fmod, np.minimum, np.maximum}

OUT_OF_RANGE = "A number does not fit the dtype of the array that it meets. Widen that with astype."
NEGATIVE_POWER = "An integer cannot be raised to a negative power. Use a float, as in 2.0 ** n."
_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2}


@functools.cache
def dtypes_of(ufunc: np.ufunc, *operands: np.dtype[Any]) -> tuple[np.dtype[Any], ...]:
    """Return the dtypes that the operands are converted to, and then that of the result."""
    try:
        return ufunc.resolve_dtypes((*operands, None))  # type: ignore[attr-defined]
    except TypeError:
        raise TypeError(
            f"{ufunc.__name__} is not defined for {' and '.join(map(str, operands))}. Convert "
            "to one integer type first, as with np.int64(x), np.uint64(x) or astype."
        ) from None


@functools.cache
def scalar_dtypes_of(ufunc: np.ufunc, *operands: np.dtype[Any]) -> tuple[np.dtype[Any], ...]:
    """Do as `dtypes_of` does for an operator on single numbers, where `True + True` is 2."""
    if ufunc not in LOGICAL and all(dtype.kind == "b" for dtype in operands):
        operands = (np.dtype(np.int64),) * len(operands)
    return dtypes_of(ufunc, *operands)


def dtype_beside(ufunc: np.ufunc, number: np.dtype[Any], array: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype that a single number takes beside an array, which it does not widen."""
    is_exact = ufunc in COMPARISONS.values() and array.kind != "f"
    return number if is_exact or _RANKS[number.kind] > _RANKS[array.kind] else array


def check_of(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Callable[[Any, Any], None] | None:
    """Return the check of an operator's operands on single numbers. It also runs compiled."""
    if ufunc in (np.floor_divide, np.remainder):
        return _check_divisor
    if ufunc is np.power and dtype.kind == "i":
        return _check_power if dtype == np.int64 else check_exponent
    return {np.left_shift: _check_left_shift, np.right_shift: _check_right_shift}.get(ufunc)


def _check_divisor(dividend: Any, divisor: Any) -> None:
    if divisor == 0:
        raise ZeroDivisionError("The divisor of // or % is zero.")


def check_exponent(base: Any, exponent: Any) -> None:
    if exponent < 0:
        raise ValueError(NEGATIVE_POWER)


def _check_power(base: Any, exponent: Any) -> None:
    if exponent < 0:
        raise ValueError(NEGATIVE_POWER)
    size, factor = 1.0, abs(float(base))
    while exponent:
        size *= factor if exponent & 1 else 1.0
        factor, exponent = factor * factor, exponent >> 1
    if size >= 2.0**63:
        raise OverflowError("A power does not fit in 64 bits. Use a float, as in 2.0 ** n.")


def _check_left_shift(value: Any, count: Any) -> None:
    if not 0 <= count < 64:
        raise ValueError("The count of << must be from 0 to 63.")


def _check_right_shift(value: Any, count: Any) -> None:
    if count < 0:
        raise ValueError("The count of >> must not be negative.")
