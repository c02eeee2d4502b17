"""Reading the constants, attributes and types in MindIR's protobuf."""

from typing import Any, NamedTuple

import numpy as np
from mindspore.train.mind_ir_pb2 import AttributeProto, TensorProto

from mindspore_envs.bridge.export.conversion.errors import NotConvertible
from mindspore_envs.core.nests import Array

_DTYPES = {"FLOAT": "float32", "DOUBLE": "float64"}
_LACKED = {"BFLOAT16", "COMPLEX64", "COMPLEX128", "QINT4X2", "STRING", "UNDEFINED"}
_INTEGERS = {f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}


class TensorType(NamedTuple):
    """A tensor's shape and dtype. A length that depends on the data is negative."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Monad:
    """The token by which a graph orders its side effects."""


class Function(NamedTuple):
    """One of the model's graphs, with the first of its arguments."""

    name: str
    arguments: tuple[Any, ...] = ()


def tensor_type(tensor: Any) -> TensorType:
    name = TensorProto.DataType.Name(tensor.data_type)
    if name in _LACKED:
        raise NotConvertible(f"it computes in {name.lower()}. Use float32.")
    return TensorType(tuple(tensor.dims), np.dtype(_DTYPES.get(name, name.lower())))


def result_type(node: Any) -> Any:
    """Return a node's TensorType, a tuple of them, or None for anything else."""
    return next((_type(each) for each in node.attribute if each.name == "shape"), None)


def _type(attribute: Any) -> Any:
    if attribute.type in (AttributeProto.TUPLE, AttributeProto.LIST):
        return tuple(map(_type, attribute.values))
    return tensor_type(attribute.tensors[0]) if attribute.tensors else None


def python_value(attribute: Any) -> Any:
    """Convert an attribute to an array, number, string, tuple or None. Others stay as they are."""
    kind = AttributeProto.AttributeType.Name(attribute.type)
    if kind in ("TUPLE", "LIST"):
        return tuple(map(python_value, attribute.values))
    if kind == "TENSORS" and _has_values(attribute.tensors[0]):
        return _array(attribute.tensors[0])
    if kind in _INTEGERS or kind == "BOOL":
        number = attribute.ints[0] if attribute.ints else attribute.i
        return bool(number) if kind == "BOOL" else number
    if kind == "FLOAT":
        return attribute.floats[0] if attribute.floats else attribute.f
    if kind == "DOUBLE":
        return attribute.doubles[0] if attribute.doubles else attribute.d
    if kind == "STRING":
        return (attribute.strings[0] if attribute.strings else attribute.s).decode(errors="replace")
    if kind in ("UMONAD", "IOMONAD"):
        return Monad()
    return None if kind == "NONE" else attribute


def _has_values(tensor: Any) -> bool:
    """Whether a stored tensor has values. One without stands for a dtype."""
    return bool(tensor.raw_data) or 0 in tensor.dims


def _array(tensor: Any) -> Array:
    shape, dtype = tensor_type(tensor)
    return np.frombuffer(tensor.raw_data, dtype).reshape(shape)
