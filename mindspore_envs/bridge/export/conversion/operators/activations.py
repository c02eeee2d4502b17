"""Activation functions."""

import math
from typing import Any

import numpy as np

from mindspore_envs.bridge.export.conversion.graph import Value
from mindspore_envs.bridge.export.conversion.operators.call import (
    Call,
    Table,
    integer,
    per_channel,
    split,
)

TABLE = Table()

# MindSpore's tanh on a CPU is the Pade approximant of order 7 over 6, and 1 beyond 5. In partial
# fractions that is x * (slope + the sum of residue / (x**2 + pole)). Ours is clipped to [-1, 1],
# which the approximant passes by up to 1e-5 just short of 5.
_SLOPE = 1 / 28
_RESIDUES = 2.00000005, 2.04546904, 5.43667377
_POLES = 2.46740111, 22.29340591, 87.73919298

TABLE["ReLU"] = lambda call, x: x.apply("Relu") if x.dtype.kind == "f" else x.apply("Max", 0)
TABLE["ReLU6"] = lambda call, x: x.apply("Clip", 0, 6)
TABLE["Sigmoid"] = lambda call, x: call.typed(x).apply("Sigmoid")
TABLE["LogSigmoid"] = lambda call, x: [-(-x).apply("Softplus")]
TABLE["SiLU"] = lambda call, x: x * x.apply("Sigmoid")
TABLE["FastGeLU"] = lambda call, x: x * (x * 1.702).apply("Sigmoid")
TABLE["Softplus"] = lambda call, x: x.apply("Softplus")
TABLE["Softsign"] = lambda call, x: x.apply("Softsign")
TABLE["HSigmoid"] = lambda call, x: x.apply("HardSigmoid", alpha=1 / 6, beta=0.5)
TABLE["HSwish"] = lambda call, x: x * x.apply("HardSigmoid", alpha=1 / 6, beta=0.5)
TABLE["HShrink"] = lambda call, x, bound: (x.apply("Abs") > bound).where(x, 0)
TABLE["SoftShrink"] = lambda call, x, bound: x - x.apply("Clip", -bound, bound)
TABLE["Threshold"] = lambda call, x, bound, filling: (x > bound).where(x, filling)
TABLE["CeLU"] = lambda call, x, alpha: x.cast(np.float32).apply("Celu", alpha=float(alpha))
TABLE["LeakyReLUExt"] = lambda call, x, slope: x.apply("LeakyRelu", alpha=float(slope))
TABLE["PReLU"] = lambda call, x, slope: x.apply("PRelu", per_channel(slope, x))
TABLE.add("Elu", "EluExt")(lambda call, x, alpha: x.apply("Elu", alpha=float(alpha)))
TABLE.add("SeLU", "SeLUExt")(lambda call, x: x.apply("Selu"))
TABLE.add("Mish", "MishExt")(lambda call, x: x * x.apply("Softplus").apply("Tanh"))


@TABLE.add("Tanh")
def _tanh(call: Call, x: Value) -> Value:
    """Translate tanh, and on request imitate that of MindSpore's CPU.

    The CPU's differs by up to 1e-4 near 5, which would show in a recorded `log_prob`.
    """
    x = call.typed(x)
    if not call.graph.cpu_tanh or x.dtype != np.float32:
        return x.apply("Tanh")
    square, factor = x * x, x.like(_SLOPE)
    for residue, pole in zip(_RESIDUES, _POLES, strict=True):
        factor = x.like(residue) / (square + pole) + factor
    return (x * factor).apply("Clip", -1, 1)


@TABLE.add("GeLU", "GeluExt")
def _gelu(call: Call, x: Value, is_approximate: int = 1) -> Value:
    if is_approximate:
        scale = math.sqrt(2 / math.pi)  # And (1 + tanh(u)) / 2 is sigmoid(2 * u).
        return x * (x * (x * x * (2 * scale * 0.044715) + 2 * scale)).apply("Sigmoid")
    return x * ((x / math.sqrt(2)).apply("Erf") + 1) * 0.5


@TABLE.add("SoftplusExt")
def _softplus(call: Call, x: Value, beta: float, threshold: float) -> Value:
    if beta == 1 and threshold >= 20:  # From there on, float32 cannot tell it from x.
        return x.apply("Softplus")
    scaled = x * beta
    return (scaled > threshold).where(x, scaled.apply("Softplus") / beta)


@TABLE.add("GLU")
def _glu(call: Call, x: Value, axis: int) -> Value:
    signal, gate = split(x, [x.shape[axis] // 2] * 2, axis)
    return signal * gate.apply("Sigmoid")


@TABLE.add("Softmax")
def _softmax(call: Call, x: Value, axis: Any) -> Value:
    return call.typed(x).apply("Softmax", axis=integer(axis))


@TABLE.add("LogSoftmax", "LogSoftmaxExt")
def _log_softmax(call: Call, x: Value, axis: Any, dtype: Any = None) -> Value:
    if axis is None:
        axis = 0 if x.ndim in (0, 1, 3) else 1
    x, axis = call.typed(x), integer(axis)
    if not call.graph.has_many_short_rows(x.shape) or axis % x.ndim != x.ndim - 1:
        return x.apply("LogSoftmax", axis=axis)
    shifted = x - x.apply("ReduceMax", axes=[x.ndim - 1])
    return shifted - shifted.apply("Exp").apply("ReduceSum", [x.ndim - 1]).apply("Log")
