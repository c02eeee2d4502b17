"""Operators that combine or order the values along an axis."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mindspore_envs.bridge.export.conversion.graph import Value
from mindspore_envs.bridge.export.conversion.operators.call import (
    Call,
    Table,
    integer,
    integers,
    require,
)

TABLE = Table()


def reduced(name: str, x: Value, axes: Any, keep: bool = True) -> Value:
    """Apply one of ONNX's reductions. With no axes, it reduces them all."""
    axes = _axes(x, axes)
    if not axes:
        return x
    if name == "ReduceSum":
        return x.apply(name, axes, keepdims=int(keep))
    return x.apply(name, axes=axes, keepdims=int(keep))


def _axes(x: Value, axes: Any) -> list[int]:
    return sorted({axis % x.ndim for axis in integers(axes) or range(x.ndim)}) if x.ndim else []


def _reduction(name: str) -> Callable[..., Value]:
    def reduce(call: Call, x: Value, axes: Any = None, keep: bool = False, _: Any = None) -> Value:
        return reduced(name, call.typed(x), axes, keep)

    return reduce


TABLE.add("SumExt")(_reduction("ReduceSum"))
TABLE.add("ReduceMean", "MeanExt")(_reduction("ReduceMean"))
TABLE.add("ReduceProd", "ProdExt")(_reduction("ReduceProd"))
TABLE.add("ReduceMax", "Max", "ReduceAny", "Any", "AnyExt")(_reduction("ReduceMax"))
TABLE.add("ReduceMin", "Min", "ReduceAll")(_reduction("ReduceMin"))


@TABLE.add("ReduceSum")
def _sum(call: Call, x: Value, axes: Any, keep: bool, skips_no_axes: bool) -> Value:
    if skips_no_axes and not integers(axes):
        return x
    return reduced("ReduceSum", call.typed(x), axes, keep)


@TABLE.add("LogSumExp")
def _log_sum_exp(call: Call, x: Value, axes: Any, keep: bool) -> Value:
    return reduced("ReduceLogSumExp", call.typed(x), axes, keep)


@TABLE.add("VarMean")
def _variance_and_mean(call: Call, x: Value, axes: Any, correction: int, keep: bool) -> list[Value]:
    mean = reduced("ReduceMean", x, axes)
    count = math.prod(x.shape[axis] for axis in _axes(x, axes)) - correction
    variance = reduced("ReduceSumSquare", x - mean, axes, keep) / count
    return [variance, mean.reshape(variance.shape)]


@TABLE.add("ReduceStd", "StdMean")
def _deviation_and_mean(
    call: Call, x: Value, axes: Any, correction: int, keep: bool
) -> list[Value]:
    variance, mean = _variance_and_mean(call, x, axes, correction, keep)
    return [variance.apply("Sqrt"), mean]


TABLE["Var"] = lambda call, *operands: _variance_and_mean(call, *operands)[0]
TABLE["Std"] = lambda call, *operands: _deviation_and_mean(call, *operands)[0]


@TABLE.add("Norm", "LinalgVectorNorm")
def _norm(call: Call, x: Value, order: float, axes: Any, keep: bool, dtype: Any = None) -> Value:
    x = call.typed(x)
    if order in (1, 2):
        return reduced(f"ReduceL{int(order)}", x, axes, keep)
    if math.isinf(order):
        return reduced("ReduceMax" if order > 0 else "ReduceMin", x.apply("Abs"), axes, keep)
    require(order, "the order 0")
    return reduced("ReduceSum", x.apply("Abs").apply("Pow", order), axes, keep).apply(
        "Pow", 1 / order
    )


@TABLE.add("LpNorm")
def _lp_norm(call: Call, x: Value) -> Value:
    order, axes, keep, least = (call.attributes[n] for n in ("p", "axis", "keep_dims", "epsilon"))
    return _norm(call, x, order, axes, keep).apply("Max", least)


@TABLE.add("L2Normalize")
def _normalize(call: Call, x: Value) -> Value:
    squares = reduced("ReduceSumSquare", x, call.attributes["axis"])
    return x / squares.apply("Max", call.attributes["epsilon"]).apply("Sqrt")


def _index_of(name: str, x: Value, axis: Any, keep: bool = False) -> Value:
    """Return the index of the first of the greatest or least values."""
    if axis is None or not x.ndim:
        x, axis = x.reshape([x.size]), 0
    return x.apply(f"Arg{name}", axis=integer(axis), keepdims=int(keep))


def _add_extremes(name: str) -> None:
    @TABLE.add(f"Arg{name.lower()}")
    def place(call: Call, x: Value, axis: Any, dtype: Any) -> Value:
        return _index_of(name, x, axis)

    @TABLE.add(f"Arg{name}Ext")
    def kept_place(call: Call, x: Value, axis: Any, keep: bool) -> Value:
        return _index_of(name, x, axis, keep).reshape(call.shape)

    @TABLE.add(f"Arg{name}WithValue")
    def place_and_value(call: Call, x: Value, axis: Any, keep: bool) -> list[Value]:
        indices = _index_of(name, x, axis, keep).reshape(call.shape)
        return [indices, reduced(f"Reduce{name}", x, axis, keep)]

    TABLE[f"{name}Dim"] = lambda call, x, axis, keep: place_and_value(call, x, axis, keep)[::-1]


_add_extremes("Max")
_add_extremes("Min")


@TABLE.add("CumSum")
def _cumulative_sum(call: Call, x: Value, axis: Any, exclusive: bool, reverse: bool) -> Value:
    along = call.graph.typed(integer(axis), np.int64)
    return call.typed(x).apply("CumSum", along, exclusive=int(exclusive), reverse=int(reverse))


TABLE["CumsumExt"] = lambda call, x, axis, dtype: _cumulative_sum(call, x, axis, False, False)


@TABLE.add("TopK", "TopkExt")
def _top(
    call: Call, x: Value, count: Any, axis: int = -1, largest: bool = True, is_sorted: bool = True
) -> list[Value]:
    length = call.graph.typed([integer(count)], np.int64)
    return call.graph.apply("TopK", [x, length], 2, axis=axis, largest=int(largest))


@TABLE.add("SortExt")
def _sort(call: Call, x: Value, axis: int, descending: bool, is_stable: bool = True) -> list[Value]:
    return _top(call, x, x.shape[axis], axis, descending)


TABLE["Sort"] = lambda call, x: _sort(
    call, x, call.attributes["axis"], call.attributes["descending"]
)
TABLE["ArgSort"] = lambda call, *operands: _sort(call, *operands)[1]
