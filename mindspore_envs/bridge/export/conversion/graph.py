"""An ONNX graph under construction, whose values know their shapes and dtypes."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mindspore_envs.bridge.export.conversion.errors import UnsupportedForm
from mindspore_envs.core.errors import require
from mindspore_envs.core.nests import Array
from mindspore_envs.policy.network import onnx_runtime

_OPSET, _IR_VERSION = 17, 8

# ONNX Runtime has kernels for few dtypes. These operators compute in a wider one, and cast back.
_WIDER = dict.fromkeys(("bool", "int8", "int16", "uint8", "uint16"), "int32") | {"uint32": "int64"}
_NEEDS_WIDE_INTEGERS = {
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Neg", "Abs", "Sign", "Max", "Min", "Clip"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Where", "MatMul", "Pad"),
    *("ArgMax", "ArgMin", "TopK", "CumSum", "Trilu"),
    *("ReduceSum", "ReduceProd", "ReduceMean", "ReduceMax", "ReduceMin"),
}
_BROADCASTING = {"Add", "Sub", "Mul", "Div", "Max", "Min"}
_COMPARING = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
# ONNX Runtime spends some 8 ns on each row when it broadcasts, however short the row is. From this
# many rows of up to this length, a few more nodes that work on whole tensors are quicker.
_MANY_ROWS, _SHORT_ROW = 512, 16
# These have no kernel for float64, and compute in float32.
_NEEDS_FLOAT32 = {
    *("Elu", "Celu", "Selu", "LeakyRelu", "Softplus", "Softsign", "HardSigmoid", "HardSwish"),
    *("Erf", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"),
    *("Conv", "ConvTranspose", "AveragePool", "Resize"),
}


def onnx_package() -> Any:
    return require("onnx", "host")


@dataclasses.dataclass(eq=False)
class Node:
    """One use of an ONNX operator."""

    operator: str
    inputs: list["Value"]
    attributes: dict[str, Any]
    outputs: list["Value"] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(eq=False, repr=False)
class Value:
    """A tensor in a graph: an input, a constant `array`, or an output of a `node`.

    It `is_fixed` if it depends on no input. Arithmetic on it adds nodes, and takes numbers too.
    """

    graph: "Graph"
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    node: Node | None = None
    array: Array | None = None
    is_fixed: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def made_by(self, operator: str) -> Node | None:
        return self.node if self.node and self.node.operator == operator else None

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        """Apply an operator. A number takes this value's dtype, and a list is of int64."""
        return self.graph.apply(operator, [self, *map(self._operand, others)], **attributes)[0]

    def like(self, other: Any) -> "Value":
        """Return a value, an array or a number, in this value's dtype."""
        return self.graph.typed(other, self.dtype)

    def cast(self, dtype: Any) -> "Value":
        if self.dtype == dtype:
            return self
        if self.array is not None:
            return self.graph.typed(self.array, dtype)
        return self.apply("Cast", to=_element_type(dtype))

    def reshape(self, shape: Sequence[int]) -> "Value":
        source = node.inputs[0] if (node := self.made_by("Reshape")) else self
        if source.shape == tuple(shape):
            return source
        if source.array is not None:
            return self.graph.constant(source.array.reshape(shape))
        return source.apply("Reshape", list(shape), **({"allowzero": 1} if 0 in shape else {}))

    def expand(self, shape: Sequence[int]) -> "Value":
        if self.shape == tuple(shape):
            return self
        own = (1,) * (len(shape) - self.ndim) + self.shape
        return self.apply("Expand", [1 if a == b else b for a, b in zip(own, shape, strict=True)])

    def transpose(self, order: Sequence[int]) -> "Value":
        order = [axis % self.ndim for axis in order]
        moved = [axis for axis in order if self.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape([self.shape[axis] for axis in order])
        return self.apply("Transpose", perm=order)

    def where(self, chosen: Any, otherwise: Any) -> "Value":
        """Choose between two operands, with this value as the condition. One must be a Value."""
        model = chosen if isinstance(chosen, Value) else otherwise
        return self.cast(bool).apply("Where", model.like(chosen), model.like(otherwise))

    def known(self) -> Array:
        """Return its numbers, which must not depend on the inputs."""
        if self.array is None:
            if not self.is_fixed:
                raise UnsupportedForm("needs a constant where it is given a computed tensor")
            self.array, self.node = _run(self.graph.model({}, [self])), None
        return self.array

    def __add__(self, other: Any) -> "Value":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.apply("Div", other)

    def __neg__(self) -> "Value":
        return self.apply("Neg")

    def __lt__(self, other: Any) -> "Value":
        return self.apply("Less", other)

    def __gt__(self, other: Any) -> "Value":
        return self.apply("Greater", other)

    def _operand(self, other: Any) -> "Value":
        if isinstance(other, Value):
            return other
        return self.graph.typed(other, np.int64 if isinstance(other, list) else self.dtype)


class Graph:
    """An ONNX graph under construction, which makes the values and nodes.

    Args:
        cpu_tanh: Whether tanh is to be that of MindSpore's CPU.
        any_rows: Whether the nodes must be the same for every number of rows.
    """

    def __init__(self, cpu_tanh: bool, any_rows: bool) -> None:
        self.cpu_tanh, self._any_rows = cpu_tanh, any_rows

    def has_many_short_rows(self, shape: tuple[int, ...]) -> bool:
        """Whether work along the last axis of this shape is better done on whole tensors."""
        is_tall = math.prod(shape[:-1]) >= _MANY_ROWS
        return is_tall and 1 < shape[-1] <= _SHORT_ROW and not self._any_rows

    def input(self, shape: Sequence[int], dtype: Any) -> Value:
        return Value(self, tuple(shape), np.dtype(dtype))

    def constant(self, array: Array) -> Value:
        return Value(self, array.shape, array.dtype, array=array, is_fixed=True)

    def typed(self, operand: Any, dtype: Any) -> Value:
        """Return a value, an array or a number, as a value of this dtype."""
        if isinstance(operand, Value):
            return operand.cast(dtype)
        with np.errstate(all="ignore"):
            return self.constant(np.asarray(operand).astype(dtype))

    def apply(
        self, operator: str, inputs: Sequence[Value], outputs: int = 1, **attributes: Any
    ) -> list[Value]:
        """Add a node, with casts round it if ONNX Runtime has no kernel for its dtype."""
        if operator in _BROADCASTING and len(inputs) == 2:
            inputs = [_as_number(*inputs), _as_number(*inputs[::-1])]
            if shape := _column_shape(inputs):
                flat = [x.reshape(shape[:-1]) if x.ndim else x for x in inputs]
                return [self.apply(operator, flat)[0].reshape(shape)]
        first = int(operator == "Where")
        dtype = inputs[first].dtype
        wider = _WIDER.get(dtype.name) if operator in _NEEDS_WIDE_INTEGERS else None
        if operator in _NEEDS_FLOAT32 and dtype == np.float64:
            wider = "float32"
        if wider:
            operands = [x.cast(wider) if x.dtype == dtype else x for x in inputs[first:]]
            results = self.apply(operator, [*inputs[:first], *operands], outputs, **attributes)
            is_index = operator in ("ArgMax", "ArgMin")
            if not is_index and results[0].dtype == wider:
                results[0] = results[0].cast(dtype)
            return results
        if operator in _BROADCASTING | _COMPARING:
            shape = np.broadcast_shapes(*(x.shape for x in inputs))
            if self.has_many_short_rows(shape):
                inputs = [_spread(x, shape) for x in inputs]
        node, is_fixed = Node(operator, list(inputs), attributes), all(x.is_fixed for x in inputs)
        node.outputs = [Value(self, *form, node, None, is_fixed) for form in _infer(node, outputs)]
        return list(node.outputs)

    def needed_for(self, outputs: Sequence[Value]) -> list[Value]:
        """Return the values that the outputs depend on, each after its inputs, in a fixed order."""
        ordered: dict[Value, None] = {}
        stack = list(reversed(outputs))
        while stack:
            node = stack[-1].node
            if missing := [x for x in (node.inputs if node else ()) if x not in ordered]:
                stack += reversed(missing)
            else:
                ordered[stack.pop()] = None
        return list(ordered)

    def model(self, inputs: dict[Value, str], outputs: Sequence[Value]) -> Any:
        """Return a ModelProto with these named inputs, and only the nodes that the outputs need."""
        onnx, names, ends = onnx_package(), dict(inputs), []
        for at, value in enumerate(outputs):
            end = value if value.node and value not in names else value.apply("Identity")
            names[end] = f"output{at}"
            ends.append(end)
        values = self.needed_for(ends)
        nodes = list(dict.fromkeys(value.node for value in values if value.node))
        for value in [*values, *(output for node in nodes for output in node.outputs)]:
            names.setdefault(value, f"value{len(names)}")
        graph = onnx.helper.make_graph(
            [_node_proto(node, [names[x] for x in node.outputs], names) for node in nodes],
            "network",
            [onnx.helper.make_value_info(names[x], _type_proto(x)) for x in inputs],
            [onnx.helper.make_value_info(names[x], _type_proto(x)) for x in ends],
            [
                onnx.numpy_helper.from_array(x.array, names[x])
                for x in values
                if x.array is not None
            ],
        )
        opsets = [onnx.helper.make_opsetid("", _OPSET)]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def _as_number(vector: Value, rows: Value) -> Value:
    """Turn a vector whose elements are all one value into a scalar.

    ONNX Runtime spends 8 ns a row to repeat a vector.
    """
    if vector.ndim != 1 or rows.ndim < 2 or vector.shape[0] not in (1, rows.shape[-1]):
        return vector
    if vector.array is not None and vector.size and (vector.array == vector.array[0]).all():
        return vector.graph.constant(vector.array[0, ...])
    return vector.reshape(()) if vector.size == 1 else vector


def _column_shape(operands: Sequence[Value]) -> tuple[int, ...] | None:
    """Return the operands' shape if its last axis of length one is best left out, or `None`.

    Such an axis slows ONNX Runtime as a repeated vector does.

    An operator on an input stays as it is, since a caller may look for it.
    """
    shapes = {x.shape for x in operands if x.ndim}
    if len(shapes) != 1 or any(not x.ndim and not x.node and x.array is None for x in operands):
        return None
    (shape,) = shapes
    gains = any(not x.ndim or x.made_by("Reshape") for x in operands)
    return shape if gains and len(shape) > 1 and shape[-1] == 1 else None


def _spread(operand: Value, shape: tuple[int, ...]) -> Value:
    """Repeat a row or a column to fill `shape`. Any other operand stays as it is."""
    if operand.size == shape[-1] and operand.shape[-1] == shape[-1]:
        return operand.expand(shape)
    if operand.shape == (*shape[:-1], 1):
        # Expand is quick only along the first axis.
        columns = operand.reshape((1, operand.size)).expand((shape[-1], operand.size))
        return columns.transpose((1, 0)).reshape(shape)
    return operand


def _element_type(dtype: Any) -> int:
    return onnx_package().helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _type_proto(value: Value) -> Any:
    return onnx_package().helper.make_tensor_type_proto(_element_type(value.dtype), value.shape)


def _node_proto(node: Node, outputs: list[str], names: dict[Value, str]) -> Any:
    """Return a node's protobuf. It is named, or ONNX Runtime 1.20 would fail to fuse several."""
    inputs, make_node = [names[value] for value in node.inputs], onnx_package().helper.make_node
    return make_node(node.operator, inputs, outputs, outputs[0], **node.attributes)


def _infer(node: Node, count: int) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
    """Return each output's shape and dtype by ONNX's own rules, which also check the node."""
    onnx, outputs = onnx_package(), [f"output{at}" for at in range(count)]
    names = {value: f"input{at}" for at, value in enumerate(node.inputs)}
    settings = {
        names[value]: onnx.numpy_helper.from_array(value.array)
        for value in node.inputs[1:]
        if value.array is not None and value.ndim < 2
    }
    # Older releases of ONNX have no rule for LessOrEqual and GreaterOrEqual.
    node = dataclasses.replace(node, operator=node.operator.removesuffix("OrEqual"))
    try:
        types = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.operator, _OPSET),
            _node_proto(node, outputs, names),
            {name: _type_proto(value) for value, name in names.items()},
            settings,
            opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        )
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise UnsupportedForm(f"has arguments that ONNX does not take ({error})") from error
    tensors = [types[name].tensor_type for name in outputs]
    return [
        (
            tuple(length.dim_value for length in tensor.shape.dim),
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type),
        )
        for tensor in tensors
    ]


def _run(model: Any) -> Array:
    runtime = onnx_runtime()
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, {})[0]
