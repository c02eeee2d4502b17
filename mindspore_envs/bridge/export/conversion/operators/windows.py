"""Convolutions, pooling and resizing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mindspore_envs.bridge.export.conversion.graph import Value
from mindspore_envs.bridge.export.conversion.operators.call import Call, Table, integers, require
from mindspore_envs.bridge.export.conversion.operators.layers import CHANNELS_FIRST
from mindspore_envs.bridge.export.conversion.operators.reductions import reduced

TABLE = Table()


def _spatial(x: Value, setting: Any) -> list[int]:
    """Return a setting for each axis after the channels. MindSpore may give fewer or more."""
    numbers = integers(setting)
    return numbers * (x.ndim - 2) if len(numbers) == 1 else numbers[2 - x.ndim :]


def _require_channels_first(call: Call) -> None:
    require(call.attributes.get("format", "NCHW") in ("NCHW", "NCDHW"), "channels last")


def _listed_pads(call: Call) -> list[int]:
    """Return the pads in ONNX's order: all beginnings, then all ends. MindSpore alternates."""
    pairs = integers(call.attributes["pad_list"])
    return pairs[::2] + pairs[1::2]


def _pads_to_fit(call: Call, x: Value, spans: Sequence[int], strides: Sequence[int]) -> list[int]:
    """Return the least padding that gives the result's shape, with an odd one at the end."""
    sizes = zip(x.shape[2:], call.shape[2:], spans, strides, strict=True)
    totals = [max((new - 1) * stride + span - old, 0) for old, new, span, stride in sizes]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def _window(call: Call, x: Value) -> dict[str, Any]:
    _require_channels_first(call)
    attributes = call.attributes
    return {
        "strides": _spatial(x, attributes.get("strides", attributes.get("stride"))),
        "dilations": _spatial(x, attributes.get("dilations", attributes.get("dilation"))),
        "group": attributes["group"],
    }


@TABLE.add("Conv2D", "Conv3D")
def _convolution(call: Call, x: Value, kernel: Value) -> Value:
    """Translate a convolution, and work out any "same" padding anew.

    One primitive may serve inputs of several sizes, so its own list of pads cannot be trusted.
    """
    window = _window(call, x)
    if call.attributes["pad_mode"] in ("pad", "PAD", 0):
        return x.apply("Conv", kernel, pads=_listed_pads(call), **window)
    spans = [
        (n - 1) * gap + 1 for n, gap in zip(kernel.shape[2:], window["dilations"], strict=True)
    ]
    return x.apply("Conv", kernel, pads=_pads_to_fit(call, x, spans, window["strides"]), **window)


@TABLE.add("Conv1DExt", "Conv2DExt", "Conv3DExt")
def _convolution_ext(
    call: Call, x: Value, kernel: Value, bias: Value | None, *window: Any
) -> Value:
    require(x.ndim == kernel.ndim, "an input that has no batch axis")
    strides, pads, dilations = (_spatial(x, setting) for setting in window[:3])
    weights = [kernel] if bias is None else [kernel, bias]
    return x.apply(
        "Conv", *weights, strides=strides, pads=pads * 2, dilations=dilations, group=window[3]
    )


@TABLE.add("Convolution")
def _any_convolution(call: Call, *operands: Any) -> Value:
    *others, is_transposed, _output_padding, group = operands
    require(not is_transposed, "transposed=True. Use nn.Conv2dTranspose")
    return _convolution_ext(call, *others, group)


@TABLE.add("Conv2DTranspose", "Conv2DBackpropInput", "Conv3DTranspose")
def _transposed_convolution(call: Call, x: Value, kernel: Value, shape: Any = None) -> Value:
    window, before = _window(call, x), _listed_pads(call)[: x.ndim - 2]
    whole = x.apply("ConvTranspose", kernel, **window).shape
    excess = np.subtract(whole[2:], call.shape[2:]) - before
    after, added = np.maximum(excess, 0).tolist(), np.maximum(-excess, 0).tolist()
    return x.apply("ConvTranspose", kernel, pads=before + after, output_padding=added, **window)


def _pool(name: str, call: Call, x: Value, kernel: Any, strides: Any) -> Value:
    """Translate a pooling whose padding is "valid" or "same"."""
    kernel, strides = _spatial(x, kernel), _spatial(x, strides)
    pads = _pads_to_fit(call, x, kernel, strides)
    return x.apply(name, kernel_shape=kernel, strides=strides, pads=pads)


@TABLE.add("MaxPool")
def _max_pool(call: Call, x: Value) -> Value:
    _require_channels_first(call)
    return _pool("MaxPool", call, x, call.attributes["kernel_size"], call.attributes["strides"])


@TABLE.add("AvgPool")
def _average_pool(call: Call, x: Value, kernel: Any, strides: Any, mode: int, layout: int) -> Value:
    require(layout == CHANNELS_FIRST, "channels last")
    return _pool("AveragePool", call, x, kernel, strides)


