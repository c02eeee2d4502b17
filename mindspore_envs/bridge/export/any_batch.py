"""Making an ONNX file take any number of rows.

MindSpore writes every shape into the file as a constant. So the network is exported for two numbers
of rows, and the constants that differ are computed from the first input's length instead.
"""

import itertools
from typing import Any

import numpy as np

from mindspore_envs.bridge.export.onnx_edits import onnx_package
from mindspore_envs.core.nests import Array

# Unlike any width, with which the compiler could drop a reshape from only one of the two exports.
ROWS = 43, 47


def free_the_rows(graph: Any, other: Any, first_input: str) -> None:
    """`graph` and `other` were exported for `ROWS`. The caller checks that the result is right."""
    onnx, nodes, numbers = onnx_package(), [], itertools.count()
    constants = zip(_take_constants(graph), _take_constants(other), strict=True)

    def constant(value: Array, name: str = "") -> str:
        name = name or f"rows constant {next(numbers)}"
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def apply(operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"rows term {next(numbers)}"
        nodes.append(onnx.helper.make_node(operator, inputs, [output], **attributes))
        return output

    def in_line_with(first: Array, second: Array) -> str:
        slope = (second.astype(np.int64) - first) // (ROWS[1] - ROWS[0])
        return apply("Add", apply("Mul", rows, constant(slope)), constant(first - slope * ROWS[0]))

    rows = apply("Gather", apply("Shape", first_input), constant(np.array(0, np.int64)))
    for (name, first), (_, second) in constants:
        if first.shape != second.shape:  # Such as zeros for every row.
            shapes = np.array([first.shape, second.shape], np.int64)
            one_row = first[tuple(slice(None if same else 1) for same in shapes[0] == shapes[1])]
            apply("Expand", constant(one_row), in_line_with(*shapes), output=name)
        elif first.dtype.kind == "i" and (first != second).any():
            kind = onnx.helper.np_dtype_to_tensor_dtype(first.dtype)
            apply("Cast", in_line_with(first, second), output=name, to=kind)
        else:
            constant(first, name)
    nodes += graph.node
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)


def _take_constants(graph: Any) -> list[tuple[str, Array]]:
    """Remove them from the graph, whether they are initialisers or nodes."""
    found = [(tensor.name, tensor) for tensor in graph.initializer]
    found += [(x.output[0], x.attribute[0].t) for x in graph.node if x.op_type == "Constant"]
    arrays = [(name, onnx_package().numpy_helper.to_array(tensor)) for name, tensor in found]
    others = [node for node in graph.node if node.op_type != "Constant"]
    del graph.initializer[:], graph.node[:]
    graph.node.extend(others)
    return arrays
