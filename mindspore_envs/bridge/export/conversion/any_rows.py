"""Making an ONNX graph take any number of rows.

MindSpore's compiler makes a constant of every shape. So the network is converted for two numbers of
rows, and the constants that differ are computed from the first input's length instead.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mindspore_envs.bridge.export.conversion.errors import NotConvertible
from mindspore_envs.bridge.export.conversion.graph import onnx_package
from mindspore_envs.core.nests import Array

_DEPENDS_ON_ROWS = (
    "what it computes depends on the number of rows, so no file can take any number. Treat each "
    "row alone, with no loop over them and no arithmetic on their number."
)


def telling_rows(inputs: Sequence[Array]) -> tuple[int, int]:
    """Return two numbers of rows that are unlike any width of the inputs.

    With a number that equals a width, a reshape could drop out of only one of the two graphs.
    """
    widths = {length for array in inputs for length in array.shape[1:]}
    primes = (n for n in itertools.count(43) if all(n % factor for factor in range(2, n)))
    unlike = (prime for prime in primes if prime not in widths)
    return next(unlike), next(unlike)


def free_the_rows(graph: Any, other: Any, rows: tuple[int, int], num_inputs: int) -> None:
    """Change `graph`. It was converted for the first of `rows`, and `other` for the second."""
    if list(graph.node) != list(other.node) or graph.input[num_inputs:] != other.input[num_inputs:]:
        raise NotConvertible(_DEPENDS_ON_ROWS)
    to_array = onnx_package().numpy_helper.to_array
    constants = [
        (first.name, to_array(first), to_array(second))
        for first, second in zip(graph.initializer, other.initializer, strict=True)
    ]
    new_shapes = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
    del graph.initializer[:]
    prelude = _Prelude(graph, rows)
    for name, first, second in constants:
        if first.shape != second.shape:
            prelude.add_for_each_row(name, first, second)
        elif first.tobytes() == second.tobytes():
            prelude.constant(first, name)
        elif name in new_shapes and (first != second).sum() == 1 and first.all():
            prelude.constant(np.where(first == second, first, -1), name)
        else:
            prelude.in_line_with(first, second, name)
    nodes = [*prelude.nodes, *graph.node]
    del graph.node[:]
    graph.node.extend(nodes)
    ends = [*graph.input[:num_inputs], *graph.output], [*other.input[:num_inputs], *other.output]
    for pair in zip(*ends, strict=True):
        for lengths in zip(*(end.type.tensor_type.shape.dim for end in pair), strict=True):
            if (numbers := tuple(length.dim_value for length in lengths)) == rows:
                lengths[0].dim_param = "batch"
            elif numbers[0] != numbers[1]:
                lengths[0].Clear()


class _Prelude:
    """The nodes that compute what were constants, which go before the graph's own."""

    def __init__(self, graph: Any, rows: tuple[int, int]) -> None:
        self._graph, self._rows, self._numbers = graph, rows, itertools.count()
        self._length = ""
        self.nodes: list[Any] = []

    def constant(self, array: Any, name: str = "") -> str:
        name = name or f"rows{next(self._numbers)}"
        self._graph.initializer.append(
            onnx_package().numpy_helper.from_array(np.array(array), name)
        )
        return name

    def in_line_with(self, first: Array, second: Array, name: str = "") -> str:
        """Add nodes that give integers which are linear in the number of rows.

        They equal `first` and `second` at the two numbers of rows that were traced.
        """
        rise = second.astype(np.int64) - first.astype(np.int64)
        slope, rest = np.divmod(rise, self._rows[1] - self._rows[0])
        if first.dtype.kind != "i" or rest.any():
            raise NotConvertible(_DEPENDS_ON_ROWS)
        if not self._length:
            shape = self._apply("Shape", self._graph.input[0].name)
            self._length = self._apply("Gather", shape, self.constant(np.int64(0)))
        scaled = self._apply("Mul", self._length, self.constant(slope))
        line = self._apply("Add", scaled, self.constant(first - slope * self._rows[0]))
        return self._cast(line, first.dtype, name)

    def add_for_each_row(self, name: str, first: Array, second: Array) -> None:
        """Add nodes for a constant that grows with the rows, by repeating or by counting them."""
        shapes = np.array([first.shape, second.shape], np.int64)
        grows = shapes[0] != shapes[1]
        one = first[tuple(slice(1 if each else None) for each in grows)]
        shape = self.in_line_with(*shapes)
        if all(np.broadcast_to(one, x.shape).tobytes() == x.tobytes() for x in (first, second)):
            self._apply("Expand", self.constant(one), shape, output=name)
            return
        axis = int(grows.argmax())
        step = np.diff(first, axis=axis).take([0], axis)
        lines = [one + step * np.indices(x.shape)[axis] for x in (first, second)]
        if grows.sum() > 1 or not all(map(np.array_equal, lines, (first, second))):
            raise NotConvertible(_DEPENDS_ON_ROWS)
        ones = self._apply("Expand", self.constant(np.int64(1)), shape)
        counts = self._apply("CumSum", ones, self.constant(np.int64(axis)), exclusive=1)
        scaled = self._apply("Mul", self._cast(counts, first.dtype), self.constant(step))
        self._apply("Add", scaled, self.constant(one), output=name)

    def _cast(self, source: str, dtype: np.dtype[Any], name: str = "") -> str:
        kind = onnx_package().helper.np_dtype_to_tensor_dtype(dtype)
        return self._apply("Cast", source, output=name, to=kind)

    def _apply(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"rows{next(self._numbers)}"
        self.nodes.append(
            onnx_package().helper.make_node(operator, inputs, [output], output, **attributes)
        )
        return output
