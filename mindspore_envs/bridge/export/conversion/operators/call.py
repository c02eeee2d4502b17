"""What a translation is given, and the table that holds translations."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mindspore_envs.bridge.export.conversion.errors import UnsupportedForm
from mindspore_envs.bridge.export.conversion.graph import Graph, Value

Translate = TypeVar("Translate", bound=Callable[..., Any])


class Call(NamedTuple):
    """One use of an operator. `result` is a TensorType, a tuple of them, or None for a number."""

    graph: Graph
    attributes: dict[str, Any]
    result: Any

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the first result."""
        shape = self._first.shape
        require(min(shape, default=0) >= 0, "a shape that is not known in advance")
        return shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the first result."""
        return self._first.dtype

    def typed(self, operand: Any) -> Value:
        """Return a value or a number in the result's dtype."""
        return self.graph.typed(operand, self.dtype)

    @property
    def _first(self) -> Any:
        require(self.result is not None, "a result that is not a tensor")
        return self.result[0] if type(self.result) is tuple else self.result


class Table(dict[str, Callable[..., Any]]):
    """Translations by the names of MindSpore's operators."""

    def add(self, *names: str) -> Callable[[Translate], Translate]:
        def register(translate: Translate) -> Translate:
            self.update(dict.fromkeys(names, translate))
            return translate

        return register


def require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise UnsupportedForm(f"is not translated with {otherwise}")


def integers(setting: Any) -> list[int]:
    """Return a number, a tuple or a constant tensor as a list. None gives an empty one."""
    if isinstance(setting, Value):
        return [int(number) for number in setting.known().ravel()]
    if isinstance(setting, tuple):
        return [number for each in setting for number in integers(each)]
    return [] if setting is None else [int(setting)]


def integer(setting: Any) -> int:
    (number,) = integers(setting)
    return number


def as_indices(value: Value) -> Value:
    """Return a value in a dtype that ONNX takes for indices."""
    return value if value.dtype in (np.int32, np.int64) else value.cast(np.int64)


def sliced(x: Value, parts: dict[int, slice]) -> Value:
    """Take a Python slice along each of these axes."""
    starts, ends, axes, steps = [], [], [], []
    for axis, part in parts.items():
        taken = range(x.shape[axis])[part] or range(0)
        if taken != range(x.shape[axis]):
            starts.append(taken.start)
            ends.append(taken.stop if taken.stop >= 0 else np.iinfo(np.int64).min)
            axes.append(axis)
            steps.append(taken.step)
    return x.apply("Slice", starts, ends, axes, steps) if axes else x


def joined(parts: list[Value], axis: int) -> Value:
    return parts[0].apply("Concat", *parts[1:], axis=axis) if len(parts) > 1 else parts[0]


def split(x: Value, lengths: list[int], axis: int) -> list[Value]:
    if len(lengths) == 1:
        return [x]
    return x.graph.apply("Split", [x, x.graph.typed(lengths, np.int64)], len(lengths), axis=axis)


def per_channel(values: Value, x: Value) -> Value:
    """Reshape values to broadcast along the second axis of `x`."""
    return x.like(values).reshape((values.size, *[1] * (x.ndim - 2)))
