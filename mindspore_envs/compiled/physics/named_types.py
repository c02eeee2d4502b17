"""numba's types for named views and calls. A name that is a constant becomes a constant id.

The mistakes that are found here are raised as Python's own errors, which numba does not reword.
"""

import functools
import inspect
import operator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed, lower_builtin
from numba.core.typing import templates
from numba.extending import intrinsic, lower_getattr_generic, models, overload, register_model
from numba.np.arrayobj import populate_array

from mindspore_envs.compiled.compiler.functions import JIT_OPTIONS, compilable
from mindspore_envs.compiled.compiler.row_types import METHOD_TYPES, RowType
from mindspore_envs.compiled.mujoco_model import Finder, Names, UnknownName
from mindspore_envs.compiled.physics.named import NamedCall, part_named

_WORD = ir.IntType(64)
_HASH_START, _HASH_FACTOR = 0x2545F4914F6CDD1D, 0x100000001B3
_compilable = functools.cache(compilable)


class _ViewType(types.Type):
    """One object of the model, seen through the arrays of `row`. Its value is a row and an id."""

    def __init__(self, row: RowType, finder: Finder) -> None:
        super().__init__(f"{row.name}.{finder.kind}")
        self.row, self.finder = row, finder

    def whole(self, attribute: str) -> Any:
        """Return the type of the array that an attribute is a slice of."""
        name, row = part_named(self.finder, attribute).array, self.row
        return row.members[name].value_type if name in row.members else row.constant(name)[0]

    def attribute(self, name: str) -> Any:
        if name == "id":
            return types.int64
        return self.whole(name).copy(ndim=part_named(self.finder, name).spans.shape[1] - 1)


@register_model(_ViewType)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, kind: _ViewType) -> None:
        super().__init__(manager, kind, [("row", kind.row), ("id", types.int64)])


@templates.infer_getattr
class _Attributes(templates.AttributeTemplate):
    key = _ViewType

    def generic_resolve(self, view: _ViewType, name: str) -> Any:
        return view.attribute(name)


