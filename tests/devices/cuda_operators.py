"""A script that applies each operator of the CUDA stand-in, and pickles the results by name.

Every kernel is reached by at least one, so that a comparison with the CPU checks the stand-in.
"""

import pickle
import sys
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import Tensor, mint, nn, ops

from tests.scripted.networks import dense

rng = np.random.default_rng(0)
X = Tensor(rng.normal(size=(2, 3, 4)), ms.float32)
Y = Tensor(rng.normal(size=(3, 1)), ms.float32)
INDICES = Tensor(rng.integers(3, size=(2, 3, 4)), ms.int32)
ROWS = Tensor([2, 0, 2, 1, 1], ms.int32)
WHOLE = Tensor([-7, 7, 5, -2, 9], ms.int32)


def with_gradient(function):
    """The value at X and Y, and the gradients of a sum in which each element has its own weight."""

    def weighted(x, y):
        value = function(x, y)
        return (value.reshape(-1) * Tensor(np.linspace(1, 2, value.size), ms.float32)).sum()

    return lambda: (function(X, Y), *ms.grad(weighted, (0, 1))(X, Y))


def trained(optimizer, **options):
    def run():
        network = dense(4, 2)
        descend = optimizer(network.trainable_params(), 0.1, **options)
        gradients = ms.grad(lambda: network(X).square().mean(), None, descend.parameters)
        for _ in range(3):
            descend(gradients())
        return network.weight, network.bias

    return run


def assigned():
    total = ms.Parameter(X.copy())
    ops.assign_add(total, X * X)
    ops.assign_sub(total, X.abs())
    return total


def set_slice():
    x = X + 1
    x[:, 1:, ::2] = X[:, :2, 2:]
    return x


def on_positives(function):
    return lambda x, y: function(x * x + 0.5)


def on_x(function):
    return lambda x, y: function(x)


