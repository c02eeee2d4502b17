"""A network of tensors as an ONNX model, or as a MindIR file."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from mindspore import Parameter, nn

from mindspore_envs.bridge.export.conversion.any_rows import free_the_rows, telling_rows
from mindspore_envs.bridge.export.conversion.compiling import compiled
from mindspore_envs.bridge.export.conversion.graph import Graph, onnx_package
from mindspore_envs.bridge.export.conversion.refusals import refuse_python
from mindspore_envs.bridge.export.conversion.translation import Translation
from mindspore_envs.core.nests import Array
from mindspore_envs.policy.network import input_name, weight_name


class Converted(NamedTuple):
    """An `onnx.ModelProto`, and the Parameters that it takes as inputs after the network's own."""

    model: Any
    weights: list[Parameter]


def to_onnx(
    flat: nn.Cell, inputs: Sequence[Array], *, any_rows: bool = False, cpu_tanh: bool = False
) -> Converted:
    """Convert a network as it is outside training mode, and leave it as it was.

    Args:
        flat: A Cell that takes tensors and returns a tuple of them.
        inputs: Arrays with the shapes and dtypes of those tensors.
        any_rows: Whether the first axis of inputs and outputs may have any length. That is
            inferred from two lengths, so the caller should compare the result at a third.
        cpu_tanh: Whether to imitate the inexact tanh that MindSpore has on a CPU.

    Returns:
        A model whose inputs are `input_name(i)` for each input and `weight_name(j)` for each
        Parameter that it reads, and whose outputs are `output0` and so on.

    Raises:
        NotConvertible: The network does not compile, has a side effect, or uses an operator that
            has no translation.
    """
    onnx_package()  # A missing package is not the network's fault.
    graph = Graph(cpu_tanh, any_rows)
    if not any_rows:
        return _converted(flat, inputs, graph)
    rows = telling_rows(inputs)
    first, second = (
        _converted(flat, [np.zeros((count, *x.shape[1:]), x.dtype) for x in inputs], graph)
        for count in rows
    )
    free_the_rows(first.model.graph, second.model.graph, rows, len(inputs))
    return first


def to_mindir(flat: nn.Cell, inputs: Sequence[Array]) -> bytes:
    """Return a MindIR file of the network outside training mode, with its present weights.

    Raises:
        NotConvertible: The network does not compile, or calls Python.
    """
    model, parameters = compiled(flat, inputs)
    for primitive in model.primitives:
        refuse_python(primitive.op_type)
    for tensor in model.graph.parameter:
        tensor.raw_data = parameters[tensor.name].asnumpy().tobytes()
    return model.SerializeToString()


def _converted(flat: nn.Cell, inputs: Sequence[Array], graph: Graph) -> Converted:
    arguments = [graph.input(array.shape, array.dtype) for array in inputs]
    translation = Translation(compiled(flat, inputs), graph)
    outputs = translation.outputs(arguments)
    weights = [value for value in graph.needed_for(outputs) if value in translation.parameters]
    names = {value: input_name(at) for at, value in enumerate(arguments)}
    names |= {value: weight_name(at) for at, value in enumerate(weights)}
    model = graph.model(names, outputs)
    return Converted(model, [translation.parameters[value] for value in weights])