@lower_getattr_generic(_ViewType)
def _get(context: Any, builder: Any, view: _ViewType, value: Any, name: str) -> Any:
    row, number = cgutils.unpack_tuple(builder, value, 2)
    if name == "id":
        return number
    part, kind, whole = part_named(view.finder, name), view.attribute(name), view.whole(name)
    array = context.get_getattr(view.row, part.array)(context, builder, view.row, row, part.array)
    data = context.make_array(whole)(context, builder, array).data
    line = ir.ArrayType(_WORD, part.spans.shape[1])
    table = ir.ArrayType(line, len(part.spans))([line(x) for x in part.spans.tolist()])
    spans = cgutils.global_constant(builder, "spans", table)
    start, *shape = cgutils.unpack_tuple(
        builder, builder.load(builder.gep(spans, [_WORD(0), number]))
    )
    strides = [_WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    result = context.make_array(kind)(context, builder)
    populate_array(result, builder.gep(data, [start]), shape, strides, strides[-1], meminfo=None)
    return impl_ret_borrowed(context, builder, kind, result._getvalue())


@intrinsic(prefer_literal=True)
def _attribute(typing_context: Any, view: Any, name: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _get(context, builder, view, values[0], name.literal_value)

    return view.attribute(name.literal_value)(view, name), generate


def _assign(view: Any, name: Any, value: Any) -> None:
    _attribute(view, name)[:] = value


@overload(operator.setitem, strict=False, prefer_literal=True, jit_options=JIT_OPTIONS)
def _set(view: Any, name: Any, value: Any) -> Any:
    """Compile an assignment to a view's attribute, which has been rewritten as this call."""
    return _assign if isinstance(view, _ViewType) and isinstance(name, types.Literal) else None


def _key_type(names: Names, kind: Any) -> Any:
    """Check a name or an id as far as its type allows, and return the type to pass it in."""
    if isinstance(kind, types.StringLiteral):
        names.id_of(kind.literal_value)
        return kind
    if not isinstance(kind, (types.UnicodeType, types.Integer)):
        raise TypeError(f"A {names.kind} is given by its name or its id, got {kind}.")
    return types.int64 if isinstance(kind, types.Integer) else kind


def _hash_of(name: str) -> int:
    """Hash the bytes in which numba holds a string: each character is as wide as the widest."""
    points, total = np.array(list(map(ord, name))), _HASH_START
    for byte in points.astype(np.min_scalar_type(points.max())).tobytes():
        total = (total ^ byte) * _HASH_FACTOR % 2**64
    return total


def _looked_up(context: Any, builder: Any, names: Names, value: Any) -> Any:
    """Emit the search for the id of a name that is known only at run time. A miss gives -1."""
    text = cgutils.create_struct_proxy(types.unicode_type)(context, builder, value)
    total = cgutils.alloca_once_value(builder, _WORD(_HASH_START))
    with cgutils.for_range(builder, builder.mul(text.length, builder.zext(text.kind, _WORD))) as at:
        byte = builder.zext(builder.load(builder.gep(text.data, [at.index])), _WORD)
        mixed = builder.mul(builder.xor(builder.load(total), byte), _WORD(_HASH_FACTOR))
        builder.store(mixed, total)
    found, hashed = _WORD(-1), builder.load(total)
    for name, number in names.items():
        is_it = builder.icmp_unsigned("==", hashed, _WORD(_hash_of(name)))
        found = builder.select(is_it, _WORD(number), found)
    return found


def _id_of(context: Any, builder: Any, names: Names, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.NoneType):
        return _WORD(-1)
    if isinstance(kind, types.StringLiteral):
        return _WORD(names.id_of(kind.literal_value))
    if isinstance(kind, types.Integer):
        number, is_unknown = value, builder.icmp_unsigned(">=", value, _WORD(names.count))
    else:
        number = _looked_up(context, builder, names, value)
        is_unknown = builder.icmp_signed("<", number, _WORD(0))
    with cgutils.if_unlikely(builder, is_unknown):
        context.nrt.incref(builder, kind, value)
        context.call_conv.return_dynamic_user_exc(
            builder, UnknownName, (names.kind, value, names.choices()), (None, kind, None)
        )
    return number


def _view_signature(context: Any, row: RowType, finder: Finder, args: Any, kws: Any) -> Any:
    if len(args) != 1 or kws:
        raise TypeError(f"{finder.kind} takes one name or id.")
    return templates.signature(_ViewType(row, finder), _key_type(finder, args[0]), recvr=row)


def _call_signature(context: Any, row: RowType, call: NamedCall, args: Any, kws: Any) -> Any:
    whole = inspect.signature(call.function)
    declared = whole.replace(parameters=list(whole.parameters.values())[1:])
    given, kinds = declared.bind(*args, **kws).arguments, []
    for name, parameter in declared.parameters.items():
        kind = given[name] if name in given else numba.typeof(parameter.default)
        if name in call.names and not call.is_left_out(name, kind == types.none):
            kinds.append(_key_type(call.names[name], kind))
        else:
            kinds.append(types.unliteral(kind))
    result = _callee(context, call, [row, *kinds])[1].return_type
    return templates.signature(result, *kinds, recvr=row).replace(pysig=declared)


def _callee(context: Any, call: NamedCall, kinds: Any) -> tuple[Any, Any]:
    """Return the function that takes ids, and its signature. All names share its code."""
    named = zip(inspect.signature(call.function).parameters, kinds, strict=True)
    function = types.Dispatcher(_compilable(call.function))
    taken = tuple(types.int64 if name in call.names else kind for name, kind in named)
    return function, function.get_call_type(context, taken, {})


@functools.cache
def _lowered(name: str) -> str:
    """Have numba compile the calls of the methods that have this name, and return their key."""

    @lower_builtin(key := f"named.{name}", RowType, types.VarArg(types.Any))
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        method, kinds = signature.args[0].constant(name)[1], signature.args
        if isinstance(method, Finder):
            number = _id_of(context, builder, method, kinds[1], values[1])
            return cgutils.make_anonymous_struct(builder, [values[0], number])
        arguments = zip(inspect.signature(method.function).parameters, kinds, values, strict=True)
        given = [
            _id_of(context, builder, method.names[x], kind, value) if x in method.names else value
            for x, kind, value in arguments
        ]
        function, taken = _callee(context.typing_context, method, kinds)
        return context.get_function(function, taken)(builder, given)

    return key


def _method_type(row: RowType, name: str, method: Any) -> Any:
    signature_of: Any = _view_signature if isinstance(method, Finder) else _call_signature

    class Template(templates.AbstractTemplate):
        key, prefer_literal = _lowered(name), True

        def generic(self, args: Any, kws: Any) -> Any:
            return signature_of(self.context, row, method, args, kws)

    return types.BoundFunction(Template, row)


def register() -> None:
    METHOD_TYPES.update({Finder: _method_type, NamedCall: _method_type})
