"""MindSpore's CUDA kernels that move elements by a rule: slices, joins, transposes and views."""

import numpy as np

from tests.devices.stand_ins import host, memory
from tests.devices.stand_ins.cuda.kernels import Kernels, Pointer, read_vector

kernels = Kernels()
_VECTOR_SIZE = 24


@kernels.serves("BroadcastTo")
def broadcast(x_shape, shape, x, out):
    out(*shape)[...] = x(*x_shape)


@kernels.serves("CalTile")
def tile(x_shape, shape, x, out):
    repeats = [length // part for length, part in zip(shape, x_shape, strict=True)]
    out(*shape)[...] = np.tile(x(*x_shape), repeats)


@kernels.serves("CalTranspose")
def transpose(count, x, info, out):
    shape, order = read_vector(info), read_vector(info + _VECTOR_SIZE, np.int32)
    out(count)[:] = x(*shape).transpose(order).ravel()


@kernels.serves("CalReverseV2")
def reverse(x, out, shape, strides, axes, count, axis_count):
    """Each axis is reversed in turn, as the middle of three."""
    result = x(count)
    for axis in axes(axis_count).tolist():
        length, stride = (int(each(axis + 1)[axis]) for each in (shape, strides))
        result = result.reshape(-1, length, stride)[:, ::-1]
    out(count)[:] = result.ravel()


@kernels.serves("ConcatKernel")
def concatenate(count, number, row, inner, lengths, parts, out):
    pairs = zip(parts.targets(number), lengths(number).tolist(), strict=True)
    pieces = [part(count // row, length * inner) for part, length in pairs]
    out(count)[:] = np.concatenate(pieces, 1).ravel()


@kernels.serves("PackKernel")
def stack(count, number, inner, parts, out):
    pieces = [part(count // (number * inner), inner) for part in parts.targets(number)]
    out(count)[:] = np.stack(pieces, 1).ravel()


@kernels.serves("UnpackKernel")
def unstack(count, number, inner, outs, x):
    whole = x(count).reshape(-1, number, inner)
    for index, out in enumerate(outs.targets(number)):
        out(len(whole), inner)[:] = whole[:, index]


@kernels.serves("SplitKernel")
def split(count, length, row, inner, x, outs):
    unstack(count, row // (length * inner), length * inner, outs, x)


def _window(whole, starts, steps, lengths):
    """The view of `whole` that has these lengths. The lists may be longer than its rank."""
    for axis in range(whole.ndim):
        before = (slice(None),) * axis
        whole = whole[(*before, slice(starts[axis], None, steps[axis]))]
        whole = whole[(*before, slice(lengths[axis]))]
    return whole


@kernels.serves("StridedSlice")
def strided_slice(x_shape, starts, steps, shape, x, out):
    out(*shape)[...] = _window(x(*x_shape), starts, steps, shape)


@kernels.serves("StridedSliceGrad", "CopySlices")
def set_strided_slice(x_shape, starts, steps, shape, x, out):
    _window(out(*shape), starts, steps, x_shape)[...] = x(*x_shape)


def _box_and_arrays(arguments):
    """These kernels take a start, a length and a full length for each axis, and two pointers."""
    count = next(at for at, each in enumerate(arguments) if isinstance(each, Pointer))
    starts, lengths, full = np.reshape(arguments[:count], (3, -1)).tolist()
    return starts, [1] * len(starts), lengths, full, *arguments[count : count + 2]


@kernels.serves(*[f"Slice{rank}DKernel" for rank in range(1, 8)])
def slice_box(*arguments):
    starts, steps, lengths, full, x, out = _box_and_arrays(arguments)
    strided_slice(full, starts, steps, lengths, x, out)


@kernels.serves("CalSlice4DGrad", "CalSlice7DGrad")
def set_box(*arguments):
    starts, steps, lengths, full, x, out = _box_and_arrays(arguments)
    set_strided_slice(lengths, starts, steps, full, x, out)


def _view(pointer, shared_info, count):
    """An eager view. Its TensorStorageInfo holds a shape, strides and an offset, or is null."""
    info = host.read_array(shared_info, np.uint64, 1).item()
    if not info:
        return pointer(count)
    shape, strides = read_vector(info), read_vector(info + _VECTOR_SIZE)
    offset = host.read_array(info + 2 * _VECTOR_SIZE, np.uint64, 1).item()
    start = pointer.address + offset * np.dtype(pointer.dtype).itemsize
    return memory.array(start, pointer.dtype, shape, strides)


@kernels.serves("CalAsStrided")
def copy_from_view(count, x, out, info):
    out(count)[:] = _view(x, info, count).ravel()


@kernels.serves("CalCopyWithSlice")
def copy_between_views(count, x, x_info, out, out_info):
    target = _view(out, out_info, count)
    target[...] = _view(x, x_info, count).reshape(target.shape)
