"""numba's type for a `Row`: one pointer for each column, so a field is a plain load or store."""

import functools
import inspect
import operator
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing import templates
from numba.extending import (
    intrinsic,
    lower_getattr_generic,
    models,
    overload,
    overload_method,
    register_model,
)
from numba.np.arrayobj import populate_array

from mindspore_envs.compiled.compiler.functions import JIT_OPTIONS, compilable, prepared
from mindspore_envs.compiled.compiler.rows import Group, row_at, wrong_shape
from mindspore_envs.compiled.config import EnvConfig


class Cell:
    """The type of one row of a column."""

    def __init__(self, dtype: Any, shape: tuple[int, ...]) -> None:
        self.dtype, self.shape = dtype, shape
        self.size = int(np.prod(shape))
        self.cells = [self]
        if shape:
            self.value_type = types.Array(dtype, len(shape), "C")
        elif isinstance(dtype, types.Float):
            self.value_type = types.float64
        else:
            self.value_type = dtype if dtype in (types.boolean, types.uint64) else types.int64

    def load(self, context: Any, builder: Any, pointers: list[Any]) -> Any:
        if not self.shape:
            value = context.unpack_value(builder, self.dtype, pointers[0])
            return context.cast(builder, value, self.dtype, self.value_type)
        array = context.make_array(self.value_type)(context, builder)
        layout = np.empty(self.shape, self.dtype.name)
        shape, strides = (
            [cgutils.intp_t(length) for length in lengths]
            for lengths in (self.shape, layout.strides)
        )
        populate_array(array, pointers[0], shape, strides, layout.itemsize, meminfo=None)
        return array._getvalue()

    def check(self, name: Any, kind: Any) -> None:
        shape, elements = _form_of(kind)
        if len(shape) != len(self.shape) or any(
            length not in (None, expected)
            for length, expected in zip(shape, self.shape, strict=True)
        ):
            raise TypingError(wrong_shape(name, self.shape, kind))
        for element in elements:
            if not isinstance(element, (types.Boolean, types.Integer, types.Float)):
                raise TypingError(f"{name} must be numbers, got {kind}.")
            if isinstance(element, types.Float) and not isinstance(self.dtype, types.Float):
                raise TypingError(f"{name} holds {self.dtype}, and was given a float. Use int().")

    def store(self, context: Any, builder: Any, pointers: list[Any], kind: Any, value: Any) -> None:
        if isinstance(kind, types.BaseTuple):
            inner = Cell(self.dtype, self.shape[1:])
            for index, part in enumerate(cgutils.unpack_tuple(builder, value, len(kind))):
                pointer = builder.gep(pointers[0], [cgutils.intp_t(index * inner.size)])
                inner.store(context, builder, [pointer], kind[index], part)
        elif self.shape:
            target = self.load(context, builder, pointers)
            signature = types.none(self.value_type, kind)
            context.compile_internal(builder, _copy_into, signature, [target, value])
        else:
            value = context.cast(builder, value, kind, self.dtype)
            context.pack_value(builder, self.dtype, value, pointers[0])


def _copy_into(target: Any, value: Any) -> None:
    source = np.asarray(value)
    if source.shape != target.shape:
        raise ValueError("An array does not have the shape that its field or space declares.")
    for index in np.ndindex(target.shape):
        target[index] = source[index]


def _form_of(kind: Any) -> tuple[tuple[int | None, ...], list[Any]]:
    """A value's shape, as far as its type tells, and the types of its elements."""
    if isinstance(kind, types.Array):
        return (None,) * kind.ndim, [kind.dtype]
    if isinstance(kind, types.List):
        shape, elements = _form_of(kind.dtype)
        return (None, *shape), elements
    if isinstance(kind, types.BaseTuple) and len(kind):
        shapes, parts = zip(*map(_form_of, kind), strict=True)
        if len(set(shapes)) == 1:
            return (len(kind), *shapes[0]), [element for part in parts for element in part]
    return (), [kind]


class RowType(types.Type):
    def __init__(self, group: Group, tag: str) -> None:
        super().__init__(f"{group.name}@{tag}")
        self.title, self.owner, self.tag = group.name, group.owner, tag
        self.value_type = self
        self.members: dict[Any, Any] = {}
        self.cells: list[Cell] = []
        self._spans = {}
        for key, member in group.members.items():
            self.members[key] = kind = (
                row_type(member, tag)
                if isinstance(member, Group)
                else Cell(numba.from_dtype(member.dtype), member.shape[1:])
            )
            self._spans[key] = slice(len(self.cells), len(self.cells) + len(kind.cells))
            self.cells += kind.cells
        self._constants: dict[str, tuple[Any, Any]] = {}

    def pointers(self, builder: Any, row: Any, key: Any = None) -> list[Any]:
        indices = range(len(self.cells))
        return [
            builder.extract_value(row, index)
            for index in (indices if key is None else indices[self._spans[key]])
        ]

    def load(self, context: Any, builder: Any, pointers: list[Any]) -> Any:
        return cgutils.make_anonymous_struct(builder, pointers, context.get_value_type(self))

    def member(self, context: Any, builder: Any, row: Any, key: Any) -> Any:
        return self.members[key].load(context, builder, self.pointers(builder, row, key))

    def check(self, name: Any, kind: Any) -> None:
        keys = list(self.members)
        if isinstance(kind, RowType):
            parts = [kind.members[key].value_type for key in keys]
        elif isinstance(kind, types.BaseTuple) and len(kind) == len(keys):
            parts = list(kind)
        else:
            raise TypingError(f"{self.title} must be a tuple of its parts {keys}, in that order.")
        for key, part in zip(keys, parts, strict=True):
            self.members[key].check(f"{name}[{key!r}]", part)

    def store(self, context: Any, builder: Any, pointers: list[Any], kind: Any, value: Any) -> None:
        for index, (key, member) in enumerate(self.members.items()):
            if isinstance(kind, RowType):
                part = kind.members[key].value_type, kind.member(context, builder, value, key)
            else:
                part = kind[index], builder.extract_value(value, index)
            member.store(context, builder, pointers[self._spans[key]], *part)

    def constant(self, name: str) -> tuple[Any, Any]:
        """The type and value of an attribute of the owner."""
        if name not in self._constants:
            if not hasattr(self.owner, name):
                raise TypingError(f"{self.title} has no field {name!r}.")
            value = compilable(getattr(self.owner, name))
            if isinstance(value, EnvConfig):
                kind = row_type(Group(f"{self.title}.{name}", {}, value), self.tag)
            else:
                kind = _typeof(f"{self.title}.{name}", value)
            self._constants[name] = kind, value
        return self._constants[name]


