"""Operators that make, reshape, join, split and pad tensors."""

from typing import Any

import numpy as np

from mindspore_envs.bridge.export.conversion.graph import Value
from mindspore_envs.bridge.export.conversion.operators.call import (
    Call,
    Table,
    integer,
    integers,
    joined,
    require,
    sliced,
    split,
)

TABLE = Table()


@TABLE.add("Identity", "identity", "TensorMove", "Contiguous", "Clone", "InsertGradientOf")
def _same(call: Call, x: Value) -> Value:
    return x


@TABLE.add("Reshape", "View", "ViewAs", "Flatten", "FlattenExt", "Squeeze")
@TABLE.add("ExpandDims", "ExpandDimsView")
def _reshape(call: Call, x: Value, *settings: Any) -> Value:
    return x.reshape(call.shape)


@TABLE.add("BroadcastTo", "BroadcastToView", "ExpandAs")
def _broadcast(call: Call, x: Value, *settings: Any) -> Value:
    return x.expand(call.shape)


def _filled(call: Call, filling: Any) -> Value:
    return call.typed(filling).expand(call.shape)


TABLE.add("Zeros", "ZerosLike", "ZerosLikeExt", "NewZeros")(lambda call, *_: _filled(call, 0))
TABLE.add("Ones", "OnesLike", "OnesLikeExt", "NewOnes")(lambda call, *_: _filled(call, 1))


@TABLE.add("FillV2", "FillScalar", "FillTensor", "FullLike", "Copy")
def _full(call: Call, model: Any, filling: Any, *settings: Any) -> Value:
    return _filled(call, filling)


@TABLE.add("NewFull")
def _new_full(call: Call, model: Any, shape: Any, filling: Any, dtype: Any) -> Value:
    return _filled(call, filling)


@TABLE.add("Range", "Arange")
def _range(call: Call, start: Any, end: Any, step: Any, *settings: Any) -> Value:
    start, step = (x.known() if isinstance(x, Value) else x for x in (start, step))
    return call.typed(start + step * np.arange(call.shape[0]))


@TABLE.add("LinSpace", "LinSpaceExt")
def _evenly_spaced(call: Call, start: Any, end: Any, *settings: Any) -> Value:
    start, end = call.typed(start), call.typed(end)
    return start + (end - start) * np.linspace(0, 1, call.shape[0])


TABLE["Eye"] = lambda call, *_: call.typed(np.eye(*call.shape))
TABLE.add("Transpose", "TransposeView")(lambda call, x, order: x.transpose(integers(order)))
TABLE["TExt"] = lambda call, x: x.transpose(range(x.ndim)[::-1])


@TABLE.add("TransposeExtView", "TransposeExt")
def _swap_axes(call: Call, x: Value, first: int, second: int) -> Value:
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return x.transpose(order)


@TABLE.add("Concat")
def _concatenate(call: Call, parts: tuple[Value, ...], axis: Any) -> Value:
    return joined([call.typed(part) for part in parts], integer(axis))


@TABLE.add("Stack", "StackExt")
def _stack(call: Call, *operands: Any) -> Value:
    parts, *settings = operands if isinstance(operands[0], tuple) else (operands,)
    axis = integer(settings[0] if settings else call.attributes["axis"]) % len(call.shape)
    shape = (*call.shape[:axis], 1, *call.shape[axis + 1 :])
    if axis == len(call.shape) - 1:
        return joined([call.typed(part).reshape(shape) for part in parts], axis)
    return joined([call.typed(part) for part in parts], axis).reshape(call.shape)


@TABLE.add("Split")
def _split(call: Call, x: Value, axis: int, count: int) -> list[Value]:
    return split(x, [part.shape[axis] for part in call.result], axis)


@TABLE.add("SplitTensor", "SplitTensorView", "SplitWithSize", "SplitWithSizeView")
@TABLE.add("Chunk", "ChunkView")
def _split_by_sizes(call: Call, x: Value, sizes: Any, axis: int) -> list[Value]:
    return _split(call, x, axis, len(call.result))


