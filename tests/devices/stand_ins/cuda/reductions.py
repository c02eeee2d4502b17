"""MindSpore's CUDA kernels that work along an axis: sums, extremes and softmax."""

import numpy as np

from tests.devices.stand_ins import arithmetic
from tests.devices.stand_ins.cuda.kernels import Kernels

kernels = Kernels()
_REDUCTIONS = [np.sum, np.prod, np.max, np.min, np.mean, np.any, np.all]  # ReduceType_t


@kernels.serves("ArrayReduce")
def reduce(x, shape, reduces_first, reduction, workspace, out):
    """The plug-in has merged the axes, so that reduced and kept ones alternate."""
    axes = tuple(range(0 if reduces_first else 1, len(shape), 2))
    result = _REDUCTIONS[reduction](x(*shape), axes)
    out(*result.shape)[...] = result


@kernels.serves("CalArgmax")
def argmax(x, length, outer, inner, out):
    out(outer, inner)[:] = x(outer, length, inner).argmax(1)


@kernels.serves("CalArgmin")
def argmin(x, length, outer, inner, out):
    out(outer, inner)[:] = x(outer, length, inner).argmin(1)


@kernels.serves("CalGeneralReduction")
def extreme_with_index(is_minimum, x, length, outer, inner, indices, out):
    (argmin if is_minimum else argmax)(x, length, outer, inner, indices)
    out(outer, inner)[:] = (np.min if is_minimum else np.max)(x(outer, length, inner), 1)


@kernels.serves("CumSum")
def cumulative_sum(x, out, workspace, outer, length, inner, row, step, is_exclusive, is_reversed):
    order = np.s_[:, :: -1 if is_reversed else 1]
    terms = x(outer, length, inner)[order]
    out(outer, length, inner)[order] = terms.cumsum(1) - (terms if is_exclusive else 0)


@kernels.serves("Softmax")
def softmax(x, out, length, outer, inner, *, variant):
    function = arithmetic.log_softmax if variant else arithmetic.softmax
    out(outer, length, inner)[...] = function(x(outer, length, inner), 1)


@kernels.serves("L2Loss")
def half_sum_of_squares(count, x, out):
    out()[...] = np.square(x(count)).sum() / 2


@kernels.serves("CalBiasAddGradNCHW")
def sum_for_each_channel(count, channels, height, width, dy, out):
    out(channels)[:] = dy(count).reshape(-1, channels, height * width).sum((0, 2))


@kernels.serves("CalBiasAddGradNHWC")
def sum_for_each_column(count, columns, dy, out):
    out(columns)[:] = dy(count).reshape(-1, columns).sum(0)
