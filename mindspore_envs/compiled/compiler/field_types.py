"""How compiled code loads and stores one field of a row."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.np.arrayobj import populate_array

from mindspore_envs.compiled.compiler.rows import wrong_shape

_WRONG_SHAPE = (
    "An array does not have the shape that its field or space declares. To see which, run it with "
    "jit=False."
)
# The largest array that is given room on the stack.
_SPARE_BYTES = 512
# A binding is a record of these pointers, and then the strides. Its `spare` is null once used.
_HOME, _DATA, _OWNER, _ROOM, _SPARE, _STRIDES = range(6)
_POINTER = cgutils.voidptr_t


class NeedsStrides(Exception):
    """Stops a compilation that took the field `args[0]` to be always contiguous."""


class FieldType:
    """The type of one row of a column."""

    def __init__(self, dtype: Any, shape: tuple[int, ...]) -> None:
        self.dtype, self.shape = dtype, shape
        self.size = int(np.prod(shape))
        self.leaves = [self]
        self._layout = np.empty(shape, dtype.name)
        self._strides = [cgutils.intp_t(stride) for stride in self._layout.strides]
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
        return self._array_at(context, builder, pointers[0], None, self._strides)

    def pointer_at(self, builder: Any, slot: Any, kind: Any) -> Any:
        """Load the address of the column, as a pointer of this kind."""
        return builder.inttoptr(builder.load(slot), kind)

    def _array_at(self, context: Any, builder: Any, data: Any, owner: Any, strides: Any) -> Any:
        array = context.make_array(self.value_type)(context, builder)
        shape = [cgutils.intp_t(length) for length in self.shape]
        populate_array(array, data, shape, strides, self._layout.itemsize, meminfo=owner)
        return array._getvalue()

    def check(self, name: Any, kind: Any) -> None:
        if self.shape and not self.value_type.mutable:
            raise TypingError(f"Cannot modify readonly array {name}.")
        shape, elements = _form_of(kind)
        if len(shape) != len(self.shape) or any(
            length not in (None, expected)
            for length, expected in zip(shape, self.shape, strict=True)
        ):
            parts = kind.types if isinstance(kind, types.BaseTuple) else ()
            holds_arrays = any(isinstance(part, types.Array) for part in parts)
            raise TypingError(wrong_shape(name, self.shape, kind, holds_arrays))
        for element in elements:
            if not isinstance(element, (types.Boolean, types.Integer, types.Float)):
                raise TypingError(f"{name} must be numbers, got {kind}.")
            if isinstance(element, types.Float) and not isinstance(self.dtype, types.Float):
                raise TypingError(f"{name} holds {self.dtype}, and was given a float. Use int().")

    def store(self, context: Any, builder: Any, pointers: list[Any], kind: Any, value: Any) -> None:
        if isinstance(kind, types.BaseTuple):
            inner = FieldType(self.dtype, self.shape[1:])
            for index, part in enumerate(cgutils.unpack_tuple(builder, value, len(kind))):
                pointer = builder.gep(pointers[0], [cgutils.intp_t(index * inner.size)])
                inner.store(context, builder, [pointer], kind[index], part)
        elif self.shape and getattr(kind, "layout", None) == "C" and kind.dtype == self.dtype:
            data = self._checked(context, builder, kind, value).data
            cgutils.raw_memmove(builder, pointers[0], data, cgutils.intp_t(self._layout.nbytes), 1)
        elif self.shape:
            target = self.load(context, builder, pointers)
            signature = types.none(self.value_type, kind)
            context.compile_internal(builder, _copy_into, signature, [target, value])
        else:
            value = context.cast(builder, value, kind, self.dtype)
            context.pack_value(builder, self.dtype, value, pointers[0])

    def _checked(self, context: Any, builder: Any, kind: Any, value: Any) -> Any:
        """Emit a check that an array has this field's shape, and return the array's parts."""
        array = context.make_array(kind)(context, builder, value)
        shape = [cgutils.intp_t(length) for length in self.shape]
        with cgutils.if_unlikely(
            builder, _differ(builder, cgutils.unpack_tuple(builder, array.shape), shape)
        ):
            context.call_conv.return_user_exc(builder, ValueError, (_WRONG_SHAPE,))
        return array


class SharedFloats(FieldType):
    """The floats of a config. Every row has the same ones, and nothing writes to them."""

    def __init__(self, count: int) -> None:
        super().__init__(types.float64, (count,))
        self.size = 0

    def pointer_at(self, builder: Any, slot: Any, kind: Any) -> Any:
        """Load the pointer to the floats, and tell LLVM that it is safe to read from.

        LLVM moves a load out of a branch only if it knows it to be safe.
        """
        pointer = builder.load(builder.bitcast(slot, kind.as_pointer()))
        for name, amount in [("dereferenceable", 8 * self.shape[0]), ("align", 8)]:
            pointer.set_metadata(name, builder.module.add_metadata([ir.IntType(64)(amount)]))
        return pointer

    @staticmethod
    def float_at(builder: Any, pointer: Any) -> Any:
        number = builder.load(pointer)
        number.set_metadata("invariant.load", builder.module.add_metadata([]))
        return number


class RebindableField(FieldType):
    """An array field of the state while the author's code runs. Assignment rebinds it.

    So arrays that were read from it earlier keep their values, as in Python. Its pointer is to a
    record on the stack, which the optimiser removes for a field that is never assigned.
    """

    def __init__(self, dtype: Any, shape: tuple[int, ...], is_strided: bool) -> None:
        super().__init__(dtype, shape)
        self._plain, self._is_strided = FieldType(dtype, shape), is_strided
        if is_strided:
            self.value_type = types.Array(dtype, len(shape), "A")

    def open(self, builder: Any, home: Any) -> Any:
        record = cgutils.alloca_once(builder, ir.ArrayType(_POINTER, _STRIDES + len(self.shape)))
        room = _POINTER(None)
        if 0 < self._layout.nbytes <= _SPARE_BYTES:
            room = cgutils.alloca_once(builder, ir.ArrayType(home.type.pointee, self.size))
        for index, value in enumerate([home, home, _POINTER(None), room, room, *self._strides]):
            _set(builder, record, index, value)
        return builder.bitcast(record, home.type)

    def _can_be_bound_to(self, kind: Any) -> bool:
        return isinstance(kind, types.Array) and kind.mutable and kind.dtype == self.dtype

    def check(self, name: Any, kind: Any) -> None:
        super().check(name, kind)
        if self._can_be_bound_to(kind) and kind.layout != "C" and not self._is_strided:
            raise NeedsStrides(name)

    def _strides_in(self, builder: Any, record: Any) -> list[Any]:
        if not self._is_strided:
            return self._strides
        strides = [_get(builder, record, _STRIDES + axis) for axis in range(len(self.shape))]
        return [builder.ptrtoint(stride, cgutils.intp_t) for stride in strides]

    def _bound(self, context: Any, builder: Any, record: Any) -> Any:
        data = builder.bitcast(_get(builder, record, _DATA), record.type)
        owner, strides = _get(builder, record, _OWNER), self._strides_in(builder, record)
        return self._array_at(context, builder, data, owner, strides)

    def load(self, context: Any, builder: Any, pointers: list[Any]) -> Any:
        _keep_counting(builder)
        array = self._bound(context, builder, pointers[0])
        context.nrt.incref(builder, self.value_type, array)
        return array

    def store(self, context: Any, builder: Any, pointers: list[Any], kind: Any, value: Any) -> None:
        if not self._can_be_bound_to(kind):
            self._bind_copy(context, builder, pointers[0], kind, value)
            return
        array = self._checked(context, builder, kind, value)
        context.nrt.incref(builder, kind, value)
        strides = cgutils.unpack_tuple(builder, array.strides)
        _bind(context, builder, pointers[0], array.data, array.meminfo, strides)

    def _bind_copy(self, context: Any, builder: Any, record: Any, kind: Any, value: Any) -> None:
        spare = _get(builder, record, _SPARE)
        _set(builder, record, _SPARE, _POINTER(None))
        data = cgutils.alloca_once_value(builder, spare)
        owner = cgutils.alloca_once_value(builder, _POINTER(None))
        with builder.if_then(cgutils.is_null(builder, spare)):
            memory = context.nrt.meminfo_alloc(builder, cgutils.intp_t(self._layout.nbytes))
            builder.store(memory, owner)
            builder.store(context.nrt.meminfo_data(builder, memory), data)
        target = builder.bitcast(builder.load(data), record.type)
        self._plain.store(context, builder, [target], kind, value)
        _bind(context, builder, record, target, builder.load(owner), self._strides)

    def detach(self, context: Any, builder: Any, record: Any) -> None:
        """Before any column is written, copy a value that is strided or may lie in one."""
        is_borrowed = cgutils.is_null(builder, _get(builder, record, _OWNER))
        for own_place in (_HOME, _ROOM):
            is_borrowed = builder.and_(is_borrowed, _is_away_from(builder, record, own_place))
        is_scattered = _differ(builder, self._strides_in(builder, record), self._strides)
        with builder.if_then(builder.or_(is_borrowed, is_scattered)):
            value = self._bound(context, builder, record)
            self._bind_copy(context, builder, record, self.value_type, value)

    def close(self, context: Any, builder: Any, record: Any) -> None:
        home, data = _get(builder, record, _HOME), _get(builder, record, _DATA)
        with builder.if_then(_is_away_from(builder, record, _HOME)):
            cgutils.raw_memcpy(builder, home, data, cgutils.intp_t(self._layout.nbytes), 1)
            _bind(context, builder, record, home, _POINTER(None), self._strides)


def _keep_counting(builder: Any) -> None:
    """Make numba count references in this function.

    Before 0.66, numba stops counting references in a function that seems to keep no array.
    """
    marks = builder.module.add_named_metadata("numba_args_may_always_need_nrt")
    marks.add(builder.module.add_metadata([]))


def _entry(builder: Any, record: Any, index: int) -> Any:
    return builder.gep(builder.bitcast(record, _POINTER.as_pointer()), [cgutils.intp_t(index)])


def _get(builder: Any, record: Any, index: int) -> Any:
    return builder.load(_entry(builder, record, index))


def _set(builder: Any, record: Any, index: int, value: Any) -> None:
    cast = builder.inttoptr if index >= _STRIDES else builder.bitcast
    builder.store(cast(value, _POINTER), _entry(builder, record, index))


def _bind(context: Any, builder: Any, record: Any, data: Any, owner: Any, strides: Any) -> None:
    _keep_counting(builder)
    former = _get(builder, record, _OWNER)
    for index, value in [(_DATA, data), (_OWNER, owner), *enumerate(strides, _STRIDES)]:
        _set(builder, record, index, value)
    context.nrt.decref(builder, types.MemInfoPointer(types.voidptr), former)


def _is_away_from(builder: Any, record: Any, index: int) -> Any:
    return builder.icmp_unsigned("!=", _get(builder, record, _DATA), _get(builder, record, index))


def _differ(builder: Any, these: list[Any], those: list[Any]) -> Any:
    flags = [builder.icmp_signed("!=", *pair) for pair in zip(these, those, strict=True)]
    return functools.reduce(builder.or_, flags)


def _copy_into(target: Any, value: Any) -> None:
    source = np.asarray(value)
    if source.shape != target.shape:
        raise ValueError(_WRONG_SHAPE)
    for index in np.ndindex(target.shape):
        target[index] = source[index]


def _form_of(kind: Any) -> tuple[tuple[int | None, ...], list[Any]]:
    """Return a value's shape, as far as its type tells, and the types of its elements."""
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
