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
    lower_builtin,
    lower_getattr_generic,
    models,
    overload,
    overload_method,
    register_model,
    type_callable,
)

from mindspore_envs.compiled.compiler.field_types import FieldType, RebindableField, SharedFloats
from mindspore_envs.compiled.compiler.functions import JIT_OPTIONS, compilable, prepared
from mindspore_envs.compiled.compiler.named_parts import NamedParts
from mindspore_envs.compiled.compiler.rows import FLOATS, Group, close_state, open_state, row_at
from mindspore_envs.compiled.config import EnvConfig, data_fields, floats_in
from mindspore_envs.compiled.mujoco_model import ReadOnlyModel
from mindspore_envs.compiled.state import EnvState
from mindspore_envs.core.errors import Misfit

# By the class of an owner's attribute: how to type it as a method, from the row, name and value.
METHOD_TYPES: dict[type, Any] = {}


class RowType(types.Type):
    def __init__(self, group: Group, tag: str, is_open: bool) -> None:
        super().__init__(f"{group.name}@{tag}{'.open' * is_open}")
        self.title, self.owner, self.tag = group.name, group.owner, tag
        # Without its columns, which a compiled kernel must not keep alive.
        self._names = Group(group.name, dict.fromkeys(group.members), is_dict=group.is_dict)  # type: ignore[arg-type]
        self.value_type = self
        # For a state, the type that the author's code sees.
        self.opened = self
        self.members: dict[Any, Any] = {}
        self.leaves: list[FieldType] = []
        self._spans = {}
        self.has_other_writers = group.has_other_writers
        for key, member in group.members.items():
            kind: Any
            if isinstance(member, Group):
                kind = row_type(member, tag)
                self.has_other_writers |= kind.has_other_writers
            elif key == FLOATS:
                kind = SharedFloats(member.size)
            else:
                form = numba.from_dtype(member.dtype), member.shape[1:]
                is_bound = is_open and member.ndim > 1
                kind = (
                    RebindableField(*form, key in group.strided) if is_bound else FieldType(*form)
                )
                if key in group.read_only:
                    kind.value_type = kind.value_type.copy(readonly=True)
            self.members[key] = kind
            self._spans[key] = slice(len(self.leaves), len(self.leaves) + len(kind.leaves))
            self.leaves += kind.leaves
        self._constants: dict[str, tuple[Any, Any]] = {}

    def pointers(self, builder: Any, row: Any, key: Any = None) -> list[Any]:
        indices = range(len(self.leaves))
        return [
            builder.extract_value(row, index)
            for index in (indices if key is None else indices[self._spans[key]])
        ]

    def load(self, context: Any, builder: Any, pointers: list[Any]) -> Any:
        return cgutils.make_anonymous_struct(builder, pointers, context.get_value_type(self))

    def member(self, context: Any, builder: Any, row: Any, key: Any) -> Any:
        return self.members[key].load(context, builder, self.pointers(builder, row, key))

    def _indices_in(self, kind: Any) -> list[int]:
        """Return the index of each member in a dict or tuple of this type."""
        names: Any
        if isinstance(kind, NamedParts):
            names, count = kind.keys, len(kind.keys)
        elif isinstance(kind, types.BaseTuple):
            names, count = getattr(kind, "fields", None), len(kind)
        elif isinstance(kind, (types.DictType, types.LiteralStrKeyDict)):
            raise TypingError(
                f"{self.title} is a dict that is used in other ways than being returned. Write it "
                "as one literal, {key: value, ...}, with the keys spelled out."
            )
        else:
            names, count = None, 0
        try:
            return self._names.indices_in(names, count, isinstance(kind, NamedParts))
        except Misfit as misfit:
            raise TypingError(str(misfit)) from None

    def check(self, name: Any, kind: Any) -> None:
        if isinstance(kind, RowType):
            parts = [kind.members[key].value_type for key in self.members]
        else:
            items = kind.parts if isinstance(kind, NamedParts) else kind
            parts = [items[position] for position in self._indices_in(kind)]
        for (key, member), part in zip(self.members.items(), parts, strict=True):
            member.check(f"{name}[{key!r}]", part)

    def store(self, context: Any, builder: Any, pointers: list[Any], kind: Any, value: Any) -> None:
        for index, (key, member) in enumerate(self.members.items()):
            if isinstance(kind, RowType):
                part = kind.members[key].value_type, kind.member(context, builder, value, key)
            elif isinstance(kind, NamedParts):
                part = kind.part(builder, value, key)
            else:
                position = self._indices_in(kind)[index]
                part = kind[position], builder.extract_value(value, position)
            member.store(context, builder, pointers[self._spans[key]], *part)

    def constant(self, name: str) -> tuple[Any, Any]:
        """Return the type and value of an attribute of the owner."""
        if name not in self._constants:
            if not hasattr(self.owner, name):
                raise TypingError(f"{self.title} has no field {name!r}.")
            value = compilable(getattr(self.owner, name))
            if isinstance(value, (EnvConfig, ReadOnlyModel)):
                floats = floats_in(value) if self.holds_data(name) else []
                members: Any = {FLOATS: np.array([floats])} if floats else {}
                kind = row_type(Group(f"{self.title}.{name}", members, value), self.tag)
            elif type(value) in METHOD_TYPES:
                kind = METHOD_TYPES[type(value)](self, name, value)
            else:
                kind = _typeof(f"{self.title}.{name}", value)
            self._constants[name] = kind, value
        return self._constants[name]

    def inherited(self, start: type, name: str) -> tuple[Any, bool]:
        """Return what `super(start, owner)` has under a name, and whether that is a method."""
        value = getattr(super(start, self.owner), name)
        bases = inspect.getmro(self.owner if isinstance(self.owner, type) else type(self.owner))
        found = next(vars(x)[name] for x in bases[bases.index(start) + 1 :] if name in vars(x))
        is_method = inspect.isfunction(found)
        return compilable(found if is_method else value), is_method

    def holds_data(self, name: str) -> bool:
        """Whether the floats in an attribute of the owner are loaded, and not compiled in."""
        return FLOATS in self.members and name in data_fields(self.owner)

    def floats_of(self, builder: Any, row: Any, name: str) -> Any:
        """Return a pointer to the first float of an attribute whose floats are data."""
        names = data_fields(self.owner)
        earlier = tuple(getattr(self.owner, other) for other in names[: names.index(name)])
        return _after(builder, self.pointers(builder, row, FLOATS)[0], earlier)


