"""Matrix products and normalisation layers."""

from typing import Any

import numpy as np

from mindspore_envs.bridge.export.conversion.graph import Value
from mindspore_envs.bridge.export.conversion.operators.call import (
    Call,
    Table,
    integers,
    per_channel,
    require,
)
from mindspore_envs.bridge.export.conversion.operators.reductions import reduced

TABLE = Table()
# MindSpore's number for the layout in which channels are the second axis.
CHANNELS_FIRST = 0


@TABLE.add("MatMul", "BatchMatMul", "MatMulExt", "BatchMatMulExt", "Mm", "Mv", "Dot")
def _product(call: Call, x: Value, y: Value, turn_x: bool = False, turn_y: bool = False) -> Value:
    x, y = call.typed(x), call.typed(y)
    if x.ndim == y.ndim == 2 and x.dtype.kind == "f":
        return x.apply("Gemm", y, transA=int(turn_x), transB=int(turn_y))
    return (_turned(x) if turn_x else x).apply("MatMul", _turned(y) if turn_y else y)


def _turned(x: Value) -> Value:
    return x.transpose([*range(x.ndim - 2), -1, -2])


@TABLE.add("Addmm", "Baddbmm")
def _add_product(call: Call, x: Value, y: Value, z: Value, beta: float, alpha: float) -> Value:
    product = _product(call, y, z) * alpha
    return x * beta + product if beta else product


@TABLE.add("Cross")
def _cross_product(call: Call, x: Value, y: Value, axis: int) -> Value:
    axis = axis if abs(axis) <= x.ndim else x.shape.index(3)
    x_next, y_next = (each.apply("Gather", [1, 2, 0], axis=axis) for each in (x, y))
    return (x * y_next - x_next * y).apply("Gather", [1, 2, 0], axis=axis)


@TABLE.add("Einsum")
def _einsum(call: Call, operands: tuple[Value, ...]) -> Value:
    return operands[0].apply("Einsum", *operands[1:], equation=call.attributes["equation"])


@TABLE.add("BiasAdd")
def _add_bias(call: Call, x: Value, bias: Value, layout: int = CHANNELS_FIRST) -> Value:
    node = x.made_by("Gemm") or x.made_by("Conv")
    is_second_axis = layout == CHANNELS_FIRST or x.ndim in (2, 5)
    if node and len(node.inputs) == 2 and is_second_axis:
        return call.graph.apply(node.operator, [*node.inputs, x.like(bias)], **node.attributes)[0]
    return x + (per_channel(bias, x) if is_second_axis else bias)


@TABLE.add("Dense")
def _dense(call: Call, x: Value, weight: Value, bias: Value | None = None) -> Value:
    if weight.ndim == 1:
        product = x.apply("MatMul", weight)
        return product if bias is None else product + bias
    product = _product(call, x.reshape((x.size // x.shape[-1], x.shape[-1])), weight, False, True)
    return (product if bias is None else _add_bias(call, product, bias)).reshape(call.shape)


@TABLE.add("LayerNorm", "LayerNormV3")
def _layer_norm(
    call: Call, x: Value, scale: Value, shift: Value, axis: int, scale_axis: int, epsilon: float
) -> list[Value]:
    if scale.shape == shift.shape == x.shape[axis:]:
        scale, shift = x.like(scale), x.like(shift)
        return [x.apply("LayerNormalization", scale, shift, axis=axis, epsilon=epsilon)]
    return [_standardised(x, axis, epsilon) * x.like(scale) + x.like(shift)]


@TABLE.add("LayerNormExt")
def _layer_norm_by_shape(
    call: Call, x: Value, shape: Any, scale: Value | None, shift: Value | None, epsilon: float
) -> list[Value]:
    shape = integers(shape)
    scale, shift = scale or x.like(np.ones(shape)), shift or x.like(np.zeros(shape))
    return _layer_norm(call, x, scale, shift, -len(shape), -len(shape), epsilon)


def _standardised(x: Value, axis: int, epsilon: float) -> Value:
    return x.apply("LayerNormalization", np.ones(x.shape[axis:]), axis=axis, epsilon=epsilon)


@TABLE.add("GroupNorm")
def _group_norm(
    call: Call, x: Value, groups: int, scale: Value | None, shift: Value | None, epsilon: float
) -> list[Value]:
    grouped = x.reshape((x.shape[0], groups, x.size // x.shape[0] // groups))
    x = _standardised(grouped, -1, epsilon).reshape(x.shape)
    x = x if scale is None else x * per_channel(scale, x)
    return [x if shift is None else x + per_channel(shift, x)]


@TABLE.add("RmsNorm")
def _rms_norm(call: Call, x: Value, scale: Value, epsilon: float) -> list[Value]:
    squares = reduced("ReduceMean", x * x, tuple(range(-scale.ndim, 0)))
    return [x / (squares + epsilon).apply("Sqrt") * x.like(scale)]


@TABLE.add("BatchNorm")
def _batch_norm(call: Call, x: Value, *operands: Any) -> list[Value]:
    *statistics, is_training, epsilon, _momentum, layout = operands
    require(not is_training, "the statistics of the batch. Leave use_batch_statistics as None")
    require(layout == CHANNELS_FIRST, "channels last")
    return [x.apply("BatchNormalization", *map(x.like, statistics), epsilon=epsilon)]


@TABLE.add("BatchNormExt")
def _batch_norm_ext(call: Call, x: Value, *operands: Any) -> list[Value]:
    *others, momentum, epsilon = operands
    require(None not in others, "affine=False or track_running_stats=False")
    return _batch_norm(call, x, *others, epsilon, momentum, CHANNELS_FIRST)
