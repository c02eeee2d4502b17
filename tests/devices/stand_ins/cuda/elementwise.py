"""MindSpore's CUDA kernels that compute each element from the elements in the same place."""

import math

import numpy as np

from tests.devices.stand_ins import host
from tests.devices.stand_ins.arithmetic import erf, sigmoid
from tests.devices.stand_ins.cuda.kernels import Kernels, read_vector

kernels = Kernels()


def _divide(x, y):
    """C's division, which rounds a quotient of integers towards zero."""
    return x / y if np.result_type(x, y).kind == "f" else (x - np.fmod(x, y)) // y


# By their numbers in MindSpore's ElwiseOpType.
_UNARY = {
    0: np.sin,
    1: np.cos,
    5: np.tanh,
    8: np.arctan,
    11: np.arctanh,
    13: erf,
    15: np.abs,
    16: np.sqrt,
    18: lambda x: 1 / np.sqrt(x),
    19: np.sign,
    20: np.square,
    21: np.exp,
    22: sigmoid,
    23: np.logical_not,
    24: lambda x: np.maximum(x, 0),
    25: np.log,
    26: np.negative,
    27: lambda x: 1 / x,
    28: np.expm1,
    30: lambda x: x * sigmoid(x),
    32: np.trunc,
    33: np.floor,
    34: np.ceil,
    35: np.rint,
    36: np.ones_like,
    39: np.log1p,
}
_GRADIENTS = {
    202: lambda x, dy: dy / (1 + x * x),
    205: lambda y, dy: dy * (1 - y * y),
    206: lambda y, dy: dy / (2 * y),
    207: lambda y, dy: -0.5 * dy * y**3,
    208: lambda y, dy: -dy * y * y,
    210: lambda y, dy: dy * y * (1 - y),
    211: lambda dy, x: dy * sigmoid(x) * (1 + x * sigmoid(-x)),
}
# By their numbers in MindSpore's BinaryOpType.
_BINARY = {
    0: np.greater,
    1: np.less,
    2: np.equal,
    3: np.greater_equal,
    4: np.less_equal,
    5: np.not_equal,
    6: np.logical_and,
    7: np.logical_or,
    8: np.maximum,
    9: np.minimum,
    10: np.add,
    11: np.subtract,
    12: np.multiply,
    13: _divide,
    14: np.power,
    15: _divide,
    16: np.bitwise_and,
    17: np.bitwise_or,
    18: np.bitwise_xor,
    19: np.fmod,
    20: np.mod,
    25: lambda x, dy: np.sign(x) * dy,
    26: np.floor_divide,
    27: lambda x, y: np.where(y == 0, 0, x / y),
    29: lambda x, y: np.where(x == 0, 0, x * np.log(y)),
}
_SCALED = {32: np.add, 33: np.subtract}


def _mapping(function):
    def kernel(count, x, out):
        out(count)[:] = function(x(count))

    return kernel


kernels |= {
    "Cast": _mapping(lambda x: x),
    "CalIsFinite": _mapping(np.isfinite),
    "CalIsInf": _mapping(np.isinf),
    "CalIsNan": _mapping(np.isnan),
    "Softplus": _mapping(lambda x: np.logaddexp(x, 0)),
}


@kernels.serves("UnaryOpsCudaFunc")
def unary(count, x, out, *, variant):
    out(count)[:] = _UNARY[variant](x(count))


@kernels.serves("BinaryOpsCudaFunc")
def gradient_of_unary(count, first, second, out, *, variant):
    out(count)[:] = _GRADIENTS[variant](first(count), second(count))


@kernels.serves("BinaryOpWithBroadcastCudaFunc")
def binary(broadcasts, x_shape, y_shape, shape, x, y, out, *, variant):
    out(*shape)[...] = _BINARY[variant](x(*x_shape), y(*y_shape))


@kernels.serves("BinaryExtOpWithBroadcastCudaFunc")
def binary_with_factor(broadcasts, x_shape, y_shape, shape, x, y, factor, out, *, variant):
    out(*shape)[...] = _SCALED[variant](x(*x_shape), factor() * y(*y_shape))


@kernels.serves("CalReLUGrad")
def relu_gradient(count, dy, y, dx):
    dx(count)[:] = np.where(y(count) > 0, dy(count), 0)


@kernels.serves("SoftplusGrad")
def softplus_gradient(count, dy, x, dx):
    dx(count)[:] = dy(count) * sigmoid(x(count))


@kernels.serves("BroadcastGrad")
def extremum_gradient(x_shape, y_shape, shape, count, for_x, for_y, is_minimum, x, y, dz, dx, dy):
    """The gradient of Maximum or Minimum. A tie gives each side half."""
    x, y, dz = x(*x_shape), y(*y_shape), dz(*shape)
    share = np.where(x == y, 0.5, x < y if is_minimum else x > y)
    for is_wanted, out, part in [(for_x, dx(*x_shape), share), (for_y, dy(*y_shape), 1 - share)]:
        if is_wanted:
            spread = tuple(axis for axis, length in enumerate(out.shape) if length == 1)
            out[...] = np.where(part, part * dz, 0).sum(spread, keepdims=True)


@kernels.serves("NoBroadcastGrad")
def extremum_gradient_of_one_shape(count, for_x, for_y, is_minimum, x, y, dz, dx, dy):
    extremum_gradient([count], [count], [count], count, for_x, for_y, is_minimum, x, y, dz, dx, dy)


@kernels.serves("CalSelect")
def select(condition, x, y, out, count):
    out(count)[:] = np.where(condition(count), x(count), y(count))


# The plug-in only passes these on from one function to the next, so their form is free: a row of
# eight lengths for each of the three inputs, and one for the output.
_SHAPES = (4, 8)


@kernels.serves("CalSelectBroadcast")
def select_with_broadcast(condition, x, y, out, rank, count, shapes):
    shapes = host.read_array(shapes, np.int64, math.prod(_SHAPES)).reshape(_SHAPES)[:, :rank]
    *inputs, out = (
        each(*shape) for each, shape in zip((condition, x, y, out), shapes.tolist(), strict=True)
    )
    out[...] = np.where(*inputs)


def record_shapes(call):
    """TrinaryBroadcastCalStride. Its result is a struct, whose address comes first."""
    result, rank = call.integer(), call.integer()
    shapes = np.ones(_SHAPES, np.int64)
    for row in shapes:
        row[:rank] = read_vector(call.integer())
    host.write(result, shapes.tobytes())
    return result


@kernels.serves("ElewiseMaskedFill")
def masked_fill(per_value, count, x, mask, value, out):
    broadcast_masked_fill(per_value, [count], [count], [count], x, mask, value, out)


@kernels.serves("BroadcastMaskedFill")
def broadcast_masked_fill(per_value, x_shape, mask_shape, shape, x, mask, value, out):
    values = value(math.prod(shape) // per_value).repeat(per_value).reshape(shape)
    out(*shape)[...] = np.where(mask(*mask_shape), values, x(*x_shape))


@kernels.serves("FillV2")
def fill(count, value, out):
    out(count)[:] = value()


@kernels.serves("FillDeviceArray")
def fill_with_number(count, out, value):
    out(count)[:] = value


@kernels.serves("CalAssignAdd")
def add_in_place(count, variable, value, out):
    variable(count)[:] += value(count)
    out(count)[:] = variable(count)


@kernels.serves("CalAssignSub")
def subtract_in_place(count, variable, value, out):
    variable(count)[:] -= value(count)
    out(count)[:] = variable(count)