def _after(builder: Any, pointer: Any, earlier: tuple[Any, ...]) -> Any:
    return builder.gep(pointer, [cgutils.intp_t(len(floats_in(earlier)))], inbounds=True)


def _typeof(name: str, value: Any) -> Any:
    if type(value) is str:  # So a name in a MuJoCo model is looked up while compiling.
        return types.literal(value)
    try:
        if not isinstance(value, (list, set, dict, np.random.Generator)):
            kind = numba.typeof(value)
            return kind.copy(readonly=True) if isinstance(kind, types.Array) else kind
    except (ValueError, TypingError):
        pass
    raise TypingError(f"{name} is a {type(value).__name__}, not a number, tuple or array.")


def row_type(group: Group, tag: str, is_open: bool = False) -> RowType:
    """Build the numba type of a group's rows.

    numba attaches methods to the class of a type, so each row type has a class of its own.
    """
    own_class = type("RowType", (RowType,), {})
    kind = own_class(group, tag, is_open)
    members = [(f"at{index}", types.CPointer(leaf.dtype)) for index, leaf in enumerate(kind.leaves)]
    register_model(own_class)(lambda manager, kind: models.StructModel(manager, kind, members))
    for name in dir(group.owner):
        method = inspect.getattr_static(group.owner, name)
        # A function that an instance holds is a constant, and is not handed that instance.
        is_held = not isinstance(group.owner, type) and name in getattr(group.owner, "__dict__", ())
        if inspect.isfunction(method) and not is_held and not name.startswith("__"):
            _attach(own_class, name, method)
    is_state = isinstance(group.owner, type) and issubclass(group.owner, EnvState)
    if is_state and not is_open and any(leaf.shape for leaf in kind.leaves):
        kind.opened = row_type(group, tag, is_open=True)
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
    floats = row.floats_of(builder, value, name) if row.holds_data(name) else None
    return impl_ret_borrowed(
        context, builder, kind, _built(context, builder, kind, constant, floats)
    )


def _built(context: Any, builder: Any, kind: Any, value: Any, floats: Any) -> Any:
    """Emit a constant. If `floats` points to its floats, they are loaded from there."""
    if isinstance(kind, RowType):
        return kind.load(context, builder, [floats] if kind.leaves else [])
    if floats is None or not floats_in(value):
        return context.get_constant_generic(builder, kind, value)
    if not isinstance(value, tuple):
        return SharedFloats.float_at(builder, floats)
    parts = [
        _built(context, builder, kind[at], part, _after(builder, floats, value[:at]))
        for at, part in enumerate(value)
    ]
    return context.make_tuple(builder, kind, parts)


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
            builder.gep(pointer, [builder.mul(values[1], cgutils.intp_t(leaf.size))], inbounds=True)
            for leaf, pointer in zip(row.leaves, row.pointers(builder, values[0]), strict=True)
        ]
        return row.load(context, builder, pointers)

    return row(row, types.intp), generate


@overload(row_at, strict=False, jit_options=JIT_OPTIONS)
def _row_at(batch: Any, index: Any) -> Any:
    return lambda batch, index: _shifted(batch, index)


# The bindings are on the stack of the function that calls this, so it cannot be an overload.
@type_callable(open_state)
def _type_open_state(context: Any) -> Any:
    return lambda state: state.opened


@lower_builtin(open_state, RowType)
def _open_state(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    state = signature.return_type
    pointers = [
        leaf.open(builder, pointer) if isinstance(leaf, RebindableField) else pointer
        for leaf, pointer in zip(state.leaves, state.pointers(builder, values[0]), strict=True)
    ]
    return state.load(context, builder, pointers)


@type_callable(close_state)
def _type_close_state(context: Any) -> Any:
    return lambda state: types.none


@lower_builtin(close_state, RowType)
def _close_state(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    state = signature.args[0]
    fields = list(zip(state.leaves, state.pointers(builder, values[0]), strict=True))
    for action in (RebindableField.detach, RebindableField.close):
        for leaf, record in fields:
            if isinstance(leaf, RebindableField):
                action(leaf, context, builder, record)
    return context.get_dummy_value()


# The types of whole batches. A kernel names its own by tag, so that its signature has only arrays.
BATCH_TYPES: dict[str, RowType] = {}


@intrinsic(prefer_literal=True)
def first_row(typing_context: Any, tag: Any, addresses: Any) -> Any:
    batch = BATCH_TYPES[tag.literal_value]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(addresses)(context, builder, values[1]).data
        pointers = []
        for index, leaf in enumerate(batch.leaves):
            kind = context.get_data_type(leaf.dtype).as_pointer()
            pointers.append(
                leaf.pointer_at(builder, builder.gep(data, [cgutils.intp_t(index)]), kind)
            )
        return batch.load(context, builder, pointers)

    return batch(tag, addresses), generate
