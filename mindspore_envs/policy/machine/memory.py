"""Reading and writing at bare addresses, in compiled code."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD = types.int64


def _element(context: Any, builder: Any, kind: Any, address: Any, index: Any) -> Any:
    first = builder.inttoptr(address, context.get_data_type(kind).as_pointer())
    return builder.gep(first, [index], inbounds=True)


@intrinsic
def read(typing_context: Any, dtype: Any, address: Any, index: Any) -> Any:
    """Return an element of the array at an address."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_element(context, builder, dtype.dtype, *values[1:]))

    return dtype.dtype(dtype, _WORD, _WORD), generate


@intrinsic
def write(typing_context: Any, dtype: Any, address: Any, index: Any, value: Any) -> Any:
    """Convert a number, and store it as an element of the array at an address."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _element(context, builder, dtype.dtype, *values[1:3]))
        return context.get_dummy_value()

    return types.none(dtype, _WORD, _WORD, dtype.dtype), generate


@intrinsic
def copy_bytes(typing_context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        ends = [builder.inttoptr(address, cgutils.voidptr_t) for address in values[:2]]
        cgutils.raw_memcpy(builder, *ends, values[2], 1)
        return context.get_dummy_value()

    return types.none(_WORD, _WORD, _WORD), generate


@intrinsic
def clear_bytes(typing_context: Any, target: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cgutils.memset(builder, builder.inttoptr(values[0], cgutils.voidptr_t), values[1], 0)
        return context.get_dummy_value()

    return types.none(_WORD, _WORD), generate
