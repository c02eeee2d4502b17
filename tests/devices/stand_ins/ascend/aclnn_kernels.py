"""The aclnn kernels, each by its name without that prefix.

To add one, annotate a function with the arguments of CANN's `aclnn<Name>GetWorkspaceSize` that come
before the outputs, and return the outputs. Each is cast to its tensor's dtype, and takes its shape.
"""

import typing

import numpy as np

from tests.devices.stand_ins import arithmetic
from tests.devices.stand_ins.ascend.values import dtype, held
from tests.devices.stand_ins.calls import boolean, float32, float64, int8, int32, int64, size

# These arrive as an array, a number, a tuple of integers and a list of arrays; or, absent, as None.
tensor = scalar = integers = tensors = held
KERNELS = {}


class Kernel(typing.NamedTuple):
    function: typing.Callable
    outputs: int  # With none, the result goes into the first argument.
    then: tuple  # The kinds of the arguments that follow the outputs, which are ignored.


def kernel(*names, outputs=1, then=()):
    """A decorator that enters a function under each name. An `Inplace` one has no output."""

    def enter(function):
        for name in names:
            KERNELS[name] = Kernel(function, 0 if name.startswith("Inplace") else outputs, then)
        return function

    return enter


# Element by element.


def _unary(function):
    def compute(x: tensor):
        return function(x)

    return compute


def _binary(function):
    def compute(x: tensor, y: tensor):  # Either may be a scalar instead.
        return function(x, y)

    return compute


_UNARY = {
    "Abs": np.abs,
    "Acos": np.arccos,
    "Asin": np.arcsin,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "BitwiseNot": np.invert,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Erf": arithmetic.erf,
    "Exp InplaceExp": np.exp,
    "Expm1": np.expm1,
    "Floor InplaceFloor": np.floor,
    "InplaceOne": np.ones_like,
    "InplaceZero": np.zeros_like,
    "IsFinite": np.isfinite,
    "IsInf": np.isinf,
    "IsNegInf": np.isneginf,
    "Log InplaceLog": np.log,
    "Log1p": np.log1p,
    "Log2": np.log2,
    "LogicalNot": np.logical_not,
    "Neg": np.negative,
    "Reciprocal": lambda x: 1 / x,
    "Relu InplaceRelu": lambda x: np.maximum(x, 0),
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Sigmoid InplaceSigmoid": arithmetic.sigmoid,
    "Sign": np.sign,
    "Silu": lambda x: x * arithmetic.sigmoid(x),
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh InplaceTanh": np.tanh,
    "Trunc": np.trunc,
}
_BINARY = {
    "Atan2": np.arctan2,
    "BitwiseAndScalar BitwiseAndTensor": np.bitwise_and,
    "BitwiseOrScalar BitwiseOrTensor": np.bitwise_or,
    "BitwiseXorScalar BitwiseXorTensor": np.bitwise_xor,
    "Div Divs InplaceDiv InplaceDivs": np.divide,
    "EqScalar EqTensor": np.equal,
    "FloorDivide FloorDivides InplaceFloorDivide InplaceFloorDivides": np.floor_divide,
    "FmodScalar FmodTensor": np.fmod,
    "GeScalar GeTensor": np.greater_equal,
    "GtScalar GtTensor": np.greater,
    "InplaceCopy InplaceFillScalar InplaceFillTensor": lambda x, y: np.broadcast_to(y, x.shape),
    "LeScalar LeTensor": np.less_equal,
    "LeftShift": np.left_shift,
    "LogAddExp": np.logaddexp,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "LogicalXor": np.logical_xor,
    "LtScalar LtTensor": np.less,
    "Maximum ClampMin": np.maximum,
    "Minimum": np.minimum,
    "Mul Muls InplaceMul InplaceMuls": np.multiply,
    "NeScalar NeTensor": np.not_equal,
    "PowScalarTensor PowTensorScalar PowTensorTensor": np.power,
    "RemainderScalarTensor RemainderTensorScalar RemainderTensorTensor": np.remainder,
    "SigmoidBackward": lambda gradient, result: gradient * result * (1 - result),
    "TanhBackward": lambda gradient, result: gradient * (1 - result * result),
    "XLogYScalarOther XLogYScalarSelf XLogYTensor": lambda x, y: np.where(x == 0, 0, x * np.log(y)),
}
for _table, _declare in [(_UNARY, _unary), (_BINARY, _binary)]:
    for _names, _function in _table.items():
        kernel(*_names.split())(_declare(_function))


@kernel("Add", "Adds", "InplaceAdd", "InplaceAdds")
def add(x: tensor, y: tensor, alpha: scalar):
    return x + (y if alpha == 1 else alpha * y)  # A float 1 would round large integers.


@kernel("Sub", "Subs", "InplaceSub", "InplaceSubs")
def subtract(x: tensor, y: tensor, alpha: scalar):
    return x - (y if alpha == 1 else alpha * y)


@kernel("DivMod", "DivMods", "InplaceDivMod", "InplaceDivMods")
def divide_and_round(x: tensor, y: tensor, mode: int32):
    return x // y if mode == 2 else np.trunc(x / y) if mode == 1 else x / y


