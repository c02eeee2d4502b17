"""CUDA's runtime and driver: one device, its memory, and handles that stand for nothing."""

import itertools

import numpy as np

from tests.devices.stand_ins import host, memory
from tests.devices.stand_ins.calls import Functions, int32, pointer, size

functions = Functions()
_handles = itertools.count(1)

# Those of an A100, by their numbers in CUdevice_attribute.
_ATTRIBUTES = {1: 1024, 16: 108, 75: 8, 76: 0}
_PROPERTIES_SIZE, _MAJOR_VERSION_AT = 728, 360


@functions.serves(
    "cudaStreamCreate",
    "cudaStreamCreateWithFlags",
    "cudaStreamCreateWithPriority",
    "cudaEventCreate",
    "cudaEventCreateWithFlags",
    "cublasCreate_v2",
    "cudnnCreate",
    "cusolverDnCreate",
    "cusparseCreate",
)
def create_handle(result: pointer):
    host.write_value(result, next(_handles))


@functions.serves("cudaGetDeviceCount")
def count_devices(result: pointer):
    host.write_value(result, 1, np.int32)


@functions.serves("cuDeviceGetAttribute")
def get_attribute(result: pointer, attribute: int32):
    host.write_value(result, _ATTRIBUTES[attribute], np.int32)


@functions.serves("cudaGetDeviceProperties")
def get_properties(result: pointer):
    """Only the compute capability matters. The rest would size the launches of real kernels."""
    memory.fill(result, 0, _PROPERTIES_SIZE)
    host.write_value(result + _MAJOR_VERSION_AT, _ATTRIBUTES[75], np.int32)


@functions.serves("nvrtcVersion")
def get_version(major: pointer, minor: pointer):
    host.write_value(major, 11, np.int32)
    host.write_value(minor, 6, np.int32)


@functions.serves("cudaMemGetInfo")
def get_capacity(free: pointer, total: pointer):
    host.write_value(free, memory.CAPACITY)
    host.write_value(total, memory.CAPACITY)


@functions.serves("cudaMalloc")
def allocate(result: pointer, length: size):
    host.write_value(result, memory.allocate(length))


@functions.serves("cudaHostAlloc")
def allocate_on_host(result: pointer, length: size):
    host.write_value(result, host.allocate(length))


@functions.serves("cudaMemcpy", "cudaMemcpyAsync")
def copy(target: pointer, source: pointer, length: size):
    memory.copy(target, source, length)


@functions.serves("cudaMemset", "cudaMemsetAsync")
def fill(target: pointer, byte: int32, length: size):
    memory.fill(target, byte, length)
