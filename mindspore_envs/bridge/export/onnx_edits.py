"""Changes to an exported network, which keep its meaning as MindSpore has it."""

import functools
import itertools
from typing import Any

import numpy as np

from mindspore_envs.core.errors import require

# MindSpore's tanh on a CPU is the Pade approximant of order 7 over 6, and 1 beyond 5. In partial
# fractions that is x * (slope + the sum of residue / (x**2 + pole)). Ours is clipped to [-1, 1],
# which the approximant passes by up to 1e-5 just short of 5.
_SLOPE = 1 / 28
_RESIDUES = 2.00000005, 2.04546904, 5.43667377
_POLES = 2.46740111, 22.29340591, 87.73919298
# The first version of the format in which a constant need not be an input too.
_IR_VERSION = 4


def onnx_package() -> Any:
    return require("onnx", "host")


def edited(file: bytes, mindspores_tanh: bool, constants: list[str]) -> tuple[bytes, list[str]]:
    """The new file, and those of `constants` that it has. Their values are given at loading."""
    model = onnx_package().load_from_string(file)
    model.ir_version = max(model.ir_version, _IR_VERSION)
    for node in model.graph.node:
        if node.op_type == "Round":
            del node.input[1:]  # MindSpore passes on its `decimals`, which ONNX does not have.
    if mindspores_tanh:
        _replace_tanh(model.graph, onnx_package().shape_inference.infer_shapes(model).graph)
    found = _make_constant(model.graph, constants)
    return model.SerializeToString(), found


def _replace_tanh(graph: Any, typed: Any) -> None:
    """The two differ by up to 1e-4 near 5, which would show in a recorded `log_prob`."""
    onnx, nodes, numbers = onnx_package(), [], itertools.count()
    values = [*typed.input, *typed.value_info, *typed.output]
    kinds = {value.name: value.type.tensor_type.elem_type for value in values}

    @functools.cache
    def constant(value: float) -> str:
        name = f"tanh constant {value}"
        graph.initializer.append(onnx.numpy_helper.from_array(np.float32(value), name))
        return name

    def apply(operator: str, *inputs: str, output: str = "") -> str:
        output = output or f"tanh term {next(numbers)}"
        nodes.append(onnx.helper.make_node(operator, inputs, [output]))
        return output

    for node in list(graph.node):
        if node.op_type != "Tanh" or kinds.get(node.input[0]) != onnx.TensorProto.FLOAT:
            nodes.append(node)
            continue
        x = node.input[0]
        square, factor = apply("Mul", x, x), constant(_SLOPE)
        for residue, pole in zip(_RESIDUES, _POLES, strict=True):
            fraction = apply("Div", constant(residue), apply("Add", square, constant(pole)))
            factor = apply("Add", fraction, factor)
        apply("Clip", apply("Mul", x, factor), constant(-1), constant(1), output=node.output[0])
    del graph.node[:]
    graph.node.extend(nodes)


def _make_constant(graph: Any, names: list[str]) -> list[str]:
    onnx, returned = onnx_package(), {value.name for value in graph.output}
    found = [value for value in graph.input if value.name in set(names) - returned]
    for value in found:
        form = value.type.tensor_type
        tensor = graph.initializer.add(name=value.name, data_type=form.elem_type)
        tensor.dims.extend(length.dim_value for length in form.shape.dim)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="given at loading")
    kept = [value for value in graph.input if value not in found]
    found_names = [value.name for value in found]
    del graph.input[:]
    graph.input.extend(kept)
    return found_names
