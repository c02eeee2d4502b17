"""CANN's runtime: the device, its memory, streams and events."""

import itertools
import os

import numpy as np

from tests.devices.stand_ins import host, memory
from tests.devices.stand_ins.calls import Functions, int32, pointer, size

FUNCTIONS = Functions()
serves = FUNCTIONS.serves
_handles = itertools.count(0x1000, 0x10)


@serves("aclrtGetSocName")
def chip():
    return host.new_string(os.environ["STAND_IN_CHIP"])


@serves("aclGetRecentErrMsg")
def last_error():
    return host.new_string("")


@serves("aclrtGetDeviceCount")
def count_devices(count: pointer):
    host.write_value(count, 1, np.uint32)


@serves("aclrtGetDevice")
def current_device(index: pointer):
    host.write_value(index, 0, np.int32)


@serves("aclrtCreateContext", "aclrtGetCurrentContext")
def context(result: pointer):
    host.write_value(result, 0x10)


@serves("aclrtCreateStream", "aclrtCreateStreamWithConfig", "aclrtMallocPhysical")
@serves("aclrtCreateEventWithFlag", "aclrtCreateEventExWithFlag")
def new_handle(result: pointer):
    host.write_value(result, next(_handles))


@serves("aclrtAllocatorCreateDesc")
def new_allocator():
    return next(_handles)


@serves("aclrtQueryEventStatus")
def event_is_complete(_event: pointer, status: pointer):
    host.write_value(status, 1, np.int32)


@serves("aclrtStreamQuery")
def stream_is_complete(_stream: pointer, status: pointer):
    host.write_value(status, 0, np.int32)


@serves("aclrtGetMemInfo")
def memory_sizes(_kind: int32, free: pointer, total: pointer):
    host.write_value(free, memory.CAPACITY)
    host.write_value(total, memory.CAPACITY)


@serves("aclrtMalloc", "aclrtMallocAlign32", "aclrtReserveMemAddress")
def allocate(result: pointer, count: size):
    host.write_value(result, memory.allocate(count))


@serves("aclrtMallocHost")
def allocate_on_host(result: pointer, count: size):
    host.write_value(result, host.allocate(count))


@serves("aclrtMemcpy", "aclrtMemcpyAsync")
def copy(target: pointer, _room: size, source: pointer, count: size):
    memory.copy(target, source, count)


@serves("aclrtMemset", "aclrtMemsetAsync")
def fill(target: pointer, _room: size, byte: int32, count: size):
    memory.fill(target, byte, count)