@kernel("Cast")
def cast(x: tensor, to: dtype):
    return x.astype(to)


@kernel("Clamp", "ClampTensor")
def clamp(x: tensor, low: scalar, high: scalar):
    return np.clip(x, low, high)


@kernel("SWhere")
def where(condition: tensor, x: tensor, y: tensor):
    return np.where(condition, x, y)


@kernel("InplaceMaskedFillScalar", "InplaceMaskedFillTensor")
def masked_fill(x: tensor, mask: tensor, value: scalar):
    return np.where(mask, value, x)


@kernel("RoundDecimals")
def round_to(x: tensor, decimals: int64):
    return np.round(x, decimals)


@kernel("NanToNum")
def nan_to_num(x: tensor, nan: float32, high: float32, low: float32):
    return np.nan_to_num(x, nan=nan, posinf=high, neginf=low)


@kernel("IsClose")
def is_close(x: tensor, y: tensor, relative: float64, absolute: float64, equal_nan: boolean):
    return np.isclose(x, y, relative, absolute, equal_nan)


# Layers and losses.


@kernel("Matmul", "Mm", "BatchMatMul", then=[int8])
def matmul(x: tensor, y: tensor):
    return x @ y


@kernel("Addmm", "Baddbmm", then=[int8])
def add_matmul(bias: tensor, x: tensor, y: tensor, beta: scalar, alpha: scalar):
    return beta * bias + alpha * (x @ y)


@kernel("ThresholdBackward")
def relu_gradient(gradient: tensor, x: tensor, threshold: scalar):
    return np.where(x > threshold, gradient, 0)


@kernel("SiluBackward")
def silu_gradient(gradient: tensor, x: tensor):
    gate = arithmetic.sigmoid(x)
    return gradient * gate * (1 + x * (1 - gate))


@kernel("Softplus")
def softplus(x: tensor, beta: scalar, threshold: scalar):
    return np.where(beta * x > threshold, x, np.logaddexp(0, beta * x) / beta)


@kernel("SoftplusBackward")
def softplus_gradient(gradient: tensor, x: tensor, beta: scalar, threshold: scalar):
    return gradient * np.where(beta * x > threshold, 1, arithmetic.sigmoid(beta * x))


@kernel("Softmax")
def softmax(x: tensor, axis: int64):
    return arithmetic.softmax(x, axis)


@kernel("SoftmaxBackward")
def softmax_gradient(gradient: tensor, result: tensor, axis: int64):
    return arithmetic.softmax_gradient(gradient, result, axis)


@kernel("LogSoftmax")
def log_softmax(x: tensor, axis: int64):
    return arithmetic.log_softmax(x, axis)


@kernel("LogSoftmaxBackward")
def log_softmax_gradient(gradient: tensor, result: tensor, axis: int64):
    return arithmetic.log_softmax_gradient(gradient, result, axis)


_NONE, _MEAN, _SUM = range(3)  # How a loss is reduced.


@kernel("SmoothL1Loss")
def smooth_l1(x: tensor, goal: tensor, reduction: int64, beta: float32):
    loss = arithmetic.smooth_l1(x - goal, beta)
    return {_NONE: loss, _MEAN: loss.mean(), _SUM: loss.sum()}[reduction]


@kernel("SmoothL1LossBackward")
def smooth_l1_gradient(gradient: tensor, x: tensor, goal: tensor, reduction: int64, beta: float32):
    count = x.size if reduction == _MEAN else 1
    return gradient * arithmetic.smooth_l1_slope(x - goal, beta) / count


# Reductions. An empty tuple of axes means all of them.


def _over_axes(function):
    def compute(x: tensor, axes: integers, _keep: boolean):
        return function(x, axes or None)

    return compute


for _name, _function in {"All": np.all, "Any": np.any, "Amax": np.max, "Amin": np.min}.items():
    kernel(_name)(_over_axes(_function))
kernel("LogSumExp")(_over_axes(arithmetic.log_sum_exp))
kernel("Max")(_unary(np.max))
kernel("Min")(_unary(np.min))


@kernel("ReduceSum")
def reduce_sum(x: tensor, axes: integers, _keep: boolean, to: dtype):
    return x.sum(axes or None, to)


@kernel("Mean")
def mean(x: tensor, axes: integers, _keep: boolean, to: dtype):
    return x.mean(axes or None, to)


@kernel("VarCorrection")
def variance(x: tensor, axes: integers, correction: int64, _keep: boolean):
    return x.var(axes or None, ddof=correction)


@kernel("Std")
def deviation(x: tensor, axes: integers, correction: int64, _keep: boolean):
    return x.std(axes or None, ddof=correction)


@kernel("ProdDim")
def product(x: tensor, axis: int64, _keep: boolean, to: dtype):
    return x.prod(axis, to)


@kernel("Cumsum")
def cumulative_sum(x: tensor, axis: int64, to: dtype):
    return x.cumsum(axis, to)


@kernel("ArgMax")
def argmax(x: tensor, axis: int64, _keep: boolean):
    return x.argmax(axis)


@kernel("ArgMin")
def argmin(x: tensor, axis: int64, _keep: boolean):
    return x.argmin(axis)