@TABLE.add("Unstack", "UnstackExt", "UnstackExtView")
def _unstack(call: Call, x: Value, axis: int | None = None) -> list[Value]:
    axis = call.attributes["axis"] if axis is None else axis
    return [part.reshape(call.shape) for part in split(x, [1] * x.shape[axis], axis)]


@TABLE.add("Tile", "Repeat")
def _tile(call: Call, x: Value, repeats: Any) -> Value:
    x = x.reshape((1,) * (len(call.shape) - x.ndim) + x.shape)
    if all(old in (1, new) for old, new in zip(x.shape, call.shape, strict=True)):
        return x.expand(call.shape)
    return x.apply("Tile", [new // old for old, new in zip(x.shape, call.shape, strict=True)])


@TABLE.add("RepeatInterleaveInt")
def _repeat_each(call: Call, x: Value, repeats: int, axis: int | None, size: Any) -> Value:
    x, axis = (x.reshape([x.size]), 0) if axis is None else (x, axis % x.ndim)
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    return x.reshape((*before, 1, *after)).expand((*before, repeats, *after)).reshape(call.shape)


@TABLE.add("ReverseV2")
def _reverse(call: Call, x: Value, axes: Any) -> Value:
    return sliced(x, dict.fromkeys(integers(axes), slice(None, None, -1)))


@TABLE.add("Roll")
def _roll(call: Call, x: Value, shifts: Any, axes: Any) -> Value:
    x = x if integers(axes) else x.reshape([x.size])
    for shift, axis in zip(integers(shifts), integers(axes) or [0], strict=True):
        if moved := shift % x.shape[axis]:
            x = joined(split(x, [x.shape[axis] - moved, moved], axis)[::-1], axis)
    return x.reshape(call.shape)


def _padded(x: Value, pairs: list[int], mode: str = "constant", filling: Any = None) -> Value:
    """Pad a value. `pairs` has the widths before and after each axis in turn."""
    if mode == "constant":
        constant = x.like(0 if filling is None else filling).reshape(())
        return x.apply("Pad", pairs[::2] + pairs[1::2], constant)
    modes = {"edge": "edge", "circular": "wrap", "reflect": "reflect", "symmetric": "symmetric"}
    require(mode in modes and min(pairs) >= 0, f"the mode {mode} and these widths")
    for axis, widths in enumerate(zip(pairs[::2], pairs[1::2], strict=True)):
        if any(widths):
            indices = np.pad(np.arange(x.shape[axis]), widths, modes[mode])  # type: ignore[call-overload]
            x = x.apply("Gather", indices.tolist(), axis=axis)
    return x


def _from_last_axis(x: Value, widths: Any) -> list[int]:
    pairs = np.reshape(integers(widths), (-1, 2))[::-1].ravel().tolist()
    return [0] * (2 * x.ndim - len(pairs)) + pairs


@TABLE.add("PadV3", "ConstantPadND")
def _pad(call: Call, x: Value, widths: Any, filling: Any = None) -> Value:
    require(call.attributes.get("paddings_contiguous", True), "paddings_contiguous=False")
    return _padded(x, _from_last_axis(x, widths), call.attributes.get("mode", "constant"), filling)


TABLE["Pad"] = lambda call, x: _padded(x, integers(call.attributes["paddings"]))
TABLE["MirrorPad"] = lambda call, x, widths: _padded(
    x, integers(widths), call.attributes["mode"].lower()
)


@TABLE.add("Tril", "TrilExt")
def _lower_triangle(call: Call, x: Value, diagonal: Any = None) -> Value:
    diagonal = call.attributes["diagonal"] if diagonal is None else diagonal
    return x.apply("Trilu", call.graph.typed(diagonal, np.int64), upper=0)


@TABLE.add("Triu")
def _upper_triangle(call: Call, x: Value, diagonal: Any) -> Value:
    return x.apply("Trilu", call.graph.typed(diagonal, np.int64), upper=1)


TABLE["DepthToSpace"] = lambda call, x: x.apply(
    "DepthToSpace", blocksize=call.attributes["block_size"]
)
TABLE["SpaceToDepth"] = lambda call, x: x.apply(
    "SpaceToDepth", blocksize=call.attributes["block_size"]
)
