"""The operators that MindSpore runs through aclop, each by its name in GE.

To add one, write a function that takes the inputs in order, and the attributes by name, and returns
the outputs. The message for a missing operator lists both.
"""

import functools
import math

import numpy as np

from tests.devices.stand_ins import arithmetic

KERNELS = {
    "Add": np.add,
    "AddN": lambda *parts, N: sum(parts),
    "ArgMaxV2": lambda x, axis, dtype: x.argmax(axis.item()),
    "ArgMin": lambda x, axis, dtype: x.argmin(axis.item()),
    "Atan": np.arctan,
    "AtanGrad": lambda x, gradient: gradient / (1 + x * x),
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "CustLgamma": np.vectorize(math.lgamma, otypes=[float]),
    "Digamma": lambda x: _digamma(x.astype(float)),
    "DivNoNan": lambda x, y: np.where(y == 0, 0, x / y),
    "Elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    "EluGrad": lambda gradient, result: gradient * np.where(result > 0, 1, result + 1),
    "Fill": np.full,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.remainder,
    "Identity": lambda x: x,
    "IsNan": np.isnan,
    "L2Loss": lambda x: (x * x).sum() / 2,
    "Mod": np.fmod,
    "OnesLike": np.ones_like,
    "Pack": lambda *parts, N, axis: np.stack(parts, axis),
    "Range": np.arange,
    "RealDiv": np.divide,
    "ReciprocalGrad": lambda result, gradient: -gradient * result * result,
    "RightShift": np.right_shift,
    "RsqrtGrad": lambda result, gradient: -0.5 * gradient * result**3,
    "Softplus": lambda x: np.logaddexp(0, x),
    "SoftplusGrad": lambda gradient, x: gradient * arithmetic.sigmoid(x),
    "Split": lambda axis, x, num_split: np.split(x, num_split, axis.item()),
    "SqrtGrad": lambda result, gradient: 0.5 * gradient / result,
    "TensorMove": lambda x: x,
    "Tril": lambda x, diagonal: np.tril(x, diagonal),
    "Unpack": lambda x, num, axis: list(np.moveaxis(x, axis, 0)),
    "ZerosLike": np.zeros_like,
}


def _digamma(x):
    """The asymptotic series at x + 6, brought back by the recurrence."""
    far = x + 6
    series = np.log(far) - 1 / (2 * far) - 1 / (12 * far**2) + 1 / (120 * far**4)
    return series - sum(1 / (x + step) for step in range(6))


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


@kernel("AssignSub")
def assign_subtract(target, value, use_locking=False):
    return assign(target, target - value)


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


@kernel("ApplyMomentum")
def descend_with_momentum(weight, velocity, rate, gradient, momentum, use_nesterov, use_locking):
    velocity[...] = momentum * velocity + gradient
    weight -= rate * (gradient + momentum * velocity if use_nesterov else velocity)
    return weight


@kernel("SGD")
def descend(weight, gradient, rate, velocity, momentum, is_new, weight_decay, dampening, nesterov):
    step = gradient + weight_decay * weight
    if momentum > 0:
        velocity[...] = np.where(is_new > 0, step, momentum * velocity + (1 - dampening) * step)
        is_new[...] = 0
        step = step + momentum * velocity if nesterov else velocity
    weight -= rate * step
    return weight


@kernel("Cumsum")
def cumulative_sum(x, axis, exclusive, reverse):
    axis = axis.item()
    sums = np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)
    return sums - x if exclusive else sums


@kernel("Sort")
def sort(x, axis, descending):
    order = np.argsort(-x if descending else x, axis, kind="stable")
    return np.take_along_axis(x, order, axis), order


@kernel("TopK")
def largest(x, count, sorted):
    return [each[..., : count.item()] for each in sort(x, -1, descending=True)]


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


@kernel("CustSliceGrad")
def slice_gradient(gradient, x, starts, lengths):
    result = np.zeros_like(x)
    take_slice(result, starts, lengths)[...] = gradient
    return result


@kernel("PadV3")
def pad(x, widths, value, mode, paddings_contiguous):
    if mode != "constant" or not paddings_contiguous:
        raise NotImplementedError("The stand-in pads only with a constant.")
    return np.pad(x, widths.reshape(-1, 2), constant_values=value)


@kernel("ScatterUpdate")
def set_rows(target, rows, values, use_locking):
    target[rows] = values
    return target


@kernel("TensorScatterUpdate")
def with_points(x, indices, values):
    result = x.copy()
    result[tuple(np.moveaxis(indices, -1, 0))] = values
    return result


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


# The draws have the right distribution, and are neither the CPU's nor a real device's.


@functools.cache
def _stream(seed, seed2):
    """Each pair of seeds has a stream, which goes on from call to call."""
    return np.random.default_rng([seed % 2**64, seed2 % 2**64])


@kernel("RandomStandardNormal")
def normal(shape, dtype, **seeds):
    return _stream(**seeds).standard_normal(shape.tolist())


@kernel("RandomUniform")
def uniform(shape, dtype, **seeds):
    return _stream(**seeds).random(shape.tolist(), np.float32)


@kernel("RandomUniformInt")
def uniform_integers(shape, low, high, **seeds):
    return _stream(**seeds).integers(low, high, shape.tolist())


@kernel("CustMultinomial")
def multinomial(weights, count, dtype, **seeds):
    return arithmetic.multinomial(_stream(**seeds), weights, count.item())


@kernel("CustRandomCategorical")
def categorical(logits, count, seed, dtype):
    weights = arithmetic.softmax(logits, -1)
    return arithmetic.multinomial(_stream(seed.item(), 0), weights, count.item())