def _typeof(name: str, value: Any) -> Any:
    try:
        if not isinstance(value, (list, set, dict)):
            kind = numba.typeof(value)
            return kind.copy(readonly=True) if isinstance(kind, types.Array) else kind
    except (ValueError, TypingError):
        pass
    raise TypingError(f"{name} is a {type(value).__name__}, not a number, tuple or array.")


def row_type(group: Group, tag: str) -> RowType:
    """numba attaches methods to the class of a type, so each row type has a class of its own."""
    own_class = type("RowType", (RowType,), {})
    kind = own_class(group, tag)
    members = [(f"at{index}", types.CPointer(cell.dtype)) for index, cell in enumerate(kind.cells)]
    register_model(own_class)(lambda manager, kind: models.StructModel(manager, kind, members))
    for name in dir(group.owner):
        method = inspect.getattr_static(group.owner, name)
        if inspect.isfunction(method) and not name.startswith("__"):
            _attach(own_class, name, method)
    return kind


def _attach(own_class: type, name: str, method: Any) -> None:
    @overload_method(own_class, name, strict=False, jit_options=JIT_OPTIONS)
    @functools.wraps(method)
    def choose(*args: Any, **kwargs: Any) -> Any:
        return prepared(method)


@templates.infer_getattr
class _Attributes(templates.AttributeTemplate):
    key = RowType

    def generic_resolve(self, row: RowType, name: str) -> Any:
        return row.members[name].value_type if name in row.members else row.constant(name)[0]


@lower_getattr_generic(RowType)
def _get(context: Any, builder: Any, row: RowType, value: Any, name: str) -> Any:
    if name in row.members:
        return row.member(context, builder, value, name)
    kind, constant = row.constant(name)
    if isinstance(kind, RowType):
        return kind.load(context, builder, [])
    return impl_ret_borrowed(
        context, builder, kind, context.get_constant_generic(builder, kind, constant)
    )


def _member_named(row: RowType, key: Any) -> Any:
    if key.literal_value not in row.members:
        raise TypingError(f"{row.title} has no field {key.literal_value!r}.")
    return row.members[key.literal_value]


@intrinsic(prefer_literal=True)
def _load(typing_context: Any, row: Any, key: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return row.member(context, builder, values[0], key.literal_value)

    return _member_named(row, key).value_type(row, key), generate


@intrinsic(prefer_literal=True)
def _store(typing_context: Any, row: Any, key: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = row.pointers(builder, values[0], key.literal_value)
        _member_named(row, key).store(context, builder, pointers, value, values[2])
        return context.get_dummy_value()

    return types.none(row, key, value), generate


@overload(operator.getitem, strict=False, prefer_literal=True, jit_options=JIT_OPTIONS)
def _getitem(row: Any, key: Any) -> Any:
    if isinstance(row, RowType) and isinstance(key, types.Literal):
        return lambda row, key: _load(row, key)


@overload(operator.setitem, strict=False, prefer_literal=True, jit_options=JIT_OPTIONS)
def _setitem(row: Any, key: Any, value: Any) -> Any:
    if isinstance(row, RowType) and isinstance(key, types.Literal):
        _member_named(row, key).check(key.literal_value, value)
        return lambda row, key, value: _store(row, key, value)


@intrinsic
def _shifted(typing_context: Any, row: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = [
            builder.gep(pointer, [builder.mul(values[1], cgutils.intp_t(cell.size))], inbounds=True)
            for cell, pointer in zip(row.cells, row.pointers(builder, values[0]), strict=True)
        ]
        return row.load(context, builder, pointers)

    return row(row, types.intp), generate


@overload(row_at, strict=False, jit_options=JIT_OPTIONS)
def _row_at(batch: Any, index: Any) -> Any:
    return lambda batch, index: _shifted(batch, index)


# The types of whole batches. A kernel names its own by tag, which leaves it fit for numba's cache.
BATCH_TYPES: dict[str, RowType] = {}


@intrinsic(prefer_literal=True)
def first_row(typing_context: Any, tag: Any, addresses: Any) -> Any:
    batch = BATCH_TYPES[tag.literal_value]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(addresses)(context, builder, values[1]).data
        pointers = [
            builder.inttoptr(
                builder.load(builder.gep(data, [cgutils.intp_t(index)])),
                context.get_data_type(cell.dtype).as_pointer(),
            )
            for index, cell in enumerate(batch.cells)
        ]
        return batch.load(context, builder, pointers)

    return batch(tag, addresses), generate
