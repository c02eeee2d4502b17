"""Changes to the inputs and outputs of a converted graph. None of them changes a number."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from mindspore_envs.bridge.export.conversion import onnx_package
from mindspore_envs.core.nests import Array


def described(name: str, array: Array, any_rows: bool = False) -> Any:
    """Return the description of an input or an output that is like `array`."""
    helper = onnx_package().helper
    shape = ["batch", *array.shape[1:]] if any_rows else array.shape
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def replace(field: Any, values: Sequence[Any]) -> None:
    """Give a list in a graph these items."""
    values = list(values)
    del field[:]
    field.extend(values)


def rename(graph: Any, names: Mapping[str, str]) -> None:
    """Give some tensors new names, all at once."""
    for node in graph.node:
        for ends in (node.input, node.output):
            replace(ends, [names.get(name, name) for name in ends])
    for value in [*graph.input, *graph.output, *graph.value_info, *graph.initializer]:
        value.name = names.get(value.name, value.name)


def expose(graph: Any, tap: str) -> list[str]:
    """Make an output of each tensor that the input `tap` is added to, and give their names."""
    onnx = onnx_package()
    names: list[tuple[str, str]] = []
    (kind,) = [value.type.tensor_type.elem_type for value in graph.input if value.name == tap]
    for node in graph.node:
        if tap in node.input:
            node.op_type = "Identity"
            node.input.remove(tap)
            names.append((node.output[0], f"{tap}.{len(names)}"))
    graph.node.extend(onnx.helper.make_node("Identity", [old], [new]) for old, new in names)
    graph.output.extend(onnx.helper.make_tensor_value_info(new, kind, None) for _, new in names)
    replace(graph.input, [value for value in graph.input if value.name != tap])
    return [new for _, new in names]


def keep_outputs(graph: Any, outputs: Sequence[Any]) -> None:
    """Give it these outputs, and drop the nodes and constants that they do not need."""
    replace(graph.output, outputs)
    needed, nodes = {value.name for value in graph.output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    replace(graph.node, nodes[::-1])
    for field in (graph.initializer, graph.value_info):
        replace(field, [value for value in field if value.name in needed])


def merge_repeats(graph: Any) -> dict[str, str]:
    """Drop each output that repeats an earlier one, and give that one's name for it."""
    sources = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Identity"}
    firsts: dict[str, str] = {}
    aliases = {}
    for value in graph.output:
        source = value.name
        while source in sources:
            source = sources[source]
        if (first := firsts.setdefault(source, value.name)) != value.name:
            aliases[value.name] = first
    keep_outputs(graph, [value for value in graph.output if value.name not in aliases])
    return aliases


def leave_to_loading(graph: Any, names: Collection[str]) -> list[str]:
    """Make constants of the inputs among `names` that it uses. Their values come at loading."""
    used = {name for node in graph.node for name in node.input}.intersection(names)
    found = [value for value in graph.input if value.name in used]
    for value in found:
        form = value.type.tensor_type
        tensor = graph.initializer.add(name=value.name, data_type=form.elem_type)
        tensor.dims.extend(length.dim_value for length in form.shape.dim)
        tensor.data_location = onnx_package().TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="given at loading")
    constants = [value.name for value in found]
    replace(graph.input, [value for value in graph.input if value.name not in used])
    return constants