_OF_ANY = "sin cos tanh atan erf abs square exp sigmoid relu neg expm1 silu softplus elu"
_OF_TWO = "add sub mul div maximum minimum"
DIFFERENTIABLE = {
    **{name: on_x(getattr(ops, name)) for name in _OF_ANY.split()},
    **{
        name: on_positives(getattr(ops, name))
        for name in ("sqrt", "rsqrt", "log", "log1p", "reciprocal")
    },
    **{name: getattr(ops, name) for name in _OF_TWO.split()},
    "atanh": lambda x, y: ops.atanh(x / 4),
    "pow": lambda x, y: (x * x + 1) ** y,
    "real_div": ops.RealDiv(),
    "div_no_nan": lambda x, y: ops.DivNoNan()(x, y * (y > 0)),
    "scaled": lambda x, y: mint.add(x, y, alpha=2.0) * mint.sub(x, y, alpha=3.0),
    "maximum_of_one_shape": lambda x, y: ops.maximum(x, x * y),
    "clip": lambda x, y: x.clip(-0.5, 0.5),
    "where": lambda x, y: ops.where(x > 0, x, x * y),
    "where_with_broadcast": lambda x, y: mint.where(x[0, 0] > 0, x, y),
    "masked_fill": lambda x, y: x.masked_fill(x > 0, 3.0) * x.masked_fill(y > 0, 2.0),
    "matmul": lambda x, y: ops.matmul(x[0].T, y),
    "batch_matmul": lambda x, y: ops.BatchMatMul(transpose_b=True)(x, x[:, :2] + 1),
    "bias_add": lambda x, y: ops.bias_add(x, y[:, 0]),
    "sum": lambda x, y: x.sum((0, 2), keepdims=True) * x.sum(1, keepdims=True) * x.sum(),
    "mean": lambda x, y: x.mean(-1),
    "prod": lambda x, y: x.prod(0),
    "amax": lambda x, y: x.amax(1) * x.amin(1),
    "max": lambda x, y: ops.max(x, 1)[0] * ops.min(x, 1)[0],
    "logsumexp": lambda x, y: ops.logsumexp(x, -1),
    "cumsum": lambda x, y: x.cumsum(1) * ops.CumSum(exclusive=True)(x, 2),
    "softmax": lambda x, y: ops.softmax(x, 1) + ops.softmax(x, -1),
    "log_softmax": lambda x, y: ops.log_softmax(x, -1) + ops.log_softmax(x[0], 0),
    "l2_loss": lambda x, y: ops.addn([ops.L2Loss()(x), ops.L2Loss()(y)]),
    "huber": lambda x, y: nn.SmoothL1Loss(0.7)(x, x * y),
    "huber_mean": lambda x, y: nn.SmoothL1Loss(0.7, "mean")(x, x * y),
    "huber_sum": lambda x, y: nn.SmoothL1Loss(0.7, "sum")(x, x * y),
    "broadcast_to": lambda x, y: ops.broadcast_to(y, (2, 3, 4)),
    "tile": lambda x, y: ops.tile(x, (2, 1, 2)),
    "transpose": lambda x, y: x.transpose(2, 0, 1),
    "flip": lambda x, y: ops.flip(x, (0, 2)),
    "cat": lambda x, y: ops.cat([x, x[:, :1] * 2], 1),
    "stack": lambda x, y: ops.stack([x, x * y], 1),
    "unstack": lambda x, y: ops.unstack(x, 1)[2],
    "split": lambda x, y: ops.split(x, 2, 2)[1],
    "slice": lambda x, y: ops.slice(x, (1, 0, 1), (1, 2, 3)),
    "strided_slice": lambda x, y: ops.strided_slice(x, (0, 1, 1), (2, 3, 4), (1, 1, 2)),
    "gather": lambda x, y: ops.gather(x, ROWS, 1),
    "gather_elements": lambda x, y: ops.gather_elements(x, 1, INDICES),
}
_OF_ONE = "sign trunc floor ceil round ones_like zeros_like"
_COMPARISONS = "gt lt eq ge le ne"
OPERATORS = {name: with_gradient(function) for name, function in DIFFERENTIABLE.items()} | {
    "xlogy": lambda: [ops.Xlogy()(X, Y * Y)],
    "rounding": lambda: [getattr(ops, name)(3 * X) for name in _OF_ONE.split()],
    "comparisons": lambda: [getattr(ops, name)(ROWS, ROWS[-1]) for name in _COMPARISONS.split()],
    "logic": lambda: [f(X > 0, ~(Y > 0)) for f in (ops.logical_and, ops.logical_or)],
    "bits": lambda: [f(WHOLE, ROWS) for f in (ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor)],
    "whole_division": lambda: [
        f(WHOLE, ROWS + 1) for f in (ops.floor_div, ops.floor_mod, ops.Mod())
    ],
    "finite": lambda: [f((X * (Y > 0)).log()) for f in (ops.isfinite, ops.isinf, ops.isnan)],
    "casts": lambda: [(3 * X).astype(dtype) for dtype in (ms.int64, ms.bool_, ms.float16)],
    "any_and_all": lambda: [(X > 0).any(1), (X > -1).all(2)],
    "argmax": lambda: [X.argmax(1), ops.Argmax(1)(X), ops.Argmin(1)(X)],
    "one_hot": lambda: [ops.one_hot(INDICES, 3), ops.one_hot(INDICES, 3, axis=1)],
    "filled": lambda: [ops.full((2, 3), 1.5, dtype=ms.float32), ops.ones(3), ops.zeros(3)],
    "arange": lambda: [ops.arange(2, 9, 3)],
    "assigned": lambda: [assigned()],
    "set_slice": lambda: [set_slice()],
    "adam": trained(nn.Adam),
    "sgd": trained(nn.SGD, momentum=0.9, dampening=0.1),
    "momentum": trained(nn.Momentum, momentum=0.9),
}

if __name__ == "__main__":
    results = {}
    for name in OPERATORS:
        results[name] = dict(enumerate(x.asnumpy().copy() for x in OPERATORS[name]()))
    Path(sys.argv[1]).write_bytes(pickle.dumps(results))
