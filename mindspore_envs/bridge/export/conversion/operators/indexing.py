"""Operators that read or replace parts of a tensor."""

import math
from typing import Any

import numpy as np

from mindspore_envs.bridge.export.conversion.graph import Value
from mindspore_envs.bridge.export.conversion.operators.call import (
    Call,
    Table,
    indices,
    integer,
    integers,
    require,
    sliced,
)

TABLE = Table()


@TABLE.add("StridedSlice")
def _strided_slice(call: Call, x: Value, begin: Any, end: Any, strides: Any, *masks: int) -> Value:
    """Each mask has a bit for each entry of `begin`."""
    no_begin, no_end, ellipsis, new_axis, shrink = masks
    entries = list(zip(integers(begin), integers(end), integers(strides), strict=True))
    parts, axis = {}, 0
    for at, (start, stop, step) in enumerate(entries):
        bit = 1 << at
        if ellipsis & bit:
            axis = x.ndim - sum(not new_axis >> later & 1 for later in range(at + 1, len(entries)))
        elif not new_axis & bit:
            part = slice(None if no_begin & bit else start, None if no_end & bit else stop, step)
            parts[axis] = slice(start, start + 1 or None) if shrink & bit else part
            axis += 1
    result = sliced(x, parts)
    require(result.size == math.prod(call.shape), "these bounds")
    return result.reshape(call.shape)


@TABLE.add("Slice")
def _slice(call: Call, x: Value, begin: Any, size: Any) -> Value:
    starts = [
        start % max(length, 1) for start, length in zip(integers(begin), x.shape, strict=True)
    ]
    return sliced(x, {at: slice(start, start + call.shape[at]) for at, start in enumerate(starts)})


@TABLE.add("SliceExt", "SliceExtView")
def _slice_one_axis(call: Call, x: Value, axis: int, *bounds: Any) -> Value:
    return sliced(x, {axis: slice(*map(integer, bounds))})


@TABLE.add("Narrow", "NarrowView")
def _narrow(call: Call, x: Value, axis: int, start: Any, length: Any) -> Value:
    return sliced(x, {axis: slice(integer(start), integer(start) + integer(length) or None)})


@TABLE.add("SelectExt", "SelectExtView")
def _select(call: Call, x: Value, axis: int, index: Any) -> Value:
    return x.apply("Gather", call.graph.typed(index, np.int64), axis=axis)


@TABLE.add("Gather")
def _gather(call: Call, x: Value, places: Value, axis: Any, batch_axes: int = 0) -> Value:
    axis = integer(axis) % x.ndim
    if not batch_axes:
        return x.apply("Gather", indices(places), axis=axis)
    batch_axes += places.ndim if batch_axes < 0 else 0
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    count = math.prod(places.shape[batch_axes:])
    shape = (*before[:batch_axes], *[1] * (axis - batch_axes), count, *[1] * len(after))
    places = indices(places).reshape(shape).expand((*before, count, *after))
    return x.apply("GatherElements", places, axis=axis).reshape(call.shape)


TABLE["IndexSelect"] = lambda call, x, axis, places: _gather(call, x, places, axis)
TABLE["GatherNd"] = lambda call, x, places: x.apply("GatherND", places.cast(np.int64))
TABLE["GatherD"] = lambda call, x, axis, places: x.apply(
    "GatherElements", indices(places), axis=integer(axis)
)


@TABLE.add("Embedding")
def _embedding(
    call: Call, places: Value, table: Value, padding: Any, max_norm: Any, *settings: Any
) -> Value:
    require(max_norm is None, "max_norm, which changes the table")
    return table.apply("Gather", indices(places), axis=0)


@TABLE.add("OneHot", "OneHotExt")
def _one_hot(call: Call, places: Value, depth: Any, on: Any, off: Any, axis: int) -> Value:
    """By a comparison, since ONNX's own counts a negative index from the end."""
    axis %= places.ndim + 1
    before, after = places.shape[:axis], places.shape[axis:]
    classes = np.arange(call.shape[axis]).reshape(-1, *[1] * len(after))
    is_hot = indices(places).reshape((*before, 1, *after)).apply("Equal", classes)
    on, off = call.typed(on), call.typed(off)
    if on.is_fixed and off.is_fixed and (on.known(), off.known()) == (1, 0):
        return is_hot
    return is_hot.where(on, off)


def _scatter(x: Value, places: Value, updates: Value, reduction: str) -> Value:
    places = places.cast(np.int64)
    updates = x.like(updates).reshape(places.shape[:-1] + x.shape[places.shape[-1] :])
    return x.apply("ScatterND", places, updates, reduction=reduction)


TABLE["TensorScatterUpdate"] = lambda call, x, places, new: _scatter(x, places, new, "none")
TABLE["TensorScatterAdd"] = lambda call, x, places, new: _scatter(x, places, new, "add")
TABLE["ScatterNd"] = lambda call, places, new, shape: _scatter(
    call.typed(0).expand(call.shape), places, new, "add"
)


@TABLE.add("TensorScatterElements")
def _scatter_elements(
    call: Call, x: Value, places: Value, updates: Value, axis: int, reduce: int
) -> Value:
    require(reduce in (0, 1), "a reduction other than none or add")
    reduction = "add" if reduce else "none"
    return x.apply("ScatterElements", indices(places), updates, axis=axis, reduction=reduction)


@TABLE.add("Scatter", "ScatterAddExt")
def _scatter_along(
    call: Call, x: Value, axis: int, places: Value, source: Value, reduce: int = 1
) -> Value:
    updates = sliced(source, dict(enumerate(map(slice, places.shape))))
    return _scatter_elements(call, x, places, updates, axis, reduce)


@TABLE.add("SearchSorted")
def _search_sorted(
    call: Call, edges: Value, x: Value, sorter: Any, dtype: Any, is_right: bool
) -> Value:
    require(edges.ndim == 1 and sorter is None, "a sorter, or several sequences")
    is_before = x.reshape((*x.shape, 1)).apply("Less" if is_right else "LessOrEqual", x.like(edges))
    return call.typed(is_before.apply("Not")).apply("ReduceSum", [-1], keepdims=0)


TABLE["Bucketize"] = lambda call, x: _search_sorted(
    call, x.like(call.attributes["boundaries"]), x, None, None, is_right=True
)


@TABLE.add("TensorCopySlices")
def _copy_slices(call: Call, x: Value, updates: Value, *bounds: Any) -> Value:
    parts = tuple(map(slice, *map(integers, bounds)))
    places = np.moveaxis(np.indices(x.shape[: len(parts)]), 0, -1)[parts]
    return _scatter(x, call.graph.constant(places), updates, "none")


@TABLE.add("ReverseSequence")
def _reverse_sequence(call: Call, x: Value, lengths: Value) -> Value:
    time, batch = call.attributes["seq_dim"], call.attributes["batch_dim"]
    order = [time, batch, *(axis for axis in range(x.ndim) if axis not in (time, batch))]
    result = x.transpose(order).apply("ReverseSequence", lengths.cast(np.int64))
    return result.transpose(np.argsort(order).tolist())
