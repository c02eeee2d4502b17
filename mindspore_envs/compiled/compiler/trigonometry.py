"""Sine and cosine with no branch and no call, so that a loop over them can be vectorised.

They agree with the C library's within 2e-15 for angles up to 1e12. Every rounding is spelled
out, so an instance gets the same bits in a vector lane as alone.
"""

import math
import types
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic, overload

_QUARTER_TURN = math.pi / 2
_QUARTER_TURN_ERROR = math.cos(_QUARTER_TURN)
# Taylor coefficients, the highest power first. An eighth of a turn needs no more.
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(7, -1, -1))
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(7, -1, -1))
# Adding this rounds to an integer, and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2.0**52


@intrinsic
def _fma(typing_context: Any, factor: Any, other: Any, term: Any) -> Any:
    signature = numba.float64(numba.float64, numba.float64, numba.float64)
    return signature, lambda context, builder, signature, values: builder.fma(*values)


@numba.njit(forceinline=True)
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Evaluate a polynomial. Summing odd and even powers apart halves the dependent steps."""
    odd, even, square = coefficients[0], coefficients[1], x * x
    for index in range(2, len(coefficients), 2):
        odd = _fma(odd, square, coefficients[index])
        even = _fma(even, square, coefficients[index + 1])
    return _fma(odd, x, even)


@numba.njit(forceinline=True)
def _sine_after(quarter_turns: int, angle: float) -> float:
    rounded = _fma(angle, 1 / _QUARTER_TURN, _ROUNDER)
    quadrant = np.float64(rounded).view(np.int64) + quarter_turns
    turns = _ROUNDER - rounded
    rest = _fma(turns, _QUARTER_TURN_ERROR, _fma(turns, _QUARTER_TURN, angle))
    square = rest * rest
    sine = _polynomial(_SINE, square) * rest
    cosine = _polynomial(_COSINE, square)
    value = cosine if quadrant & 1 else sine
    return -value if quadrant & 2 else value


def _replacement(original: Any, quarter_turns: int) -> Any:
    def function(angle: Any) -> Any:
        return original(angle)

    @overload(function, strict=False, jit_options={"forceinline": True})
    def choose(angle: Any) -> Any:
        if isinstance(angle, numba.types.Float):
            return _sine if quarter_turns == 0 else _cosine
        return function

    return function


def _sine(angle: float) -> float:
    return _sine_after(0, float(angle))


def _cosine(angle: float) -> float:
    return _sine_after(1, float(angle))


def _with_replacements(module: types.ModuleType) -> dict[int, Any]:
    copy = types.ModuleType(module.__name__)
    vars(copy).update(
        vars(module), sin=_replacement(module.sin, 0), cos=_replacement(module.cos, 1)
    )
    return {id(module): copy, id(module.sin): copy.sin, id(module.cos): copy.cos}


# What a compiled environment's code sees in place of an object, by that object's id.
REPLACEMENTS = _with_replacements(math) | _with_replacements(np)
