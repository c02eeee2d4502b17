"""How an operator with no aclnn kernel is called: by its name in GE, with attributes."""

import dataclasses
import math

import numpy as np

from tests.devices.stand_ins import host, memory
from tests.devices.stand_ins.ascend.aclop_kernels import KERNELS
from tests.devices.stand_ins.ascend.values import all_held, dtype, held, hold, integers_at
from tests.devices.stand_ins.calls import (
    Functions,
    boolean,
    float32,
    int32,
    int64,
    pointer,
    string,
)

FUNCTIONS = Functions()
serves = FUNCTIONS.serves


@dataclasses.dataclass
class Description:
    dtype: np.dtype
    shape: list

    def array(self, buffer):
        """The values in `buffer`. A constant may lie on the host, and an absent input is None."""
        if not isinstance(self.dtype, np.dtype):
            return None
        count = math.prod(self.shape)
        if count and not memory.holds(buffer.address):
            return host.read_array(buffer.address, self.dtype, count).reshape(self.shape)
        return memory.array(buffer.address, self.dtype, self.shape)


@dataclasses.dataclass
class Buffer:
    address: int


@serves("aclCreateTensorDesc")
def new_description(kind: dtype, rank: int32, shape: pointer):
    return hold(Description(kind, integers_at(shape, rank)))


@serves("aclSetTensorShape")
def set_storage_shape(description: held, rank: int32, shape: pointer):
    if math.prod(integers_at(shape, rank)) != math.prod(description.shape):
        raise SystemExit("The stand-in does not implement Ascend's padded formats.")


@serves("aclCreateDataBuffer")
def new_buffer(address: pointer):
    return hold(Buffer(address))


@serves("aclUpdateDataBuffer")
def move_buffer(buffer: held, address: pointer):
    buffer.address = address


@serves("aclopCreateAttr")
def new_attributes():
    return hold({})


def _setter(kind):
    def set_attribute(attributes: held, name: string, value: kind):
        attributes[name] = value

    return set_attribute


def _integer_list(call):
    count = int32(call)
    return tuple(integers_at(pointer(call), count))


_KINDS = {"Bool": boolean, "DataType": dtype, "Float": float32, "Int": int64, "String": string}
for _name, _kind in (_KINDS | {"ListInt": _integer_list}).items():
    serves(f"aclopSetAttr{_name}")(_setter(_kind))


def _arrays(call):
    """The kind of three arguments: a count, that many descriptions, and their buffers."""
    count = int32(call)
    descriptions, buffers = all_held(pointer(call), count), all_held(pointer(call), count)
    return [each.array(buffer) for each, buffer in zip(descriptions, buffers, strict=True)]


@serves("aclopCompileAndExecute")
def run(name: string, inputs: _arrays, outputs: _arrays, attributes: held):
    def described():
        shapes = [None if each is None else (each.dtype.name, each.shape) for each in inputs]
        return f"the aclop {name}, with inputs {shapes} and attributes {attributes}"

    if name not in KERNELS:
        raise SystemExit(f"The stand-in does not implement {described()}.")
    try:
        results = KERNELS[name](*inputs, **attributes or {})
        results = results if isinstance(results, (list, tuple)) else [results]
        for output, result in zip(outputs, results, strict=True):
            output[...] = np.reshape(result, output.shape)
    except Exception as error:
        raise RuntimeError(f"The stand-in failed in {described()}.") from error
