"""The operators that run a recurrent layer over a sequence. They are unrolled step by step."""

import math
from typing import Any

import numpy as np

from mindspore_envs.bridge.export.conversion.graph import Value
from mindspore_envs.bridge.export.conversion.operators.call import (
    Call,
    Table,
    joined,
    require,
    split,
)

TABLE = Table()


def _steps(x: Value) -> list[Value]:
    return [step.reshape(x.shape[1:]) for step in split(x, [1] * x.shape[0], 0)]


def _sequence(steps: list[Value]) -> Value:
    return joined(steps, 0).reshape((len(steps), *steps[0].shape))


def _unpacked(call: Call, weights: Value, gates: int) -> list[Value]:
    """Split flat weights into the input's matrix, the state's, and up to two biases."""
    attributes = call.attributes
    is_plain = attributes["num_layers"] == 1 and not attributes["bidirectional"]
    require(is_plain and not attributes.get("proj_size"), "several layers. Use nn.LSTM or nn.GRU")
    width = gates * attributes["hidden_size"]
    shapes: list[Any] = [(width, attributes["input_size"]), (width, attributes["hidden_size"])]
    shapes += [(width,)] * ((weights.size - sum(map(math.prod, shapes))) // width)
    sizes, node = list(map(math.prod, shapes)), weights.made_by("Concat")
    if node and [part.size for part in node.inputs] == sizes:
        parts = node.inputs
    else:
        parts = split(weights.reshape([weights.size]), sizes, 0)
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _lstm_step(gates: list[Value], cell: Value) -> tuple[Value, Value]:
    """Return an LSTM's next hidden state and cell.

    The gates are those of input, forgetting, the candidate and output, before activation.
    """
    admitted, kept, shown = (gates[at].apply("Sigmoid") for at in (0, 1, 3))
    cell = kept * cell + admitted * gates[2].apply("Tanh")
    return shown * cell.apply("Tanh"), cell


def _gru_step(of_input: list[Value], of_state: list[Value], hidden: Value) -> Value:
    """Return a GRU's next hidden state.

    Each list has what is added to the reset gate, the update gate and the candidate.
    """
    reset, update = ((of_input[at] + of_state[at]).apply("Sigmoid") for at in (0, 1))
    candidate = (of_input[2] + reset * of_state[2]).apply("Tanh")
    return candidate + update * (hidden - candidate)


def _gates(sums: Value, count: int) -> list[Value]:
    return split(sums, [sums.shape[1] // count] * count, 1)


@TABLE.add("LSTM")
def _lstm(call: Call, x: Value, hidden: Value, cell: Value, weights: Value) -> list[Value]:
    for_input, for_state, *biases = _unpacked(call, weights, 4)
    bias = [biases[0] + biases[1]] if len(biases) == 2 else biases
    hidden, cell, outputs = hidden.reshape(hidden.shape[1:]), cell.reshape(cell.shape[1:]), []
    for step in _steps(x):
        of_input = step.apply("Gemm", for_input, *bias, transB=1)
        sums = hidden.apply("Gemm", for_state, of_input, transB=1)
        hidden, cell = _lstm_step(_gates(sums, 4), cell)
        outputs.append(hidden)
    return [_sequence(outputs), _sequence([hidden]), _sequence([cell])]


@TABLE.add("CudnnGRU")
def _gru(call: Call, x: Value, hidden: Value, weights: Value) -> list[Value]:
    for_input, for_state, *biases = _unpacked(call, weights, 3)
    hidden, outputs = hidden.reshape(hidden.shape[1:]), []
    for step in _steps(x):
        of_input = step.apply("Gemm", for_input, *biases[:1], transB=1)
        of_state = hidden.apply("Gemm", for_state, *biases[1:], transB=1)
        hidden = _gru_step(_gates(of_input, 3), _gates(of_state, 3), hidden)
        outputs.append(hidden)
    return [_sequence(outputs), _sequence([hidden])]


def _require_defaults(call: Call, lengths: Value | None, **settings: Any) -> None:
    """Refuse all but the settings with which nn.LSTM and nn.GRU use Ascend's operators."""
    settings |= {"direction": "UNIDIRECTIONAL", "cell_depth": 1, "keep_prob": 1, "cell_clip": -1}
    settings |= {"num_proj": 0, "time_major": True, "activation": "tanh"}
    for name, usual in settings.items():
        require(call.attributes[name] == usual, f"another {name} than {usual}")
    require(lengths is None, "seq_length")


@TABLE.add("DynamicRNN")
def _lstm_on_ascend(
    call: Call, x: Value, weights: Value, bias: Value, lengths: Value | None, *state: Value
) -> list[Value]:
    _require_defaults(call, lengths, cell_type="LSTM", use_peephole=False, forget_bias=0)
    x, weights, bias = (each.cast(np.float32) for each in (x, weights, bias))
    hidden, cell = (x.like(each).reshape(each.shape[1:]) for each in state)
    outputs, cells = [], []
    for step in _steps(x):
        gates = _gates(joined([step, hidden], 1).apply("Gemm", weights, bias), 4)
        hidden, cell = _lstm_step([gates[at] for at in (0, 2, 1, 3)], cell)
        outputs.append(hidden)
        cells.append(cell)
    return [_sequence(outputs), _sequence(outputs), _sequence(cells)]


@TABLE.add("DynamicGRUV2")
def _gru_on_ascend(call: Call, x: Value, *operands: Any) -> list[Value]:
    *weights, lengths, hidden = operands
    _require_defaults(call, lengths, gate_order="rzh", reset_after=True)
    require(None not in weights, "no bias")
    x = x.cast(np.float32)
    for_input, for_state, input_bias, state_bias = map(x.like, weights)
    hidden, outputs = x.like(hidden), []
    for step in _steps(x):
        of_input = step.apply("Gemm", for_input, input_bias)
        of_state = hidden.apply("Gemm", for_state, state_bias)
        hidden = _gru_step(_gates(of_input, 3), _gates(of_state, 3), hidden)
        outputs.append(hidden)
    return [_sequence(outputs), _sequence(outputs)]
