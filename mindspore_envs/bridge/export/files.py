"""Files that hold a network with its present weights, and run without this library."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mindspore import Parameter, nn

from mindspore_envs.bridge.export import graph_edits
from mindspore_envs.bridge.export.check import CheckedExport
from mindspore_envs.bridge.export.comparing import is_on_cpu
from mindspore_envs.bridge.export.conversion import NotConvertible, onnx_package, to_mindir
from mindspore_envs.bridge.export.flat import arrays_in, flattened
from mindspore_envs.bridge.export.tracing import Trace
from mindspore_envs.bridge.export.trials import values_of
from mindspore_envs.core.nests import Nest
from mindspore_envs.policy.network import input_name, output_name, weight_name


def mindir_file(network: nn.Cell, arguments: tuple[Nest, ...]) -> bytes:
    """Return a MindIR file that takes the arrays of nests like `arguments`."""
    try:
        with flattened(network, arguments).for_compiling() as flat:
            return to_mindir(flat, arrays_in(arguments))
    except NotConvertible as error:
        raise _refusal(str(error)) from error


def onnx_file(
    trace: Trace, weights: Sequence[Parameter], input_names: list[str], output_names: list[str]
) -> bytes:
    """Return an ONNX file that takes any number of rows, and has been compared with the network."""
    model = CheckedExport(
        trace, weights, "the network", _onnx_refusal, cpu_tanh=is_on_cpu(), any_rows=True
    ).model
    graph, onnx = model.graph, onnx_package()
    values = {weight_name(at): value for at, value in enumerate(values_of(weights))}
    graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in values.items())
    graph_edits.replace(graph.input, graph.input[: len(input_names)])
    graph_edits.keep_outputs(graph, graph.output[: len(output_names)])
    _make_unused_inputs_optional(graph)
    names = {input_name(at): name for at, name in enumerate(input_names)}
    graph_edits.rename(graph, names | {output_name(at): x for at, x in enumerate(output_names)})
    return model.SerializeToString()


def _make_unused_inputs_optional(graph: Any) -> None:
    """Make optional each input of which the graph reads at most the shape.

    The number of rows, which is all that `Shape` asks an input for, can come from any other.
    """
    read = {name for node in graph.node if node.op_type != "Shape" for name in node.input}
    needed = next((value for value in graph.input if value.name in read), graph.input[0]).name
    unused = [value for value in graph.input if value.name not in read | {needed}]
    for value in unused:
        value.type.CopyFrom(onnx_package().helper.make_optional_type_proto(value.type))
        for node in graph.node:
            if value.name in node.input:
                node.input[0] = needed


def replace_file(path: Path, contents: bytes) -> None:
    """Write a file so that a reader, or a crash, finds either the old one or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with Path(folder, path.name).open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)


def _refusal(cause: str) -> ValueError:
    return ValueError(f"This policy cannot be exported: {cause}")


def _onnx_refusal(cause: str) -> ValueError:
    return _refusal(f"{cause} A .mindir file takes all of MindSpore's operators.")
