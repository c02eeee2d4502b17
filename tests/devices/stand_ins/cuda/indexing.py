"""MindSpore's CUDA kernels that read or write at the indices in a tensor, or make indices."""

import numpy as np

from tests.devices.stand_ins import arithmetic, host
from tests.devices.stand_ins.cuda.kernels import Kernels

kernels = Kernels()


@kernels.serves("Gather")
def gather(x, indices, out, batch, outer, number, inner, length):
    """An index that is out of range gives zeros."""
    rows = indices(batch, 1, number, 1)
    is_inside = (rows >= 0) & (rows < length)
    taken = np.take_along_axis(x(batch, outer, length, inner), rows * is_inside, 2)
    out(batch, outer, number, inner)[...] = np.where(is_inside, taken, 0)


@kernels.serves("UnsortedSegmentSum")
def add_rows(number, width, segments, out_width, x, indices, out):
    rows = indices(number)
    is_inside = (rows >= 0) & (rows < segments)
    out(segments, out_width)[:] = 0
    np.add.at(out(segments, out_width), rows[is_inside], x(number, width)[is_inside])


def _along(axis, indices, rank, shape_address, indices_shape_address):
    """The shape of an array, and NumPy's index of the elements that `indices` name along `axis`."""
    shape, indices_shape = (
        host.read_array(address, np.int64, rank).tolist()
        for address in (shape_address, indices_shape_address)
    )
    index = list(np.indices(indices_shape))
    index[axis] = indices(*indices_shape)
    return shape, tuple(index)


@kernels.serves("GatherD")
def gather_elements(x, indices, out, axis, count, rank, x_shape, indices_shape):
    shape, index = _along(axis, indices, rank, x_shape, indices_shape)
    out(count)[:] = x(*shape)[index].ravel()


@kernels.serves("GatherGrad")
def add_elements(indices, dy, dx, axis, count, rank, dx_shape, indices_shape):
    shape, index = _along(axis, indices, rank, dx_shape, indices_shape)
    np.add.at(dx(*shape), index, dy(*index[0].shape))


@kernels.serves("OneHot")
def one_hot(indices, depth, on, off, outer, inner, out):
    out(outer, depth, inner)[...] = arithmetic.one_hot(indices(outer, inner), depth, on(), off(), 1)


@kernels.serves("TensorScatterElements")
def scatter_elements(
    adds, rank, count, indices, updates, out, axis, length, index_strides, out_strides
):
    """The output already holds the input. `adds` is a reduction: 0 replaces, and 1 sums."""
    if adds not in (0, 1):
        raise NotImplementedError(f"The reduction {adds} is not implemented.")
    index_strides, out_strides = (
        each(rank).astype(np.int64) for each in (index_strides, out_strides)
    )
    rest, offsets = np.arange(count), 0
    for at in range(rank):
        coordinate, rest = np.divmod(rest, index_strides[at])
        offsets += (indices(count) % length if at == axis else coordinate) * out_strides[at]
    (np.add.at if adds else np.put)(out(offsets.max() + 1), offsets, updates(count))


@kernels.serves("CudaValidateInputAndInferShape")
def measure_range(start, stop, step, length, error):
    length()[...], error()[...] = len(np.arange(start(), stop(), step())), 0


@kernels.serves("CalRange")
def arange(start, stop, step, out, length):
    out(length().item())[:] = np.arange(start(), stop(), step())
