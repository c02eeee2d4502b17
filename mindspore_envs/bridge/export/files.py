"""Files that hold a network with its present weights, and run without this library."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter

from mindspore_envs.bridge.export.any_batch import ROWS, free_the_rows
from mindspore_envs.bridge.export.check import (
    Examples,
    agree,
    blaming_the_export,
    tolerance_across_kernels,
)
from mindspore_envs.bridge.export.flat import FlatNetwork, export, export_mindir
from mindspore_envs.bridge.export.onnx_edits import edited, onnx_package
from mindspore_envs.core.nests import Array
from mindspore_envs.policy.network import input_name, onnx_runtime, weight_name

# The first version of the operators in which Min and Max take integers, and its format.
_OPSET, _IR_VERSION = 12, 7
_CHECKED_ROWS = 1, 31
# Rounding may tip a near tie between two actions, and must not cost a run its save.
_LEAST_AGREEMENT = 0.75
_PYTHON_OPERATORS = {"PyFunc", "PyExecute", "PyInterpret"}


def mindir_file(flat: FlatNetwork, inputs: Sequence[Array]) -> bytes:
    with blaming_the_export("MindIR", _refusal):
        file = export_mindir(flat, inputs, list(flat.get_parameters()))
    model = ms.train.mind_ir_pb2.ModelProto.FromString(file)
    if _PYTHON_OPERATORS & {primitive.op_type for primitive in model.primitives}:
        raise _refusal("it calls Python, which a file cannot hold. Use only MindSpore's operators.")
    return file


def onnx_file(
    flat: FlatNetwork, examples: Examples, input_names: list[str], output_names: list[str]
) -> bytes:
    """It takes any number of rows, and has been compared with the network."""
    onnx, weights = onnx_package(), list(flat.get_parameters())
    onnx_runtime()  # A missing package is not the network's fault.
    trials = [(inputs, flat.on_arrays(inputs)) for inputs in map(examples, _CHECKED_ROWS)]
    with blaming_the_export("ONNX", _onnx_refusal):
        is_on_cpu = ms.get_context("device_target") == "CPU"
        model, other = (
            onnx.load_from_string(edited(export(flat, examples(rows), weights), is_on_cpu, [])[0])
            for rows in ROWS
        )
        model.opset_import[0].version, model.ir_version = _OPSET, _IR_VERSION
        free_the_rows(model.graph, other.graph, input_names[0])
        _add_weights(model.graph, weights)
        _drop_unused_constants(model.graph)
        inputs, outputs = trials[0]
        _name_ends(model.graph, _described(input_names, inputs), _described(output_names, outputs))
        file = model.SerializeToString()
        agreement = _agreement(file, input_names, trials)
    if agreement < _LEAST_AGREEMENT:
        raise _onnx_refusal("its ONNX export gives other numbers than the network.")
    return file


def replace_file(path: Path, contents: bytes) -> None:
    """A reader, or a crash, finds either the old file or the new one."""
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


def _add_weights(graph: Any, weights: Sequence[Parameter]) -> None:
    graph.initializer.extend(
        onnx_package().numpy_helper.from_array(weight.asnumpy(), weight_name(at))
        for at, weight in enumerate(weights)
    )


def _drop_unused_constants(graph: Any) -> None:
    """ONNX Runtime would warn of each whenever the file is loaded."""
    used = {name for node in graph.node for name in node.input} | {x.name for x in graph.output}
    for at in reversed(range(len(graph.initializer))):
        if graph.initializer[at].name not in used:
            del graph.initializer[at]


def _described(names: list[str], arrays: list[Array]) -> list[Any]:
    helper = onnx_package().helper
    return [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), ["batch", *array.shape[1:]]
        )
        for name, array in zip(names, arrays, strict=True)
    ]


def _name_ends(graph: Any, inputs: list[Any], outputs: list[Any]) -> None:
    """By nodes of their own, since an output may be an input, or another output."""
    node = onnx_package().helper.make_node
    nodes = [node("Identity", [value.name], [input_name(at)]) for at, value in enumerate(inputs)]
    nodes += graph.node
    nodes += [
        node("Identity", [old.name], [new.name])
        for old, new in zip(graph.output, outputs, strict=True)
    ]
    for field, values in ((graph.node, nodes), (graph.input, inputs), (graph.output, outputs)):
        del field[:]
        field.extend(values)


def _agreement(
    file: bytes, names: list[str], trials: list[tuple[list[Array], list[Array]]]
) -> float:
    """The share of rows for which the file gives the expected outputs."""
    runtime = onnx_runtime()
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = runtime.InferenceSession(file, options, ["CPUExecutionProvider"])
    rows = []
    for inputs, expected in trials:
        got = session.run(None, dict(zip(names, inputs, strict=True)))
        if [array.shape for array in got] != [array.shape for array in expected]:
            return 0
        for row in range(len(inputs[0])):
            wanted, given = ([array[row, ...] for array in arrays] for arrays in (expected, got))
            rows.append(agree(wanted, given, tolerance_across_kernels()))
    return float(np.mean(rows))
