"""The tensors, scalars and lists that MindSpore makes for a kernel, and then names by handles."""

import dataclasses

import numpy as np

from tests.devices.stand_ins import host, memory
from tests.devices.stand_ins.calls import Functions, int32, int64, pointer, size

FUNCTIONS = Functions()
serves = FUNCTIONS.serves
# By their numbers in aclDataType.
DTYPES = {
    0: "float32", 1: "float16", 2: "int8", 3: "int32", 4: "uint8", 6: "int16", 7: "uint16",
    8: "uint32", 9: "int64", 10: "uint64", 11: "float64", 12: "bool",
}  # fmt: skip
_held = [None]  # A handle is an index here, so the null pointer stands for an absent value.


@dataclasses.dataclass
class Tensor:
    """A view of the device's memory. A graph keeps it, and changes its address between runs."""

    address: int
    dtype: np.dtype
    shape: list
    strides: list | None
    offset: int

    def array(self):
        start = self.address + self.offset * self.dtype.itemsize
        return memory.array(start, self.dtype, self.shape, self.strides)


def hold(value):
    """A new handle for `value`."""
    _held.append(value)
    return len(_held) - 1


def held(call):
    """The kind of an argument that is a handle."""
    return _held[call.integer()]


def all_held(address, count):
    """The values of an array of handles."""
    return [_held[handle] for handle in integers_at(address, count)]


def dtype(call):
    """The kind of an argument that is an aclDataType. One that NumPy lacks is left a number."""
    number = int32(call)
    return np.dtype(DTYPES[number]) if number in DTYPES else number


def integers_at(address, count):
    return host.read_array(address, np.int64, count).tolist()


@serves("aclCreateTensor")
def new_tensor(
    shape: pointer,
    rank: size,
    kind: dtype,
    strides: pointer,
    offset: int64,
    _format: int32,
    _storage_shape: pointer,
    _storage_rank: size,
    address: pointer,
):
    strides = integers_at(strides, rank) if strides else None
    return hold(Tensor(address, kind, integers_at(shape, rank), strides, offset))


@serves("aclCreateScalar")
def new_scalar(value: pointer, kind: dtype):
    return hold(host.read_array(value, kind, 1).item())


@serves("aclCreateIntArray")
def new_integers(values: pointer, count: size):
    return hold(tuple(integers_at(values, count)))


@serves("aclCreateTensorList")
def new_tensors(handles: pointer, count: size):
    return hold(all_held(handles, count))


@serves("aclSetTensorAddr")
def move_tensor(_executor: pointer, _index: size, tensor: held, address: pointer):
    tensor.address = address


@serves("aclSetDynamicTensorAddr")
def move_listed_tensor(_executor: pointer, _list: size, index: size, items: held, address: pointer):
    items[index].address = address
