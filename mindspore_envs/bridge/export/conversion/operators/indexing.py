"""Operators that read or replace parts of a tensor."""

import math
from typing import Any

import numpy as np

from mindspore_envs.bridge.export.conversion.graph import Value
from mindspore_envs.bridge.export.conversion.operators.call import (
    Call,
    Table,
    as_indices,
    integer,
    integers,
    require,
    sliced,
)

TABLE = Table()


@TABLE.add("StridedSlice")
def _strided_slice(call: Call, x: Value, begin: Any, end: Any, strides: Any, *masks: int) -> Value:
    """Translate StridedSlice. Each of its masks has a bit for each entry of `begin`."""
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
def _gather(call: Call, x: Value, indices: Value, axis: Any, batch_axes: int = 0) -> Value:
    axis = integer(axis) % x.ndim
    if not batch_axes:
        return x.apply("Gather", as_indices(indices), axis=axis)
    batch_axes += indices.ndim if batch_axes < 0 else 0
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    count = math.prod(indices.shape[batch_axes:])
    shape = (*before[:batch_axes], *[1] * (axis - batch_axes), count, *[1] * len(after))
    indices = as_indices(indices).reshape(shape).expand((*before, count, *after))
    return x.apply("GatherElements", indices, axis=axis).reshape(call.shape)


TABLE["IndexSelect"] = lambda call, x, axis, indices: _gather(call, x, indices, axis)
TABLE["GatherNd"] = lambda call, x, indices: x.apply("GatherND", indices.cast(np.int64))
TABLE["GatherD"] = lambda call, x, axis, indices: x.apply(
    "GatherElements", as_indices(indices), axis=integer(axis)
)


@TABLE.add("Embedding")
def _embedding(
    call: Call, indices: Value, table: Value, padding: Any, max_norm: Any, *settings: Any
) -> Value:
    require(max_norm is None, "max_norm, which changes the table")
    return table.apply("Gather", as_indices(indices), axis=0)


@TABLE.add("OneHot", "OneHotExt")
def _one_hot(call: Call, indices: Value, depth: Any, on: Any, off: Any, axis: int) -> Value:
    """Translate OneHot as a comparison. ONNX's own counts a negative index from the end."""
    axis %= indices.ndim + 1
    before, after = indices.shape[:axis], indices.shape[axis:]
    classes = np.arange(call.shape[axis]).reshape(-1, *[1] * len(after))
    is_hot = as_indices(indices).reshape((*before, 1, *after)).apply("Equal", classes)
    on, off = call.typed(on), call.typed(off)
    if on.is_fixed and off.is_fixed and (on.known(), off.known()) == (1, 0):
        return is_hot
    return is_hot.where(on, off)


def _scatter(x: Value, indices: Value, updates: Value, reduction: str) -> Value:
    indices = indices.cast(np.int64)
    updates = x.like(updates).reshape(indices.shape[:-1] + x.shape[indices.shape[-1] :])
    return x.apply("ScatterND", indices, updates, reduction=reduction)


TABLE["TensorScatterUpdate"] = lambda call, x, indices, new: _scatter(x, indices, new, "none")
TABLE["TensorScatterAdd"] = lambda call, x, indices, new: _scatter(x, indices, new, "add")
TABLE["ScatterNd"] = lambda call, indices, new, shape: _scatter(
    call.typed(0).expand(call.shape), indices, new, "add"
)


@TABLE.add("TensorScatterElements")
def _scatter_elements(
    call: Call, x: Value, indices: Value, updates: Value, axis: int, reduce: int
) -> Value:
    require(reduce in (0, 1), "a reduction other than none or add")
    reduction = "add" if reduce else "none"
    return x.apply("ScatterElements", as_indices(indices), updates, axis=axis, reduction=reduction)


@TABLE.add("Scatter", "ScatterAddExt")
def _scatter_along(
    call: Call, x: Value, axis: int, indices: Value, source: Value, reduce: int = 1
) -> Value:
    updates = sliced(source, dict(enumerate(map(slice, indices.shape))))
    return _scatter_elements(call, x, indices, updates, axis, reduce)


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
    indices = np.moveaxis(np.indices(x.shape[: len(parts)]), 0, -1)[parts]
    return _scatter(x, call.graph.constant(indices), updates, "none")


@TABLE.add("ReverseSequence")
def _reverse_sequence(call: Call, x: Value, lengths: Value) -> Value:
    time, batch = call.attributes["seq_dim"], call.attributes["batch_dim"]
    order = [time, batch, *(axis for axis in range(x.ndim) if axis not in (time, batch))]
    result = x.transpose(order).apply("ReverseSequence", lengths.cast(np.int64))
    return result.transpose(np.argsort(order).tolist())