@TABLE.add("MaxPoolWithArgmaxV2", "MaxPool3DWithArgmax")
def _padded_max_pool(call: Call, x: Value) -> list[Value]:
    attributes = call.attributes
    pooled = x.apply(
        "MaxPool",
        kernel_shape=_spatial(x, attributes.get("ksize", attributes.get("kernel_size"))),
        strides=_spatial(x, attributes["strides"]),
        pads=_spatial(x, attributes["pads"]) * 2,
        dilations=_spatial(x, attributes["dilation"]),
        ceil_mode=int(attributes["ceil_mode"]),
    )
    return [pooled]


@TABLE.add("MaxPoolWithMask", "MaxPoolWithIndices")
def _max_pool_by_arguments(call: Call, x: Value, kernel: Any, strides: Any, *rest: Any) -> Any:
    settings = dict(zip(("pads", "dilation", "ceil_mode"), rest, strict=False))
    settings |= {"kernel_size": kernel, "strides": strides or kernel}
    return _padded_max_pool(call._replace(attributes=settings), x)


@TABLE.add("AvgPool2D")
def _padded_average_pool(call: Call, x: Value, kernel: Any, strides: Any, *rest: Any) -> Value:
    pads, ceil_mode, counts_padding, divisor = rest
    require(divisor is None, "divisor_override")
    return x.apply(
        "AveragePool",
        kernel_shape=_spatial(x, kernel),
        strides=_spatial(x, strides),
        pads=_spatial(x, pads) * 2,
        ceil_mode=int(ceil_mode),
        count_include_pad=int(counts_padding),
    )


def _pool_3d(name: str, call: Call, x: Value, **settings: int) -> Value:
    _require_channels_first(call)
    kernel, strides = call.attributes["kernel_size"], call.attributes["strides"]
    if call.attributes["pad_mode"] not in ("pad", "PAD", "CALCULATED", 0):
        return _pool(name, call, x, kernel, strides)
    return x.apply(
        name,
        kernel_shape=_spatial(x, kernel),
        strides=_spatial(x, strides),
        pads=_listed_pads(call),
        ceil_mode=int(call.attributes["ceil_mode"]),
        **settings,
    )


TABLE["MaxPool3D"] = lambda call, x: _pool_3d("MaxPool", call, x)


@TABLE.add("AvgPool3D")
def _average_pool_3d(call: Call, x: Value) -> Value:
    require(not call.attributes["divisor_override"], "divisor_override")
    counts_padding = int(call.attributes["count_include_pad"])
    return _pool_3d("AveragePool", call, x, count_include_pad=counts_padding)


def _adaptive_pool(name: str, call: Call, x: Value) -> Value:
    """Translate an adaptive pooling, axis by axis. Windows may overlap, and differ in length."""
    for axis, (old, new) in enumerate(zip(x.shape, call.shape, strict=True)):
        if old == new:
            continue
        if old % new == 0:
            windows = x.reshape((*x.shape[:axis], new, old // new, *x.shape[axis + 1 :]))
            x = reduced(name, windows, axis + 1, keep=False)
            continue
        indices = [list(range(at * old // new, -(-(at + 1) * old // new))) for at in range(new)]
        first, *rest = (reduced(name, x.apply("Gather", each, axis=axis), axis) for each in indices)
        x = first.apply("Concat", *rest, axis=axis)
    return x


@TABLE.add("AdaptiveAvgPool2D", "AdaptiveAvgPool2DExt", "AdaptiveAvgPool3D", "AdaptiveAvgPool1D")
def _adaptive_average_pool(call: Call, x: Value, size: Any = None) -> Value:
    return _adaptive_pool("ReduceMean", call, x)


@TABLE.add("AdaptiveMaxPool2D")
def _adaptive_max_pool(call: Call, x: Value, size: Any = None) -> list[Value]:
    return [_adaptive_pool("ReduceMax", call, x)]


def _sources(old: int, new: int, aligns_corners: bool, is_centred: bool) -> Any:
    """Return where in the old axis each element of a resized one lies."""
    scale = (old - 1) / (new - 1) if aligns_corners and new > 1 else old / new
    return (np.arange(new, dtype=np.float32) + np.float32(is_centred / 2)) * np.float32(scale)


@TABLE.add("ResizeNearestNeighbor", "ResizeNearestNeighborV2")
def _nearest(call: Call, x: Value, size: Any, aligns_corners: bool, is_centred: bool) -> Value:
    for axis in range(2, x.ndim):
        sources = _sources(x.shape[axis], call.shape[axis], aligns_corners, is_centred)
        indices = np.minimum(sources + aligns_corners / 2, x.shape[axis] - 1).astype(int)
        x = x.apply("Gather", indices.tolist(), axis=axis)
    return x


@TABLE.add("ResizeBilinearV2")
def _bilinear(call: Call, x: Value, size: Any, aligns_corners: bool, is_centred: bool) -> Value:
    for axis in (2, 3):
        old = x.shape[axis]
        sources = _sources(old, call.shape[axis], aligns_corners, is_centred) - is_centred / 2
        shares = np.maximum(1 - abs(sources.clip(0, old - 1)[:, None] - np.arange(old)), 0)
        x = x.like(shares).apply("MatMul", x) if axis == 2 else x.apply("MatMul", shares.T)
    return x