@kernel("MaxDim", outputs=2)
def max_and_index(x: tensor, axis: int64, _keep: boolean):
    return x.max(axis), x.argmax(axis)


@kernel("MinDim", outputs=2)
def min_and_index(x: tensor, axis: int64, _keep: boolean):
    return x.min(axis), x.argmin(axis)


# Shapes and indices.


@kernel("Expand")
def expand(x: tensor, shape: integers):
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, [abs(length) for length in shape]))


@kernel("Permute")
def permute(x: tensor, axes: integers):
    return x.transpose(axes)


@kernel("Repeat")
def tile(x: tensor, counts: integers):
    return np.tile(x, counts)


@kernel("Flip")
def flip(x: tensor, axes: integers):
    return np.flip(x, axes)


@kernel("Cat")
def concatenate(parts: tensors, axis: int64):
    return np.concatenate(parts, axis)


@kernel("Stack")
def stack(parts: tensors, axis: int64):
    return np.stack(parts, axis)


@kernel("SplitTensor")
def split_evenly(x: tensor, length: int64, axis: int64):
    return np.split(x, range(length, x.shape[axis], length), axis)


@kernel("SplitWithSize")
def split(x: tensor, lengths: integers, axis: int64):
    return np.split(x, np.cumsum(lengths)[:-1], axis)


@kernel("Slice")
def take_slice(x: tensor, axis: int64, start: int64, stop: int64, step: int64):
    return x.take(range(x.shape[axis])[start:stop:step], axis)


@kernel("Arange")
def arange(start: scalar, stop: scalar, step: scalar):
    return np.arange(start, stop, step)


@kernel("OneHot")
def one_hot(indices: tensor, depth: int32, on: tensor, off: tensor, axis: int64):
    return arithmetic.one_hot(indices, depth, on, off, axis)


@kernel("IndexSelect")
def index_select(x: tensor, axis: int64, indices: tensor):
    return x.take(indices, axis)


def _index(indices):
    """An empty tensor stands for a whole axis."""
    return tuple(each if each.size else slice(None) for each in indices)


@kernel("Index")
def index(x: tensor, indices: tensors):
    return x[_index(indices)]


@kernel("IndexPutImpl", outputs=0)
def set_at(x: tensor, indices: tensors, values: tensor, adds: boolean, _unsafe: boolean):
    (np.add.at if adds else np.ndarray.__setitem__)(x, _index(indices), values)
    return x


@kernel("IndexAdd")
def index_add(x: tensor, axis: int64, indices: tensor, values: tensor, alpha: scalar):
    result = x.copy()
    np.add.at(np.moveaxis(result, axis, 0), indices, alpha * np.moveaxis(values, axis, 0))
    return result


def _along(indices, axis):
    grid = list(np.indices(indices.shape, sparse=True))
    grid[axis] = indices
    return tuple(grid)


@kernel("Gather")
def gather_elements(x: tensor, axis: int64, indices: tensor):
    return x[_along(indices, axis)]


@kernel("ScatterAdd")
def scatter_add(x: tensor, axis: int64, indices: tensor, values: tensor):
    result = x.copy()
    np.add.at(result, _along(indices, axis), values[tuple(map(slice, indices.shape))])
    return result


@kernel("Scatter", "ScatterValue", "InplaceScatter", "InplaceScatterValue")
def scatter(x: tensor, axis: int64, indices: tensor, values: tensor, reduction: int64):
    result, where = x.copy(), _along(indices, axis)
    values = values[tuple(map(slice, indices.shape))] if np.ndim(values) else values
    [np.ndarray.__setitem__, np.add.at, np.multiply.at][reduction](result, where, values)
    return result


# Draws. They have the right distribution, and are neither the CPU's nor a real device's.


def generator(call):
    """The kind of two arguments: a seed, and an offset that MindSpore advances at each draw."""
    return (size(call), size(call))


@kernel("InplaceUniform")
def uniform(x: tensor, low: float64, high: float64, state: generator):
    return low + (high - low) * np.random.default_rng(state).random(x.shape, np.float32)


@kernel("InplaceNormal")
def fill_normal(x: tensor, mean: float32, deviation: float32, state: generator):
    return np.random.default_rng(state).normal(mean, deviation, x.shape)


@kernel("NormalTensorTensor")
def normal(mean: tensor, deviation: tensor, state: generator):
    return np.random.default_rng(state).normal(mean, deviation)


@kernel("InplaceRandom")
def uniform_integers(x: tensor, low: int64, high: int64, state: generator):
    return np.random.default_rng(state).integers(low, high, x.shape)


@kernel("InplaceBernoulli", "InplaceBernoulliTensor")
def bernoulli(x: tensor, chance: tensor, state: generator):
    return np.random.default_rng(state).random(x.shape) < chance


@kernel("Multinomial")
def multinomial(weights: tensor, count: int64, replace: boolean, state: generator):
    return arithmetic.multinomial(np.random.default_rng(state), weights, count, replace)


@kernel("Randperm")
def permutation(count: int64, state: generator):
    return np.random.default_rng(state).permutation(count)
