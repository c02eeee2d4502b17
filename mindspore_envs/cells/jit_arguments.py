"""The arguments of `jit`, split into a graph's data and its constants."""

import dataclasses
import enum
import functools
import inspect
import itertools
import operator
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from mindspore_envs.bridge.outline import (
    ANY_CONSTANT,
    ANY_TENSOR,
    Node,
    dict_node,
    folded,
    tuple_node,
)
from mindspore_envs.bridge.written import Writer
from mindspore_envs.core.nests import Nest

_PLAIN = frozenset({types.NoneType, types.EllipsisType, bool, int, str, bytes})
_DATA = (np.ndarray, np.number, np.bool_, float)
_HELD = (nn.Cell, Parameter, ops.Primitive, enum.Enum, type, types.FunctionType, types.ModuleType)
_DEEPEST = 16
_IS_IMMUTABLE_TYPE = 1 << 8  # Python's flag, which no class statement sets.
_layout_of = operator.attrgetter("shape", "dtype")


class Arguments:
    """One call's arguments. Calls that differ only in the tensors' values can share a graph.

    Attributes:
        tensors: The data.
        form: The outline of the positional arguments, and then that of the keyword arguments.
        layouts: The shape and the dtype of each tensor.
        parameters: The Parameters among the data. MindSpore compiles a graph for each.
        constants: The other leaves.
        values: What each constant is compared by.
    """

    __slots__ = ("constants", "form", "layouts", "parameters", "tensors", "values")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], has_self: bool) -> None:
        self.tensors: list[Tensor] = []
        self.form: list[Node] = []
        self.parameters: list[Hashable] = []
        self.constants: list[Any] = []
        self.values: list[Hashable] = []
        has_self = has_self and bool(args)
        if has_self:
            self._add_constant(args[0], _Same(args[0]))
        self._add_each(args[has_self:])
        self.form.append(tuple_node(args))
        self._add_dict(kwargs)
        self.layouts = tuple(map(_layout_of, self.tensors))

    def _add_each(self, parts: Iterable[Nest]) -> None:
        for part in parts:
            if type(part) is Tensor:  # Most are, and a call for each would slow every step.
                self.tensors.append(part)
                self.form.append(ANY_TENSOR)
            else:
                self._add(part)

    def _add(self, nest: Nest) -> None:
        if isinstance(nest, Tensor):
            self.tensors.append(nest)
            self.form.append(ANY_TENSOR)
            if isinstance(nest, Parameter):
                self.parameters.append(_Same(nest))
        elif isinstance(nest, _DATA):
            is_python_float = isinstance(nest, float) and not isinstance(nest, np.generic)
            array = np.array(nest, np.float32 if is_python_float else None, order="C")
            self.tensors.append(Tensor.from_numpy(array))
            self.form.append(ANY_TENSOR)
        elif isinstance(nest, dict):
            self._add_dict(nest)
        elif isinstance(nest, tuple | list):
            if hasattr(nest, "_fields"):
                raise TypeError(
                    f"A graph cannot hold the named tuple {type(nest).__name__}. Pass a dict, such "
                    "as its `_asdict()`."
                )
            self._add_each(nest)
            self.form.append(tuple_node(nest))
        else:
            self._add_constant(nest, value_of(nest))

    def _add_dict(self, nest: dict[Any, Nest]) -> None:
        self._add_each(nest.values())
        self.form.append(dict_node(nest))

    def _add_constant(self, constant: Any, value: Hashable) -> None:
        self.form.append(ANY_CONSTANT)
        self.constants.append(constant)
        self.values.append(value)

    def rebuilt(self) -> list[Nest]:
        """Return the positional and the keyword arguments, as the function gets them."""
        return folded(self.form, self.tensors, self.constants)

    def as_function_of_tensors(
        self, function: Callable[..., Any], finish: Callable[[Any], Any]
    ) -> Callable[..., Any]:
        """Return a function of flat tensors that calls `finish(function(...))` on the nests."""
        writer, tensors = Writer(), [f"tensor_{at}" for at in range(len(self.tensors))]
        constants = [writer.name_for(constant) for constant in self.constants]
        args, kwargs = folded(self.form, tensors, constants, writer.tuple_of, writer.dict_of)
        call = f"{writer.name_for(function)}(*{args}, **{kwargs})"
        return writer.function("jitted", tensors, f"{writer.name_for(finish)}({call})")


