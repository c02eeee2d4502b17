"""A dict that `observe` returns, compiled as a tuple whose type knows the keys.

numba's own dict is a hash table on the heap, and casts all its values to one type.
"""

import functools
import operator
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic, lower_cast, models, overload, register_model


class NamedParts(types.Type):
    def __init__(self, keys: tuple[Any, ...], parts: Any) -> None:
        super().__init__(f"dict{list(keys)} of {parts}")
        self.keys, self.parts = keys, parts

    def unify(self, typing_context: Any, other: Any) -> Any:
        if isinstance(other, NamedParts) and other.keys == self.keys:
            parts = typing_context.unify_pairs(self.parts, other.parts)
            return None if parts is None else NamedParts(self.keys, parts)
        return None

    def part(self, builder: Any, value: Any, key: Any) -> tuple[Any, Any]:
        """Return the type and value of one part."""
        index = self.keys.index(key)
        return self.parts[index], builder.extract_value(value, [0, index])


register_model(NamedParts)(
    lambda manager, kind: models.StructModel(manager, kind, [("parts", kind.parts)])
)


@lower_cast(NamedParts, NamedParts)
def _cast(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    parts = context.cast(builder, builder.extract_value(value, 0), source.parts, target.parts)
    return cgutils.make_anonymous_struct(builder, [parts])


@intrinsic
def no_parts(typing_context: Any) -> Any:
    kind = NamedParts((), types.Tuple(()))
    return kind(), lambda context, *_: context.get_constant_null(kind)


@functools.cache
def part_setter(key: Any) -> Any:
    """Return a compiled function that gives `named | {key: part}`."""

    @intrinsic
    def with_part(typing_context: Any, named: Any, part: Any) -> Any:
        kinds = dict(zip(named.keys, named.parts, strict=True)) | {key: part}
        keys = tuple(sorted(kinds, key=repr))  # So that two branches give one type.
        result = NamedParts(keys, types.Tuple([kinds[name] for name in keys]))

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            parts = [
                values[1] if name == key else named.part(builder, values[0], name)[1]
                for name in keys
            ]
            packed = [context.make_tuple(builder, result.parts, parts)]
            value = cgutils.make_anonymous_struct(builder, packed)
            return impl_ret_borrowed(context, builder, result, value)

        return result(named, part), generate

    return with_part


@intrinsic(prefer_literal=True)
def _part(typing_context: Any, named: Any, key: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        part = named.part(builder, values[0], key.literal_value)
        return impl_ret_borrowed(context, builder, *part)

    return named.parts[named.keys.index(key.literal_value)](named, key), generate


@overload(operator.getitem, strict=False, prefer_literal=True, jit_options={"forceinline": True})
def _getitem(named: Any, key: Any) -> Any:
    if isinstance(named, NamedParts) and isinstance(key, types.Literal):
        if key.literal_value not in named.keys:
            raise TypingError(f"The dict has no key {key.literal_value!r}.")
        return lambda named, key: _part(named, key)
