"""The parts of cuDNN that a Dense network uses: biases, some activations, and softmax."""

import itertools

import numpy as np

from tests.devices.stand_ins import arithmetic, host, memory
from tests.devices.stand_ins.calls import Functions, float64, int32, pointer, size

functions = Functions()
_described = {}
_handles = itertools.count(1)

# Values of cuDNN's enumerations.
_DTYPES = {0: np.float32, 1: np.float64, 2: np.float16}
_CHANNELS_FIRST, _ADD, _ELU, _LOG_SOFTMAX, _PER_CHANNEL = 0, 0, 4, 2, 1


def _descriptor(call):
    return _described[pointer(call)]


def _tensor(call):
    """Two arguments, a descriptor and an address, as an array."""
    layout = _descriptor(call)
    return memory.array(pointer(call), *layout)


def _factor(address, out):
    return host.read_array(address, np.promote_types(out.dtype, np.float32), 1)[0]


def _blend(out, value, alpha, beta):
    """With a beta of 0 the result's memory is not read, and may hold NaN."""
    beta = _factor(beta, out)
    out[...] = _factor(alpha, out) * value + (beta * out if beta else 0)


def _expect(what, value, implemented):
    if value != implemented:
        raise NotImplementedError(f"The stand-in does not implement cuDNN's {what} {value}.")


@functions.serves(
    "cudnnCreateTensorDescriptor",
    "cudnnCreateOpTensorDescriptor",
    "cudnnCreateReduceTensorDescriptor",
    "cudnnCreateActivationDescriptor",
)
def create_descriptor(result: pointer):
    host.write_value(result, next(_handles))


@functions.serves("cudnnSetTensorNdDescriptor")
def describe_strided(key: pointer, dtype: int32, rank: int32, shape: pointer, strides: pointer):
    shape, strides = (host.read_array(each, np.int32, rank).tolist() for each in (shape, strides))
    _described[key] = _DTYPES[dtype], shape, strides


@functions.serves("cudnnSetTensorNdDescriptorEx")
def describe_packed(key: pointer, order: int32, dtype: int32, rank: int32, shape: pointer):
    _expect("tensor format", order, _CHANNELS_FIRST)
    _described[key] = _DTYPES[dtype], host.read_array(shape, np.int32, rank).tolist()


@functions.serves("cudnnSetTensor4dDescriptor")
def describe_4d(key: pointer, order: int32, dtype: int32, n: int32, c: int32, h: int32, w: int32):
    _expect("tensor format", order, _CHANNELS_FIRST)
    _described[key] = _DTYPES[dtype], [n, c, h, w]


@functions.serves("cudnnGetTensorSizeInBytes")
def get_size(layout: _descriptor, result: pointer):
    host.write_value(result, np.dtype(layout[0]).itemsize * np.prod(layout[1]))


@functions.serves("cudnnSetOpTensorDescriptor", "cudnnSetReduceTensorDescriptor")
def describe_operation(key: pointer, operation: int32):
    _expect("tensor operation", operation, _ADD)


@functions.serves("cudnnOpTensor")
def add(
    handle: pointer,
    operation: pointer,
    alpha_a: pointer,
    a: _tensor,
    alpha_b: pointer,
    b: _tensor,
    beta: pointer,
    out: _tensor,
):
    second = _factor(alpha_b, out) * b
    _blend(out, a, alpha_a, beta)
    out += second


@functions.serves("cudnnGetReductionWorkspaceSize", "cudnnGetReductionIndicesSize")
def get_workspace_size(
    handle: pointer, operation: pointer, x: pointer, y: pointer, result: pointer
):
    host.write_value(result, 1024)


@functions.serves("cudnnReduceTensor")
def reduce_by_adding(
    handle: pointer,
    operation: pointer,
    indices: pointer,
    indices_size: size,
    workspace: pointer,
    workspace_size: size,
    alpha: pointer,
    x: _tensor,
    beta: pointer,
    out: _tensor,
):
    axes = tuple(axis for axis, length in enumerate(out.shape) if length == 1)
    _blend(out, x.sum(axes, keepdims=True), alpha, beta)


@functions.serves("cudnnSetActivationDescriptor")
def describe_activation(key: pointer, mode: int32, nan_rule: int32, coefficient: float64):
    _expect("activation", mode, _ELU)
    _described[key] = coefficient


@functions.serves("cudnnActivationForward")
def elu(handle: pointer, scale: _descriptor, alpha: pointer, x: _tensor, beta: pointer, y: _tensor):
    _blend(y, np.where(x > 0, x, scale * np.expm1(x)), alpha, beta)


@functions.serves("cudnnActivationBackward")
def elu_gradient(
    handle: pointer,
    scale: _descriptor,
    alpha: pointer,
    y: _tensor,
    dy: _tensor,
    x: _tensor,
    beta: pointer,
    dx: _tensor,
):
    _blend(dx, dy * np.where(y > 0, 1, y + scale), alpha, beta)


@functions.serves("cudnnSoftmaxBackward")
def softmax_gradient(
    handle: pointer,
    algorithm: int32,
    mode: int32,
    alpha: pointer,
    y: _tensor,
    dy: _tensor,
    beta: pointer,
    dx: _tensor,
):
    axes = 1 if mode == _PER_CHANNEL else tuple(range(1, y.ndim))
    if algorithm == _LOG_SOFTMAX:
        _blend(dx, arithmetic.log_softmax_gradient(dy, y, axes), alpha, beta)
    else:
        _blend(dx, arithmetic.softmax_gradient(dy, y, axes), alpha, beta)