class _Same:
    """A reference that equals only those to the same object, which it keeps alive."""

    __slots__ = ("held",)

    def __init__(self, held: Any) -> None:
        self.held = held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.held is other.held

    def __hash__(self) -> int:
        return object.__hash__(self.held)


class _NoValueError(Exception):
    """The error for a constant that cannot be compared. Its message says what it holds."""


def value_of(constant: Any) -> Hashable:
    """Return a record of a constant as it is now, which equals that of any that acts alike.

    Raises:
        TypeError: The constant holds data, or something that cannot be compared.
    """
    try:
        return _value(constant, _DEEPEST)
    except _NoValueError as error:
        raise TypeError(
            f"jit cannot take this {type(constant).__name__} as an argument, because it {error}. "
            "Pass tensors and arrays in a dict, such as `vars(batch)`. If the graph may keep the "
            "object as it is at the first call, give its class the decorator `ms.jit_class`, or "
            "let the function find it in an outer variable."
        ) from None


def _value(constant: Any, depth: int) -> Hashable:
    kind: Any = type(constant)
    if kind in _PLAIN:
        return kind, constant
    if isinstance(constant, _HELD) or hasattr(kind, "__ms_class__") or kind is object:
        return _Same(constant)
    if isinstance(constant, float | complex | np.generic):
        return kind, repr(constant)  # NaN differs from itself, and 0.0 equals -0.0.
    if isinstance(constant, types.MethodType):
        return _Same(constant.__func__), _Same(constant.__self__)
    if isinstance(constant, Tensor | np.ndarray):
        raise _NoValueError("holds a tensor or an array, which a graph would never read again")
    if not depth:
        raise _NoValueError(f"holds itself, or is nested more than {_DEEPEST} deep")
    parts = _parts(constant)
    if parts is not None:
        return kind, *[_value(part, depth - 1) for part in parts]
    if kind.__hash__ is None or (kind.__eq__ is object.__eq__ and not callable(constant)):
        raise _NoValueError(f"is or holds a {kind.__name__}, whose state cannot be compared")
    return kind, constant


def _parts(constant: Any) -> Any:
    """Return all that an object consists of, or `None` if only its own `==` can tell."""
    if isinstance(constant, tuple | list | set):
        return constant
    if isinstance(constant, dict):
        return itertools.chain(*constant.items())
    if isinstance(constant, slice):
        return constant.start, constant.stop, constant.step
    if isinstance(constant, functools.partial):
        return constant.func, constant.args, constant.keywords
    kind: Any = type(constant)
    is_value = kind.__hash__ is not None and kind.__eq__ is not object.__eq__
    if (is_value and not dataclasses.is_dataclass(kind)) or not _shows_its_state(kind):
        return None
    fields = dict(getattr(constant, "__dict__", ()))
    for base in kind.__mro__:
        for name, slot in vars(base).items():
            is_slot = isinstance(slot, types.MemberDescriptorType) and name != "__dict__"
            if is_slot and hasattr(constant, name):
                fields[name] = getattr(constant, name)
    return itertools.chain(*sorted(fields.items()))


def _shows_its_state(kind: type) -> bool:
    """Whether no class written in C adds state of its own to the attributes."""
    return not any(
        base.__flags__ & _IS_IMMUTABLE_TYPE or inspect.isbuiltin(vars(base).get("__new__"))
        for base in kind.__mro__
        if base not in (object, types.SimpleNamespace)
    )
