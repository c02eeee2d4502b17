"""How a call of one of MindSpore's own CUDA kernels reaches a Python function.

A kernel's C++ name holds the types of its parameters, so the arguments are read by those:

| Parameter | Arrives as |
|---|---|
| A number, an enumeration, or a reference to one | A number |
| A pointer to numbers, or to such pointers, on the device | A `Pointer` |
| A `std::vector` of sizes | A list |
| Any other reference or pointer | Its address on the host |

To add a kernel, run the program that needs it, which stops with the kernel's declaration. Write a
function of the same parameters under `@kernels.serves("Name")`. It may leave out the last ones,
such as the stream. With a keyword-only parameter `variant`, it also gets the enumeration or flag
among the template's arguments. Then add an operator that uses it to `cuda_operators.py`.
"""

import inspect
import re
from typing import NamedTuple

import numpy as np

from tests.devices.stand_ins import building, calls, host, memory

_DTYPES = {
    "bool": np.bool_,
    "signed char": np.int8,
    "char": np.int8,
    "short": np.int16,
    "int": np.int32,
    "long": np.int64,
    "unsigned char": np.uint8,
    "unsigned short": np.uint16,
    "unsigned int": np.uint32,
    "unsigned long": np.uint64,
    "__half": np.float16,
    "float": np.float32,
    "double": np.float64,
}
_ENUMERATIONS = {
    "BroadcastGradOpType",
    "DynamicRangeErrorCode",
    "ReduceType_t",
    "ReductionMode",
    "TensorScatterArithmeticFunctionType",
    "mindspore::Reduce",
}
_DECLARATION = re.compile(r"(?:\w+ )?(?P<name>\w+)(?:<(?P<template>.*?)>)?\((?P<parameters>.*)\)")


class Kernels(dict):
    """A table from kernels' names, without their template arguments, to functions."""

    def serves(self, *names):
        """A decorator that enters a function under each name."""

        def enter(function):
            self.update(dict.fromkeys(names, function))
            return function

        return enter


class Pointer(NamedTuple):
    """A typed address on the device. Calling it with lengths gives a writable array."""

    address: int
    dtype: type

    def __call__(self, *shape):
        return memory.array(self.address, self.dtype, shape)

    def targets(self, count):
        """The pointers in an array of them."""
        addresses = memory.array(self.address, np.uint64, count).tolist()
        return [Pointer(address, self.dtype) for address in addresses]


def read_vector(address, dtype=np.int64):
    """A `std::vector` on the host, which begins with the addresses of its start and its end."""
    start, end = host.read_array(address, np.uint64, 2).tolist()
    return host.read_array(start, dtype, (end - start) // np.dtype(dtype).itemsize).tolist()


def bind(symbol, kernels):
    """The function that answers a Call of a mangled symbol."""
    declaration = building.tool("c++filt", text=symbol).strip()
    parts = _DECLARATION.fullmatch(re.sub(r", std::allocator<[\w ]+> ", "", declaration))
    if not parts or parts["name"] not in kernels:
        raise SystemExit(f"The stand-in does not implement {declaration}.")
    function, options = kernels[parts["name"]], {}
    taken = inspect.getfullargspec(function)
    if taken.kwonlyargs:
        variant = re.search(r"(?<=\))\d+|true|false", parts["template"])[0]
        options["variant"] = int(variant) if variant.isdigit() else variant == "true"
    parameters = parts["parameters"].split(", ")[: None if taken.varargs else len(taken.args)]
    kinds = [_kind_of(each.replace(" const", ""), declaration) for each in parameters]

    def answer(call):
        try:
            function(*[kind(call) for kind in kinds], **options)
        except Exception as error:
            raise RuntimeError(f"The stand-in failed in {declaration}.") from error

    return answer


def _kind_of(parameter, declaration):
    """The function that reads such an argument from a Call."""
    base = parameter.rstrip("*&")
    dtype = np.int32 if base in _ENUMERATIONS else _DTYPES.get(base)
    if base.startswith("std::vector<"):  # One that is passed by value comes by address too.
        return lambda call: read_vector(call.integer())
    if dtype is None and base != parameter and "Complex" not in base:
        return calls.pointer
    if dtype is None:
        raise SystemExit(f"The stand-in does not implement {base}, in {declaration}.")
    if parameter.endswith("*"):
        return lambda call: Pointer(call.integer(), dtype)
    if parameter.endswith("&"):
        return lambda call: host.read_array(call.integer(), dtype, 1).item()
    if base in ("float", "double"):
        return calls.float32 if base == "float" else calls.float64
    # The bits of a register above a narrow argument are undefined.
    return lambda call: np.frombuffer(call.integer().to_bytes(8, "little"), dtype)[0].item()
