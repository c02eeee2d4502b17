"""The operators that MindSpore runs through aclop, each by its name in GE.

To add one, write a function that takes the inputs in order, and the attributes by name, and returns
the outputs. The message for a missing operator lists both.
"""

import numpy as np

from tests.devices.stand_ins import arithmetic

KERNELS = {
    "AddN": lambda *parts, N: sum(parts),
    "Fill": np.full,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.remainder,
    "Identity": lambda x: x,
    "L2Loss": lambda x: (x * x).sum() / 2,
    "OnesLike": np.ones_like,
    "RealDiv": np.divide,
    "ReciprocalGrad": lambda result, gradient: -gradient * result * result,
    "RsqrtGrad": lambda result, gradient: -0.5 * gradient * result**3,
    "Softplus": lambda x: np.logaddexp(0, x),
    "SoftplusGrad": lambda gradient, x: gradient * arithmetic.sigmoid(x),
    "SqrtGrad": lambda result, gradient: 0.5 * gradient / result,
    "TensorMove": lambda x: x,
    "ZerosLike": np.zeros_like,
}


def kernel(name):
    """A decorator that enters a function under `name`."""

    def enter(function):
        KERNELS[name] = function
        return function

    return enter


@kernel("Assign")
def assign(target, value, **_):
    target[...] = value.reshape(target.shape)
    return target


@kernel("AssignAdd")
def assign_add(target, value, use_locking=False):
    return assign(target, target + value)


@kernel("BiasAdd")
def bias_add(x, bias, data_format):
    axis = 1 if data_format == "NCHW" else -1
    return np.moveaxis(np.moveaxis(x, axis, -1) + bias, -1, axis)


@kernel("BiasAddGrad")
def bias_gradient(gradient, data_format):
    rows = np.moveaxis(gradient, 1 if data_format == "NCHW" else -1, -1)
    return rows.reshape(-1, rows.shape[-1]).sum(0)


@kernel("ApplyAdamD")
def adam(weight, mean, variance, *others, use_locking, use_nesterov):
    if use_nesterov:
        raise NotImplementedError("The stand-in's Adam has no Nesterov momentum.")
    arithmetic.adam(weight, mean, variance, *others)
    return weight, mean, variance


def _reduction(function):
    # MindSpore lists the axes when it means all of them.
    def reduce(x, axes, keep_dims, noop_with_empty_axes=True):
        return function(x, tuple(axes.flat) if axes.size or noop_with_empty_axes else None)

    return reduce


_REDUCTIONS = {"All": np.all, "Any": np.any, "Max": np.max, "Mean": np.mean, "Min": np.min}
for _name, _function in (_REDUCTIONS | {"Prod": np.prod, "Sum": np.sum}).items():
    KERNELS[f"Reduce{_name}"] = _reduction(_function)


def _sliced(bounds, masks):
    names = "begin", "end", "ellipsis", "new_axis", "shrink_axis"
    return arithmetic.strided_slice(*bounds, *[masks.get(f"{name}_mask", 0) for name in names])


@kernel("StridedSlice")
def strided_slice(x, *bounds, **masks):
    return x[_sliced(bounds, masks)]


@kernel("StridedSliceGrad")
def strided_slice_gradient(shape, starts, stops, steps, gradient, **masks):
    result = np.zeros(shape, gradient.dtype)
    result[_sliced((starts, stops, steps), masks)] = gradient
    return result


@kernel("Slice")
def take_slice(x, starts, lengths):
    stops = [
        None if length < 0 else start + length
        for start, length in zip(starts, lengths, strict=True)
    ]
    return x[tuple(map(slice, starts, stops))]


@kernel("GatherV2")
def gather(x, indices, axis, batch_dims, negative_index_support=True):
    if batch_dims:
        raise NotImplementedError("The stand-in's GatherV2 has no batch_dims.")
    return x.take(indices, axis.item())


@kernel("GatherNd")
def gather_points(x, indices, negative_index_support=True):
    return x[tuple(np.moveaxis(indices, -1, 0))]


@kernel("UnsortedSegmentSum")
def segment_sum(values, segments, count, **_):
    return arithmetic.segment_sum(values, segments, count.item())
