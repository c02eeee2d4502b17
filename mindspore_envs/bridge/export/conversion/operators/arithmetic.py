"""Operators that work element by element: arithmetic, comparisons, logic and choices."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from mindspore_envs.bridge.export.conversion.graph import Value
from mindspore_envs.bridge.export.conversion.operators.call import Call, Table, integer, require

TABLE = Table()
# MindSpore's numbers for the `rounding_mode` of a division.
_TRUNC, _FLOOR = 1, 2


def _directly(name: str) -> Callable[..., Value]:
    return lambda call, x: call.typed(x).apply(name)


def _of_two(name: str) -> Callable[..., Value]:
    return lambda call, x, y: call.typed(x).apply(name, call.typed(y))


for _name in ("Abs", "Neg", "Sign", "Sqrt", "Reciprocal", "Exp", "Erf", "Sin", "Cos", "Tan"):
    TABLE[_name] = _directly(_name)
for _name in ("Sinh", "Cosh", "Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"):
    TABLE.add(_name, f"{_name}Ext")(_directly(_name))
TABLE.add("ACos")(_directly("Acos"))
TABLE.add("Inv")(_directly("Reciprocal"))
TABLE.add("LogicalNot")(_directly("Not"))
TABLE.add("Add")(_of_two("Add"))
TABLE.add("Sub")(_of_two("Sub"))
TABLE.add("Mul", "Muls")(_of_two("Mul"))
TABLE.add("Div", "Divs", "RealDiv")(_of_two("Div"))
TABLE.add("Maximum")(_of_two("Max"))
TABLE.add("Minimum")(_of_two("Min"))
TABLE.add("LogicalAnd")(_of_two("And"))
TABLE.add("LogicalOr")(_of_two("Or"))
TABLE.add("LogicalXor")(_of_two("Xor"))

TABLE["Square"] = lambda call, x: call.typed(x) * call.typed(x)
TABLE["Rsqrt"] = lambda call, x: call.typed(x).apply("Sqrt").apply("Reciprocal")
TABLE["Erfc"] = lambda call, x: call.typed(1) - call.typed(x).apply("Erf")
TABLE["Log2"] = lambda call, x: call.typed(x).apply("Log") / math.log(2)
TABLE["Log10"] = lambda call, x: call.typed(x).apply("Log") / math.log(10)
TABLE["Exp2"] = lambda call, x: call.typed(2).apply("Pow", call.typed(x))
# ONNX has neither. In float64, adding or subtracting 1 keeps the digits of a small float32.
TABLE["Log1p"] = lambda call, x: (x.cast(np.float64) + 1).apply("Log")
TABLE["Expm1"] = lambda call, x: x.cast(np.float64).apply("Exp") - 1
TABLE["AddN"] = lambda call, terms: functools.reduce(operator.add, map(call.typed, terms))
TABLE["Floor"] = lambda call, x: x.apply("Floor") if x.dtype.kind == "f" else x
TABLE["Ceil"] = lambda call, x: x.apply("Ceil") if x.dtype.kind == "f" else x
TABLE["Hypot"] = lambda call, x, y: (x * x + y * y).apply("Sqrt")
TABLE["Addcmul"] = lambda call, x, y, z, scale: x + y * z * x.like(scale)
TABLE["Addcdiv"] = lambda call, x, y, z, scale: x + y / z * x.like(scale)
TABLE["Trunc"] = lambda call, x: _truncated(x)


@TABLE.add("Cast", "ScalarToTensor")
def _cast(call: Call, x: Any, dtype: Any = None) -> Value:
    return call.typed(x)


@TABLE.add("Log")
def _log(call: Call, x: Value) -> Value:
    if sigmoid := x.made_by("Sigmoid"):  # ONNX Runtime's sigmoid reaches 0 at about -18.
        return -(-sigmoid.inputs[0]).apply("Softplus")
    return call.typed(x).apply("Log")


@TABLE.add("AddExt", "AddScalar")
def _add_scaled(call: Call, x: Any, y: Any, alpha: Any = 1) -> Value:
    return call.typed(x) + (call.typed(y) if alpha == 1 else call.typed(y) * alpha)


@TABLE.add("SubExt", "SubScalar")
def _subtract_scaled(call: Call, x: Any, y: Any, alpha: Any = 1) -> Value:
    return call.typed(x) - (call.typed(y) if alpha == 1 else call.typed(y) * alpha)


@TABLE.add("SquaredDifference")
def _squared_difference(call: Call, x: Any, y: Any) -> Value:
    difference = call.typed(x) - call.typed(y)
    return difference * difference


@TABLE.add("Pow", "PowTensorScalar", "PowScalarTensor")
def _power(call: Call, x: Any, y: Any) -> Value:
    base, exponent = call.typed(x), call.typed(y)
    if exponent.array is not None and exponent.array.tolist() == 2:
        return base * base
    return base.apply("Pow", exponent)


@TABLE.add("Round", "Rint")
def _round(call: Call, x: Value, decimals: Any = 0) -> Value:
    scale = 10.0 ** integer(decimals)
    if scale == 1:
        return x.apply("Round") if x.dtype.kind == "f" else x
    return (x * scale).apply("Round") / scale


def _truncated(x: Value) -> Value:
    return (x < 0).where(x.apply("Ceil"), x.apply("Floor")) if x.dtype.kind == "f" else x


@TABLE.add("FloorMod", "RemainderTensorTensor", "RemainderTensorScalar", "RemainderScalarTensor")
def _remainder(call: Call, x: Any, y: Any) -> Value:
    """Translate the remainder that has the sign of the divisor."""
    x, y = call.typed(x), call.typed(y)
    return x - (x / y).apply("Floor") * y if x.dtype.kind == "f" else x.apply("Mod", y)


@TABLE.add("Mod", "FmodScalar", "FmodTensor", "TruncateMod")
def _fmod(call: Call, x: Any, y: Any) -> Value:
    return call.typed(x).apply("Mod", call.typed(y), fmod=1)


@TABLE.add("FloorDiv", "FloorDivScalar")
def _floor_divide(call: Call, x: Any, y: Any) -> Value:
    x, y = call.typed(x), call.typed(y)
    return (x / y).apply("Floor") if x.dtype.kind == "f" else (x - x.apply("Mod", y)) / y


@TABLE.add("DivMod", "DivMods", "TruncateDiv")
def _divide_and_round(call: Call, x: Any, y: Any, mode: int | None = _TRUNC) -> Value:
    if mode == _FLOOR:
        return _floor_divide(call, x, y)
    quotient = call.typed(x) / call.typed(y)
    return _truncated(quotient) if mode == _TRUNC else quotient


@TABLE.add("Atan2", "Atan2Ext")
def _atan2(call: Call, y: Any, x: Any) -> Value:
    y, x = call.typed(y), call.typed(x)
    # A reciprocal keeps the sign of a zero.
    is_left, is_below = ((each + each.apply("Reciprocal")) < 0 for each in (x, y))
    angle = y.apply("Equal", 0).where(y, y / x).apply("Atan")
    both = x.apply("IsNaN").where(x, angle)
    return is_left.where(both + is_below.where(-math.pi, y.like(math.pi)), both)


@TABLE.add("Xlogy", "XLogYScalarOther", "XLogYScalarSelf")
def _xlogy(call: Call, x: Any, y: Any) -> Value:
    x = call.typed(x)
    return x.apply("Equal", 0).where(0, x * call.typed(y).apply("Log"))


@TABLE.add("DivNoNan")
def _divide_or_zero(call: Call, x: Any, y: Any) -> Value:
    return call.typed(y).apply("Equal", 0).where(0, call.typed(x) / call.typed(y))


@TABLE.add("Lerp", "LerpScalar")
def _lerp(call: Call, start: Value, end: Value, weight: Any) -> Value:
    return start + (end - start) * call.typed(weight)


@TABLE.add("ClampScalar", "ClampTensor", "Hardtanh", "ClipByValue")
def _clamp(call: Call, x: Value, low: Any, high: Any) -> Value:
    x = call.typed(x)
    if all(isinstance(bound, (int, float)) for bound in (low, high)):
        return x.apply("Clip", low, high)
    x = x if low is None else x.apply("Max", call.typed(low))
    return x if high is None else x.apply("Min", call.typed(high))


def _comparison(name: str) -> Callable[..., Value]:
    def compare(call: Call, x: Any, y: Any) -> Value:
        dtype = _common_dtype(x, y)
        return call.graph.typed(x, dtype).apply(name, call.graph.typed(y, dtype))

    return compare


def _common_dtype(*operands: Any) -> np.dtype[Any]:
    """Return the dtype to compute in. A floating tensor sets it; integers widen to fit all."""
    dtypes = [x.dtype for x in operands if isinstance(x, Value)]
    numbers = [x for x in operands if not isinstance(x, Value)]
    if floating := [dtype for dtype in dtypes if dtype.kind == "f"]:
        return np.result_type(*floating)
    if any(isinstance(number, float) for number in numbers):
        return np.dtype(np.float32)
    return np.result_type(*dtypes, *map(np.min_scalar_type, numbers))


TABLE.add("Equal", "EqScalar")(_comparison("Equal"))
TABLE.add("Less", "LessScalar")(_comparison("Less"))
TABLE.add("LessEqual", "LessEqualScalar")(_comparison("LessOrEqual"))
TABLE.add("Greater", "GreaterScalar")(_comparison("Greater"))
TABLE.add("GreaterEqual", "GreaterEqualScalar")(_comparison("GreaterOrEqual"))
TABLE["NotEqual"] = lambda call, x, y: TABLE["Equal"](call, x, y).apply("Not")


def _bitwise(name: str) -> Callable[..., Value]:
    def combine(call: Call, *operands: Any) -> Value:
        require(call.dtype == bool, "integers, but only with booleans. Use // and %")
        return call.graph.apply(name, [call.typed(operand) for operand in operands])[0]

    return combine


for _name in ("And", "Or", "Xor", "Not"):
    TABLE.add(*(f"Bitwise{_name}{form}" for form in ("", "Scalar", "Tensor")))(_bitwise(_name))


def _floating(x: Value) -> Value:
    return x if x.dtype == np.float64 else x.cast(np.float32)


TABLE["IsNan"] = lambda call, x: _floating(x).apply("IsNaN")
TABLE["IsInf"] = lambda call, x: _floating(x).apply("IsInf")
TABLE["IsFinite"] = lambda call, x: _floating(x).apply("Abs") < math.inf


@TABLE.add("NanToNum")
def _nan_to_num(call: Call, x: Value, nan: Any, highest: Any, lowest: Any) -> Value:
    if x.dtype.kind != "f":
        return x
    limits = np.finfo(x.dtype)
    result = x.apply("IsNaN").where(nan or 0, x)
    result = x.apply("Equal", math.inf).where(limits.max if highest is None else highest, result)
    return x.apply("Equal", -math.inf).where(limits.min if lowest is None else lowest, result)


@TABLE.add("Select", "SelectV2")
def _select(call: Call, condition: Any, x: Any, y: Any) -> Value:
    return call.graph.typed(condition, bool).where(call.typed(x), call.typed(y))


@TABLE.add("MaskedFill", "MaskedFillScalar")
def _masked_fill(call: Call, x: Value, mask: Value, filling: Any) -> Value:
    return mask.where(x.like(filling), x)


@TABLE.add("Logit")
def _logit(call: Call, x: Value, margin: float) -> Value:
    x = x if margin < 0 else x.apply("Clip", margin, 1 - margin)
    return (x / (x.like(1) - x)).apply("Log")


@TABLE.add("IsClose")
def _is_close(
    call: Call, x: Value, y: Value, relative: float, absolute: float, nan_is_equal: bool
) -> Value:
    require(not nan_is_equal, "equal_nan=True")
    x, y = _floating(x), _floating(y)
    gap = (x - y).apply("Abs")
    is_near = gap.apply("LessOrEqual", y.apply("Abs") * relative + absolute)
    return is_near.apply("And", gap < math.inf).apply("Or", x.apply("Equal", y))
